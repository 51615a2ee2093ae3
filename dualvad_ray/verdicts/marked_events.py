"""What a person has marked real is an event, even where the scan has missed it or no longer lists it."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from dualvad_ray.store.run_files import TableRow, span_of
from dualvad_ray.store.tables import HIGHEST_FIRST, SCHEMAS, event_id, time_of_day
from dualvad_ray.timeline.scores import steps_between
from dualvad_ray.verdicts.log import REAL
from dualvad_ray.verdicts.verdicts import Verdicts, VerdictSpan

KIND = "marked"
Parts = list[tuple[TableRow, VerdictSpan]]  # the files that one verdict lies in, each with its seconds


def with_marked_events(verdicts: Verdicts, found: pa.Table) -> pa.Table:
    """Return some of a run's events with their verdicts, and after them the real spans that have no event."""
    files, judged = verdicts.files, verdicts.on(found)
    others = judged if found is files.run.events else verdicts.on(files.run.events)
    pieces = sorted({*verdicts.real_without(judged)} & {*verdicts.real_without(others)})
    if not (spans := verdicts.by_video(pieces) if pieces else {}):
        return judged
    rows, by_piece = files.rows(spans), defaultdict[int, Parts](list)
    for name, own in spans.items():
        for span in own:
            by_piece[span.piece].append((rows[name], span))
    steps = dict(files.run.each_video("timeline", ["frame", "time", "score"], spans))
    marked = [_event(parts, steps) | {"label": verdicts.label_of(piece)} for piece, parts in by_piece.items()]
    table = verdicts.on(pa.Table.from_pylist(marked, SCHEMAS["events"]).sort_by(HIGHEST_FIRST))
    # Another event in the same span may have been called false since.
    table = table.set_column(table.column_names.index("verdict"), "verdict", pa.repeat(REAL, len(table)))
    return pa.concat_tables([judged, table])


def _event(parts: Parts, steps: dict[str, pa.Table]) -> dict[str, Any]:
    """Return a row of the events, whose seconds and frames count from the first of the files."""
    parts = sorted(parts, key=lambda part: part[0]["start_time"] or 0)
    (first, opening), seconds, frames, peaks = parts[0], 0.0, 0, []
    for row, span in parts:
        line = steps[row["video"]]
        inside = steps_between(line["time"].to_numpy(), span.start, span.end)
        (step,) = line.slice(inside[int(np.argmax(line["score"].to_numpy()[inside]))], 1).to_pylist()
        peaks.append((step["score"], seconds + max(step["time"], span.start), frames + step["frame"]))
        end, seconds, frames = seconds + span.end, seconds + span_of(row), frames + row["frames"]
    began = first["start_time"] and first["start_time"].timestamp()
    return dict(zip(("peak_score", "peak_time", "peak_frame"), max(peaks), strict=True)) | {
        "video": first["video"],
        "start": opening.start,
        "end": end,
        "kind": KIND,
        "id": event_id(first["video"], KIND, opening.start),
        "open": False,
        "camera": first["camera"],
        "start_time": time_of_day(began, opening.start),
        "end_time": time_of_day(began, end),
    }
