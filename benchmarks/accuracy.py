"""Measure `scan` on the development videos, whole and with each of its parts left out.

The variants are worked out from the run's stored work, so the model is asked about the same frames in each.
That also makes a second call quick: it scores the stored work with the code as it is then.
"""

import argparse
import csv
import dataclasses
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1]))

import dualvad_ray  # isort: skip  # It sets up OpenMP, so it goes before torch.
import numpy as np
import pyarrow as pa
from scipy.special import gammaincinv, logit

from benchmarks.alarm_figures import Top, camera_fold, chosen_level, figures, levels_left_out, share
from benchmarks.development_set import development_videos
from dualvad_ray.cli import output
from dualvad_ray.datasets.annotations import read_annotations
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.probe.ordinal import clip_scores
from dualvad_ray.probe.questions import SeverityQuestions
from dualvad_ray.scan.baseline import BASELINE
from dualvad_ray.scan.evidence import EVIDENCE
from dualvad_ray.scan.evidence.camera_history import CameraHistory
from dualvad_ray.scan.evidence.model_answers import ModelAnswers
from dualvad_ray.scan.evidence.motion import Motion
from dualvad_ray.scan.evidence.picture import Picture
from dualvad_ray.scan.score import SCREENING, read_embeddings, score_steps
from dualvad_ray.scan.screen import EmbeddingStage, MatchingStage
from dualvad_ray.scan.verify import VerificationStage
from dualvad_ray.scoring.events import with_events
from dualvad_ray.scoring.methods import method_for, pipeline_for
from dualvad_ray.scoring.results import StoredScores
from dualvad_ray.scoring.work import work_of
from dualvad_ray.store.embeddings import EMBEDDINGS
from dualvad_ray.store.outputs import INDEX, MemoryStore
from dualvad_ray.timeline.scores import at_frames
from dualvad_ray.video.clips import ClipGrid
from dualvad_ray.vlm.likelihoods import matrix
from dualvad_ray.vlm.prober import ClipProber

ANNOTATIONS = {
    "ucf_crime": "annotations/ucf_crime/official/Temporal_Anomaly_Annotation.txt",
    "xd_violence": "annotations/xd_violence/official/annotations.txt",
    "falls": "annotations/falls.csv",
}
PHRASE = "a person falls"
EXACT = ["screen.int8=false", "model.int8=false", "screen.interpolate_above=null", "screen.skip_quiet=false"]


class Video:
    """One video of a run, with its stored work."""

    def __init__(self, run, entry, known):
        self.entry, self.name, self.settings = entry, entry.name.rpartition("/")[2], run.settings
        self.work = work_of(run.folder, entry, method_for(run.settings))
        self.stored = StoredScores(pipeline_for(run.settings), self.work)
        self.known, self.label = known, known.category
        self.group = entry.name.rpartition("/")[0]

    def findings(self, clips=None, **replaced):
        """Score the video with its stored answers or with others, and with some of its outputs replaced."""
        outputs = MemoryStore()
        for name, kind in {"index": INDEX, "screening": SCREENING, "baseline": BASELINE}.items():
            outputs.write(kind, replaced[name] if name in replaced else self.work.outputs.read(kind))
        work = dataclasses.replace(self.work, outputs=outputs)
        return score_steps(work, self.settings, self.stored.clips if clips is None else clips)

    def results(self, findings):
        """Return the video's result with the run's alarm level, and with every candidate listed."""
        self.stored.findings, self.stored.raw = findings, findings.scores
        result = self.stored.result(self.entry.name, self.entry.key, self.work.index, (None, None))
        listing_all = dataclasses.replace(result, settings=self.settings.replace("events", threshold=0))
        return with_events([result])[0], with_events([listing_all])[0]


def tops_of(videos, findings_of):
    tops = []
    for video in videos:
        (event,) = video.results(findings_of(video))[1].events[:1].to_pylist()
        tops.append(Top(video.known, event["peak_score"], event["label"]))
    return tops


