"""Read a stored run, as it was last published."""

import contextlib
import itertools
import logging
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.config.stored import stored_settings
from dualvad_ray.errors import DamagedFileError, InputError, first_line
from dualvad_ray.storage import Location, Where
from dualvad_ray.store import migrations
from dualvad_ray.store.entries import ENTRY_SCHEMA, CatalogEntry, entries_of, table_of
from dualvad_ray.store.manifest import read_manifest
from dualvad_ray.store.shards import CATALOG, PEAKS, PENDING, Shard, TableFile
from dualvad_ray.store.tables import (
    HIGHEST_FIRST,
    IS_SCORED,
    SCHEMAS,
    consecutive_videos,
    event_id,
    with_new_columns,
)
from dualvad_ray.timeline.plots import plot_timeline
from dualvad_ray.video.names import Names
from dualvad_ray.wording import counted, some

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
MANIFEST = "run.json"
BATCH_ROWS = 32_768


class Coverage(NamedTuple):
    """How many of a run's videos its published tables are up to date for."""

    done: int
    known: int

    def __str__(self) -> str:
        return f"{self.done} of {counted(self.known, 'video')}"


class Run:
    """A run folder, as it was published when this object was made. A job may be writing to it.

    Each table is an Arrow table, read whole when it is first used. `each_video` reads a run of any size.
    """

    def __init__(self, folder: Where) -> None:
        self.folder = Location.of(folder)
        self._names_in: dict[TableFile, pa.Array] = {}  # the videos of each shard that has been looked into
        self._read_manifest()

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Say in a notebook what the run holds."""
        printer.text(
            f"{self!r}: {self.coverage}, {len(self.failed)} failed, {counted(len(self.events), 'event')}"
        )

    @cached_property
    def videos(self) -> pa.Table:
        return self.table("videos").sort_by("video")

    @cached_property
    def clips(self) -> pa.Table:
        return self._in_order("clips", "frame")

    @cached_property
    def timeline(self) -> pa.Table:
        return self._in_order("timeline", "frame")

    @cached_property
    def events(self) -> pa.Table:
        """The events of all videos, highest first."""
        return self.table("events").sort_by(HIGHEST_FIRST)

    @cached_property
    def segments(self) -> pa.Table:
        return self._in_order("segments", "start_frame")

    @property
    def failed(self) -> dict[str, str]:
        """Why each failed video failed."""
        return self.errors("failed")

    @property
    def pending(self) -> list[str]:
        """The names of the videos that a job has yet to finish."""
        files = self._files(PENDING, None) if self.shards else ()
        return [name for file in files for name in file.read(self.folder)["name"].to_pylist()]

    @property
    def coverage(self) -> Coverage:
        if stored := self.info.get("coverage"):
            return Coverage(stored["known"] - stored["waiting"], stored["known"])
        known = 0 if self.info["finished"] else len(migrations.entries(self.folder))
        return Coverage(len(self.videos), max(known, len(self.videos)))

    @property
    def clips_per_second(self) -> float | None:
        """How fast the run's jobs have probed, once that has been measured."""
        rate = self.info.get("rate", {})
        if not rate.get("seconds"):  # The model's own time stands in, as in a version 1 run.
            timings, counts = self.info.get("timings", {}), self.info.get("counts", {})
            rate = {"clips": counts.get("clips_probed"), "seconds": timings.get("model_seconds")}
        return rate["clips"] / rate["seconds"] if rate["clips"] and rate["seconds"] else None

    def all_events(self, where: Any) -> pa.Table:
        """Return the events that an expression selects, highest first, as if the run held no others.

        Peaks are chosen among all that were found, and not only the run's highest.
        """
        if not self.settings.ranks_peaks or self.info["format_version"] == 1:
            return self.table("events", where).sort_by(HIGHEST_FIRST)
        self._catch_up()
        top, most = SCHEMAS["events"].empty_table(), self.settings.events.max_peaks
        found = (pa.table(batch).filter(where)[:most] for batch in self._batches(PEAKS, None, None))
        return pa.concat_tables([top, *found]).sort_by(HIGHEST_FIRST)[:most]

    def errors(self, status: str) -> dict[str, str]:
        """Return what is wrong with each video that is `failed`, or with each that is `damaged`."""
        rows = self.videos.filter(pc.field("status") == status)
        return dict(zip(rows["video"].to_pylist(), rows["error"].to_pylist(), strict=True))

    def plot(self, video: str | None = None, axes: Any = None) -> Any:
        """Draw a video's timeline, by default the highest-scoring one's, and return matplotlib's axes."""
        scored = self.videos.filter(IS_SCORED).sort_by([("score", "descending")])
        names = scored["video"].to_pylist()
        if len(found := Names(names).find(video) if video else names[:1]) != 1:
            raise InputError(f"name one of the scored videos of {self.folder}: {some(found or names)}")
        ((name, timeline),) = self.each_video("timeline", videos=found)
        return plot_timeline(
            name, timeline, self.table("events", pc.field("video") == name), self.settings, axes
        )

    def warn_if_unfinished(self) -> None:
        if not self.info["finished"]:
            log.warning("%s is not finished: this covers %s.", self.folder, self.coverage)

    def table(self, name: str, where: Any = None) -> pa.Table:
        """Read a table, or just the rows that a `pyarrow.compute` expression selects, in no stated order."""
        self._catch_up()
        batches = (pa.table(batch) for batch in self._batches(name, None, None))
        rows = (table if where is None else table.filter(where) for table in batches)
        return pa.concat_tables([SCHEMAS[name].empty_table(), *rows]).combine_chunks()

    def each_video(
        self, table: str, columns: Sequence[str] | None = None, videos: Collection[str] | None = None
    ) -> Iterator[tuple[str, pa.Table]]:
        """Yield each video's name and its rows of `timeline`, `clips` or `segments`, holding one at a time.

        `columns` and `videos` limit what is read. The videos come in no stated order.
        """
        self._catch_up()
        videos = [videos] if isinstance(videos, str) else videos
        batches = self._batches(table, columns and ["video", *columns], videos)
        pieces = (piece for batch in batches for piece in consecutive_videos(batch))
        for name, group in itertools.groupby(pieces, key=lambda piece: piece[0]):
            yield name, pa.Table.from_batches([rows for _, rows in group])

    def entries(self, videos: Collection[str]) -> dict[str, CatalogEntry]:
        """Return what the catalog has on the named videos. A run that was copied without it gives none."""
        if self.info["format_version"] == 1:
            return {entry.name: entry for entry in migrations.entries(self.folder) if entry.name in videos}
        found: dict[str, CatalogEntry] = {}
        for file in self._files(CATALOG, videos):
            with contextlib.suppress(OSError, DamagedFileError):
                rows = file.read(self.folder).filter(pc.field("name").isin(list(videos)))
                found |= {entry.name: entry for entry in entries_of(rows)}
        return found

    def all_entries(self) -> pa.Table:
        """Return the catalog's entry for every published video, as a table."""
        if self.info["format_version"] == 1:
            return table_of(migrations.entries(self.folder))
        tables = [ENTRY_SCHEMA.empty_table()]
        for file in self._files(CATALOG, None):
            with contextlib.suppress(OSError, DamagedFileError):
                tables.append(file.read(self.folder).select(ENTRY_SCHEMA.names).cast(ENTRY_SCHEMA))
        return pa.concat_tables(tables)

    def _read_manifest(self) -> None:
        file = self.folder / MANIFEST
        self.info = read_manifest(file, "a run", FORMAT_VERSION, ("finished", "settings"))
        self.settings = stored_settings(self.info["settings"], file)
        try:
            old = self.info["format_version"] == 1
            self.shards = [] if old else [Shard.from_json(shard) for shard in self.info["shards"]]
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{file} is damaged: it does not list the run's files") from error

    def _catch_up(self) -> None:
        """Move on to the newest published state if the one that this object saw is no longer kept."""
        newest = (self.folder / MANIFEST).read_json()
        if newest.get("shards") == self.info.get("shards"):
            return
        current = {file for shard in newest["shards"] for file in Shard.from_json(shard).files.values()}
        replaced = (file for shard in self.shards for file in shard.files.values() if file not in current)
        if self.info["format_version"] == 1 or not all(
            file.published(self.folder).exists() or file.spare(self.folder).exists() for file in replaced
        ):
            for name in SCHEMAS:
                vars(self).pop(name, None)
            self._read_manifest()

    def _in_order(self, name: str, column: str) -> pa.Table:
        """Read a whole table, ordered by video and within each by a column."""
        videos = sorted(self.each_video(name), key=lambda video: video[0])
        in_order = (rows.sort_by(column) for _, rows in videos)
        return pa.concat_tables([SCHEMAS[name].empty_table(), *in_order]).combine_chunks()

    def _batches(
        self, table: str, columns: Sequence[str] | None, videos: Collection[str] | None
    ) -> Iterator[pa.RecordBatch]:
        wanted = None if videos is None else pa.array(videos, pa.string())
        for file in self._files(table, videos):
            with self._reading(file):
                for batch in file.open(self.folder).iter_batches(BATCH_ROWS, columns=columns):
                    if table == "events" and self.info["format_version"] == 1:
                        batch = self._with_ids(batch)
                    if table in ("events", "videos") and columns is None:
                        batch = with_new_columns(batch, table)
                    yield batch if wanted is None else batch.filter(pc.is_in(batch["video"], wanted))

    def _files(self, table: str, videos: Collection[str] | None) -> Iterator[TableFile]:
        """Yield the files of a table, but for those that are known to hold none of `videos`."""
        if self.info["format_version"] == 1:
            yield from self._version_1_files(table, videos)
        wanted = None if videos is None else pa.array(videos, pa.string())
        for shard in (shard for shard in self.shards if table in shard.files):
            if wanted is not None and "videos" in shard.files:
                fewer, more = sorted((wanted, self._names(shard.files["videos"])), key=len)
                if not pc.any(pc.is_in(more, fewer)).as_py():
                    continue
            yield shard.files[table]

    def _names(self, videos: TableFile) -> pa.Array:
        if videos not in self._names_in:
            with self._reading(videos):
                self._names_in[videos] = videos.open(self.folder).read(["video"])["video"].combine_chunks()
        return self._names_in[videos]

    def _version_1_files(self, table: str, videos: Collection[str] | None) -> list[TableFile]:
        if table != "clips":
            file = TableFile(table, migrations.TABLE_FILE)
            needed = self.info["finished"] and table != "segments"
            return [file] if needed or file.published(self.folder).exists() else []
        keys = {entry.key for entry in self.entries(videos).values()} if videos else set()
        return [
            TableFile(table, file.name)
            for key, outputs in migrations.clip_outputs(self.folder).items()
            for file in outputs.values()
            if not keys or key in keys
        ]

    def _with_ids(self, events: pa.RecordBatch) -> pa.RecordBatch:
        """Give a version 1 run's events the columns that it did not store."""
        places = zip(events["video"].to_pylist(), events["start"].to_pylist(), strict=True)
        durations = self.videos["duration"].take(pc.index_in(events["video"], self.videos["video"]))
        ids = pa.array([event_id(video, "", start) for video, start in places], pa.string())
        reach_the_end = pc.greater_equal(events["end"], durations.combine_chunks())
        return events.append_column("id", ids).append_column("open", reach_the_end)

    @contextlib.contextmanager
    def _reading(self, file: TableFile) -> Iterator[None]:
        """Turn an error in reading a table's file into a message that says what to do."""
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"cannot read {file.published(self.folder)}: {first_line(error).rstrip('.')}. "
                "If it is damaged, running the run's probe command again rebuilds it."
            ) from error
