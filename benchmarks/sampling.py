"""Compare a `fast` run with a `paper` run of the same videos. This loads no model."""

import argparse
import json

import numpy as np
from scipy.stats import spearmanr

from dualvad_ray import Run
from dualvad_ray.datasets.annotations import read_annotations
from dualvad_ray.evaluation.matching import match
from dualvad_ray.evaluation.measures import ScoredFrames, pooled_counts
from dualvad_ray.evaluation.scores import run_scores


def compare(paper, fast, annotations):
    cases = match(run_scores(paper), read_annotations(annotations), None, "lavad", allow_missing=True).cases
    settings, sampled = paper.settings, run_scores(fast).load([case.name for case in cases])

    def smooth(raws):
        return [smooth(raw, settings.timeline.sigma, settings.clips.stride) for raw in raws]

    dense = smooth(case.scores.raw for case in cases)

    def quality(raws):
        lines = smooth(raws)
        stretches = [
            ScoredFrames(case, np.arange(len(line)) * settings.clips.stride, line)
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paper", type=Run)
    parser.add_argument("fast", type=Run)
    parser.add_argument("--annotations", required=True)
    for row in compare(**vars(parser.parse_args())):
        print(json.dumps({name: round(v, 3) if isinstance(v, float) else v for name, v in row.items()}))
