"""Which videos a run knows: those that are published, and those that wait for work. This only reads."""

import logging
from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.cameras.recordings import TIMED_FILES, TimedFile, Timetable
from dualvad_ray.config import Settings
from dualvad_ray.errors import DamagedFileError
from dualvad_ray.storage import Location
from dualvad_ray.store import migrations
from dualvad_ray.store.entries import ENTRY_SCHEMA, CatalogEntry, entries_of, table_of
from dualvad_ray.store.event_ids import EarlierEvents
from dualvad_ray.store.evicted import COSTS, EvictedShard, hashes_of, totals_of
from dualvad_ray.store.run import MANIFEST, Run
from dualvad_ray.store.shards import CATALOG, PENDING, Shard
from dualvad_ray.threads import for_each

log = logging.getLogger(__name__)

# A published video's row: its entry, what came of it, and what that cost.
ROW_SCHEMA = pa.schema(
    [
        *ENTRY_SCHEMA,
        *{"failed": pa.bool_(), "camera": pa.string(), "start": pa.float64(), "span": pa.float64()}.items(),
        *COSTS.items(),
        ("earlier", pa.string()),  # of a failed video, the events that it had before
    ]
)


class Catalog:
    """A run's videos, by id. One whose file was replaced is both published and waiting."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self.stored = Run(folder) if (folder / MANIFEST).exists() else None
        self.rows: dict[Shard, pa.Table] = {}
        self.published: dict[str, CatalogEntry] = {}
        self.shard_of: dict[str, Shard] = {}
        self.pending: dict[str, CatalogEntry] = {}
        self.overall = Shard()  # the files that belong to the whole run: its highest peaks, and who waits
        self.unreadable: list[Shard] = []
        self.evicted: dict[
            Shard, EvictedShard
        ] = {}  # These are in none of the above until they are recalled.
        if self.is_version_1:
            self.pending = {entry.video_id: entry for entry in migrations.entries(folder)}
        elif self.stored is not None:
            self._load(self.stored.shards)

    @property
    def is_version_1(self) -> bool:
        return self.stored is not None and self.stored.info["format_version"] == 1

    def current(self) -> dict[str, CatalogEntry]:
        """Return each video as it was last seen."""
        return self.published | self.pending

    def entry(self, video_id: str) -> CatalogEntry | None:
        """Return a video as it was last seen, if the run knows it."""
        return self.pending.get(video_id) or self.published.get(video_id)

    def row(self, video_id: str) -> dict[str, Any]:
        """Return a published video's row of the catalog."""
        rows = self.rows[self.shard_of[video_id]]
        return rows.slice(rows["video_id"].index(video_id).as_py(), 1).to_pylist()[0]

    def timetable(self, settings: Settings, newer: Iterable[TimedFile] = ()) -> Timetable:
        """Return the scored videos under their ids, with `newer` ones added or in their places."""
        added = pa.Table.from_pylist([file._asdict() for file in newer], TIMED_FILES)
        rows = self.all_rows().select(["video_id", *TimedFile._fields[1:]]).rename_columns(TimedFile._fields)
        kept = rows.filter(pc.invert(pc.is_in(rows["name"], added["name"].combine_chunks())))
        return Timetable(pa.concat_tables([kept, added]), settings.cameras)

    def failed(self) -> set[str]:
        """Return the ids of the videos that are published as failed."""
        return set(self.all_rows().filter(pc.field("failed"))["video_id"].to_pylist())

    def before_failing(self, video_id: str) -> EarlierEvents | None:
        """Return what was published of a video before its file was replaced by one that failed."""
        stored = self.row(video_id)["earlier"]
        return EarlierEvents.from_json(stored) if stored else None

    def all_rows(self) -> pa.Table:
        return pa.concat_tables([ROW_SCHEMA.empty_table(), *self.rows.values()])

    def totals(self) -> Counter[str]:
        """Count the published videos, the failed ones, and each of the `COSTS`."""
        totals = totals_of(self.all_rows())
        for shard in self.evicted.values():
            totals.update(shard.totals)
        return totals

    def evict(self, shard: Shard) -> None:
        self.evicted[shard] = EvictedShard.of(self.rows[shard])
        self.remove_shard(shard)

    def reload(self, words: Collection[str], periods: Sequence[tuple[float, float]] = ()) -> None:
        """Take up the resting shards that know one of some names, addresses or keys, or lie in a period."""
        hashes, spans = hashes_of(words), np.reshape(periods, (-1, 2))
        for shard in [
            s for s, kept in self.evicted.items() if kept.knows(hashes) or kept.may_reach_into(spans)
        ]:
            self.add_shard(shard, shard.files[CATALOG].read(self.folder))
            del self.evicted[shard]
            self.rows = {shard: self.rows[shard]} | self.rows  # New rows are merged with the last shards.

    def add_shard(self, shard: Shard, rows: pa.Table) -> None:
        self.rows[shard] = rows
        for entry in entries_of(rows):
            self.published[entry.video_id], self.shard_of[entry.video_id] = entry, shard

    def remove_shard(self, shard: Shard) -> None:
        for video_id in self.rows.pop(shard)["video_id"].to_pylist():
            del self.published[video_id], self.shard_of[video_id]

    def _load(self, shards: list[Shard]) -> None:
        self.overall = next((shard for shard in shards if not shard.videos), self.overall)
        of_videos = [shard for shard in shards if shard.videos]
        read = for_each(lambda shard: self._read(shard, CATALOG), of_videos, bool(self.folder.scheme))
        for shard, rows in zip(of_videos, read, strict=True):
            if rows is None:
                self.unreadable.append(shard)
            else:
                self.add_shard(shard, rows)
        if PENDING in self.overall.files:
            pending = self._read(self.overall, PENDING)
            entries = self._from_version_1(self.published) if pending is None else entries_of(pending)
            self.pending = {entry.video_id: entry for entry in entries}
        for shard in self.unreadable:
            if (videos := self._read(shard, "videos")) is not None:
                self.add_shard(shard, self._rows_from(videos))

    def _read(self, shard: Shard, table: str) -> pa.Table | None:
        try:
            return shard.files[table].read(self.folder)
        except DamagedFileError as error:
            log.warning("%s is damaged, so its videos are looked for in the sources again.", error.name)
            return None

    def _rows_from(self, videos: pa.Table) -> pa.Table:
        """Stand in for a lost catalog file. Work lies under a file's content, so it is found again."""
        old = {entry.name: entry for entry in self._from_version_1(self.published)}
        entries = [
            old.get(name) or CatalogEntry(name, uri, -1, 0, "", "", unused_name(name, self.published))
            for name, uri in zip(videos["video"].to_pylist(), videos["uri"].to_pylist(), strict=True)
        ]
        rows = table_of(entries).append_column("failed", pc.equal(videos["status"], "failed"))
        rows = rows.append_column("span", videos["duration"])
        return pa.concat_tables([ROW_SCHEMA.empty_table(), rows], promote_options="default")

    def _from_version_1(self, but: Container[str]) -> list[CatalogEntry]:
        """Only these videos keep their work under a key that does not follow from their content."""
        return [entry for entry in migrations.entries(self.folder) if entry.video_id not in but]


def unused_name(name: str, taken: Container[str]) -> str:
    """Return an id for a new video. An earlier one may have had its name, and been renamed since."""
    while name in taken:
        name += "+"
    return name
