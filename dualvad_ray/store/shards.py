"""Shards: the files that hold a run's published tables, a few thousand videos at a time.

A file is never changed once it is written. `run.json` lists the files of the published state, so replacing
it publishes them all at once. A file lies in its table's folder while it is published, where other tools
find it, and in `_spare` just before that and for some minutes after.
"""

import contextlib
import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dualvad_ray.errors import DamagedFileError
from dualvad_ray.storage import Location
from dualvad_ray.store.entries import ENTRY_SCHEMA, ROW_SCHEMA
from dualvad_ray.store.outputs import parquet_bytes
from dualvad_ray.store.tables import SCHEMAS

SPARE = "_spare"
# Beside the public tables, a run keeps these for its jobs.
CATALOG = "_catalog/published"  # the entry and the cost of each published video
PENDING = "_catalog/waiting"  # the entries of the videos that still need work
STORED_COLUMNS = {"video_id": "first_name"}  # the columns that have another name in the files
PEAKS = "_catalog/peaks"  # every peak, of which `events` holds the highest

TABLES = (*SCHEMAS, CATALOG, PENDING, PEAKS)


@dataclass(frozen=True)
class TableFile:
    """One Parquet file of a table."""

    table: str
    name: str
    size: int | None = None

    def published(self, run: Location) -> Location:
        return run / self.table / self.name

    def spare(self, run: Location) -> Location:
        return run / SPARE / f"{self.table.replace('/', '-')}-{self.name}.spare"

    def open(self, run: Location) -> pq.ParquetFile:
        """Open the file to read it a batch at a time."""
        # A job may move an object between two requests, so it is fetched in one. Version 1's are too large.
        whole = bool(run.scheme) and self.size is not None
        return pq.ParquetFile(self._source(run, whole), pre_buffer=False, buffer_size=1 << 20)

    def read(self, run: Location) -> pa.Table:
        """Read the whole file. Only damage raises `DamagedFileError`: a failing disk raises `OSError`."""
        try:
            source = self._source(run, whole=True)
        except FileNotFoundError as error:
            raise DamagedFileError(str(self.published(run))) from error
        try:
            rows = pq.ParquetFile(source).read()
        except (OSError, pa.ArrowInvalid) as error:
            raise DamagedFileError(str(self.published(run))) from error

        return _renamed(rows, {stored: name for name, stored in STORED_COLUMNS.items()})

    def _source(self, run: Location, whole: bool) -> pa.NativeFile:
        """Find the file in whichever of its two places it is, also while a job moves it."""
        for place in (self.published(run), self.spare(run)) * 2:
            with contextlib.suppress(FileNotFoundError):
                return pa.BufferReader(place.read()) if whole else place.open()
        raise FileNotFoundError("the file is missing")


@dataclass(eq=False)
class Shard:
    """One file of each table, all for the same videos."""

    files: dict[str, TableFile] = field(default_factory=dict)  # by table
    videos: int = 0
    steps: int = 0  # the rows of its timeline
    highest_peak: float | None = None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Shard":
        files = {table: TableFile(table, name, size) for table, (name, size) in stored["files"].items()}
        return cls(files, stored["videos"], stored["steps"], stored["highest_peak"])

    def add(self, file: TableFile, rows: pa.Table) -> None:
        """Take a file that holds these rows."""
        self.files[file.table] = file
        if file.table == "videos":
            self.videos = len(rows)
        elif file.table == "timeline":
            self.steps = len(rows)
        elif file.table == PEAKS:
            self.highest_peak = pc.max(rows["peak_score"]).as_py()

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"files": {table: [file.name, file.size] for table, file in self.files.items()}}


def write_shard(run: Location, tables: Mapping[str, pa.Table], rest_from: Shard | None = None) -> Shard:
    """Write the tables as spare files. `rest_from` is a shard whose other files stay as they are."""
    shard = Shard() if rest_from is None else Shard.from_json(rest_from.to_json())
    name = f"part-{time.time_ns():x}-{uuid.uuid4().hex[:8]}.parquet"
    for table, rows in tables.items():
        data = parquet_bytes(_renamed(rows, STORED_COLUMNS))
        (file := TableFile(table, name, len(data))).spare(run).write(data)
        shard.add(file, rows)
    return shard


def damaged_files(run: Location, shards: Iterable[Shard]) -> dict[Shard, TableFile]:
    """Return the shards with a file that is missing or has another size than it was written with."""
    sizes = {
        (run / folder / name): info.size
        for folder in (*TABLES, SPARE)
        for name, info in (run / folder).files().items()
    }
    return {
        shard: file
        for shard in shards
        for file in shard.files.values()
        if sizes.get(file.published(run), sizes.get(file.spare(run))) != file.size
    }


def _renamed(rows: pa.Table, names: Mapping[str, str]) -> pa.Table:
    return rows.rename_columns([names.get(name, name) for name in rows.column_names])


def schema_of(table: str) -> pa.Schema:
    return (SCHEMAS | {CATALOG: ROW_SCHEMA, PENDING: ENTRY_SCHEMA, PEAKS: SCHEMAS["events"]})[table]


def current_columns() -> dict[str, list[str]]:
    """Return each table's columns, which the manifest lists, so that a later release sees what is lacking."""
    return {table: schema_of(table).names for table in TABLES}
