"""Detect cuts and change in a video, a unit at a time, and join the detections into segments."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.models.identity import weights_file
from dualvad_ray.pipeline.stage import Stage, Unit, VideoWork
from dualvad_ray.segments.segmentation import (
    Segmentation,
    segmentation_at,
)
from dualvad_ray.segments.stages import SEGMENTATION, SegmentationStage
from dualvad_ray.store.outputs import INDEX, Output, as_arrays
from dualvad_ray.video.clips import grid_frames
from dualvad_ray.video.footage import Footage, VideoIndex
from dualvad_ray.video.stillness import (
    THUMBNAIL_SIZE,
    new_frames,
    thumbnail_of,
)

DETECTION_SIZE = (192, 108)
TRANSNET_STEP, TRANSNET_MARGIN = 50, 25
UNIT_FACTOR = 8  # One of these units is as long as this many of the probe's.


@dataclass(frozen=True)
class Detections:
    """What one unit of a video shows of cuts and of change."""

    cuts: np.ndarray  # the first frames of new shots
    frames: np.ndarray  # the unit's grid frames
    thumbnails: np.ndarray
    damage: str


def cut_units(frames: int, settings: Settings) -> list[range]:
    """Split a video into the units in which cuts are detected one at a time."""
    length = UNIT_FACTOR * settings.job.unit_clips * settings.clips.stride
    return [range(start, min(start + length, frames)) for start in range(0, frames, length)]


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


DETECTIONS = Output("scan-{:05}.npz", as_arrays(Detections))


class CutDetectionStage(Stage):
    """A unit of a video in, its cuts and its thumbnails out."""

    pool = "segment"
    activity = "finding cuts"
    reads = (INDEX,)
    depends_on = (
        *("segments.enabled", "segments.detector", "segments.cut_threshold", "segments.transnet_weights"),
        *("clips.stride", "clips.grid", "clips.by_time", "job.unit_clips"),
    )
    writes = DETECTIONS

    @property
    def applies(self) -> bool:
        return self.settings.segments.enabled and self.settings.segments.detector != "screen"

    def units(self, work: VideoWork) -> Sequence[Unit]:
        joined = work.outputs.has(SEGMENTATION)  # Detections are deleted once they are joined.
        return [] if joined else range(len(cut_units(work.index.frames, self.settings)))

    def prepare(self, load_prober: Callable[[], object]) -> None:
        self.detector = CutDetector(self.settings, "cuda" if self.settings.pools.segment.gpus else "cpu")

    def run(self, work: VideoWork, unit: Unit) -> Detections:
        return self.detector.detect(work.video(), cut_units(work.index.frames, self.settings)[unit])


class SegmentStage(SegmentationStage):
    """All of a video's detections in, its segments out."""

    reads = (DETECTIONS,)

    @property
    def applies(self) -> bool:
        return self.settings.segments.enabled and self.settings.segments.detector != "screen"

    def run(self, work: VideoWork, unit: Unit) -> Segmentation:
        return segment(lambda: map(work.outputs.read, self._detections(work)), work.index, self.settings)

    def tidy(self, work: VideoWork) -> None:
        for output in self._detections(work):
            work.outputs.delete(output.name)

    def _detections(self, work: VideoWork) -> list[Output[Detections]]:
        return [DETECTIONS.of(unit) for unit in range(len(cut_units(work.index.frames, self.settings)))]
