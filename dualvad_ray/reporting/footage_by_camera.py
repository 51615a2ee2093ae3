"""When each camera has footage, when it has none, and when what it has was not checked."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.cameras.recordings import SLACK_SECONDS, Timetable
from dualvad_ray.reporting.drawing import AXIS_TICKS, WIDTH, placed, time_axis
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.store.tables import time_of_day
from dualvad_ray.timeline.events import runs
from dualvad_ray.verdicts.log import FALSE_ALARM, REAL

MOST_CAMERAS, LISTED_GAPS = 100, 5
# A failed file is taken to be as long as its camera's others, within this limit, or else this long.
LONGEST_FAILED_SECONDS, USUAL_FAILED_SECONDS = 3600.0, 60.0
Period = tuple[float, float]  # in Unix time


class Coverage(NamedTuple):
    """One camera's footage. Each field has a row for the start and end of each span, in Unix time."""

    files: np.ndarray
    gaps_within: np.ndarray
    unchecked: np.ndarray  # in files that have failed, or where the camera shows nothing


def coverage_of(selection: Selection) -> dict[str, Coverage]:
    """Return that of each chosen camera whose times are known, whatever the period."""
    timetable, by_kind = selection.files.timetable, defaultdict[tuple[str, str], list[Any]](list)
    is_special = pc.field("status") == "failed"
    for column in ("gaps", "blank"):
        is_special |= pc.list_value_length(pc.field(column)) > 0
    rows = selection.run.videos.filter(
        is_special & pc.field("start_time").is_valid() & pc.field("camera").is_valid()
    )
    for row in rows.select(["camera", "start_time", "status", "gaps", "blank"]).to_pylist():
        start = row["start_time"].timestamp()
        by_kind[row["camera"], "failed"] += [start] * (row["status"] == "failed")
        for kind in ("gaps", "blank"):
            by_kind[row["camera"], kind] += [(start + s["start"], start + s["end"]) for s in row[kind] or ()]
    coverage = {}
    for camera in sorted({*timetable.cameras, *(camera for camera, _ in by_kind)}):
        if not selection.cameras or camera in selection.cameras:
            failed = _spans_of_failed(np.sort(by_kind[camera, "failed"]), timetable, camera)
            gaps, blank = (np.reshape(by_kind[camera, kind], (-1, 2)) for kind in ("gaps", "blank"))
            files = np.concatenate([np.column_stack(timetable.times(camera)), failed])
            coverage[camera] = Coverage(files, gaps, _joined(np.concatenate([failed, blank])))
    return coverage


def period_covered(selection: Selection, coverage: dict[str, Coverage]) -> Period:
    """Return the selection's period. Where that is open, it reaches as far as the footage."""
    return (
        selection.since.timestamp() if selection.since else min(c.files.min() for c in coverage.values()),
        selection.until.timestamp() if selection.until else max(c.files.max() for c in coverage.values()),
    )


def footage_by_camera(
    selection: Selection,
    events: pa.Table,
    coverage: dict[str, Coverage],
    period: Period | None = None,
    ticks: int = AXIS_TICKS,
) -> dict[str, Any] | None:
    """Return a strip for each camera, all over one period, or None if there is nothing to draw."""
    if not coverage:
        return None
    start, end = period = period or period_covered(selection, coverage)
    if end <= start:
        return None
    timed = events.select(["camera", "start_time", "end_time", "verdict"]).filter(
        pc.field("start_time").is_valid()
    )
    strips = [
        {"camera": camera} | _strip(own, timed.filter(pc.field("camera") == camera), period)
        for camera, own in list(coverage.items())[:MOST_CAMERAS]
    ]
    axis = time_axis(0, end - start, time_of_day(start), selection.run.settings, ticks)
    return {
        "start": time_of_day(start),
        "end": time_of_day(end),
        "axis": placed(axis, 0, end - start, apart=72 / ticks),
        "strips": strips,
        "cameras": len(coverage),
    }


def _strip(coverage: Coverage, events: pa.Table, period: Period) -> dict[str, Any]:
    start, end = period
    covered = _joined(coverage.files)
    between = np.column_stack([np.append(start, covered[:, 1]), np.append(covered[:, 0], end)])
    gaps = _within(np.concatenate([between, coverage.gaps_within]), period, SLACK_SECONDS)
    unchecked = _within(coverage.unchecked, period)
    spans = np.column_stack(
        [events[side].cast(pa.int64()).to_numpy() / 1000 for side in ("start_time", "end_time")]
    )
    verdicts = events["verdict"].fill_null("none").to_numpy()
    return {
        "footage_seconds": max(end - start - np.diff(gaps).sum() - np.diff(unchecked).sum(), 0),
        "gaps": len(gaps),
        "longest": _longest(gaps),
        "gap_shape": _shape(gaps, period),
        "unchecked": len(unchecked),
        "longest_unchecked": _longest(unchecked),
        "unchecked_shape": _shape(unchecked, period),
        "events": len(_within(spans, period)),
        "event_shapes": {
            kind: _shape(_within(spans[verdicts == kind], period), period)
            for kind in (FALSE_ALARM, "none", REAL)
        },
    }


def _spans_of_failed(starts: np.ndarray, timetable: Timetable, camera: str) -> np.ndarray:
    scored_starts, scored_ends = timetable.times(camera)
    lengths = scored_ends - scored_starts if len(scored_starts) else np.diff(np.unique(starts))
    length = min(np.median(lengths), LONGEST_FAILED_SECONDS) if len(lengths) else USUAL_FAILED_SECONDS
    following = np.append(scored_starts, np.inf)[scored_starts.searchsorted(starts, "right")]
    return np.column_stack([starts, np.minimum(starts + length, following)])


def _joined(spans: np.ndarray) -> np.ndarray:
    """Return spans in order, with those that touch or nearly touch as one."""
    starts, ends = spans[np.argsort(spans[:, 0])].T
    reached = np.maximum.accumulate(ends)
    is_first = starts - np.append(-np.inf, reached[:-1]) > SLACK_SECONDS
    return np.column_stack([starts[is_first], reached[np.roll(is_first, -1)]])


def _within(spans: np.ndarray, period: Period, least_seconds: float = 0) -> np.ndarray:
    spans = spans.clip(*period)
    return spans[spans[:, 1] - spans[:, 0] > least_seconds]


def _longest(spans: np.ndarray) -> list[tuple[Any, Any, float]]:
    longest = sorted(spans[np.argsort(spans[:, 0] - spans[:, 1])[:LISTED_GAPS]].tolist())
    return [(time_of_day(first), time_of_day(last), last - first) for first, last in longest]


def _shape(spans: np.ndarray, period: Period) -> str:
    """Return a path that covers the spans, each at least one unit wide."""
    covered = np.zeros(WIDTH + 1, bool)
    for left, right in np.unique(np.interp(spans, period, (0, WIDTH)).astype(int), axis=0):
        covered[left : max(right, left + 1)] = True
    return "".join(f"M{left} 0h{right - left}v1H{left}z" for left, right in runs(covered))
