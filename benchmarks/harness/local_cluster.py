"""Start a real Ray cluster on this machine, if wanted with Ray's own autoscaler and its fake nodes."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import ray
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FAKE_HEAD_NODE_TYPE

from benchmarks.harness.processes import answers, descendants, free_port, wait_for
from dualvad_ray.distributed.runtime import connect, environment, offline

BIN, ROOT = Path(sys.executable).parent, Path(__file__).parents[2]
STORE_BYTES = 100 << 20
COMMAND_LISTS = (
    "initialization",
    "setup",
    "head_setup",
    "worker_setup",
    "head_start_ray",
    "worker_start_ray",
)
FAKE_AUTOSCALER = {  # Version 2 is the one that `ray up` starts.
    "RAY_FAKE_CLUSTER": "1",
    "RAY_enable_autoscaler_v2": "1",
    "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    "RAY_enable_worker_prestart": "0",
}


def end(process):
    """End a process that we started, and all below it. `ray stop` would end anyone's Ray."""
    for each in [*descendants(process.pid), process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()


@contextlib.contextmanager
def cluster(cpus, node_types=None, idle_seconds=5, takes_jobs=True):
    """Give the head's process, with this one attached. Ray's own commands find it through the environment.

    `node_types` maps names to the resources and the number of the nodes that the autoscaler may start.
    """
    port, dashboard = free_port(), f"http://127.0.0.1:{free_port()}"
    command = [
        *(BIN / "ray", "start", "--head", "--block", f"--num-cpus={cpus}", f"--port={port}"),
        *("--min-worker-port=0", "--max-worker-port=0"),
        *(f"--{name}-port={free_port()}" for name in ("ray-client-server", "dashboard-agent-listen")),
        f"--dashboard-port={dashboard.rpartition(':')[2]}" if takes_jobs else "--include-dashboard=false",
    ]
    with offline(), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # A submitted job joins the cluster that this folder names.
        variables = {"RAY_TMPDIR": folder, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        if node_types:
            (file := Path(folder, "cluster.json")).write_text(
                json.dumps(_config(port, node_types, idle_seconds))
            )
            command += [f"--autoscaling-config={file}", f"--object-store-memory={STORE_BYTES}"]
        heads_own = FAKE_AUTOSCALER if node_types else {}
        with (
            environment(variables),
            subprocess.Popen(
                command, cwd=ROOT, stdout=subprocess.DEVNULL, env=os.environ | heads_own
            ) as head,
        ):
            try:
                bearer = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
                wait_for(
                    lambda: head.poll() is not None or Path(folder, "ray/ray_current_cluster").exists(), 90
                )
                wait_for(lambda: not takes_jobs or answers(f"{dashboard}/api/jobs/", bearer), 90)
                addresses = {"RAY_ADDRESS": f"127.0.0.1:{port}", "RAY_API_SERVER_ADDRESS": dashboard}
                with environment(addresses), connect():
                    yield head
            finally:
                end(head)


def _config(port, node_types, idle_seconds):
    workers = {
        name: {"resources": resources | {"object_store_memory": STORE_BYTES}, "max_workers": most}
        for name, (resources, most) in node_types.items()
    }
    types = workers | {FAKE_HEAD_NODE_TYPE: {"resources": {"CPU": 0}, "max_workers": 0}}
    return {
        "cluster_name": "fake",
        "max_workers": sum(most for _, most in node_types.values()),
        "idle_timeout_minutes": idle_seconds / 60,
        "provider": {
            # Under its own type, the provider reads a file of defaults that Ray's wheel does not hold.
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": f"127.0.0.1:{port}",
            **dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "launch_multiple"), True),
            "disable_launch_config_check": True,
        },
        **{f"{name}_commands": [] for name in COMMAND_LISTS},
        "file_mounts": {},
        "cluster_synced_files": [],
        "head_node_type": FAKE_HEAD_NODE_TYPE,
        "available_node_types": {name: kind | {"node_config": {}} for name, kind in types.items()},
    }


def worker_nodes():
    """Return the ids of the running nodes besides the head."""
    return {node["NodeID"] for node in ray.nodes() if node["Alive"]} - {FAKE_HEAD_NODE_ID}


def lose_node(head, node):
    """End a fake node without warning, as a cloud takes back a spot instance."""
    (raylet,) = [p for p in descendants(head.pid, f"--node_id={node}") if p.name() == "raylet"]
    end(raylet)


def submit(*command, working_dir=True):
    """Start `ray job submit` in the project's root.

    Fake nodes share a disk, so each new one would delete the `working_dir` that the others are running in.
    """
    return subprocess.Popen(
        [BIN / "ray", "job", "submit", *["--working-dir=."] * working_dir, "--", *map(str, command)],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
