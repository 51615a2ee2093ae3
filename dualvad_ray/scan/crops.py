"""Cut the regions in which something happens from the footage at full size, a window of frames at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.scan.flow import FLOW_SIDE, STEADY_IRREGULARITY, USUAL_IRREGULARITY, Flow, measure_flow
from dualvad_ray.scan.regions import (
    CELL,
    Box,
    Region,
    box_around,
    changed_cells,
    crop,
    find_regions,
    motion_picture,
    part_of,
    shared_area,
)
from dualvad_ray.video.clips import nearest
from dualvad_ray.video.footage import Footage
from dualvad_ray.video.stillness import MOVED_GREY_LEVELS

# A window gives the regions of two steps. Its frames are a quarter of a step apart, from one step before
# those. The optical flow needs them all, and everything else every second.
WINDOW_STEPS, WINDOW_FRAMES, FRAMES_A_STEP = 2, 15, 4
LONGEST_FLOW_SECONDS = 0.22  # Between frames that are further apart, any motion looks irregular.
# Windows overlap by half, so only every second is *full*: it has all its regions cut, and clips of so many.
# Each of the others adds a picture of its leading region, and a clip only if that is somewhere new.
FILMED_REGIONS = 2
LONGEST_WINDOW_SECONDS = 12  # Frames that are further apart, as in a time-lapse, show no motion.
MOST_PIXELS = 1440  # Frames are shrunk until their shorter side has no more.
SAME_PLACE = 0.3  # Two boxes with this share of their area in common hold the same thing.
# Something has come to rest if this share of its region differs from what was there in so many earlier
# steps. It lies there until the larger share of it changes again.
RESTING_SHARE, BACKGROUND_STEPS, STIRRING_SHARE = 0.05, 60, 0.4
NO_CLIP, RESTING = -1, -1


class CropSizes(NamedTuple):
    """What the encoders take."""

    picture: int  # pixels a side
    clip: int = 0  # the same, or 0 if there is no video encoder
    clip_frames: int = 0


class RegionCrop(NamedTuple):
    """One region of one window."""

    region: Region
    steps: range  # of the unit, for which it stands
    rank: int  # 0 if it has most motion, and so on, or `RESTING`
    picture: np.ndarray
    clip: int = NO_CLIP  # the place of the clip that shows it
    flow: Flow = Flow()


class Frame:
    """One frame of a window, in the forms that are made of it when they are first needed."""

    def __init__(self, time: float, pixels: np.ndarray) -> None:
        self.time, self.pixels = time, pixels

    @cached_property
    def grey(self) -> np.ndarray:
        return cv2.cvtColor(self.pixels, cv2.COLOR_RGB2GRAY)

    @cached_property
    def small(self) -> np.ndarray:
        return motion_picture(self.grey)


@dataclass
class Crops:
    """A unit's regions in order of time, and the clips that the video encoder is to see of them."""

    regions: list[RegionCrop] = field(default_factory=list)
    clips: list[np.ndarray] = field(default_factory=list)


