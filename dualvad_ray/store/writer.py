"""Change what a run's readers see. Changes gather in spare files, and `commit` publishes them at once."""

import contextlib
import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.config import Settings
from dualvad_ray.config.stored import stored_form
from dualvad_ray.errors import DamagedFileError
from dualvad_ray.storage import DRAFT, Location
from dualvad_ray.store.catalog import Catalog
from dualvad_ray.store.entries import ENTRY_SCHEMA, ROW_SCHEMA, CatalogEntry, entries_of, table_of
from dualvad_ray.store.event_ids import EarlierEvents
from dualvad_ray.store.lock import Claim
from dualvad_ray.store.manifest import write_manifest
from dualvad_ray.store.migrations import RUN_VERSION, is_left_over, unpublished_events
from dualvad_ray.store.published import PublishedTables
from dualvad_ray.store.run_manifest import MANIFEST
from dualvad_ray.store.shards import (
    CATALOG,
    PEAKS,
    PENDING,
    SPARE,
    TABLES,
    Shard,
    TableFile,
    current_columns,
    write_shard,
)
from dualvad_ray.store.tables import HIGHEST_FIRST, SCHEMAS, Event, by_video

log = logging.getLogger(__name__)

# A shard is full at either of these, so that changing one video rewrites a bounded amount.
SHARD_STEPS, SHARD_VIDEOS = 100_000, 5000
SMALL_SHARD = 0.1  # A shard that is less full than this is always joined by the next videos.
EVICTED_SHARD = 0.5  # One that is fuller can never be joined by another of like size.


SPARE_SECONDS = 600  # A reader has this long to finish with a state that is no longer the published one.


class VideoRows(NamedTuple):
    """All that is published of one video."""

    video: CatalogEntry
    outcome: dict[str, Any]  # the other columns of its row in the catalog
    summary: dict[str, Any]  # its row of `videos/`
    events: Sequence[Event] = ()
    tables: Mapping[str, pa.Table] = {}  # its rows of `clips/`, `timeline/` and `segments/`


