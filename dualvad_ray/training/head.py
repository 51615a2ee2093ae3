"""Train the screen's head on a run's stored embeddings. No video is read, and no model sees a frame."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import yaml

from dualvad_ray.config.versions import scoring_version
from dualvad_ray.datasets.annotations import read_annotations
from dualvad_ray.datasets.lists import read_list
from dualvad_ray.datasets.video_labels import NORMAL, read_video_labels
from dualvad_ray.errors import InputError
from dualvad_ray.evaluation.matching import match
from dualvad_ray.evaluation.scores import run_scores
from dualvad_ray.scan.head import LabelledFrames, fit_head
from dualvad_ray.scan.score import score_steps
from dualvad_ray.scoring.methods import method_for
from dualvad_ray.scoring.work import joined_entry, work_of
from dualvad_ray.storage import Location, Where
from dualvad_ray.store.embeddings import embeddings_of, reading_embeddings, require_embeddings
from dualvad_ray.store.run import Run
from dualvad_ray.store.tables import scored_rows
from dualvad_ray.timeline.scores import at_frames
from dualvad_ray.video.clips import spread
from dualvad_ray.video.names import assign
from dualvad_ray.wording import counted, some

log = logging.getLogger(__name__)

MOST_STEPS = 200_000  # of all videos together. Beyond that, each video's are thinned evenly.
LEAST_STEPS = 8  # of each kind in a video, however many videos there are


@dataclass(frozen=True)
class Steps:
    """The steps of one video that the head learns from."""

    frames: np.ndarray
    abnormal: np.ndarray | None  # None: only some are, and it is not known which

    @property
    def has_incident(self) -> bool:
        return self.abnormal is None or bool(self.abnormal.any())

    @property
    def has_calm(self) -> bool:
        return self.abnormal is not None and not self.abnormal.all()

    def thinned(self, most: int) -> "Steps":
        """Keep at most so many of each kind."""
        kinds = np.zeros(len(self.frames), bool) if self.abnormal is None else self.abnormal
        by_kind = (np.flatnonzero(kinds == kind) for kind in (False, True))
        kept = np.concatenate([steps[spread(most, len(steps))] for steps in by_kind])
        return Steps(self.frames[kept], None if self.abnormal is None else self.abnormal[kept])


def train_head(
    run: Run | Where,
    out: Where,
    *,
    annotations: Where | None = None,
    labels: Where | None = None,
    only: Where | None = None,
) -> dict[str, int]:
    """Write a config file that sets `screen.head`, and return how many videos and steps it learnt from.

    Give either `annotations`, with the times of incidents, or `labels`, a table of `video,label`.
    """
    run, file = run if isinstance(run, Run) else Run(run), Location.of(out)
    if file.is_folder():
        raise InputError(f"{out} is a folder; --out takes a file name")
    if file in (Location.of(given) for given in (annotations, labels, only) if given):
        raise InputError(f"--out would overwrite {out}, which the head learns from")
    run.require_valid_settings()
    require_embeddings(run)
    if annotations is not None and labels is None:
        videos = dict(_annotated_steps(run, annotations, only))
    elif labels is not None and annotations is None:
        videos = dict(_labelled_steps(run, labels, only))
    else:
        raise InputError("give either --annotations or --labels. To learn from verdicts, use `dualvad learn`")
    if not any(steps.has_incident for steps in videos.values()):
        raise InputError(f"no incident is labelled in the {counted(len(videos), 'video')} to learn from")
    if not any(steps.has_calm for steps in videos.values()):
        raise InputError(f"the head needs normal footage too; its label is one of {', '.join(NORMAL)}")

    examples, settings = [], run.settings
    entries, method = run.entries(set(videos)), method_for(settings)
    for name, embeddings in embeddings_of(run, videos):
        steps = videos[name].thinned(max(MOST_STEPS // 2 // len(videos), LEAST_STEPS))
        if entries[name].scoring_version != scoring_version(settings):
            raise InputError(f"{name} has an older scoring: use --rescore on the run first")
        with reading_embeddings(run, name):
            # It corrects the other evidence, so a head that the run already has is left out.
            findings = score_steps(
                work_of(run.folder, joined_entry(entries[name], settings), method),
                settings.replace("screen", head=()),
            )
        points = at_frames(findings.points, findings.frames - embeddings.first_frame, steps.frames)
        examples.append(LabelledFrames(embeddings.for_heads(steps.frames), points, steps.abnormal))
    summary = {
        "videos": len(videos),
        "abnormal_videos": sum(steps.has_incident for steps in videos.values()),
        "steps": sum(len(example.points) for example in examples),
    }
    config = {"screen": {"model": run.settings.screen.model, "head": fit_head(examples).round(4).tolist()}}
    file.write(
        (
            f"# A head from {counted(len(videos), 'video')}, {summary['abnormal_videos']} with an incident. "
            "It holds for this encoder,\n# and for the things that its run looked for.\n"
            + yaml.safe_dump(config, default_flow_style=None, sort_keys=False)
        ).encode()
    )
    return summary


def _annotated_steps(run: Run, file: Where, only: Where | None) -> Iterator[tuple[str, Steps]]:
    annotations, protocol = (
        read_annotations(file, run.settings.evaluation.dataset),
        run.settings.evaluation.protocol,
    )
    if not annotations.has_times:
        raise InputError(f"{file} gives a class for each video and no times, so give it as --labels")
    listed = read_list(only) if only else None
    matched = match(run_scores(run), annotations, listed, protocol, allow_missing=True)
    _warn_of_unused(matched.left_out, file)
    for case in matched.cases:
        yield case.name, Steps(case.scores.step_frames, case.is_abnormal(case.scores.step_frames))


def _labelled_steps(run: Run, file: Where, only: Where | None) -> Iterator[tuple[str, Steps]]:
    abnormal = read_video_labels(file)
    scored = scored_rows(run.videos)["video"].to_pylist()
    entries = run.entries(set(scored))
    kept = assign(read_list(only), entries.values(), only) if only else entries
    assigned = assign(abnormal, entries.values(), file)
    _warn_of_unused(abnormal.keys() - assigned.values(), file)
    labelled = {name: written for name, written in assigned.items() if name in kept}
    for name, steps in run.each_video("timeline", ["frame"], labelled):
        known = None if abnormal[labelled[name]] else np.zeros(len(steps), bool)
        yield name, Steps(steps["frame"].to_numpy(), known)


def _warn_of_unused(names: Collection[str], file: Where) -> None:
    if names:
        log.warning(
            "The run has no scored video for these in %s: %s. Check their spelling, or their incidents "
            "may be learnt as normal.",
            file,
            some(names),
        )
