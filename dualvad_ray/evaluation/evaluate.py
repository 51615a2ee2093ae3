"""Evaluate scores against annotations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from dualvad_ray.config.reliability import warn_of_small_model
from dualvad_ray.config.schema import Dataset, EvaluationSettings, Protocol
from dualvad_ray.core import timeline
from dualvad_ray.core.metrics import resample_weights
from dualvad_ray.errors import InputError
from dualvad_ray.evaluation.analyses import analyse
from dualvad_ray.evaluation.baselines import blind_baselines
from dualvad_ray.evaluation.matching import Case, Matched, match
from dualvad_ray.evaluation.measures import Measure, Pooled, ScoredStretches
from dualvad_ray.evaluation.scores import Scores, read_scores
from dualvad_ray.io.annotations import Annotations, read_annotations
from dualvad_ray.io.lists import read_list
from dualvad_ray.io.names import Names
from dualvad_ray.io.storage import Where

DATASET_FPS = {"ucf_crime": 30.0, "xd_violence": 24.0, "msad": 30.0}
VERA_STRIDE = 16

VideoScore = Literal["max", "allocated"]


@dataclass(frozen=True)
class Options:
    """The choices of `evaluate`, named like its flags."""

    dataset: Dataset | None = None
    protocol: Protocol | None = None
    allow_missing: bool = False
    sigma: float | None = None  # frames; by default the scores' own
    vera_smoothing: bool = False
    vera_rounding: bool = False
    vera_position_weights: bool = False
    video_score: VideoScore = "max"
    threshold: float | None = None
    fps: float | None = None
    resamples: int = 1000

    def __post_init__(self) -> None:
        for name, kind in (("dataset", Dataset), ("protocol", Protocol), ("video_score", VideoScore)):
            if (value := getattr(self, name)) and value not in get_args(kind):
                raise InputError(f"{name} must be one of {', '.join(get_args(kind))}, not {value!r}")
        for name, least in (("sigma", -math.inf), ("threshold", -math.inf), ("fps", 0), ("resamples", 0)):
            if (value := getattr(self, name)) is not None and not value >= least:  # NaN fails this too.
                raise InputError(f"{name} cannot be {value}")

    def frame_scores(self, case: Case, sigma: float) -> ScoredStretches:
        """Return a video's scores after smoothing and any of VERA's steps."""
        steps = case.scores.step_frames
        if self.vera_smoothing:  # Its taps are 16 frames apart, whatever the stride of the scores.
            taps = np.arange(0, case.scores.covered, VERA_STRIDE)
            smoothed, steps = timeline.vera_smooth(timeline.at_frames(case.scores.raw, steps, taps)), taps
        else:
            smoothed = case.scores.smooth(sigma)
        # Position weights give every frame a score of its own.
        starts = np.arange(case.frames) if self.vera_position_weights else np.append(0, steps[1:])
        starts = starts[starts < case.frames]
        scores = timeline.at_frames(smoothed.round(1) if self.vera_rounding else smoothed, steps, starts)
        weights = timeline.position_weights(case.frames) if self.vera_position_weights else 1
        return ScoredStretches(case, starts, scores * weights)


class Evaluation:
    """One set of scores on the videos that it shares with the annotations."""

    def __init__(
        self, scores: Scores, annotations: Annotations, cases: Sequence[Case], options: Options
    ) -> None:
        self.sigma = scores.sigma if options.sigma is None else options.sigma
        # With one video every resample is the same, which would look like certainty.
        weights = resample_weights(len(cases), options.resamples if len(cases) > 1 else 0)
        self.pooled = pooled = Pooled([options.frame_scores(case, self.sigma) for case in cases], weights)

        self.threshold, self.threshold_from = options.threshold, "given"
        if self.threshold is None and scores.run and scores.run.settings.raises_alarms:
            self.threshold = scores.run.settings.events.threshold
            self.threshold_from = "the run's events.threshold"
        if self.threshold is None:
            self.threshold = pooled.threshold_at_false_rate()
            self.threshold_from = "1% false positives on these videos"
        self.measures = pooled.frame_measures()
        self.measures["video_auc"] = pooled.video_auc(_video_scores(pooled, options))
        self.measures |= pooled.event_measures(self.threshold, _hours(cases, annotations, options))


def evaluate(
    scores: Where,
    annotations: Where,
    only: Where | None = None,
    *,
    compare: Where | None = None,
    analyses: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Return the metrics as `dualvad evaluate --json` prints them. `options` are the fields of `Options`."""
    chosen, first = Options(**options), read_scores(scores)
    if first.run:
        warn_of_small_model(first.run.settings)
    stored = first.run.settings.evaluation if first.run else EvaluationSettings()
    truth = read_annotations(annotations, chosen.dataset or stored.dataset)
    protocol, listed = chosen.protocol or stored.protocol, read_list(only) if only else None
    matched = match(first, truth, listed, protocol, chosen.allow_missing)
    if compare is not None:
        second = read_scores(compare)
        matched, other_cases = _shared(
            matched, match(second, truth, listed, protocol, chosen.allow_missing), chosen
        )

    result = Evaluation(first, truth, matched.cases, chosen)
    pooled = result.pooled
    summary = {
        "dataset": truth.dataset,
        "protocol": protocol,
        "videos": len(matched.cases),
        "abnormal_videos": int(pooled.abnormal.sum()),
        "frames": pooled.frames,
        "positive_frames": pooled.positive_frames,
        "videos_left_out": len(matched.left_out),
        "left_out": matched.left_out,
        "unlabelled": matched.unlabelled,
        "sigma": None if chosen.vera_smoothing else result.sigma,
        "vera_steps": [
            step for step in ("smoothing", "rounding", "position_weights") if getattr(chosen, f"vera_{step}")
        ],
        "video_score": chosen.video_score,
        "alarm_threshold": result.threshold,
        "alarm_threshold_from": result.threshold_from,
        **_plain(result.measures),
        "per_class": {
            name: {"auc": m.number, "interval": m.interval} for name, m in pooled.class_aucs().items()
        },
        "per_video": {
            c.name: float(a)
            for c, a in zip(matched.cases, pooled.video_aucs(), strict=True)
            if np.isfinite(a)
        },
        "baselines": blind_baselines(matched.cases),
    }
    if compare is not None:
        other = Evaluation(second, truth, other_cases, chosen).measures
        difference = {name: measure.minus(other[name]) for name, measure in result.measures.items()}
        summary["comparison"] = {
            "scores": str(second.source),
            "other": _plain(other),
            "difference": _plain(difference),
        }
    if analyses:
        summary["analyses"] = analyse(first.run, matched.cases, chosen.frame_scores, result.sigma)
    return summary


