"""Which videos a run knows: those that are published, and those that are pending.

A long-running job evicts large shards from memory. Every lookup here reloads those that it needs.
"""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.cameras.names import CameraNames
from dualvad_ray.cameras.recordings import TIMED_FILES, TimedFile, Timetable
from dualvad_ray.config import Settings
from dualvad_ray.errors import DamagedFileError
from dualvad_ray.storage import Location
from dualvad_ray.store.entries import ROW_SCHEMA, CatalogEntry, entries_of, table_of
from dualvad_ray.store.event_ids import EarlierEvents
from dualvad_ray.store.evicted import EvictedShard, hashes_of, totals_of
from dualvad_ray.store.migrations import version_1_entries
from dualvad_ray.store.published import PublishedTables
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_manifest import is_run
from dualvad_ray.store.shards import CATALOG, Shard, TableFile
from dualvad_ray.threads import for_each

log = logging.getLogger(__name__)
NEIGHBOURHOOD_SECONDS = 3600.0  # A camera's earlier footage is looked for this far back in evicted shards.


class Catalog:
    """A run's videos, by id. One whose file was replaced is both published and pending."""

    def __init__(self, folder: Location, settings: Settings) -> None:
        """`settings` are those of the job, by which new cameras are named."""
        self.folder = folder
        self.stored = Run(folder, _stand_in=settings) if is_run(folder) else None
        self.cameras = CameraNames(
            settings.cameras, self.stored.tables.cameras.by_path if self.stored else None
        )
        self.overall = Shard()  # the files of the whole run: its highest peaks, and the pending videos
        self.unreadable: list[Shard] = []
        self._rows: dict[Shard, pa.Table] = {}
        self._evicted: dict[Shard, EvictedShard] = {}
        self._published: dict[str, CatalogEntry] = {}  # This and the next cover the shards in `_rows`.
        self._shard_of: dict[str, Shard] = {}
        self._pending: dict[str, CatalogEntry] = {}
        self.published: Mapping[str, CatalogEntry] = _Published(self)
        self.pending: Mapping[str, CatalogEntry] = MappingProxyType(self._pending)
        if self.stored:
            self._load(self.stored.tables)

    # Videos

    def entry(self, video_id: str) -> CatalogEntry | None:
        """Return a video as it was last seen, if the run knows it."""
        return self._pending.get(video_id) or self.published.get(video_id)

    def current(self) -> dict[str, CatalogEntry]:
        """Return each video as it was last seen."""
        self._reload(lambda evicted: True)
        return self._published | self._pending

    def related_to(self, keys: Iterable[str]) -> dict[str, CatalogEntry]:
        """Like `current`, but it may leave out videos with none of these names, addresses or contents."""
        self._reload_keys(keys)
        return self._published | self._pending

    def unused(self, keys: set[str]) -> set[str]:
        """Return those keys of stored work that no video uses."""
        if not keys:
            return set()
        self._reload_keys(keys)
        videos = (*self._published.values(), *self._pending.values())
        return keys - {key for video in videos for key in (video.key, video.joined)}

    def failed(self) -> set[str]:
        """Return the ids of the videos that are published as failed."""
        return set(self.all_rows().filter(pc.field("failed"))["video_id"].to_pylist())

    def add_pending(self, videos: Iterable[CatalogEntry]) -> None:
        """Have videos wait for work, in the place of any entries that wait under their ids."""
        self._pending.update({video.video_id: video for video in videos})

    def remove_pending(self, video_id: str) -> None:
        self._pending.pop(video_id, None)

    # The rows of published videos

    def row(self, video_id: str) -> dict[str, Any]:
        rows = self._rows[self.shard_of(video_id)]
        return rows.slice(rows["video_id"].index(video_id).as_py(), 1).to_pylist()[0]

    def before_failing(self, video_id: str) -> EarlierEvents | None:
        """Return what was published of a video before its file was replaced by one that failed."""
        stored = self.row(video_id)["earlier"]
        return EarlierEvents.from_json(stored) if stored else None

    def rows_of(self, shard: Shard) -> pa.Table:
        """Return a shard's rows. An evicted one is read, and stays evicted."""
        return self._rows[shard] if shard in self._rows else self.read(shard.files[CATALOG])

    def all_rows(self) -> pa.Table:
        return _joined(map(self.rows_of, self.shards))

    def rows_for(self, video_ids: Collection[str]) -> pa.Table:
        self._reload_keys(video_ids)
        return _joined(self._rows.values()).filter(
            pc.field("video_id").isin(pa.array(video_ids, pa.string()))
        )

    def rows_around(self, start: float, end: float) -> pa.Table:
        """Return at least the rows of the videos that reach into a period of Unix time."""
        self._reload_period(start, end)
        return _joined(self._rows.values())

    def totals(self) -> Counter[str]:
        """Count the published videos, the failed ones, and each of the `COSTS`."""
        totals = totals_of(_joined(self._rows.values()))
        for shard in self._evicted.values():
            totals.update(shard.totals)
        return totals

    def timetable(self, newer: Iterable[TimedFile] = ()) -> Timetable:
        """Return the scored videos under their ids, with `newer` ones added or in their places."""
        return _ReloadingTimetable(
            self, pa.Table.from_pylist([file._asdict() for file in newer], TIMED_FILES)
        )

    def last_commit(self, video_ids: Collection[str] = (), period: tuple[float, float] | None = None) -> Run:
        """Open the published run for reading. It may lack videos other than these, or than a period's."""
        self._reload_keys(video_ids)
        if period:
            self._reload_period(*period)
        run = Run(self.folder)
        run.tables.shards = [self.overall, *self._rows]
        return run

    # Shards

    @property
    def shards(self) -> list[Shard]:
        """Those that hold videos, the evicted ones first."""
        return [*self._evicted, *self._rows]

    @property
    def loaded_shards(self) -> list[Shard]:
        return list(self._rows)

    def shard_of(self, video_id: str) -> Shard:
        self._reload_keys([video_id])
        return self._shard_of[video_id]

    def read(self, file: TableFile) -> pa.Table:
        """Read a file of any of the run's tables, with today's columns."""
        return self.stored.tables.read(file) if self.stored else file.read(self.folder)

    def add_shard(self, shard: Shard, rows: pa.Table) -> None:
        self._rows[shard] = rows
        for entry in entries_of(rows):
            self._published[entry.video_id], self._shard_of[entry.video_id] = entry, shard

    def remove_shard(self, shard: Shard) -> None:
        self._evicted.pop(shard, None)
        for video_id in self._rows.pop(shard, ROW_SCHEMA.empty_table())["video_id"].to_pylist():
            del self._published[video_id], self._shard_of[video_id]

    def evict(self, shards: Iterable[Shard]) -> None:
        """Keep only a summary of these loaded shards, unless one of their videos is pending."""
        for shard in set(shards) - {self._shard_of.get(video_id) for video_id in self._pending}:
            summary = EvictedShard.of(self._rows[shard])
            self.remove_shard(shard)
            self._evicted[shard] = summary

    def _reload_keys(self, keys: Iterable[str]) -> None:
        if self._evicted:
            hashes = hashes_of(keys)
            self._reload(lambda evicted: evicted.knows(hashes))

    def _reload_period(self, start: float, end: float) -> None:
        self._reload(lambda evicted: evicted.may_reach_into(start, end))

    def _reload(self, is_needed: Callable[[EvictedShard], bool]) -> None:
        for shard in [shard for shard, evicted in self._evicted.items() if is_needed(evicted)]:
            self.add_shard(shard, self.rows_of(shard))
            del self._evicted[shard]
            self._rows = {shard: self._rows[shard]} | self._rows  # New rows are merged with the last shards.

    def _load(self, tables: PublishedTables) -> None:
        self.overall = next((shard for shard in tables.shards if CATALOG not in shard.files), self.overall)
        of_videos = [shard for shard in tables.shards if CATALOG in shard.files]
        read = for_each(
            lambda shard: self._read_if_whole(shard, CATALOG), of_videos, bool(self.folder.scheme)
        )
        for shard, rows in zip(of_videos, read, strict=True):
            if rows is None:
                self.unreadable.append(shard)
            else:
                self.add_shard(shard, rows)
        try:
            self.add_pending(tables.pending())
        except DamagedFileError as error:
            log.warning("%s is damaged, so its videos are looked for in the sources again.", error.name)
            self.add_pending(self._not_found_by_content().values())
        for shard in self.unreadable:
            if (videos := self._read_if_whole(shard, "videos")) is not None:
                self.add_shard(shard, self._rows_from(videos))

    def _read_if_whole(self, shard: Shard, table: str) -> pa.Table | None:
        try:
            return self.read(shard.files[table])
        except DamagedFileError as error:
            log.warning("%s is damaged, so its videos are looked for in the sources again.", error.name)
            return None

    def _rows_from(self, videos: pa.Table) -> pa.Table:
        """Stand in for a lost catalog file. Work lies under a file's content, so it is found again."""
        old = self._not_found_by_content()
        entries = [
            old.get(name)
            or CatalogEntry(
                name, uri, -1, 0, "", "", unused_name(name, self._published), scoring_version=version
            )
            for name, uri, version in map(
                dict.values, videos.select(["video", "uri", "scoring_version"]).to_pylist()
            )
        ]
        rows = table_of(entries).append_column("failed", pc.equal(videos["status"], "failed"))
        rows = rows.append_column("span", videos["duration"])
        return pa.concat_tables([ROW_SCHEMA.empty_table(), rows], promote_options="default")

    def _not_found_by_content(self) -> dict[str, CatalogEntry]:
        """Return, by name, the unpublished videos whose work lies under a key of another kind."""
        return {e.name: e for e in version_1_entries(self.folder) if e.video_id not in self._published}


