"""Take a run's pending videos through a pipeline, whichever executor runs it."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from dualvad_ray.config import Settings
from dualvad_ray.datasets.sources import Listing, Sources, VideoFile
from dualvad_ray.errors import DamagedFileError, InputError, StoppedError
from dualvad_ray.pipeline.failures import failure_of
from dualvad_ray.pipeline.feature_cache import FEATURES
from dualvad_ray.pipeline.pipeline import Executor, News, PendingUnits, Pipeline, Report
from dualvad_ray.pipeline.stage import OTHER_INPUTS, TOTAL_CORRECTION, IndexStage
from dualvad_ray.reporting.progress import ProgressBar
from dualvad_ray.runs.camera_settings import check_patterns
from dualvad_ray.runs.intake import Intake
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.runs.registration import Registration, register
from dualvad_ray.runs.sub_streams import without_sub_streams
from dualvad_ray.store.catalog import Catalog
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.video.fingerprint import has_size_and_date, size_and_date
from dualvad_ray.wording import counted, some

log = logging.getLogger(__name__)

# A video needs another round if its file changed, or an output of it turned out damaged, during the last.
ROUNDS = 4

Unfinished = list[tuple[CatalogEntry, PendingUnits]]


class Job:
    """One command's work on a run."""

    def __init__(
        self,
        run: OpenRun,
        executor: Executor,
        bar: type[ProgressBar] = ProgressBar,
        intake: Intake | None = None,
    ) -> None:
        """Jobs on one run may share their `intake`, so that its notes are given once."""
        self.run, self.executor, self.bar = run, executor, bar
        self.intake = intake or Intake(run.catalog, run.settings, run.work)

    def work_through(
        self,
        sources: Sources,
        listing: Listing,
        retry_failed: bool,
        work_on: Callable[[list[CatalogEntry]], list[CatalogEntry]],
        rescore: bool = False,
    ) -> None:
        """Add the listed files to the run, and call `work_on` with the job's videos until it leaves none."""
        run, left = self.run, list[CatalogEntry]()
        for round_number in range(ROUNDS):
            if round_number:
                listing = _list_again(sources)
            videos, run.skipped_files = list[CatalogEntry](), listing.skipped.total()
            for registration in register_job(run.catalog, sources, listing, run.settings):
                run.apply(registration)
                videos += registration.found
            # Embeddings serve a new list even without their file.
            if not (run.method.needs_files or sources.is_narrowed):
                videos += [
                    v for name, v in run.catalog.pending.items() if run.catalog.published.get(name) == v
                ]
            for video in left:
                if run.catalog.pending.get(video.video_id) == video and not video.location.exists():
                    videos += run.give_up(video)
            if round_number == 0:
                check_patterns(run.catalog, run.settings)
                if retry_failed:
                    run.retry(videos)
                if rescore:
                    run.rescore(_with_whole_events(run, videos))
            run.commit()
            if not (left := work_on(self._pending(videos))):
                break
        (run.folder / FEATURES).delete()
        if any(as_listed(video) == VideoFile(*video[:4]) for video in left):
            raise StoppedError("some units were lost on the way: run the same command again")
        if left:
            log.warning(
                "These files keep changing, so they wait for the next job: %s", some(v.name for v in left)
            )

    def take_in(self, videos: Sequence[CatalogEntry], every_stream: bool = True) -> list[CatalogEntry]:
        """Index and join the videos, and return their entries as they then are, with their other streams'."""
        self.run.rescore(videos)  # What an older scoring has left unfinished cannot be gone on with.
        admitted = self.intake.admit(self._pending(videos), self.index, every_stream)
        self.run.remove(self.intake.vanished_streams)
        if admitted != list(videos):
            self.run.release(videos)
            self.run.commit()
        return admitted

    def _pending(self, videos: Iterable[CatalogEntry]) -> list[CatalogEntry]:
        names = dict.fromkeys(video.video_id for video in videos)
        return [self.run.catalog.pending[name] for name in names if name in self.run.catalog.pending]

    def unfinished(self, pipeline: Pipeline, videos: Iterable[CatalogEntry]) -> Unfinished:
        """Return the pending units of each video that has not ended. Identical files count once."""

        def pending_units(video: CatalogEntry) -> PendingUnits | None:
            work = self.run.work(video)
            return None if failure_of(work) else pipeline.pending_units(work)

        distinct = list({video.key: video for video in videos}.values())
        each = zip(distinct, self.run.each(pending_units, distinct), strict=True)
        return [(video, pending) for video, pending in each if pending]

    def ready(self, pipeline: Pipeline, videos: Iterable[CatalogEntry]) -> Unfinished:
        """Like `unfinished`, but a video that could not be indexed just now waits for the next round."""
        return [(video, pending) for video, pending in self.unfinished(pipeline, videos) if pending.stage]

    def index(self, videos: Sequence[CatalogEntry]) -> None:
        """Index the videos first and by themselves, so that the amount of other work is known."""
        pipeline = self.run.pipeline.with_stages([IndexStage])
        unindexed = self.unfinished(pipeline, videos)
        self.advance(pipeline, unindexed, self.bar("Indexing", "videos", len(unindexed)))

    def clips_left(self, pipeline: Pipeline, videos: Unfinished) -> int:
        def count(video: CatalogEntry) -> int:
            try:
                return pipeline.clips_left(self.run.work(video))
            except DamagedFileError:  # The stage that reads the output has it made again.
                return 0

        return sum(self.run.each(count, (video for video, _ in videos)))

    def advance(
        self, pipeline: Pipeline, videos: Unfinished, bar: ProgressBar, report: Report = lambda news: None
    ) -> None:
        """Run the pipeline on the videos. The bar counts what the stages count under its noun."""
        if not videos:
            return
        counts: Counter[str] = Counter()

        def show(news: News) -> None:
            counts.update(news.counts)
            asked = counts[OTHER_INPUTS] if bar.noun == "frames" else 0
            also = f"; {asked} put to the model" if asked else ""
            correction = counts[TOTAL_CORRECTION] if bar.noun == "clips" else 0
            bar.show(counts[bar.noun], correction, not counts["workers"], also)
            report(news)

        with bar:
            self.executor.run(pipeline, self.run.folder, videos, show)


