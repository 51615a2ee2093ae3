"""From cuts to segments."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from dualvad_ray.config.schema import SegmentSettings
from dualvad_ray.core.timing import NOMINAL_FPS, Timing, unbroken

Segment = tuple[int, int]  # first frame, exclusive end


def tile(frames: int, cuts: Iterable[int], shortest: int, longest: int) -> list[Segment]:
    """Split `range(frames)` at the cuts into segments of `shortest` to `longest` frames.

    A cut that would leave too short a segment is dropped, and a long shot is split evenly. Only a video
    shorter than `shortest` has a shorter segment. `longest` must be at least `2 * shortest - 1`.
    """
    shots = [0]
    for cut in sorted(cuts):
        if cut - shots[-1] >= shortest and frames - cut >= shortest:
            shots.append(cut)
    bounds = [0]
    for start, end in pairwise([*shots, frames]):
        pieces = math.ceil((end - start) / longest)
        bounds += [start + (end - start) * piece // pieces for piece in range(1, pieces + 1)]
    return list(pairwise(bounds))


def segments_of(
    timing: Timing, cuts: Sequence[int], settings: SegmentSettings, by_time: bool
) -> list[Segment]:
    """Tile the frames that are scored. No segment spans a gap.

    `by_time` tiles the seconds and not the frames, so the bounds are the same at any rate.
    """
    fps = NOMINAL_FPS if by_time else timing.fps
    shortest = max(round(settings.min_seconds * fps), 1)
    longest, segments = max(round(settings.max_seconds * fps), 2 * shortest - 1), list[Segment]()
    for frames in unbroken(timing.times, timing.gaps):
        first, stop = max(frames.start, timing.scored.start), min(frames.stop, timing.scored.stop)
        if first >= stop:
            continue
        places, length = np.arange(stop - first), stop - first
        if by_time:
            places = ((timing.times[first:stop] - timing.times[first]) * fps).round().astype(int)
            length = max(round(timing.seconds_between(first, stop) * fps), places[-1] + 1)
        inside = (int(places[cut - first]) for cut in cuts if first < cut < stop)
        starts = np.searchsorted(places, [start for start, _ in tile(length, inside, shortest, longest)])
        segments += pairwise(np.unique([*(first + starts), stop]).tolist())
    return segments
