"""Match the many spellings of a video's name: in lists, annotations, score files and on disk."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

VIDEO_SUFFIXES = (
    *(".3gp", ".264", ".265", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v"),
    *(".mjpeg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob"),
    *(".webm", ".wmv"),
)
# Only known endings are removed: XD-Violence's names are full of dots and mostly have no extension.
_ENDING = re.compile("(" + "|".join(map(re.escape, VIDEO_SUFFIXES)) + r"|(_i3d)?\.npy)$", re.IGNORECASE)


def without_suffix(name: str) -> str:
    return _ENDING.sub("", name)


def looks_like_a_file(name: str) -> bool:
    return without_suffix(name) != name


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

    def find(self, wanted: str) -> list[str]:
        """Return the names that fit best: none, one, or several that cannot be told apart."""
        candidates = self._by_stem.get(stem(wanted), [])
        fits = [_fit(wanted, candidate) for candidate in candidates]
        return [candidate for candidate, fit in zip(candidates, fits, strict=True) if fit == max(fits)]


def _fit(wanted: str, name: str) -> tuple[int, bool, bool]:
    ours, theirs = _parts(wanted)[::-1], _parts(name)[::-1]
    folders = 1
    while folders < min(len(ours), len(theirs)) and ours[folders] == theirs[folders]:
        folders += 1
    return folders, ours[0] == theirs[0], wanted == name
