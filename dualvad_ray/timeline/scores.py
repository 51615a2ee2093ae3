"""From clip scores to a score for every stride step and every frame."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from dualvad_ray.video.timing import NOMINAL_FPS

SIMILAR_SHARE, SIMILARITY_SCALE = 0.15, 10  # VERA's: the clips that count, and the factor in their softmax
CLIPS_AT_ONCE = 256


def fill(source_clip: np.ndarray, centres: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Give each step the score of its source clip, and interpolate where that is -1.

    `centres` lists the probed clips in order, and `scores` their scores.
    """
    known = np.flatnonzero(source_clip >= 0)
    return np.interp(np.arange(len(source_clip)), known, scores[np.searchsorted(centres, source_clip[known])])


def smooth(raw: np.ndarray, sigma: float, stride: int) -> np.ndarray:
    """Smooth one score a step with a Gaussian whose `sigma` is in frames."""
    steps = sigma / stride
    return gaussian_filter1d(raw, steps) if steps >= 0.125 else raw  # Below that the kernel has one tap.


def smooth_by_time(raw: np.ndarray, times: np.ndarray, sigma: float) -> np.ndarray:
    """Smooth scores at uneven times with a Gaussian whose `sigma` is in frames of the nominal rate."""
    total, weights = raw.copy(), np.ones(len(raw))
    for apart in range(1, len(raw) if sigma else 0):
        distances = (times[apart:] - times[:-apart]) * NOMINAL_FPS / sigma
        if not (near := distances < 4 - 1e-6).any():
            break
        weight = np.exp(-0.5 * distances**2) * near
        for side, other in ((slice(apart, None), slice(-apart)), (slice(-apart), slice(apart, None))):
            total[side] += weight * raw[other]
            weights[side] += weight
    # Rounded, a level stretch stays level, and no score depends on where the times are counted from.
    return (total / weights).round(12)


def smoothing_reach(sigma: float, stride: int) -> int:
    """Return how many steps to each side have a say in a smoothed score."""
    return int(4 * sigma / stride + 0.5)


def at_frames(scores: np.ndarray, step_frames: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Return the score of each of these frames: that of its step. The end steps cover any frames beyond."""
    return scores[(np.searchsorted(step_frames, frames, side="right") - 1).clip(0)]


def steps_between(times: np.ndarray, start: float, end: float) -> range:
    """Return the steps or frames, at least one, that last between two times, which may be rounded to 1 ms."""
    first = max(int(np.searchsorted(times, start + 1e-3, side="right")) - 1, 0)
    return range(first, max(int(np.searchsorted(times, end - 1e-3)), first + 1))


def vera_retrieval(scores: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Apply VERA's first step: each clip becomes a weighted mean of the clips of its video most like it."""
    vectors = vectors / np.linalg.norm(vectors.astype(np.float32), axis=1, keepdims=True)
    count, means = max(int(SIMILAR_SHARE * len(scores)), 1), []
    for start in range(0, len(scores), CLIPS_AT_ONCE):
        cosines = vectors[start : start + CLIPS_AT_ONCE] @ vectors.T
        # In a still scene many clips tie, and all of them count, so that their order does not.
        least = np.partition(cosines, -count, axis=1)[:, [-count]] - 1e-6
        weights = np.exp(SIMILARITY_SCALE * cosines) * (cosines >= least)
        means.append(weights @ scores / weights.sum(axis=1, dtype=float))
    return np.concatenate(means)


def vera_smooth(scores: np.ndarray) -> np.ndarray:
    """Apply VERA's smoothing to one score a step: 15 taps, a sigma of 10, zeros beyond the ends."""
    return gaussian_filter1d(scores, sigma=10, radius=7, mode="constant")


def position_weights(frames: int) -> np.ndarray:
    """Return VERA's Gaussian, centred on the middle frame with a sigma of half the length."""
    return np.exp(-0.5 * ((np.arange(frames) - frames // 2) / (frames / 2)) ** 2)
