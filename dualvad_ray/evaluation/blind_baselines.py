"""What can be had on the same videos without looking at a pixel."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dualvad_ray.evaluation.matching import Case
from dualvad_ray.evaluation.measures import POOLED, ScoredFrames, pooled_counts
from dualvad_ray.evaluation.metrics import Counts
from dualvad_ray.timeline.scores import position_weights

METRICS = ("frame_auc", "frame_ap", "frame_pr_auc_trapezoid")


def blind_baselines(cases: Sequence[Case]) -> dict[str, dict[str, float | None]]:
    """Return the metrics of each baseline; None where one is undefined."""
    baselines: dict[str, Callable[[Sequence[Case]], Counts]] = {
        "constant": partial(_one_score_a_video, lambda case: 0),
        "inverse_length": partial(_one_score_a_video, lambda case: 1 / case.frames),
        "position": partial(_one_score_a_frame, lambda case: np.arange(case.frames) / case.frames),
        "video_label_and_position": partial(
            _one_score_a_frame, lambda case: position_weights(case.frames) * bool(case.spans)
        ),
    }
    abnormal, values = [case for case in cases if case.spans], {}
    for name, counts_of in baselines.items():
        counts = counts_of(cases)
        values[name] = {metric: float(POOLED[metric](counts)) for metric in METRICS}
        values[name]["abnormal_only_auc"] = float(counts_of(abnormal).auc()) if abnormal else np.nan
    return {name: {m: v if np.isfinite(v) else None for m, v in row.items()} for name, row in values.items()}


def _one_score_a_video(score: Callable[[Case], float], cases: Sequence[Case]) -> Counts:
    return pooled_counts([ScoredFrames(case, np.array([0]), np.array([score(case)])) for case in cases])


def _one_score_a_frame(scores: Callable[[Case], np.ndarray], cases: Sequence[Case]) -> Counts:
    """Count the frames one video at a time.

    The metrics change only at the scores of abnormal frames, so all scores between two of those are one.
    """

    def frames_of(case: Case) -> ScoredFrames:
        return ScoredFrames(case, np.arange(case.frames), scores(case))

    abnormal = (frames_of(case) for case in cases if case.spans)
    levels = np.unique(np.concatenate([[0], *(video.scores[video.positive > 0] for video in abnormal)]))
    positive, negative = np.zeros((2, 2 * len(levels) + 1))
    for video in map(frames_of, cases):
        # Odd places are the levels, and even places the gaps between them.
        places = np.searchsorted(levels, video.scores, "left") + np.searchsorted(
            levels, video.scores, "right"
        )
        np.add.at(positive, places, video.positive.astype(float))  # With mixed types it is far slower.
        np.add.at(negative, places, video.negative.astype(float))
    return Counts(positive[::-1], negative[::-1])
