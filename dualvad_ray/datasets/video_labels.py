"""A table with one label a video, for those who know which videos hold an incident but not when."""

import logging
import re

from dualvad_ray.datasets.text import TextRow, find_header, read_text, table_rows
from dualvad_ray.errors import InputError
from dualvad_ray.storage import Where
from dualvad_ray.wording import some

log = logging.getLogger(__name__)

NORMAL = ("normal", "none", "no", "n", "false", "0", "nothing", "ok")
EMPTY_CELLS = ("-", "\u2013", "n/a", "#n/a", "na", "nan", "null")  # as people, R and pandas write them
ZERO = re.compile(r"0+[.,]?0*(e[+-]?\d+)?")  # as a spreadsheet or NumPy may write it
CLASS_COLUMNS, LABEL_COLUMNS = ("video", "class"), ("video", "label")


def means_normal(label: str) -> bool:
    """Say whether a label or a class stands for a video with no incident."""
    word = label.lower().rstrip(".")
    return re.sub(r"[ _]videos?$", "", word) in NORMAL or ZERO.fullmatch(word) is not None


def class_in(row: TextRow) -> str:
    """Return a row's class, which is empty if it has none."""
    return "" if (written := row.cells.get("class", "")).lower() in EMPTY_CELLS else written


def read_video_classes(file: Where, text: str) -> dict[str, str | None]:
    """Return the class of each video of a `video,class` table, or None for a normal one."""
    classes: dict[str, str | None] = {}
    for row in table_rows(file, text, CLASS_COLUMNS):
        if not (name := row.cells["video"]):
            raise row.error("the video cell is empty")
        written = None if means_normal(class_in(row) or "normal") else row.cells["class"]
        if ((first := classes.setdefault(name, written)) or "").casefold() != (written or "").casefold():
            raise row.error(f"{name} already has the class {first or 'normal'}, and a video has only one")
    return classes


def read_video_labels(file: Where) -> dict[str, bool]:
    """Return whether each video of a `video,label` or `video,class` table is abnormal."""
    text = read_text(file)
    if find_header(text, CLASS_COLUMNS) and not find_header(text, LABEL_COLUMNS):
        labels = read_video_classes(file, text)
    else:
        labels = _read_labels(file, text)
    if not labels:
        raise InputError(f"{file} holds no labels")
    if incidents := set(filter(None, labels.values())):
        log.info("These labels in %s count as incidents: %s", file, some(incidents))
    return {name: label is not None for name, label in labels.items()}


def _read_labels(file: Where, text: str) -> dict[str, str | None]:
    labels: dict[str, str | None] = {}
    for row in table_rows(file, text, LABEL_COLUMNS):
        name, label = row.cells["video"], row.cells["label"].lower()
        if not name or label in ("", *EMPTY_CELLS):
            raise row.error("it needs a video and a label, such as normal or fall")
        if (labels.setdefault(name, None if means_normal(label) else label) is None) != means_normal(label):
            raise row.error(f"{name} is labelled both normal and abnormal")
    return labels
