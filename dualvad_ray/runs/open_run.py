"""A run folder that one job holds: its catalog, checked against the job's settings, and its manifest."""

import functools
import logging
import platform
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.metadata import version
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray import __version__
from dualvad_ray.cameras.layouts import origin_of
from dualvad_ray.cameras.recordings import SLACK_SECONDS, TimedFile
from dualvad_ray.config.stored import warn_of_unknown_settings
from dualvad_ray.errors import InputError
from dualvad_ray.pipeline.failures import FAILURE, Failure
from dualvad_ray.pipeline.pipeline import Pipeline
from dualvad_ray.pipeline.stage import VideoWork
from dualvad_ray.runs import settings_check
from dualvad_ray.runs.reading_rules import read_differently
from dualvad_ray.runs.registration import Registration
from dualvad_ray.runs.writer import Publisher
from dualvad_ray.scan.camera_heads import Heads, read_heads
from dualvad_ray.scoring.methods import method_for
from dualvad_ray.scoring.work import work_of
from dualvad_ray.storage import Location, short_hash
from dualvad_ray.store import migrations
from dualvad_ray.store.catalog import Catalog
from dualvad_ray.store.entries import CatalogEntry, entries_of
from dualvad_ray.store.event_ids import EarlierEvents
from dualvad_ray.store.lock import Claim
from dualvad_ray.store.outputs import WORK, FolderStore
from dualvad_ray.store.run import Run
from dualvad_ray.store.shards import damaged_files
from dualvad_ray.store.tables import SCHEMAS, by_video
from dualvad_ray.threads import for_each
from dualvad_ray.vlm.weights import pinned_to

log = logging.getLogger(__name__)

T = TypeVar("T")

PACKAGES = ("av", "numpy", "pyarrow", "ray", "torch", "transformers")
GONE = "the file was removed before it had been scored"


@functools.cache
def _versions() -> dict[str, str]:
    ours = {"dualvad-ray": __version__, "python": platform.python_version()}
    return ours | {package: version(package) for package in PACKAGES}


