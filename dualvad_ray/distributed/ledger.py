"""What the workers of one pipeline must agree on. It lives as long as the pipeline, on the driver's node."""

import time
from collections import Counter, defaultdict
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dualvad_ray.errors import DualVadError


class Ledger:
    def __init__(self) -> None:
        self.attempts: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.arrivals: dict[str, list[int]] = defaultdict(list)
        self.warnings: dict[str, None] = {}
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

    def warn(self, message: str) -> None:
        self.warnings[message] = None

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

    def state(self) -> tuple[Counter[str], list[str], DualVadError | None]:
        return self.counts, list(self.warnings), self.error


def start_ledger() -> Any:
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(Ledger).options(num_cpus=0, scheduling_strategy=here).remote()
