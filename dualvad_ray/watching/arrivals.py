"""The files that wait to be scanned, from folders and from streams."""

import contextlib
import queue
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import NamedTuple

from dualvad_ray.cameras.sites import path_at
from dualvad_ray.config import Settings
from dualvad_ray.datasets.sources import VideoFile
from dualvad_ray.storage import Location
from dualvad_ray.threads import in_background
from dualvad_ray.watching.alert import SILENCE
from dualvad_ray.watching.folders import FolderWatch
from dualvad_ray.watching.outages import OutageDelays, Reports, Trouble
from dualvad_ray.watching.state import WatchState
from dualvad_ray.watching.streams.address import Stream
from dualvad_ray.watching.streams.folder import StreamFolder
from dualvad_ray.watching.streams.recorder import Login, Recorder

STOPPING_SECONDS = 3.0
LOOKING_SECONDS = 2.0  # The scan waits no longer for a look into a folder, whose disk may hang.


class Arrival(NamedTuple):
    """A finished file."""

    file: VideoFile
    is_live: bool  # or else it was there before the first start
    time: float  # when it was finished or found


def _key_of(folder: Location) -> str:
    return f"the folder {folder}"


class _WatchedFolder:
    """A folder that is looked into by a thread, one look at a time."""

    def __init__(self, watch: FolderWatch, first_start: float) -> None:
        self.watch, self.first_start = watch, first_start
        self.changed: list[VideoFile] = []  # to be followed again from the next look on
        self.looking: Future[list[tuple[VideoFile, float]]] | None = None
        self.asked_at = time.time()

    @property
    def hangs(self) -> bool:
        return self.looking is not None and not self.looking.done()

    @property
    def is_away(self) -> bool:
        return self.hangs or not self.watch.is_there()

    def new(self) -> list[Arrival]:
        if self.looking is None:
            changed, self.changed, self.asked_at = self.changed, [], time.time()
            wait([looking := in_background(lambda: self._look(changed))], LOOKING_SECONDS)
            self.looking = looking
        if not self.looking.done():
            return []
        looking, self.looking = self.looking, None
        return [Arrival(file, arrived >= self.first_start, time.time()) for file, arrived in looking.result()]

    def _look(self, changed: list[VideoFile]) -> list[tuple[VideoFile, float]]:
        for file in changed:
            self.watch.follow_again(file)
        return self.watch.look()


