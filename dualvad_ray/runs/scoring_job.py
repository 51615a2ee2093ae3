"""The probe job: score what waits in a run, and publish it as it gets done."""

import contextlib
import dataclasses
import logging
import time
from collections import defaultdict
from collections.abc import Callable

from dualvad_ray.config.reliability import warn_of_small_model
from dualvad_ray.datasets.sources import Listing, Sources
from dualvad_ray.errors import StoppedError
from dualvad_ray.pipeline.pipeline import Executor, News, Pipeline
from dualvad_ray.pipeline.stage import MODEL_UNITS
from dualvad_ray.runs.amount import Amount
from dualvad_ray.runs.baselines import CameraBaselines
from dualvad_ray.runs.descriptions import describe_events
from dualvad_ray.runs.job import Job
from dualvad_ray.runs.judging import judge_events
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.runs.publish import add_finished, commit_and_rebuild, publish_stored_work
from dualvad_ray.scan.score import SCREENING
from dualvad_ray.scan.screen import BaselineStage
from dualvad_ray.scoring.work import joined_entry
from dualvad_ray.storage import Location
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.lock import claim
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_manifest import MANIFEST
from dualvad_ray.store.tables import Event
from dualvad_ray.wording import some

log = logging.getLogger(__name__)

PUBLISH_SECONDS = 5.0  # the shortest time between two publications
PUBLISH_SHARE = 0.1  # In a large run they are spaced to take at most this share of the driver's time.
RATE_SECONDS = 60.0  # While no video ends, the measured rate is still stored this often.


def score_videos(
    sources: Sources,
    listing: Listing,
    folder: Location,
    pipeline: Pipeline,
    executor: Executor,
    retry_failed: bool,
    rescore: bool = False,
    when_stored: Callable[[], None] = lambda: None,
) -> Run:
    """Score the listed videos into a new or existing run. `when_stored` hears when that has the settings."""
    executor.check(pipeline)
    with claim(folder, MANIFEST) as held:
        run = OpenRun(folder, pipeline, held)
        warn_of_small_model(run.settings)
        publish_stored_work(run)
        job = Job(run, executor)
        scoring_job = ScoringJob(job)

        def work_on(videos: list[CatalogEntry]) -> list[CatalogEntry]:
            when_stored()
            return scoring_job.work_on(videos)

        job.work_through(sources, listing, retry_failed, work_on, rescore)
        if rescore and (older := list(filter(run.has_older_scoring, run.catalog.published.values()))):
            log.warning(
                "These videos keep their older scoring, since they or others of their events were not "
                "among the files found: %s.",
                some(video.name for video in older),
            )
        if run.settings.judge:  # Its reasons describe the events too.
            judge_events(run, retry_failed)
        elif count := run.settings.events.describe:
            describe(job, (published := Run(folder)).events[:count].to_pylist(), published, retry_failed)
        if unused := run.heads.keys() - set(run.catalog.all_rows()["camera"].fill_null("").to_pylist()):
            log.warning(
                "What was learnt for %s fits no camera of the run now: run `dualvad learn` again.",
                some(camera or "the videos without a camera" for camera in unused),
            )
        pending = () if sources.is_narrowed else run.catalog.pending.values()
        if missing := [video.name for video in pending if not video.location.exists()]:
            log.warning(
                "These videos wait, but their files are gone: %s. `dualvad drop %s VIDEO` forgets one.",
                some(missing),
                folder,
            )
        return Run(folder)


def describe(job: Job, events: list[Event], published: Run, retry_failed: bool = False) -> None:
    """Describe those of some published events that have no description yet, and publish that."""
    if not all(event["description"] for event in events):
        describe_events(job, events, published, retry_failed)
        commit_and_rebuild(job.run)


class ScoringJob:
    """Follows a job's progress, and publishes the videos that have ended every few seconds."""

    def __init__(self, job: Job, should_yield: Callable[[], bool] = lambda: False) -> None:
        """`should_yield` is for a job in the background, and says whether more urgent work waits."""
        self.job, self.run, self.added, self._should_yield = job, job.run, Amount(), should_yield
        self.rate = self.run.details.setdefault("rate", {"clips": 0, "seconds": 0.0})
        self._counted = self.run.method.noun + "s"
        self._by_key: dict[str, list[CatalogEntry]] = {}
        self._ended: list[CatalogEntry] = []
        self._last_news: float | None = None  # None until the model has started on its first unit
        self._published_at, self._pause = time.monotonic(), PUBLISH_SECONDS

    def work_on(self, videos: list[CatalogEntry], pipeline: Pipeline | None = None) -> list[CatalogEntry]:
        """Score the videos, by default with the run's pipeline, and return those that still wait."""
        job, pipeline = self.job, pipeline or self.run.pipeline
        videos = job.take_in(videos)
        joined_videos = [joined_entry(video, pipeline.settings) for video in videos]
        unfinished = job.ready(pipeline, joined_videos)
        self._by_key, self._last_news = defaultdict(list), None
        for video, joined in zip(videos, joined_videos, strict=True):
            self._by_key[joined.key].append(video)
        running = {video.key for video, _ in unfinished}
        self._ended = [video for key in self._by_key.keys() - running for video in self._by_key[key]]
        with_baselines = (
            [v for key in running for v in self._by_key[key]] if BaselineStage in pipeline.kinds else []
        )
        self._baselines = CameraBaselines(self.run, with_baselines)
        bar = job.bar(self.run.method.activity, self._counted, job.clips_left(pipeline, unfinished))
        try:
            job.advance(pipeline, unfinished, bar, self._follow)
            self._finish_delayed(pipeline)
        except StoppedError:
            with contextlib.suppress(StoppedError, OSError):  # What stopped the job may stop this too.
                self._publish(self._ended)
            raise
        # Publishing reads the neighbouring files too, which costs too much for each turn that is cut short.
        if not (self._should_yield() and job.unfinished(pipeline, joined_videos)):
            self._publish(videos)
        return [video for video in videos if video.video_id in self.run.catalog.pending]

    def _finish_delayed(self, pipeline: Pipeline) -> None:
        """Go on with the videos that were screened before their camera's earlier footage was."""
        self._baselines.propagate(is_last=True)
        delayed = self.job.unfinished(pipeline, self._baselines.delayed)
        screened = [
            (video, pending) for video, pending in delayed if self.run.work(video).outputs.has(SCREENING)
        ]
        self.job.advance(pipeline, screened, self.job.bar("Verifying candidates"), self._follow)

    def _follow(self, news: News) -> None:
        """Count what the workers report, and publish when it is time to."""
        now = time.monotonic()
        self.added.clips += news.counts[self._counted]
        self.rate["clips"] += news.counts[self._counted]
        if self._last_news is not None or news.counts[MODEL_UNITS]:
            self.rate["seconds"] += now - (self._last_news or now)
            self._last_news = now
        if news.counts or news.ended:
            self._baselines.propagate()
        self._ended += [video for key in news.ended for video in self._by_key[key]]
        if now - self._published_at >= max(self._pause, 0 if self._ended else RATE_SECONDS):
            self._publish(self._ended)

    def _publish(self, videos: list[CatalogEntry]) -> None:
        started = time.monotonic()
        add_finished(self.run, videos, self.added)
        self.run.details["last_job"] = dataclasses.asdict(self.added)
        commit_and_rebuild(self.run)
        self._ended, self._published_at = [], time.monotonic()
        self._pause = max(PUBLISH_SECONDS, (self._published_at - started) / PUBLISH_SHARE)
