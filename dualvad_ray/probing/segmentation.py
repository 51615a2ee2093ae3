"""Detect cuts and change in a video, a unit at a time, and join the detections into segments."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from dualvad_ray.config import Settings
from dualvad_ray.core.clips import ClipGrid, grid_frames
from dualvad_ray.core.sampling import coarse_centres, representative_clips
from dualvad_ray.core.segments import segments_of
from dualvad_ray.core.stillness import Thumbnails, changed_frames, find_clock, scene_changes
from dualvad_ray.io.footage import Footage, VideoIndex
from dualvad_ray.models.identity import weights_file

DETECTION_SIZE = (192, 108)
THUMBNAIL_SIZE = (48, 27)  # also TransNetV2's input; a cell averages enough pixels to drown sensor noise
TRANSNET_STEP, TRANSNET_MARGIN = 50, 25
UNIT_FACTOR = 8  # One of these units is as long as this many of the probe's.
TIME_LAPSE_FPS = 0.5  # A slower video has so few frames that none is skipped.


@dataclass(frozen=True)
class Detections:
    """What one unit of a video shows of cuts and of change."""

    cuts: np.ndarray  # the first frames of new shots
    frames: np.ndarray  # the unit's grid frames
    thumbnails: np.ndarray
    damage: str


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


def cut_units(frames: int, settings: Settings) -> list[range]:
    """Split a video into the units in which cuts are detected one at a time."""
    length = UNIT_FACTOR * settings.job.unit_clips * settings.clips.stride
    return [range(start, min(start + length, frames)) for start in range(0, frames, length)]


def thumbnail_of(pixels: np.ndarray) -> np.ndarray:
    return np.array(Image.fromarray(pixels).resize(THUMBNAIL_SIZE, Image.Resampling.BOX))


def new_frames(thumbnails: Callable[[], Thumbnails], index: VideoIndex, settings: Settings) -> np.ndarray:
    """Return the numbers of the first thumbnail, and of those that show something new."""
    threshold = settings.segments.still_threshold
    if not threshold or (settings.clips.by_time and index.fps < TIME_LAPSE_FPS):
        return np.array([frame for frame, _ in thumbnails()])
    if settings.segments.ignore_camera_effects:
        clock = find_clock(_a_second_apart(thumbnails(), index), threshold)
        return np.array(scene_changes(thumbnails(), threshold, clock))
    return np.array(changed_frames(thumbnails(), threshold))


def _a_second_apart(thumbnails: Thumbnails, index: VideoIndex) -> Thumbnails:
    """Thin the thumbnails out until a clock has ticked between any two."""
    last = -np.inf
    for frame, thumbnail in thumbnails:
        if index.times[frame] - last > 0.999:
            last = index.times[frame]
            yield frame, thumbnail


class CutDetector:
    """Finds cuts. It reads enough around a unit to find those that it would in the whole video."""

    def __init__(self, settings: Settings, device: str = "cpu") -> None:
        self.settings, self.transnet = settings, None
        if settings.segments.detector == "transnetv2":
            from dualvad_ray.models.transnet import load_transnet

            self.transnet = load_transnet(weights_file(str(settings.segments.transnet_weights)), device)

    def detect(self, video: Footage, unit: range) -> Detections:
        """Decode a unit of frames once, for its cuts and for the thumbnails that show stillness."""
        grid, thumbnails = grid_frames(video.index, self.settings.clips), {}
        wanted = set(grid[(grid >= unit.start) & (grid < unit.stop)].tolist())

        def read(numbers: list[int], size: tuple[int, int]) -> Iterator[np.ndarray]:
            for number, pixels in zip(numbers, video.read(numbers, size), strict=True):
                if number in wanted:
                    thumbnails[number] = thumbnail_of(pixels)
                yield pixels

        cuts = (self._transnet_cuts if self.transnet else self._content_cuts)(read, unit, video.index)
        inside = np.array([cut for cut in cuts if cut in unit], int)
        return Detections(
            inside, np.array(list(thumbnails), int), np.array(list(thumbnails.values())), video.damage
        )

    def _content_cuts(
        self, read: Callable[..., Iterator[np.ndarray]], unit: range, index: VideoIndex
    ) -> list[int]:
        from scenedetect import ContentDetector, FrameTimecode

        # With no shortest scene, the detector remembers one frame. `tile` applies the lengths later.
        detector = ContentDetector(self.settings.segments.cut_threshold or 27.0, min_scene_len=0)
        numbers = list(range(max(unit.start - 1, 0), unit.stop))
        return [
            cut.frame_num
            for number, pixels in zip(numbers, read(numbers, DETECTION_SIZE), strict=True)
            for cut in detector.process_frame(FrameTimecode(number, index.fps), pixels[..., ::-1].copy())
        ]

    def _transnet_cuts(
        self, read: Callable[..., Iterator[np.ndarray]], unit: range, index: VideoIndex
    ) -> list[int]:
        assert self.transnet is not None
        # Windows lie on one grid for the whole video. A cut at f needs the verdicts on f - 1 and f.
        first = max(unit.start - 1, 0) // TRANSNET_STEP * TRANSNET_STEP
        windows = math.ceil((unit.stop - first) / TRANSNET_STEP)
        numbers = np.arange(first - TRANSNET_MARGIN, first + windows * TRANSNET_STEP + TRANSNET_MARGIN)
        frames = read(numbers.clip(0, index.frames - 1).tolist(), THUMBNAIL_SIZE)
        window, verdicts = list(itertools.islice(frames, 2 * TRANSNET_MARGIN)), []
        for _ in range(windows):
            window = window[-2 * TRANSNET_MARGIN :] + list(itertools.islice(frames, TRANSNET_STEP))
            verdicts.append(self.transnet(np.stack(window))[TRANSNET_MARGIN:-TRANSNET_MARGIN])
        ending = np.concatenate(verdicts) > (self.settings.segments.cut_threshold or 0.5)
        return list(first + 1 + np.flatnonzero(ending[:-1] & ~ending[1:]))


def segment(
    detections: Callable[[], Iterable[Detections]], index: VideoIndex, settings: Settings
) -> Segmentation:
    """Join a video's detections, which `detections` must give in order. Only one is held at a time."""
    cuts: set[int] = set()
    damage: set[str] = set()

    def thumbnails() -> Iterator[tuple[int, np.ndarray]]:
        for found in detections():
            cuts.update(found.cuts.tolist())
            damage.add(found.damage)
            yield from zip(found.frames.tolist(), found.thumbnails, strict=True)

    changes = new_frames(thumbnails, index, settings)
    return segmentation_at(sorted(cuts), changes, max(damage), index, settings)


def segmentation_at(
    cuts: Sequence[int], changes: np.ndarray, damage: str, index: VideoIndex, settings: Settings
) -> Segmentation:
    """Return the segments that follow from a video's cuts, and the clips that follow from its changes."""
    segments = segments_of(index, cuts, settings.segments, settings.clips.by_time)
    grid = ClipGrid(index, settings.clips, changes)
    representative_clip = representative_clips(grid)
    coarse = np.array(coarse_centres(grid, segments, representative_clip))
    return Segmentation(np.array(segments), changes, representative_clip, coarse, damage)
