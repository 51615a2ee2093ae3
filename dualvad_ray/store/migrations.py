"""Upgrade what earlier releases stored, so that the rest of the package sees only today's format.

An old run is read as it is, through the classes here. The first job on it writes its tables anew.
"""

import contextlib
import itertools
import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.cameras.layouts import origin_of
from dualvad_ray.cameras.names import UNKNOWN_FOLD, CameraNames, own_name
from dualvad_ray.cameras.sites import camera_path, path_at
from dualvad_ray.config import Settings
from dualvad_ray.errors import DamagedFileError
from dualvad_ray.storage import Location, short_hash
from dualvad_ray.store.entries import CatalogEntry, table_of
from dualvad_ray.store.event_ids import EarlierEvents
from dualvad_ray.store.outputs import WORK, FolderStore, require_work_folder
from dualvad_ray.store.published import PublishedTables, only_named
from dualvad_ray.store.shards import (
    CATALOG,
    PEAKS,
    PENDING,
    TABLES,
    Shard,
    TableFile,
    current_columns,
    schema_of,
)
from dualvad_ray.store.tables import SCHEMAS, by_video, event_id
from dualvad_ray.threads import for_each

RUN_VERSION = 3
# Old rows are null in a column that came later, and old work had a later setting's default, but for these.
COLUMNS_BEFORE_THEY_EXISTED = {"scoring_version": 1, "fold": UNKNOWN_FOLD}
SETTINGS_BEFORE_THEY_EXISTED = {"model": {"max_pixels": None}}
UNKNOWN_HEAD = "unknown"
VERSION_1_TABLE = "part-0.parquet"
VERSION_1_CLIPS = re.compile(r"([0-9a-f]{20})-(coarse-)?(\d+)\.parquet")
log = logging.getLogger(__name__)


def with_later_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Complete the settings of any stored work with the values that it had before they were settings.

    The fields of a teacher's requests, which may hold a key, are no longer kept.
    """
    if isinstance(teacher := stored.get("teacher"), dict) and teacher.get("fields"):
        stored = stored | {"teacher": teacher | {"fields": {}}}
    sections = {name: stored.get(name, {}) for name in SETTINGS_BEFORE_THEY_EXISTED}
    return stored | {
        name: SETTINGS_BEFORE_THEY_EXISTED[name] | own
        for name, own in sections.items()
        if isinstance(own, dict)
    }


def open_tables(folder: Location, manifest: dict[str, Any], settings: Settings) -> PublishedTables:
    """Return a reader that gives a run's tables as this release would have written them."""
    if (version := manifest["format_version"]) < RUN_VERSION:
        manifest["scoring_version"] = 1
        return (Version1Tables if version == 1 else Version2Tables)(folder, manifest, settings)
    kind = PublishedTables if manifest["columns"] == current_columns() else TablesWithFewerColumns
    return kind(folder, manifest, settings)


class TablesWithFewerColumns(PublishedTables):
    """The tables of a run that was written before some of their columns existed."""

    is_outdated = True

    def read(self, file: TableFile) -> pa.Table:
        return self.upgraded(super().read(file), file)

    def batches(self, file: TableFile, columns: Sequence[str] | None) -> Iterator[pa.RecordBatch]:
        if not self.is_changed(file):
            yield from super().batches(file, columns)
            return
        for batch in super().batches(file, None):
            rows = self.upgraded(pa.table(batch), file)
            yield from (rows.select(columns) if columns else rows).to_batches()

    def is_changed(self, file: TableFile) -> bool:
        columns = schema_of(file.table).names
        with contextlib.suppress(OSError, pa.ArrowException):  # Reading it says what is wrong.
            return "camera" in columns or file.open(self.folder).schema_arrow.names != columns
        return True

    def upgraded(self, rows: pa.Table, file: TableFile) -> pa.Table:
        """Give some rows of a file today's columns, in today's order."""
        schema = schema_of(file.table)
        if file.table == "timeline" and "video_frames" not in rows.column_names:
            places = pc.index_in(rows["video"], self._lengths["video"])
            rows = rows.append_column("video_frames", self._lengths["frames"].take(places))
        columns = [
            rows[name]
            if name in rows.column_names
            else pa.repeat(pa.scalar(COLUMNS_BEFORE_THEY_EXISTED.get(name), kind), len(rows))
            for name, kind in zip(schema.names, schema.types, strict=True)
        ]
        return pa.table(columns, schema=schema)

    @cached_property
    def _lengths(self) -> pa.Table:
        """The frames of each video. This is first read while the run's files are all still as they were."""
        tables = [SCHEMAS["videos"].empty_table().select(["video", "frames"])]
        for file in self.files("videos"):
            with contextlib.suppress(DamagedFileError):  # A job makes those rows again.
                tables.append(file.read(self.folder).select(["video", "frames"]))
        return pa.concat_tables(tables).combine_chunks()


