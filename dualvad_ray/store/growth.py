"""Tell a file that has grown from one that was replaced by other footage."""

import numpy as np

from dualvad_ray.errors import DamagedFileError
from dualvad_ray.storage import Location
from dualvad_ray.store.outputs import INDEX, FolderStore

SAME_PICTURE = 12  # grey levels by which two encodings of one small picture may differ


def opening_of(run: Location, key: str) -> np.ndarray:
    """Return a video's first picture, very small, or an empty array if the run no longer has it."""
    try:
        return FolderStore(run, key).read(INDEX).opening
    except DamagedFileError:
        return np.empty(0, int)


def has_grown(old_span: float, old_opening: np.ndarray, new_span: float, new_opening: np.ndarray) -> bool:
    """A file that is longer and opens with the same picture has grown."""
    old, new = old_opening.ravel().astype(int), new_opening.ravel()
    looks_new = old.size == new.size > 0 and np.abs(old - new).max() > SAME_PICTURE
    return new_span > old_span and not looks_new
