"""From the stored likelihoods of a video, or of joined files, to each file's rows. No model is needed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.config import Settings
from dualvad_ray.config.rules import Rule
from dualvad_ray.pipeline.clip_stage import ClipStage, ProbedClips
from dualvad_ray.pipeline.pipeline import Pipeline
from dualvad_ray.pipeline.stage import VideoWork
from dualvad_ray.probe.dense import WHOLE_VIDEO
from dualvad_ray.probe.ordinal import clip_scores
from dualvad_ray.scan.findings import Findings
from dualvad_ray.scan.head import CameraHead
from dualvad_ray.scan.rule_findings import RuleFindings
from dualvad_ray.scan.tampering import Faults
from dualvad_ray.scoring.judgements import Judgement
from dualvad_ray.scoring.methods import method_for
from dualvad_ray.segments.prediction import PredictionStage
from dualvad_ray.segments.stages import ALLOCATION, SEGMENTATION
from dualvad_ray.store.tables import HIGHEST_FIRST, SCHEMAS, TAMPERING, Event, event_id, time_of_day
from dualvad_ray.timeline.plots import plot_timeline
from dualvad_ray.video.clips import step_frames
from dualvad_ray.video.footage import VideoIndex
from dualvad_ray.wording import counted


class ScannedSteps(NamedTuple):
    """One file's share of a scan's findings, which may cover the files that are joined with it."""

    findings: Findings
    by_rule: Mapping[str, RuleFindings]
    steps: slice

    @property
    def faults(self) -> Faults:
        return Faults(*(column[self.steps] for column in self.findings.faults))


@dataclass(frozen=True)
class Result:
    """One scored video. The tables have the columns of a run's."""

    video: str
    frames: int
    fps: float
    duration: float  # of its footage, without gaps
    gaps: list[dict[str, float]]
    camera: str | None
    unix_start: float | None
    status: str
    error: str | None
    allocated_score: float | None
    predicted_score: float | None
    clips: pa.Table
    timeline: pa.Table
    segments: pa.Table
    settings: Settings
    key: str  # stands for the file's content in the ids of its events
    frames_encoded: int
    model_seconds: float
    found: tuple[Event, ...] = ()  # the events that start in it, without their names and ids
    descriptions: Sequence[tuple[float, str]] = ()  # of the peaks at these seconds
    judgements: Sequence[Judgement] = ()
    rules: tuple[Rule, ...] = ()  # those for its camera, each with its threshold
    scan: "ScannedSteps | None" = None  # in a scan, until the events are found
    blank: Sequence[dict[str, float]] = ()  # the seconds in which the camera shows nothing
    may_hold_tampering_event: bool = False  # whether a tampering event may reach into it

    def __repr__(self) -> str:
        events = self.events.to_pylist()
        top = "".join(
            f", the highest {e['label'] or e['kind']} at {e['peak_time']:.1f} s" for e in events[:1]
        )
        found = counted(len(events), "event") + top
        return f"<Result of {self.video!r}: {self.duration:.1f} s, score {self.score:.3f}, {found}>"

    def plot(self, axes: Any = None) -> Any:
        """Draw the timeline with its events, and return matplotlib's axes."""
        return plot_timeline(self.video, self.timeline, self.events, self.settings, axes)

    @property
    def score(self) -> float:
        """The timeline's highest point."""
        return pc.max(self.timeline["score"]).as_py()

    @property
    def start_time(self) -> datetime | None:
        return time_of_day(self.unix_start)

    @property
    def span(self) -> float:
        """The seconds from the first frame to the end of the last."""
        return self.duration + sum(gap["end"] - gap["start"] for gap in self.gaps)

    @property
    def events(self) -> pa.Table:
        """The video's alarms, or else its `events.max_peaks` highest peaks, highest first."""
        found = pa.Table.from_pylist(self.event_rows(self.video), SCHEMAS["events"]).sort_by(HIGHEST_FIRST)
        return found[: self.settings.events.max_peaks] if self.settings.ranks_peaks else found

    def event_rows(self, name_in_ids: str) -> list[Event]:
        """Return all of the video's alarms or peaks in order of time."""
        return [
            event
            | {
                "video": self.video,
                "id": event_id(name_in_ids + _track_of(event), self.key, event["start"]),
                "camera": self.camera,
            }
            for event in self.found
        ]

    def summary(self) -> dict[str, Any]:
        """Return the video's row of `videos/`, without what only a run knows of it."""
        return {
            name: getattr(self, name)
            for name in SCHEMAS["videos"].names
            if name not in ("uri", "scoring_version")
        }


def _track_of(event: Event) -> str:
    """Return what keeps the id of an event apart from that of another which starts at the same step."""
    return TAMPERING if event["kind"] == TAMPERING else event.get("rule") or ""


