"""Ground truth that marks each frame: ShanghaiTech's `.npy` files, and the `.mat` files of Avenue."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualvad_ray.errors import InputError, first_line
from dualvad_ray.storage import Location, Where

SUFFIXES = (".npy", ".mat")
FORMS = (
    "a .npy file for each video with a 0 or 1 for each frame, as in ShanghaiTech's test_frame_mask, "
    "Avenue's testing_label_mask with its 1_label.mat and so on, or an avenue.mat"
)


class MarkedFrames(NamedTuple):
    """What a mask says about one video."""

    events: list[tuple[float, float]]  # the first and the last frame of each, counted from 0
    frames: int | None


def holds_masks(source: Where) -> bool:
    return Location.of(source).name.lower().endswith(SUFFIXES) or Location.of(source).is_folder()


def read_masks(source: Where) -> dict[str, MarkedFrames]:
    """Read one file, or those at the top of a folder, and return the masks by their videos' names."""
    place = Location.of(source)
    names = sorted(place.files(recursive=False)) if place.is_folder() else None
    files = [place] if names is None else [place / name for name in names if not name.startswith(".")]
    if not (files := [file for file in files if file.name.lower().endswith(SUFFIXES)]):
        raise InputError(f"{source} is a folder with no masks in it. Give a file of annotations, or {FORMS}")
    masks: dict[str, MarkedFrames] = {}
    for file in files:
        try:
            found = dict(_read(file))
        except Exception as error:  # NumPy and SciPy raise many kinds of error for a file of another form.
            raise InputError(f"cannot read {file} ({first_line(error)}): it should be {FORMS}") from error
        if doubled := found.keys() & masks.keys():
            raise InputError(f"{source} has more than one mask for the video {min(doubled)}")
        masks |= found
    return masks


def _read(file: Location) -> Iterator[tuple[str, MarkedFrames]]:
    from scipy.io import loadmat

    name, content = file.name[:-4], io.BytesIO(file.read())
    if file.name.lower().endswith(".npy"):
        marks = np.load(content, allow_pickle=False)
        if marks.ndim == 2 and marks.shape[1] != 1:
            raise ValueError("it has two axes, as when the labels of all videos are joined")
        yield name, _from_marks(marks.max(axis=tuple(range(1, marks.ndim))) > 0 if marks.ndim > 2 else marks)
    elif "volLabel" in (variables := loadmat(content)):  # It has a picture for each frame.
        number = re.fullmatch(r"(\d+)_label", name, re.IGNORECASE)
        marks = np.array([picture.any() for picture in variables["volLabel"].ravel()])
        yield f"{int(number[1]):02}" if number else name, _from_marks(marks)
    elif "gt" in variables:  # Each video has a row of starts over a row of ends, counted from 1.
        by_video = variables["gt"].ravel() if variables["gt"].dtype == object else variables["gt"]
        for at, bounds in enumerate(by_video, 1):
            events = [(start - 1, end - 1) for start, end in bounds.reshape(2, -1).T.tolist()]
            if not all(0 <= start <= end for start, end in events):
                raise ValueError(f"an event of video {at} starts before frame 1 or after its own end")
            yield f"{at:02}", MarkedFrames(events, None)
    else:
        raise ValueError("it has no variable volLabel or gt")


def _from_marks(marks: np.ndarray) -> MarkedFrames:
    if not marks.size or not np.isin(marks, (0, 1)).all():
        raise ValueError("it is empty, or holds other values than 0 and 1")
    edges = np.flatnonzero(np.diff(marks.ravel().astype(int), prepend=0, append=0)).reshape(-1, 2)
    return MarkedFrames([(start, end - 1) for start, end in edges.tolist()], marks.size)