def _plain(measures: dict[str, Measure]) -> dict[str, Any]:
    """Return the measures as the plain values, intervals and reasons that `evaluate` gives."""
    return {name: measure.number for name, measure in measures.items()} | {
        "intervals": {name: measure.interval for name, measure in measures.items()},
        "undefined": {
            name: measure.why_undefined for name, measure in measures.items() if measure.number is None
        },
    }


def _shared(first: Matched, second: Matched, options: Options) -> tuple[Matched, list[Case]]:
    """Keep the videos that both sets of scores have, so that the comparison is paired."""
    ours, theirs = ({case.annotated_as: case for case in side.cases} for side in (first, second))
    # A normal video that the annotations leave implicit is spelled as each set of scores has it.
    our_names, their_names = Names(ours), Names(theirs)
    pairs = {
        name: found[0]
        for name in ours
        if len(found := their_names.find(name)) == 1 and our_names.find(found[0]) == [name]
    }
    unpaired = (ours.keys() - pairs.keys()) | (theirs.keys() - pairs.values())
    lonely = dict.fromkeys(sorted(unpaired), "in only one of the two sets of scores")
    if not pairs or (lonely and not options.allow_missing):
        raise InputError(f"the two sets of scores cover different videos, such as {next(iter(lonely))}")
    left_out = lonely | second.left_out | first.left_out
    shared = Matched([ours[name] for name in pairs], left_out, first.unlabelled)
    return shared, [theirs[name] for name in pairs.values()]


def _video_scores(pooled: Pooled, options: Options) -> np.ndarray:
    if options.video_score == "max":
        return np.array([video.scores.max() for video in pooled.videos])
    if any(case.scores.allocated is None for case in pooled.cases):
        raise InputError(
            "only a run made with --config fast and allocation.video_frames has allocated scores"
        )
    return np.array([case.scores.allocated for case in pooled.cases])


def _hours(cases: Sequence[Case], annotations: Annotations, options: Options) -> np.ndarray | None:
    """Return each video's length in hours, or None if a frame rate is not known."""
    fps = options.fps or DATASET_FPS.get(annotations.dataset, np.nan)
    seconds = np.array([case.scores.seconds or case.frames / fps for case in cases])
    return seconds / 3600 if np.isfinite(seconds).all() else None
