"""The probe job: index, then (segment, score, allocate), then probe, then finish."""

import contextlib
from collections.abc import Callable, Iterable, Sequence

from dualvad_ray.config import Settings, load_settings
from dualvad_ray.distributed.resources import size_pools
from dualvad_ray.distributed.runtime import attaching, capacity, check_output, connect
from dualvad_ray.errors import StoppedError
from dualvad_ray.io.lock import claim
from dualvad_ray.io.run import MANIFEST, Run
from dualvad_ray.io.sources import find_videos
from dualvad_ray.io.storage import Location, Where
from dualvad_ray.probing import stages
from dualvad_ray.probing.finish import finish
from dualvad_ray.probing.job import Job
from dualvad_ray.probing.stage import Signals, Stage, Unit
from dualvad_ray.reporting.progress import ProgressBar

Stages = Sequence[Callable[[Location, Settings, Signals], Stage]]

POOLS: dict[str, Stages] = {
    "index": [stages.Index],
    "segment": [stages.ScanStretch, stages.JoinScans],
    "score": [stages.ScoreSegments],
    "allocate": [stages.Allocate],
    "probe": [stages.Probe],
}


def probe_dataset(
    sources: Where | Iterable[Where],
    out: Where,
    settings: Settings | None = None,
    *,
    only: Where | None = None,
    retry_failed: bool = False,
) -> Run:
    """Score the videos into the run folder `out`, or resume that run. `only` is a list of videos to keep."""
    folder = Location.of(out)
    check_output(folder)
    listing = find_videos(sources, only)
    with Runner() as runner:
        settings = settings or load_settings(count_gpus=lambda: runner.capacity.can_have_gpus)
        pools = ["segment", "score", "allocate", "probe"] if settings.segments.enabled else ["probe"]
        runner.check(settings, ["index"], pools)
        with claim(folder, MANIFEST):
            job = Job(folder, settings, listing.videos, retry_failed)
            runner.index(job)
            units, clips = job.pending()
            runner.run(units, pools, job, ProgressBar("Probing", "clips", clips))
            if units and job.pending()[0]:
                raise StoppedError("some units were lost on the way: run the same command again")
            return finish(job, listing.skipped.total())


class Runner(contextlib.ExitStack):
    """Runs pipelines. Embedded Ray starts with the first that has work, so a finished run needs none."""

    def __enter__(self) -> "Runner":
        if attaching():
            self.enter_context(connect())
        self.capacity = capacity()
        return self

    def check(self, settings: Settings, *pipelines: Sequence[str]) -> None:
        for pools in pipelines:
            size_pools(pools, settings, self.capacity)

    def index(self, job: Job) -> None:
        units = job.unindexed()
        self.run(units, ["index"], job, ProgressBar("Indexing", "videos", len(units)))

    def run(
        self, units: Sequence[Unit], pools: Sequence[str], job: Job, bar: ProgressBar, **own_stages: Stages
    ) -> None:
        if not units:
            return
        from dualvad_ray.distributed.pipeline import run_pipeline  # Ray Data takes seconds to import.

        self.enter_context(connect())
        steps = [(pool, (POOLS | own_stages)[pool.name]) for pool in size_pools(pools, job.settings, self.capacity)]
        run_pipeline(units, steps, job.folder, job.worker_settings, bar)
        job.refresh()
