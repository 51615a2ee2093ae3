"""The frames that show an event, and what the model said at its peak."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc

from dualvad_ray.errors import VideoError
from dualvad_ray.probe.ordinal import clip_preferences, severity_profile
from dualvad_ray.reporting.joined_rows import JoinedRows
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.reporting.times import frame_caption
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_files import RunFiles, TableRow
from dualvad_ray.store.tables import time_of_day
from dualvad_ray.video.clips import nearest
from dualvad_ray.video.stills import jpeg_address, with_region

PICTURE_SIDE = 480  # The peak's picture has twice as many pixels a side.
# A still stretch is probed at its middle and shown by its first frame, which may both be this far off.
FURTHEST_SECONDS = 3700
NEAR_SECONDS = 30  # A peak that was interpolated has a probed clip within this.

SCAN_FRAMES, LEAD_SECONDS = 6, 1  # A scan's event is shown in this many frames, from this long before it.

ShownFrames = list[tuple[TableRow, int]]  # videos, each with the number of one of its frames


def add_evidence(
    selection: Selection, events: list[dict[str, Any]], picture_bytes: int, side: int = PICTURE_SIDE
) -> None:
    """Give each event its frames, while bytes for them last, and the severity profile if there is one."""
    run, (recordings, peaks) = selection.run, _locate_peaks(selection, events)
    if run.settings.scans:
        shown = list(map(_frames_through, events, recordings, peaks))
    else:
        shown = _peak_clips(run, events, recordings, peaks)
    entries = run.entries({row["video"] for frames in shown for row, _ in frames})
    for event, frames, recording, peak in zip(events, shown, recordings, peaks, strict=True):
        try:
            if picture_bytes <= 0:
                raise VideoError("the page holds as many pictures as it may")
            if not frames:
                raise VideoError("the file that holds them is no longer in the run")
            numbers = np.array([recording.first_frame(row["video"]) + number for row, number in frames])
            event["peak_picture"] = int(np.abs(numbers - peak).argmin())
            event["frames"] = list(_pictures(selection.files, entries, frames, event, side))
            picture_bytes -= sum(len(picture) for _, picture in event["frames"])
        except (VideoError, OSError) as error:
            event["frames"], event["no_frames"] = [], str(error)


def _locate_peaks(selection: Selection, events: list[dict[str, Any]]) -> tuple[list[JoinedRows], list[int]]:
    """Return the files around each event, and the frame of its peak as counted through them."""
    starts = selection.files.rows([event["video"] for event in events])
    files = [
        selection.files.recording_around(
            starts[e["video"]],
            min(e["peak_time"] - FURTHEST_SECONDS, 0),
            e["peak_time"] + FURTHEST_SECONDS,
        )
        for e in events
    ]
    rows = selection.files.rows({file.name for each in files for file in each})
    recordings = [JoinedRows([rows[file.name] for file in each]) for each in files]
    peaks = [
        each.first_frame(e["video"]) + e["peak_frame"] for each, e in zip(recordings, events, strict=True)
    ]
    return recordings, peaks


def _frames_through(event: dict[str, Any], recording: JoinedRows, peak: int) -> ShownFrames:
    """Return frames from just before an event to its end, of which one is its peak."""
    seconds = np.linspace(event["start"] - LEAD_SECONDS, event["end"], SCAN_FRAMES) - event["peak_time"]
    numbers = peak + (seconds * recording.frames / recording.duration).round().astype(int)
    numbers[1 + np.abs(seconds[1:]).argmin()] = peak
    distinct = np.unique(numbers.clip(0, recording.frames - 1)).tolist()
    return list(filter(None, map(recording.locate, distinct)))


def _peak_clips(
    run: Run, events: list[dict[str, Any]], recordings: list[JoinedRows], peaks: list[int]
) -> list[ShownFrames]:
    """Give each event the profile of the clip that answers for its peak, and return those clips' frames."""
    probe, near = run.settings.probe, set()
    for recording, peak in zip(recordings, peaks, strict=True):
        reach = round(NEAR_SECONDS * recording.frames / recording.duration)
        first, last = (
            recording.locate(int(np.clip(peak + way, 0, recording.frames - 1))) for way in (-reach, reach)
        )
        assert first and last
        near.update(
            recording.names[
                recording.names.index(first[0]["video"]) : recording.names.index(last[0]["video"]) + 1
            ]
        )
    steps, centres = (
        dict(run.each_video("timeline", ["frame", "clip"], near)),
        list[tuple[TableRow, int] | None](),
    )
    for recording, peak in zip(recordings, peaks, strict=True):
        known = (table := recording.table(steps)) and table.drop_null()  # An interpolated step has no clip.
        step = nearest(known["frame"].to_numpy(), np.array([peak]))[0] if known else None
        centres.append(recording.locate(known["clip"][step].as_py()) if known else None)
    clips, shown = (
        dict(run.each_video("clips", videos={c[0]["video"] for c in centres if c})),
        list[ShownFrames](),
    )
    for event, recording, centre in zip(events, recordings, centres, strict=True):
        name = centre[0]["video"] if centre else ""
        clip = clips[name].filter(pc.field("frame") == centre[1]) if centre and name in clips else None
        is_ordinal = clip and probe.scorer == "ordinal"
        event["profile"] = severity_profile(clip_preferences(clip, probe))[0].tolist() if is_ordinal else []
        numbers = sorted(set(clip["frame_indices"][0].as_py())) if clip else []
        shown.append([found for n in numbers if (found := recording.locate(recording.first_frame(name) + n))])
    return shown


def _pictures(
    files: RunFiles,
    entries: Mapping[str, CatalogEntry],
    frames: ShownFrames,
    event: dict[str, Any],
    side: int,
) -> Iterator[tuple[str, str]]:
    """Yield each frame's time in words, and its picture as a data: address. The peak's shows the region."""
    places = itertools.count()
    for row, group in itertools.groupby(frames, key=lambda frame: frame[0]):
        video, numbers = files.open(entries.get(row["video"])), [number for _, number in group]
        start = row["start_time"] and row["start_time"].timestamp()
        for seconds, picture in zip(video.index.times[numbers], video.pictures(numbers), strict=True):
            when = frame_caption(time_of_day(start, seconds), seconds, files.run.settings)
            if next(places) == event["peak_picture"]:
                yield when, jpeg_address(with_region(picture, event.get("region")), 2 * side)
            else:
                yield when, jpeg_address(picture, side)
