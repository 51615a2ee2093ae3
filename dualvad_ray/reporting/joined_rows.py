"""Rows of `videos/` that follow each other in a recording, with their frames and seconds counted through."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.store.run_files import TableRow, span_of


class JoinedRows:
    """One or more videos, to be shown as one."""

    def __init__(self, rows: Sequence[TableRow]) -> None:
        self.rows, self.names = rows, [row["video"] for row in rows]
        self._first_frames = np.cumsum([0, *(row["frames"] for row in rows)])
        self._offsets = np.cumsum([0, *(row["duration"] for row in rows)])
        self.frames, self.duration = int(self._first_frames[-1]), float(self._offsets[-1])

    def first_frame(self, name: str) -> int:
        return int(self._first_frames[self.names.index(name)])

    def locate(self, frame: int) -> tuple[TableRow, int] | None:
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

    def footage_at(self, seconds: float) -> float:
        """Like `footage_before`, for a time that counts from the first video's start, gaps included."""
        for row in self.rows[:-1]:
            if seconds < span_of(row):
                return self.footage_before(row["video"], seconds)
            seconds -= span_of(row)
        return self.footage_before(self.names[-1], seconds)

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
