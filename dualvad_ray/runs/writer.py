"""Change what a run's readers see. Changes gather in spare files, and `commit` publishes them at once."""

import contextlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.cameras.recordings import camera_and_start
from dualvad_ray.config import Settings
from dualvad_ray.errors import DamagedFileError
from dualvad_ray.scoring.events import offsets_of
from dualvad_ray.scoring.results import Result
from dualvad_ray.store.catalog import ROW_SCHEMA, Catalog
from dualvad_ray.store.entries import CatalogEntry, entries_of, table_of
from dualvad_ray.store.event_ids import EarlierEvents, inherit_ids
from dualvad_ray.store.lock import Claim
from dualvad_ray.store.run import FORMAT_VERSION, MANIFEST
from dualvad_ray.store.shards import CATALOG, PEAKS, PENDING, Shard, TableFile, put_in_place, write_shard
from dualvad_ray.store.tables import HIGHEST_FIRST, SCHEMAS, Event, by_video, time_of_day, with_new_columns
from dualvad_ray.vlm.likelihoods import answer_mass

log = logging.getLogger(__name__)

# A shard is full at either of these, so that changing one video rewrites a bounded amount.
SHARD_STEPS, SHARD_VIDEOS = 100_000, 5000
SMALL_SHARD = 0.1  # A shard that is less full than this is always joined by the next videos.
EVICTED_SHARD = 0.5  # One that is fuller can never be joined by another of like size.


class Outcome(NamedTuple):
    """What came of a video."""

    video: CatalogEntry
    result: Result | str  # or why it failed
    events: Sequence[Event] = ()  # The publisher fills these in: its rows of `events/`,
    earlier: EarlierEvents | None = None  # or if it failed, those that it had before.