class StoredScores:
    """The unsmoothed scores of a video, or of joined files, that has been through the whole pipeline."""

    def __init__(self, pipeline: Pipeline, work: VideoWork, head: CameraHead | None = None) -> None:
        """`head` is the one that a scan has learnt from the verdicts on this video's camera."""
        self.settings, self.index = pipeline.settings, work.index
        self.probed: dict[str, ProbedClips] = {
            output.name: work.outputs.read(output)
            for stage in pipeline.stages
            if isinstance(stage, ClipStage)
            for output in map(stage.writes.of, stage.units(work))
        }
        clips = (output.rows for name, output in self.probed.items() if name != WHOLE_VIDEO.name)
        self.clips = pa.concat_tables([SCHEMAS["clips"].empty_table(), *clips]).sort_by("frame")
        self.steps = step_frames(self.index, self.settings.clips)
        self.segments, self.segment_scores, self.allocated = (
            np.empty((0, 2), int),
            np.empty(0),
            np.empty(0, int),
        )
        damage = [output.damage for output in self.probed.values()]
        if self.settings.segments.enabled:
            segmentation, allocation = work.outputs.read(SEGMENTATION), work.outputs.read(ALLOCATION)
            self.segments = segmentation.segments
            self.segment_scores, self.allocated = (
                np.array(allocation.scores),
                np.array(allocation.plan.allocated),
            )
            damage.insert(0, segmentation.damage)
        predictions = (stage.score(work) for stage in pipeline.stages if isinstance(stage, PredictionStage))
        self.predicted_score = next(predictions, None)
        self.damage = next(filter(None, damage), "")
        self.centres = self.clips["frame"].to_numpy()
        self.raw, self.source_clip, self.findings = method_for(self.settings).score(work, self.clips, head)
        self._by_rule: dict[str, RuleFindings] = {}

    def result(
        self,
        name: str,
        key: str,
        index: VideoIndex,
        origin: tuple[str | None, float | None],
        rules: tuple[Rule, ...],
        first: int = 0,
        damage: str = "",
    ) -> Result:
        """Return the rows of one file, which has this `index` and starts at the frame `first`.

        Its timeline is still unsmoothed, and it has no events yet: `with_events` adds both.
        """
        frames, error = range(first, first + index.frames), index.damage or damage or self.damage or None
        whole_video = self.probed.get(WHOLE_VIDEO.name)
        costs = self.probed.values() if first == self.index.frames_before else ()  # They are counted once.
        by_rule = {rule.name: self.under(rule) for rule in rules} if self.findings else {}
        scan = ScannedSteps(self.findings, by_rule, self._steps_of(frames)) if self.findings else None
        timeline = self._timeline(name, frames, index)
        bounds = np.append(timeline["time"].to_numpy(), index.end).tolist()
        blank_steps = scan.faults.blank_steps() if scan else []
        return Result(
            video=name,
            frames=index.frames,
            fps=index.fps,
            duration=index.duration,
            gaps=[{"start": start, "end": end} for start, end in index.gaps.tolist()],
            camera=origin[0],
            unix_start=origin[1],
            status="damaged" if error else "ok",
            error=error,
            allocated_score=float(clip_scores(whole_video.rows, self.settings.probe)[0])
            if whole_video
            else None,
            predicted_score=self.predicted_score,
            clips=self._clips(name, frames),
            timeline=timeline,
            segments=self._segments(name, frames),
            settings=self.settings,
            key=key,
            frames_encoded=sum(output.frames_encoded for output in costs),
            model_seconds=sum(output.seconds for output in costs),
            rules=rules,
            scan=scan,
            blank=[{"start": bounds[start], "end": bounds[stop]} for start, stop in blank_steps],
            may_hold_tampering_event=bool(scan and scan.faults.may_hold_tampering_event),
        )

    def under(self, rule: Rule) -> RuleFindings:
        """Return a scan's findings as a rule sees them. Joined files share the work."""
        assert self.findings is not None
        if rule.name not in self._by_rule:
            self._by_rule[rule.name] = RuleFindings(self.findings, rule)
        return self._by_rule[rule.name]

    def _steps_of(self, frames: range) -> slice:
        first, stop = np.searchsorted(self.steps, [frames.start, frames.stop])
        return slice(min(first, stop - 1), stop)  # A file that falls between two steps repeats the earlier.

    def _clips(self, name: str, frames: range) -> pa.Table:
        first, stop = np.searchsorted(self.centres, [frames.start, frames.stop])
        clips = self.clips[first:stop]
        # Identical files share their outputs, and a file may have been renamed since it was probed.
        columns = [pa.repeat(name, len(clips)), *clips.columns[1:]]
        if frames.start:
            columns[1] = pc.subtract(clips["frame"], frames.start)
            columns[2] = [
                [frame - frames.start for frame in shown] for shown in clips["frame_indices"].to_pylist()
            ]
        return pa.table(columns, schema=SCHEMAS["clips"])

    def _timeline(self, name: str, frames: range, index: VideoIndex) -> pa.Table:
        own = self._steps_of(frames)
        steps, raw, source_clip = (
            (self.steps[own] - frames.start).clip(0),
            self.raw[own],
            self.source_clip[own],
        )
        columns = [
            *(pa.repeat(name, len(steps)), steps, index.times[steps], raw, raw),
            *(
                source_clip == steps + frames.start,
                pa.array(source_clip - frames.start, mask=source_clip < 0),
            ),
            np.full(len(steps), index.frames),
        ]
        return pa.table(columns, schema=SCHEMAS["timeline"])

    def _segments(self, name: str, frames: range) -> pa.Table:
        """A segment that crosses a cut has a row in each file, and its clips count in the first."""
        starts, ends = self.segments.T
        own = (starts < frames.stop) & (ends > frames.start)
        bounds = (self.segments[own] - frames.start).clip(0, len(frames))
        allocated = np.where(starts[own] >= frames.start, self.allocated[own], 0)
        columns = [pa.repeat(name, len(bounds)), *bounds.T.copy(), self.segment_scores[own], allocated]
        return pa.table(columns, schema=SCHEMAS["segments"])
