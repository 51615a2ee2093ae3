"""What can be had on the same videos without looking at a pixel."""

from collections.abc import Callable, Sequence

import numpy as np

from dualvad_ray.core.metrics import Counts
from dualvad_ray.core.timeline import position_weights
from dualvad_ray.evaluation.matching import Case
from dualvad_ray.evaluation.measures import POOLED, ScoredStretches, pooled_counts

METRICS = ("frame_auc", "frame_ap", "frame_pr_auc_trapezoid")


def blind_baselines(cases: Sequence[Case]) -> dict[str, dict[str, float | None]]:
    """Return the metrics of each baseline; None where one is undefined."""
    baselines = {
        "constant": _one_score_a_video(cases, lambda case: 0),
        "inverse_length": _one_score_a_video(cases, lambda case: 1 / case.frames),
        "video_label_and_position": _label_and_position(cases),
    }
    values = {
        name: {metric: float(POOLED[metric](counts)) for metric in METRICS}
        for name, counts in baselines.items()
    }
    return {name: {m: v if np.isfinite(v) else None for m, v in row.items()} for name, row in values.items()}


def _one_score_a_video(cases: Sequence[Case], score: Callable[[Case], float]) -> Counts:
    return pooled_counts([ScoredStretches(case, np.array([0]), np.array([score(case)])) for case in cases])


def _label_and_position(cases: Sequence[Case]) -> Counts:
    """Score normal videos 0, and each frame of the others by its position, one video at a time.

    The metrics change only at the scores of abnormal frames, so all scores between two of those are one.
    """

    def frames_of(case: Case) -> ScoredStretches:
        return ScoredStretches(case, np.arange(case.frames), position_weights(case.frames))

    abnormal = [case for case in cases if case.spans]
    levels = np.unique(np.concatenate([[0], *(v.scores[v.positive > 0] for v in map(frames_of, abnormal))]))
    positive, negative = np.zeros((2, 2 * len(levels) + 1))
    negative[0] = sum(case.frames for case in cases if not case.spans)
    for video in map(frames_of, abnormal):
        # Odd places are the levels, and even places the gaps between them.
        places = np.searchsorted(levels, video.scores, "left") + np.searchsorted(
            levels, video.scores, "right"
        )
        np.add.at(positive, places, video.positive)
        np.add.at(negative, places, video.negative)
    return Counts(positive[::-1], negative[::-1])
