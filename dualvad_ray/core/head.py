"""Learn a linear correction to the screen's points from labelled frames, or from one label a video."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from dualvad_ray.core.findings import MIDDLE_POINTS, POINTS_A_LOGIT

# A weight is expected to be about this large, in logits. With few videos, the head stays near the sentences.
PRIOR_DEVIATION = 8.0
# With one label a video, this share of an abnormal video's frames is taken for its incident: those that score
# highest. They are chosen again after each of so many fits.
INCIDENT_SHARE, ROUNDS = 0.25, 4


@dataclass(frozen=True)
class LabelledFrames:
    """Some frames of one video."""

    vectors: np.ndarray
    points: np.ndarray  # what the sentences alone give each
    abnormal: np.ndarray | None  # None: only some are, and it is not known which


def fit_head(videos: Sequence[LabelledFrames]) -> np.ndarray:
    """Return the weights and then the bias, in points. Both kinds of frame must be there."""
    head = np.zeros(videos[0].vectors.shape[1] + 1)
    for _ in range(ROUNDS if any(video.abnormal is None for video in videos) else 1):
        head = _logistic_regression([_likeliest_frames(v, head) if v.abnormal is None else v for v in videos])
    return head


def _likeliest_frames(video: LabelledFrames, head: np.ndarray) -> LabelledFrames:
    """Keep the frames that score highest, as abnormal. Nothing is assumed of the others."""
    points = video.points + video.vectors @ head[:-1]
    kept = np.argsort(-points, kind="stable")[: math.ceil(INCIDENT_SHARE * len(points))]
    return replace(
        video, vectors=video.vectors[kept], points=video.points[kept], abnormal=np.ones(len(kept), bool)
    )


def _logistic_regression(videos: Sequence[LabelledFrames]) -> np.ndarray:
    """Fit on top of the sentences' points, so that a head of zeros changes nothing.

    A video's frames are much alike, so those of each kind count as one observation.
    Both kinds weigh the same in all.
    """
    signs = [np.where(np.asarray(video.abnormal), 1.0, -1.0) for video in videos]
    sign = np.concatenate(signs)
    weights = np.concatenate([1 / np.where(s > 0, (s > 0).sum(), (s < 0).sum()) for s in signs])
    weights *= weights.sum() / 2 / np.where(sign > 0, weights[sign > 0].sum(), weights[sign < 0].sum())
    offsets = (np.concatenate([video.points for video in videos]) - MIDDLE_POINTS) / POINTS_A_LOGIT
    vectors = np.concatenate([video.vectors for video in videos], dtype=np.float32)
    vectors -= (centre := vectors.mean(axis=0))

    def loss_and_gradient(head: np.ndarray) -> tuple[float, np.ndarray]:
        margins = sign * (offsets + vectors @ head[:-1].astype(np.float32) + head[-1])
        slopes, pull = -weights * sign * expit(-margins), head[:-1] / PRIOR_DEVIATION**2
        loss = pull @ head[:-1] / 2 - weights @ log_expit(margins)
        return loss, np.append(slopes.astype(np.float32) @ vectors + pull, slopes.sum())

    head = minimize(loss_and_gradient, np.zeros(len(centre) + 1), jac=True, method="L-BFGS-B").x
    return POINTS_A_LOGIT * np.append(head[:-1], head[-1] - centre @ head[:-1])
