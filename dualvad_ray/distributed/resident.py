"""Run pipelines on a fixed number of actors that stay: for `watch`, and for a scan on a small machine.

Ray Data starts a pool's actors anew for each dataset, and with them the models. That is too slow for work
that comes a few seconds at a time, and a few cores gain nothing from pools that grow.
"""

import contextlib
import copy
import itertools
import math
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import ray

from dualvad_ray.config import Settings
from dualvad_ray.distributed.agreements import FinishedUnits
from dualvad_ray.distributed.capacity import Capacity
from dualvad_ray.distributed.coordinator import Coordinator
from dualvad_ray.distributed.executor import RayExecutor
from dualvad_ray.distributed.resources import Pool, size_pools
from dualvad_ray.distributed.runtime import stopping_on_rays_errors
from dualvad_ray.distributed.startup import loading_libraries
from dualvad_ray.distributed.waiting import WorkerWait
from dualvad_ray.distributed.worker import Task, Worker, pool_of
from dualvad_ray.errors import DualVadError
from dualvad_ray.models.memory import return_freed_memory
from dualvad_ray.pipeline.pipeline import Executor, Pipeline
from dualvad_ray.pipeline.stage import IndexStage, Stage, Unit
from dualvad_ray.scan.screen import EmbeddingStage
from dualvad_ray.scoring.methods import method_for
from dualvad_ray.storage import Location

MOST_WORKERS = 4  # of a pool on one machine, unless its settings ask for more
# After this long, work in the background lets the job look at what else there is to do.
TURN_SECONDS = 10.0
HEAD_START_SECONDS = 2.0
# While one unit is matched and stored, on one core, another keeps the encoders busy on the rest.
ENCODER_LANES = 2
_LOADING = threading.Lock()


def lanes_of(pool: Pool, settings: Settings) -> int:
    """Return how many urgent units a worker runs at once. A death costs each of them one of its attempts."""
    return min(ENCODER_LANES, settings.job.attempts) if EmbeddingStage.pool in pool.serves else 1


class _Lane(Worker):
    """A worker that serves any pipeline made of its own one's stages, or of others with the same settings."""

    turn: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()

    def do(self, kinds: Sequence[type[Stage]], task: Task) -> list[Task]:
        self.pipeline, self._last = self.pipeline.with_stages(kinds), None
        self.signals.count("workers", 1)
        return self.handle(task)

    def _run(self, task: Task) -> bool:
        """Only the encoders can serve two threads. For any other stage, the urgent lanes take turns."""
        embeds = isinstance(self.pipeline.stages[task.stage], EmbeddingStage)
        with contextlib.nullcontext() if embeds else self.turn:
            return super()._run(task)

    def _prepare(self, stage: Stage, task: Task) -> None:
        """The weights may be on their way already, for another lane or ahead of time."""
        with _LOADING if stage not in self.pipeline.prepared else contextlib.nullcontext():
            super()._prepare(stage, task)


class ResidentWorker:
    """Runs urgent units and one in the background, in threads that share the models.

    The one in the background stands still at its next heartbeat until the urgent ones are done.
    """

    def __init__(self, pipeline: Pipeline, pool: Pool, folder: Location, coordinator: Coordinator) -> None:
        # After a death, units run one at a time, so that only the video that kills workers is blamed.
        has_died = ray.get_runtime_context().was_current_actor_reconstructed
        lanes = 1 + (1 if has_died else lanes_of(pool, pipeline.settings))
        self.background, *self.urgent = (_Lane(pipeline, pool, folder, coordinator, ()) for _ in range(lanes))
        self.background.signals = replace(self.background.signals, beat=self._give_way)
        self._pipeline, self._idle, self._started = pipeline, queue.SimpleQueue[_Lane](), time.monotonic()
        turn = threading.Lock()
        for lane in self.urgent:
            lane.turn = turn
            self._idle.put(lane)

    def load(self) -> DualVadError | None:
        """Load the weights before the first unit has to wait for them."""
        lane = self.urgent[0]
        try:
            for stage in self._pipeline.stages:
                if stage.pool in lane.pool.serves and stage.expects_units:
                    with _LOADING, loading_libraries(), lane.coordinator.busy():
                        self._pipeline.prepare(stage, lane.signals)
        except DualVadError as error:
            return error
        return None

    @ray.method(num_returns=2)
    def do(
        self, kinds: Sequence[type[Stage]], task: Task, decoded: Any, is_urgent: bool
    ) -> tuple[list[Task] | None, Any]:
        """Return the tasks that follow, or else the decoded unit, which the driver passes on unread."""
        later = self._in_its_lane(kinds, task._replace(decoded=decoded), is_urgent)
        return (None, later[0].decoded) if later and later[0].decoded is not None else (later, None)

    def tidy(self) -> None:
        """Let go of the memory of the last decoded unit, which Ray has copied by now."""
        return_freed_memory()

    def _in_its_lane(self, kinds: Sequence[type[Stage]], task: Task, is_urgent: bool) -> list[Task]:
        if not is_urgent:
            # Ray gives a restarted worker all its units again. The urgent ones are to pass by themselves.
            time.sleep(max(self._started + HEAD_START_SECONDS - time.monotonic(), 0))
            self._give_way()
            return self.background.do(kinds, task)
        lane = self._idle.get()
        try:
            return lane.do(kinds, task)
        finally:
            self._idle.put(lane)

    def _give_way(self) -> None:
        self.background.watchdog.beat()
        while self._idle.qsize() < len(self.urgent):
            time.sleep(0.05)
            self.background.watchdog.beat()


