"""From a video's stored likelihoods to its timeline and its events. No model is needed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dualvad_ray.config import Settings
from dualvad_ray.core import events, timeline
from dualvad_ray.io.tables import HIGHEST_FIRST, SCHEMAS, clip_scores, event_id
from dualvad_ray.pipeline.pipeline import Pipeline
from dualvad_ray.pipeline.stage import VideoWork
from dualvad_ray.pipeline.stages.allocation import ALLOCATION
from dualvad_ray.pipeline.stages.dense_probe import WHOLE_VIDEO
from dualvad_ray.pipeline.stages.probing import ProbedClips, ProbeStage
from dualvad_ray.pipeline.stages.segments import SEGMENTATION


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
    key: str  # stands for the file's content in the ids of its events
    frames_encoded: int
    model_seconds: float

    @property
    def events(self) -> pa.Table:
        """The video's alarms, or else its `events.max_peaks` highest peaks, highest first."""
        found = pa.Table.from_pylist(self.find_events(self.video), SCHEMAS["events"]).sort_by(HIGHEST_FIRST)
        return found[: self.settings.events.max_peaks] if self.settings.events.threshold is None else found

    def find_events(self, name_in_ids: str) -> list[dict[str, Any]]:
        """Return all of the video's alarms or peaks in order of time. No other video has a say in them."""
        scores, frames, times = (self.timeline[column].to_numpy() for column in ("score", "frame", "time"))
        if (threshold := self.settings.events.threshold) is None:
            kind, found = "peak", events.peaks(scores, times)
        else:
            kind, found = "alarm", events.alarms(scores, threshold)
        times = np.append(times, self.duration)
        settled = len(scores) - timeline.smoothing_reach(
            self.settings.timeline.sigma, self.settings.clips.stride
        )
        return [
            {
                "video": self.video,
                "start": times[start],
                "end": times[end],
                "peak_time": times[peak],
                "peak_score": scores[peak],
                "peak_frame": frames[peak],
                "kind": kind,
                "id": event_id(name_in_ids, self.key, times[start]),
                "open": rests_on >= settled,
            }
            for start, end, peak, rests_on in found
        ]

    def summary(self) -> dict[str, Any]:
        """Return the video's row of `videos/`, without its address."""
        return {name: getattr(self, name) for name in SCHEMAS["videos"].names if name != "uri"}


def read_result(pipeline: Pipeline, work: VideoWork, key: str) -> Result:
    """Derive the result of a video that has been through the whole pipeline."""
    settings, index, name = pipeline.settings, work.index, work.name
    probed: dict[str, ProbedClips] = {
        part.name: work.parts.read(part)
        for stage in pipeline.stages
        if isinstance(stage, ProbeStage)
        for part in map(stage.writes.of, stage.units(work))
    }
    clips = pa.concat_tables(part.rows for file, part in probed.items() if file != WHOLE_VIDEO.name)
    # Identical files share their parts, and a file may have been renamed since it was probed.
    clips = clips.sort_by("frame").set_column(0, "video", pa.repeat(name, len(clips)))
    steps = representative_clip = np.arange(0, index.frames, settings.clips.stride)
    damage, segments, allocated_score = [index.damage], SCHEMAS["segments"].empty_table(), None
    if settings.segments.enabled:
        segmentation, allocation = work.parts.read(SEGMENTATION), work.parts.read(ALLOCATION)
        representative_clip, spans = segmentation.representative_clip, segmentation.segments
        damage.append(segmentation.damage)
        segments = pa.table(
            [[name] * len(spans), *spans.T.copy(), allocation.scores, allocation.plan.allocated],
            schema=SCHEMAS["segments"],
        )
    if whole_video := probed.get(WHOLE_VIDEO.name):
        allocated_score = float(clip_scores(whole_video.rows, settings.probe)[0])

    centres = clips["frame"].to_numpy()
    source_clip = np.where(np.isin(representative_clip, centres), representative_clip, -1)
    raw = timeline.fill(source_clip, centres, clip_scores(clips, settings.probe))
    smoothed = timeline.smooth(raw, settings.timeline.sigma, settings.clips.stride)
    columns = [
        *(pa.repeat(name, len(steps)), steps, index.times[steps], raw, smoothed),
        *(source_clip == steps, pa.array(source_clip, mask=source_clip < 0)),
    ]
    error = next(filter(None, damage + [part.damage for part in probed.values()]), None)
    return Result(
        video=name,
        frames=index.frames,
        fps=index.fps,
        duration=index.duration,
        status="damaged" if error else "ok",
        error=error,
        score=float(smoothed.max()),
        allocated_score=allocated_score,
        clips=clips,
        timeline=pa.table(columns, schema=SCHEMAS["timeline"]),
        segments=segments,
        settings=settings,
        key=key,
        frames_encoded=sum(part.frames_encoded for part in probed.values()),
        model_seconds=sum(part.seconds for part in probed.values()),
    )
