"""Say what a job is waiting for when a cluster starts no worker for it, and stop it in the end."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import ray

from dualvad_ray.config import Settings
from dualvad_ray.distributed.capacity import Capacity
from dualvad_ray.distributed.resources import Pool
from dualvad_ray.errors import StoppedError
from dualvad_ray.wording import counted

log = logging.getLogger(__name__)

NOTICE_SECONDS = 60.0
STARTED = "started {}"  # the counter by which a pool's worker says that it is there


class WorkerWait:
    """The time for which no worker has been at work. Ray itself waits for ever, and says nothing."""

    def __init__(self, pools: Sequence[Pool], capacity: Capacity, settings: Settings) -> None:
        self.pools, self.capacity, self.limit = pools, capacity, settings.job.wait_seconds
        self._since, self._told, self._counters = time.monotonic(), False, set[str]()

    def hear(self, counts: Counter[str]) -> None:
        """Take in what the workers have counted since the last call. Anything at all ends the wait."""
        if counts:
            self._since, self._told = time.monotonic(), False
            self._counters.update(counts)

    def check(self) -> None:
        """Warn after a minute of waiting, and raise after `job.wait_seconds`."""
        if self.capacity.fixed:  # What one machine cannot meet has been refused.
            return
        waited = time.monotonic() - self._since
        if waited >= NOTICE_SECONDS and not self._told:
            self._told = True
            log.warning(
                "No worker is running yet. %s The job stops after %g seconds of waiting (job.wait_seconds).",
                self._situation(),
                self.limit,
            )
        if waited >= self.limit:
            raise StoppedError(
                f"the cluster started no worker in {self.limit:g} seconds, which is job.wait_seconds. "
                f"{self._situation()} Then run the same command again."
            )

    def until_ready(self, reference: Any) -> Any:
        """Return the value of a Ray reference that is ready as soon as the cluster has found room."""
        while not ray.wait([reference], timeout=0.25)[0]:
            self.check()
        return ray.get(reference)

    def _situation(self) -> str:
        absent = [pool for pool in self.pools if STARTED.format(pool.name) not in self._counters]
        pools, types = absent or self.pools, self.capacity.node_types
        needs = " and ".join(
            f"{counted(pool.min_size, 'worker')} with {describe(pool.cpus, pool.gpus)} for {pool.name}"
            for pool in pools
        )
        now, free = ray.cluster_resources(), ray.available_resources()
        there = f"{describe(now.get('CPU', 0), now.get('GPU', 0))}, with "
        there += f"{describe(free.get('CPU', 0), free.get('GPU', 0))} free"
        if types and not all(any(t.cpus >= p.cpus and t.gpus >= p.gpus for t in types) for p in pools):
            advice = (
                f"Its autoscaler can start only {describe_types(types)}: add a larger node type, or ask "
                "for less with --config cpu or the pools settings."
            )
        elif types == ():
            advice = (
                "It has no autoscaler: add a node, or ask for less with --config cpu or the pools settings."
            )
        else:
            advice = "`ray status` shows whether nodes are starting, or why not, such as a spent quota."
        return f"The job needs {needs}. The cluster has {there}. {advice}"


def describe(cpus: float, gpus: float) -> str:
    return " and ".join(f"{n:g} {noun}{'' if n == 1 else 's'}" for n, noun in ((cpus, "CPU"), (gpus, "GPU")))


def describe_types(types: Iterable[tuple[float, float, int]]) -> str:
    return ", and ".join(f"{counted(most, 'node')} with {describe(cpus, gpus)}" for cpus, gpus, most in types)


def wait_for_room(pool: Pool, capacity: Capacity, settings: Settings) -> None:
    """Return when the cluster has had room for one of the pool's workers."""
    bundle = {name: amount for name, amount in (("CPU", pool.cpus), ("GPU", pool.gpus)) if amount}
    if capacity.fixed or not bundle:
        return
    reservation = ray.util.placement_group([bundle])
    try:
        WorkerWait([pool], capacity, settings).until_ready(reservation.ready())
    finally:
        ray.util.remove_placement_group(reservation)
