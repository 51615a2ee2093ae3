"""A table with one label a video, for those who know which videos hold an incident but not when."""

import logging
import re

from dualvad_ray.datasets.text import read_text, table_rows
from dualvad_ray.errors import InputError
from dualvad_ray.storage import Where
from dualvad_ray.wording import some

log = logging.getLogger(__name__)

NORMAL = ("normal", "none", "no", "n", "false", "0")
ZERO = re.compile(r"0+[.,]?0*(e[+-]?\d+)?")  # as a spreadsheet or NumPy may write it


def means_normal(label: str) -> bool:
    """Say whether a label or a class stands for a video with no incident."""
    word = label.lower().rstrip(".")
    return word in NORMAL or ZERO.fullmatch(word) is not None


def read_video_labels(file: Where) -> dict[str, bool]:
    """Return whether each video of a `video,label` table is abnormal, and say which labels count as that."""
    abnormal: dict[str, bool] = {}
    incidents = set[str]()
    for row in table_rows(file, read_text(file), ("video", "label")):
        name, label = row.cells["video"], row.cells["label"].lower()
        if not name or not label:
            raise row.error("it needs a video and a label, such as normal or fall")
        is_abnormal = not means_normal(label)
        if abnormal.setdefault(name, is_abnormal) != is_abnormal:
            raise row.error(f"{name} is labelled both normal and abnormal")
        if is_abnormal:
            incidents.add(label)
    if not abnormal:
        raise InputError(f"{file} holds no labels")
    if incidents:
        log.info("These labels in %s count as incidents: %s", file, some(incidents))
    return abnormal
