"""Several Ray nodes on this machine, with simulated GPUs and a stand-in model."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
from ray.cluster_utils import Cluster
from support import stamps

from benchmarks.footage import shots
from benchmarks.processes import wait_for
from benchmarks.stand_in import StandIn
from dualvad_ray import load_settings, probe_dataset
from dualvad_ray.distributed.runner import POOLS
from dualvad_ray.distributed.runtime import capacity, offline
from dualvad_ray.io.storage import Location
from dualvad_ray.io.work import read_table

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


def notes(out):
    return [read_table(Location.of(file))[1] for file in stamps(out / "clips", "*.parquet")]


def test_one_video_spreads_over_nodes_that_come_and_go(cluster, tmp_path, tiny, monkeypatch, capsys):
    class Paced(StandIn):
        def run(self, unit):
            self.seconds = 0 if (tmp_path / "hurry").exists() else 2
            super().run(unit)

    monkeypatch.setitem(POOLS, "probe", [Paced])
    monkeypatch.setattr("dualvad_ray.reporting.progress.LOG_SECONDS", 1)
    video, out = shots(tmp_path / "v.mp4", [16 * 200]), tmp_path / "run"
    settings = load_settings(
        "gpu", overrides={"model.name": tiny(), "job.unit_clips": 1, "pools.probe.gpus": 0.5}
    )

    def worked_on(node):
        assert not job.done(), job.result()
        return any(note["node"] == node.node_id for note in notes(out))

    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(probe_dataset, video, out, settings)
        wait_for(lambda: job.done() or "waiting for a worker" in capsys.readouterr().err)
        cpu_only = cluster.add_node(num_cpus=1, **SMALL)
        first = cluster.add_node(num_cpus=2, num_gpus=1, **SMALL)
        wait_for(lambda: worked_on(first))
        second = cluster.add_node(num_cpus=2, num_gpus=1, **SMALL)
        wait_for(lambda: worked_on(second))
        cluster.remove_node(first, allow_graceful=False)
        (tmp_path / "hurry").touch()
        run = job.result()
    assert run.clips["frame"].to_pylist() == list(range(0, 16 * 200, 16))
    assert {note["node"] for note in notes(out)} == {first.node_id, second.node_id} != {cpu_only.node_id}
    assert {note["resources"]["GPU"] for note in notes(out)} == {0.5}
    assert capacity().can_have_gpus
