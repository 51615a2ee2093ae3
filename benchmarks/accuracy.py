"""Measure `scan` on the development videos: whole, with each of its parts left out, and on unseen cameras.

Only the first call runs the encoders. Later ones score the stored embeddings with the code, the sentences and
the weights as they are then.
"""

import argparse
import sys
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1]))

import dualvad_ray  # isort: skip  # It sets up OpenMP, so it goes before torch.
import numpy as np

from benchmarks.fit_weights import tops_left_out
from benchmarks.harness.alarm_figures import auc, camera_fold, chosen_level, figures, share
from benchmarks.harness.scanned_videos import development_scans, match, smoothed
from dualvad_ray.cli import output
from dualvad_ray.config.schema import Incident
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.scan import evidence
from dualvad_ray.scan.verify import CandidateRegions, IncidentQuestions, candidate_at
from dualvad_ray.scan.weights import WEIGHTS
from dualvad_ray.timeline.events import scan_alarms
from dualvad_ray.timeline.scores import at_frames
from dualvad_ray.video.clips import ClipGrid
from dualvad_ray.vlm.prober import ClipProber

PHRASES = {
    "someone falls to the floor": "fall",
    "people fighting": "fight",
    "a car crash": "traffic accident",
    "something is on fire": "fire",
}
EXACT = ["screen.int8=false", "model.int8=false", "screen.interpolate_above=null", "screen.skip_quiet=false"]
ASKED_WITHIN = 0.07  # The model is asked about the best step of each video that scores this near the level.


def print_rows(title, rows):
    output.heading(title)
    output.table(("", *next(iter(rows.values()))), [(name, *cells.values()) for name, cells in rows.items()])


def frame_figures(videos, findings):
    """Return the frame AUCs of UCF-Crime's test videos, and how near to a fall's start its alarm begins."""
    frames, late = [], []
    for video, found in zip(videos, findings, strict=True):
        if video.known.name.startswith("ucf_crime/test"):
            scores = at_frames(smoothed(found), found.frames, np.arange(len(video.is_abnormal)))
            frames.append((scores, video.is_abnormal))
        elif video.known.folder == "falls" and video.known.category:
            for alarm in scan_alarms(smoothed(found), found.times, found.settings.events.threshold)[:1]:
                late.append(found.times[alarm.start] - video.work.index.times[video.is_abnormal.argmax()])
    if not frames:
        return {}
    abnormal = [pair for pair in frames if pair[1].any()]
    return {
        "UCF AUC": f"{auc(*map(np.concatenate, zip(*frames, strict=True))):.3f}",
        "abnormal only": f"{auc(*map(np.concatenate, zip(*abnormal, strict=True))):.3f}",
        "falls begun within 1 s": share(abs(seconds) <= 1 for seconds in late),
    }


def row(videos, settings, answers=None, level=None):
    """Return the figures at a level, or else at the one that is chosen on these videos."""
    findings = [video.findings(settings, (answers or {}).get(video)) for video in videos]
    tops = [video.top(found) for video, found in zip(videos, findings, strict=True)]
    return figures(tops, level or chosen_level(tops), settings.screen.incidents) | frame_figures(
        videos, findings
    )


def variants(videos, settings):
    """Yield the figures with each part left out. Each has a level of its own, so false alarms are equal."""
    for name in (name for name in WEIGHTS if name != "base"):
        with mock.patch.dict(WEIGHTS, {name: 0}):
            yield f"without the {name} term", row(videos, settings)
    for name, kind in {"the biases": evidence.Prior, "the camera's past": evidence.CameraHistory}.items():
        with mock.patch.object(kind, "terms", lambda self, findings: {}):
            yield f"without {name}", row(videos, settings)


def model_answers(videos, settings, within=ASKED_WITHIN):
    """Ask the vision-language model about each video that scores so near the level."""
    prober, answers = ClipProber(settings), {}
    for video in videos:
        scores = smoothed(findings := video.findings(settings))
        if abs(scores.max() - settings.events.threshold) <= within and not video.known.is_distant:
            step = int(scores.argmax())
            asked = [
                candidate_at(
                    ClipGrid(video.work.index, settings.clips).clip(findings.frames[step]), findings, step
                )
            ]
            shown = CandidateRegions(video.work.video(), asked)
            answers[video] = prober.probe(shown, "", asked, IncidentQuestions(settings), FeatureCache())
    return answers


def print_phrases(videos, settings):
    """Look for one phrase at a time, which has no bias, at the default level."""
    rows = {}
    for phrase, category in PHRASES.items():
        match(videos, changed := settings.replace("screen", incidents=(Incident(label=phrase),)))
        tops = [
            video.top(video.findings(changed)) for video in videos if video.known.category in (None, category)
        ]
        raised = {top: top.score >= settings.events.threshold for top in tops}
        rows[phrase] = {
            "its incidents": share(
                raised[top] for top in tops if top.video.category and not top.video.is_distant
            ),
            **{
                group: share(raised[top] for top in tops if top.group == group)
                for group in ("normal", "normal clips")
            },
        }
    match(videos, settings)
    print_rows("With --look-for:", rows)


def main(options):
    overrides = options.set + EXACT * options.exact
    settings = dualvad_ray.load_settings("scan", *options.config, overrides=overrides, reset="all")
    level, incidents = settings.events.threshold, settings.screen.incidents
    videos = development_scans(options.data, options.out, settings, options.set_aside)
    rows = {"scan": row(videos, settings, level=level)}
    if options.questions:
        answers = model_answers(videos, settings)
        rows[f"with {len(answers)} answers of the model"] = row(videos, settings, answers)
    if options.set_aside:
        print_rows("On the cameras that are set aside:", rows)
    else:
        print_rows("On the videos that it was fitted to:", rows | dict(variants(videos, settings)))
    print_phrases(videos, settings)
    if options.left_out:
        folds = {"each fifth of the cameras": camera_fold, "each folder": lambda video: video.folder}
        rows = {
            name: figures(tops_left_out(videos, settings, of), level, incidents) for name, of in folds.items()
        }
        print_rows("With weights, biases and level fitted without:", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with videos/ and annotations/")
    parser.add_argument("--out", required=True, help="the run, which a second call reuses")
    parser.add_argument("--config", action="append", default=[])
    parser.add_argument("--set", action="append", default=[])
    for flag, words in {
        "--set-aside": "measure only the cameras that are set aside",
        "--left-out": "also fit again without each fifth of the cameras, and without each folder",
        "--questions": "also ask the vision-language model about the videos near the level",
        "--exact": "scan with no approximation, for which --out must be another run",
    }.items():
        parser.add_argument(flag, action="store_true", help=words)
    main(parser.parse_args())
