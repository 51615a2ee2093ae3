"""Find out what a listed file holds, and read as little of it as that takes."""

import numpy as np

from dualvad_ray.cameras.reading import open_video
from dualvad_ray.config import Settings
from dualvad_ray.datasets.sources import VideoFile
from dualvad_ray.errors import DamagedFileError, VideoError
from dualvad_ray.storage import Location
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.outputs import INDEX, FolderStore
from dualvad_ray.video.fingerprint import WHOLE_BYTES, edited, fingerprint, may_hold


def fingerprint_of(file: VideoFile | CatalogEntry) -> str:
    """Return a file's fingerprint, or nothing if it cannot be read."""
    try:
        return fingerprint(Location.of(file.uri))
    except OSError:  # The index stage finds out whether the file or the disk is to blame.
        return ""


def content_of(file: VideoFile, before: CatalogEntry | None, run: Location, settings: Settings) -> str:
    """Name a file's content. `before` is the video that the run knows at the same address.

    Some recorders reserve a large file and then write into it, which its fingerprint can miss. So a file
    that has only a new date is compared with its stored index.
    """
    found = fingerprint_of(file)
    if before is None or not may_hold(before.content, found):
        return found
    if file.size <= WHOLE_BYTES or _has_the_same_frames(before, run, settings):
        return before.content
    return edited(found, file.modified)


def _has_the_same_frames(video: CatalogEntry, run: Location, settings: Settings) -> bool:
    try:
        stored = FolderStore(run, video.key).read(INDEX)
        now = open_video(video.location, settings).index
    except (DamagedFileError, VideoError, OSError):  # The pipeline tries it again, and says what is wrong.
        return False
    # Not every index has the sizes of its frames.
    same_sizes = not len(stored.sizes) or np.array_equal(stored.sizes, now.sizes)
    return same_sizes and np.array_equal(stored.tags, now.tags)
