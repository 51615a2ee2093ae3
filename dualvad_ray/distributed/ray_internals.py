"""All that leans on names which Ray keeps private. `tests/test_ray_internals.py` fails when they change."""

import contextlib
import functools
import logging
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import ray
import yaml

BY_VALUE = "dualvad_arguments_by_value"
UNBOUNDED_NODES = 1000  # stands for a node type with no limit
RAY_LOG_HANDLERS = ("PlainRayHandler", "StreamHandler")
# A raylet must have an agent, which ends when its input is closed. Port -1 is Ray's mark for no service.
NO_AGENT = [
    "--dashboard_agent_command=" + shlex.join([sys.executable, "-IS", "-c", "open(0).read()"]),
    *(
        f"--{port}=-1"
        for port in ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port")
    ),
]


def local_cpus() -> float:
    """Count the CPUs that an embedded Ray would offer, within any container's limit."""
    return ray._private.utils.get_num_cpus()


def hiding_the_command_line() -> contextlib.AbstractContextManager[Any]:
    """Keep a Ray that starts inside from noting this program's arguments, which may hold passwords."""
    return mock.patch.object(ray._private.utils, "get_entrypoint_name", lambda: " ".join(sys.argv[:2]))


@contextlib.contextmanager
def without_monitoring() -> Iterator[None]:
    """Have a Ray that starts inside leave out its autoscaler, log forwarder, dashboard and metrics agent.

    A job on one machine uses none of them. They take half of Ray's start and most of its memory, and the
    agent waits for seconds if another Ray has its port.
    """
    services, start = ray._private.services, ray._private.services.start_ray_process

    def start_without_agent(command: list[str], kind: str, **options: Any) -> Any:
        return start(command + (NO_AGENT if kind == "raylet" else []), kind, **options)

    skipped = dict.fromkeys(("start_monitor", "start_log_monitor", "start_api_server"), mock.DEFAULT)
    with (
        mock.patch.multiple(ray._private.node.Node, **skipped),
        mock.patch.object(services, "start_ray_process", start_without_agent),
    ):
        yield


def autoscaler_config() -> dict[str, Any] | None:
    """Return the autoscaler's configuration in the form of a cluster file: empty if there is no autoscaler.

    Ray has a place for it, which its open-source autoscalers leave empty, so it is read where they read it.
    That is only possible on the head, where a submitted job runs. Elsewhere the result is None.
    """
    if groups := getattr(ray._private.state.state.get_cluster_config(), "node_group_configs", None):
        most = [group.max_count if group.max_count >= 0 else UNBOUNDED_NODES for group in groups]
        types = [
            {"resources": dict(g.resources), "max_workers": n} for g, n in zip(groups, most, strict=True)
        ]
        return {"available_node_types": dict(enumerate(types)), "max_workers": sum(most)}
    if (monitor := _monitor_options()) is not None:
        file = monitor.get("--autoscaling-config")
        return yaml.safe_load(Path(file).read_bytes()) if file else {}
    if {"RAY_CLUSTER_NAME", "RAY_CLUSTER_NAMESPACE", "KUBERNETES_SERVICE_HOST"} <= os.environ.keys():
        from ray.autoscaler._private.kuberay import autoscaling_config, node_provider

        # KubeRay's autoscaler is another container of the head's pod, whose account may read the cluster.
        api = node_provider.KubernetesHttpApiClient(os.environ["RAY_CLUSTER_NAMESPACE"])
        cluster = api.get(f"rayclusters/{os.environ['RAY_CLUSTER_NAME']}")
        return autoscaling_config._derive_autoscaling_config_from_ray_cr(cluster)
    return None


def _monitor_options() -> dict[str, str] | None:
    """Return the options of this cluster's monitor process, which runs the autoscaler, if it is here."""
    logs = ray._private.worker.global_worker.node.get_logs_dir_path()
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or ()
        if f"--logs-dir={logs}" in words and any(os.path.basename(word) == "monitor.py" for word in words):
            options = dict(word.split("=", 1) for word in words if word.startswith("--") and "=" in word)
            if file := options.get("--autoscaling-config"):
                options["--autoscaling-config"] = os.path.join(process.cwd(), os.path.expanduser(file))
            return options
    return None


def at_each_step(context: Any, action: Callable[[], None]) -> None:
    """Have datasets with this `DataContext` call `action` many times a second. If it raises, they fail."""
    from ray.data._internal.execution.execution_callback import ExecutionCallback

    class AtEachStep(ExecutionCallback):
        """Ray Data makes its callbacks from classes, so this one holds the action."""

        def on_execution_step(self, executor: Any) -> None:
            action()

    context.custom_execution_callback_classes = [*context.custom_execution_callback_classes, AtEachStep]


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
def asking_only_for(trim: Callable[[list[dict[str, float]]], list[dict[str, float]]]) -> Iterator[None]:
    """Pass the resources that datasets inside ask of the autoscaler through `trim`.

    Ray Data doubles its request, and the autoscaler ignores one that it cannot meet in full. So a cluster
    that may have three nodes would stay at two.
    """
    from ray.data._internal.cluster_autoscaler import RateBasedClusterAutoscaler

    send = RateBasedClusterAutoscaler._send_resource_request
    with mock.patch.object(
        RateBasedClusterAutoscaler, "_send_resource_request", lambda self, bundles: send(self, trim(bundles))
    ):
        yield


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
