"""Replay the sampling strategies on all of UCF-Crime and XD-Violence, with a 7B model's published scores.

Only the clips that a strategy would probe are kept, and the rest are interpolated. No video is read, so
there are no cuts and nothing is still: segments are of equal length.
"""

import argparse
import dataclasses
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np

from dualvad_ray import load_settings
from dualvad_ray.cli import output
from dualvad_ray.datasets.annotations import read_annotations
from dualvad_ray.evaluation.evaluate import DATASET_FPS, Options
from dualvad_ray.evaluation.matching import match
from dualvad_ray.evaluation.measures import Measure, Pooled
from dualvad_ray.evaluation.metrics import resample_weights
from dualvad_ray.evaluation.score_files import read_scores
from dualvad_ray.probe.sampling import make_plan
from dualvad_ray.segments.segmentation import coarse_centres, segments_of
from dualvad_ray.video.clips import ClipGrid
from dualvad_ray.video.timing import Timing

ANNOTATIONS = {"ucf_crime": "Temporal_Anomaly_Annotation.txt", "xd_violence": "annotations.txt"}
BUDGETS, SEEDS, RESAMPLES = (8, 12, 24, 48), 5, 1000
FAST = load_settings("fast", count_gpus=None)


def replay(case, fps, allocation):
    """Return the video with the scores that a strategy would give it, and the number of its probed clips."""
    timing = Timing(times=np.arange(case.frames) / fps, end=case.frames / fps)
    grid, segments, stride = (
        ClipGrid(timing, FAST.clips),
        segments_of(timing, [], FAST.segments, by_time=False),
        FAST.clips.stride,
    )
    coarse = coarse_centres(grid, segments, grid.centres)
    already_probed = set(coarse) if allocation.strategy == "focused" else set()  # The others need no scores.
    plan = make_plan(
        grid, segments, grid.centres, case.scores.raw[np.array(coarse) // stride], already_probed, allocation
    )
    centres = np.array(sorted({*already_probed, *plan.centres}))
    raw = np.interp(grid.centres, centres, case.scores.raw[centres // stride])
    return dataclasses.replace(case, scores=dataclasses.replace(case.scores, raw=raw)), len(centres)


def main(data, dataset):
    scores = read_scores(data / f"scores/{dataset}_urf_hvaa.parquet")
    annotations = read_annotations(data / f"annotations/{dataset}/official/{ANNOTATIONS[dataset]}")
    cases = match(scores, annotations, None, "lavad", allow_missing=False).cases
    weights = resample_weights(len(cases), RESAMPLES)

    def auc(videos):
        smoothed = [Options().frame_scores(video, FAST.timeline.sigma) for video in videos]
        return Pooled(smoothed, weights).auc_within(np.ones(len(videos), bool))

    def measured(budget, strategy):
        """Return the AUC, for `random` as the mean of some seeds, and the clips probed."""
        aucs = []
        for seed in range(SEEDS if strategy == "random" else 1):
            allocation = FAST.replace(
                "allocation", strategy=strategy, clips_per_minute=budget, seed=seed
            ).allocation
            videos, clips = zip(
                *(replay(case, DATASET_FPS[dataset], allocation) for case in cases), strict=True
            )
            aucs.append(auc(videos))
        return Measure(np.mean([a.value for a in aucs]), np.mean([a.samples for a in aucs], axis=0), ""), sum(
            clips
        )

    def gain(ours, theirs):
        difference = ours.minus(theirs)
        return "{:+.2f} ({:+.2f} to {:+.2f})".format(
            *(100 * np.array([difference.value, *difference.interval]))
        )

    every_clip, steps, rows = auc(cases), sum(len(case.scores.raw) for case in cases), []
    for budget in BUDGETS:
        (focused, uniform, random), clips = zip(
            *(measured(budget, s) for s in ("focused", "uniform", "random")), strict=True
        )
        shares = ", ".join(f"{count / steps:.1%}" for count in clips)
        rows.append(
            (
                budget,
                shares,
                f"{100 * focused.value:.2f}",
                *(gain(focused, other) for other in (uniform, random, every_clip)),
            )
        )
    output.heading(
        f"{dataset}: {len(cases)} videos, whose {steps} clips give {100 * every_clip.value:.2f} frame AUC"
    )
    output.table(
        ("clips a minute", "probed", "focused", "minus uniform", "minus random", "minus every clip"), rows
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with scores/ and annotations/")
    for name in ANNOTATIONS:
        main(parser.parse_args().data, name)
