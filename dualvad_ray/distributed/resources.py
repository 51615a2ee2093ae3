"""How many actors each pool has, and what each actor reserves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dualvad_ray.config import Settings
from dualvad_ray.config.schema import PoolSettings
from dualvad_ray.distributed.capacity import Capacity
from dualvad_ray.errors import SettingsError
from dualvad_ray.pipeline.stage import Stage
from dualvad_ray.probe.dense import DenseProbeStage

MAX_THREADS = 8  # A model on more cores than this is better run as several actors.
LIKELY_CPUS = 8  # of a cluster that cannot say what it will grow to
GPU_THREADS = 2  # A model on a GPU needs few on the host.
# Model pools that run together take turns on the same cores, so each reserves only this share of its own.
SHARED_CPU = 0.35


@dataclass(frozen=True)
class PoolDefaults:
    """How a pool is sized while its stages hold no model."""

    cpus: float = 0.025  # Most such stages only wait, or do a little arithmetic.
    node_share: float = 1.0  # An actor reserves at most this much of a node's cores.
    most_actors: float = math.inf  # Below this, there is one for each CPU.
    # A pool that decodes is left to grow with a cluster. One that reserves next to nothing would never stop.
    decodes: bool = False
    queued_tasks: int = 1  # A unit queued behind a long one could have gone to an idle actor.


POOL_DEFAULTS = {
    "index": PoolDefaults(cpus=1, decodes=True, queued_tasks=8),
    "screen": PoolDefaults(),
    "segment": PoolDefaults(cpus=1, node_share=0.25, decodes=True),
    "score": PoolDefaults(),
    "allocate": PoolDefaults(most_actors=1),
    "probe": PoolDefaults(),
    "teacher": PoolDefaults(most_actors=32),
}


@dataclass(frozen=True)
class Pool:
    """How many actors there are, and what each reserves."""

    name: str
    min_size: int
    max_size: int | None  # None: as many as the cluster has room for
    cpus: float
    gpus: float
    threads: int
    serves: tuple[str, ...] = ()  # its own name, and those of the pools whose work it also does


def size_pools(stages: Sequence[Stage], settings: Settings, capacity: Capacity) -> list[Pool]:
    """Fill in what the settings leave open, for the pools of stages that run at the same time.

    Actors hold their resources while they wait, so pools that together ask for more than there is would
    stall. The defaults therefore fit one node, and a request that a fixed machine cannot meet is refused.
    """
    groups = _merged(stages, settings)
    with_models = {names[-1] for names in groups if any(s.holds_model and s.pool in names for s in stages)}
    pools = [
        replace(_size(names[-1], len(groups) == 1, with_models, settings, capacity), serves=tuple(names))
        for names in groups
    ]
    _check_fit(pools, capacity)
    return pools


def size_workers(settings: Settings, capacity: Capacity) -> Pool:
    """Size the training workers, of which there are exactly `train.workers`."""
    workers, on_gpu = settings.train.workers, settings.model.device == "cuda"
    sharing = workers if capacity.fixed or workers <= capacity.node_cpus else 1
    threads = GPU_THREADS if on_gpu else int(min(max(capacity.node_cpus // sharing, 1), MAX_THREADS))
    pool = Pool("train.workers", workers, workers, 1 if on_gpu else threads, int(on_gpu), threads)
    _check_fit([pool], capacity)
    return pool


def size_replicas(settings: Settings, capacity: Capacity) -> Pool:
    """A model replica is sized like an actor of the probe pool."""
    limits = settings.serve
    asked = settings.pools.probe.model_copy(
        update={"min_size": limits.min_replicas or 1, "max_size": limits.max_replicas}
    )
    (pool,) = size_pools([DenseProbeStage(settings)], settings.replace("pools", probe=asked), capacity)
    return replace(pool, max_size=pool.max_size or max(limits.max_queue, pool.min_size))


def _merged(stages: Sequence[Stage], settings: Settings) -> list[list[str]]:
    """Group the stages' pools, in order. The last of each group does the work of all in it.

    The last pool with a model takes in those before it that neither decode nor have settings of their own.
    A model is then loaded once, and no worker holds a share of a GPU while it waits for another pool.
    """
    groups = [[name] for name in dict.fromkeys(name for stage in stages for name in stage.pools)]
    last = max((groups.index([stage.pool]) for stage in stages if stage.holds_model), default=0)
    while last:
        (before,) = groups[last - 1]
        if POOL_DEFAULTS[before].decodes or getattr(settings.pools, before) != PoolSettings():
            break
        groups[last - 1] += groups.pop(last)
        last -= 1
    return groups


def _check_fit(pools: Sequence[Pool], capacity: Capacity) -> None:
    """Refuse pools whose smallest sizes together need more than a fixed machine has."""
    for resource, there in (("cpus", capacity.cpus), ("gpus", capacity.gpus)):
        needed = sum(pool.min_size * getattr(pool, resource) for pool in pools)
        if capacity.fixed and needed > there + 1e-6:
            asking = (
                f"{p.name}: {p.min_size} x {getattr(p, resource):g}" for p in pools if getattr(p, resource)
            )
            hint = " Use --config cpu." if resource == "gpus" and not there else ""
            raise SettingsError(
                f"the job needs {needed:g} {resource[:3].upper()}s at once ({', '.join(asking)}), "
                f"and this machine has {there:g}.{hint}"
            )


def _size(name: str, alone: bool, with_models: set[str], settings: Settings, capacity: Capacity) -> Pool:
    """Size one pool. `alone` says that no other pool runs beside it."""
    asked, defaults = getattr(settings.pools, name), POOL_DEFAULTS[name]
    threads, gpus = 1, 0.0
    if name not in with_models:
        cpus = min(defaults.cpus, defaults.node_share * capacity.node_cpus)
        most = min(
            defaults.most_actors, capacity.cpus if capacity.is_known else max(capacity.cpus, LIKELY_CPUS)
        )
    elif settings.model.device == "cuda":
        threads, gpus, most = GPU_THREADS, 1 / len(with_models), capacity.gpus
        cpus = min(1, SHARED_CPU * capacity.node_cpus)
    else:
        threads = asked.threads or max(
            int(min(asked.cpus or MAX_THREADS, capacity.node_cpus / asked.min_size)), 1
        )
        cpus, most = min(threads, capacity.node_cpus) * (1 if alone else SHARED_CPU), capacity.cpus // threads
    gpus = gpus if asked.gpus is None else asked.gpus
    if asked.gpus:
        most = capacity.gpus // asked.gpus
    bounded = capacity.fixed or not (name in with_models or defaults.decodes)
    return Pool(
        name,
        asked.min_size,
        asked.max_size or (max(int(most), asked.min_size) if bounded else None),
        round(cpus, 3) if asked.cpus is None else asked.cpus,
        gpus,
        asked.threads or threads,
    )
