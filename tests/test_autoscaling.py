"""A cluster that scales from zero: Ray's own autoscaler, its fake nodes with logical GPUs, and a stand-in."""

import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import tables

from benchmarks.harness.footage import shots
from benchmarks.harness.local_cluster import cluster, lose_node, worker_nodes
from benchmarks.harness.processes import wait_for
from benchmarks.harness.stand_in import StandIn, read_notes, score_with
from dualvad_ray import load_settings, train
from dualvad_ray.distributed.capacity import Capacity, NodeType, capacity
from dualvad_ray.distributed.executor import RayExecutor
from dualvad_ray.distributed.resources import Pool
from dualvad_ray.distributed.runtime import environment
from dualvad_ray.distributed.waiting import wait_for_room
from dualvad_ray.errors import StoppedError


@pytest.fixture(scope="module")
def head():
    quick = {"RAY_health_check_period_ms": "500", "RAY_health_check_initial_delay_ms": "500"}
    with environment(quick), cluster(0, {"gpu": ({"CPU": 2, "GPU": 1}, 2)}, 3, takes_jobs=False) as process:
        yield process


def test_with_no_worker_the_preset_goes_by_what_can_be_started(head, caplog):
    assert not worker_nodes()
    assert capacity() == Capacity(4, 2, 2, fixed=False, node_types=(NodeType(2, 1, 2),))
    with RayExecutor() as executor:
        assert executor.default_settings().model.device == "cuda"
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_one_video_spreads_over_nodes_that_come_and_go(head, tmp_path, tiny, monkeypatch, caplog):
    notes, hurry = tmp_path / "notes", tmp_path / "hurry"

    class Paced(StandIn):
        def scores(self, video, name, clips):
            self.seconds, self.notes = 0 if hurry.exists() else 2, notes
            return super().scores(video, name, clips)

    def probe(**overrides):
        with RayExecutor() as executor:
            return score_with(Paced, video, out, settings.replace("job", **overrides), executor)

    def nodes_at_work():
        assert not job.done(), job.result()
        return {note["node"] for note in read_notes(notes)}

    video, out = shots(tmp_path / "v.mp4", [16 * 80]), tmp_path / "run"
    settings = load_settings("gpu", overrides={"model.name": tiny(), "job.unit_clips": 1})
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(probe)
        wait_for(lambda: len(nodes_at_work()) == 2)
        lose_node(head, min(nodes_at_work()))
        hurry.touch()
        run = job.result()
    assert tables(run) == tables(score_with(StandIn, video, tmp_path / "plain", settings))
    assert {note["resources"]["GPU"] for note in read_notes(notes)} == {1}
    assert wait_for(lambda: not worker_nodes(), 60)


def test_a_request_that_no_node_can_meet_is_named_and_stopped(
    head, footage, tmp_path, configure, monkeypatch, caplog
):
    monkeypatch.setattr("dualvad_ray.distributed.waiting.NOTICE_SECONDS", 0.3)
    settings = configure(pools__index__gpus=2, job__wait_seconds=1)
    needs = "needs 1 worker with 1 CPU and 2 GPUs for index.*can start only 2 nodes with 2 CPUs and 1 GPU"
    with RayExecutor() as executor, pytest.raises(StoppedError, match=f"job.wait_seconds.*{needs}"):
        score_with(StandIn, footage, tmp_path / "run", settings, executor)
    assert "No worker is running yet. The job needs" in caplog.text
    with pytest.raises(StoppedError, match="3 CPUs and 0 GPUs for probe"):
        wait_for_room(Pool("probe", 1, 1, cpus=3, gpus=0, threads=1), capacity(), settings)


def test_training_stops_waiting_too(head, qa, tmp_path, configure):
    with pytest.raises(StoppedError, match=r"job\.wait_seconds.*needs 9 workers"):
        train(qa, tmp_path / "tuned", configure(train__workers=9, job__wait_seconds=1))