class Version2Tables(TablesWithFewerColumns):
    """Cameras had no sites, and the manifest said for each camera, not each video, which head it had."""

    @cached_property
    def cameras(self) -> CameraNames:
        names = CameraNames(self.settings.cameras)
        names.add(self._paths.values())
        return names

    def upgraded(self, rows: pa.Table, file: TableFile) -> pa.Table:
        if file.table == CATALOG and "head" not in rows.column_names:
            rows = rows.append_column("head", self._heads(rows["camera"].fill_null("")))
        if "camera" in rows.column_names and self._renamed and file in self._own_files:
            names = rows["name" if file.table == CATALOG else "video"].to_pylist()
            cameras = map(self._renamed.get, names, rows["camera"].to_pylist())
            rows = rows.set_column(
                rows.column_names.index("camera"), "camera", pa.array(cameras, pa.string())
            )
        return super().upgraded(rows, file)

    def _heads(self, cameras: pa.ChunkedArray) -> pa.Array:
        """`watch` applied heads without recording that, so the rows of a watched run may include any."""
        if (self.folder / "watch.json").exists() and (self.folder / "verdicts").exists():
            return pa.repeat(UNKNOWN_HEAD, len(cameras))
        return pa.array(map(self.manifest.get("heads", {}).get, cameras.to_pylist()), pa.string())

    @cached_property
    def _own_files(self) -> set[TableFile]:
        return {file for shard in self.manifest["shards"] for file in Shard.from_json(shard).files.values()}

    @cached_property
    def _videos_with_cameras(self) -> list[tuple[str, str, str]]:
        """The name, the address and the stored camera of each."""
        found: list[tuple[str, str, str]] = []
        for file in (file for file in self._own_files if file.table == "videos"):
            with contextlib.suppress(DamagedFileError):  # A job makes those rows again.
                rows = file.read(self.folder).select(["video", "uri", "camera"]).drop_null()
                found += zip(*(column.to_pylist() for column in rows.columns), strict=True)
        return found

    @cached_property
    def _paths(self) -> dict[tuple[str, str], str | None]:
        """The path of each stored camera, by the folder of its files. Reading every address would be slow."""
        examples = {(uri.rpartition("/")[0], camera): uri for _, uri, camera in self._videos_with_cameras}
        return {place: camera_path(uri, self.settings.cameras) for place, uri in examples.items()}

    @cached_property
    def _renamed(self) -> dict[str, str]:
        """The camera of each video whose camera's name is also that of one at another site."""
        sites = {
            folder_and_camera: site
            for folder_and_camera, path in self._paths.items()
            if path and (site := self.cameras.named(path).rpartition("/")[0])
        }
        return {
            name: f"{sites[place]}/{own_name(camera)}"
            for name, uri, camera in (self._videos_with_cameras if sites else ())
            if (place := (uri.rpartition("/")[0], camera)) in sites
        }