def leaving_out(kind):
    def findings(video):
        with mock.patch.object(kind, "terms", lambda self, findings: {}):
            return video.findings()

    return findings


def with_the_scene(settings):
    """Match the stored embeddings again, with nothing played down."""
    with mock.patch("dualvad_ray.scan.matching.SCENE_VARIANCE", np.inf):
        (stage := MatchingStage(settings)).prepare(None)

    return lambda video: video.findings(screening=stage.run(video.work, 0))


def with_other_embeddings(settings, **screen):
    """Screen the videos again with other settings. But for int8, stored vectors stand in for the encoder."""
    settings = settings.replace("screen", **screen)
    embedding, matching = EmbeddingStage(settings), MatchingStage(settings)
    embedding.prepare(None)
    matching.prepare(None)
    place = EVIDENCE.index(Picture)

    def findings(video):
        (outputs := MemoryStore()).write(INDEX, video.work.index)
        work = dataclasses.replace(video.work, outputs=outputs)
        for unit, stored in enumerate(read_embeddings(video.work, settings)):
            decoded = embedding.decode(work, unit)
            if not settings.screen.int8:
                vectors = stored["vectors"][stored["frames"].searchsorted(decoded.new_frames, "right") - 1]
                decoded.by_evidence[place].pixels[:] = vectors.astype(np.float32)
                embedding.evidence[place].tower.embed = np.stack
            outputs.write(EMBEDDINGS.of(unit), embedding.run_model(work, decoded))
        return video.findings(screening=matching.run(work, 0))

    return findings


def with_int8_answers(settings):
    """Ask the same questions about the same frames again."""
    stage = VerificationStage(settings)
    stage.prepare(lambda: ClipProber(settings.replace("model", int8=True)))

    def findings(video):
        answers = [stage.run(video.work, unit).rows for unit in stage.units(video.work)]
        return video.findings(pa.concat_tables(answers) if answers else None)

    return findings


def approximations(exact):
    """Return the variants that each add one of the preset's approximations to a run without any."""
    cosine = dualvad_ray.load_settings("scan", "cpu").screen.interpolate_above
    return {
        "with screen.int8": with_other_embeddings(exact, int8=True),
        "with screen.interpolate_above": with_other_embeddings(exact, interpolate_above=cosine),
        "with screen.skip_quiet": with_other_embeddings(exact, skip_quiet=True),
        "with model.int8": with_int8_answers(exact),
    }


def with_severity(settings):
    """Put the ordinal score of the same frames in the place of the plain questions."""
    settings = settings.replace("probe", scorer="ordinal")
    prober = ClipProber(settings)

    def findings(video):
        grid = ClipGrid(video.work.index, settings.clips)
        if not (clips := [grid.clip(centre) for centre in video.stored.centres]):
            return video.findings()
        rows = prober.probe(
            video.work.video(), video.name, clips, SeverityQuestions(settings), FeatureCache()
        )
        stored, odds = video.stored.clips, logit(clip_scores(rows, settings.probe))
        yes = matrix(stored, "no_logprob") + odds[:, None]
        return video.findings(stored.set_column(3, "yes_logprob", [yes.tolist()]))

    return findings


def evaluated(results, annotations):
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
        (table := csv.writer(file)).writerow(["video", "frame", "score"])
        for result in results:
            steps, scores = (result.timeline[column].to_numpy() for column in ("frame", "score"))
            for frame, score in enumerate(at_frames(scores, steps, np.arange(result.frames))):
                table.writerow([result.video, frame, score])
        file.flush()
        return dualvad_ray.evaluate(file.name, annotations, allow_missing=True, sigma=0)


