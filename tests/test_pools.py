"""Which pools a job has, and what each reserves."""

import pytest

from dualvad_ray import load_settings
from dualvad_ray.distributed.resources import size_pools
from dualvad_ray.distributed.runtime import Capacity
from dualvad_ray.pipeline.pipeline import Pipeline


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
    pools = size_pools(Pipeline(settings).stages[1:], settings, Capacity(16, 2, 16, True, fixed=True))
    assert [(" ".join(pool.serves), pool.gpus) for pool in pools] == list(expected.items())
    assert all(pool.max_size == 16 for pool in pools if pool.name == "segment")
