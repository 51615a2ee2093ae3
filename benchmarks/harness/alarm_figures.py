"""How often the development videos raise an alarm, and the level that keeps false alarms rare."""

import math
from typing import NamedTuple

import numpy as np

from benchmarks.harness.development_set import DevelopmentVideo, share_of
from dualvad_ray.datasets.classes import names_class, names_family
from dualvad_ray.evaluation.metrics import Counts

CLIP_FOLDERS = ("fights", "crashes")  # Their videos last two seconds.
# A chosen level lets these shares of the normal videos raise an alarm.
ALLOWED_SHARES = {"normal": 0.02, "normal clips": 0.05}
GROUPS = ("falls", "other incidents", *CLIP_FOLDERS, *ALLOWED_SHARES, "distant fights", "distant clips")
CAMERA_FOLDS = 5


class Top(NamedTuple):
    """A video's highest score, and the label that an alarm there has."""

    video: DevelopmentVideo
    score: float
    label: str

    @property
    def group(self):
        return group_of(self.video)


def group_of(video):
    if video.is_distant:
        return "distant fights" if video.category else "distant clips"
    if video.folder in CLIP_FOLDERS:
        return video.folder if video.category else "normal clips"
    return {None: "normal", "fall": "falls"}.get(video.category, "other incidents")


def share(flags):
    flags = list(flags)
    return f"{sum(flags)}/{len(flags)}"


def figures(tops, level, incidents):
    """Return the videos of each group that raise an alarm, how those are named, and the clips' AUCs."""
    found = [
        (t.label, t.video.category)
        for t in tops
        if t.score >= level and t.video.category and not t.video.is_distant
    ]
    cells = {group: share(top.score >= level for top in tops if top.group == group) for group in GROUPS}
    cells["right label"] = share(names_class(*pair) for pair in found)
    families = {incident.family for incident in incidents}
    cells["or its family"] = share(
        names_class(label, category) or (label in families and names_family(label, category, incidents))
        for label, category in found
    )
    cells["any of its family"] = share(names_family(*pair, incidents) for pair in found)
    for name in (*CLIP_FOLDERS, "distant"):
        if clips := [
            top for top in tops if ("distant" if top.video.is_distant else top.video.folder) == name
        ]:
            cells[f"{name} AUC"] = (
                f"{auc([t.score for t in clips], [bool(t.video.category) for t in clips]):.3f}"
            )
    return cells


def chosen_level(tops):
    """Return the lowest level at which no more than the allowed share of each kind of normal video alarms."""
    too_high = []
    for group, allowed in ALLOWED_SHARES.items():
        if scores := sorted((top.score for top in tops if top.group == group), reverse=True):
            too_high.append(scores[math.floor(allowed * len(scores))])
    return np.nextafter(max(too_high), 1)


def camera_fold(video):
    return share_of(video.camera, "fold", CAMERA_FOLDS)


def auc(scores, is_abnormal):
    return Counts.of(np.array(scores), np.array(is_abnormal), ~np.array(is_abnormal)).auc()
