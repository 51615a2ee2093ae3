"""Several Ray nodes on this machine, with simulated GPUs and a stand-in model."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
from ray.cluster_utils import Cluster

from benchmarks.footage import shots
from benchmarks.processes import wait_for
from benchmarks.stand_in import StandIn, read_notes, score_with
from dualvad_ray import load_settings
from dualvad_ray.distributed.executor import RayExecutor
from dualvad_ray.distributed.runtime import capacity, offline

SMALL = {"object_store_memory": 100 << 20}


@pytest.fixture
def cluster():
    with offline():
        cluster = Cluster(
            initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **SMALL}
        )
        try:
            ray.init(cluster.address)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def test_one_video_spreads_over_nodes_that_come_and_go(cluster, tmp_path, tiny, monkeypatch, capsys):
    notes, hurry = tmp_path / "notes", tmp_path / "hurry"

    class Paced(StandIn):
        def scores(self, video, name, clips):
            self.seconds, self.notes = 0 if hurry.exists() else 2, notes
            return super().scores(video, name, clips)

    def probe():
        with RayExecutor() as executor:
            return score_with(Paced, video, out, settings, executor)

    monkeypatch.setattr("dualvad_ray.reporting.progress.LOG_SECONDS", 1)
    video, out = shots(tmp_path / "v.mp4", [16 * 80]), tmp_path / "run"
    settings = load_settings(
        "gpu", overrides={"model.name": tiny(), "job.unit_clips": 1, "pools.probe.gpus": 0.5}
    )

    def worked_on(node):
        assert not job.done(), job.result()
        return any(note["node"] == node.node_id for note in read_notes(notes))

    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(probe)
        wait_for(lambda: job.done() or "waiting for a worker" in capsys.readouterr().err)
        cpu_only = cluster.add_node(num_cpus=1, **SMALL)
        first = cluster.add_node(num_cpus=2, num_gpus=1, **SMALL)
        wait_for(lambda: worked_on(first))
        second = cluster.add_node(num_cpus=2, num_gpus=1, **SMALL)
        wait_for(lambda: worked_on(second))
        cluster.remove_node(first, allow_graceful=False)
        hurry.touch()
        run = job.result()
    assert run.clips["frame"].to_pylist() == list(range(0, 16 * 80, 16))
    assert (
        {note["node"] for note in read_notes(notes)} == {first.node_id, second.node_id} != {cpu_only.node_id}
    )
    assert {note["resources"]["GPU"] for note in read_notes(notes)} == {0.5}
    assert capacity().can_have_gpus
