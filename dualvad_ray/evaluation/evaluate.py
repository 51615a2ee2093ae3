"""Evaluate scores against annotations."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from dualvad_ray.choices import Protocol, VeraStep, VideoScore
from dualvad_ray.config.reliability import warn_of_small_model
from dualvad_ray.config.schema import Dataset, EvaluationSettings, dataset_named
from dualvad_ray.datasets.annotations import Annotations, read_annotations
from dualvad_ray.datasets.lists import read_list
from dualvad_ray.datasets.tables import TableLike
from dualvad_ray.errors import InputError
from dualvad_ray.evaluation.alarms import EvaluatedFootage
from dualvad_ray.evaluation.analyses import analyse
from dualvad_ray.evaluation.blind_baselines import blind_baselines
from dualvad_ray.evaluation.matching import Case, Matched, in_common, match
from dualvad_ray.evaluation.measures import NO_TIMES, Measure, Pooled, ScoredFrames, mean_scores
from dualvad_ray.evaluation.metrics import resample_weights
from dualvad_ray.evaluation.outcomes import Incidents, Outcomes
from dualvad_ray.evaluation.score_files import ScoresLike, read_scores
from dualvad_ray.evaluation.scores import Scores
from dualvad_ray.storage import Where
from dualvad_ray.store.embeddings import embeddings_of
from dualvad_ray.store.run import Run
from dualvad_ray.timeline.scores import at_frames, position_weights, vera_retrieval, vera_smooth
from dualvad_ray.video.names import Names
from dualvad_ray.wording import some

log = logging.getLogger(__name__)

DATASET_FPS = {"ucf_crime": 30.0, "xd_violence": 24.0, "msad": 30.0}
VERA_STRIDE = 16
AT_FALSE_RATE = "1% false positives on these videos"

MADE_WITH = {"allocated": "--config fast and allocation.video_frames", "predicted": "allocation.predict=true"}


@dataclass(frozen=True)
class Options:
    """The choices of `evaluate`, named like its flags."""

    dataset: Dataset | None = None
    protocol: Protocol | None = None
    allow_missing: bool = False
    sigma: float | None = None  # frames; by default the scores' own
    vera_retrieval: bool = False
    embeddings: Run | Where | None = None  # the scan that retrieval goes by; by default the scores' own run
    vera_smoothing: bool = False
    vera_rounding: bool = False
    vera_position_weights: bool = False
    video_score: VideoScore = "max"
    threshold: float | None = None
    fps: float | None = None
    resamples: int = 1000

    def __post_init__(self) -> None:
        object.__setattr__(self, "dataset", dataset_named(self.dataset))
        for name, kind in (("dataset", Dataset), ("protocol", Protocol), ("video_score", VideoScore)):
            if (value := getattr(self, name)) and value not in get_args(kind):
                raise InputError(f"{name} must be one of {', '.join(get_args(kind))}, not {value!r}")
        for name, least in (("sigma", -math.inf), ("threshold", -math.inf), ("fps", 0), ("resamples", 0)):
            if (value := getattr(self, name)) is not None and not value >= least:  # NaN fails this too.
                raise InputError(f"{name} cannot be {value}")

    @property
    def vera_steps(self) -> list[str]:
        return [step for step in get_args(VeraStep) if getattr(self, f"vera_{step}")]

    def frame_scores(self, case: Case, sigma: float) -> ScoredFrames:
        """Return a video's scores after smoothing and any of VERA's steps."""
        steps = case.scores.step_frames
        if case.embeddings:
            raw = vera_retrieval(case.scores.raw, case.embeddings.at(steps))
            case = replace(case, scores=replace(case.scores, raw=raw, smoothed=None))
        if self.vera_smoothing:  # Its taps are 16 frames apart, whatever the stride of the scores.
            taps = np.arange(0, case.scores.covered, VERA_STRIDE)
            smoothed, steps = vera_smooth(at_frames(case.scores.raw, steps, taps)), taps
        else:
            smoothed = case.scores.smooth(sigma)
        # Position weights give every frame a score of its own.
        starts = np.arange(case.frames) if self.vera_position_weights else np.append(0, steps[1:])
        starts = starts[starts < case.frames]
        scores = at_frames(smoothed.round(1) if self.vera_rounding else smoothed, steps, starts)
        weights = position_weights(case.frames) if self.vera_position_weights else 1
        return ScoredFrames(case, starts, scores * weights)


class Evaluation:
    """One set of scores on the videos that it shares with the annotations."""

    def __init__(
        self, scores: Scores, annotations: Annotations, cases: Sequence[Case], options: Options
    ) -> None:
        self.sigma = scores.sigma if options.sigma is None else options.sigma
        # With one video every resample is the same, which would look like certainty.
        weights = resample_weights(len(cases), options.resamples if len(cases) > 1 else 0)
        self.pooled = pooled = Pooled([options.frame_scores(case, self.sigma) for case in cases], weights)

        own_threshold = scores.threshold
        if options.threshold is not None:
            self.threshold, self.threshold_from = options.threshold, "given"
        elif own_threshold is not None:
            self.threshold, self.threshold_from = own_threshold, "the run's events.threshold"
        else:
            self.threshold = pooled.threshold_at_false_rate()
            self.threshold_from = AT_FALSE_RATE

        footage = EvaluatedFootage(pooled.videos, scores)
        is_as_scored = (self.threshold, self.sigma) == (
            own_threshold,
            scores.sigma,
        ) and not options.vera_steps
        self.counts_own_alarms = is_as_scored and scores.run is not None
        alarms = footage.own_alarms() if self.counts_own_alarms else footage.alarms_at(self.threshold)
        self.incidents = Incidents(footage, _hours(cases, annotations, options))
        self.outcomes = Outcomes(self.incidents, alarms)

        self.measures = pooled.frame_measures()
        if not annotations.has_times:
            self.measures = {name: measure.undefined(NO_TIMES) for name, measure in self.measures.items()}
        self.measures["video_auc"] = pooled.video_auc(_video_scores(pooled, options))
        self.measures |= self.outcomes.measures(pooled)


class Paired:
    """Sets of scores, each evaluated on the videos that all of them have."""

    def __init__(
        self,
        sources: Sequence[ScoresLike],
        annotations: Where | TableLike,
        only: Where | None,
        options: Options,
        sigmas: Sequence[float | None] | None = None,
    ) -> None:
        """`sigmas` has each side's smoothing, in place of that of the options."""
        self.scores = [read_scores(source) for source in sources]
        if run := self.scores[0].run:
            warn_of_small_model(run.settings)
        stored = run.settings.evaluation if run else EvaluationSettings()
        self.truth = read_annotations(annotations, options.dataset or stored.dataset)
        self.protocol, listed = options.protocol or stored.protocol, read_list(only) if only else None
        fps = options.fps or DATASET_FPS.get(self.truth.dataset)
        sides = [
            match(each, self.truth, listed, self.protocol, options.allow_missing, fps) for each in self.scores
        ]
        sides = in_common(sides, options.allow_missing) if len(sides) > 1 else sides
        if options.vera_retrieval:
            sides = [_with_embeddings(side, options.embeddings or run) for side in sides]
        self.matched = sides[0]
        self.evaluations = [
            Evaluation(scores, self.truth, side.cases, replace(options, sigma=sigma))
            for scores, side, sigma in zip(
                self.scores, sides, sigmas or [options.sigma] * len(sides), strict=True
            )
        ]
        if len({each.sigma for each in self.evaluations}) > 1 and not (sigmas or options.vera_smoothing):
            log.warning(
                "These scores are smoothed differently, which alone can make a difference: %s. "
                "--sigma smooths them all alike.",
                "; ".join(
                    f"{s.source} by {e.sigma:g} frames"
                    for s, e in zip(self.scores, self.evaluations, strict=True)
                ),
            )

        if len({each.counts_own_alarms for each in self.evaluations}) > 1:
            log.info("A run's alarms are its events. Those of the other scores are found anew in each file.")

    def difference(self, this: int, other: int) -> dict[str, Any]:
        ours, theirs = self.evaluations[this].measures, self.evaluations[other].measures
        return _plain({name: measure.minus(theirs[name]) for name, measure in ours.items()})


