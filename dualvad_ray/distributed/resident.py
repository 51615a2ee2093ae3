"""Run pipelines on actors that stay, for a job whose work comes a few seconds at a time.

Ray Data starts a pool's actors anew for each dataset, and with them the models.
"""

import pickle
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import ray

from dualvad_ray.distributed.agreements import FinishedUnits
from dualvad_ray.distributed.coordinator import Coordinator
from dualvad_ray.distributed.executor import RayExecutor
from dualvad_ray.distributed.resources import Pool, size_pools
from dualvad_ray.distributed.runtime import stopping_on_rays_errors
from dualvad_ray.distributed.startup import loading_libraries
from dualvad_ray.distributed.waiting import WorkerWait
from dualvad_ray.distributed.worker import Task, Worker, pool_of
from dualvad_ray.errors import DualVadError
from dualvad_ray.pipeline.pipeline import Pipeline
from dualvad_ray.pipeline.stage import IndexStage, Stage
from dualvad_ray.storage import Location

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
                        self.pipeline.prepare(stage, self.signals)
        except DualVadError as error:
            return error
        return None

    def do(self, kinds: Sequence[type[Stage]], task: bytes) -> list[bytes]:
        self.pipeline, self._last = self.pipeline.with_stages(kinds), None
        return [row["task"] for row in self({"task": task})]


@dataclass
class _ActorPool:
    """The workers of one pool, and the tasks that wait for them."""

    pool: Pool
    actors: list[Any]
    queue: deque[Task] = field(default_factory=deque)


class ResidentExecutor(RayExecutor):
    """Has a fixed number of workers in each pool, from `start` to its end."""

    def start(self, pipeline: Pipeline, folder: Location) -> None:
        """Start the workers, and wait until they have loaded the pipeline's models."""
        coordinator = self._coordinator_for(pipeline.settings)
        first, *others = size_pools(pipeline.stages[1:], pipeline.settings, self.capacity)
        self._pools = [replace(first, serves=(IndexStage.pool, *first.serves)), *others]
        self._actor_pools = [self._actor_pool(pipeline, pool, folder, coordinator) for pool in self._pools]
        self._running: dict[Any, Any] = {}  # the actor of each call that is under way
        self.callback(self._dismiss)
        wait = WorkerWait(self._pools, self.capacity, pipeline.settings)
        with coordinator.watched(lambda counts, ended: wait.hear(counts)), stopping_on_rays_errors():
            self._running = {
                actor.load.remote(): actor for workers in self._actor_pools for actor in workers.actors
            }
            for loading in self._running:
                if error := wait.until_ready(loading):
                    raise error
        self._running = {}

    def _adapt_ray_data(self) -> None:
        """It is not used, and takes seconds to import."""

    def _actor_pool(
        self, pipeline: Pipeline, pool: Pool, folder: Location, coordinator: Coordinator
    ) -> _ActorPool:
        size = max(min(pool.max_size or 1, MOST_WORKERS) if self.capacity.fixed else 1, pool.min_size)
        # As in Ray Data, a worker that dies comes back and tries again, until the `CrashRecord` says no.
        options = {"max_restarts": -1, "max_task_retries": -1, "enable_task_events": False}
        remote = ray.remote(ResidentWorker).options(num_cpus=pool.cpus, num_gpus=pool.gpus, **options)
        return _ActorPool(pool, [remote.remote(pipeline, pool, folder, coordinator, ()) for _ in range(size)])

    def _dismiss(self) -> None:
        for call in self._running:  # Or Ray would announce that it tries them again.
            ray.cancel(call)
        for actor in (actor for workers in self._actor_pools for actor in workers.actors):
            ray.kill(actor)

    def _stream(
        self, pipeline: Pipeline, folder: Location, tasks: list[Task], coordinator: Coordinator
    ) -> list[Task]:
        """Give each task to an idle worker of its pool, and likewise those that come of it."""
        coordinator.ask(FinishedUnits.clear)
        self._wait = WorkerWait(self._pools, self.capacity, pipeline.settings)
        turn_ends = time.monotonic() + TURN_SECONDS
        while True:
            for task in tasks:
                next(
                    workers for workers in self._actor_pools if pool_of(task, pipeline) in workers.pool.serves
                ).queue.append(task)
            self._hand_out(pipeline, is_late=time.monotonic() > turn_ends)
            if not self._running:
                return []
            with stopping_on_rays_errors():
                while not (ready := ray.wait(list(self._running), timeout=0.25)[0]):
                    self._wait.check()
                del self._running[ready[0]]
                tasks = [pickle.loads(task) for task in ray.get(ready[0])]

    def _hand_out(self, pipeline: Pipeline, is_late: bool) -> None:
        """Start from the last pool. Decoded pictures wait in memory, so few are decoded ahead of it."""
        for workers in reversed(self._actor_pools):
            idle = [actor for actor in workers.actors if actor not in self._running.values()]
            while workers.queue and idle:
                task = workers.queue.popleft()
                if task.units == 1 or task.decoded is not None or not is_late:
                    actor = idle.pop()
                    self._running[actor.do.remote(pipeline.kinds, pickle.dumps(task))] = actor
            if len(workers.queue) > len(workers.actors):
                return
