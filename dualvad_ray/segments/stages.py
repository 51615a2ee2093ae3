"""What the probe's and the scan's stages on segments have in common, and the outputs that they store."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.pipeline.stage import Stage, VideoWork
from dualvad_ray.segments.segmentation import Segmentation
from dualvad_ray.store.outputs import Output, as_arrays, as_json

SEGMENTATION = Output("segmentation.npz", as_arrays(Segmentation, {"representative_clip": "originals"}))


@dataclass(frozen=True)
class SegmentScores:
    """The scores of some segments."""

    scores: Sequence[float | None]  # None for a segment that is the same as the one before
    probed: Sequence[int]  # the centres of the clips that were probed for them


SEGMENT_SCORES = Output("scores-{:05}.json", as_json(SegmentScores))


@dataclass(frozen=True)
class Plan:
    """How a segmented video's budget of clips is spent."""

    allocated: list[int]  # the clips that each segment got, its coarse one included
    centres: list[int]  # the clips still to probe
    whole_video: list[int]  # the frames of the video-level input


@dataclass(frozen=True)
class Allocation:
    """The score of each of a video's segments, and the plan that follows from them."""

    scores: list[float]
    plan: Plan


ALLOCATION = Output("plan.json", as_json(lambda scores, plan: Allocation(scores, Plan(**plan))))


class SegmentingStage(Stage):
    """A stage that runs only where videos are segmented."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.screens:  # After the screen it is a little arithmetic, not worth other actors.
            self.pool = "screen"

    @property
    def applies(self) -> bool:
        return self.settings.segments.enabled


class SegmentationStage(SegmentingStage):
    """A stage that turns a video's cuts and changes into its segments."""

    pool = "segment"
    depends_on = (
        "clips.",
        "segments.cut_threshold",
        "segments.min_seconds",
        "segments.max_seconds",
        "segments.still_threshold",
        "segments.ignore_camera_effects",
    )
    writes = SEGMENTATION
    reads_footage = False


class AllocationStage(SegmentingStage):
    """A stage that chooses, by the segments' scores, the clips that the model is asked about."""

    pool = "allocate"
    reads = (SEGMENT_SCORES,)
    depends_on = ("allocation.",)
    writes = ALLOCATION
    reads_footage = False


def scored_segments(work: VideoWork, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Return a video's segments and their scores. Without segments, the whole video counts as one."""
    if not settings.segments.enabled:
        return np.array([[work.index.scored.start, work.index.scored.stop]]), np.zeros(1)
    return work.outputs.read(SEGMENTATION).segments, np.array(work.outputs.read(ALLOCATION).scores)
