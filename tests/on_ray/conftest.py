"""One `ray start` cluster for this folder, which this process is attached to, and a real S3 server."""

import json
import os
import subprocess
import tempfile

import pytest
import requests
from pyarrow import fs
from support import BIN, write

from benchmarks.processes import answers, descendants, free_port, wait_for
from dualvad_ray.distributed.runtime import connect, offline
from dualvad_ray.io import storage


def end(process):
    for each in descendants(process.pid):
        each.kill()
    process.kill()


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


@pytest.fixture(scope="package")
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
            end(server)


@pytest.fixture(scope="package", autouse=True)
def cluster(s3_port):
    """Give the head's process. Ray's own commands find the cluster through the environment."""
    port, dashboard_port = free_port(), free_port()
    dashboard = f"http://127.0.0.1:{dashboard_port}"
    command = [
        *(BIN / "ray", "start", "--head", "--block", "--num-cpus=2", f"--port={port}"),
        *(f"--dashboard-port={dashboard_port}", "--min-worker-port=0", "--max-worker-port=0"),
        *(f"--{name}-port={free_port()}" for name in ("ray-client-server", "dashboard-agent-listen")),
    ]
    with (
        offline(),
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
    ):
        patch.setenv("RAY_TMPDIR", folder)  # A submitted job joins the cluster that this folder names.
        patch.setenv("PATH", str(BIN), prepend=os.pathsep)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as head:
            try:
                bearer = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
                wait_for(lambda: head.poll() is not None or answers(f"{dashboard}/api/jobs/", bearer), 90)
                assert requests.get(f"{dashboard}/api/jobs/", timeout=30).status_code == 401
                patch.setenv("RAY_ADDRESS", f"127.0.0.1:{port}")
                patch.setenv("RAY_API_SERVER_ADDRESS", dashboard)
                with connect():
                    yield head
            finally:
                end(head)
