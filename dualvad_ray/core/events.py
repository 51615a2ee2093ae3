"""Events: stretches of a timeline, found by a threshold or as its peaks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import find_peaks

# Calibration never lets alarms cover more of normal footage than this. Without the bound, one alarm
# that never ends would meet any rate.
MAX_ALARM_SHARE = 0.1


class Stretch(NamedTuple):
    start: int
    end: int  # exclusive
    peak: int


def runs(flags: np.ndarray) -> np.ndarray:
    """Return the (start, exclusive end) of each run of true values."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def alarms(scores: np.ndarray, threshold: float) -> list[Stretch]:
    return [Stretch(a, b, a + int(scores[a:b].argmax())) for a, b in runs(scores >= threshold).tolist()]


def peaks(scores: np.ndarray, floor: float) -> list[Stretch]:
    """Return the local maxima above `floor`, each as wide as the upper half of its rise. None overlap."""
    padded = np.pad(np.maximum(scores, floor), 1, constant_values=floor)
    found, shape = find_peaks(padded, prominence=1e-9, width=0, rel_height=0.5)
    starts = np.floor(shape["left_ips"]).astype(int)
    ends = np.ceil(shape["right_ips"]).astype(int) - 1
    kept: list[Stretch] = []
    taken = np.zeros(len(scores), bool)
    for at in np.argsort(-padded[found], kind="stable"):
        if not taken[found[at] - 1]:  # Otherwise it is a ripple on a higher peak.
            taken[starts[at] : ends[at]] = True
            kept.append(Stretch(int(starts[at]), int(ends[at]), int(found[at]) - 1))
    return sorted(kept)


def top_peaks(timelines: Sequence[np.ndarray], most: int) -> list[list[Stretch]]:
    """Return, for each timeline, its share of the `most` highest peaks above the median of them all."""
    if not timelines:
        return []
    floor = float(np.median(np.concatenate(timelines)))
    found = [(video, peak) for video, scores in enumerate(timelines) for peak in peaks(scores, floor)]
    found.sort(key=lambda item: -timelines[item[0]][item[1].peak])
    chosen: list[list[Stretch]] = [[] for _ in timelines]
    for video, peak in sorted(found[:most]):
        chosen[video].append(peak)
    return chosen


def alarm_threshold(timelines: Sequence[np.ndarray], allowed: int) -> float:
    """Return the lowest threshold at and above which the timelines raise at most `allowed` alarms."""
    scores = np.concatenate(timelines)
    # An alarm is a run of steps, so alarms = steps over the threshold - neighbouring pairs over it.
    pairs = np.sort(np.concatenate([np.minimum(line[1:], line[:-1]) for line in timelines]))
    levels, counts = np.unique(scores, return_counts=True)
    flagged = counts[::-1].cumsum()[::-1]
    raised = flagged - (len(pairs) - np.searchsorted(pairs, levels))
    too_low = (raised > allowed) | (flagged > MAX_ALARM_SHARE * len(scores))
    return float(np.nextafter(levels[too_low][-1], np.inf))
