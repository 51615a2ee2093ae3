"""The actor of a pool. It turns a bad video into a failed row, and a bad machine into one clear error."""

import contextlib
import faulthandler
import math
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray

from dualvad_ray.config import Settings
from dualvad_ray.distributed.ledger import forward_logs
from dualvad_ray.distributed.resources import Pool
from dualvad_ray.distributed.runtime import check_visible
from dualvad_ray.errors import DualVadError, StoppedError, VideoError, first_line, is_machine_fault
from dualvad_ray.io.storage import Location
from dualvad_ray.probing.stage import Signals, Stage, Unit

StageFactory = Callable[[Location, Settings, Signals], Stage]
LOADING_FACTOR = 6  # Loading may include a download, so it gets this many times `job.stall_seconds`.


class Worker:
    def __init__(
        self, stages: Sequence[StageFactory], pool: Pool, folder: Location, settings: Settings, ledger: Any
    ) -> None:
        # torch is imported later, by the first stage that loads weights, and reads these then.
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(pool.threads)
        forward_logs(ledger)
        self.folder, self.settings, self.ledger = folder, settings, ledger
        signals = Signals(
            self._beat, lambda counter, amount: ledger.count.remote(counter, amount), self._book_request
        )
        self.stages = [make(folder, settings, signals) for make in stages]
        self.prepared: set[Stage] = set()

    def __call__(self, row: dict[str, bytes]) -> list[dict[str, bytes]]:
        units = [pickle.loads(row["unit"])]
        try:
            if ray.get(self.ledger.stopped.remote()):
                return []
            for stage in self.stages:
                units = [following for unit in units for following in self._pass(stage, unit)]
        except DualVadError as error:
            ray.get(self.ledger.stop.remote(error))
            return []
        except OSError as error:
            ray.get(self.ledger.stop.remote(StoppedError(f"cannot reach the storage: {first_line(error)}")))
            return []
        return [{"unit": pickle.dumps(unit)} for unit in units]

    def _pass(self, stage: Stage, unit: Unit) -> list[Unit]:
        task, work = f"{type(stage).__name__} {unit.video.key}", stage.work(unit)
        if (work / "failed.json").exists():
            return []
        if stage.gathers and not ray.get(self.ledger.arrive.remote(task, unit.number, unit.count)):
            return []
        if not stage.output(unit).exists():
            self._prepare(stage, f"{task} {unit.number} prepare")
            try:
                with (
                    self._attempt(f"{task} {unit.number}", VideoError, "it killed or hung its worker"),
                    self._watchdog(),
                ):
                    stage.run(unit)
            except Exception as error:  # Whatever one odd file sets off in a decoder or a processor.
                if is_machine_fault(error):
                    raise StoppedError(f"a worker's machine failed: {first_line(error)}") from error
                if isinstance(error, DualVadError) and not isinstance(error, VideoError):
                    raise
                unit.video.location.parent.info()  # This raises if the storage is to blame.
                work.fail(
                    str(error)
                    if isinstance(error, VideoError)
                    else f"{type(error).__name__}: {first_line(error)}"
                )
                return []
        return stage.following(unit)

    def _prepare(self, stage: Stage, task: str) -> None:
        if stage in self.prepared:
            return
        check_visible(self.folder)
        self.ledger.count.remote("workers", 1)
        reason = "a worker hung or died, perhaps for lack of memory, while loading weights"
        with self._attempt(task, StoppedError, reason), self._watchdog(LOADING_FACTOR):
            stage.prepare()
        self.prepared.add(stage)

    @contextlib.contextmanager
    def _attempt(self, task: str, failure: type[DualVadError], reason: str) -> Iterator[None]:
        """Ray gives a dead worker's unit to a new one for ever. The ledger's count puts an end to that."""
        if ray.get(self.ledger.begin.remote(task)) > self.settings.job.attempts:
            raise failure(f"{reason} {self.settings.job.attempts} times")
        try:
            yield
        finally:
            self.ledger.end.remote(task)

    @contextlib.contextmanager
    def _watchdog(self, factor: float = 1) -> Iterator[None]:
        self.armed, self.limit = -math.inf, factor * self.settings.job.stall_seconds
        self._beat()
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()

    def _beat(self) -> None:
        """Put off the watchdog. It is faulthandler's, which ends even a process stuck with the GIL held."""
        if time.monotonic() - self.armed > self.limit / 100:
            self.armed = time.monotonic()
            faulthandler.dump_traceback_later(self.limit, exit=True, file=sys.__stderr__ or 2)

    def _book_request(self) -> float | None:
        teacher = self.settings.teacher
        return ray.get(
            self.ledger.book_request.remote(60 / teacher.requests_per_minute, teacher.max_requests)
        )
