"""One `ray start` cluster for this folder, which this process is attached to, and a real S3 server."""

import json
import os
import subprocess

import pytest
import requests
from pyarrow import fs
from support import write

from benchmarks.harness import local_cluster
from benchmarks.harness.processes import answers, free_port, wait_for
from dualvad_ray import storage
from dualvad_ray.distributed.runtime import environment


@pytest.fixture(scope="package")
def s3_port():
    """Say where the S3 server will be, before the cluster inherits the environment."""
    port = free_port()
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "test")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        yield port
    storage._filesystem.cache_clear()


@pytest.fixture(scope="module")
def s3(program, s3_port, tmp_path_factory):
    """Give the address of a folder on the server."""
    folder, url = tmp_path_factory.mktemp("s3"), f"http://127.0.0.1:{s3_port}"
    keys = {"accessKey": "test", "secretKey": "test"}
    user = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    config = write(folder / "s3.json", json.dumps({"identities": [user]}))
    ports = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    command = [
        *(program("weed"), "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-s3", f"-s3.config={config}", f"-s3.port={s3_port}", "-s3.port.iceberg=0"),
        *("-master.telemetry=false", "-master.raftHashicorp", "-master.volumeSizeLimitMB=64"),
        *("-volume.max=50", *(f"-{name}={free_port()}" for name in (*ports, "s3.port.grpc"))),
    ]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: server.poll() is not None or answers(f"{url}/healthz"))
            fs.S3FileSystem(endpoint_override=url, allow_bucket_creation=True).create_dir("bucket")
            yield "s3://bucket/site #1/day=2"
        finally:
            local_cluster.end(server)


@pytest.fixture(scope="package", autouse=True)
def cluster(s3_port):
    """Give the head's process."""
    # No test here reads Ray's metrics, and no node is preempted. Both cost processor time throughout.
    unused = {"RAY_enable_metrics_collection": "0", "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0"}
    with environment(unused), local_cluster.cluster(cpus=2) as head:
        assert (
            requests.get(f"{os.environ['RAY_API_SERVER_ADDRESS']}/api/jobs/", timeout=30).status_code == 401
        )
        yield head
