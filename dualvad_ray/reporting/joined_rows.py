"""Rows of `videos/` that follow each other in a recording, with their frames and seconds counted through."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.io.recordings import TimedFile
from dualvad_ray.reporting.selection import Selection

Row = dict[str, Any]


class JoinedRows:
    """One or more videos, to be shown as one."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows, self.names = rows, [row["video"] for row in rows]
        self._first_frames = np.cumsum([0, *(row["frames"] for row in rows)])
        self._offsets = np.cumsum([0, *(row["duration"] for row in rows)])
        self.frames, self.duration = int(self._first_frames[-1]), float(self._offsets[-1])

    def first_frame(self, name: str) -> int:
        return int(self._first_frames[self.names.index(name)])

    def locate(self, frame: int) -> tuple[Row, int] | None:
        """Return the video that holds a frame, and the frame's number in it."""
        if not 0 <= frame < self.frames:
            return None
        at = int(np.searchsorted(self._first_frames, frame, side="right")) - 1
        return self.rows[at], frame - int(self._first_frames[at])

    def footage_before(self, name: str, seconds: Any) -> Any:
        """Return how much footage lies before some times in one of the videos. Gaps do not count."""
        at = self.names.index(name)
        lost = sum(
            np.clip(seconds, gap["start"], gap["end"]) - gap["start"] for gap in self.rows[at]["gaps"] or ()
        )
        return self._offsets[at] + seconds - lost

    def table(self, by_video: Mapping[str, pa.Table]) -> pa.Table | None:
        """Join the videos' rows of a table, with frames and times counted from the first video."""
        pieces = []
        for name, first in zip(self.names, self._first_frames.tolist(), strict=False):
            if (rows := by_video.get(name)) is not None:
                columns = {column: rows[column] for column in rows.column_names if column != "video"}
                for column in columns.keys() & {"frame", "clip", "start_frame"}:
                    columns[column] = pc.add(rows[column], first)
                if "time" in columns:
                    columns["time"] = self.footage_before(name, rows["time"].to_numpy())
                pieces.append(pa.table(columns))
        return pa.concat_tables(pieces).combine_chunks() if pieces else None


def recording_around(selection: Selection, row: Row, start: float, end: float) -> list[TimedFile]:
    """Return the files of a video's recording that reach into a period, in seconds from its own start."""
    if not (selection.run.settings.cameras.join and row["camera"] and row["start_time"]):
        return [TimedFile(row["video"], row["uri"], "", 0, row["duration"])]
    time = row["start_time"].timestamp()
    file = TimedFile(row["video"], row["uri"], row["camera"], time, row["duration"])
    return selection.timetable.recording_of(file, time + start, time + end)


def rows_by_name(videos: pa.Table, names: Sequence[str]) -> dict[str, Row]:
    rows = videos.filter(pc.field("video").isin(pa.array(names, pa.string())))
    return {row["video"]: row for row in rows.to_pylist()}
