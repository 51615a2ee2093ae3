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
from dualvad_ray.cameras.recordings import SLACK_SECONDS
from dualvad_ray.config.stored import warn_of_unknown_settings
from dualvad_ray.config.versions import scoring_version
from dualvad_ray.pipeline.failures import FAILURE, Failure
from dualvad_ray.pipeline.pipeline import Pipeline
from dualvad_ray.pipeline.stage import VideoWork
from dualvad_ray.runs import settings_check
from dualvad_ray.runs.camera_settings import read_differently
from dualvad_ray.runs.clock_change import published_with_folds
from dualvad_ray.runs.registration import Registration, name_cameras, with_new_work
from dualvad_ray.scan.baseline import Baseline
from dualvad_ray.scan.camera_heads import Heads, read_heads
from dualvad_ray.scan.score import score_steps
from dualvad_ray.scoring.methods import method_for
from dualvad_ray.scoring.work import work_of
from dualvad_ray.storage import Location, short_hash
from dualvad_ray.store.catalog import Catalog
from dualvad_ray.store.entries import CatalogEntry, entries_of
from dualvad_ray.store.lock import Claim
from dualvad_ray.store.outputs import FolderStore
from dualvad_ray.store.shards import damaged_files
from dualvad_ray.store.writer import RunWriter
from dualvad_ray.threads import for_each
from dualvad_ray.vlm.weights import pinned_to

log = logging.getLogger(__name__)

T = TypeVar("T")

PACKAGES = ("av", "numpy", "pyarrow", "ray", "torch", "transformers")
CACHED_BASELINES = 256
GONE = "the file was removed before it had been scored"


@functools.cache
def _versions() -> dict[str, str]:
    ours = {"dualvad-ray": __version__, "python": platform.python_version()}
    return ours | {package: version(package) for package in PACKAGES}