def spans_of(data, videos):
    """Return the labelled (first frame, exclusive end) spans of each abnormal video that has any."""
    spans = {}
    for file in ANNOTATIONS.values():
        truth = read_annotations(data / file, None)
        known = truth.labels_for([video.entry for video in videos])
        for video in (video for video in videos if video.entry.name in known):
            index = video.work.index
            spans[video] = truth.spans(known[video.entry.name], "lavad", index.frames, index.times)
    return {video: found for video, found in spans.items() if found}


def row(data, videos, findings_of):
    """Return the figures of one variant."""
    alarms, top = {}, {}
    for video in videos:
        alarms[video], candidates = video.results(findings_of(video))
        top[video] = candidates.events[:1].to_pylist()[0]
    falls, others = ([v for v in videos if (v.group == "falls") == side] for side in (True, False))
    ucf = evaluated(
        [alarms[v] for v in videos if v.group == "ucf_crime/test"], data / ANNOTATIONS["ucf_crime"]
    )
    fell = evaluated([alarms[video] for video in falls], data / ANNOTATIONS["falls"])
    inside = {
        v: any(a <= top[v]["peak_frame"] < b for a, b in spans) for v, spans in spans_of(data, videos).items()
    }
    cells = {
        "UCF AUC": f"{ucf['frame_auc']:.3f}",
        "abnormal only": f"{ucf['abnormal_only_auc']:.3f}",
        "falls AUC": f"{fell['frame_auc']:.3f}",
    }
    for name, group in (("falls", falls), ("others", others)):
        cells[f"peak, {name}"] = share(inside[v] for v in group if v in inside)
        cells[f"label, {name}"] = share(top[v]["label"] == v.label for v in group if v.label)
        cells[f"alarm, {name}"] = share(len(alarms[v].events) > 0 for v in group if v.label)
    cells["false alarms"] = sum(len(alarms[video].events) for video in videos if not video.label)
    return cells, ucf, fell, alarms


def with_a_past(data, falls):
    """Take the falls for one camera's, which has shown every other daily activity for an hour before."""
    past, baseline = [video for video in falls if not video.label][::2], {}
    for video in past * round(3600 / sum(video.work.index.duration for video in past)):
        baseline = video.findings(baseline=baseline).baseline_after
    for name, before in (("with no past", {}), ("after an hour of the other half", baseline)):
        results = {v: v.results(v.findings(baseline=before))[0] for v in falls if v not in past}
        found = share(len(result.events) > 0 for video, result in results.items() if video.label)
        false = sum(len(result.events) for video, result in results.items() if not video.label)
        auc = evaluated(results.values(), data / ANNOTATIONS["falls"])["frame_auc"]
        print(f"Falls and half the activities, {name}: AUC {auc:.3f}, alarms {found}, false alarms {false}")


def scan(options, is_wanted, look_for=()):
    """Scan those development videos that the run lacks of some, and return all of those."""
    overrides = options.set + EXACT * options.exact
    settings = dualvad_ray.load_settings(
        "scan", *options.config, overrides=overrides, look_for=look_for, reset="all"
    )
    wanted = {name: video for name, video in development_videos(options.data).items() if is_wanted(video)}
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as listed:
        print(*wanted, sep="\n", file=listed, flush=True)
        run = dualvad_ray.probe_dataset(options.data / "videos", options.out, settings, only=listed.name)
    return [Video(run, entry, wanted[name]) for name, entry in run.entries(wanted).items()]


def print_rows(title, rows):
    output.heading(title)
    output.table(("", *next(iter(rows.values()))), [(name, *cells.values()) for name, cells in rows.items()])


