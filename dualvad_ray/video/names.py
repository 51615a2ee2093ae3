"""Match the many spellings of a video's name: in lists, annotations, score files and on disk."""

import contextlib
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import Protocol

from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location
from dualvad_ray.video.fingerprint import fingerprint, size_and_date
from dualvad_ray.wording import some

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = (
    *(".3gp", ".264", ".265", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v"),
    *(".mjpeg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob"),
    *(".webm", ".wmv"),
)
# The formats that only a recorder's own software reads, each with that software.
CLOSED_FORMATS = {
    ".bvr": "Blue Iris", ".ubv": "UniFi Protect", ".media": "Tuya", ".g64": "Genetec", ".g64x": "Genetec",
    ".ave": "Avigilon", ".blk": "Milestone", ".n3r": "Panasonic", ".sec": "Hanwha", ".psx": "ExacqVision",
}  # fmt: skip

# Only known endings are removed: XD-Violence's names are full of dots and mostly have no extension.
_ENDING = re.compile("(" + "|".join(map(re.escape, VIDEO_SUFFIXES)) + r"|(_i3d)?\.npy)$", re.IGNORECASE)


def without_suffix(name: str) -> str:
    return _ENDING.sub("", name)


def looks_like_a_file(name: str) -> bool:
    return without_suffix(name) != name


def stream_name(name: str, stream: int) -> str:
    """Return the name of one of a file's video streams. The first has the file's own."""
    return f"{name}#{stream + 1}" if stream else name


def split_stream(name: str) -> tuple[str, int]:
    """Undo `stream_name`."""
    found = re.fullmatch(r"(.+)#([2-9]|[1-9]\d)", name)
    return (found[1], int(found[2]) - 1) if found else (name, 0)


def _parts(name: str) -> list[str]:
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")


def stem(name: str) -> str:
    """Return the file name without folders, extension or letter case."""
    return without_suffix(_parts(name)[-1])


class Names:
    """Look names up by their stem. Among equal stems, the folders and then the extension decide."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_stem = defaultdict(list)
        for name in names:
            self._by_stem[stem(name)].append(name)
        self._by_folder: dict[tuple[str, ...], dict[str, list[str]]] = {}

    def find(self, wanted: str) -> list[str]:
        """Return the names that fit best: none, one, or several that cannot be told apart."""
        ending: tuple[str, ...] = (stem(wanted),)
        folders = _parts(wanted)[:-1]
        candidates = self._by_stem.get(ending[0], [])
        # A recorder gives thousands of files one name, so they are narrowed down a folder at a time.
        while len(candidates) > 1 and folders:
            if not (inside := self._split_by_folder(ending, candidates).get(folders[-1])):
                break
            ending, candidates = (folders.pop(), *ending), inside
        candidates = [name for name in candidates if not _in_another_of_a_series(wanted, name)]
        fits = [_fit(wanted, candidate) for candidate in candidates]
        best = max(fits, default=None)
        return [candidate for candidate, fit in zip(candidates, fits, strict=True) if fit == best]

    def _split_by_folder(self, ending: tuple[str, ...], names: list[str]) -> dict[str, list[str]]:
        """Group the names that share an ending by the folder that comes before it."""
        if ending not in self._by_folder:
            self._by_folder[ending] = defaultdict(list)
            for name in names:
                if len(parts := _parts(name)) > len(ending):
                    self._by_folder[ending][parts[-len(ending) - 1]].append(name)
        return self._by_folder[ending]


def names_another_file(written: str, uri: str) -> bool:
    """Say whether a written path, of which only the file name fits the video at `uri`, leads to another.

    Datasets' lists name folders that do not exist, so folders that differ prove nothing alone. But if
    `day 1/gate.mp4` is there beside `day 2/gate.mp4`, it cannot mean that one.
    """
    if _fit(written, uri)[0] == len(_parts(written)):
        return False
    video, path = Location.of(uri), written.replace("\\", "/")
    path += "" if looks_like_a_file(path) else video.name.removeprefix(without_suffix(video.name))
    folder = video.parent
    with contextlib.suppress(OSError, ValueError):  # What people write may be no valid path at all.
        while folder.path not in ("", "/") and not (video.scheme and path.startswith("/")):
            if size_and_date(other := folder / path):
                return not video.exists() or fingerprint(other) != fingerprint(video)
            folder = folder.parent
    return False


class KnownVideo(Protocol):
    """What `assign` needs of a catalog's entry."""

    @property
    def name(self) -> str: ...
    @property
    def uri(self) -> str: ...
    @property
    def content(self) -> str: ...
    @property
    def key(self) -> str: ...


def assign(written: Iterable[str], videos: Iterable[KnownVideo], file: object) -> dict[str, str]:
    """Return, by video name, the name in `file` that picks that video. A written path picks its file.

    A name that fits several videos is refused, unless they hold the same. So are two names for one video.
    """
    by_uri = {video.uri: video for video in videos}
    uris, picked_by = Names(by_uri), defaultdict(list)
    for name in written:
        fitting = [by_uri[uri] for uri in uris.find(name) if not names_another_file(name, uri)]
        if len({video.content or video.key for video in fitting}) > 1:
            if _fit(name, fitting[0].uri)[0] == 1 < len(_parts(name)):
                log.warning("%s in %s is ignored: no video of that name lies in that folder.", name, file)
                continue
            raise InputError(
                f"{name} in {file} could be any of {some(video.name for video in fitting)}: "
                "write it with its folder"
            )
        for video in fitting:
            picked_by[video].append(name)
    assigned = {}
    for video, names in picked_by.items():
        if len(best := Names(names).find(video.uri)) > 1:
            raise InputError(f"{video.name} could be any of {some(best)} in {file}")
        assigned[video.name] = best[0]
    return assigned


def _in_another_of_a_series(wanted: str, name: str) -> bool:
    """Say whether two paths part at folders like `day 1` and `day 2`, which differ only in their numbers."""
    for ours, theirs in zip(_parts(wanted)[-2::-1], _parts(name)[-2::-1], strict=False):
        if ours != theirs:
            return re.sub(r"\d+", "0", ours) == re.sub(r"\d+", "0", theirs)
    return False


def _fit(wanted: str, name: str) -> tuple[int, bool, bool]:
    """Return how well two names of one stem agree: in how many parts, in their extension, and exactly."""
    ours, theirs = _parts(wanted)[::-1], _parts(name)[::-1]
    folders = 1
    while folders < min(len(ours), len(theirs)) and ours[folders] == theirs[folders]:
        folders += 1
    return folders, ours[0] == theirs[0], wanted == name
