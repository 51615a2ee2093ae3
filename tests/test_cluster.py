"""`ray job submit` and `serve run` on a real `ray start` cluster, storing on a real S3 server."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import requests
import yaml
from pyarrow import fs
from support import ROOT, flags, write

from benchmarks.processes import answers, descendants, free_port, wait_for
from dualvad_ray import Run, Scorer, write_report
from dualvad_ray.distributed.runtime import offline
from dualvad_ray.errors import InputError
from dualvad_ray.io import storage
from dualvad_ray.io.lock import claim
from dualvad_ray.io.storage import Location
from dualvad_ray.io.synthetic import write_video
from dualvad_ray.io.video import Video

BIN = Path(sys.executable).parent
BASE = "s3://bucket/site #1/day=2"


def end(process):
    for each in descendants(process.pid):
        each.kill()
    process.kill()


@pytest.fixture(scope="module")
def s3(program, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("s3"), free_port()
    user = {
        "name": "test",
        "credentials": [{"accessKey": "test", "secretKey": "test"}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    command = [
        program("weed"),
        "server",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-s3",
    ]
    command += [
        f"-s3.config={write(folder / 's3.json', json.dumps({'identities': [user]}))}",
        f"-s3.port={port}",
    ]
    command += [
        f"-{name}={free_port()}"
        for part in ("master", "volume", "filer")
        for name in (f"{part}.port", f"{part}.port.grpc")
    ]
    command += [
        f"-s3.port.grpc={free_port()}",
        "-s3.port.iceberg=0",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=50",
        "-master.raftHashicorp",
    ]
    with (
        pytest.MonkeyPatch.context() as patch,
        subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server,
    ):
        try:
            for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
                patch.setenv(name, "test")
            patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
            wait_for(lambda: server.poll() is not None or answers(f"http://127.0.0.1:{port}/healthz"))
            fs.S3FileSystem(
                endpoint_override=f"http://127.0.0.1:{port}", allow_bucket_creation=True
            ).create_dir("bucket")
            yield
        finally:
            end(server)
            storage._filesystem.cache_clear()


@pytest.fixture(scope="module")
def cluster(s3):
    """Give the environment in which Ray's own commands reach the cluster."""
    port, dashboard = free_port(), f"http://127.0.0.1:{free_port()}"
    with offline():
        environment = os.environ | {
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "RAY_API_SERVER_ADDRESS": dashboard,
        }
        command = [
            BIN / "ray",
            "start",
            "--head",
            "--block",
            "--num-cpus=2",
            f"--port={port}",
            f"--dashboard-port={dashboard.rpartition(':')[2]}",
        ]
        command += [
            f"--{name}-port={free_port()}" for name in ("ray-client-server", "dashboard-agent-listen")
        ]
        command += ["--min-worker-port=0", "--max-worker-port=0"]
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as head:
            try:
                bearer = {"Authorization": f"Bearer {environment['RAY_AUTH_TOKEN']}"}
                wait_for(lambda: head.poll() is not None or answers(f"{dashboard}/api/jobs/", bearer), 90)
                assert requests.get(f"{dashboard}/api/jobs/", timeout=30).status_code == 401
                yield environment | {"GCS": f"127.0.0.1:{port}"}
            finally:
                end(head)


def submit(environment, script, *arguments):
    command = [
        BIN / "ray",
        "job",
        "submit",
        "--working-dir",
        ".",
        "--",
        "python",
        f"jobs/{script}",
        *map(str, arguments),
    ]
    return subprocess.run(
        command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def test_the_jobs_run_from_s3_to_s3(cluster, footage, tiny, configure):
    file, model = footage / "a.b #1=é.MP4", flags(model__name=tiny())
    Location.of(f"{BASE}/videos/{file.name}").write(file.read_bytes())
    Location.of(f"{BASE}/a.csv").write(f"video,start,end\n{file.name},100,159\n".encode())
    labels = f"--annotations={BASE}/a.csv"
    for job in (
        (
            "build_benchmarks.py",
            f"{BASE}/videos",
            f"--out={BASE}/qa",
            labels,
            "--set=qa.types=anomaly_detection",
        ),
        ("finetune.py", f"{BASE}/qa", f"--out={BASE}/tuned", "--set=train.ordinal_weight=1"),
        (
            "probe_dataset.py",
            f"{BASE}/videos",
            f"--out={BASE}/run",
            f"--set=model.adapter={BASE}/tuned/adapter",
        ),
        ("evaluate.py", f"{BASE}/run", labels, "--json"),
    ):
        result = submit(cluster, *job, *model)
        assert result.returncode == 0, shlex.join(job) + result.stdout
    assert '"positive_frames": 60' in result.stdout
    assert any("zero_pp_rank" in name for name in Location.of(f"{BASE}/tuned/checkpoints").files())
    run, expected = Run(f"{BASE}/run"), Scorer(configure(model__adapter=f"{BASE}/tuned/adapter")).score(file)
    assert run.timeline["raw"].to_pylist() == pytest.approx(expected.timeline["raw"].to_pylist(), abs=1e-5)
    assert b"data:image/jpeg" in write_report(run).read()


def test_an_output_that_would_vanish_is_refused(cluster, footage):
    result = submit(cluster, "probe_dataset.py", footage, "--out=results", "--config=cpu")
    assert (result.returncode, "temporary folder" in result.stdout) == (1, True)


def test_serve_run_takes_the_shipped_file(cluster, footage, tiny, tmp_path):
    config, port = yaml.safe_load((ROOT / "configs" / "serve.yaml").read_text()), free_port()
    assert config["http_options"]["host"] == "127.0.0.1"
    config["http_options"]["port"] = port
    config["applications"][0]["args"]["set"].append(f"model.name={tiny()}")
    command = [
        BIN / "serve",
        "run",
        "--address",
        cluster["GCS"],
        "--non-blocking",
        write(tmp_path / "s.yaml", yaml.dump(config)),
    ]
    subprocess.run(command, env=cluster, check=True)
    wait_for(lambda: answers(f"http://127.0.0.1:{port}/healthz"))
    video = (footage / "day 1/gate.mp4").read_bytes()
    assert (
        requests.post(f"http://127.0.0.1:{port}/v1/score", files={"video": video}, timeout=120).json()[
            "frames"
        ]
        == 70
    )


def test_a_unit_reads_only_its_part_of_a_remote_video(s3, tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (8, 120, 160, 3), np.uint8)
    data = write_video(
        tmp_path / "v.mp4", (noise[n % 8] for n in range(1200)), 25, g="25", qp="5"
    ).read_bytes()
    (remote := Location.of(f"{BASE}/long.mp4")).write(data)
    index, read, open_file = Video(remote).index, [], Location.open

    class Counting(pa.PythonFile):
        def read(self, size=None):
            read.append(super().read(size))
            return read[-1]

    monkeypatch.setattr(Location, "open", lambda location: Counting(open_file(location), "r"))
    assert np.array_equal(
        list(Video(remote, index=index).read([900, 916])), list(Video(data).read([900, 916]))
    )
    assert 0 < sum(map(len, read)) < len(data) / 5


def test_a_second_driver_is_refused_on_s3(s3, monkeypatch):
    monkeypatch.setattr("dualvad_ray.io.lock.RENEW_SECONDS", 0.2)
    with claim(Location.of(f"{BASE}/busy"), "run.json"), pytest.raises(InputError, match="another job"):
        claim(Location.of(f"{BASE}/busy"), "run.json").__enter__()
