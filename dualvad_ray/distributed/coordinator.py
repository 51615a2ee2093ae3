"""The actor that holds a job's agreements on the driver's node, and the driver's watch on it."""

import contextlib
import logging
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dualvad_ray.distributed.agreements import StatusBoard
from dualvad_ray.errors import DualVadError, StoppedError, first_line

log = logging.getLogger(__name__)

P = ParamSpec("P")
R = TypeVar("R")

POLL_SECONDS, BUSY_SECONDS = 0.25, 2.0


class _Host:
    """Calls a method on whichever of its objects is of that method's class."""

    def __init__(self, *members: object) -> None:
        self.members = {type(member).__name__: member for member in members}

    def call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return method(self.members[method.__qualname__.partition(".")[0]], *arguments)


class Coordinator:
    """A handle to a `StatusBoard` and other agreements, which any worker of the job can use.

    They share one actor, since each actor is a process: `coordinator.ask(CrashRecord.begin, task)`.
    """

    def __init__(self, *members: object) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._name, self._notes_shown = f"dualvad-{uuid.uuid4().hex}", set[str]()
        host = ray.remote(_Host).options(
            name=self._name, num_cpus=0, scheduling_strategy=here, enable_task_events=False
        )
        self._actor = host.remote(StatusBoard(), *members)
        self._end_watch: Callable[[], None] = lambda: None

    def __getstate__(self) -> str:
        """Travel as a name: an actor's handle is an object reference, which a restarted worker may lack."""
        return self._name

    def __setstate__(self, name: str) -> None:
        self._name, self._actor = name, ray.get_actor(name)

    def ask(self, method: Callable[Concatenate[Any, P], R], *arguments: P.args, **none: P.kwargs) -> R:
        return ray.get(self._actor.call.remote(method, *arguments))

    def tell(self, method: Callable[Concatenate[Any, P], None], *arguments: P.args, **none: P.kwargs) -> None:
        """Call a method without waiting for it."""
        self._actor.call.remote(method, *arguments)

    def close(self) -> None:
        """Ctrl-C may have come just as a watch began or ended. Its thread must not outlast Ray."""
        self._end_watch()
        ray.kill(self._actor)

    def forward_logs(self) -> None:
        """In a worker: carry the package's messages to the driver, which prints each once."""
        package = logging.getLogger("dualvad_ray")
        package.handlers = [_ToDriver(self)]
        package.setLevel(logging.INFO)

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        """In a worker: keep telling the driver that it is at work, so that the job is not taken to wait."""
        finished = threading.Event()

        def say_so() -> None:
            while not finished.wait(BUSY_SECONDS):
                self.tell(StatusBoard.count, "busy", 1)

        self.tell(StatusBoard.count, "busy", 1)
        threading.Thread(target=say_so, daemon=True).start()
        try:
            yield
        finally:
            finished.set()

    @contextlib.contextmanager
    def watched(self, report: Callable[[Counter[str], list[str]], None]) -> Iterator[None]:
        """On the driver: pass on the workers' counts and ended videos, from another thread, during the block.

        An error of `report`, or one with which a worker stopped the job, is raised when the block ends.
        """
        finished, errors = threading.Event(), list[BaseException]()
        watcher = threading.Thread(target=self._watch, args=(report, finished, errors), daemon=True)

        def end_watch() -> None:
            finished.set()
            if watcher.is_alive():
                watcher.join()

        self._end_watch, stopped = end_watch, None
        watcher.start()
        try:
            yield
        except DualVadError as error:
            stopped = error
        finally:
            end_watch()
        # A worker's own error says more than Ray's.
        if cause := (errors[0] if errors else self.ask(StatusBoard.error) or stopped):
            raise cause

    def _watch(
        self,
        report: Callable[[Counter[str], list[str]], None],
        finished: threading.Event,
        errors: list[BaseException],
    ) -> None:
        last = False
        while not last:
            last = finished.wait(POLL_SECONDS)
            try:
                counts, ended, notes = self.ask(StatusBoard.take)
                for level, message in notes:
                    if message not in self._notes_shown:
                        self._notes_shown.add(message)
                        log.log(level, message)
                report(counts, ended)
            except ray.exceptions.RayError as error:
                errors.append(StoppedError(f"Ray stopped the job: {first_line(error)}"))
                return
            except Exception as error:  # The main thread raises it, once the workers have stopped.
                errors.append(error)
                self.tell(StatusBoard.stop, StoppedError(first_line(error)))
                return


class _ToDriver(logging.Handler):
    """Sends a worker's log records to the status board."""

    def __init__(self, coordinator: Coordinator) -> None:
        super().__init__()
        self.coordinator = coordinator

    def emit(self, record: logging.LogRecord) -> None:
        self.coordinator.tell(StatusBoard.note, record.levelno, record.getMessage())
