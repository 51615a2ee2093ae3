"""Which pools a job has, and what each reserves."""

import pytest

from dualvad_ray import load_settings
from dualvad_ray.distributed.capacity import Capacity, NodeType
from dualvad_ray.distributed.resources import size_pools
from dualvad_ray.qa.teacher_stage import TeacherStage
from dualvad_ray.scoring.methods import pipeline_for


@pytest.mark.parametrize(
    ("preset", "overrides", "expected"),
    [
        ("paper", {}, {"probe": 1}),
        ("fast", {}, {"segment": 0, "score allocate probe": 1}),
        ("scan", {}, {"segment": 0, "screen probe": 1}),
        ("fast", {"segments.scorer": "screen"}, {"segment": 0, "screen probe": 1}),
        ("fast", {"pools.score.max_size": 1}, {"segment": 0, "score": 0.5, "allocate probe": 0.5}),
        ("fast", {"pools.allocate.cpus": 1}, {"segment": 0, "score": 0.5, "allocate": 0, "probe": 0.5}),
        ("scan", {"pools.screen.gpus": 0.25}, {"segment": 0, "screen": 0.25, "probe": 0.5}),
    ],
)
def test_one_pool_holds_the_models_unless_another_has_settings_of_its_own(preset, overrides, expected):
    settings = load_settings("gpu", preset, overrides=overrides)
    pools = size_pools(pipeline_for(settings).stages[1:], settings, Capacity(16, 2, 16, fixed=True))
    assert [(" ".join(pool.serves), pool.gpus) for pool in pools] == list(expected.items())
    assert all(pool.max_size == 16 for pool in pools if pool.name == "segment")


@pytest.mark.parametrize(
    ("cluster", "teachers", "warns"),
    [
        (Capacity(16, 2, 8, False, (NodeType(8, 1, 2),)), 16, False),
        (Capacity(800, 0, 8, False, (NodeType(8, 0, 100),)), 32, False),
        (Capacity(4, 0, 4, False, ()), 4, False),
        (Capacity(0, 0, 1, False, ()), 8, True),
        (Capacity(0, 0, 1, False, None), 8, True),
    ],
)
def test_a_cluster_counts_with_what_it_can_start_or_else_warns(cluster, teachers, warns, caplog):
    settings = load_settings("cpu", overrides={"teacher.base_url": "http://127.0.0.1", "teacher.model": "m"})
    assert size_pools([TeacherStage(settings)], settings, cluster)[0].max_size == teachers
    assert (cluster.gpus_for_the_preset(), "--config gpu" in caplog.text) == (cluster.gpus, warns)
