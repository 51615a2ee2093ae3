"""The video files behind a run's rows."""

import posixpath
from collections.abc import Collection
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.cameras.reading import open_video
from dualvad_ray.cameras.recordings import TimedFile, Timetable
from dualvad_ray.errors import DamagedFileError, InputError, VideoError
from dualvad_ray.storage import Location
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.outputs import INDEX, FolderStore
from dualvad_ray.store.run import Run
from dualvad_ray.video.fingerprint import fingerprint, may_hold, size_and_date
from dualvad_ray.video.footage import Footage

TableRow = dict[str, Any]  # of `videos/`
SAME_MOMENT_SECONDS = 1e-3
KEPT_FOLDER = "evidence"  # in the run


class RunFiles:
    """Finds a run's videos by name and by time, and opens them. It opens no other file."""

    def __init__(self, run: Run) -> None:
        self.run = run

    @cached_property
    def timetable(self) -> Timetable:
        return Timetable.of_videos(self.run.videos, self.run.settings.cameras)

    @cached_property
    def cameras(self) -> list[str]:
        return sorted(self.run.videos["camera"].drop_null().unique().to_pylist())

    def rows(self, names: Collection[str]) -> dict[str, TableRow]:
        """Return the rows of those of the named videos that the run has."""
        rows = self.run.videos.filter(pc.field("video").isin(pa.array(names, pa.string())))
        return {row["video"]: row for row in rows.to_pylist()}

    def scored_row(self, name: str) -> TableRow:
        row = self.rows([name]).get(name)
        if row is None or row["status"] == "failed":
            raise InputError(f"the run has no scored video {name}")
        return row

    def recording_around(self, row: TableRow, start: float, end: float) -> list[TimedFile]:
        """Return the files of a video's recording that reach into a period, in seconds from its own start."""
        if not (self.run.settings.cameras.join and row["camera"] and row["start_time"]):
            return [TimedFile(row["video"], row["uri"], "", 0, span_of(row))]
        time = row["start_time"].timestamp()
        file = TimedFile(row["video"], row["uri"], row["camera"], time, span_of(row))
        return self.timetable.recording_of(file, time + start, time + end)

    def spans_under(self, event: TableRow, row: TableRow) -> dict[str, float]:
        """Return the seconds of each file that an event reaches into, from that of `row`, where it starts."""
        if event["end"] <= span_of(row):
            return {row["video"]: span_of(row)}
        around = self.recording_around(row, 0, event["end"] - SAME_MOMENT_SECONDS)
        own = [file.name for file in around].index(row["video"])
        return {file.name: file.span for file in around[own:]}

    def open(self, entry: CatalogEntry | None) -> Footage:
        """Open a video, unless its file is no longer the one that was scored."""
        run = self.run
        if entry is None:
            raise VideoError(f"the run has no {run.tables.catalog_folder} folder")
        try:
            index = FolderStore(run.folder, entry.key).read(INDEX)
        except DamagedFileError:
            index = None
        return open_video(self.locate(entry), run.settings, index, stream=entry.stream, uri=entry.uri)

    def locate(self, entry: CatalogEntry) -> Location:
        """Return a video's file as it was scored, or else the copy that `watch` has kept of it."""
        found = size_and_date(file := entry.location)
        if (
            found
            and found[0] == entry.size
            and (not entry.content or may_hold(entry.content, fingerprint(file)))
        ):
            return file
        if entry.content and (copy := kept_copy(self.run.folder, entry)).exists():
            return copy
        if found:
            raise VideoError(f"{entry.name} has changed since it was scored")
        raise VideoError(f"{entry.name} has been moved or deleted (if it was moved, scan its new folder)")


def kept_copy(run: Location, entry: CatalogEntry) -> Location:
    return run / KEPT_FOLDER / (entry.content + posixpath.splitext(entry.uri)[1].lower())


def span_of(row: TableRow) -> float:
    """Return the seconds to the end of a video, gaps included."""
    return row["duration"] + sum(gap["end"] - gap["start"] for gap in row["gaps"] or ())
