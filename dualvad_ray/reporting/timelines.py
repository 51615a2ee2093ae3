"""The report's timelines: one for each video, or for each hour of a recording that lies in many files."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.config import Settings
from dualvad_ray.evaluation.matching import Case
from dualvad_ray.reporting import drawing
from dualvad_ray.reporting.joined_rows import JoinedRows
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.store.run_files import TableRow, span_of
from dualvad_ray.store.tables import scored_rows
from dualvad_ray.wording import counted

POINTS_IN_ALL = 150_000  # Many timelines each get fewer points.
MOST_FILES = 20_000  # in all timelines together
HOUR = 3600


def choose_timelines(selection: Selection, events: list[TableRow], most: int) -> list[JoinedRows]:
    """Return what gets a timeline, highest first: the videos of the events, and then the highest others."""
    scored = scored_rows(selection.videos)
    has_event = pc.is_in(scored["video"], pa.array([event["video"] for event in events], pa.string()))
    order = [("has_event", "descending"), ("score", "descending")]
    ranked, groups, covered = (
        scored.append_column("has_event", has_event).sort_by(order),
        list[list[str]](),
        set[str](),
    )
    for row in (row for batch in ranked.to_batches(most) for row in batch.to_pylist()):
        if len(groups) == most or len(covered) >= MOST_FILES:
            break
        if row["video"] not in covered:
            groups.append(list(_same_hour(selection, row)))
            covered.update(groups[-1])
    rows = selection.files.rows(
        scored.filter(pc.field("video").isin(pa.array(covered, pa.string())))["video"].to_pylist()
    )
    chosen = [JoinedRows([rows[name] for name in names if name in rows]) for names in groups]
    return sorted(chosen, key=lambda joined: -max(row["score"] for row in joined.rows))


def draw_timelines(
    selection: Selection, chosen: list[JoinedRows], events: list[TableRow], cases: Mapping[str, Case]
) -> tuple[list[dict[str, Any]], drawing.Scale]:
    """Return each timeline's heading and shapes, and the scale that they share."""
    if not chosen:
        return [], drawing.Scale.of(0, 1, selection.run.settings)
    run, number_of = selection.run, {name: at for at, joined in enumerate(chosen) for name in joined.names}
    low = min(pc.min(steps["score"]).as_py() for _, steps in run.each_video("timeline", ["score"], number_of))
    scale = drawing.Scale.of(low, max(row["score"] for row in chosen[0].rows), run.settings)
    points = min(drawing.TIMELINE_POINTS, POINTS_IN_ALL // len(chosen))
    events_of, cards = defaultdict(list), [_heading(joined) for joined in chosen]
    for event in events:
        event["anchor"] = number_of.get(event["video"])
        events_of[event["anchor"]].append(event)
    segments = dict(run.each_video("segments", ["start_frame", "allocated"], number_of))
    arrived: dict[int, dict[str, pa.Table]] = defaultdict(dict)
    for name, steps in run.each_video("timeline", ["frame", "time", "score", "probed"], number_of):
        number = number_of[name]
        joined, arrived[number][name] = chosen[number], steps
        if len(arrived[number]) == len(joined.rows):
            marks = drawing.Marks(
                axis=_axis(joined, run.settings),
                events=[_event_mark(joined, event) for event in events_of[number]],
                truth=[
                    (joined.first_frame(name) + start, joined.first_frame(name) + end)
                    for name in joined.names
                    for start, end in (cases[name].spans if name in cases else ())
                ],
                gaps=[
                    joined.footage_before(r["video"], g["start"])
                    for r in joined.rows
                    for g in r["gaps"] or ()
                ],
            )
            whole = joined.table(arrived.pop(number))
            cards[number]["plot"] = drawing.timeline_shapes(
                joined.frames,
                joined.duration,
                whole,
                _whole_segments(joined, segments),
                marks,
                scale,
                points,
            )
    return cards, scale


def _axis(joined: JoinedRows, settings: Settings) -> drawing.Axis:
    axis = drawing.time_axis(0, sum(map(span_of, joined.rows)), joined.rows[0]["start_time"], settings)
    # Of the moments in a gap, which all lie at one place, the last is nearest to what follows.
    return list({round(joined.footage_at(seconds), 3): words for seconds, words in axis}.items())


def _event_mark(joined: JoinedRows, event: TableRow) -> drawing.EventMark:
    start, end, peak = (
        joined.footage_before(event["video"], event[at]) for at in ("start", "end", "peak_time")
    )
    label = event["corrected_label"] or event["label"] or event["kind"]
    return drawing.EventMark(
        start, end, min(peak, joined.duration), event["peak_score"], label, f"#event-{event['id']}"
    )


def _whole_segments(joined: JoinedRows, by_video: Mapping[str, pa.Table]) -> pa.Table | None:
    """Leave out the rows in which a segment only goes on after a cut between files."""
    cuts = pa.array([joined.first_frame(name) for name in joined.names[1:]], pa.int64())
    goes_on = pc.field("start_frame").isin(cuts) & (pc.field("allocated") == 0)
    return None if (segments := joined.table(by_video)) is None else segments.filter(~goes_on)


def _same_hour(selection: Selection, row: TableRow) -> Iterator[str]:
    """Yield the names of the files of a video's recording that start in the same hour as it."""
    start = row["start_time"].timestamp() if row["start_time"] else 0
    for file in selection.files.recording_around(row, -(start % HOUR), HOUR - start % HOUR):
        if file.name == row["video"] or file.start // HOUR == start // HOUR:
            yield file.name


def _heading(joined: JoinedRows) -> dict[str, Any]:
    first, more = joined.rows[0], len(joined.rows) - 1
    gaps = [gap["end"] - gap["start"] for row in joined.rows for gap in row["gaps"] or ()]
    return first | {
        "title": first["video"] + (f" and {counted(more, 'more file')}" if more else ""),
        "duration": joined.duration,
        "score": max(row["score"] for row in joined.rows),
        "error": next((row["error"] for row in joined.rows if row["error"]), None),
        "gaps": len(gaps),
        "own_gaps": first["gaps"] or [],
        "gap_seconds": sum(gaps),
    }