class Version1Tables(TablesWithFewerColumns):
    """Each table was one file, but for `clips/`, which held the stages' outputs. There was no catalog."""

    lists_all_peaks = False
    catalog_folder = WORK

    def __init__(self, folder: Location, manifest: dict[str, Any], settings: Settings) -> None:
        manifest |= {"shards": [], "cameras": {}}
        super().__init__(folder, manifest, settings)
        try:
            scored = len(self._durations)
        except DamagedFileError:  # Whoever reads that table is told so.
            scored = 0
        known = scored if manifest["finished"] else max(len(self.pending()), scored)
        manifest["coverage"] = {"known": known, "waiting": known - scored}

    @property
    def steps(self) -> int:
        return sum(file.open(self.folder).metadata.num_rows for file in self.files("timeline"))

    def files(self, table: str, videos: Collection[str] | None = None) -> Iterator[TableFile]:
        if table == "clips":
            keys = set(self.entries(videos)["key"].to_pylist()) if videos else set()
            for key, outputs in self.outputs_elsewhere().items():
                if not keys or key in keys:
                    yield from (TableFile(table, file.name) for file in outputs.values())
        elif table in SCHEMAS:
            file = TableFile(table, VERSION_1_TABLE)
            if (self.manifest["finished"] and table != "segments") or file.published(self.folder).exists():
                yield file

    def upgraded(self, rows: pa.Table, file: TableFile) -> pa.Table:
        if file.table == "events" and "id" not in rows.column_names:
            events = rows.select(["video", "start", "end"]).to_pylist()
            ids = pa.array([event_id(event["video"], "", event["start"]) for event in events], pa.string())
            reach_the_end = pa.array([e["end"] >= self._durations[e["video"]] for e in events], pa.bool_())
            rows = rows.append_column("id", ids).append_column("open", reach_the_end)
        return super().upgraded(rows, file)

    def entries(self, videos: Collection[str] | None = None) -> pa.Table:
        return only_named(table_of(self.pending()), videos)

    def pending(self) -> list[CatalogEntry]:
        """Every video needs to be published in today's form, from its stored work."""
        return version_1_entries(self.folder)

    def outputs_elsewhere(self) -> dict[str, dict[str, Location]]:
        outputs: dict[str, dict[str, Location]] = defaultdict(dict)
        for name in (self.folder / "clips").files():
            if found := VERSION_1_CLIPS.fullmatch(name):
                key, coarse, unit = found.groups()
                outputs[key][f"{coarse or 'clips-'}{unit}.parquet"] = self.folder / "clips" / name
        return dict(outputs)

    def take_over(self) -> dict[str, EarlierEvents]:
        """Copy the likelihoods to the work folder, and return each video's events, which keep their ids."""
        videos, outputs = self.pending(), self.outputs_elsewhere()

        def copy(video: CatalogEntry) -> None:
            store = FolderStore(self.folder, video.key)
            for name, file in outputs.get(video.key, {}).items():
                store.save(name, file.read())
            (store.folder / "features").delete()

        if outputs:
            require_work_folder(self.folder)
            log.info("Bringing %s to format version %d. No clip is scored again.", self.folder, RUN_VERSION)
        list(for_each(copy, videos, parallel=bool(self.folder.scheme)))
        try:
            events = {
                name: rows
                for file in self.files("events")
                for name, rows in by_video(self.read(file)).items()
            }
        except DamagedFileError:
            log.warning("A table of %s is damaged, so it is rebuilt from the stored work.", self.folder)
            return {}
        return {
            video.video_id: EarlierEvents(
                video.key, self._durations[video.name], events[video.name].to_pylist
            )
            for video in videos
            if video.name in events
        }

    @cached_property
    def _durations(self) -> dict[str, float]:
        tables = (file.read(self.folder) for file in self.files("videos"))
        return {row["video"]: row["duration"] for rows in tables for row in rows.to_pylist()}


def version_1_entries(run: Location) -> list[CatalogEntry]:
    """Return the videos that the run knew at version 1, whose keys come from name, size and date."""
    file = run / WORK / "videos.json"
    return [
        CatalogEntry(name, uri, size, modified, "", short_hash(name, size, modified), name)
        for name, uri, size, modified in (file.read_json() if file.exists() else ())
    ]


