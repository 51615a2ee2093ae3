"""These fail when Ray changes a private name that `distributed/ray_internals.py` leans on."""

import ast
import functools
import inspect
import logging
import os
from unittest import mock

import ray
from support import ROOT

from dualvad_ray.distributed import ray_internals
from dualvad_ray.distributed.capacity import NodeType, startable_node_types


def test_no_other_module_uses_rays_private_names():
    def uses_one(file):
        for node in ast.walk(ast.parse(file.read_text())):
            text = ast.unparse(node) if isinstance(node, ast.Attribute | ast.Import | ast.ImportFrom) else ""
            words = text.removeprefix("from ").removeprefix("import ")
            if words.startswith(("ray.", "serve.")) and ("._" in words or "import _" in words):
                return True
        return False

    assert [file.name for file in filter(uses_one, (ROOT / "dualvad_ray").rglob("*.py"))] == [
        "ray_internals.py"
    ]


def test_local_cpus():
    assert 1 <= ray_internals.local_cpus() <= os.cpu_count()


def test_the_autoscalers_node_types(monkeypatch):
    from ray.core.generated.autoscaler_pb2 import ClusterConfig

    groups = [{"resources": {"CPU": 4, "GPU": 1}, "max_count": 2}, {"resources": {"CPU": 8}, "max_count": 0}]
    assert inspect.signature(ray._private.state.state.get_cluster_config).return_annotation in (
        ClusterConfig,
        ClusterConfig | None,
    )
    config = ClusterConfig(node_group_configs=groups)
    monkeypatch.setattr(ray._private.state.state, "get_cluster_config", lambda: config)
    assert startable_node_types() == (NodeType(4, 1, 2),)


def test_a_ray_that_starts_stays_on_loopback_and_takes_the_new_token(monkeypatch):
    tokens = ray._raylet.AuthenticationTokenLoader.instance()
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    for token in ("a" * 64, "b" * 64):
        monkeypatch.setenv("RAY_AUTH_TOKEN", token)
        with ray_internals.rereading_the_environment():
            assert ray._private.ray_constants.ENABLE_RAY_CLUSTER is False
            assert tokens.get_raw_token() == token
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(ray._private.services.get_node_ip_address)


def test_quiet_finds_the_handler_that_writes_to_the_terminal():
    import ray.data  # noqa: F401

    ray_internals.quiet("ray.data")
    assert logging.CRITICAL in [handler.level for handler in logging.getLogger("ray.data").handlers]


def test_an_actor_pool_still_takes_its_arguments_from_two_cached_references():
    from ray.data._internal.execution.operators.actor_pool_map_operator import ActorPoolMapOperator

    source = inspect.getsource(ActorPoolMapOperator)
    assert "def _start_actor(" in source
    for name in ("_data_context_ref", "_map_transformer_ref"):
        assert isinstance(inspect.getattr_static(ActorPoolMapOperator, name), functools.cached_property)
        assert f"=self.{name}," in source


def test_a_replica_still_binds_its_port_through_the_function_that_is_replaced():
    from ray.serve._private import replica

    assert 'add_port_to_grpc_server(self._server, "[::]:0")' in inspect.getsource(replica)


def test_a_doubled_request_is_cut_to_what_the_autoscaler_can_start():
    from ray.data._internal.cluster_autoscaler import RateBasedClusterAutoscaler

    from dualvad_ray.distributed.capacity import Capacity, NodeType
    from dualvad_ray.distributed.ray_internals import asking_only_for

    capacity = Capacity(6, 3, 2, fixed=False, node_types=(NodeType(2, 1, 3),))
    decoder, model, autoscaler = {"CPU": 0.5}, {"CPU": 0.7, "GPU": 1}, mock.Mock()
    with asking_only_for(capacity.room_for):
        RateBasedClusterAutoscaler._send_resource_request(autoscaler, [decoder] * 8 + [model] * 4)
    sent = autoscaler._autoscaling_coordinator.request_resources.call_args.kwargs["resources"]
    assert sent == [model] * 3 + [decoder] * 6
