"""Measure how a region moves, by optical flow.

Traffic and people who walk keep their course. In a fight, a fall or a crash, the parts of what moves keep
changing theirs. That also shows where the footage is too dark or too coarse for the encoders.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

FLOW_SIDE = 96  # A region is shrunk or enlarged to this many pixels a side, so its distance does not matter.
CHANGED_GREY_LEVELS, LEAST_CHANGED_PIXELS = 8, 20
# These floors are in pixels a frame. With them, the flow's own error does not pass for an irregular motion.
LEAST_DEVIATION, LEAST_SPEED, STANDSTILL = 0.1, 1.0, 0.05
# The irregularity of ordinary motion, and of motion that is as steady as flowing traffic.
USUAL_IRREGULARITY, STEADY_IRREGULARITY = -1.0, -1.5


class Flow(NamedTuple):
    """What the moving pixels of a region do on average. Both are NaN if that could not be measured."""

    irregularity: float = np.nan  # the logarithm of their change of velocity over their speed
    descent: float = np.nan  # their downward speed, in pixels a frame


def measure_flow(pictures: Sequence[np.ndarray]) -> Flow:
    """Take successive grey crops of `FLOW_SIDE` pixels.

    A recorder that drops or repeats frames changes the speed of all pixels alike, so that does not count.
    """
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    flow.setFinestScale(1)
    measured, counts = [], []
    for before, picture, after in zip(pictures[::2], pictures[1::2], pictures[2::2], strict=False):
        change = np.maximum(cv2.absdiff(before, picture), cv2.absdiff(picture, after))
        if (count := (moves := cv2.blur(change, (3, 3)) > CHANGED_GREY_LEVELS).sum()) < LEAST_CHANGED_PIXELS:
            continue
        arriving, leaving = (flow.calc(picture, other, None)[moves] for other in (before, after))  # type: ignore[call-overload]
        earlier, later = (_mean_length(velocities) + STANDSTILL for velocities in (arriving, leaving))
        speed = np.sqrt(earlier * later)
        measured.append(
            (speed * _mean_length(leaving / later + arriving / earlier), speed, leaving[:, 1].mean())
        )
        counts.append(count)
    if not measured:
        return Flow()
    deviation, speed, descent = np.average(measured, axis=0, weights=counts)
    return Flow(float(np.log((deviation + LEAST_DEVIATION) / (speed + LEAST_SPEED))), float(descent))


def _mean_length(vectors: np.ndarray) -> float:
    return float(np.linalg.norm(vectors, axis=1).mean())
