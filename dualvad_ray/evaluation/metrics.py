"""Ranking metrics from counts of positive and negative frames at each score.

Every function takes counts ordered from the highest score to the lowest along the last axis, so one
call serves a single curve or a thousand resamples of it. An undefined metric is NaN.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

# Intervals are computed with scores merged into this many quantile bins; the metrics themselves are exact.
INTERVAL_BINS = 2048
DENSE_SHARE = 0.1  # A matrix that is fuller than this is multiplied faster as a dense one.


@dataclass(frozen=True)
class Counts:
    """The positive and negative frames at each distinct score, from the highest to the lowest."""

    positive: np.ndarray
    negative: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> "Counts":
        """Pool stretches of frames, each with one score and its numbers of positive and negative frames."""
        levels, level = np.unique(-scores, return_inverse=True)
        return cls(np.bincount(level, positive, len(levels)), np.bincount(level, negative, len(levels)))

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the false positive rate and the recall at each threshold, starting from (0, 0)."""
        return _start_at(0, _rate(self.negative)), _start_at(0, _rate(self.positive))

    def precision_recall(self) -> tuple[np.ndarray, np.ndarray]:
        """Return precision and recall at each threshold, starting from (1, 0)."""
        hits = self.positive.cumsum(axis=-1)
        flagged = hits + self.negative.cumsum(axis=-1)
        precision = np.divide(hits, flagged, out=np.ones_like(hits), where=flagged > 0)
        return _start_at(1, precision), _start_at(0, _rate(self.positive))

    def auc(self) -> np.ndarray:
        false_rate, recall = self.roc()
        return np.trapezoid(recall, false_rate, axis=-1)

    def average_precision(self) -> np.ndarray:
        precision, recall = self.precision_recall()
        return (np.diff(recall, axis=-1) * precision[..., 1:]).sum(axis=-1)

    def trapezoid_pr_area(self) -> np.ndarray:
        return np.trapezoid(*self.precision_recall(), axis=-1)

    def best_f1(self) -> np.ndarray:
        precision, recall = self.precision_recall()
        return (2 * precision * recall / np.maximum(precision + recall, 1e-300)).max(axis=-1)

    def recall_at(self, false_rate: float) -> np.ndarray:
        """Return the highest recall within a false positive rate."""
        rates, recall = self.roc()
        no_negatives = np.isnan(rates[..., -1])
        return np.where(no_negatives, np.nan, np.where(rates > false_rate, 0, recall).max(axis=-1))

    def threshold_level(self, false_rate: float) -> int:
        """Return how many of the highest score levels can be flagged within the false positive rate."""
        return int((_rate(self.negative) <= false_rate).sum())


class CountsByVideo:
    """Counts kept apart by video, so that videos can be resampled with one matrix product."""

    def __init__(
        self, scores: np.ndarray, positive: np.ndarray, negative: np.ndarray, video: np.ndarray, videos: int
    ) -> None:
        levels, level = np.unique(-scores, return_inverse=True)
        if len(levels) > INTERVAL_BINS:
            sizes = np.bincount(level, positive + negative).astype(int)
            level = ((sizes.cumsum() - sizes) * INTERVAL_BINS // sizes.sum())[level]
        shape = (videos, level.max() + 1)
        sides = (
            sparse.csr_array((side.astype(float), (video, level)), shape) for side in (positive, negative)
        )
        self._sides = [side.toarray() if side.nnz > DENSE_SHARE * np.prod(shape) else side for side in sides]

    def weighted(self, weights: np.ndarray) -> Counts:
        """Pool the videos once for each row of (resamples, videos) weights."""
        return Counts(*(resampled_sums(weights, side) for side in self._sides))


def resample_weights(videos: int, resamples: int) -> np.ndarray:
    """Return how often each video is drawn in each resample with replacement."""
    random, weights = np.random.default_rng(0), np.empty((resamples, videos), np.uint8)
    for resample in weights:
        resample[:] = random.multinomial(videos, np.full(videos, 1 / videos))
    return weights


def resampled_sums(weights: np.ndarray, values: np.ndarray | sparse.csr_array) -> np.ndarray:
    """Return `weights @ values`, a share of the resamples at a time: as floats, all would be large."""
    return np.ascontiguousarray(
        np.concatenate([some.astype(float) @ values for some in np.array_split(weights, 16)])
    )


def interval(samples: np.ndarray) -> tuple[float, float] | None:
    """Return the middle 95% of the resamples in which a metric is defined."""
    defined = samples[np.isfinite(samples)]
    if len(defined) < len(samples) / 2 or not len(defined):
        return None
    low, high = np.percentile(defined, [2.5, 97.5])
    return float(low), float(high)


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Divide, giving NaN and no warning for 0 / 0."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(above / below)


def _rate(counts: np.ndarray) -> np.ndarray:
    return ratio(counts.cumsum(axis=-1), counts.sum(axis=-1, keepdims=True))


def _start_at(value: float, curve: np.ndarray) -> np.ndarray:
    return np.concatenate([np.full((*curve.shape[:-1], 1), value), curve], axis=-1)
