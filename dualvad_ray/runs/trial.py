"""Time the models on a little of a job's own footage, so that a dry run can say how long it takes."""

import contextlib
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualvad_ray.cameras.reading import open_video
from dualvad_ray.config import Settings
from dualvad_ray.errors import VideoError
from dualvad_ray.pipeline.stage import Signals
from dualvad_ray.scoring.methods import method_for, pipeline_for
from dualvad_ray.scoring.work import work_in_memory
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.joined import trimmed
from dualvad_ray.timeline.scores import steps_between
from dualvad_ray.video.footage import Footage, VideoIndex
from dualvad_ray.vlm.weights import identify, pinned_to

TRIAL_SECONDS = 30.0  # No further span is begun after this long.
MOST_SPANS = 16
SCAN_SPAN, PROBE_SPAN = 8.0, 20.0  # seconds of footage
GOLDEN_STEP = 0.618  # Its multiples spread evenly over the footage, however few of them there is time for.

Videos = Sequence[tuple[CatalogEntry, VideoIndex]]


class Speed(NamedTuple):
    """What one worker on this machine needs, in seconds."""

    loading: float
    a_clip: float  # or a frame of a scan

    def seconds_for(self, clips: int) -> float:
        return self.loading + clips * self.a_clip


class _TimeIsUp(Exception):
    """A span of the probe's overlapping clips has shown its steady rate."""


def time_scoring(videos: Videos, settings: Settings) -> Speed | None:
    """Score spans from all over the videos. Return None if none of them can be read."""
    started = time.monotonic()
    # A table goes by whole videos, and reading it takes no time.
    settings = settings.replace("segments", scorer="none") if settings.scores_by_table else settings
    pipeline = pipeline_for(pinned_to(settings, identify(settings)))
    for stage in pipeline.stages:
        if stage.expects_units:
            pipeline.prepare(stage)
    loading, counted = time.monotonic() - started, f"{method_for(settings).noun}s"
    deadline, seconds, clips = time.monotonic() + TRIAL_SECONDS, 0.0, 0
    reports: list[tuple[float, int]] = []

    def count(counter: str, amount: int) -> None:
        if counter == counted:
            reports.append((time.monotonic(), amount))
            if not settings.segments.enabled and len(reports) > 2 and time.monotonic() > deadline:
                raise _TimeIsUp

    for number in range(MOST_SPANS):
        began, reports = time.monotonic(), []
        with contextlib.suppress(VideoError):
            span = _span_at((0.5 + number * GOLDEN_STEP) % 1, videos, settings)
            work = work_in_memory(span, "trial", settings, Signals(count=count))
            expected = pipeline.clips_left(work)
            try:
                pipeline.run(work)
            except _TimeIsUp:  # The first clips had to encode all of their frames, and later ones share them.
                began, expected = reports[0][0], sum(amount for _, amount in reports[1:])
            seconds, clips = seconds + time.monotonic() - began, clips + expected
        if time.monotonic() > deadline:
            break
    return Speed(loading, seconds / clips) if clips else None


def _span_at(share: float, videos: Videos, settings: Settings) -> Footage:
    """Return the footage around the moment that lies at this share of all the videos' time."""
    ends = np.cumsum([index.end for _, index in videos])
    second = share * ends[-1]
    at = int(np.searchsorted(ends, second))
    (entry, index), second = videos[at], second - ends[at] + videos[at][1].end
    length = SCAN_SPAN if settings.scans else PROBE_SPAN
    start = max(min(second, index.end - length), 0)
    video = open_video(entry.location, settings, index, stream=entry.stream)
    return trimmed(video, steps_between(index.times, start, start + length))