def _with_whole_events(run: OpenRun, videos: Iterable[CatalogEntry]) -> list[CatalogEntry]:
    """Return those videos that can be scored again: not one that shares an event with a file that is gone."""
    chosen = {v.name: v for v in videos if run.has_older_scoring(v) and v.location.exists()}
    if chosen and run.catalog.stored and run.settings.cameras.join:
        files, events = RunFiles(run.catalog.stored), run.catalog.stored.events.to_pylist()
        rows = files.rows({event["video"] for event in events})
        shared = [files.spans_under(event, rows[event["video"]]).keys() for event in events]
        while cut := [names for names in shared if names & chosen.keys() and names - chosen.keys()]:
            for name in set().union(*cut):
                chosen.pop(name, None)
    return list(chosen.values())


def register_job(
    catalog: Catalog, sources: Sources, listing: Listing, settings: Settings
) -> Iterator[Registration]:
    """Register the listed files and then, unless a list narrows the job, any others that were left waiting.

    They go in that order, so that a copy of a pending video takes its place and is not added beside it.
    """
    files = listing.videos if sources.only is not None else without_sub_streams(catalog, listing.videos)
    if doubles := len(listing.videos) - len(files):
        log.info("Skipped %s of sub-streams, since the main stream shows the same.", counted(doubles, "file"))
    yield (listed := register(catalog, files, settings))
    if catalog.pending and not sources.is_narrowed:
        settled = {video.video_id for video in (*listed.found, *listed.overwritten)}
        # A file is registered by its first video stream, which brings the others with it.
        names = (
            n.rpartition("#")[0] if v.stream else n for n, v in catalog.pending.items() if n not in settled
        )
        others = map(as_listed, filter(None, map(catalog.entry, dict.fromkeys(names))))
        if files := list(filter(None, others)):
            yield register(catalog, files, settings)


def as_listed(video: CatalogEntry) -> VideoFile | None:
    """Return a known video's file as a listing would show it now, or None if it is gone."""
    if has_size_and_date(video.location, video.size, video.modified):
        return VideoFile(video.name, video.uri, video.size, video.modified)
    found = size_and_date(video.location)
    return VideoFile(video.name, video.uri, *found) if found else None


def _list_again(sources: Sources) -> Listing:
    try:
        return sources.list()
    except InputError as error:
        raise StoppedError(
            f"a source is gone ({error}): restore it and run the same command again"
        ) from error