class _Published(Mapping[str, CatalogEntry]):
    """The catalog's published videos. A lookup reloads one shard, and going through them reloads all."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog

    def __getitem__(self, video_id: str) -> CatalogEntry:
        if video_id not in self.catalog._published:
            self.catalog._reload_keys([video_id])
        return self.catalog._published[video_id]

    def __iter__(self) -> Iterator[str]:
        self.catalog._reload(lambda evicted: True)
        return iter(self.catalog._published)

    def __len__(self) -> int:
        return len(self.catalog._published) + sum(shard.videos for shard in self.catalog._evicted)


class _ReloadingTimetable(Timetable):
    """A timetable of the loaded videos, which takes in evicted ones when their time is asked for."""

    def __init__(self, catalog: Catalog, newer: pa.Table) -> None:
        self.catalog, self.newer = catalog, newer
        self._build()

    def between(self, camera: str, start: float = -np.inf, end: float = np.inf) -> list[TimedFile]:
        self._cover(start, end)
        return super().between(camera, start, end)

    def before(self, file: TimedFile) -> Iterator[TimedFile]:
        self._cover(file.start - NEIGHBOURHOOD_SECONDS, file.start)
        return super().before(file)

    def _cover(self, start: float, end: float) -> None:
        self.catalog._reload_period(start, end)
        if not self._lacking <= self.catalog._evicted.keys():
            self._build()

    def _build(self) -> None:
        self._lacking = set(self.catalog._evicted)
        rows = _joined(self.catalog._rows.values()).select(["video_id", *TimedFile._fields[1:]])
        kept = rows.filter(pc.invert(pc.is_in(rows["video_id"], self.newer["name"].combine_chunks())))
        files = pa.concat_tables([kept.rename_columns(TimedFile._fields), self.newer])
        super().__init__(files, self.catalog.cameras.settings)


def unused_name(name: str, taken: Container[str]) -> str:
    """Return an id for a new video. An earlier one may have had its name, and been renamed since."""
    while name in taken:
        name += "+"
    return name


def _joined(tables: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables([ROW_SCHEMA.empty_table(), *tables])
