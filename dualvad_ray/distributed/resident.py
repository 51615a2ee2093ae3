"""Run pipelines on actors that stay, for a job whose work comes a few seconds at a time.

Ray Data starts a pool's actors anew for each dataset, and with them the models.
"""

import pickle
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import ray

from dualvad_ray.distributed.agreements import Arrivals
from dualvad_ray.distributed.coordinator import Coordinator
from dualvad_ray.distributed.executor import RayExecutor, stopping_on_rays_errors
from dualvad_ray.distributed.resources import Pool, size_pools
from dualvad_ray.distributed.startup import loading_libraries
from dualvad_ray.distributed.waiting import WorkerWait
from dualvad_ray.distributed.worker import Task, Worker, pool_of
from dualvad_ray.errors import DualVadError
from dualvad_ray.io.storage import Location
from dualvad_ray.pipeline.pipeline import Pipeline
from dualvad_ray.pipeline.stage import Stage
from dualvad_ray.pipeline.stages.index import IndexStage

MOST_WORKERS = 4  # of a pool on one machine, unless its settings ask for more
# After this long, no more units of a long video are begun. The video waits, and new footage has its turn.
TURN_SECONDS = 10.0


class ResidentWorker(Worker):
    """A worker that serves any pipeline made of its own one's stages, or of others with the same settings."""

    def load(self) -> DualVadError | None:
        """Load the weights before the first incident has to wait for them."""
        try:
            with loading_libraries(), self.coordinator.busy():
                for stage in self.pipeline.stages:
                    if stage.pool in self.pool.serves:
                        self.pipeline.prepare(stage)
        except DualVadError as error:
            return error
        return None

    def do(self, kinds: Sequence[type[Stage]], task: bytes) -> list[bytes]:
        self.pipeline, self._last = self.pipeline.with_stages(kinds), None
        return [row["task"] for row in self({"task": task})]


class ResidentExecutor(RayExecutor):
    """Has a fixed number of workers in each pool, from `start` to its end."""

    def start(self, pipeline: Pipeline, folder: Location) -> None:
        coordinator = self._coordinator_for(pipeline.settings)
        first, *others = size_pools(pipeline.stages[1:], pipeline.settings, self.capacity)
        self._pools = [replace(first, serves=(IndexStage.pool, *first.serves)), *others]
        self._actors = {
            pool: [self._actor(pipeline, pool, folder, coordinator) for _ in range(self._size(pool))]
            for pool in self._pools
        }
        wait = WorkerWait(self._pools, self.capacity, pipeline.settings)
        with coordinator.watched(lambda counts, ended: wait.hear(counts)), stopping_on_rays_errors():
            for loading in [actor.load.remote() for actors in self._actors.values() for actor in actors]:
                if error := wait.until_ready(loading):
                    raise error

    def _adapt_ray_data(self) -> None:
        """It is not used, and takes seconds to import."""

    def _size(self, pool: Pool) -> int:
        return (
            max(min(pool.max_size or 1, MOST_WORKERS), pool.min_size)
            if self.capacity.fixed
            else pool.min_size
        )

    def _actor(self, pipeline: Pipeline, pool: Pool, folder: Location, coordinator: Coordinator) -> Any:
        # As in Ray Data, a worker that dies comes back and tries again, until the `CrashRecord` says no.
        options = {"max_restarts": -1, "max_task_retries": -1, "enable_task_events": False}
        remote = ray.remote(ResidentWorker).options(num_cpus=pool.cpus, num_gpus=pool.gpus, **options)
        actor = remote.remote(pipeline, pool, folder, coordinator, ())
        self.callback(ray.kill, actor)
        return actor

    def _stream(
        self, pipeline: Pipeline, folder: Location, tasks: list[Task], coordinator: Coordinator
    ) -> list[Task]:
        """Give each task to an idle worker of its pool, and likewise those that come of it."""
        coordinator.ask(Arrivals.clear)
        queues: dict[Pool, deque[Task]] = {pool: deque() for pool in self._pools}
        idle, running = (
            {pool: list(actors) for pool, actors in self._actors.items()},
            dict[Any, tuple[Pool, Any]](),
        )
        turn_ends, self._wait = (
            time.monotonic() + TURN_SECONDS,
            WorkerWait(self._pools, self.capacity, pipeline.settings),
        )
        while True:
            for task in tasks:
                queues[next(p for p in self._pools if pool_of(task, pipeline) in p.serves)].append(task)
            for pool, queue in queues.items():
                # Decoded pictures wait in memory, so few are decoded ahead.
                while (
                    queue
                    and idle[pool]
                    and not any(
                        len(queues[p]) > len(self._actors[p])
                        for p in self._pools[self._pools.index(pool) + 1 :]
                    )
                ):
                    task = queue.popleft()
                    if task.units == 1 or task.decoded is not None or time.monotonic() < turn_ends:
                        actor = idle[pool].pop()
                        running[actor.do.remote(pipeline.kinds, pickle.dumps(task))] = pool, actor
            if not running:
                return []
            with stopping_on_rays_errors():
                while not (ready := ray.wait(list(running), timeout=0.25)[0]):
                    self._wait.check()
                pool, actor = running.pop(ready[0])
                idle[pool].append(actor)
                tasks = [pickle.loads(task) for task in ray.get(ready[0])]
