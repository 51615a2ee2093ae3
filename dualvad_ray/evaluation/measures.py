"""The metrics of a set of scored videos, each with its values on resampled videos."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from dualvad_ray.evaluation.matching import Case
from dualvad_ray.evaluation.metrics import Counts, CountsByVideo, interval, ratio, resampled_sums

FALSE_POSITIVE_RATE = 0.01
# With these reasons for being undefined, a metric is left out of the tables that people read.
NO_TIMES, NO_LABELS = NOT_APPLICABLE = "the annotations give no times", "only a scan's own alarms have labels"
POOLED: dict[str, Callable[[Counts], np.ndarray]] = {
    "frame_auc": Counts.auc,
    "frame_ap": Counts.average_precision,
    "frame_pr_auc_trapezoid": Counts.trapezoid_pr_area,
    "best_f1": Counts.best_f1,
    "recall_at_1pct_fpr": lambda counts: counts.recall_at(FALSE_POSITIVE_RATE),
}


@dataclass(frozen=True)
class Measure:
    """A metric's value, and its values on the resampled videos."""

    value: float  # NaN if undefined
    samples: np.ndarray
    why_undefined: str

    @property
    def number(self) -> float | None:
        return self.value if np.isfinite(self.value) else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.number is None else interval(self.samples)

    def undefined(self, why: str) -> "Measure":
        return Measure(np.nan, np.full_like(self.samples, np.nan), why)

    def minus(self, other: "Measure") -> "Measure":
        """The paired difference: both must have been resampled with the same weights."""
        return Measure(self.value - other.value, self.samples - other.samples, self.why_undefined)


class ScoredFrames:
    """A video's frames, in stretches that share one score. Nothing is kept for each frame."""

    def __init__(self, case: Case, starts: np.ndarray, scores: np.ndarray) -> None:
        self.case, self.starts, self.scores = case, starts, scores
        bounds = np.append(starts, case.frames)
        self.positive = np.diff(case.abnormal_before(bounds)).astype(np.int32)
        self.negative = np.diff(bounds).astype(np.int32) - self.positive


def pooled_counts(videos: Sequence[ScoredFrames]) -> Counts:
    return Counts.of(*_joined(videos))


def mean_scores(cases: Sequence[Case]) -> dict[str, float | None]:
    """Return the mean unsmoothed score of the clips whose centre is normal, of the others, and their gap."""
    scores = np.concatenate([case.scores.raw for case in cases])
    is_abnormal = np.concatenate([case.is_abnormal(case.scores.step_frames) for case in cases])
    normal, abnormal = (
        float(scores[kind].mean()) if kind.any() else None for kind in (~is_abnormal, is_abnormal)
    )
    gap = None if normal is None or abnormal is None else abnormal - normal
    return {"mean_normal": normal, "mean_abnormal": abnormal, "mean_gap": gap}


def _joined(videos: Sequence[ScoredFrames]) -> list[np.ndarray]:
    columns = ("scores", "positive", "negative")
    return [np.concatenate([getattr(video, column) for video in videos]) for column in columns]


class Pooled:
    """The frames of all videos together, with the resamples of videos that intervals come from."""

    def __init__(self, videos: Sequence[ScoredFrames], weights: np.ndarray) -> None:
        self.videos, self.weights, self.cases = videos, weights, [video.case for video in videos]
        self.abnormal = np.array([bool(case.spans) for case in self.cases])
        self.counts = pooled_counts(videos)
        self.positive_frames = int(self.counts.positive.sum())
        self.frames = self.positive_frames + int(self.counts.negative.sum())
        numbers = np.repeat(np.arange(len(videos), dtype=np.int32), [len(video.scores) for video in videos])
        scores, positive, negative = _joined(videos)
        self._resampler = CountsByVideo(scores, positive, negative, numbers, len(videos))
        # The videos that hold abnormal frames, and those that hold normal ones.
        self._holders = np.array([(video.positive.any(), video.negative.any()) for video in videos]).T
        self._one_sided = "every frame is abnormal" if self.positive_frames else "no frame is abnormal"

    def frame_measures(self) -> dict[str, Measure]:
        """Return the measures that rank frames, by the names that `evaluate` gives them."""
        resampled = self._resampler.weighted(self._weights_given(*self._holders))
        measures = {
            n: Measure(float(of(self.counts)), of(resampled), self._one_sided) for n, of in POOLED.items()
        }
        aucs = self.video_aucs()
        mixed = np.isfinite(aucs)
        return measures | {
            "abnormal_only_auc": self.auc_within(self.abnormal),
            "per_video_auc": self.share(np.where(mixed, aucs, 0), mixed, "no video has both kinds of frame"),
        }

    def video_aucs(self) -> np.ndarray:
        return np.array([pooled_counts([video]).auc() for video in self.videos])

    def auc_within(self, chosen: np.ndarray) -> Measure:
        """Return the frame AUC within the videos for which `chosen` is true."""
        value = pooled_counts(list(compress(self.videos, chosen))).auc() if chosen.any() else np.nan
        why = "these videos have no normal frame" if chosen.any() else "no video is abnormal"
        weights = self._weights_given(*(self._holders & chosen)) * chosen
        return Measure(float(value), self._resampler.weighted(weights).auc(), why)

    def class_aucs(self) -> dict[str, Measure]:
        """Return the frame AUC within each class's videos."""
        categories = np.array([case.category or "" for case in self.cases])
        return {str(name): self.auc_within(categories == name) for name in sorted(set(categories) - {""})}

    def video_auc(self, video_scores: np.ndarray) -> Measure:
        videos, sides = len(self.cases), (self.abnormal, ~self.abnormal)
        resampled = CountsByVideo(video_scores, *sides, np.arange(videos), videos).weighted(
            self._weights_given(*sides)
        )
        why = "every video is abnormal" if self.abnormal.any() else "no video is abnormal"
        return Measure(float(Counts.of(video_scores, *sides).auc()), resampled.auc(), why)

    def threshold_at_false_rate(self) -> float:
        """Return the lowest score that flags at most 1% of normal frames; above all scores if none does."""
        levels = np.unique(np.concatenate([video.scores for video in self.videos]))[::-1]
        flagged = self.counts.threshold_level(FALSE_POSITIVE_RATE)
        return float(levels[flagged - 1] if flagged else np.nextafter(levels[0], np.inf))

    def share(self, above: np.ndarray, below: np.ndarray, why: str) -> Measure:
        """Return the ratio of two sums over the videos."""
        weights = self._weights_given(below > 0)
        resampled = ratio(resampled_sums(weights, above), resampled_sums(weights, below))
        return Measure(float(ratio(above.sum(), below.sum())), resampled, why)

    def _weights_given(self, *groups: np.ndarray) -> np.ndarray:
        """Return the resamples, emptied unless each group that a metric rests on has two videos.

        A lone video is the same in every resample, which would look like certainty.
        """
        return self.weights * all(group.sum() > 1 for group in groups)
