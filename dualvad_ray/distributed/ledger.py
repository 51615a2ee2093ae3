"""What the workers of one pipeline must agree on. It lives as long as the pipeline, on the driver's node."""

import contextlib
import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dualvad_ray.errors import DualVadError
from dualvad_ray.reporting.progress import ProgressBar

log = logging.getLogger(__name__)


class Ledger:
    def __init__(self) -> None:
        self.attempts: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.arrivals: dict[str, list[int]] = defaultdict(list)
        self.notes: dict[tuple[int, str], None] = {}  # level and message, each once
        self.error: DualVadError | None = None
        self.next_request = 0.0

    def begin(self, task: str) -> int:
        """Return which attempt at this task begins. An earlier one that never ended killed its worker."""
        self.attempts[task] += 1
        return self.attempts[task]

    def end(self, task: str) -> None:
        del self.attempts[task]

    def arrive(self, task: str, number: int, count: int) -> bool:
        """Say whether this unit is the last of its video to arrive. Asking again gives the same answer."""
        arrived = self.arrivals[task]
        if number not in arrived:
            arrived.append(number)
        return len(arrived) == count and arrived[-1] == number

    def count(self, counter: str, amount: int) -> None:
        self.counts[counter] += amount

    def reach(self, counter: str, value: int) -> None:
        self.counts[counter] = value

    def note(self, level: int, message: str) -> None:
        self.notes[level, message] = None

    def stop(self, error: DualVadError) -> None:
        self.error = self.error or error

    def stopped(self) -> bool:
        return self.error is not None

    def book_request(self, interval: float, most: int) -> float | None:
        """Return how long to wait before sending a request to the teacher, or None if `most` were sent."""
        if self.counts["requests"] >= most:
            return None
        self.counts["requests"] += 1
        now = time.monotonic()
        slot = max(now, self.next_request)
        self.next_request = slot + interval
        return slot - now

    def state(self, seen: int) -> tuple[Counter[str], list[tuple[int, str]], DualVadError | None]:
        return self.counts, list(self.notes)[seen:], self.error


@contextlib.contextmanager
def watched_ledger(bar: ProgressBar) -> Iterator[Any]:
    """Start a ledger, show what reaches it, and raise the error with which a worker stopped the job."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    ledger = ray.remote(Ledger).options(num_cpus=0, scheduling_strategy=here).remote()
    finished = threading.Event()
    watcher = threading.Thread(target=_watch, args=(ledger, bar, finished), daemon=True)
    stopped = None
    with bar:
        watcher.start()
        try:
            yield ledger
        except DualVadError as error:
            stopped = error
        finally:
            finished.set()
            watcher.join(timeout=5)
    stopped = ray.get(ledger.state.remote(0))[-1] or stopped  # A worker's own error says more than Ray's.
    ray.kill(ledger)
    if stopped:
        raise stopped


def _watch(ledger: Any, bar: ProgressBar, finished: threading.Event) -> None:
    seen, last = 0, False
    while not last:
        last = finished.wait(0.5)
        try:
            counts, notes, _ = ray.get(ledger.state.remote(seen))
        except ray.exceptions.RayError:
            return
        for level, message in notes:
            log.log(level, message)
        seen += len(notes)
        bar.show(counts["done"], counts["total"], waiting=not counts["workers"])


def forward_logs(ledger: Any) -> None:
    """In a worker: carry the package's messages to the driver, which prints each once."""

    class ToLedger(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            ledger.note.remote(record.levelno, record.getMessage())

    package = logging.getLogger("dualvad_ray")
    package.handlers = [ToLedger()]
    package.setLevel(logging.INFO)