class _Call(NamedTuple):
    """A task, with the pipeline whose stages it counts by."""

    pipeline: Pipeline
    task: Task

    @property
    def unit(self) -> tuple[str, type[Stage], Unit]:
        return self.task.video.key, type(self.pipeline.stages[self.task.stage]), self.task.unit


@dataclass
class _ActorPool:
    """The workers of one pool."""

    pool: Pool
    actors: list[Any]
    lanes: int  # of each, for urgent units


class _Running(NamedTuple):
    """A call that an actor has been given."""

    actor: Any
    call: _Call
    decoded: Any  # Ray's reference to what it decodes


class _Dispatcher:
    """Gives each task to an idle worker of its pool, and likewise those that come of it."""

    def __init__(self, pools: Sequence[_ActorPool], is_urgent: bool) -> None:
        self.pools, self.is_urgent = pools, is_urgent
        self.running: dict[Any, _Running] = {}  # by Ray's reference to the tasks that follow
        self._queues = [deque[_Call]() for _ in pools]
        self._units: set[tuple[str, type[Stage], Unit]] = set()  # that run or wait

    def replace_waiting(self, calls: Iterable[_Call]) -> None:
        """Of what an earlier turn has left waiting, only the units that are decoded already go on."""
        self._queues = [deque(c for c in each if c.task.decoded is not None) for each in self._queues]
        self._units = {call.unit for call in self._calls()}
        self._add(calls)

    def has_work_for(self, keys: Container[str]) -> bool:
        return any(call.task.video.key in keys for call in self._calls())

    def advance(self, seconds: float) -> None:
        """Hand out what can start, and wait so long for a call to end."""
        self._hand_out()
        for reference in ray.wait(list(self.running), timeout=seconds)[0]:
            actor, call, decoded = self.running.pop(reference)
            self._units.remove(call.unit)
            if (later := ray.get(reference)) is None:
                later = [call.task._replace(decoded=decoded)]
                actor.tidy.options(max_task_retries=0).remote()
            self._add(_Call(call.pipeline, task) for task in later)
            self._hand_out()

    def _add(self, calls: Iterable[_Call]) -> None:
        queues = {name: q for q, p in zip(self._queues, self.pools, strict=True) for name in p.pool.serves}
        for call in calls:
            if call.unit not in self._units:
                self._units.add(call.unit)
                queues[pool_of(call.task, call.pipeline)].append(call)

    def _calls(self) -> Iterator[_Call]:
        return itertools.chain((each.call for each in self.running.values()), *self._queues)

    def _hand_out(self) -> None:
        """Start from the last pool. Decoded pictures wait in memory, so while it is busy, few are decoded."""
        room = math.inf
        for workers, waiting in zip(self.pools[::-1], self._queues[::-1], strict=True):
            lanes = workers.actors * (workers.lanes if self.is_urgent else 1)
            idle = list((Counter(lanes) - Counter(each.actor for each in self.running.values())).elements())
            while waiting and idle and len(lanes) - len(idle) < room:
                actor, (pipeline, task) = idle.pop(), (call := waiting.popleft())
                later, decoded = actor.do.remote(
                    pipeline.kinds, task._replace(decoded=None), task.decoded, self.is_urgent
                )
                self.running[later] = _Running(actor, call, decoded)
            room = math.inf if idle else min(room, len(workers.actors) - len(waiting))


