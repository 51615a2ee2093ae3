"""All that leans on names which Ray keeps private. `tests/test_ray_internals.py` fails when they change."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from typing import Any

import ray

BY_VALUE = "dualvad_arguments_by_value"
RAY_LOG_HANDLERS = ("PlainRayHandler", "StreamHandler")


def local_cpus() -> float:
    """Count the CPUs that an embedded Ray would offer, within any container's limit."""
    return ray._private.utils.get_num_cpus()


def autoscaler_node_types() -> list[dict[str, float]]:
    """Return the resources of each type of node that the cluster's autoscaler may start."""
    config = ray._private.state.state.get_cluster_config()
    return [dict(group.resources) for group in getattr(config, "node_group_configs", ()) if group.max_count]


@contextlib.contextmanager
def rereading_the_environment() -> Iterator[None]:
    """Make a Ray that starts inside stay on loopback and take the token in the environment.

    Ray reads both once, which may have been before the environment was set.
    """
    constants, tokens = ray._private.ray_constants, ray._raylet.AuthenticationTokenLoader.instance()
    was_cluster, constants.ENABLE_RAY_CLUSTER = constants.ENABLE_RAY_CLUSTER, False
    tokens.reset_cache()
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER = was_cluster
        tokens.reset_cache()


def quiet(library: str) -> None:
    """Keep one of Ray's libraries off the terminal. Its own log file still gets everything."""
    for handler in logging.getLogger(library).handlers:
        if type(handler).__name__ in RAY_LOG_HANDLERS:  # Others may be the user's.
            handler.setLevel(logging.CRITICAL)


def pass_actor_arguments_by_value(context: Any) -> None:
    """Have datasets with this `DataContext` hand their actors' constructors values, not object references.

    Ray cannot promise to restart an actor whose arguments are references (its issue 53727), and says so in
    an error line on the terminal that no setting turns off. Ours are a few kilobytes.
    """
    context.set_config(BY_VALUE, True)
    _wrap_actor_start()


@functools.cache
def _wrap_actor_start() -> None:
    from ray.data._internal.execution.operators.actor_pool_map_operator import ActorPoolMapOperator

    start = ActorPoolMapOperator._start_actor

    def by_value(operator: Any, *arguments: Any, **options: Any) -> Any:
        # Both references are cached properties, so a value in the operator's `__dict__` stands in for them.
        values = {
            "_data_context_ref": operator.data_context,
            "_map_transformer_ref": operator._map_transformer,
        }
        if not operator.data_context.get_config(BY_VALUE):
            return start(operator, *arguments, **options)
        references = {name: getattr(operator, name) for name in values}
        vars(operator).update(values)
        try:
            return start(operator, *arguments, **options)
        finally:
            vars(operator).update(references)

    ActorPoolMapOperator._start_actor = by_value


def bind_replica_to_loopback() -> None:
    """In a Serve replica: it opens a gRPC port on every address, with no setting to prevent that."""
    from ray.serve._private import replica

    bind = replica.add_port_to_grpc_server

    def on_loopback(server: Any, address: str) -> Any:
        return bind(server, address.replace("[::]", "127.0.0.1"))

    replica.add_port_to_grpc_server = on_loopback
