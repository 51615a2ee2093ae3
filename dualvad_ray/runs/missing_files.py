"""Tell the files that were deleted from those whose disk is only away."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from dualvad_ray.storage import Location
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.threads import for_each
from dualvad_ray.video.names import looks_like_a_file, split_stream

# A folder that is named by a date, or by the number of the one event in it, as ZoneMinder's are.
PASSING_FOLDER = re.compile(
    r"(?i)/(?:(?:19|20)\d\d[-_./]?[01]\d[-_. \dT]*(?:[ap]m)?/|\d\d/[01]\d/[0-3]\d/|(\d+)/\1-video)"
)


class Missing(NamedTuple):
    """The names of the videos whose files are not there."""

    deleted: set[str]  # from a folder that is still in use
    away: dict[str, set[str]]  # by the folder that is gone or holds no video, as if its disk were unmounted


def missing_among(videos: Sequence[CatalogEntry]) -> Missing:
    there = for_each(lambda video: video.location.exists(), videos, parallel=True)
    gone, in_use, away = defaultdict(set), set(), defaultdict(set)
    absent_disk_above = functools.cache(_absent_disk_above)
    for video, exists in zip(videos, there, strict=True):
        if exists:
            in_use.add(_lasting_folder(video))
        elif disk := _link_to_nowhere(video.location) or absent_disk_above(video.location.parent):
            away[disk].add(video.name)
        else:
            gone[_lasting_folder(video)].add(video.name)
    for folder in gone.keys() - in_use:
        if not _holds_a_video(Location.of(folder)):
            away[folder] |= gone.pop(folder)
    return Missing(set().union(*gone.values()), away)


def _holds_a_video(folder: Location) -> bool:
    names = folder.files() if folder.scheme else (name for *_, own in os.walk(folder.path) for name in own)
    return any(map(looks_like_a_file, names))


def _absent_disk_above(folder: Location) -> str | None:
    """If a folder is gone, return the link to nowhere or the empty mount point that it may lie behind."""
    while not folder.scheme and not folder.exists():
        if link := _link_to_nowhere(folder):
            return link
        if (folder := folder.parent).is_folder() and not os.listdir(folder):
            return str(folder)
    return None


def _link_to_nowhere(missing: Location) -> str | None:
    return str(missing) if not missing.scheme and os.path.islink(missing) else None


def _lasting_folder(video: CatalogEntry) -> str:
    """Return a file's folder, or the one above those that a recorder makes and deletes by date or event."""
    source = video.uri.removesuffix(split_stream(video.name)[0]).rstrip("/")
    folder = str(video.location.parent)
    found = PASSING_FOLDER.search(video.uri, len(source) if source != video.uri else 0)
    return video.uri[: found.start()] if found and found.start() < len(folder) else folder