def evaluate(
    scores: ScoresLike,
    annotations: Where | TableLike,
    only: Where | None = None,
    *,
    compare: ScoresLike | None = None,
    analyses: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Return the metrics as `dualvad evaluate --json` prints them. `options` are the fields of `Options`.

    Scores and annotations may also be a DataFrame or an Arrow table, with the columns of their files.
    """
    chosen = Options(**options)
    paired = Paired([scores] if compare is None else [scores, compare], annotations, only, chosen)
    matched, result = paired.matched, paired.evaluations[0]
    pooled, outcomes, has_times = result.pooled, result.outcomes, paired.truth.has_times
    if analyses and not has_times:
        raise InputError(f"--analyses ranks frames, and {NO_TIMES}")
    summary = {
        "dataset": paired.truth.dataset,
        "protocol": paired.protocol,
        "videos": len(matched.cases),
        "abnormal_videos": int(pooled.abnormal.sum()),
        "frames": pooled.frames,
        "positive_frames": pooled.positive_frames if has_times else None,
        "videos_left_out": len(matched.left_out),
        "left_out": matched.left_out,
        "unlabelled": matched.unlabelled,
        "sigma": None if chosen.vera_smoothing else result.sigma,
        "vera_steps": chosen.vera_steps,
        "video_score": chosen.video_score,
        "alarm_threshold": result.threshold,
        "alarm_threshold_from": result.threshold_from,
        "counts_own_alarms": result.counts_own_alarms,
        **_plain(result.measures),
        **(_frame_details(pooled) if has_times else _no_frame_details()),
        "alarms_by_class": outcomes.by_class(),
        "alarm_curve": result.incidents.curve(),
        "misses": outcomes.misses(),
        "false_alarms": outcomes.false_alarms(),
        "wrong_labels": outcomes.wrong_labels(),
    }
    if compare is not None:
        summary["comparison"] = {
            "scores": str(paired.scores[1].source),
            "sigma": None if chosen.vera_smoothing else paired.evaluations[1].sigma,
            "other": _plain(paired.evaluations[1].measures),
            "difference": paired.difference(0, 1),
        }
    if analyses:
        summary["analyses"] = analyse(paired.scores[0].run, matched.cases, chosen.frame_scores, result.sigma)
    return summary


def compare(
    scores: Sequence[ScoresLike] | Mapping[str, ScoresLike],
    annotations: Where | TableLike,
    only: Where | None = None,
    *,
    sigma: float | Sequence[float | None] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Return the metrics of several sets of scores, each with its paired difference from the first.

    A mapping gives them names. `sigma` smooths all alike, or lists a sigma for each, with None for its own.
    `options` are those of `evaluate`.
    """
    sources = list(scores.values()) if isinstance(scores, Mapping) else scores
    if not isinstance(sources, list | tuple) or len(sources) < 2:
        raise InputError("give two or more sets of scores to compare")
    sigmas = list(sigma) if isinstance(sigma, Sequence) else None if sigma is None else [sigma] * len(sources)
    if sigmas is not None and len(sigmas) != len(sources):
        raise InputError(f"give one sigma for all, or one for each of the {len(sources)} sets of scores")
    paired = Paired(sources, annotations, only, Options(**options), sigmas)
    names = scores if isinstance(scores, Mapping) else (str(each.source) for each in paired.scores)
    return {
        "videos": len(paired.matched.cases),
        "left_out": paired.matched.left_out,
        "results": [
            {
                "scores": name,
                "sigma": evaluation.sigma,
                **_plain(evaluation.measures),
                "difference": paired.difference(at, 0),
            }
            for at, (name, evaluation) in enumerate(zip(names, paired.evaluations, strict=True))
        ],
    }


def _frame_details(pooled: Pooled) -> dict[str, Any]:
    """Return what else can be said of the frames when the annotations have times."""
    aucs = zip(pooled.cases, pooled.video_aucs(), strict=True)
    return {
        **mean_scores(pooled.cases),
        "per_class": {
            name: {"auc": m.number, "interval": m.interval} for name, m in pooled.class_aucs().items()
        },
        "per_video": {case.name: float(auc) for case, auc in aucs if np.isfinite(auc)},
        "baselines": blind_baselines(pooled.cases),
    }


def _no_frame_details() -> dict[str, Any]:
    means = dict.fromkeys(("mean_normal", "mean_abnormal", "mean_gap"))
    return {**means, "per_class": {}, "per_video": {}, "baselines": {}}


def _plain(measures: dict[str, Measure]) -> dict[str, Any]:
    """Return the measures as the plain values, intervals and reasons that `evaluate` gives."""
    return {name: measure.number for name, measure in measures.items()} | {
        "intervals": {name: measure.interval for name, measure in measures.items()},
        "undefined": {
            name: measure.why_undefined for name, measure in measures.items() if measure.number is None
        },
    }


def _with_embeddings(matched: Matched, source: Run | Where | None) -> Matched:
    """Give each video the embeddings that a scan has stored for it."""
    scan = source if isinstance(source, Run) or source is None else Run(source)
    if scan is None or not scan.settings.screens:
        raise InputError(
            "VERA's retrieval needs embeddings: give --embeddings a `dualvad scan` of these videos"
        )
    scanned = Names(set(scan.videos["video"].to_pylist()) - scan.failed.keys())
    found = {case.name: scanned.find(case.name) for case in matched.cases}
    if lacking := [name for name, fitting in found.items() if len(fitting) != 1]:
        raise InputError(f"{scan.folder} should hold each video once, and does not for {some(lacking)}")
    stored = dict(embeddings_of(scan, [fitting[0] for fitting in found.values()]))
    return replace(matched, cases=[replace(c, embeddings=stored[found[c.name][0]]) for c in matched.cases])


def _video_scores(pooled: Pooled, options: Options) -> np.ndarray:
    if options.video_score == "max":
        return np.array([video.scores.max() for video in pooled.videos])
    scores = [case.scores.whole.get(options.video_score) for case in pooled.cases]
    if None in scores:
        raise InputError(
            f"only a run made with {MADE_WITH[options.video_score]} has {options.video_score} scores"
        )
    return np.array(scores)


def _hours(cases: Sequence[Case], annotations: Annotations, options: Options) -> np.ndarray | None:
    """Return the hours of each video in which an alarm can be false, or None if a frame rate is not known."""
    fps = options.fps or DATASET_FPS.get(annotations.dataset, np.nan)
    seconds = np.array([case.scores.seconds or case.frames / fps for case in cases])
    # Without times, any alarm in an abnormal video counts as true.
    counts = np.array([annotations.has_times or not case.incidents for case in cases])
    return counts * seconds / 3600 if np.isfinite(seconds).all() else None