def on_new_cameras(videos, variants):
    """Print each variant's figures at the run's level, and at levels that are chosen on other cameras."""
    level, rows = videos[0].settings.events.threshold, defaultdict(dict)
    for name, findings_of in variants.items():
        tops = tops_of(videos, findings_of)
        new = [top for top in tops if not top.video.was_tuned_on]
        for title, level_of in {
            f"at {level}": lambda top: level,
            "at a level chosen without each fifth of the cameras": levels_left_out(tops, camera_fold),
            "at a level chosen without each folder": levels_left_out(tops, lambda video: video.folder),
        }.items():
            rows[title][name] = figures(new, level_of)
        if name == "scan":
            print(f"On all these videos, the level would be {chosen_level(tops):.3f}.")
    for title, cells in rows.items():
        print_rows(f"On the cameras that the scan was not tuned on, {title}:", cells)


def on_cameras_set_aside(options):
    videos = scan(options, lambda video: video.is_set_aside)
    cells = figures(tops_of(videos, Video.findings), lambda top: videos[0].settings.events.threshold)
    print_rows("On the cameras that are set aside:", {"scan": cells})


def main(options):
    data = options.data
    everything = scan(options, lambda video: video.was_tuned_on or not (video.is_set_aside or options.exact))
    videos = [video for video in everything if video.known.was_tuned_on]
    variants = {
        "scan": Video.findings,
        "without the model's answers": leaving_out(ModelAnswers),
        "without motion": leaving_out(Motion),
        "without the camera's baseline": leaving_out(CameraHistory),
        "without playing down the scene": with_the_scene(videos[0].settings),
    }
    if options.exact:
        variants = {"scan": variants["scan"]} | approximations(videos[0].settings)
    else:
        on_new_cameras(everything, variants)
        if options.severity:
            variants["with severity in place of questions"] = with_severity(videos[0].settings)
    rows = {name: row(data, videos, findings_of) for name, findings_of in variants.items()}
    _, ucf, fell, alarms = rows["scan"]
    print_rows("On the videos that it was tuned on:", {name: found[0] for name, found in rows.items()})
    for name, result in (("UCF-Crime", ucf), ("Falls", fell)):
        low, high = result["intervals"]["frame_auc"]
        blind = result["baselines"]["position"]
        print(
            f"{name}: 95% interval {low:.2f} to {high:.2f}. Position alone has {blind['frame_auc']:.3f}, "
            f"and {blind['abnormal_only_auc']:.3f} within abnormal videos."
        )
    for name, are_falls in (("daily activities", True), ("other normal videos", False)):
        normal = [alarms[v] for v in videos if not v.label and (v.group == "falls") == are_falls]
        count, minutes = sum(len(r.events) for r in normal), sum(r.duration for r in normal) / 60
        bound = gammaincinv(count + 1, 0.95) * 60 / minutes
        print(
            f"False alarms in {minutes:.1f} minutes of {name}: {count}, so under {bound:.0f} an hour (95%)."
        )
    with_a_past(data, [video for video in videos if video.group == "falls"])
    if options.phrase and not options.exact:
        falls = scan(options, lambda video: video.folder == "falls", options.phrase)
        results = [video.results(video.findings())[0] for video in falls]
        auc = evaluated(results, data / ANNOTATIONS["falls"])["frame_auc"]
        found = share(len(r.events) > 0 for video, r in zip(falls, results, strict=True) if video.label)
        false = sum(len(r.events) for video, r in zip(falls, results, strict=True) if not video.label)
        print(
            f"Falls with --look-for {options.phrase!r}: AUC {auc:.3f}, alarms {found}, false alarms {false}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with videos/ and annotations/")
    parser.add_argument("--out", required=True, help="the run, which a second call reuses")
    parser.add_argument("--config", action="append", default=[])
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument(
        "--phrase", default=PHRASE, help="what to look for among the falls; empty to skip that"
    )
    parser.add_argument("--no-severity", dest="severity", action="store_false", help="skip the ordinal score")
    parser.add_argument("--exact", action="store_true", help="scan with no approximation, and add each alone")
    parser.add_argument(
        "--set-aside", action="store_true", help="measure only the cameras that are set aside"
    )
    options = parser.parse_args()
    (on_cameras_set_aside if options.set_aside else main)(options)
