import json
import re
import shlex
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import jsonschema
import pytest
import ray
import typer
import yaml
from ray.serve.schema import ServeDeploySchema
from support import ROOT

from dualvad_ray import load_settings
from dualvad_ray.cli import app
from dualvad_ray.distributed import ray_internals
from dualvad_ray.distributed.capacity import Capacity, NodeType, node_types_of, startable_node_types
from dualvad_ray.distributed.resources import size_pools, size_replicas, size_workers
from dualvad_ray.pipeline.pipeline import Pipeline
from dualvad_ray.qa.lesson_plan import TEACHING
from dualvad_ray.scoring.methods import SEGMENT_SCORING_STAGES, Probe, pipeline_for


def read(name):
    return yaml.safe_load((ROOT / "cluster" / name).read_text())


def assert_one_worker_fits_every_job(cpus, gpus):
    """Sizing for a machine that cannot grow refuses whatever does not fit."""
    node, settings = Capacity(cpus, gpus, cpus, fixed=True), load_settings("gpu", "fast")
    for pipeline in (
        pipeline_for(load_settings("gpu")),
        *(Pipeline(settings, stages) for stages in (Probe.stages, SEGMENT_SCORING_STAGES, TEACHING)),
    ):
        assert sum(pool.gpus for pool in size_pools(pipeline.stages[1:], pipeline.settings, node)) == 1
    assert size_workers(settings, node).gpus == size_replicas(settings, node).gpus == 1


def test_the_aws_file():
    config = read("aws.yaml")
    jsonschema.validate(
        config, json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text())
    )
    types = config["available_node_types"]
    assert types.pop(config["head_node_type"])["resources"] == {"CPU": 0}
    assert [worker["min_workers"] for worker in types.values()] == [0]
    assert_one_worker_fits_every_job(types["gpu"]["resources"]["CPU"], types["gpu"]["resources"]["GPU"])
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert config["auth_mode"] == "token"
    assert "docker login" in config["initialization_commands"][-1]


def test_every_aws_node_has_an_image_and_the_docs_fill_in_every_blank():
    assert node_types_of(config := read("aws.yaml")) == (NodeType(8, 1, 8),)
    assert all(kind["node_config"]["ImageId"] for kind in config["available_node_types"].values())
    files = "".join(file.read_text() for file in (ROOT / "cluster").glob("*.yaml"))
    assert set(re.findall(r"YOUR_\w+", files)) == set(
        re.findall(r"s.(YOUR_\w+)", (ROOT / "docs/cluster.md").read_text())
    )


@pytest.mark.parametrize(
    ("file", "key"), [("kuberay-job.yaml", "rayClusterSpec"), ("kuberay-service.yaml", "rayClusterConfig")]
)
def test_the_kuberay_clusters(file, key, monkeypatch):
    spec = read(file)["spec"][key]
    assert (spec["rayVersion"], spec["authOptions"]) == (version("ray"), {"mode": "token"})
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    (group,) = spec["workerGroupSpecs"]
    limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
    assert (group["minReplicas"], spec["enableInTreeAutoscaling"]) == (0, True)
    assert_one_worker_fits_every_job(limits["cpu"], limits["nvidia.com/gpu"])

    # A job on the head reads the cluster as Ray's autoscaler does, which also checks it against Ray's schema.
    get = mock.Mock(return_value={"metadata": {"name": "ours", "namespace": "video"}, "spec": spec})
    monkeypatch.setattr("ray.autoscaler._private.kuberay.node_provider.KubernetesHttpApiClient.get", get)
    monkeypatch.setattr(ray._private.state.state, "get_cluster_config", lambda: None)
    monkeypatch.setattr(ray_internals, "_monitor_options", lambda: None)
    assert startable_node_types() is None
    pod = {
        "RAY_CLUSTER_NAME": "ours",
        "RAY_CLUSTER_NAMESPACE": "video",
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
    }
    with mock.patch.dict("os.environ", pod):
        assert (startable_node_types(), get.call_args.args) == ((NodeType(6, 1, 8),), ("rayclusters/ours",))
        get.side_effect = PermissionError
        assert startable_node_types() is None


def test_the_kuberay_entry_points_exist_in_the_image():
    copied = [
        line.split()[1:-1]
        for line in (ROOT / "cluster/Dockerfile").read_text().splitlines()
        if line.startswith("COPY")
    ]
    assert all((ROOT / name).exists() for names in copied for name in names)
    script = shlex.split(read("kuberay-job.yaml")["spec"]["entrypoint"])[1]
    assert (ROOT / script).exists()
    assert [script.partition("/")[0]] in copied
    (app,) = ServeDeploySchema.model_validate(
        yaml.safe_load(read("kuberay-service.yaml")["spec"]["serveConfigV2"])
    ).applications
    assert load_settings(*app.args["config"], overrides=app.args["set"]).serve.max_replicas == 8


def test_the_compose_file_has_an_init_process_and_a_command_that_the_program_takes():
    service = read("compose.yaml")["services"]["dualvad"]
    name, *arguments = shlex.split(service["command"])[1:]
    given = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    assert (service["init"], service["healthcheck"]["test"][-1]) == (True, given["out"])
    assert (ROOT / "cluster" / service["build"]["context"] / service["build"]["dockerfile"]).exists()
