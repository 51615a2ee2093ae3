"""What this machine, or a cluster with the nodes that its autoscaler can start, has to offer."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import ray

from dualvad_ray.config import local_gpus
from dualvad_ray.distributed import ray_internals
from dualvad_ray.distributed.runtime import attaching, connect
from dualvad_ray.errors import first_line

log = logging.getLogger(__name__)


class NodeType(NamedTuple):
    """A kind of node that an autoscaler may start, up to `most` times."""

    cpus: float
    gpus: float
    most: int


@dataclass(frozen=True)
class Capacity:
    """The resources that a job can count on."""

    cpus: float  # the most, as far as is known
    gpus: float
    node_cpus: float  # of the smallest node that can work, running or not
    fixed: bool  # no node can join
    node_types: tuple[NodeType, ...] | None = ()  # None: it is not known what an autoscaler can start

    @property
    def is_known(self) -> bool:
        """A cluster with no autoscaler and no workers is waiting for nodes that someone will add."""
        return self.node_types is not None and self.cpus > 0

    def room_for(self, bundles: list[dict[str, float]]) -> list[dict[str, float]]:
        """Return those of the workers' resources that fit on the nodes that can be started, GPUs first."""
        free = [
            (kind.cpus, kind.gpus)
            for kind in self.node_types or ()
            for _ in range(min(kind.most, len(bundles)))
        ]
        fitting = []
        for bundle in sorted(bundles, key=lambda bundle: (-bundle.get("GPU", 0), -bundle.get("CPU", 0))):
            for at, (cpus, gpus) in enumerate(free):
                left = cpus - bundle.get("CPU", 0), gpus - bundle.get("GPU", 0)
                if min(left) > -1e-6:
                    free[at] = left
                    fitting.append(bundle)
                    break
        return fitting

    def gpus_for_the_preset(self) -> float:
        """Count the GPUs by which a preset is chosen, with a warning if there may be some unseen."""
        if not self.gpus and not self.is_known:
            log.warning(
                "The cluster has no GPU now, and it cannot be told whether it can start one, so the job "
                "takes the small CPU model. If it can, run the command with --config gpu."
            )
        return self.gpus


def capacity() -> Capacity:
    """Describe the cluster, or the embedded Ray that would start. This starts none."""
    if not attaching():
        cpus = ray_internals.local_cpus()
        return Capacity(cpus, local_gpus(), cpus, fixed=True)
    with connect():
        now, types = ray.cluster_resources(), startable_node_types()
        running = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
    return Capacity(
        cpus=max(now.get("CPU", 0), sum(kind.cpus * kind.most for kind in types or ())),
        gpus=max(now.get("GPU", 0), sum(kind.gpus * kind.most for kind in types or ())),
        node_cpus=min(filter(None, [*running, *(kind.cpus for kind in types or ())]), default=1),
        fixed=False,
        node_types=types,
    )


def startable_node_types() -> tuple[NodeType, ...] | None:
    """Return what the attached cluster's autoscaler may start, or None if that cannot be found out."""
    try:
        config = ray_internals.autoscaler_config()
        return None if config is None else node_types_of(config)
    except Exception as error:  # The file or the Kubernetes API may be closed to a job in any number of ways.
        log.info("The autoscaler's configuration cannot be read: %s", first_line(error))
        return None


def node_types_of(config: Mapping[str, Any]) -> tuple[NodeType, ...] | None:
    """Read the node types of a cluster file, with the defaults that Ray gives it."""
    types, most_in_all = [], config.get("max_workers", 2)
    for name, kind in config.get("available_node_types", {}).items():
        default = 0 if name == config.get("head_node_type") else most_in_all
        if most := min(kind.get("max_workers", default), most_in_all):
            if not (resources := kind.get("resources")):  # Only the cloud knows what such a node has.
                return None
            types.append(NodeType(resources.get("CPU", 0), resources.get("GPU", 0), most))
    return tuple(types)
