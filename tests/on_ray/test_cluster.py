"""`ray job submit` and `serve run` on a real `ray start` cluster, storing on a real S3 server."""

import json
import os
import shlex
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
import requests
import yaml
from ray import serve
from support import BIN, ROOT, flags, names, tables, write

from benchmarks.harness import local_cluster
from benchmarks.harness.processes import answers, free_port, wait_for
from dualvad_ray import Run, Scorer, write_report
from dualvad_ray.errors import InputError, StoppedError
from dualvad_ray.storage import Location
from dualvad_ray.store.lease import Lease
from dualvad_ray.store.lock import LOCK, claim
from dualvad_ray.video.decoding import Video
from dualvad_ray.video.synthetic import write_video


def submit(script, *arguments):
    job = local_cluster.submit("python", f"jobs/{script}", *arguments)
    return SimpleNamespace(stdout=job.communicate()[0], returncode=job.returncode)


def test_the_jobs_run_from_s3_to_s3(s3, footage, tiny, configure):
    file, model = footage / "a.b #1=é.MP4", flags(model__name=tiny())
    Location.of(f"{s3}/videos/{file.name}").write(file.read_bytes())
    Location.of(f"{s3}/a.csv").write(f"video,start,end\n{file.name},100,159\n".encode())
    labels = f"--annotations={s3}/a.csv"
    for job in (
        (
            "build_benchmarks.py",
            f"{s3}/videos",
            f"--out={s3}/qa",
            labels,
            "--set=qa.types=anomaly_detection",
        ),
        ("finetune.py", f"{s3}/qa", f"--out={s3}/tuned", "--set=train.ordinal_weight=1"),
        (
            "probe_dataset.py",
            f"{s3}/videos",
            f"--out={s3}/run",
            f"--set=model.adapter={s3}/tuned/adapter",
        ),
        ("evaluate.py", f"{s3}/run", labels, "--json"),
    ):
        result = submit(*job, *model)
        assert result.returncode == 0, shlex.join(job) + result.stdout
    assert '"positive_frames": 60' in result.stdout
    assert any("zero_pp_rank" in name for name in Location.of(f"{s3}/tuned/checkpoints").files())
    run, expected = Run(f"{s3}/run"), Scorer(configure(model__adapter=f"{s3}/tuned/adapter")).score(file)
    assert run.timeline["raw"].to_pylist() == pytest.approx(expected.timeline["raw"].to_pylist(), abs=1e-5)
    assert b"data:image/jpeg" in write_report(run).read()


def test_the_doctor_reads_and_writes_s3_from_a_worker_and_leaves_nothing(s3, footage, tiny, cli):
    Location.of(f"{s3}/checked/gate.mp4").write((footage / "day 1/gate.mp4").read_bytes())
    result = cli("doctor", f"{s3}/checked", f"--out={s3}/to be", "--json", *flags(model__name=tiny()))
    checks = ["versions", "Ray", "worker", "GPU", "sources", "output", "model"]
    assert [(each["check"], each["status"]) for each in json.loads(result.out)] == [(c, "ok") for c in checks]
    assert (result.code, Location.of(f"{s3}/to be").exists(), "Warning: The cluster" in result.err) == (
        0,
        False,
        False,
    )


def test_an_output_that_would_vanish_is_refused(footage):
    result = submit("probe_dataset.py", footage, "--out=results", "--config=cpu")
    assert (result.returncode, "temporary folder" in result.stdout) == (1, True)


def test_serve_run_takes_the_shipped_file(footage, tiny, tmp_path, request):
    config, port = yaml.safe_load((ROOT / "configs" / "serve.yaml").read_text()), free_port()
    assert config["http_options"]["host"] == "127.0.0.1"
    config["http_options"]["port"] = port
    config["applications"][0]["args"]["set"].append(f"model.name={tiny()}")
    command = [
        BIN / "serve",
        "run",
        "--address",
        os.environ["RAY_ADDRESS"],
        "--non-blocking",
        write(tmp_path / "s.yaml", yaml.dump(config)),
    ]
    request.addfinalizer(serve.shutdown)
    subprocess.run(command, check=True)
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
    (remote := Location.of(f"{s3}/long.mp4")).write(data)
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
    monkeypatch.setattr("dualvad_ray.store.lease.RENEW_SECONDS", 0.2)
    with claim(Location.of(f"{s3}/busy"), "run.json"), pytest.raises(InputError, match="another job"):
        claim(Location.of(f"{s3}/busy"), "run.json").__enter__()


def test_a_run_on_s3_grows_and_a_job_that_lost_its_lease_publishes_nothing(s3, archive, monkeypatch):
    monkeypatch.setattr("dualvad_ray.store.lease.SETTLE_SECONDS", 0.05)
    archive.out = Location.of(f"{s3}/growing")
    archive.add("a.mp4", "181")
    before = tables(archive.score())
    archive.add("b.mp4", "171")
    archive.before_unit = lambda *_: (archive.out / LOCK).write(b"another job")
    with pytest.raises(StoppedError, match="another has taken over"):
        archive.score()
    assert (tables(Run(archive.out)), (archive.out / LOCK).read()) == (before, b"another job")
    (archive.out / LOCK).delete()
    assert (names(archive.score()), archive.probed) == (["a.mp4", "b.mp4"], [])


def test_of_jobs_that_start_together_on_s3_exactly_one_gets_the_lease_with_no_wait(s3, monkeypatch):
    monkeypatch.setattr("dualvad_ray.store.lease.time", mock.Mock(wraps=time, sleep=pytest.fail))
    leases, have_read = [Lease(Location.of(f"{s3}/race") / LOCK) for _ in range(4)], threading.Barrier(4)
    write = Lease._write

    def take(lease):
        def first_write(seen):
            del lease._write
            have_read.wait(30)  # Each has found the folder free.
            return write(lease, seen)

        lease._write = first_write
        return lease.take()

    with ThreadPoolExecutor(4) as threads:
        taken = list(threads.map(take, leases))
    assert sum(taken) == 1 and [lease.renew() for lease in leases] == taken
