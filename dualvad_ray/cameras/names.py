"""The name that each camera has in a run. Two cameras at different sites never share one."""

from collections import Counter
from collections.abc import Iterable, Mapping

from dualvad_ray.cameras.layouts import Origin, origin_of
from dualvad_ray.cameras.sites import path_of
from dualvad_ray.config.schema import CameraSettings
from dualvad_ray.video.footage import VideoIndex
from dualvad_ray.video.names import split_stream, stream_name

UNKNOWN_FOLD = -1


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
        """Take the paths that some videos' cameras had and have now. A camera that moved keeps its name.

        It can only move from where it was last, since the files of several sites may pass through one inbox.
        """
        pairs = {(old, new) for old, new in moves if old and new and old != new}
        sources, targets = Counter(old for old, _ in pairs), Counter(new for _, new in pairs)
        for old, new in pairs:
            is_the_same = sources[old] == targets[new] == 1 and own_name(old) == own_name(new)
            name = self.by_path.get(old)
            if name and is_the_same and self.last_path(name) == old and self.by_path.get(new, name) == name:
                self.by_path.pop(new, None)
                self.by_path[new] = name

    def last_path(self, name: str) -> str | None:
        """Return where the camera of this name was last found, if there is one."""
        return next((path for path, own in reversed(self.by_path.items()) if own == name), None)

    def named(self, path: str) -> str:
        self.add([path])
        return self.by_path[path]

    def of(self, uri: str, stream: int = 0) -> str | None:
        """Return the name of a video's camera, if its path shows one."""
        return self._name_from(origin_of(uri, self.settings), stream)

    def with_start(
        self, uri: str, stream: int, index: VideoIndex | None, fold: int = UNKNOWN_FOLD
    ) -> tuple[str | None, float | None]:
        """Return a video's camera and start. The path's time goes first: the file's may be an export's.

        In an hour that comes twice, `fold` says whether the video is from the first (0) or the second (1).
        """
        origin = origin_of(uri, self.settings)
        start = origin.readings[fold] if origin.readings and fold != UNKNOWN_FOLD else origin.start
        if index and start and origin.is_end:
            start -= index.end
        elif index and not (start or origin.readings or origin.is_date_in_doubt):
            start = index.created
        return self._name_from(origin, stream), start or None

    def ending_in(self, written: str) -> set[str]:
        """Return the cameras whose paths end in a name such as `gate` or `north/gate`."""
        return {name for path, name in self.by_path.items() if ends_in(path, written)}

    def key_for(self, camera: str, present: Iterable[str] = ()) -> str:
        """Return a key that fits one camera and no other: a `present` one, or else the shortest."""
        name, stream = split_stream(camera)
        shortest_first = endings(self.last_path(name) or name)
        written = {stream_name(ending, stream).casefold(): ending for ending in shortest_first}
        candidates = [(key, written[key.casefold()]) for key in present if key.casefold() in written]
        candidates += [(stream_name(ending, stream), ending) for ending in shortest_first]
        # Each try goes through all cameras, so stop at the first that fits.
        return next(
            (key for key, ending in candidates if self.ending_in(ending) == {name}), candidates[-1][0]
        )

    def most_like(self, path: str, name: str) -> str | None:
        """Return the one camera whose path has the longest ending in common with one from another run.

        It must at least have the sites in common that stand in that camera's `name`.
        """
        best = next(filter(None, map(self.ending_in, reversed(endings(path)[name.count("/") :]))), set())
        return best.pop() if len(best) == 1 else None

    def _name_from(self, origin: Origin, stream: int) -> str | None:
        path = path_of(origin)
        return path and stream_name(self.named(path), stream)


def ends_in(path: str, written: str) -> bool:
    return f"/{path.casefold()}".endswith(f"/{written.casefold()}")


def endings(path: str) -> list[str]:
    """Return a camera's own name, and then that with one folder more each time."""
    folders = path.split("/")
    return ["/".join(folders[-depth:]) for depth in range(1, len(folders) + 1)]


def own_name(path: str) -> str:
    return path.rpartition("/")[2]
