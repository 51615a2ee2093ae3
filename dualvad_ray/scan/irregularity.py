"""Measure how irregular a region's motion is, by optical flow.

Traffic and people who walk keep their course. In a fight, a fall or a crash, the parts of what moves keep
changing theirs. That also shows where the footage is too dark or too coarse for the encoders.
"""

from collections.abc import Sequence

import cv2
import numpy as np

FLOW_SIDE = 96  # A region is shrunk or enlarged to this many pixels a side, so its distance does not matter.
CHANGED_GREY_LEVELS, LEAST_CHANGED_PIXELS = 8, 20
# These floors are in pixels a frame. With them, the flow's own error does not pass for an irregular motion.
LEAST_DEVIATION, LEAST_SPEED, STANDSTILL = 0.1, 1.0, 0.05


def irregularity(pictures: Sequence[np.ndarray]) -> float:
    """Return the logarithm of the moving pixels' change of velocity over their speed, or NaN if none move.

    `pictures` are successive grey crops of `FLOW_SIDE` pixels. A change in the speed of all pixels together
    does not count, since a recorder that drops or repeats frames causes just that.
    """
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    flow.setFinestScale(1)
    measured, counts = [], []
    for before, picture, after in zip(pictures, pictures[1:], pictures[2:], strict=False):
        change = np.maximum(cv2.absdiff(before, picture), cv2.absdiff(picture, after))
        if (count := (moves := cv2.blur(change, (3, 3)) > CHANGED_GREY_LEVELS).sum()) < LEAST_CHANGED_PIXELS:
            continue
        arriving, leaving = (flow.calc(picture, other, None)[moves] for other in (before, after))  # type: ignore[call-overload]
        earlier, later = (_mean_length(velocities) + STANDSTILL for velocities in (arriving, leaving))
        speed = np.sqrt(earlier * later)
        measured.append((speed * _mean_length(leaving / later + arriving / earlier), speed))
        counts.append(count)
    if not measured:
        return np.nan
    deviation, speed = np.average(measured, axis=0, weights=counts)
    return float(np.log((deviation + LEAST_DEVIATION) / (speed + LEAST_SPEED)))


def _mean_length(vectors: np.ndarray) -> float:
    return float(np.linalg.norm(vectors, axis=1).mean())
