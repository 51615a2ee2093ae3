"""Read a stored run, as it was last published."""

import itertools
import logging
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.config import Settings
from dualvad_ray.config.stored import check_stored_settings, stored_settings
from dualvad_ray.config.versions import scoring_version
from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location, Where
from dualvad_ray.store.entries import CatalogEntry, entries_of
from dualvad_ray.store.migrations import open_tables
from dualvad_ray.store.run_manifest import MANIFEST, published_shards, read_run_manifest
from dualvad_ray.store.shards import PEAKS, Shard
from dualvad_ray.store.tables import HIGHEST_FIRST, SCHEMAS, consecutive_videos, scored_rows
from dualvad_ray.timeline.plots import plot_timeline
from dualvad_ray.video.names import Names
from dualvad_ray.wording import counted, some

log = logging.getLogger(__name__)


class Coverage(NamedTuple):
    """How many of a run's videos its published tables are up to date for."""

    done: int
    known: int

    def __str__(self) -> str:
        return f"{self.done} of {counted(self.known, 'video')}"


class Run:
    """The published tables of a run folder, as they were when this object was made."""

    def __init__(self, folder: Where, *, _stand_in: Settings | None = None) -> None:
        """Only a job gives `_stand_in`: the settings to read the run by if its own are lost."""
        self.folder, self._stand_in = Location.of(folder), _stand_in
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
        return [] if self.info["finished"] else [entry.name for entry in self.tables.pending()]

    @property
    def coverage(self) -> Coverage:
        counts = self.info["coverage"]
        return Coverage(counts["known"] - counts["waiting"], counts["known"])

    @property
    def clips_per_second(self) -> float | None:
        """How fast the run's jobs have probed, once that has been measured."""
        rate = self.info.get("rate", {})
        if not rate.get("seconds"):  # The model's own time stands in.
            timings, counts = self.info.get("timings", {}), self.info.get("counts", {})
            rate = {"clips": counts.get("clips_probed"), "seconds": timings.get("model_seconds")}
        return rate["clips"] / rate["seconds"] if rate["clips"] and rate["seconds"] else None

    def all_events(self, where: Any) -> pa.Table:
        """Return the events that an expression selects, highest first, as if the run held no others.

        Peaks are chosen among all that were found, and not only the run's highest.
        """
        if not self.settings.ranks_peaks or not self.tables.lists_all_peaks:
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
        scored = scored_rows(self.videos).sort_by([("score", "descending")])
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

    def require_valid_settings(self) -> None:
        """Refuse to go on with defaults in the place of stored values, before anything is written."""
        check_stored_settings(self.info["settings"], self.folder / MANIFEST)

    def scored_by_this_release(self) -> pa.Table:
        """Return the rows of the scored videos, but for those that another version of the scoring made."""
        return scored_rows(self.videos).filter(pc.field("scoring_version") == scoring_version(self.settings))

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
        return {entry.name: entry for entry in entries_of(self.tables.entries(videos))}

    def _read_manifest(self) -> None:
        file = self.folder / MANIFEST
        self.info = read_run_manifest(self.folder, self._stand_in)
        self.settings = stored_settings(self.info["settings"], file)
        try:
            self.tables = open_tables(self.folder, self.info, self.settings)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{file} is damaged: it does not list the run's files") from error

    def _catch_up(self) -> None:
        """Move on to the newest published state if the one that this object saw is no longer kept."""
        if (newest := published_shards(self.folder)) == self.info["shards"]:
            return
        current = {file for shard in newest for file in Shard.from_json(shard).files.values()}
        replaced = (
            file for shard in self.tables.shards for file in shard.files.values() if file not in current
        )
        if not self.tables.shards or not all(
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
        for file in self.tables.files(table, videos):
            with self.tables.reading(file):
                for batch in self.tables.batches(file, columns):
                    yield batch if wanted is None else batch.filter(pc.is_in(batch["video"], wanted))