class RegionCutter:
    """Finds and cuts the regions of one unit. It reads only the windows in which something moves."""

    def __init__(self, video: Footage, steps: np.ndarray, sizes: CropSizes, settings: Settings) -> None:
        """`steps` has the frame of each of the unit's steps."""
        self.video, self.steps, self.sizes = video, steps, sizes
        self._sampled = video.index.sampled(settings.clips.stride, settings.clips.by_time)

    def cut(self, has_moved: np.ndarray, thumbnails: np.ndarray) -> Crops:
        """The arguments are those of `DecodedUnit`."""
        # A video's very last step starts no window, as nothing follows it. It belongs to the one before.
        crops, starts = Crops(), range(0, min(len(self.steps), max(len(has_moved) - 1, 1)), WINDOW_STEPS)
        moving = {start for start in starts if has_moved[start + 1 : start + WINDOW_STEPS + 1].any()}
        # The window after a motion shows what that has left behind.
        read = [start for start in starts if moving & {start, start - WINDOW_STEPS}]
        windows = {start: numbers for start in read if (numbers := self._window_frames(start))}
        last: RegionCrop | None = None  # the last window's leading region
        for start, (frames, changes) in zip(windows, self._read([*windows.values()]), strict=True):
            steps = self._steps(start, len(self.steps) if start == starts[-1] else start + WINDOW_STEPS)
            is_full = start % (2 * WINDOW_STEPS) == 0
            shown = frames[nearest(np.array(windows[start]), self.steps[[steps[-1]]])[0]]
            regions = find_regions(changes, min(shown.grey.shape)) if start in moving else []
            if last and all(shared_area(last.region.box, r.box)[0] < SAME_PLACE for r in regions):
                crops.regions += self._at_rest(last.region.box, steps, shown, thumbnails)
            before, last = last, None
            for rank, (region, flow) in enumerate(_worth_a_look(regions if is_full else regions[:1], frames)):
                if not is_full and before and _has_a_clip_of(before, region):
                    clip = before.clip
                elif rank >= FILMED_REGIONS or flow.irregularity < STEADY_IRREGULARITY:
                    clip = NO_CLIP
                else:
                    clip = self._film(region, frames, crops.clips)
                own = self._steps(start - 1, start + WINDOW_STEPS + 1) if rank else steps
                picture = crop(shown.pixels, region.box, self.sizes.picture)
                crops.regions.append(RegionCrop(region, own, rank, picture, clip, flow))
                last = last or crops.regions[-1]
        return crops

    def _steps(self, start: int, stop: int) -> range:
        return range(max(start, 0), min(stop, len(self.steps)))

    def _at_rest(self, box: Box, steps: range, frame: Frame, thumbnails: np.ndarray) -> list[RegionCrop]:
        """Return a crop of what a motion that has just stopped in a box has left behind, if anything."""
        now, later = thumbnails[steps[-1]], thumbnails[steps.stop : len(self.steps)]
        background = np.median(thumbnails[max(steps.start - BACKGROUND_STEPS, 0) : steps.start], axis=0)
        _, labels = cv2.connectedComponents((np.abs(now - background) > MOVED_GREY_LEVELS).astype(np.uint8))
        if (part_of(labels, box) > 0).mean() < RESTING_SHARE:
            return []
        # Often only a limb has moved last, so the crop takes in all that is new and joined to it.
        thing = np.isin(labels, part_of(labels, box)) & (labels > 0)
        stirs = (np.abs(later - now)[:, thing] > MOVED_GREY_LEVELS).mean(axis=1) > STIRRING_SHARE
        resting = range(steps.start, steps.stop + int(np.append(stirs, True).argmax()))
        cells = cv2.resize(thing.astype(np.float32), [side // CELL for side in frame.small.shape[::-1]])
        box = box_around(cells, min(frame.grey.shape))
        return [RegionCrop(Region(box), resting, RESTING, crop(frame.pixels, box, self.sizes.picture))]

    def _film(self, region: Region, frames: Sequence[Frame], clips: list[np.ndarray]) -> int:
        """Add a region's clip to the others, and return its place."""
        if not self.sizes.clip:
            return NO_CLIP
        shown = np.linspace(0, len(frames) - 1, self.sizes.clip_frames).round().astype(int)
        clips.append(np.stack([crop(frames[at].pixels, region.box, self.sizes.clip) for at in shown]))
        return len(clips) - 1

    def _window_frames(self, start: int) -> list[int]:
        """Return a window's frames, or none. It is moved so as to cross no gap and no end of the video."""
        index, sampled = self.video.index, self._sampled
        middle = self.steps[min(start + 1, len(self.steps) - 1)]
        first, stop = np.searchsorted(index.times, index.footage_around(middle))
        near = np.searchsorted(sampled, self.steps[start]) + np.arange(-WINDOW_FRAMES, WINDOW_FRAMES)
        marks = np.unique(np.append(sampled.take(near, mode="clip"), index.frames - 1).clip(first, stop - 1))
        length = (WINDOW_FRAMES - 1) / FRAMES_A_STEP
        # The last frame may come less than a step after the last mark before it.
        last = len(marks) - 1 - _shortfall(marks)
        begin = max(min(int(np.searchsorted(marks, self.steps[start])) - 1, last - length), 0)
        places = np.linspace(begin, min(begin + length, last), WINDOW_FRAMES)
        frames = np.interp(places, np.append(np.arange(len(marks) - 1), last), marks).round().astype(int)
        return frames.tolist() if 0 < np.ptp(index.times[frames]) <= LONGEST_WINDOW_SECONDS else []

    def _read(self, windows: Sequence[list[int]]) -> Iterator[tuple[list[Frame], list[np.ndarray]]]:
        """Yield each window's frames, and the changes between them. Only one window's frames are held."""
        if not windows:
            return
        wanted = sorted({frame for window in windows for frame in window})
        decoded = zip(wanted, self.video.read(wanted, _reading_size(self.video, wanted[0])), strict=True)
        held: dict[int, Frame] = {}
        changes: dict[tuple[int, int], np.ndarray] = {}
        for window in windows:
            held = {number: frame for number, frame in held.items() if number >= window[0]}
            while window[-1] not in held:
                number, pixels = next(decoded)
                held[number] = Frame(self.video.index.times[number], pixels)
            changes = {
                (a, b): changes[a, b] if (a, b) in changes else changed_cells(held[a].small, held[b].small)
                for a, b in pairwise(window[::2])
                if a != b
            }
            yield [held[number] for number in window], list(changes.values())


def _worth_a_look(regions: Sequence[Region], frames: Sequence[Frame]) -> list[tuple[Region, Flow]]:
    """Return the leading region, and then those that move irregularly, the most irregular first."""
    measured = [(region, _flow(region, frames)) for region in regions]
    others = [pair for pair in measured[1:] if not pair[1].irregularity < USUAL_IRREGULARITY]
    return measured[:1] + sorted(
        others, key=lambda pair: -np.nan_to_num(pair[1].irregularity, nan=USUAL_IRREGULARITY)
    )


def _flow(region: Region, frames: Sequence[Frame]) -> Flow:
    """Slow footage repeats frames in a window, and each of them counts once."""
    frames = list(dict.fromkeys(frames))
    if (frames[-1].time - frames[0].time) / (len(frames) - 1) > LONGEST_FLOW_SECONDS:
        return Flow()
    return measure_flow([crop(frame.grey, region.box, FLOW_SIDE) for frame in frames])


def _has_a_clip_of(earlier: RegionCrop, region: Region) -> bool:
    return earlier.clip != NO_CLIP and shared_area(earlier.region.box, region.box)[1] >= SAME_PLACE


def _shortfall(marks: np.ndarray) -> float:
    """Return the share of a step by which the last gap between some frames is shorter than the others."""
    gaps = np.diff(marks)
    return max(1 - gaps[-1] / gaps[-2], 0) if len(gaps) > 1 else 0


def _reading_size(video: Footage, frame: int) -> tuple[int, int]:
    """Return the size at which the footage has square pixels, and no more of them than a region needs."""
    width, height = next(video.pictures([video.index.keyframe_before(frame)])).size
    scale = min(MOST_PIXELS / min(width, height), 1)
    return round(width * scale), round(height * scale)
