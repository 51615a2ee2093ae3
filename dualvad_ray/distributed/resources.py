"""How many actors each pool has, and what each actor reserves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dualvad_ray.config import Settings
from dualvad_ray.distributed.runtime import Capacity
from dualvad_ray.errors import SettingsError

MAX_THREADS = 8  # a model on more cores than this is better run as several actors


@dataclass(frozen=True)
class Pool:
    name: str
    min_size: int
    max_size: int | None  # None: as many as the cluster has room for
    cpus: float
    gpus: float
    threads: int


def size_pools(names: Sequence[str], settings: Settings, capacity: Capacity) -> list[Pool]:
    """Fill in what the settings leave open, for pools that run at the same time.

    Actors hold their resources while they wait, so pools that together ask for more than there is would
    stall. The defaults therefore fit one node, and a request that a fixed machine cannot meet is refused.
    """
    models = [name for name in names if _holds_model(name, settings)]
    pools = [_size(name, names, models, settings, capacity) for name in names]
    _check_fit(pools, capacity)
    return pools


def size_workers(settings: Settings, capacity: Capacity) -> Pool:
    """Size the training workers, of which there are exactly `train.workers`."""
    workers, on_gpu = settings.train.workers, settings.model.device == "cuda"
    sharing = workers if capacity.fixed or workers <= capacity.node_cpus else 1
    threads = 2 if on_gpu else int(min(max(capacity.node_cpus // sharing, 1), MAX_THREADS))
    pool = Pool("train.workers", workers, workers, 1 if on_gpu else threads, int(on_gpu), threads)
    _check_fit([pool], capacity)
    return pool


def size_replicas(settings: Settings, capacity: Capacity) -> Pool:
    """A model replica is sized like an actor of the probe pool."""
    limits = settings.serve
    asked = settings.pools.probe.model_copy(
        update={"min_size": limits.min_replicas or 1, "max_size": limits.max_replicas}
    )
    (pool,) = size_pools(["probe"], settings.replace("pools", probe=asked), capacity)
    return replace(pool, max_size=pool.max_size or max(limits.max_queue, pool.min_size))


def _check_fit(pools: Sequence[Pool], capacity: Capacity) -> None:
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


def _holds_model(name: str, settings: Settings) -> bool:
    if name == "score":
        return settings.segments.scorer in ("probe", "stead")
    return name == "probe" or (name == "teacher" and settings.teacher.base_url is None)


def _size(
    name: str, names: Sequence[str], models: Sequence[str], settings: Settings, capacity: Capacity
) -> Pool:
    asked, alone = getattr(settings.pools, name), len(names) == 1
    threads, gpus = 1, 0.0
    if name not in models:
        cpus = min(1, capacity.node_cpus / 4) if name in ("segment", "index") else 0.025
        cpus = 1 if alone and name == "index" else cpus
        most = 1 if name == "allocate" else capacity.cpus
    elif settings.model.device == "cuda":
        threads, gpus, most = 2, 1 / len(models), capacity.gpus
        cpus = min(1, 0.35 * capacity.node_cpus)
    else:
        threads = asked.threads or max(
            int(min(asked.cpus or MAX_THREADS, capacity.node_cpus / asked.min_size)), 1
        )
        # Model pools that run together take turns on the same cores, so each reserves only a share.
        cpus, most = min(threads, capacity.node_cpus) * (1 if alone else 0.35), capacity.cpus // threads
    gpus = gpus if asked.gpus is None else asked.gpus
    if asked.gpus:
        most = capacity.gpus // asked.gpus
    # What reserves next to nothing would grow without end on a cluster, so it is bounded there too.
    bounded = capacity.fixed or (name not in models and name not in ("segment", "index"))
    return Pool(
        name,
        asked.min_size,
        asked.max_size or (max(int(most), asked.min_size) if bounded else None),
        round(cpus, 3) if asked.cpus is None else asked.cpus,
        gpus,
        asked.threads or threads,
    )
