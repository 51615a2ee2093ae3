"""`dualvad serve`, as a user starts it."""

import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import requests
from support import FIXTURES, flags

from benchmarks.harness.footage import repeated, shots
from benchmarks.harness.processes import descendants, server, survivors, wait_for
from dualvad_ray import Scorer

TOKEN = "0123456789abcdef" * 4
MODEL = {"model__name": FIXTURES / "v1/model", "model__adapter": FIXTURES / "v1/adapter", "clips__stride": 4}
SCALING = {
    "serve__max_replicas": 2,
    "pools__probe__cpus": 0.5,
    "serve__upscale_seconds": 0,
    "serve__max_seconds": 9999,
}


@pytest.fixture(scope="module")
def serving(tmp_path_factory):
    log = tmp_path_factory.mktemp("serve") / "stderr"
    with (
        log.open("w") as file,
        server(
            "--config=cpu",
            *flags(**MODEL, **SCALING),
            stderr=file,
            env=os.environ | {"RAY_AUTH_TOKEN": TOKEN},
        ) as (process, url),
    ):
        metrics = wait_for(
            lambda: process.poll() is not None or re.search(r"http://\S+/metrics", log.read_text())
        )
        assert process.poll() is None, log.read_text()
        yield process, url, metrics[0]
        started = descendants(process.pid)
    assert process.returncode == 0
    assert survivors(started) == []


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    """Many minutes of work, even for the tiny model."""
    folder = tmp_path_factory.mktemp("long")
    return repeated(shots(folder / "short.mp4", [400], size=(16, 16)), folder / "v.mp4", 100)


def post(url, file, timeout=120):
    return requests.post(f"{url}/v1/score", files={"video": file.read_bytes()}, timeout=timeout)


def queued(url):
    return requests.get(f"{url}/healthz", timeout=30).json()["queued"]


def replicas(process):
    return descendants(process.pid, "ServeReplica:dualvad:Model")


def test_an_upload_scores_as_in_one_process_with_the_adapter(serving, footage, configure):
    file = footage / "day 2/gate.mp4"
    reply, expected = post(serving[1], file).json(), Scorer(configure(**MODEL)).score(file)
    assert (reply["frames"], reply["score"]) == (90, pytest.approx(expected.score, abs=1e-5))
    for column in ("frame", "raw", "score"):
        assert [step[column] for step in reply["timeline"]] == pytest.approx(
            expected.timeline[column].to_pylist(), abs=1e-5
        )
    assert [event["peak_time"] for event in reply["events"]] == expected.events["peak_time"].to_pylist()
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    assert wait_for(
        lambda: "ray_dualvad_clips_probed" in requests.get(serving[2], headers=bearer, timeout=30).text, 60
    )


def test_everything_listens_on_loopback_only(serving):
    sockets = [
        s for p in descendants(serving[0].pid) for s in p.net_connections() if s.status == psutil.CONN_LISTEN
    ]
    assert {s.laddr.ip.removeprefix("::ffff:") for s in sockets} <= {"127.0.0.1", "::1"}
    assert len(sockets) > 3


def test_a_long_video_shows_progress_and_gives_up_its_place_when_its_client_goes(serving, long_video):
    url, files = f"{serving[1]}/v1/score?progress=true", {"video": long_video.read_bytes()}
    with requests.post(url, files=files, stream=True, timeout=60) as response:
        updates = (json.loads(line)["progress"] for line in response.iter_lines(1))
        assert next(update for update in updates if update["done"])["total"] == 10_000
        assert queued(serving[1]) == 1
    assert wait_for(lambda: queued(serving[1]) == 0, 30)


def test_a_long_video_holds_up_no_short_one_and_stops_when_its_client_goes(serving, footage, long_video):
    process, url, _ = serving
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(post, url, long_video, 8)
        (replica,) = replicas(process)
        start = replica.cpu_times().user
        wait_for(lambda: replica.cpu_times().user > start + 1)
        assert post(url, footage / "day 1/gate.mp4").ok
        with pytest.raises(requests.Timeout):
            slow.result()

    def idle():
        before = replica.cpu_times().user
        time.sleep(1.5)
        return replica.cpu_times().user - before < 0.1

    assert wait_for(lambda: queued(url) == 0 and idle(), 30)


def test_replicas_scale_up_and_a_killed_one_gives_a_retryable_error(serving, footage, long_video):
    process, url, _ = serving
    (first,) = replicas(process)
    with ThreadPoolExecutor() as threads:
        slow = [threads.submit(post, url, long_video) for _ in range(4)]
        wait_for(lambda: len(replicas(process)) == 2)
        first.kill()
        replies = [request.result() for request in slow]
    assert {(reply.status_code, reply.headers["Retry-After"]) for reply in replies} == {(503, "5")}
    assert post(url, footage / "day 1/gate.mp4").ok
