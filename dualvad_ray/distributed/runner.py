"""What the jobs share on the driver: a connection to Ray, and the pools that they can name."""

import contextlib
from collections.abc import Sequence

from dualvad_ray.config import Settings, load_settings
from dualvad_ray.distributed.resources import size_pools
from dualvad_ray.distributed.runtime import attaching, capacity, connect
from dualvad_ray.distributed.worker import StageFactory
from dualvad_ray.errors import StoppedError
from dualvad_ray.probing import stages
from dualvad_ray.probing.job import Job
from dualvad_ray.probing.stage import Unit
from dualvad_ray.reporting.progress import ProgressBar

Stages = Sequence[StageFactory]

POOLS: dict[str, Stages] = {
    "index": [stages.Index],
    "segment": [stages.ScanStretch, stages.JoinScans],
    "score": [stages.ScoreSegments],
    "allocate": [stages.Allocate],
    "probe": [stages.Probe],
}


class Runner(contextlib.ExitStack):
    """Runs pipelines. Embedded Ray starts with the first that has work, so a finished run needs none."""

    def __enter__(self) -> "Runner":
        if attaching():
            self.enter_context(connect())
        self.capacity = capacity()
        return self

    def default_settings(self) -> Settings:
        """Return the defaults for the machine or cluster that the job will run on."""
        return load_settings(count_gpus=lambda: self.capacity.can_have_gpus)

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
        steps = [
            (pool, (POOLS | own_stages)[pool.name]) for pool in size_pools(pools, job.settings, self.capacity)
        ]
        run_pipeline(units, steps, job.folder, job.worker_settings, bar)
        job.refresh()

    def expect_none(self, left: Sequence[Unit]) -> None:
        if left:
            raise StoppedError("some units were lost on the way: run the same command again")