def unpublished_events(tables: PublishedTables) -> dict[str, EarlierEvents]:
    """Ready a run for its first job in this release. Return the events that no shard holds yet."""
    return tables.take_over() if isinstance(tables, Version1Tables) else {}


def is_left_over(table_file: str) -> bool:
    """Say whether a file in a table's folder belongs to an older format, and has been copied elsewhere."""
    return bool(VERSION_1_CLIPS.fullmatch(table_file))


def camera_of_verdict(cameras: CameraNames, camera: str, video: str) -> str | None:
    """Find the camera of a verdict that was stored without its site, by the site in its video's name."""
    origin = origin_of(f"/{video}", cameras.settings)
    found = cameras.ending_in(path_at(origin.folder, camera, origin.year).lstrip("/"))
    return found.pop() if len(found) == 1 else None


def upgrade_watch_state(state: dict[str, Any], cameras: CameraNames) -> dict[str, Any]:
    """Name the cameras in version 1 of `watch.json` as the run does now. It had no sites in their names."""
    if state.get("format_version") != 1:
        return state

    def names_now(camera: str) -> list[str]:
        return sorted(cameras.ending_in(camera)) or [camera]

    silent = state.get("silent", {})  # The scan's own key was empty, as it still is.
    last_seen = max((incident["last_seen"] for incident in state.get("alerted", ())), default=0)
    for incident in state.get("alerted", ()):
        incident["grown_at"] = last_seen  # The next job keeps the footage of those that grew last.
        site, _, camera = incident["track"].rpartition("/")
        incident["track"] = cameras.by_path.get(path_at(site, camera), incident["track"])
    return state | {
        "format_version": 2,
        "cameras": {
            folder: [
                name for camera in known for name in names_now(camera) if _lies_in(name, folder, cameras)
            ]
            for folder, known in state.get("cameras", {}).items()
        },
        "outages": {
            name: {"type": "silence", "subject": name, "camera": name}
            if name
            else {"type": "stop", "subject": "the scan"}
            for camera in silent
            for name in (names_now(camera) if camera else [""])
        },
        "last_alert": max(
            [*silent.values(), *(each["alert"] for each in state.get("alerted", ()))], default=""
        ),
    }


def _lies_in(camera: str, folder: str, cameras: CameraNames) -> bool:
    paths = [path for path, name in cameras.by_path.items() if name == camera]
    return "/" not in camera or any(f"{path}/".startswith(path_at(folder, "")) for path in paths)


def layout_without_manifest(folder: Location) -> dict[str, Any]:
    """List a run's files as its manifest would, which had no copy before version 3."""
    files = {
        table: [
            TableFile(table, name, info.size)
            for name, info in (folder / table).files().items()
            if name.startswith("part-")
        ]
        for table in TABLES
    }
    if not (files[CATALOG] or files[PENDING]):
        return {"format_version": 1, "finished": False}
    overall = Shard({file.table: file for file in files[PENDING]})
    if files[PEAKS]:  # The highest of all peaks belong to the whole run.
        overall.files |= {file.table: file for file in files.pop("events")}
    shards, shard_of = [overall], dict[str, Shard]()  # by the names of its videos and of its files
    for file in itertools.chain(
        files.pop(CATALOG), *(own for table, own in files.items() if table != PENDING)
    ):
        with contextlib.suppress(DamagedFileError):  # The job finds those videos in their sources again.
            rows = file.read(folder)
            if file.table == CATALOG:
                shards.append(Shard({CATALOG: file}))
                shard_of |= dict.fromkeys([file.name, *rows["name"].to_pylist()], shards[-1])
            elif shard := shard_of.get(rows["video"][0].as_py() if rows else file.name):
                shard.add(file, rows)
    known, waiting = (
        sum(shard.videos for shard in shards),
        sum(len(file.read(folder)) for file in files[PENDING]),
    )
    return {
        "format_version": 2,
        "finished": not waiting,
        "coverage": {"known": known + waiting, "waiting": waiting},
        "shards": [shard.to_json() for shard in shards],
    }
