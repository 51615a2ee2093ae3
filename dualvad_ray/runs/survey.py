"""A dry run: how much of a job is left, from the videos and the run alone. Nothing is written."""

from dataclasses import dataclass, field

from dualvad_ray.config import Settings
from dualvad_ray.errors import DamagedFileError
from dualvad_ray.io import version_1
from dualvad_ray.io.catalog import CatalogEntry
from dualvad_ray.io.parts import FolderStore, MemoryStore
from dualvad_ray.io.sources import Sources
from dualvad_ray.io.storage import Location, for_each
from dualvad_ray.pipeline.pipeline import Pipeline
from dualvad_ray.pipeline.stages.index import IndexStage
from dualvad_ray.pipeline.stored_work import FAILURE, failure_of, sorting_out_errors, stored_work
from dualvad_ray.runs.amount import Amount
from dualvad_ray.runs.catalog import Catalog
from dualvad_ray.runs.job import register_job
from dualvad_ray.runs.settings_check import stale_stages


@dataclass
class Survey:
    """What a job would do."""

    left: Amount = field(default_factory=Amount)
    done: int = 0  # the job's videos that the run has scored, or failed, already
    seconds: float | None = None  # for what is left, if the run has measured a rate
    unreadable: dict[str, str] = field(default_factory=dict)


def survey(sources: Sources, folder: Location, settings: Settings, retry_failed: bool = False) -> Survey:
    listing, catalog, pipeline = sources.list(), Catalog(folder), Pipeline(settings)
    stale, indexing = stale_stages(catalog, pipeline), pipeline.with_stages([IndexStage])
    clip_parts = version_1.clip_parts(folder) if catalog.is_version_1 else {}
    known, again = catalog.current(), catalog.failed() if retry_failed or stale else set()
    found = [video for each in register_job(catalog, sources, listing, settings) for video in each.found]

    def is_new(video: CatalogEntry) -> bool:
        return video.first_name not in known or known[video.first_name].key != video.key

    def look_at(video: CatalogEntry) -> tuple[float, int] | str | None:
        """Return a video's length and its clips left, or why it cannot be read, or None if it is done."""
        store = FolderStore(folder, video.key)
        files = {name: store.folder / name for name in store.names()} | clip_parts.get(video.key, {})
        files = {n: file for n, file in files.items() if not any(stage.writes.matches(n) for stage in stale)}
        work = stored_work(folder, video, settings, parts=MemoryStore(files))
        if retry_failed or stale:
            work.parts.delete(FAILURE.name)
        if not is_new(video) and (failure_of(work) or not pipeline.next_step(work)):
            return None
        while not (failure := failure_of(work)):
            with sorting_out_errors(work):
                indexing.run(work)
            try:
                if not failure_of(work):
                    return work.index.duration, pipeline.clips_left(work)
            except DamagedFileError as error:
                if error.name not in work.parts.names():
                    return "the file is changing"
                work.parts.discard_damaged(error.name, video.name)
        return failure

    videos = [v for v in found if is_new(v) or v.first_name in catalog.waiting or v.first_name in again]
    result, counted_keys = Survey(done=len(found) - len(videos)), set()
    for video, seen in zip(videos, for_each(look_at, videos, parallel=True), strict=True):
        if seen is None:
            result.done += 1
        elif isinstance(seen, str):
            result.unreadable[video.name] = seen
        else:
            result.left.add_video(seen[0])
            if video.key not in counted_keys:  # Identical files share their work.
                counted_keys.add(video.key)
                result.left.clips += seen[1]
    if catalog.stored and (rate := catalog.stored.clips_per_second):
        result.seconds = result.left.clips / rate
    return result