class RunWriter:
    """Adds, relabels and removes the rows of videos, and keeps the catalog in step with them."""

    def __init__(self, catalog: Catalog, settings: Settings, claim: Claim) -> None:
        self.catalog, self.settings, self.claim, self.folder = catalog, settings, claim, catalog.folder
        self.new_ids: set[str] = set()  # of the events that this job was the first to find
        self._earlier_events: dict[str, EarlierEvents] = {}  # of withdrawn videos, by id
        self._withdrawn: dict[str, tuple[CatalogEntry, Shard]] = {}
        self._to_rebuild: list[str] = []  # the ids of videos that were withdrawn, or are to be renewed
        self._by_video = lru_cache(len(TABLES))(
            lambda file: by_video(catalog.read(file), "video_id" if file.table == CATALOG else "video")
        )
        self._top_peaks: pa.Table | None = None
        self._committed: object = self._state()

    @property
    def new_events(self) -> int:
        """How many of the published events this job was the first to find."""
        if self._top_peaks is None:
            return len(self.new_ids)
        return len(self.new_ids.intersection(self._top_peaks["id"].to_pylist()))

    def add(self, videos: Iterable[VideoRows]) -> None:
        """Put in the rows of videos, in place of any that they had. One shard is held at a time."""
        batch, steps = list[VideoRows](), 0
        for rows in videos:
            batch.append(rows)
            steps += len(rows.tables.get("timeline", ()))
            if _fullness(len(batch), steps) >= 1:
                self._add_shard(batch, steps)
                batch, steps = [], 0
        if batch:
            self._add_shard(batch, steps)

    def upgrade(self, tables: PublishedTables) -> None:
        """Write an earlier release's tables anew, since other tools read a table's files as one."""
        self._earlier_events |= unpublished_events(tables)
        self.renew_overall_files()
        for shard in self.catalog.loaded_shards:
            try:
                changed = {
                    CATALOG,
                    *(table for table, file in shard.files.items() if tables.is_changed(file)),
                }
                self._replace(
                    [shard], {table: self._read(shard, table) for table in changed}, rest_from=shard
                )
            except DamagedFileError as error:
                self.withdraw(shard, damaged=error.name)

    def revise(self, changes: Mapping[str, CatalogEntry | None]) -> None:
        """Give published videos, by id, another name or address. None takes a video's rows out."""
        for shard in {self.catalog.shard_of(name) for name in changes if name in self.catalog.published}:
            before = entries_of(self.catalog.rows_of(shard))
            after = [changes.get(entry.video_id, entry) for entry in before]
            try:
                self._rewrite(shard, before, after)
            except DamagedFileError as error:
                self.withdraw(shard, damaged=error.name, entries=filter(None, after))

    def withdraw(
        self, shard: Shard, damaged: str = "", entries: Iterable[CatalogEntry] | None = None
    ) -> None:
        """Make a shard's videos pending again, to be published anew from their stored work."""
        published = self.catalog.rows_of(shard)
        for row in published.select(["video_id", "name", "key", "span", "earlier"]).to_pylist():
            self._earlier_events[row["video_id"]] = self._published_events(shard, row)
        self.catalog.remove_shard(shard)
        for entry in entries_of(published) if entries is None else entries:
            self._withdrawn[entry.video_id] = entry, shard
            self._rebuild(entry)
        if damaged:
            log.warning("%s is damaged, so it is rebuilt from the stored work.", damaged)

    def take_rebuilds(self) -> list[CatalogEntry]:
        """Return the videos whose rows are to be made again. Of a replaced file, those are its old rows."""
        video_ids, self._to_rebuild = dict.fromkeys(self._to_rebuild), []
        pending = (video_id for video_id in video_ids if video_id in self.catalog.pending)
        withdrawn = {video_id: entry for video_id, (entry, _) in self._withdrawn.items()}
        return list(
            filter(None, (self.catalog.published.get(each) or withdrawn.get(each) for each in pending))
        )

    def renew(self, video_ids: Iterable[str]) -> None:
        """Have videos published anew from their stored work. Their rows stand until then."""
        for video_id in video_ids:
            self._rebuild(self.catalog.published[video_id])

    def published_rows(self, video: CatalogEntry) -> VideoRows | None:
        """Return the rows that were last published for a video's present work, if they can be read."""
        if video.video_id in self.catalog.published:
            files = self.catalog.shard_of(video.video_id).files
        elif video.video_id in self._withdrawn:
            files = self._withdrawn[video.video_id][1].files
        else:
            return None
        try:
            (row,) = self._by_video(files[CATALOG])[video.video_id].to_pylist()
            held = {
                table: self._by_video(files[table]).get(row["name"]) for table in files.keys() - {CATALOG}
            }
        except DamagedFileError:
            return None
        if row["key"] != video.key or row["failed"]:
            return None
        named = {
            t: rows.set_column(0, "video", pa.repeat(video.name, len(rows)))
            for t, rows in held.items()
            if rows
        }
        (summary,) = named.pop("videos").to_pylist()
        events = [
            event for table in (PEAKS, "events") if table in named for event in named.pop(table).to_pylist()
        ]
        outcome = {name: value for name, value in row.items() if name not in ENTRY_SCHEMA.names}
        return VideoRows(video, outcome, summary | {"uri": video.uri}, events, named)

    def take_earlier_events(self, video: CatalogEntry) -> EarlierEvents | None:
        """Return the events that were published under a video's id, so that their ids can be passed on."""
        if video.video_id not in self.catalog.published:
            return self._earlier_events.pop(video.video_id, None)
        row = self.catalog.row(video.video_id)
        earlier = self._published_events(self.catalog.shard_of(video.video_id), row)
        is_scored_again = row["content"] == video.content and row["scoring_version"] != video.scoring_version
        return earlier._replace(key=video.key) if is_scored_again and not row["failed"] else earlier

    def evict_large_shards(self) -> None:
        """Let go of the shards that new rows will not join."""
        self.catalog.evict(
            s for s in self.catalog.loaded_shards if _fullness(s.videos, s.steps) > EVICTED_SHARD
        )

    def renew_overall_files(self) -> None:
        """Have the next commit write the files that belong to the whole run, even if no video has changed."""
        self._committed = None

    def commit(self, details: Mapping[str, Any]) -> None:
        """Publish all changes. `details` go into the manifest."""
        catalog = self.catalog
        if self._committed != self._state():
            overall = {"events": self._highest_peaks()} if self.settings.ranks_peaks else {}
            overall |= {PENDING: table_of(catalog.pending.values())} if catalog.pending else {}
            catalog.overall = write_shard(self.folder, overall)
        shards = [catalog.overall, *catalog.shards]
        known = len(catalog.published) + sum(name not in catalog.published for name in catalog.pending)
        self.claim.check()
        write_manifest(
            self.folder / MANIFEST,
            {
                "format_version": RUN_VERSION,
                "finished": not catalog.pending,
                "settings": stored_form(self.settings),
                **details,
                "columns": current_columns(),
                "cameras": catalog.cameras.by_path,
                "coverage": {"known": known, "waiting": len(catalog.pending)},
                "new_events": self.new_events,
                "shards": [shard.to_json() for shard in shards],
            },
        )
        self._committed = self._state()
        put_in_place(self.folder, shards)

    def _add_shard(self, batch: Sequence[VideoRows], steps: int) -> None:
        """Write the videos' rows as one shard, together with any small ones before it."""
        self.revise(dict.fromkeys(each.video.video_id for each in batch))
        tables, joined = self._tables(batch), []
        fullness = _fullness(len(batch), steps)
        # Shards of like size merge, so there are few of them and each row is rewritten only a few times.
        for shard in reversed(self.catalog.loaded_shards):
            other = _fullness(shard.videos, shard.steps)
            if (
                other > max(2 * fullness, SMALL_SHARD)
                or other + fullness > 1
                or shard.files.keys() != tables.keys()
            ):
                break
            try:
                held = {table: self._read(shard, table) for table in tables}
            except DamagedFileError as error:
                self.withdraw(shard, damaged=error.name)
                continue
            tables = {table: pa.concat_tables([held[table], rows]) for table, rows in tables.items()}
            joined.append(shard)
            fullness += other
        self._replace(joined, {table: _in_order(table, rows) for table, rows in tables.items()})
        for video, *_ in batch:
            if self.catalog.pending.get(video.video_id) == video:
                self.catalog.remove_pending(video.video_id)
            self._withdrawn.pop(video.video_id, None)

    def _tables(self, batch: Sequence[VideoRows]) -> dict[str, pa.Table]:
        """Return the videos' rows of each table."""
        events = [event for each in batch for event in each.events]
        tables = {
            CATALOG: pa.Table.from_pylist(
                [each.video._asdict() | each.outcome for each in batch], ROW_SCHEMA
            ),
            "videos": pa.Table.from_pylist([each.summary for each in batch], SCHEMAS["videos"]),
            PEAKS if self.settings.ranks_peaks else "events": pa.Table.from_pylist(events, SCHEMAS["events"]),
        }
        for table in ["clips", "timeline"] + (["segments"] if self.settings.segments.enabled else []):
            pieces = (each.tables[table] for each in batch if table in each.tables)
            tables[table] = pa.concat_tables([SCHEMAS[table].empty_table(), *pieces]).combine_chunks()
        return tables

    def _rebuild(self, video: CatalogEntry) -> None:
        if video.video_id not in self.catalog.pending:
            self.catalog.add_pending([video])
        self._to_rebuild.append(video.video_id)

    def _read(self, shard: Shard, table: str) -> pa.Table:
        return self.catalog.rows_of(shard) if table == CATALOG else self.catalog.read(shard.files[table])

    def _state(self) -> object:
        return set(self.catalog.shards), dict(self.catalog.pending)

    def _published_events(self, shard: Shard, row: Mapping[str, Any]) -> EarlierEvents:
        """Note where a video's events are, so that their ids can pass to those that take their place."""
        if row["earlier"]:
            return EarlierEvents.from_json(row["earlier"])
        holders = (
            shard.files.get(PEAKS),
            shard.files.get("events"),
            self.catalog.overall.files.get("events"),
        )
        read = partial(self._events_of, list(filter(None, holders)), row["name"])
        return EarlierEvents(row["key"], row["span"] or 0, read)

    def _events_of(self, files: Sequence[TableFile], video: str) -> list[Event]:
        """Read a video's events from the first file that is whole. With none, ids start afresh."""
        for file in files:
            with contextlib.suppress(DamagedFileError):
                rows = self._by_video(file).get(video)
                return rows.to_pylist() if rows else []
        return []

    def _rewrite(
        self, shard: Shard, before: Sequence[CatalogEntry], after: Sequence[CatalogEntry | None]
    ) -> None:
        """Write a shard again with its videos as in `after`, where None drops one."""
        kept = [entry for entry in after if entry]
        if not kept:
            self.catalog.remove_shard(shard)
            return
        rows = self.catalog.rows_of(shard).filter([entry is not None for entry in after])
        entries = table_of(kept)
        tables = {
            CATALOG: pa.table([*entries.columns, *rows.columns[entries.num_columns :]], schema=ROW_SCHEMA)
        }
        old_names = pa.array([entry.name for entry in before])
        new_names = pa.array([entry and entry.name for entry in after], pa.string())
        # A copied or remounted archive changes only addresses and dates, so the large tables stay.
        for table in {"videos"} if old_names.equals(new_names) else shard.files.keys() - {CATALOG}:
            held = self._read(shard, table)
            place = pc.index_in(held["video"], old_names)
            if table == "videos":
                uris = pa.array([entry and entry.uri for entry in after], pa.string())
                held = held.set_column(1, "uri", uris.take(place))
            held = held.set_column(0, "video", new_names.take(place)).filter(pc.field("video").is_valid())
            tables[table] = _in_order(table, held)
        self._replace([shard], tables, rest_from=shard)

    def _replace(
        self, old: Sequence[Shard], tables: dict[str, pa.Table], rest_from: Shard | None = None
    ) -> None:
        new = write_shard(self.folder, tables, rest_from)
        for shard in old:
            self.catalog.remove_shard(shard)
        self.catalog.add_shard(new, tables[CATALOG])

    def _highest_peaks(self) -> pa.Table:
        """Go through the shards from the one with the highest peak, until no other can add to the list."""
        top, most = SCHEMAS["events"].empty_table(), self.settings.events.max_peaks
        heights = {
            shard: shard.highest_peak for shard in self.catalog.shards if shard.highest_peak is not None
        }
        for shard in sorted(heights, key=heights.__getitem__, reverse=True):
            if len(top) == most and heights[shard] < top["peak_score"][-1].as_py():
                break
            try:
                top = pa.concat_tables([top, self._read(shard, PEAKS)[:most]]).sort_by(HIGHEST_FIRST)[:most]
            except DamagedFileError as error:
                self.withdraw(shard, damaged=error.name)
        self._top_peaks = top
        return top


def _fullness(videos: int, steps: int) -> float:
    return max(videos / SHARD_VIDEOS, steps / SHARD_STEPS)


def _in_order(table: str, rows: pa.Table) -> pa.Table:
    """Sort events by height and other rows by video, within which they keep their order."""
    if table == CATALOG:
        return rows
    return rows.sort_by(HIGHEST_FIRST if table in (PEAKS, "events") else "video")


def put_in_place(run: Location, shards: Iterable[Shard]) -> None:
    """Make the tables' folders hold exactly the published files, and clear out old spare ones."""
    published = {(file.table, file.name): file for shard in shards for file in shard.files.values()}
    for table in TABLES:
        for name in (run / table).files(recursive=False):
            if published.pop((table, name), None):
                continue
            if DRAFT.fullmatch(name) or is_left_over(name):
                (run / table / name).delete()
            elif name.startswith("part-"):
                (run / table / name).move_to(TableFile(table, name).spare(run))
    for file in published.values():
        file.spare(run).move_to(file.published(run))
    for name, info in (run / SPARE).files().items():
        if time.time() - info.mtime_ns / 1e9 > SPARE_SECONDS:
            (run / SPARE / name).delete()