class OpenRun:
    """A new or existing run, ready to be added to. Readers see none of it until `commit`."""

    def __init__(
        self, folder: Location, pipeline: Pipeline, claim: Claim, catalog: Catalog | None = None
    ) -> None:
        """With `catalog`, the run is opened as it was stored, and its weights need not be at hand."""
        self.folder, self._opened, self.catalog = folder, time.monotonic(), catalog or Catalog(folder)
        pipeline = settings_check.continuing(self.catalog, pipeline)
        self.settings, self.method = pipeline.settings, method_for(pipeline.settings)
        stored = self.catalog.stored.info if self.catalog.stored else {}
        self.publisher = Publisher(self.catalog, self.settings, claim)
        self.identities: dict[str, str] = stored.get("identities", {})
        read_again = read_differently(self.catalog, self.settings)
        if catalog is None:
            settings_check.stale_stages(self.catalog, pipeline)  # Refuse before the hub is asked.
            self.identities = settings_check.identities_for(self.catalog, self.settings)
            if stale := settings_check.stale_stages(self.catalog, pipeline, self.identities):
                settings_check.discard_outputs(folder, stale)
                for shard in list(self.catalog.rows):  # They hold only failed videos.
                    self.publisher.withdraw(shard)
        warn_of_unknown_settings(stored.get("settings", {}), folder)
        self.pipeline = pipeline.with_settings(pinned_to(self.settings, self.identities))
        self.skipped_files = stored.get("counts", {}).get("skipped_files", 0)
        self.details: dict[str, Any] = {name: stored[name] for name in ("rate", "heads") if name in stored}
        self.heads: Heads = {}
        if catalog is not None:  # Settings of another release stay as they are.
            self.details["settings"] = stored["settings"]
        self._earlier_seconds = stored.get("timings", {}).get("wall_seconds", 0)
        self._released: set[str] = set()
        self._delete_work(stored.get("unused_work", ()))  # The last job may have been killed while at it.
        if self.catalog.is_version_1:
            self._upgrade()
        self._withdraw_damaged_shards()
        if stored.get("video_columns") != SCHEMAS["videos"].names:
            # Other tools read a table's files as one, so the old ones get the new columns too.
            self.publisher.revise(dict(self.catalog.published))
        self.apply(Registration(changed=read_again))

    def work(self, video: CatalogEntry) -> VideoWork:
        return work_of(self.folder, video, self.method)

    def as_published(self) -> Run:
        """Return the last commit for reading, without the shards that are set aside."""
        run = Run(self.folder)
        run.shards = [self.catalog.overall, *self.catalog.rows]
        return run

    def each(self, read: Callable[[CatalogEntry], T], videos: Iterable[CatalogEntry]) -> Iterator[T]:
        """Read something from the run for each video, in order."""
        return for_each(read, videos, parallel=bool(self.folder.scheme))

    def apply(self, registration: Registration) -> None:
        """Relabel the videos that have moved, and make those with new content wait."""
        catalog, relabelled = self.catalog, {}
        self.remove(registration.overwritten)
        for entry in registration.changed:
            published = catalog.published.get(entry.video_id)
            pending = catalog.pending.get(entry.video_id)
            if pending and pending != published:  # Otherwise it only waits to be published anew.
                self.release([catalog.pending.pop(entry.video_id)])
            if published and published.key == entry.key:
                relabelled[entry.video_id] = entry._replace(joined=published.joined, place=published.place)
                continue
            catalog.pending[entry.video_id] = entry
            if published and (published.name, published.uri) != (entry.name, entry.uri):
                relabelled[entry.video_id] = published._replace(name=entry.name, uri=entry.uri)

        def origin(video: CatalogEntry) -> tuple[str | None, float | None]:
            return origin_of(video.uri, self.settings.cameras, video.stream)[:2]

        retimed = [
            video for name, video in relabelled.items() if origin(video) != origin(catalog.published[name])
        ]
        self.renew_neighbours([video.video_id for video in retimed])
        renewed = [name for name in relabelled if catalog.pending.get(name) == catalog.published[name]]
        catalog.pending |= {name: relabelled[name] for name in renewed}
        self.publisher.revise(relabelled)
        self.publisher.renew(video.video_id for video in retimed)

    def take_up_heads(self) -> None:
        """Read the heads from verdicts, and have each camera whose head has changed published anew."""
        self.heads, before = read_heads(self.folder, self.settings), self.details.get("heads", {})
        now = {camera: short_hash(head) for camera, head in self.heads.items()}
        if changed := [
            camera for camera in now.keys() | before.keys() if now.get(camera) != before.get(camera)
        ]:
            self.require_work_folder()
            rows = self.catalog.all_rows()
            of_those_cameras = pc.is_in(rows["camera"].fill_null(""), pa.array(changed))
            self.publisher.renew(rows.filter(of_those_cameras)["video_id"].to_pylist())
            self.details["heads"] = now

    def renew_neighbours(self, video_ids: Sequence[str]) -> None:
        """Have the files beside these published videos in their recordings published anew."""
        known = [name for name in video_ids if name in self.catalog.published]
        if self.settings.cameras.join and known:
            timetable = self.catalog.timetable(self.settings)
            for row in timetable.files.filter(pc.field("name").isin(known)).to_pylist():
                file = TimedFile(**row)
                near = timetable.between(file.camera, file.start - SLACK_SECONDS, file.end + SLACK_SECONDS)
                self.publisher.renew(other.name for other in near if other.name != file.name)

    def retry(self, videos: Sequence[CatalogEntry]) -> None:
        """Forget that any of these videos has failed. Its row stays until there is a new one."""
        failed = self.catalog.failed()
        again = [v for v in videos if v.video_id in failed or v.video_id in self.catalog.pending]
        list(self.each(lambda video: FolderStore(self.folder, video.key).delete(FAILURE.name), again))
        self.catalog.pending |= {video.video_id: video for video in again}

    def give_up(self, video: CatalogEntry) -> list[CatalogEntry]:
        """Fail a pending video whose file is gone, until it returns. Give the entry to publish."""
        if video.video_id in self.catalog.published:
            del self.catalog.pending[video.video_id]
            return []
        gone = video._replace(size=-1, content="", key=short_hash("gone", video.video_id), joined="", place=0)
        FolderStore(self.folder, gone.key).write(FAILURE, Failure(GONE))
        self.catalog.pending[video.video_id] = gone
        return [gone]

    def remove(self, videos: Sequence[CatalogEntry]) -> None:
        """Take videos out of the run, with the work that no other video shares."""
        names = [video.video_id for video in videos]
        self.release(videos)
        for name in names:
            self.release_published(name)
        self.renew_neighbours(names)
        self.publisher.revise(dict.fromkeys(names))
        for name in names:
            self.catalog.pending.pop(name, None)

    def release(self, videos: Iterable[CatalogEntry]) -> None:
        """Have these entries' work deleted after the next commit, unless a video still uses it."""
        self._released.update(key for video in videos for key in (video.key, video.joined))

    def release_published(self, video_id: str) -> None:
        """Release the work behind a video's published rows, and any that a failure had left in place."""
        if published := self.catalog.published.get(video_id):
            self.release([published])
            if earlier := self.catalog.before_failing(video_id):
                self._released.add(earlier.key)

    def require_work_folder(self) -> None:
        if not (self.folder / WORK).exists():
            raise InputError(
                f"{self.folder} has no {WORK} folder, so it can be read but its tables cannot be rebuilt: "
                "restore that folder or use a new --out"
            )

    def commit(self) -> None:
        """Publish all changes, with the run's totals, and then delete the work that no video uses."""
        total, unused = self.catalog.totals(), self._unused_keys()
        self.publisher.commit(
            {
                "model_revision": self.identities.get("model.name"),
                "identities": self.identities,
                "versions": _versions(),
                "timings": {
                    "wall_seconds": self._earlier_seconds + time.monotonic() - self._opened,
                    "model_seconds": total["model_seconds"],
                },
                "counts": {
                    "videos": total["videos"],
                    "failed": total["failed"],
                    "skipped_files": self.skipped_files,
                    "frames_encoded": total["frames_encoded"],
                    "clips_probed": total["clips"],
                },
                "answer_mass": total["answer_mass"] / total["clips"] if total["clips"] else None,
                "unused_work": sorted(unused),
                **self.details,
            }
        )
        self._released.clear()
        self._delete_work(unused)

    def _unused_keys(self) -> set[str]:
        """Return the keys of the released work that no video uses."""
        if not self._released:
            return set()
        self.catalog.reload(self._released)
        videos = (*self.catalog.published.values(), *self.catalog.pending.values())
        return self._released - {""} - {key for video in videos for key in (video.key, video.joined)}

    def _delete_work(self, keys: Iterable[str]) -> None:
        for key in filter(str.isalnum, keys):  # No edit of the manifest can make this leave the work folder.
            FolderStore(self.folder, key).folder.delete()

    def _upgrade(self) -> None:
        """Copy a version 1 run's likelihoods to its work. Until the first commit it is still at version 1."""
        assert self.catalog.stored is not None
        run, clip_outputs = self.catalog.stored, migrations.clip_outputs(self.folder)
        if clip_outputs:
            self.require_work_folder()
            log.info("Bringing %s to format version 2. No clip is scored again.", self.folder)

        def copy(video: CatalogEntry) -> None:
            store = FolderStore(self.folder, video.key)
            for name, file in clip_outputs.get(video.key, {}).items():
                store.save(name, file.read())
            (store.folder / "features").delete()

        videos = list(self.catalog.pending.values())
        list(self.each(copy, videos))
        try:
            durations = dict(
                zip(run.videos["video"].to_pylist(), run.videos["duration"].to_pylist(), strict=True)
            )
            events = by_video(run.events)
        except InputError:
            log.warning("A table of %s is damaged, so it is rebuilt from the stored work.", self.folder)
            return
        for video in (video for video in videos if video.name in events):
            earlier = EarlierEvents(video.key, durations[video.name], events[video.name].to_pylist)
            self.publisher.earlier_events[video.video_id] = earlier

    def _withdraw_damaged_shards(self) -> None:
        catalog = self.catalog
        for shard, file in damaged_files(self.folder, [catalog.overall, *catalog.rows]).items():
            if shard is catalog.overall:
                log.warning("%s is damaged, so it is rebuilt.", file.published(self.folder))
                self.publisher.renew_overall_files()
            elif shard not in catalog.unreadable:
                self.publisher.withdraw(shard, damaged=str(file.published(self.folder)))
        for shard in catalog.unreadable:
            self.publisher.renew_overall_files()
            if shard in catalog.rows:  # This writes the entries that stand in for its catalog file.
                self.publisher.revise({entry.video_id: entry for entry in entries_of(catalog.rows[shard])})
