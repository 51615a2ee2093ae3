"""A run's catalog: which file each video is, and where its stored work lies."""

from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa

from dualvad_ray.cameras.names import UNKNOWN_FOLD, CameraNames
from dualvad_ray.cameras.recordings import TimedFile
from dualvad_ray.storage import Location
from dualvad_ray.video.footage import VideoIndex


class CatalogEntry(NamedTuple):
    """One video of a run."""

    name: str  # the `video` column of the tables
    uri: str
    size: int
    modified: int  # in nanoseconds. While this and the size stay the same, the file is not read again.
    content: str  # the file's fingerprint; empty if it has not been read
    key: str  # names the folder of its stored work, which identical files share
    video_id: str  # unique in the run, and kept when the file is renamed or replaced
    stream: int = 0  # among the file's video streams
    # With `cameras.join`, the key of the joined video that it is scored in, or its own if it stays by itself.
    joined: str = ""
    place: int = 0  # among that video's files; -1 once it has dropped out of it
    scoring_version: int = 1  # that of the scoring which its work is for
    fold: int = UNKNOWN_FOLD  # If its path's time came twice as the clocks went back: 0 for the first, or 1.

    @classmethod
    def for_joined(cls, name: str, key: str) -> "CatalogEntry":
        """Return the entry by which a joined video goes through the pipeline. It has no file of its own."""
        return cls(name, "", 0, 0, "", key, key)

    @property
    def is_file(self) -> bool:
        return bool(self.uri)

    @property
    def location(self) -> Location:
        return Location.of(self.uri)

    def origin(
        self, cameras: CameraNames, index: VideoIndex | None = None
    ) -> tuple[str | None, float | None]:
        """Return its camera and its start in Unix time, as far as they are known."""
        return cameras.with_start(self.uri, self.stream, index, self.fold)

    @property
    def work_key(self) -> str:
        """The key of the work that holds its scores: that of the joined video which it is in, or its own."""
        return self.joined if self.joined and self.place >= 0 else self.key


ENTRY_SCHEMA = pa.schema(
    {
        name: pa.int64()
        if name in ("size", "modified", "stream", "place", "scoring_version", "fold")
        else pa.string()
        for name in CatalogEntry._fields
    }
)


def entries_of(table: pa.Table) -> list[CatalogEntry]:
    columns = (table[name].to_numpy().tolist() for name in CatalogEntry._fields)
    return list(map(CatalogEntry._make, zip(*columns, strict=True)))


def table_of(entries: Iterable[CatalogEntry]) -> pa.Table:
    columns = [list(column) for column in zip(*entries, strict=True)]
    return pa.table(columns, schema=ENTRY_SCHEMA) if columns else ENTRY_SCHEMA.empty_table()


def timed_file(video: CatalogEntry, index: VideoIndex, cameras: CameraNames) -> TimedFile | None:
    """Return a video of a run under its id, if its camera and its time are known."""
    camera, start = video.origin(cameras, index)
    return TimedFile(video.video_id, video.uri, camera, start, index.end) if camera and start else None


COSTS = {
    "clips": pa.int64(),
    "frames_encoded": pa.int64(),
    "model_seconds": pa.float64(),
    "answer_mass": pa.float64(),
}


# A published video's row: its entry, what came of it, and what that cost.
ROW_SCHEMA = pa.schema(
    [
        *ENTRY_SCHEMA,
        *{"failed": pa.bool_(), "camera": pa.string(), "start": pa.float64(), "span": pa.float64()}.items(),
        *COSTS.items(),
        ("earlier", pa.string()),  # of a failed video, the events that it had before
        (
            "head",
            pa.string(),
        ),  # a hash of the head, the rules and the levels that it was published with, if any
    ]
)
