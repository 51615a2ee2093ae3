"""How often the development videos raise an alarm, at a given level or at one chosen on other cameras."""

import math
from typing import NamedTuple

import numpy as np

from benchmarks.development_set import DevelopmentVideo, share_of
from dualvad_ray.datasets.classes import names_class
from dualvad_ray.evaluation.metrics import Counts

CLIP_FOLDERS = ("fights", "crashes")  # Their videos last two seconds.
# A chosen level lets these shares of the normal videos raise an alarm.
ALLOWED_SHARES = {"normal": 0.02, "normal clips": 0.05}
GROUPS = ("falls", "other incidents", *CLIP_FOLDERS, *ALLOWED_SHARES)
CAMERA_FOLDS = 5


class Top(NamedTuple):
    """A video's highest score, and the label that an alarm there has."""

    video: DevelopmentVideo
    score: float
    label: str

    @property
    def group(self):
        if self.video.folder in CLIP_FOLDERS:
            return self.video.folder if self.video.category else "normal clips"
        return {None: "normal", "fall": "falls"}.get(self.video.category, "other incidents")


def share(flags):
    flags = list(flags)
    return f"{sum(flags)}/{len(flags)}"


def figures(tops, level_of):
    """Return the videos of each group that raise an alarm, the right labels, and the clips' AUCs."""
    raised = {top: top.score >= level_of(top) for top in tops}
    found = [top for top in tops if raised[top] and top.video.category]
    return {
        **{group: share(raised[top] for top in tops if top.group == group) for group in GROUPS},
        "right label": share(names_class(top.label, top.video.category) for top in found),
        **{
            f"{name} AUC": f"{_auc([t for t in tops if t.video.folder == name]):.3f}" for name in CLIP_FOLDERS
        },
    }


def chosen_level(tops):
    """Return the lowest level at which no more than the allowed share of each kind of normal video alarms."""
    too_high = []
    for group, allowed in ALLOWED_SHARES.items():
        if scores := sorted((top.score for top in tops if top.group == group), reverse=True):
            too_high.append(scores[math.floor(allowed * len(scores))])
    return np.nextafter(max(too_high), 1)


def levels_left_out(tops, fold_of):
    """Return what gives each video the level that is chosen on all folds but its own."""
    folds = {fold_of(top.video) for top in tops}
    levels = {fold: chosen_level([top for top in tops if fold_of(top.video) != fold]) for fold in folds}
    return lambda top: levels[fold_of(top.video)]


def camera_fold(video):
    return share_of(video.camera, "fold", CAMERA_FOLDS)


def _auc(tops):
    is_abnormal = np.array([top.video.category is not None for top in tops])
    return Counts.of(np.array([top.score for top in tops]), is_abnormal, ~is_abnormal).auc()