class Publisher:
    """Adds, relabels and removes the rows of videos, and keeps the catalog in step with them."""

    def __init__(self, catalog: Catalog, settings: Settings, claim: Claim) -> None:
        self.catalog, self.settings, self.claim, self.folder = catalog, settings, claim, catalog.folder
        self.earlier_events: dict[str, EarlierEvents] = {}  # of withdrawn videos, by id
        self.withdrawn: dict[str, CatalogEntry] = {}  # by id
        self.to_rebuild: list[str] = []  # the ids of videos that were withdrawn, or are to be renewed
        self._events_by_video = lru_cache(2)(lambda file: by_video(file.read(self.folder)))
        self._new_ids: set[str] = set()
        self._top_peaks: pa.Table | None = None
        self._committed = (list(catalog.rows), dict(catalog.pending)) if not catalog.is_version_1 else None

    @property
    def new_events(self) -> int:
        """How many of the published events this publisher was the first to find."""
        if self._top_peaks is None:
            return len(self._new_ids)
        return len(self._new_ids.intersection(self._top_peaks["id"].to_pylist()))

    def add(self, groups: Iterable[Sequence[Outcome]]) -> None:
        """Put in the rows of videos, in place of any that they had. One shard is held at a time.

        The videos of a group follow each other in a recording, so an event's id may pass between them.
        """
        batch, steps = list[Outcome](), 0
        for group in groups:
            for outcome in self._with_ids(group):
                batch.append(outcome)
                steps += len(outcome.result.timeline) if isinstance(outcome.result, Result) else 0
                if _fullness(len(batch), steps) >= 1:
                    self._add_shard(batch, steps)
                    batch, steps = [], 0
        if batch:
            self._add_shard(batch, steps)

    def revise(self, changes: Mapping[str, CatalogEntry | None]) -> None:
        """Give published videos, by id, another name or address. None takes a video's rows out."""
        for shard in {self.catalog.shard_of[name] for name in changes if name in self.catalog.shard_of}:
            before = entries_of(self.catalog.rows[shard])
            after = [changes.get(entry.video_id, entry) for entry in before]
            try:
                self._rewrite(shard, before, after)
            except DamagedFileError as error:
                self.withdraw(shard, damaged=error.name, entries=filter(None, after))

    def withdraw(
        self, shard: Shard, damaged: str = "", entries: Iterable[CatalogEntry] | None = None
    ) -> None:
        """Make a shard's videos wait again, to be published anew from their stored work."""
        published = entries_of(self.catalog.rows[shard])
        for row in (
            self.catalog.rows[shard].select(["video_id", "name", "key", "span", "earlier"]).to_pylist()
        ):
            self.earlier_events[row["video_id"]] = self._published_events(shard, row)
        self.catalog.remove_shard(shard)
        for entry in published if entries is None else entries:
            self.catalog.pending.setdefault(entry.video_id, entry)
            self.withdrawn[entry.video_id] = entry
            self.to_rebuild.append(entry.video_id)
        if damaged:
            log.warning("%s is damaged, so it is rebuilt from the stored work.", damaged)

    def take_rebuilds(self) -> list[CatalogEntry]:
        """Return the videos whose rows are to be made again. Of a replaced file, those are its old rows."""
        names, self.to_rebuild = dict.fromkeys(self.to_rebuild), []
        withdrawn, self.withdrawn = self.withdrawn, {}
        entries = (self.catalog.published.get(name) or withdrawn.get(name) for name in names)
        return [entry for entry in entries if entry and entry.video_id in self.catalog.pending]

    def renew(self, video_ids: Iterable[str]) -> None:
        """Have videos published anew from their stored work. Their rows stand until then."""
        for entry in map(self.catalog.published.__getitem__, video_ids):
            self.catalog.pending.setdefault(entry.video_id, entry)
            self.to_rebuild.append(entry.video_id)

    def evict_large_shards(self) -> None:
        """Let go of the shards that new rows will not join, unless one of their videos waits."""
        in_use = {self.catalog.shard_of.get(name) for name in self.catalog.pending}
        for shard in self.catalog.rows.keys() - in_use:
            if _fullness(shard.videos, shard.steps) > EVICTED_SHARD:
                self.catalog.evict(shard)

    def renew_overall_files(self) -> None:
        """Have the next commit write the files that belong to the whole run, even if no video has changed."""
        self._committed = None

    def commit(self, details: Mapping[str, Any]) -> None:
        """Publish all changes. `details` go into the manifest."""
        catalog = self.catalog
        if self._committed != (list(catalog.rows), catalog.pending):
            overall = {"events": self._highest_peaks()} if self.settings.ranks_peaks else {}
            overall |= {PENDING: table_of(catalog.pending.values())} if catalog.pending else {}
            catalog.overall = write_shard(self.folder, overall)
        shards = [catalog.overall, *catalog.evicted, *catalog.rows]
        known = len(catalog.published) + sum(name not in catalog.published for name in catalog.pending)
        known += sum(shard.videos for shard in catalog.evicted)
        self.claim.check()
        (self.folder / MANIFEST).write_json(
            {
                "format_version": FORMAT_VERSION,
                "finished": not catalog.pending,
                "settings": self.settings.model_dump(mode="json"),
                **details,
                "video_columns": SCHEMAS["videos"].names,
                "coverage": {"known": known, "waiting": len(catalog.pending)},
                "new_events": self.new_events,
                "shards": [shard.to_json() for shard in shards],
            }
        )
        self._committed = list(catalog.rows), dict(catalog.pending)
        put_in_place(self.folder, shards)

    def _add_shard(self, batch: Sequence[Outcome], steps: int) -> None:
        """Write the videos' rows as one shard, together with any small ones before it."""
        self.revise(dict.fromkeys(outcome.video.video_id for outcome in batch))
        tables, joined = self._tables(batch), []
        fullness = _fullness(len(batch), steps)
        # Shards of like size merge, so there are few of them and each row is rewritten only a few times.
        for shard in reversed(list(self.catalog.rows)):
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
                del self.catalog.pending[video.video_id]

    def _tables(self, batch: Sequence[Outcome]) -> dict[str, pa.Table]:
        """Return the videos' rows of each table."""
        videos, rows, events, results = [], [], list[Event](), []
        for video, result, own_events, earlier in batch:
            if isinstance(result, str):
                camera, start = camera_and_start(video.uri, video.stream, None, self.settings.cameras)
                videos.append(
                    {"video": video.name, "uri": video.uri, "status": "failed", "error": result}
                    | {"camera": camera, "start_time": time_of_day(start)}
                )
                rows.append(video._asdict() | {"failed": True, "earlier": earlier and earlier.to_json()})
                continue
            results.append(result)
            videos.append({"uri": video.uri, **result.summary()})
            events += own_events
            rows.append(
                video._asdict()
                | {"failed": False, "camera": result.camera, "start": result.unix_start, "span": result.span}
                | {"clips": len(result.clips)}
                | {"frames_encoded": result.frames_encoded, "model_seconds": result.model_seconds}
                | {"answer_mass": answer_mass(result.clips).sum() if result.clips else 0}
            )
        events_table = PEAKS if self.settings.ranks_peaks else "events"
        tables = {
            CATALOG: pa.Table.from_pylist(rows, ROW_SCHEMA),
            "videos": pa.Table.from_pylist(videos, SCHEMAS["videos"]),
            events_table: pa.Table.from_pylist(events, SCHEMAS["events"]),
        }
        for table in ["clips", "timeline"] + (["segments"] if self.settings.segments.enabled else []):
            pieces = [SCHEMAS[table].empty_table(), *(getattr(result, table) for result in results)]
            tables[table] = pa.concat_tables(pieces).combine_chunks()
        return tables

    def _with_ids(self, group: Sequence[Outcome]) -> list[Outcome]:
        """Give the videos' events the ids that they had when they were last published."""
        earlier = [self._take_earlier_events(outcome.video.video_id) for outcome in group]
        results = [outcome.result for outcome in group if isinstance(outcome.result, Result)]
        if not results:
            return [group[0]._replace(earlier=earlier[0])]
        rows = [result.event_rows(o.video.video_id) for o, result in zip(group, results, strict=True)]
        old, new = list[Event](), list[Event]()
        for result, own, before, offset in zip(results, rows, earlier, offsets_of(results), strict=False):
            applying = (
                before.read()
                if before and before.still_apply_to(result.key, result.span, self.folder)
                else []
            )
            for events, in_recording in ((applying, old), (own, new)):
                in_recording += [e | {"start": e["start"] + offset, "end": e["end"] + offset} for e in events]
        if old:
            inherit_ids(new, old, {None, *(incident.label for incident in self.settings.screen.incidents)})
        self._new_ids |= {event["id"] for event in new} - {event["id"] for event in old}
        ids = (event["id"] for event in new)
        return [
            o._replace(events=[e | {"id": next(ids)} for e in own])
            for o, own in zip(group, rows, strict=True)
        ]

    def _take_earlier_events(self, video_id: str) -> EarlierEvents | None:
        if video_id not in self.catalog.published:
            return self.earlier_events.pop(video_id, None)
        return self._published_events(self.catalog.shard_of[video_id], self.catalog.row(video_id))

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
                rows = self._events_by_video(file).get(video)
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
        rows = self.catalog.rows[shard].filter([entry is not None for entry in after])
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

    def _read(self, shard: Shard, table: str) -> pa.Table:
        rows = self.catalog.rows[shard] if table == CATALOG else shard.files[table].read(self.folder)
        return with_new_columns(rows, table) if table == "videos" else rows

    def _highest_peaks(self) -> pa.Table:
        """Go through the shards from the one with the highest peak, until no other can add to the list."""
        top, most = SCHEMAS["events"].empty_table(), self.settings.events.max_peaks
        heights = {shard: shard.highest_peak for shard in self.catalog.rows if shard.highest_peak is not None}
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
