"""The probe job on Ray."""

import contextlib
from collections.abc import Iterable, Iterator
from functools import partial

from dualvad_ray.cameras.periods import TimeLike
from dualvad_ray.config import Settings
from dualvad_ray.datasets.sources import Sources
from dualvad_ray.distributed.executor import RayExecutor
from dualvad_ray.distributed.resident import ResidentExecutor, suits_resident_workers
from dualvad_ray.distributed.runtime import check_output
from dualvad_ray.runs.narrowing import Narrowing
from dualvad_ray.runs.reading import Run
from dualvad_ray.runs.scoring_job import score_videos
from dualvad_ray.runs.settings_check import settings_for
from dualvad_ray.scoring.methods import pipeline_for
from dualvad_ray.storage import Location, Where
from dualvad_ray.store.new_levels import NewLevels


def probe_dataset(
    sources: Where | Iterable[Where],
    out: Where,
    settings: Settings | None = None,
    *,
    only: Where | None = None,
    cameras: str | Iterable[str] = (),
    since: TimeLike = None,
    until: TimeLike = None,
    retry_failed: bool = False,
    rescore: bool = False,
) -> Run:
    """Score the videos into the run folder `out`, or add to that run. `only` is a list of videos to keep.

    `cameras`, `since` and `until` narrow them by their paths.

    An existing run keeps its settings, but for those that `settings` names. With `rescore`, the videos that
    an earlier release scored differently are scored again.
    """
    narrowing = Narrowing.of(cameras, since, until)
    with scored_run(Sources(sources, only), out, settings, narrowing, retry_failed, rescore) as run:
        return run


@contextlib.contextmanager
def scored_run(
    videos: Sources,
    out: Where,
    settings: Settings | None,
    narrowing: Narrowing | None,
    retry_failed: bool,
    rescore: bool,
) -> Iterator[Run]:
    """Give the finished run before Ray is stopped, which takes a second or two."""
    check_output(folder := Location.of(out))
    listing = videos.list()
    with contextlib.ExitStack() as stack:
        executor = stack.enter_context(RayExecutor())
        new_levels = NewLevels(folder)
        pipeline = pipeline_for(settings_for(folder, settings or executor.default_settings()))
        if suits_resident_workers(pipeline.settings, executor.capacity):
            executor = stack.enter_context(ResidentExecutor())
        if narrowing:
            videos.narrow(listing, partial(narrowing.keep, settings=pipeline.settings))
        score_videos(videos, listing, folder, pipeline, executor, retry_failed, rescore, new_levels.forget)
        yield Run(folder)