def suits_resident_workers(settings: Settings, capacity: Capacity) -> bool:
    """Say whether a job is done sooner, and in less memory, on workers that stay."""
    return settings.scans and capacity.fixed and capacity.cpus <= MOST_WORKERS


class ResidentExecutor(RayExecutor):
    """Has a fixed number of workers in each pool, from its first work or `start` to its end."""

    _actor_pools: Sequence[_ActorPool] = ()
    _loading: Sequence[Any] = ()  # Ray's references to the calls that load the models

    def start(self, pipeline: Pipeline, folder: Location) -> None:
        """Start the workers, and wait until they have loaded the pipeline's models."""
        coordinator = self._coordinator_for(pipeline.settings)
        self._start_workers(pipeline, folder, coordinator)
        wait = WorkerWait(self._pools, self.capacity, pipeline.settings)
        with coordinator.watched(lambda counts, ended: wait.hear(counts)), stopping_on_rays_errors():
            self._load_ahead()
            for loading in self._loading:
                if error := wait.until_ready(loading):
                    raise error
        self._loading = ()

    def _start_workers(self, pipeline: Pipeline, folder: Location, coordinator: Coordinator) -> None:
        first, *others = size_pools(pipeline.stages[1:], pipeline.settings, self.capacity)
        self._pools = [replace(first, serves=(IndexStage.pool, *first.serves)), *others]
        # The workers with the models are started first, since they take longest.
        started = [self._actor_pool(pipeline, pool, folder, coordinator) for pool in self._pools[::-1]]
        self._actor_pools = started[::-1]
        self._urgent, self._background = (_Dispatcher(self._actor_pools, each) for each in (True, False))
        self._dispatcher, self._should_yield = self._urgent, lambda: False
        self.callback(self._dismiss)

    def _load_ahead(self, **options: Any) -> None:
        actors = (actor for workers in self._actor_pools for actor in workers.actors)
        self._loading = [actor.load.options(**options).remote() for actor in actors]

    def in_the_background(self, should_yield: Callable[[], bool]) -> Executor:
        other = copy.copy(self)
        other._dispatcher, other._should_yield = self._background, should_yield
        return other

    def _adapt_ray_data(self) -> None:
        """Leave Ray Data alone, since it is not used here and takes seconds to import."""

    def _actor_pool(
        self, pipeline: Pipeline, pool: Pool, folder: Location, coordinator: Coordinator
    ) -> _ActorPool:
        size = max(min(pool.max_size or 1, MOST_WORKERS) if self.capacity.fixed else 1, pool.min_size)
        # As in Ray Data, a worker that dies comes back and tries again, until the `CrashRecord` says no.
        options = {
            "max_restarts": -1,
            "max_task_retries": -1,
            "enable_task_events": False,
            "max_concurrency": 1 + (lanes := lanes_of(pool, pipeline.settings)),
        }
        remote = ray.remote(ResidentWorker).options(num_cpus=pool.cpus, num_gpus=pool.gpus, **options)
        actors = [remote.remote(pipeline, pool, folder, coordinator) for _ in range(size)]
        return _ActorPool(pool, actors, lanes)

    def _dismiss(self) -> None:
        # Otherwise Ray would announce that it tries them again.
        for call in (*self._loading, *self._urgent.running, *self._background.running):
            ray.cancel(call)
        for actor in (actor for workers in self._actor_pools for actor in workers.actors):
            ray.kill(actor)

    def _stream(
        self, pipeline: Pipeline, folder: Location, tasks: list[Task], coordinator: Coordinator
    ) -> list[Task]:
        """In the background, a turn may end while its units go on. The next one then finds them."""
        if not self._actor_pools:
            self._start_workers(
                pipeline.with_stages(method_for(pipeline.settings).stages), folder, coordinator
            )
            # New videos will need the models. If loading fails, the first unit tries again and says why.
            if pipeline.kinds == (IndexStage,):
                self._load_ahead(max_task_retries=0)
        coordinator.ask(FinishedUnits.clear)
        self._wait = WorkerWait(self._pools, self.capacity, pipeline.settings)
        dispatcher, keys = self._dispatcher, {task.video.key for task in tasks}
        turn_ends = math.inf if dispatcher.is_urgent else time.monotonic() + TURN_SECONDS
        dispatcher.replace_waiting(_Call(pipeline, task) for task in tasks)
        with stopping_on_rays_errors():
            while dispatcher.has_work_for(keys):
                dispatcher.advance(0.25)
                self._wait.check()
                if time.monotonic() > turn_ends or self._should_yield():
                    break
        return []
