"""Compare a `fast` run with a `paper` run of the same videos, and the allocation strategies at equal budgets.

Strategies are replayed on the `paper` run's clip scores, so this loads no model.
"""

import argparse
import json

import numpy as np
from scipy.stats import spearmanr

from dualvad_ray import Run
from dualvad_ray.config.schema import AllocationSettings
from dualvad_ray.core import timeline
from dualvad_ray.core.clips import ClipGrid
from dualvad_ray.core.sampling import coarse_centres, make_plan
from dualvad_ray.core.timing import Timing
from dualvad_ray.evaluation.matching import match
from dualvad_ray.evaluation.measures import ScoredStretches, pooled_counts
from dualvad_ray.evaluation.scores import run_scores
from dualvad_ray.io.annotations import read_annotations
from dualvad_ray.io.tables import by_video

SEEDS = 20


def replay(case, segments, settings, allocation):
    """Return the raw timeline that a strategy would give, and its clips."""
    duration, stride = case.scores.times[-1], settings.clips.stride
    grid = ClipGrid(
        Timing(times=np.arange(case.frames) * duration / case.frames, end=duration), settings.clips
    )
    steps = np.array(grid.centres)
    coarse = coarse_centres(grid, segments, steps)
    already_probed = (
        set(coarse) if allocation.strategy == "focused" else set()
    )  # The baselines need no scores.
    plan = make_plan(
        grid, segments, steps, case.scores.raw[np.array(coarse) // stride], already_probed, allocation
    )
    centres = np.array(sorted({*already_probed, *plan.centres}))
    return np.interp(steps, centres, case.scores.raw[centres // stride]), len(centres)


def compare(paper, fast, annotations):
    cases = match(run_scores(paper), read_annotations(annotations), None, "lavad", allow_missing=True).cases
    settings, sampled = paper.settings, run_scores(fast).load([case.name for case in cases])
    segments = {
        name: list(zip(rows["start_frame"].to_pylist(), rows["end_frame"].to_pylist(), strict=True))
        for name, rows in by_video(fast.segments).items()
    }

    def smooth(raws):
        return [timeline.smooth(raw, settings.timeline.sigma, settings.clips.stride) for raw in raws]

    dense = smooth(case.scores.raw for case in cases)

    def quality(raws):
        lines = smooth(raws)
        stretches = [
            ScoredStretches(case, np.arange(len(line)) * settings.clips.stride, line)
            for line, case in zip(lines, cases, strict=True)
        ]
        return {
            "spearman": spearmanr(np.concatenate(dense), np.concatenate(lines)).statistic,
            "median_spearman_in_a_video": np.nanmedian(
                [spearmanr(*pair).statistic for pair in zip(dense, lines, strict=True)]
            ),
            "frame_auc": float(pooled_counts(stretches).auc()),
        }

    for name, run, raws in (
        ("paper", paper, [c.scores.raw for c in cases]),
        ("fast", fast, [sampled[c.name].raw for c in cases]),
    ):
        yield {"run": name, **run.info["counts"], **run.info["timings"], **quality(raws)}
    for budget in (12, 24):
        for strategy in ("focused", "uniform", "random"):
            results = []
            for seed in range(SEEDS if strategy == "random" else 1):
                allocation = AllocationSettings(strategy=strategy, clips_per_minute=budget, seed=seed)
                raws, clips = zip(
                    *(replay(c, segments[c.name], settings, allocation) for c in cases), strict=True
                )
                results.append({"clips": sum(clips), **quality(raws)})
            means = {name: np.mean([result[name] for result in results]) for name in results[0]}
            yield {"clips_per_minute": budget, "strategy": strategy, **means}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paper", type=Run)
    parser.add_argument("fast", type=Run)
    parser.add_argument("--annotations", required=True)
    for row in compare(**vars(parser.parse_args())):
        print(json.dumps({name: round(v, 3) if isinstance(v, float) else v for name, v in row.items()}))
