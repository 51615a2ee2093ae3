"""Run a pipeline on Ray Data: its units stream through one actor pool for each `pools.*` section."""

import contextlib
import pickle
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import pyarrow as pa
import ray

from dualvad_ray.config import Settings, load_settings
from dualvad_ray.distributed.agreements import CrashRecord, FinishedUnits, RequestSchedule, StatusBoard
from dualvad_ray.distributed.capacity import Capacity, capacity
from dualvad_ray.distributed.coordinator import Coordinator
from dualvad_ray.distributed.ray_internals import (
    asking_only_for,
    at_each_step,
    pass_actor_arguments_by_value,
    quiet,
)
from dualvad_ray.distributed.resources import POOL_DEFAULTS, Pool, size_pools
from dualvad_ray.distributed.runtime import attaching, connect, stopping_on_rays_errors
from dualvad_ray.distributed.waiting import WorkerWait
from dualvad_ray.distributed.worker import Task, Worker, tasks_of
from dualvad_ray.errors import StoppedError
from dualvad_ray.pipeline.failures import FAILURE, Failure
from dualvad_ray.pipeline.pipeline import News, PendingUnits, Pipeline, Report
from dualvad_ray.storage import Location
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.outputs import FolderStore
from dualvad_ray.vlm.request_limit import DailyLimit
from dualvad_ray.wording import counted

# Ray Data keeps some 20 kB on the driver for each row, so a larger job is run as several datasets.
DATASET_TASKS = 20_000
CLUSTER_WORKERS = 32  # how many a pool is taken to have, if it may grow without bound
BYTES_A_CORE = 128 << 20  # of Ray's object store, for rows between two pools


class RayExecutor(contextlib.ExitStack):
    """One command's use of Ray. Embedded Ray starts with the first work, so a finished run needs none."""

    def __enter__(self) -> Self:
        if attaching():
            self.enter_context(connect())
        self.capacity = capacity()
        self._coordinator: Coordinator | None = None
        self._wait: WorkerWait | None = None  # of the dataset that is running
        return self

    def default_settings(self) -> Settings:
        """Return the defaults for the machine or cluster that the job will run on."""
        return load_settings(count_gpus=self.capacity.gpus_for_the_preset)

    def check(self, pipeline: Pipeline) -> None:
        for together in (pipeline.stages[:1], pipeline.stages[1:]):  # A job indexes before it does the rest.
            size_pools(together, pipeline.settings, self.capacity)

    def run(
        self,
        pipeline: Pipeline,
        folder: Location,
        videos: Sequence[tuple[CatalogEntry, PendingUnits]],
        report: Report,
    ) -> None:
        coordinator, tasks = self._coordinator_for(pipeline.settings), list[Task]()

        def pass_on(counts: Counter[str], ended: list[str]) -> None:
            if self._wait:
                self._wait.hear(counts)
            report(News(counts, ended))

        with coordinator.watched(pass_on):
            for number, (video, pending) in enumerate(videos, 1):
                tasks += tasks_of(video, pending)
                if len(tasks) >= DATASET_TASKS or number == len(videos):
                    while tasks:
                        tasks = self._stream(pipeline, folder, tasks, coordinator)
                        if error := coordinator.ask(StatusBoard.error):
                            raise error
        if isinstance(blamed := coordinator.ask(CrashRecord.videos_to_blame), StoppedError):
            raise blamed
        for key in blamed:
            reason = f"it killed or hung its worker {counted(pipeline.settings.job.attempts, 'time')}"
            FolderStore(folder, key).write(FAILURE, Failure(reason))

    def _coordinator_for(self, settings: Settings) -> Coordinator:
        if self._coordinator is None:
            self.enter_context(connect())
            _send_code_along(settings)
            requests = RequestSchedule(settings.teacher.requests_per_minute, settings.teacher.max_requests)
            self._coordinator = Coordinator(
                FinishedUnits(),
                CrashRecord(settings.job.attempts),
                requests,
                DailyLimit(settings.model.max_requests),
            )
            self.callback(self._coordinator.close)
            self._adapt_ray_data()
        return self._coordinator

    def _adapt_ray_data(self) -> None:
        if self.capacity.node_types:
            self.enter_context(asking_only_for(self.capacity.room_for))

    def _stream(
        self, pipeline: Pipeline, folder: Location, tasks: list[Task], coordinator: Coordinator
    ) -> list[Task]:
        """Run the tasks and those that follow as one dataset. Return any that workers left to spread."""
        import ray.data  # It takes seconds to import.

        # Pools for the stages that every video is past would only hold cores.
        pools = size_pools(
            pipeline.stages[min(task.stage for task in tasks) :], pipeline.settings, self.capacity
        )
        coordinator.ask(FinishedUnits.clear)
        context, self._wait = _context(self.capacity), WorkerWait(pools, self.capacity, pipeline.settings)
        at_each_step(context, self._wait.check)
        with ray.data.DataContext.current(context):
            # One block a task, so that the units of one long video spread over all workers.
            dataset = ray.data.from_blocks([pa.table({"task": [pickle.dumps(task)]}) for task in tasks])
            for pool in pools:
                dataset = dataset.flat_map(
                    Worker,
                    fn_constructor_args=(pipeline, pool, folder, coordinator, _long_videos(tasks, pool)),
                    compute=_strategy(pool, len(tasks) if pool is pools[0] else None),
                    num_cpus=pool.cpus,
                    num_gpus=pool.gpus,
                )
        with stopping_on_rays_errors():
            return [pickle.loads(row["task"]) for row in dataset.take_all()]


def _send_code_along(settings: Settings) -> None:
    """A worker on another machine cannot import the module that holds a user's evidence."""
    for evidence in settings._evidence.by_key.values():
        if module := sys.modules.get(type(evidence).__module__):
            ray.cloudpickle.register_pickle_by_value(module)


def _long_videos(tasks: Sequence[Task], pool: Pool) -> set[str]:
    """Return the keys of the videos that are more than half of one worker's share, if there are several."""
    workers, units = pool.max_size or CLUSTER_WORKERS, Counter(task.video.key for task in tasks)
    return {key for key, count in units.items() if workers > 1 and 2 * count * workers > len(tasks)}


def _strategy(pool: Pool, tasks: int | None) -> Any:
    """Size a pool, with no more actors than it will get tasks."""
    most = min(filter(None, (pool.max_size, tasks)), default=None)
    return ray.data.ActorPoolStrategy(
        min_size=min(pool.min_size, most or pool.min_size),
        max_size=most,
        max_tasks_in_flight_per_actor=POOL_DEFAULTS[pool.name].queued_tasks,
    )


def _context(capacity: Capacity) -> Any:
    """Return Ray Data's settings for a dataset whose rows are few and slow."""
    context = ray.data.DataContext.get_current().copy()
    context.target_max_block_size = context.target_min_block_size = 1  # bytes: every row is a block
    context.execution_no_progress_timeout_s = -1  # Workers have a watchdog, and `WorkerWait` the rest.
    context.enable_progress_bars = context.print_on_execution_start = False
    context.autoscaling_config.actor_pool_util_upscaling_threshold = 1.0
    context.autoscaling_config.actor_pool_max_upscaling_delta = None
    if capacity.fixed:  # Decoded pictures would otherwise run gigabytes ahead of a model on a CPU.
        waiting = ray.data.ExecutionResources.for_limits(object_store_memory=BYTES_A_CORE * capacity.cpus)
        context.execution_options.resource_limits = waiting
    pass_actor_arguments_by_value(context)
    quiet("ray.data")
    return context
