import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dualvad_ray.config.schema import AllocationSettings, ClipSettings
from dualvad_ray.probe.sampling import make_plan
from dualvad_ray.segments.allocation import allocate, choose
from dualvad_ray.segments.segmentation import coarse_centres, representative_clips, tile
from dualvad_ray.video.clips import ClipGrid
from dualvad_ray.video.timing import Timing

segments = st.lists(
    st.tuples(st.integers(0, 10).map(lambda n: n / 10), st.integers(1, 6)), min_size=1, max_size=12
)


@given(segments, st.integers(0, 60), st.sampled_from([1e-300, 1e-3, 0.25, 1, 1e9]))
def test_the_total_the_bounds_and_the_order_hold(pairs, total, temperature):
    scores, capacities = (np.array(side) for side in zip(*pairs, strict=True))
    counts = allocate(scores, capacities, total, temperature)
    assert counts.sum() == min(total, capacities.sum())
    assert (counts <= capacities).all()
    assert counts.min() >= (total >= len(scores))
    for a, b in itertools.permutations(range(len(scores)), 2):
        earlier_of_a_tie = scores[a] == scores[b] and a < b and total >= len(scores)
        if capacities[a] == capacities[b] and (scores[a] > scores[b] or earlier_of_a_tie):
            assert counts[a] >= counts[b]


def test_the_papers_four_steps_by_hand():
    # Shares 0.6, 0.3 and 0.1 of 12 are 7.2, 3.6 and 1.2; the floors leave one, and the second is owed most.
    assert allocate(np.log([6, 3, 1]), np.array([20, 20, 20]), 12, 1).tolist() == [7, 4, 1]


def test_both_infeasible_cases():
    scores = np.array([0.1, 0.9, 0.5])
    assert allocate(scores, np.array([4, 4, 4]), 2, 1).tolist() == [0, 1, 1]
    assert allocate(np.zeros(9), np.full(9, 4), 3, 1).nonzero()[0].tolist() == [1, 4, 7]
    assert allocate(scores, np.array([1, 2, 3]), 50, 1).tolist() == [1, 2, 3]


def counts_for(scores, **settings):
    candidates = [range(50 * at, 50 * at + 50) for at in range(len(scores))]
    return [
        len(picked) for picked in choose(candidates, np.array(scores), 40, AllocationSettings(**settings))
    ]


def test_a_narrow_range_concentrates_and_a_quiet_video_does_not():
    assert counts_for([0.55, 0.55, 0.62, 0.56])[2] >= 30
    assert np.ptp(counts_for([0.551, 0.550, 0.552, 0.550])) <= 2


def test_the_baselines_ignore_the_scores():
    assert (
        counts_for([0, 0, 1, 0], strategy="uniform")
        == counts_for([0, 0, 1, 0], strategy="random")
        == [10] * 4
    )


@given(st.integers(1, 4000), st.sampled_from(["focused", "uniform", "random"]), st.integers(0, 99))
def test_a_plan_spends_its_budget_and_never_probes_a_clip_twice(frames, strategy, seed):
    grid, spans = (
        ClipGrid(Timing(times=np.arange(frames) / 30, end=frames / 30), ClipSettings()),
        tile(frames, [], 60, 300),
    )
    original, scores = representative_clips(grid), np.random.default_rng(seed).random(len(spans))
    already_probed = set(coarse_centres(grid, spans, original))
    plan = make_plan(
        grid, spans, original, scores, already_probed, AllocationSettings(strategy=strategy, seed=seed)
    )
    assert not already_probed & set(plan.centres)
    assert (
        len(already_probed) + len(plan.centres)
        == sum(plan.allocated)
        == pytest.approx(max(frames / 150, len(spans)), abs=1)
    )
    assert len(set(plan.whole_video)) == min(12, len(grid.centres))
