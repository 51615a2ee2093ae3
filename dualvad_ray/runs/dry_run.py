"""A dry run: how much of a job is left, from the videos and the run alone. Nothing is written."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from dualvad_ray.config import Settings
from dualvad_ray.config.versions import scoring_version
from dualvad_ray.datasets.sources import Sources
from dualvad_ray.pipeline.failures import FAILURE, failure_of, recording_failures
from dualvad_ray.pipeline.pipeline import Pipeline
from dualvad_ray.pipeline.stage import IndexStage, VideoWork
from dualvad_ray.runs.amount import Amount
from dualvad_ray.runs.camera_settings import check_patterns, read_differently
from dualvad_ray.runs.intake import Intake
from dualvad_ray.runs.job import register_job
from dualvad_ray.runs.narrowing import Narrowing
from dualvad_ray.runs.registration import name_cameras, with_new_work
from dualvad_ray.runs.settings_check import is_discarded, looks_for_other_things, report_changes, stale_stages
from dualvad_ray.runs.trial import time_scoring
from dualvad_ray.scoring.methods import method_for, pipeline_for
from dualvad_ray.scoring.work import joined_entry, work_of
from dualvad_ray.storage import Location
from dualvad_ray.store.catalog import Catalog
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.outputs import INDEX, FolderStore, MemoryStore
from dualvad_ray.store.tables import time_of_day
from dualvad_ray.threads import for_each
from dualvad_ray.video.footage import VideoIndex
from dualvad_ray.vlm.weights import with_absolute_paths


@dataclass
class CameraFootage:
    """What was recognised of one camera, or of the videos that have none."""

    camera: str | None
    videos: int = 0
    hours: float = 0.0
    start_time: datetime | None = None
    end_time: datetime | None = None
    videos_without_time: int = 0

    def add(self, start: float | None, index: VideoIndex) -> None:
        self.videos, self.hours = self.videos + 1, self.hours + index.duration / 3600
        self.videos_without_time += start is None
        self.start_time = min(filter(None, (self.start_time, time_of_day(start))), default=None)
        self.end_time = max(filter(None, (self.end_time, time_of_day(start, index.end))), default=None)


@dataclass
class Forecast:
    """What a job would do."""

    left: Amount = field(default_factory=Amount)
    done: int = 0  # the job's videos that the run has scored, or failed, already
    seconds: float | None = None  # for what is left, if the run or a trial has measured a rate
    is_from_trial: bool = False
    unreadable: dict[str, str] = field(default_factory=dict)
    cameras: list[CameraFootage] = field(default_factory=list)  # of what is left


class _SimulatedRun:
    """A run's stored work as a job would find it, with every change to it kept in memory."""

    def __init__(self, catalog: Catalog, pipeline: Pipeline, retry_failed: bool) -> None:
        self.folder, self.pipeline, self.stale = catalog.folder, pipeline, stale_stages(catalog, pipeline)
        self.method = method_for(pipeline.settings)
        self.forgets_failures = retry_failed or bool(self.stale)
        self._clip_outputs = catalog.stored.tables.outputs_elsewhere() if catalog.stored else {}
        self._stores: dict[str, MemoryStore] = {}

    def work(self, video: CatalogEntry) -> VideoWork:
        if video.key not in self._stores:
            store = FolderStore(self.folder, video.key)
            files = {name: store.folder / name for name in store.names()} | self._clip_outputs.get(
                video.key, {}
            )
            kept = {name: file for name, file in files.items() if not is_discarded(name, self.stale)}
            if self.forgets_failures:
                kept.pop(FAILURE.name, None)
            self._stores.setdefault(video.key, MemoryStore(kept))
        return work_of(self.folder, video, self.method, outputs=self._stores[video.key])

    def is_done(self, video: CatalogEntry) -> bool:
        joined = joined_entry(video, self.pipeline.settings)
        return bool(failure_of(self.work(video)) or not self.pipeline.pending_units(self.work(joined)))

    def index(self, videos: Sequence[CatalogEntry]) -> None:
        indexing = self.pipeline.with_stages([IndexStage])

        def run(video: CatalogEntry) -> None:
            work = self.work(video)
            self.pipeline.pending_units(work)  # This discards an index that is damaged.
            if not failure_of(work):
                with recording_failures(work):
                    indexing.run(work)

        list(for_each(run, {video.key: video for video in videos}.values(), parallel=True))

    def clips_left(self, joined: CatalogEntry) -> int:
        work = self.work(joined)
        return self.pipeline.clips_left(work) if self.pipeline.pending_units(work) else 0


def dry_run(
    sources: Sources,
    folder: Location,
    settings: Settings,
    retry_failed: bool = False,
    rescore: bool = False,
    trial: bool = False,
    narrowing: Narrowing | None = None,
) -> Forecast:
    """Say what is left of a job. `trial` times the models on some of that, in place of the run's own rate."""
    listing, settings = sources.list(), with_absolute_paths(settings)
    if narrowing:
        sources.narrow(listing, partial(narrowing.keep, settings=settings))
    catalog, version = Catalog(folder, settings), scoring_version(settings)
    simulated = _SimulatedRun(catalog, pipeline_for(settings), retry_failed)
    report_changes(catalog, settings)
    catalog.add_pending(read_differently(catalog, settings))
    if looks_for_other_things(catalog, settings):
        catalog.add_pending(video for video in catalog.current().values() if video.scoring_version == version)
    known, again = catalog.current(), catalog.failed() if simulated.forgets_failures else set()
    found = [video for each in register_job(catalog, sources, listing, settings) for video in each.found]

    name_cameras(catalog, [video for video in found if video != known.get(video.video_id)])
    found = [
        with_new_work(video, settings)
        if video.scoring_version != version and (rescore or video.video_id in catalog.pending)
        else video
        for video in found
    ]

    def is_left(video: CatalogEntry) -> bool:
        if video.video_id not in known or known[video.video_id].key != video.key:
            return True
        return (video.video_id in catalog.pending or video.video_id in again) and not simulated.is_done(video)

    videos = [video for video in found if is_left(video)]
    result, cameras, joined_videos = (
        Forecast(done=len(found) - len(videos)),
        dict[str | None, CameraFootage](),
        {},
    )
    catalog.add_pending(videos)
    readable = []
    for video in Intake(catalog, settings, simulated.work).admit(videos, simulated.index):
        work = simulated.work(video)
        if (failure := failure_of(work)) or not work.outputs.has(INDEX):
            result.unreadable[video.name] = failure or "the file is changing"
            continue
        readable.append((video, work.index))
        result.left.add_video(work.index.duration)
        camera, start = video.origin(catalog.cameras, work.index)
        cameras.setdefault(camera, CameraFootage(camera)).add(start, work.index)
        joined = joined_entry(video, settings)
        joined_videos[joined.key] = joined  # Identical and joined files share their work.
    check_patterns(catalog, settings)
    result.left.clips = sum(map(simulated.clips_left, joined_videos.values()))
    result.cameras = sorted(cameras.values(), key=lambda each: (each.camera is None, each.camera))
    if trial and result.left.clips and (speed := time_scoring(readable, settings)):
        result.seconds, result.is_from_trial = speed.seconds_for(result.left.clips), True
    elif catalog.stored and (rate := catalog.stored.clips_per_second):
        result.seconds = result.left.clips / rate
    return result
