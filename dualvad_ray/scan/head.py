"""Learn a linear correction to the screen's points from labelled frames, one label a video, or verdicts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, log_expit

from dualvad_ray.scan.findings import MIDDLE_POINTS, POINTS_A_LOGIT

# A weight is expected to be about this large, in logits. With few videos, the head stays near the sentences.
PRIOR_DEVIATION = 8.0
# With one label a video, this share of an abnormal video's frames is taken for its incident: those that score
# highest. They are chosen again after each of so many fits.
INCIDENT_SHARE, ROUNDS = 0.25, 4
# With verdicts, the change in a camera's other footage costs this much, for a mean square of one logit.
OTHERS_WEIGHT = 0.3
# A linear head raises whatever is unlike a false alarm. Without a bound, a few verdicts would make new ones.
MOST_LEARNT_POINTS = 1.0


@dataclass(frozen=True)
class LabelledFrames:
    """Some frames of one video."""

    vectors: np.ndarray
    points: np.ndarray  # what the other evidence gives each
    abnormal: np.ndarray | None  # None: only some are, and it is not known which


def head_points(head: Sequence[float] | np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return the points that a head, which is its weights and then its bias, adds to each frame.

    A head that was stored before there were regions has weights only for the first half of each vector.
    """
    weights = np.asarray(head, np.float32)
    return vectors[:, : len(weights) - 1].astype(np.float32) @ weights[:-1] + weights[-1]


@dataclass(frozen=True)
class CameraHead:
    """What the verdicts on one camera teach."""

    head: Sequence[float] = (0.0,)
    ceiling: float = 0  # It adds no more points than this, which is 0 unless something has been marked real.
    # People and vehicles have their own, since someone who has not fallen is still an intruder.
    objects: Sequence[float] = (0.0,)

    def points(self, vectors: np.ndarray) -> np.ndarray:
        return np.minimum(head_points(self.head, vectors), self.ceiling)


def fit_head(videos: Sequence[LabelledFrames]) -> np.ndarray:
    """Return the weights and then the bias, in points. Both kinds of frame must be there."""
    head = np.zeros(videos[0].vectors.shape[1] + 1)
    for _ in range(ROUNDS if any(video.abnormal is None for video in videos) else 1):
        head = _logistic_regression([_likeliest_frames(v, head) if v.abnormal is None else v for v in videos])
    return head


def likeliest_incident(scores: np.ndarray) -> np.ndarray:
    """Return which frames or segments are taken for the incident of a video that has a label and no times."""
    return np.argsort(-scores, kind="stable")[: math.ceil(INCIDENT_SHARE * len(scores))]


def _likeliest_frames(video: LabelledFrames, head: np.ndarray) -> LabelledFrames:
    """Keep the frames that score highest, as abnormal. Nothing is assumed of the others."""
    kept = likeliest_incident(video.points + head_points(head, video.vectors))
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
    points = np.concatenate([video.points for video in videos])
    vectors = np.concatenate([video.vectors for video in videos], dtype=np.float32)
    return _fit(vectors, points, sign, weights)


def fit_camera_head(judged: Sequence[LabelledFrames], others: np.ndarray) -> CameraHead:
    """Fit a few verdicts, perhaps all of one kind, and change little for the camera's `others` frames.

    Each verdict counts as one observation. An event is real by its best half, and a false alarm is wrong
    mostly where it scores highest.
    """
    shares = []
    for each in judged:
        is_best_half = each.points >= np.median(each.points)
        share = (
            is_best_half if np.any(each.abnormal) else expit((each.points - MIDDLE_POINTS) / POINTS_A_LOGIT)
        )
        shares.append(share / share.sum())
    sign = np.concatenate([np.where(np.asarray(each.abnormal), 1.0, -1.0) for each in judged])
    points = np.concatenate([each.points for each in judged])
    vectors = np.concatenate([each.vectors for each in judged], dtype=np.float32)
    head = _fit(vectors, points, sign, np.concatenate(shares), others.astype(np.float32))
    return CameraHead(head.round(4).tolist(), MOST_LEARNT_POINTS if (sign > 0).any() else 0.0)


def _fit(
    vectors: np.ndarray,
    points: np.ndarray,
    sign: np.ndarray,
    weights: np.ndarray,
    others: np.ndarray | None = None,
) -> np.ndarray:
    """Minimise the weighted logistic loss. Given `others`, those get 0 on average, and are kept near that."""
    offsets, width = (points - MIDDLE_POINTS) / POINTS_A_LOGIT, vectors.shape[1]
    stiffness = np.eye(width) / PRIOR_DEVIATION**2
    if others is None:
        centre = vectors.mean(axis=0)
    else:
        centre = others.sum(axis=0) / max(len(others), 1)
        stiffness += OTHERS_WEIGHT * (others - centre).T @ (others - centre) / max(len(others), 1)
    vectors = vectors - centre

    def loss_and_gradient(head: np.ndarray) -> tuple[float, np.ndarray]:
        margins = sign * (offsets + vectors @ head[:-1].astype(np.float32) + head[-1])
        slopes, pull = -weights * sign * expit(-margins), stiffness @ head[:-1]
        loss = pull @ head[:-1] / 2 - weights @ log_expit(margins)
        return loss, np.append(
            slopes.astype(np.float32) @ vectors + pull, slopes.sum() if others is None else 0
        )

    from scipy.optimize import minimize  # Every worker imports this module, and few fit a head.

    head = minimize(loss_and_gradient, np.zeros(width + 1), jac=True, method="L-BFGS-B").x
    return POINTS_A_LOGIT * np.append(head[:-1], head[-1] - centre @ head[:-1])
