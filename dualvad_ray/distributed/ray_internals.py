"""All that leans on names which Ray keeps private. `tests/test_ray_internals.py` fails when they change."""

import contextlib
import functools
import logging
import uuid
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import ray
import ray._private.node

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


@contextlib.contextmanager
def without_monitors() -> Iterator[None]:
    """Start a Ray inside without what serves a dashboard, an autoscaler or forwarded logs.

    An embedded Ray has none of those. They take seconds to start, and `ray.init` has no way to omit them.
    """
    with (
        mock.patch.multiple(
            ray._private.node.Node,
            start_api_server=_do_nothing,
            start_monitor=_do_nothing,
            start_log_monitor=_do_nothing,
        ),
        # The node's agent then starts as it does in an installation without the dashboard.
        mock.patch.object(ray._private.utils, "get_dashboard_dependency_error", ImportError),
    ):
        yield


@contextlib.contextmanager
def without_helper_actors() -> Iterator[None]:
    """Run datasets inside without Ray Data's three helper actors, each of which takes two seconds to start.

    They feed the dashboard, ask for more nodes and track which node an actor is on. One machine needs none.
    """
    from ray.data._internal import stats
    from ray.data._internal.execution import streaming_executor
    from ray.data._internal.execution.operators import actor_pool_map_operator

    everything = ray.data.ExecutionResources.from_resource_dict(ray.cluster_resources())
    autoscaler = SimpleNamespace(
        get_total_resources=lambda: everything,
        try_trigger_scaling=_do_nothing,
        on_executor_shutdown=_do_nothing,
    )
    tracker = SimpleNamespace(update_actor_location=SimpleNamespace(remote=_do_nothing))
    with (
        mock.patch.object(streaming_executor, "create_cluster_autoscaler", lambda *_, **__: autoscaler),
        mock.patch.multiple(
            stats._StatsManager,
            gen_dataset_id_from_stats_actor=lambda: uuid.uuid4().hex,
            register_dataset_to_stats_actor=_do_nothing,
            update_execution_metrics=_do_nothing,
            update_iteration_metrics=_do_nothing,
        ),
        mock.patch.multiple(
            actor_pool_map_operator,
            get_or_create_actor_location_tracker=lambda: tracker,
            get_actor_locations=lambda actors: {},
        ),
    ):
        yield


def _do_nothing(*arguments: Any, **options: Any) -> None:
    pass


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
