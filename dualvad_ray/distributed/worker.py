"""The actor of a pool. It runs the units of its pool's stages, and passes all others on."""

import contextlib
import os
import pickle
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from dualvad_ray.distributed.agreements import Arrivals, CrashRecord, RequestSchedule, StatusBoard
from dualvad_ray.distributed.coordinator import Coordinator
from dualvad_ray.distributed.resources import Pool
from dualvad_ray.distributed.runtime import check_visible
from dualvad_ray.distributed.startup import loading_libraries
from dualvad_ray.distributed.watchdog import Watchdog
from dualvad_ray.errors import DualVadError, StoppedError, counted, first_line
from dualvad_ray.io.catalog import CatalogEntry
from dualvad_ray.io.storage import Location
from dualvad_ray.pipeline.joined_work import work_of
from dualvad_ray.pipeline.pipeline import Pipeline, Step
from dualvad_ray.pipeline.stage import Signals, Stage, Unit, VideoWork
from dualvad_ray.pipeline.stored_work import failure_of, sorting_out_errors

LOADING_FACTOR = 6  # Loading may include a download, so it gets this many times `job.stall_seconds`.


class Task(NamedTuple):
    """A row of the dataset: one unit of one video."""

    video: CatalogEntry
    stage: int
    unit: Unit
    units: int  # how many the video has under way at this stage


def tasks_of(video: CatalogEntry, step: Step) -> list[Task]:
    return [Task(video, step.stage, unit, len(step.units)) for unit in step.units]


class Worker:
    """Whichever worker finishes a video's last unit at a stage sends out its units of the next."""

    def __init__(self, pipeline: Pipeline, pool: Pool, folder: Location, coordinator: Coordinator) -> None:
        # torch is imported later, by the first stage that loads weights, and reads these then.
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(pool.threads)
        coordinator.forward_logs()
        self.pipeline, self.pool, self.folder, self.coordinator = pipeline, pool, folder, coordinator
        self.limits, self.watchdog = pipeline.settings.job, Watchdog()
        self.signals = Signals(
            self.watchdog.beat,
            lambda counter, amount: coordinator.tell(StatusBoard.count, counter, amount),
            lambda: coordinator.ask(RequestSchedule.book),
        )
        self._last: tuple[CatalogEntry, VideoWork] | None = None

    def __call__(self, row: dict[str, bytes]) -> list[dict[str, bytes]]:
        tasks, for_later_pools = deque([pickle.loads(row["task"])]), []
        try:
            while tasks:
                if self.pipeline.stages[tasks[0].stage].pool != self.pool.name:
                    for_later_pools.append(tasks.popleft())
                elif self.coordinator.ask(StatusBoard.error):
                    return []
                else:
                    tasks += self._run(tasks.popleft())
        except DualVadError as error:
            self.coordinator.ask(StatusBoard.stop, error)
        except OSError as error:
            self.coordinator.ask(
                StatusBoard.stop, StoppedError(f"cannot reach the storage: {first_line(error)}")
            )
        return [{"task": pickle.dumps(task)} for task in for_later_pools]

    def _run(self, task: Task) -> list[Task]:
        """Do a unit unless it is done, and return the video's next tasks if it was the last of its stage."""
        stage, work, key = self.pipeline.stages[task.stage], self._work(task.video), task.video.key
        name, part = type(stage).__name__, stage.writes.of(task.unit)
        if failure_of(work) or self.coordinator.ask(CrashRecord.is_suspect, key):
            return []
        if not work.parts.has(part):
            self._prepare(stage, task)
            if not self.coordinator.ask(CrashRecord.begin, attempt := (name, key, task.unit)):
                if error := self.coordinator.ask(CrashRecord.suspect, name, key, work.name):
                    raise error
                return []
            with self._attempt(attempt, self.limits.stall_seconds), sorting_out_errors(work):
                self.pipeline.run_unit(work, stage, task.unit)
            if not work.parts.has(part):
                return self._end(task.video) if failure_of(work) else []
        if task.units > 1 and not self.coordinator.ask(Arrivals.is_last, name, key, task.unit, task.units):
            return []
        self.coordinator.tell(CrashRecord.came_through, name)
        step = self.pipeline.next_step(work)
        return tasks_of(task.video, step) if step else self._end(task.video)

    def _work(self, video: CatalogEntry) -> VideoWork:
        """Keep the last video's work, with its index and features, since its next unit often follows."""
        if self._last is None or self._last[0] != video:
            self._last = video, work_of(self.folder, video, self.pipeline.settings, self.signals)
        return self._last[1]

    def _end(self, video: CatalogEntry) -> list[Task]:
        """Tell the driver that the video is done or has failed. No tasks follow."""
        self._work(video).shelf.clear()
        self.coordinator.ask(StatusBoard.end_video, video.key)
        return []

    def _prepare(self, stage: Stage, task: Task) -> None:
        """Load a stage's weights. A worker that dies here is never the video's fault."""
        if stage in self.pipeline.prepared:
            return
        check_visible(self.folder)
        self.signals.count("workers", 1)
        attempt = ("loading", task.stage, task.video.key, task.unit)
        if not self.coordinator.ask(CrashRecord.begin, attempt):
            raise StoppedError(
                "a worker hung or died, perhaps for lack of memory, while loading weights "
                + counted(self.limits.attempts, "time")
            )
        with self._attempt(attempt, LOADING_FACTOR * self.limits.stall_seconds), loading_libraries():
            self.pipeline.prepare(stage)

    @contextlib.contextmanager
    def _attempt(self, attempt: object, stall_seconds: float) -> Iterator[None]:
        """Run the block under the watchdog, and record that the worker lived through it."""
        try:
            with self.watchdog.allowing(stall_seconds):
                yield
        finally:
            # This waits, so that the driver has all that the unit counted when the pipeline ends.
            self.coordinator.ask(CrashRecord.end, attempt)
