"""The actor of a pool. It runs the units of its pool's stages, and passes all others on."""

import contextlib
import os
import pickle
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from dualvad_ray.distributed.agreements import CrashRecord, FinishedUnits, RequestSchedule, StatusBoard
from dualvad_ray.distributed.coordinator import Coordinator
from dualvad_ray.distributed.resources import Pool
from dualvad_ray.distributed.runtime import check_visible
from dualvad_ray.distributed.startup import loading_libraries
from dualvad_ray.distributed.waiting import STARTED
from dualvad_ray.distributed.watchdog import Watchdog
from dualvad_ray.errors import DualVadError, StoppedError, first_line
from dualvad_ray.pipeline.failures import failure_of, recording_failures
from dualvad_ray.pipeline.pipeline import PendingUnits, Pipeline
from dualvad_ray.pipeline.stage import DecodingStage, Signals, Stage, Unit, VideoWork
from dualvad_ray.scoring.methods import method_for
from dualvad_ray.scoring.work import work_of
from dualvad_ray.storage import Location
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.vlm.request_limit import DailyLimit
from dualvad_ray.wording import counted

LOADING_FACTOR = 6  # Loading may include a download, so it gets this many times `job.stall_seconds`.
FEW_UNITS = 2  # So few are done sooner by one worker than a new pool could load its models.


class Task(NamedTuple):
    """A row of the dataset: one unit of one video."""

    video: CatalogEntry
    stage: int
    unit: Unit
    units: int  # how many the video has under way at this stage
    decoded: Any = None  # the first half of a `DecodingStage`'s unit, once that is done


def tasks_of(video: CatalogEntry, pending: PendingUnits) -> list[Task]:
    return [Task(video, pending.stage, unit, len(pending.units)) for unit in pending.units]


def pool_of(task: Task, pipeline: Pipeline) -> str:
    return pipeline.stages[task.stage].pools[0 if task.decoded is None else -1]


