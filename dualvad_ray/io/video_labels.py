"""A table with one label a video, for those who know which videos hold an incident but not when."""

from dualvad_ray.errors import InputError
from dualvad_ray.io.storage import Where
from dualvad_ray.io.text import read_text, table_rows

NORMAL = ("normal", "0", "0.0", "no", "false")


def read_video_labels(file: Where) -> dict[str, bool]:
    """Return whether each video of a `video,label` table is abnormal. Any label but those in `NORMAL` is."""
    abnormal: dict[str, bool] = {}
    for row in table_rows(file, read_text(file), ("video", "label")):
        name, label = row.cells["video"], row.cells["label"].lower()
        if not name or not label:
            raise row.error("it needs a video and a label, such as normal or fall")
        if abnormal.setdefault(name, label not in NORMAL) != (label not in NORMAL):
            raise row.error(f"{name} is labelled both normal and abnormal")
    if not abnormal:
        raise InputError(f"{file} holds no labels")
    return abnormal
