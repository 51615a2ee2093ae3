"""What is asked about, and with which frames, when a person or a description needs the model's own words."""

import math
from dataclasses import dataclass

import numpy as np

from dualvad_ray.config.schema import AllocationSettings
from dualvad_ray.errors import InputError
from dualvad_ray.segments.allocation import frames_to_ask_about
from dualvad_ray.store.excerpts import Excerpt, OpenExcerpt
from dualvad_ray.timeline.scores import at_frames, steps_between
from dualvad_ray.video.footage import VideoIndex

STORED_SEGMENTS = 3  # An excerpt is cut into so many, so that its start and its end are seen too.


@dataclass(frozen=True)
class Answer:
    """What the model said, and which frames it saw."""

    answer: str
    frames: list[int]
    times: list[float]  # of those frames, in seconds


def span_frames(index: VideoIndex, start: float | None, end: float | None) -> range:
    """Return the frames between two seconds of a video. An end beyond the video's stands for that."""
    start, end = start or 0.0, math.inf if end is None else end
    if not 0 <= start < end:
        raise InputError("the start must be 0 or more seconds, and the end must come after it")
    if start >= index.end:
        raise InputError(f"the start, {start:g} seconds, is past the video's end at {index.end:.1f}")
    return steps_between(index.times, start, end)


def excerpt_frames(excerpt: Excerpt, opened: OpenExcerpt, settings: AllocationSettings) -> list[int]:
    """Allocate the frames for a question about a run's excerpt, by the scores that the run has stored."""
    index, (times, scores) = opened.video.index, excerpt.timeline()
    bounds = np.unique(np.linspace(0, index.frames, STORED_SEGMENTS + 1).round().astype(int))
    highest = np.maximum.reduceat(at_frames(scores, times, opened.start + index.times + 1e-6), bounds[:-1])
    return frames_to_ask_about(np.column_stack([bounds[:-1], bounds[1:]]), highest, index.duration, settings)
