"""From cuts to segments, and from thumbnails to the frames where something changed."""

import math
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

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


def changed_frames(thumbnails: Iterable[tuple[int, np.ndarray]], threshold: float) -> list[int]:
    """Return the frames in which some cell is over `threshold` grey levels from the last one returned.

    Comparing with the last frame kept, and not with the neighbour, lets a slow change add up.
    """
    kept: list[int] = []
    anchor = None
    for frame, thumbnail in thumbnails:
        if anchor is None or np.abs(thumbnail - anchor).max() > threshold:
            kept.append(frame)
            anchor = thumbnail.astype(np.int16)
    return kept
