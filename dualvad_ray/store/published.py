"""The table files of one published state of a run, in today's format. `migrations` reads older ones."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.cameras.names import CameraNames
from dualvad_ray.config import Settings
from dualvad_ray.errors import DamagedFileError, InputError, first_line
from dualvad_ray.storage import Location
from dualvad_ray.store.entries import ENTRY_SCHEMA, CatalogEntry, entries_of
from dualvad_ray.store.shards import CATALOG, PENDING, Shard, TableFile

BATCH_ROWS = 32_768


class PublishedTables:
    """Finds and reads the files that a manifest lists."""

    is_outdated = False  # whether a job must write the tables anew before it adds to them
    lists_all_peaks = True
    catalog_folder = "_catalog"

    def __init__(self, folder: Location, manifest: dict[str, Any], settings: Settings) -> None:
        self.folder, self.manifest, self.settings = folder, manifest, settings
        self.shards = [Shard.from_json(shard) for shard in manifest["shards"]]
        self._names_in: dict[TableFile, pa.Array] = {}  # the videos of each shard that has been looked into

    @cached_property
    def cameras(self) -> CameraNames:
        return CameraNames(self.settings.cameras, self.manifest["cameras"])

    @property
    def steps(self) -> int:
        """The number of rows in the timeline."""
        return sum(shard.steps for shard in self.shards)

    def files(self, table: str, videos: Collection[str] | None = None) -> Iterator[TableFile]:
        """Yield the files of a table, but for those that are known to hold none of `videos`."""
        wanted = None if videos is None else pa.array(videos, pa.string())
        for shard in (shard for shard in self.shards if table in shard.files):
            if wanted is not None and "videos" in shard.files:
                fewer, more = sorted((wanted, self._names(shard.files["videos"])), key=len)
                if not pc.any(pc.is_in(more, fewer)).as_py():
                    continue
            yield shard.files[table]

    def read(self, file: TableFile) -> pa.Table:
        """Read a whole file. Only damage raises `DamagedFileError`."""
        return file.read(self.folder)

    def batches(self, file: TableFile, columns: Sequence[str] | None) -> Iterator[pa.RecordBatch]:
        return file.open(self.folder).iter_batches(BATCH_ROWS, columns=columns)

    def is_changed(self, file: TableFile) -> bool:
        """Say whether `read` gives anything other than what the file holds."""
        return False

    def entries(self, videos: Collection[str] | None = None) -> pa.Table:
        """Return the catalog's entries for published videos. A run that was copied without it gives none."""
        tables = [ENTRY_SCHEMA.empty_table()]
        for file in self.files(CATALOG, videos):
            with contextlib.suppress(OSError, DamagedFileError):
                tables.append(self.read(file).select(ENTRY_SCHEMA.names).cast(ENTRY_SCHEMA))
        return only_named(pa.concat_tables(tables), videos)

    def pending(self) -> list[CatalogEntry]:
        """Return the entries of the videos that still need work."""
        return [entry for file in self.files(PENDING) for entry in entries_of(self.read(file))]

    def outputs_elsewhere(self) -> dict[str, dict[str, Location]]:
        """Return, by key and name, the stage outputs that do not lie in the work folder."""
        return {}

    @contextlib.contextmanager
    def reading(self, file: TableFile) -> Iterator[None]:
        """Turn an error in reading a table's file into a message that says what to do."""
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"cannot read {file.published(self.folder)}: {first_line(error).rstrip('.')}. "
                "If it is damaged, run its `scan` or `probe` command again to rebuild it."
            ) from error

    def _names(self, videos: TableFile) -> pa.Array:
        if videos not in self._names_in:
            with self.reading(videos):
                self._names_in[videos] = videos.open(self.folder).read(["video"])["video"].combine_chunks()
        return self._names_in[videos]


def only_named(entries: pa.Table, names: Collection[str] | None) -> pa.Table:
    return entries if names is None else entries.filter(pc.field("name").isin(pa.array(names, pa.string())))
