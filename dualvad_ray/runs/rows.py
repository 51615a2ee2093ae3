"""Turn what came of videos into the rows that are published for them."""

from collections.abc import Sequence
from typing import Any

from dualvad_ray.errors import DamagedFileError
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.runs.outcomes import Outcome
from dualvad_ray.scoring.events import offsets_of
from dualvad_ray.scoring.results import Result
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.event_ids import inherit_ids
from dualvad_ray.store.tables import TAMPERING_LABELS, Event, time_of_day
from dualvad_ray.store.writer import VideoRows
from dualvad_ray.vlm.likelihoods import answer_mass


def rows_of(run: OpenRun, group: Sequence[Outcome]) -> list[VideoRows]:
    """The videos of a group follow each other in a recording, so an event's id may pass between them."""
    video, first = group[0]
    if isinstance(first, str):
        return [_failed(run, video, first)]
    if isinstance(first, VideoRows):
        return [_with_present_origin(run, first)]
    scored = {video: result for video, result in group if isinstance(result, Result)}
    events = _events_with_ids(run, scored)
    return [
        _scored(run, video, result, own) for (video, result), own in zip(scored.items(), events, strict=True)
    ]


def _failed(run: OpenRun, video: CatalogEntry, reason: str) -> VideoRows:
    camera, start = video.origin(run.catalog.cameras)
    earlier = run.writer.take_earlier_events(video)
    summary = {"status": "failed", "error": reason, "camera": camera, "start_time": time_of_day(start)}
    return VideoRows(
        video, {"failed": True, "earlier": earlier and earlier.to_json()}, _named(video) | summary
    )


def _scored(run: OpenRun, video: CatalogEntry, result: Result, events: list[Event]) -> VideoRows:
    outcome = {
        "failed": False,
        "camera": result.camera,
        "start": result.unix_start,
        "span": result.span,
        "clips": len(result.clips),
        "frames_encoded": result.frames_encoded,
        "model_seconds": result.model_seconds,
        "answer_mass": answer_mass(result.clips).sum() if result.clips else 0,
        "head": run.stamp_of(result.camera),
    }
    tables = {"clips": result.clips, "timeline": result.timeline, "segments": result.segments}
    return VideoRows(video, outcome, result.summary() | _named(video), events, tables)


def _named(video: CatalogEntry) -> dict[str, Any]:
    return {"video": video.name, "uri": video.uri, "scoring_version": video.scoring_version}


def _with_present_origin(run: OpenRun, rows: VideoRows) -> VideoRows:
    """Keep an older scoring's rows as they are, but for the camera and the time that the path now gives."""
    video = rows.video
    try:
        index = run.work(video).index
    except DamagedFileError:
        index = None
    camera, start = video.origin(run.catalog.cameras, index)
    events: list[Event] = [event | {"camera": camera} for event in rows.events]
    if start != rows.outcome["start"]:
        events = [
            e | {f"{side}_time": time_of_day(start, e[side]) for side in ("start", "end")} for e in events
        ]
    return rows._replace(
        outcome=rows.outcome | {"camera": camera, "start": start},
        summary=rows.summary | {"camera": camera, "start_time": time_of_day(start)},
        events=events,
    )


def _events_with_ids(run: OpenRun, scored: dict[CatalogEntry, Result]) -> list[list[Event]]:
    """Return each video's events, with the ids that they had when they were last published."""
    rows = [result.event_rows(video.video_id) for video, result in scored.items()]
    old, new = list[Event](), list[Event]()
    for (video, result), own, offset in zip(
        scored.items(), rows, offsets_of([*scored.values()]), strict=False
    ):
        before = run.writer.take_earlier_events(video)
        applying = (
            before.read() if before and before.still_apply_to(result.key, result.span, run.folder) else []
        )
        for events, in_recording in ((applying, old), (own, new)):
            in_recording += [e | {"start": e["start"] + offset, "end": e["end"] + offset} for e in events]
    if old:
        inherit_ids(new, old, {None, *run.settings.labels, *TAMPERING_LABELS})
    run.writer.new_ids |= {event["id"] for event in new} - {event["id"] for event in old}
    ids = (event["id"] for event in new)
    return [[event | {"id": next(ids)} for event in own] for own in rows]