class OpenRun:
    """A new or existing run, ready to be added to. Readers see none of it until `commit`."""

    def __init__(self, folder: Location, pipeline: Pipeline, claim: Claim, as_stored: bool = False) -> None:
        """With `as_stored`, the pipeline has the run's own settings, and its weights need not be at hand."""
        folder = claim.guarding(folder)
        self.folder, self._opened = folder, time.monotonic()
        self.settings, self.method = pipeline.settings, method_for(pipeline.settings)
        self.catalog = Catalog(folder, self.settings)
        self.writer = RunWriter(self.catalog, self.settings, claim)
        stored = self.catalog.stored.info if self.catalog.stored else {}
        self.has_lost_settings = stored.get("has_lost_settings", False)
        self.identities: dict[str, str] = stored.get("identities", {})
        self.skipped_files = stored.get("counts", {}).get("skipped_files", 0)
        kept = ("rate", "settings", "scoring_version") if as_stored else ("rate",)
        self.details: dict[str, Any] = {name: stored[name] for name in kept if name in stored}
        self.heads: Heads = {}
        self._stamps: dict[str, str | None] = {}
        self._earlier_seconds = stored.get("timings", {}).get("wall_seconds", 0)
        self._released: set[str] = set()
        # Files that come late may all follow one long video, which takes seconds to score.
        self.baseline_after = functools.lru_cache(CACHED_BASELINES)(self._baseline_after)
        read_again = read_differently(self.catalog, self.settings)
        if not as_stored:
            self._take_new_settings(pipeline)
        warn_of_unknown_settings(stored.get("settings", {}), folder)
        self.pipeline = pipeline.with_settings(pinned_to(self.settings, self.identities))
        # The last job may have been killed while it deleted these.
        self._delete_work(self.catalog.unused(set(stored.get("unused_work", ()))))
        self._withdraw_damaged_shards()
        if self.catalog.stored and self.catalog.stored.tables.is_outdated:
            self.writer.upgrade(self.catalog.stored.tables)
        self.apply(Registration(changed=read_again))
        self.apply(Registration(changed=published_with_folds(self.catalog)))

    def work(self, video: CatalogEntry) -> VideoWork:
        return work_of(self.folder, video, self.method)

    def each(self, read: Callable[[CatalogEntry], T], videos: Iterable[CatalogEntry]) -> Iterator[T]:
        """Read something from the run for each video, in order."""
        return for_each(read, videos, parallel=bool(self.folder.scheme))

    def _baseline_after(self, video: CatalogEntry) -> Baseline:
        """Return what a screened video hands on to its camera's next one."""
        return score_steps(self.work(video), self.settings).baseline_after

    def apply(self, registration: Registration) -> None:
        """Relabel the videos that have moved, and make those with new content wait."""
        catalog, relabelled = self.catalog, {}
        name_cameras(catalog, registration.changed)
        self.remove(registration.overwritten)
        for entry in registration.changed:
            published = catalog.published.get(entry.video_id)
            pending = catalog.pending.get(entry.video_id)
            if pending and pending != published:  # Otherwise it only waits to be published anew.
                self.release([pending])
                catalog.remove_pending(entry.video_id)
            if published and published.key == entry.key:
                relabelled[entry.video_id] = entry._replace(joined=published.joined, place=published.place)
                continue
            catalog.add_pending([entry])
            if published and (published.name, published.uri) != (entry.name, entry.uri):
                relabelled[entry.video_id] = published._replace(name=entry.name, uri=entry.uri)

        retimed = [
            video
            for name, video in relabelled.items()
            if video.origin(catalog.cameras) != catalog.published[name].origin(catalog.cameras)
        ]
        self.renew_neighbours([video.video_id for video in retimed])
        renewed = [name for name in relabelled if catalog.pending.get(name) == catalog.published[name]]
        catalog.add_pending(relabelled[name] for name in renewed)
        self.writer.revise(relabelled)
        self.writer.renew(video.video_id for video in retimed)

    def load_heads(self) -> list[str]:
        """Read the heads from verdicts.

        Return the videos that were published with another head, or other rules or levels, newest first.
        """
        self.heads, self._stamps = read_heads(self.folder, self.settings, self.catalog.cameras), {}
        is_current = ~pc.field("failed") & (pc.field("scoring_version") == scoring_version(self.settings))
        rows = self.catalog.all_rows().filter(is_current).sort_by([("start", "descending")])
        cameras = rows["camera"].fill_null("").combine_chunks().dictionary_encode()
        stamps = pa.array(
            [self.stamp_of(camera) or "" for camera in cameras.dictionary.to_pylist()], pa.string()
        )
        return (
            rows["video_id"]
            .filter(pc.not_equal(rows["head"].fill_null(""), stamps.take(cameras.indices)))
            .to_pylist()
        )

    def stamp_of(self, camera: str | None) -> str | None:
        """Return what stands for a camera's head, rules and levels, which may change while `watch` runs."""
        if (camera := camera or "") not in self._stamps:
            rules = self.settings.rules if self.settings.scans else ()
            parts = [
                *([self.heads[camera]] if camera in self.heads else []),
                *[self.settings.events.threshold] * self.settings.scans,
                *(rule.model_dump_json(exclude={"notify", "pause_seconds"}) for rule in rules),
                *(level for level in self.settings.events.levels if (level.camera or "") == camera),
            ]
            self._stamps[camera] = short_hash(*parts) if parts else None
        return self._stamps[camera]

    def has_older_scoring(self, video: CatalogEntry) -> bool:
        return video.scoring_version != scoring_version(self.settings)

    def rescore(self, videos: Iterable[CatalogEntry]) -> None:
        """Have those of the videos that an older scoring made scored again. Their rows stand until then."""
        older = [video for video in videos if self.has_older_scoring(video)]
        self.apply(Registration(changed=[with_new_work(video, self.settings) for video in older]))

    def renew_neighbours(self, video_ids: Sequence[str]) -> None:
        """Have the files beside these published videos in their recordings published anew."""
        if self.settings.cameras.join and video_ids:
            timetable, rows = self.catalog.timetable(), self.catalog.rows_for(video_ids)
            for row in rows.select(["video_id", "camera", "start", "span"]).drop_null().to_pylist():
                start, end = row["start"] - SLACK_SECONDS, row["start"] + row["span"] + SLACK_SECONDS
                near = timetable.between(row["camera"], start, end)
                self.writer.renew(other.name for other in near if other.name != row["video_id"])

    def retry(self, videos: Sequence[CatalogEntry]) -> None:
        """Forget that any of these videos has failed. Its row stays until there is a new one."""
        failed = self.catalog.failed()
        again = [v for v in videos if v.video_id in failed or v.video_id in self.catalog.pending]
        list(self.each(lambda video: FolderStore(self.folder, video.key).delete(FAILURE.name), again))
        self.catalog.add_pending(again)

    def give_up(self, video: CatalogEntry) -> list[CatalogEntry]:
        """Fail a pending video whose file is gone, until it returns. Give the entry to publish."""
        if video.video_id in self.catalog.published:
            self.catalog.remove_pending(video.video_id)
            return []
        gone = video._replace(
            size=-1,
            content="",
            key=short_hash("gone", video.video_id),
            joined="",
            place=0,
            scoring_version=scoring_version(self.settings),
        )
        FolderStore(self.folder, gone.key).write(FAILURE, Failure(GONE))
        self.catalog.add_pending([gone])
        return [gone]

    def remove(self, videos: Sequence[CatalogEntry]) -> None:
        """Take videos out of the run, with the work that no other video shares."""
        names = [video.video_id for video in videos]
        self.release(videos)
        for name in names:
            self.release_published(name)
        self.renew_neighbours(names)
        self.writer.revise(dict.fromkeys(names))
        for name in names:
            self.catalog.remove_pending(name)

    def release(self, videos: Iterable[CatalogEntry]) -> None:
        """Have these entries' work deleted after the next commit, unless a video still uses it."""
        self._released.update(key for video in videos for key in (video.key, video.joined))

    def release_published(self, video_id: str) -> None:
        """Release the work behind a video's published rows, and any that a failure had left in place."""
        if published := self.catalog.published.get(video_id):
            self.release([published])
            if earlier := self.catalog.before_failing(video_id):
                self._released.add(earlier.key)

    def commit(self) -> None:
        """Publish all changes, with the run's totals, and then delete the work that no video uses."""
        total, unused = (
            self.catalog.totals(),
            self.catalog.unused(self._released - {""}),
        )
        self.writer.commit(
            {
                "model_revision": self.identities.get("model.name"),
                "identities": self.identities,
                "versions": _versions(),
                "scoring_version": scoring_version(self.settings),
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

    def _delete_work(self, keys: Iterable[str]) -> None:
        for key in filter(str.isalnum, keys):  # No edit of the manifest can make this leave the work folder.
            FolderStore(self.folder, key).folder.delete()

    def _take_new_settings(self, pipeline: Pipeline) -> None:
        """Refuse settings that the run cannot take, or say what they change and discard what is stale."""
        settings_check.stale_stages(self.catalog, pipeline)  # Refuse before the hub is asked.
        self.identities = settings_check.identities_for(self.catalog, self.settings)
        stale = settings_check.stale_stages(self.catalog, pipeline, self.identities)
        settings_check.report_changes(self.catalog, self.settings)
        if stale:
            settings_check.discard_outputs(self.folder, stale)
            for shard in self.catalog.shards:  # They hold only failed videos.
                self.writer.withdraw(shard)

    def _withdraw_damaged_shards(self) -> None:
        catalog = self.catalog
        for shard, file in damaged_files(self.folder, [catalog.overall, *catalog.shards]).items():
            if shard is catalog.overall:
                log.warning("%s is damaged, so it is rebuilt.", file.published(self.folder))
                self.writer.renew_overall_files()
            elif shard not in catalog.unreadable:
                self.writer.withdraw(shard, damaged=str(file.published(self.folder)))
        for shard in catalog.unreadable:
            self.writer.renew_overall_files()
            if shard in catalog.shards:  # This writes the entries that stand in for its catalog file.
                self.writer.revise({entry.video_id: entry for entry in entries_of(catalog.rows_of(shard))})
