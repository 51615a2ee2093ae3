"""From stored likelihoods to timelines and events. No model is needed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dualvad_ray.config import Settings
from dualvad_ray.config.schema import EventSettings
from dualvad_ray.core import events, timeline
from dualvad_ray.core.sampling import Plan
from dualvad_ray.io.tables import SCHEMAS, clip_scores
from dualvad_ray.io.video import VideoIndex
from dualvad_ray.probing.segmentation import Segmentation


@dataclass(frozen=True)
class Sampled:
    """What segmentation and allocation made of a video."""

    segmentation: Segmentation
    scores: np.ndarray
    plan: Plan
    whole_video: pa.Table | None


@dataclass(frozen=True)
class Result:
    """One scored video. The tables have the columns of a run's."""

    video: str
    frames: int
    fps: float
    duration: float
    status: str
    error: str | None
    score: float  # the timeline's highest point
    allocated_score: float | None
    clips: pa.Table
    timeline: pa.Table
    segments: pa.Table
    settings: Settings

    @property
    def events(self) -> pa.Table:
        return find_events({self.video: (self.timeline, self.duration)}, self.settings.events)

    def summary(self) -> dict[str, Any]:
        """Return the video's row of `videos/`, without its address."""
        return {name: getattr(self, name) for name in SCHEMAS["videos"].names if name != "uri"}


def make_result(
    name: str, index: VideoIndex, damage: str, clips: pa.Table, sampled: Sampled | None, settings: Settings
) -> Result:
    clips = clips.sort_by("frame")
    centres, steps = clips["frame"].to_numpy(), np.arange(0, index.frames, settings.clips.stride)
    original = steps if sampled is None else sampled.segmentation.originals
    source_clip = np.where(np.isin(original, centres), original, -1)
    raw = timeline.fill(source_clip, centres, clip_scores(clips, settings.probe))
    smoothed = timeline.smooth(raw, settings.timeline.sigma, settings.clips.stride)
    columns = [
        *([name] * len(steps), steps, index.times[steps], raw, smoothed),
        *(source_clip == steps, pa.array(source_clip, mask=source_clip < 0)),
    ]
    segments, allocated_score = SCHEMAS["segments"].empty_table(), None
    if sampled is not None:
        spans = sampled.segmentation.segments
        segments = pa.table(
            [[name] * len(spans), *spans.T.copy(), sampled.scores, sampled.plan.allocated],
            schema=SCHEMAS["segments"],
        )
        if sampled.whole_video is not None:
            allocated_score = float(clip_scores(sampled.whole_video, settings.probe)[0])
    return Result(
        video=name,
        frames=index.frames,
        fps=index.fps,
        duration=index.duration,
        status="damaged" if damage else "ok",
        error=damage or None,
        score=float(smoothed.max()),
        allocated_score=allocated_score,
        clips=clips,
        timeline=pa.table(columns, schema=SCHEMAS["timeline"]),
        segments=segments,
        settings=settings,
    )


def find_events(videos: Mapping[str, tuple[pa.Table, float]], settings: EventSettings) -> pa.Table:
    """Return the events of the given (timeline, duration) pairs, highest first."""
    timelines = [table["score"].to_numpy() for table, _ in videos.values()]
    if settings.threshold is None:
        kind, found = "peak", events.top_peaks(timelines, settings.max_peaks)
    else:
        kind, found = "alarm", [events.alarms(scores, settings.threshold) for scores in timelines]
    rows = []
    for (name, (table, duration)), scores, stretches in zip(videos.items(), timelines, found, strict=True):
        times, frames = np.append(table["time"].to_numpy(), duration), table["frame"].to_numpy()
        for start, end, peak in stretches:
            values = (name, times[start], times[end], times[peak], scores[peak], frames[peak], kind)
            rows.append(dict(zip(SCHEMAS["events"].names, values, strict=True)))
    return pa.Table.from_pylist(rows, SCHEMAS["events"]).sort_by([("peak_score", "descending")])
