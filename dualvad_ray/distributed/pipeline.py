"""Stream units through a chain of Ray Data actor pools."""

import functools
import os
import pickle
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import ray
import ray.data

from dualvad_ray.config import Settings
from dualvad_ray.distributed.ledger import watched_ledger
from dualvad_ray.distributed.resources import Pool
from dualvad_ray.distributed.runtime import quiet
from dualvad_ray.distributed.worker import StageFactory, Worker
from dualvad_ray.errors import StoppedError, first_line
from dualvad_ray.io.storage import Location
from dualvad_ray.probing.stage import Unit
from dualvad_ray.reporting.progress import ProgressBar

Step = tuple[Pool, Sequence[StageFactory]]


def run_pipeline(
    units: Sequence[Unit], steps: Sequence[Step], folder: Location, settings: Settings, bar: ProgressBar
) -> None:
    """Run the units through each pool's stages. Results go to the folder; rows carry only units."""
    _spend_restart_notice()
    with watched_ledger(bar) as ledger:
        with ray.data.DataContext.current(_context()):
            # One block a unit, so that the units of one long video spread over all workers.
            dataset = ray.data.from_blocks([pa.table({"unit": [pickle.dumps(unit)]}) for unit in units])
            for pool, stages in steps:
                dataset = dataset.flat_map(
                    Worker,
                    fn_constructor_args=(stages, pool, folder, settings, ledger),
                    compute=_strategy(pool, len(units) if len(steps) == 1 else None),
                    num_cpus=pool.cpus,
                    num_gpus=pool.gpus,
                )
        try:
            dataset.materialize()
        except ray.exceptions.RayError as error:
            raise StoppedError(
                f"Ray stopped the job: {first_line(getattr(error, 'cause', None) or error)}"
            ) from error


@functools.cache
def _spend_restart_notice() -> None:
    """Ray's core reports Ray Data's own actors as an error, once a process. Let it do that unheard."""
    terminal = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            ray.kill(ray.remote(Pool).options(num_cpus=0, max_restarts=1).remote(*[ray.put(0)] * 6))
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)


def _strategy(pool: Pool, units: int | None) -> Any:
    most = min(filter(None, (pool.max_size, units)), default=None)
    return ray.data.ActorPoolStrategy(
        min_size=min(pool.min_size, most or pool.min_size),
        max_size=most,
        # A unit queued behind a long one could have gone to an idle actor. Indexing is too quick to mind.
        max_tasks_in_flight_per_actor=8 if pool.name == "index" else 1,
    )


def _context() -> Any:
    context = ray.data.DataContext.get_current().copy()
    context.target_max_block_size = context.target_min_block_size = 1  # bytes: every row is a block
    context.execution_no_progress_timeout_s = -1  # Workers have a watchdog, and new nodes may take long.
    context.enable_progress_bars = context.print_on_execution_start = False
    context.autoscaling_config.actor_pool_util_upscaling_threshold = 1.0
    context.autoscaling_config.actor_pool_max_upscaling_delta = None
    quiet("ray.data")
    return context