class Arrivals(contextlib.ExitStack):
    """Records the streams while it is open, and looks into the folders when it is asked."""

    def __init__(
        self,
        run: Location,
        folders: Sequence[Location],
        streams: Sequence[Stream],
        state: WatchState,
        settings: Settings,
    ) -> None:
        super().__init__()
        self.run, self.folders, self.state, self.settings = run, folders, state, settings
        self.recordings, self.delays = StreamFolder(run), OutageDelays.of(settings.watch)
        self.names: Mapping[str, str] = {}  # of the cameras, by their paths
        self._recorded: queue.SimpleQueue[VideoFile] = queue.SimpleQueue()
        logins = defaultdict[tuple[str | None, str], Login](Login)
        self.recorders = [
            Recorder(
                stream, self.recordings, self._recorded.put, logins[stream.host, stream.login or stream.rest]
            )
            for stream in streams
        ]
        self._watched: list[_WatchedFolder] = []
        self._last_watch: dict[Location, FolderWatch] = {}  # It outlasts a restart of the scan.
        self._found: list[Arrival] = []
        self._started = time.time()

    def __enter__(self) -> "Arrivals":
        self.recordings.keep_leftovers()
        self.callback(self._stop_recording)
        for recorder in self.recorders:
            recorder.start()
        return self

    def everything(self) -> Iterator[Arrival]:
        """Yield all files that there are, which the run may have already. `new` goes on from here."""
        self._watched, self._found = [], []
        for file in self.recordings.files():
            yield Arrival(file, True, file.modified / 1e9)
        for root in self.folders:
            watch = FolderWatch(root, self.run, self.settings.cameras, self._last_watch.get(root))
            self._last_watch[root] = watch
            folder = _WatchedFolder(watch, self.state.first_starts[str(root)])
            for file, arrived in folder.watch.first_look():
                yield Arrival(file, arrived >= folder.first_start, arrived)
            self._watched.append(folder)

    def has_news(self) -> bool:
        """Look for files, and say whether `new` will give any."""
        while not self._recorded.empty():
            self._found.append(
                Arrival(file := self._recorded.get(), True, min(file.modified / 1e9, time.time()))
            )
        for folder in self._watched:
            self._found += folder.new()
        return bool(self._found)

    def new(self) -> list[Arrival]:
        self.has_news()
        found, self._found = self._found, []
        return found

    def look_again(self, files: Sequence[VideoFile]) -> None:
        """Follow files that have changed since they were found, until they are finished."""
        for folder in self._watched:
            folder.changed += [file for file in files if file.uri == f"{folder.watch.root}/{file.name}"]

    @property
    def sees_all_folders(self) -> bool:
        return not any(folder.watch.problem for folder in self._watched)

    def on_absent_disks(self) -> Callable[[str], bool]:
        """Return what says whether an address lies in a watched folder that cannot be seen just now."""
        roots = tuple(f"{folder.watch.root}/" for folder in self._watched if folder.is_away)
        return lambda uri: uri.startswith(roots)

    def stream_paths(self) -> list[str]:
        """Return the path of each stream's camera."""
        folder, year = str(self.recordings.folder), time.gmtime().tm_year
        return [path_at(folder, recorder.stream.camera, year) for recorder in self.recorders]

    def last_heard(self) -> dict[str, tuple[float, str]]:
        """Return when each camera last sent footage, or 0, and what is known to be wrong with it."""
        heard = {camera: (at, watch.problem) for camera, (at, watch) in self._heard_in_folders().items()}
        for path, recorder in zip(self.stream_paths(), self.recorders, strict=True):
            heard[self.names.get(path, recorder.stream.camera)] = recorder.heard, recorder.problem
        return heard

    def subjects(self) -> set[str]:
        """Return the keys under which it may report the cameras and the folders that it has been given."""
        streams = (
            self.names.get(path, r.stream.camera)
            for path, r in zip(self.stream_paths(), self.recorders, strict=True)
        )
        in_folders = (
            name for root in self.folders for name in (root.name, *self.state.cameras.get(str(root), ()))
        )
        return {*streams, *in_folders, *map(_key_of, self.folders)}

    def reports(self) -> Reports:
        for path, recorder in zip(self.stream_paths(), self.recorders, strict=True):
            yield from self._of_stream(self.names.get(path, recorder.stream.camera), recorder)
        for folder in list(self._watched):
            yield from self._of_disk(folder)
        yield from self._of_cameras_in_folders()

    def _of_stream(self, camera: str, recorder: Recorder) -> Reports:
        """A stream that has never worked is told of soon, since its address may be wrong."""
        since, delays = recorder.heard or self._started, self.delays
        limit = 0 if recorder.is_refused else delays.silence if recorder.heard else delays.fault
        if time.time() - since >= limit:
            yield camera, Trouble(SILENCE, camera, since, recorder.problem)
        elif not recorder.problem:
            yield camera, None

    def _of_disk(self, folder: _WatchedFolder) -> Reports:
        watch, key = folder.watch, _key_of(folder.watch.root)
        since = folder.asked_at if folder.hangs and not watch.problem else watch.looked_at or self._started
        if not (watch.problem or folder.hangs):
            yield key, None
        elif time.time() - since >= self.delays.fault:
            yield key, Trouble(SILENCE, watch.root.name, since, watch.problem or "its folder does not answer")

    def _of_cameras_in_folders(self) -> Reports:
        """Silence counts up to the last look, and a recorder gets a moment after a start or an outage."""
        limit = self.settings.watch.silence_seconds
        for camera, (heard, watch) in self._heard_in_folders().items() if limit else ():
            since = heard or self._started
            if watch.looked_at - since < self.delays.silence:
                yield from [(camera, None)] if heard else []
            elif watch.there_since and watch.looked_at - watch.there_since >= self.delays.fault:
                yield camera, Trouble(SILENCE, camera, since)

    def _heard_in_folders(self) -> dict[str, tuple[float, FolderWatch]]:
        """Return when each camera last had a file, or 0, and where. A folder without any stands for one."""
        heard: dict[str, tuple[float, FolderWatch]] = {}
        for watch in [folder.watch for folder in self._watched]:
            several, single = (self._by_name(seen, watch) for seen in watch.last_seen())
            known = self.state.cameras.setdefault(str(watch.root), [])
            known += several.keys() - set(known)
            single = {name: at for name, at in single.items() if name != watch.root.name or not known}
            own = dict.fromkeys(known, 0.0) | single | several or {watch.root.name: watch.last_change}
            heard |= {c: (at, watch) for c, at in own.items() if c not in heard or at > heard[c][0]}
        return heard

    def _by_name(self, by_path: Mapping[str, float], watch: FolderWatch) -> dict[str, float]:
        in_order = sorted(by_path, key=by_path.__getitem__)  # A camera that has moved has several paths.
        return {name: by_path[p] for p in in_order if (name := self.names.get(p) if p else watch.root.name)}

    def _stop_recording(self) -> None:
        for recorder in self.recorders:
            recorder.stopping.set()
        end = time.monotonic() + STOPPING_SECONDS
        for recorder in self.recorders:
            recorder.join(max(end - time.monotonic(), 0))
