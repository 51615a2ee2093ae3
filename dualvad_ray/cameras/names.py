"""The name that each camera has in a run. Two cameras at different sites never share one."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from dualvad_ray.cameras.layouts import NO_CAMERA, origin_of
from dualvad_ray.config.schema import CameraSettings
from dualvad_ray.video.footage import VideoIndex
from dualvad_ray.video.names import stream_name

# A date within a folder's name, as in `20260105PM` or `backup 05-01-2026`.
_DATE = re.compile(
    r"(?i)[-_. ]*((19|20)\d\d([-_.]?\d\d){2}|(\d\d?[-_.]){2}(19|20)\d\d)([-_. T]?\d\d){0,3}([ap]m)?"
)


def camera_path(uri: str, settings: CameraSettings) -> str | None:
    """Return what identifies a video's camera on this machine: its site's folder, and then its own name."""
    origin = origin_of(uri, settings)
    return origin.camera and path_at(origin.site, origin.camera)


def path_at(site: str, camera: str) -> str:
    """Join a site and a camera, without the folders that only sort footage by date or by kind."""
    root, *folders = site.split("/")
    kept = [
        name
        for name in (_DATE.sub("", folder) for folder in folders)
        if name and not NO_CAMERA.fullmatch(name)
    ]
    while kept[-1:] == [camera]:
        kept.pop()
    return "/".join([root, *kept, camera])


class CameraNames:
    """Names cameras as their paths do, with parent folders added where two would have the same name.

    A camera keeps its name for good, since verdicts, heads and alerts go by it.
    """

    def __init__(self, settings: CameraSettings, by_path: Mapping[str, str] | None = None) -> None:
        self.settings, self.by_path = settings, dict(by_path or {})

    def add(self, paths: Iterable[str | None]) -> None:
        """Name the new ones among some cameras. Those that come together are told apart alike."""
        new = sorted({path for path in paths if path and path not in self.by_path})
        taken, depth = set(self.by_path.values() if new else ()), 1
        while new:
            tried = {path: "/".join(path.split("/")[-depth:]) for path in new}
            uses = Counter(tried.values())
            for path, name in tried.items():
                if name == path or (uses[name] == 1 and name not in taken):
                    self.by_path[path] = name
                    taken.add(name)
            new, depth = [path for path in new if path not in self.by_path], depth + 1

    def follow(self, moves: Iterable[tuple[str | None, str | None]]) -> None:
        """Take the paths that some videos' cameras had and have now. A camera that moved keeps its name."""
        pairs = {(old, new) for old, new in moves if old and new and old != new}
        sources, targets = Counter(old for old, _ in pairs), Counter(new for _, new in pairs)
        for old, new in pairs:
            is_the_same = sources[old] == targets[new] == 1 and _own_name(old) == _own_name(new)
            if is_the_same and old in self.by_path:
                self.by_path.setdefault(new, self.by_path[old])

    def named(self, path: str) -> str:
        self.add([path])
        return self.by_path[path]

    def of(self, uri: str, stream: int = 0) -> str | None:
        """Return the name of a video's camera, if its path shows one."""
        path = camera_path(uri, self.settings)
        return path and stream_name(self.named(path), stream)

    def with_start(self, uri: str, stream: int, index: VideoIndex | None) -> tuple[str | None, float | None]:
        """Return a video's camera and start. The path's time goes first: the file's may be an export's."""
        origin = origin_of(uri, self.settings)
        created = index.created if index and not origin.doubt else None
        return self.of(uri, stream), origin.start or created or None

    def ending_in(self, written: str) -> set[str]:
        """Return the cameras whose paths end in a name such as `gate` or `north/gate`."""
        return {name for path, name in self.by_path.items() if ends_in(path, written)}

    def most_like(self, path: str) -> str | None:
        """Return the one camera whose path has the longest ending in common with one from elsewhere."""
        folders = path.split("/")
        found = (self.ending_in("/".join(folders[start:])) for start in range(len(folders)))
        best = next(filter(None, found), set())
        return best.pop() if len(best) == 1 else None


def ends_in(path: str, written: str) -> bool:
    return f"/{path.casefold()}".endswith(f"/{written.casefold()}")


def _own_name(path: str) -> str:
    return path.rpartition("/")[2]
