"""From clip scores to a score for every stride step and every frame."""

import numpy as np
from scipy.ndimage import gaussian_filter1d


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


def smoothing_reach(sigma: float, stride: int) -> int:
    """Return how many steps to each side have a say in a smoothed score."""
    return int(4 * sigma / stride + 0.5)


def at_frames(scores: np.ndarray, stride: int, frames: np.ndarray) -> np.ndarray:
    """Return the score of each of these frames: that of its step. The last step covers any frames beyond."""
    return scores[np.minimum(frames // stride, len(scores) - 1)]


def vera_smooth(scores: np.ndarray) -> np.ndarray:
    """Apply VERA's smoothing to one score a step: 15 taps, a sigma of 10, zeros beyond the ends."""
    return gaussian_filter1d(scores, sigma=10, radius=7, mode="constant")


def position_weights(frames: int) -> np.ndarray:
    """Return VERA's Gaussian, centred on the middle frame with a sigma of half the length."""
    return np.exp(-0.5 * ((np.arange(frames) - frames // 2) / (frames / 2)) ** 2)
