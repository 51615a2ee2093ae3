"""From cuts to segments."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.config.schema import SegmentSettings
from dualvad_ray.video.clips import ClipGrid
from dualvad_ray.video.footage import VideoIndex
from dualvad_ray.video.timing import NOMINAL_FPS, Timing, unbroken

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


@dataclass(frozen=True)
class Segmentation:
    """A video's segments, and which of its clips can stand for others."""

    segments: np.ndarray  # (segments, 2): first frame, exclusive end
    changes: np.ndarray  # the grid frames that stand for those after them
    representative_clip: np.ndarray  # for each step, the centre of the clip that represents it
    coarse: np.ndarray  # for each segment, the centre of the clip that stands for it
    damage: str

    def grid(self, index: VideoIndex, settings: Settings) -> ClipGrid:
        """Return the video's clips, in which a frame that shows nothing new repeats the last that did."""
        return ClipGrid(index, settings.clips, self.changes)


def segmentation_at(
    cuts: Sequence[int], changes: np.ndarray, damage: str, index: VideoIndex, settings: Settings
) -> Segmentation:
    """Return the segments that follow from a video's cuts, and the clips that follow from its changes."""
    segments = segments_of(index, cuts, settings.segments, settings.clips.by_time)
    grid = ClipGrid(index, settings.clips, changes)
    representative_clip = representative_clips(grid)
    coarse = np.array(coarse_centres(grid, segments, representative_clip))
    return Segmentation(np.array(segments), changes, representative_clip, coarse, damage)


def representative_clips(grid: ClipGrid) -> np.ndarray:
    """Return, for each step, the centre of the clip that represents it.

    Neighbouring clips that show the very same frames, as in a still scene, are one clip: the middle one.
    """
    result = np.array(grid.centres)
    start, shown = 0, grid.clip(grid.centres[0]).frames
    for step in range(1, len(result) + 1):
        frames = grid.clip(grid.centres[step]).frames if step < len(result) else ()
        # A still clip is cut short at the video's ends, and is still the same picture.
        if frames != shown and not (len(set(frames)) == 1 and set(frames) == set(shown)):
            result[start:step] = grid.centres[(start + step - 1) // 2]
            start, shown = step, frames
    return result


def coarse_centres(grid: ClipGrid, segments: Iterable[Segment], representative_clip: np.ndarray) -> list[int]:
    """Return the clip that stands for each segment: the one at its middle."""
    return [int(representative_clip[grid.middle_step(start, end)]) for start, end in segments]