class Worker:
    """Whichever worker finishes a video's last unit at a stage takes the video on to the next.

    It sends out the units that belong to other pools, and does those of its own pool itself. Only for the
    `long_videos` does it send out those too, for the driver to spread over all workers afterwards.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        pool: Pool,
        folder: Location,
        coordinator: Coordinator,
        long_videos: Collection[str],
    ) -> None:
        # torch is imported later, by the first stage that loads weights, and reads these then.
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(pool.threads)
        os.environ["OPENCV_FOR_THREADS_NUM"] = "1"  # Its pictures are small, and its idle threads spin.
        coordinator.forward_logs()
        coordinator.tell(StatusBoard.count, STARTED.format(pool.name), 1)
        self.pipeline, self.pool, self.folder, self.coordinator = pipeline, pool, folder, coordinator
        self.limits, self.watchdog, self.long_videos = pipeline.settings.job, Watchdog(), long_videos
        self.method = method_for(pipeline.settings)
        self.signals = Signals(
            beat=self.watchdog.beat,
            count=lambda counter, amount: coordinator.tell(StatusBoard.count, counter, amount),
            book_request=lambda: coordinator.ask(RequestSchedule.book),
            book_model_request=lambda: coordinator.ask(DailyLimit.book),
        )
        self._last: tuple[CatalogEntry, VideoWork] | None = None

    def __call__(self, row: dict[str, bytes]) -> Iterator[dict[str, bytes]]:
        task = pickle.loads(row["task"])
        if pool_of(task, self.pipeline) in self.pool.serves:
            yield from ({"task": pickle.dumps(later)} for later in self.handle(task))
        else:
            yield row

    def handle(self, task: Task) -> list[Task]:
        """Do a task of this pool, and return those that follow from it."""
        try:
            only_decodes = self.pipeline.stages[task.stage].pool not in self.pool.serves
            return self._decode(task) if only_decodes else self._take_on(task)
        except DualVadError as error:
            self.coordinator.ask(StatusBoard.stop, error)
        except OSError as error:
            self.coordinator.ask(
                StatusBoard.stop, StoppedError(f"cannot reach the storage: {first_line(error)}")
            )
        return []

    def _stage_name(self, task: Task) -> str:
        return type(self.pipeline.stages[task.stage]).__name__

    def _take_on(self, task: Task) -> list[Task]:
        """Do a unit and, if it is the last of its stage, all that follows in this pool. Return the rest."""
        video, name = task.video, self._stage_name(task)
        if not self._run(task):
            return []
        if task.units > 1 and not self.coordinator.ask(
            FinishedUnits.is_last, name, video.key, task.unit, task.units
        ):
            return []
        self.coordinator.tell(CrashRecord.came_through, name)
        while pending := self.pipeline.pending_units(self._work(video)):
            if not self._keeps(tasks := tasks_of(video, pending)):
                return tasks
            if not all(map(self._run, tasks)):
                return []
            self.coordinator.tell(CrashRecord.came_through, self._stage_name(tasks[0]))
        self._end(video)
        return []

    def _keeps(self, tasks: list[Task]) -> bool:
        """Say whether this worker goes on with all of a video's units at its next stage."""
        stage = self.pipeline.stages[tasks[0].stage]
        is_shared = stage.holds_model and len(tasks) > FEW_UNITS and tasks[0].video.key in self.long_videos
        return set(stage.pools) <= set(self.pool.serves) and not is_shared

    def _run(self, task: Task) -> bool:
        """Do a unit unless it is done, and say whether its output is now stored."""
        stage, work = self.pipeline.stages[task.stage], self._work(task.video)
        if self._is_called_off(task):
            return False
        if not work.outputs.has(output := stage.writes.of(task.unit)):
            self._prepare(stage, task)
            self._try(task, lambda: self.pipeline.run_unit(work, stage, task.unit, task.decoded))
        return work.outputs.has(output)

    def _decode(self, task: Task) -> list[Task]:
        """Do the first half of a unit, and return its task for the pool with the model."""
        stage, work = self.pipeline.stages[task.stage], self._work(task.video)
        assert isinstance(stage, DecodingStage)
        check_visible(self.folder)
        decoded = (
            None if self._is_called_off(task) else self._try(task, lambda: stage.decode(work, task.unit))
        )
        return [] if decoded is None else [task._replace(decoded=decoded)]

    def _is_called_off(self, task: Task) -> bool:
        return bool(
            self.coordinator.ask(StatusBoard.error)
            or failure_of(self._work(task.video))
            or self.coordinator.ask(CrashRecord.is_suspect, task.video.key)
        )

    def _try(self, task: Task, action: Callable[[], Any]) -> Any:
        """Return the action's result, or None if the video fails in it or has killed too many workers."""
        name, work = self._stage_name(task), self._work(task.video)
        if self.coordinator.ask(CrashRecord.begin, attempt := (name, task.video.key, task.unit)):
            with self._attempt(attempt, self.limits.stall_seconds), recording_failures(work):
                return action()
            if failure_of(work):
                self._end(task.video)
        elif error := self.coordinator.ask(CrashRecord.suspect, name, task.video.key, work.name):
            raise error
        return None

    def _work(self, video: CatalogEntry) -> VideoWork:
        """Keep the last video's work, with its index and features, since its next unit often follows."""
        if self._last is None or self._last[0] != video:
            self._last = video, work_of(self.folder, video, self.method, self.signals)
        return self._last[1]

    def _end(self, video: CatalogEntry) -> None:
        """Tell the driver that the video is done or has failed."""
        self._work(video).feature_store.clear()
        self.coordinator.ask(StatusBoard.end_video, video.key)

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
            self.pipeline.prepare(stage, self.signals)

    @contextlib.contextmanager
    def _attempt(self, attempt: object, stall_seconds: float) -> Iterator[None]:
        """Run the block under the watchdog, and record that the worker lived through it."""
        try:
            with self.watchdog.allowing(stall_seconds), self.coordinator.busy():
                yield
        finally:
            # This waits, so that the driver has all that the unit counted when the pipeline ends.
            self.coordinator.ask(CrashRecord.end, attempt)
