"""The files that wait to be scanned, from folders and from streams."""

import contextlib
import itertools
import queue
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dualvad_ray.cameras.names import CameraNames
from dualvad_ray.cameras.sites import path_at
from dualvad_ray.config.schema import CameraSettings
from dualvad_ray.datasets.sources import VideoFile
from dualvad_ray.storage import Location
from dualvad_ray.watching.folders import FolderWatch
from dualvad_ray.watching.recorder import StreamCopier, StreamFolder
from dualvad_ray.watching.sources import Stream
from dualvad_ray.watching.state import WatchState

STOPPING_SECONDS = 3.0


class Arrival(NamedTuple):
    """A finished file."""

    file: VideoFile
    is_live: bool  # or else it was there before the first start
    time: float  # when it was finished or found


class Arrivals(contextlib.ExitStack):
    """Records the streams while it is open, and looks into the folders when it is asked."""

    def __init__(
        self, run: Location, folders: Sequence[Location], streams: Sequence[Stream], state: WatchState
    ) -> None:
        super().__init__()
        self.run, self.folders, self.state, self.recordings = run, folders, state, StreamFolder(run)
        self._recorded: queue.SimpleQueue[VideoFile] = queue.SimpleQueue()
        self._recorders = [StreamCopier(stream, self.recordings, self._recorded.put) for stream in streams]
        self._watches: list[FolderWatch] = []

    def __enter__(self) -> "Arrivals":
        self.recordings.keep_leftovers()
        self.callback(self._stop_recording)
        for recorder in self._recorders:
            recorder.start()
        return self

    def everything(self, settings: CameraSettings) -> Iterator[Arrival]:
        """Yield all files that there are, which the run may have already. `new` goes on from here."""
        self._watches = [FolderWatch(folder, self.run, settings) for folder in self.folders]
        for file in self.recordings.files():
            yield Arrival(file, True, file.modified / 1e9)
        for watch in self._watches:
            for file, arrived in watch.first_look():
                yield Arrival(file, arrived >= self.state.first_starts[str(watch.root)], arrived)

    def new(self) -> list[Arrival]:
        found, now = [], time.time()
        while not self._recorded.empty():
            found.append(Arrival(file := self._recorded.get(), True, min(file.modified / 1e9, now)))
        for watch in self._watches:
            for file, arrived in watch.look():
                found.append(Arrival(file, arrived >= self.state.first_starts[str(watch.root)], now))
        return found

    def look_again(self, files: Sequence[VideoFile]) -> None:
        """Follow files that have changed since they were found, until they are finished."""
        for watch, file in itertools.product(self._watches, files):
            if file.uri == f"{watch.root}/{file.name}":
                watch.follow(file, time.time())

    def stream_paths(self) -> list[str]:
        """Return the path of each stream's camera."""
        folder, year = str(self.recordings.folder), time.gmtime().tm_year
        return [path_at(folder, recorder.stream.camera, year) for recorder in self._recorders]

    def last_heard(self, cameras: CameraNames) -> dict[str, float]:
        """Return when each camera last sent anything, or 0. A folder with no cameras stands for one."""
        streams = zip(self.stream_paths(), self._recorders, strict=True)
        heard = {cameras.named(path): recorder.last_packet for path, recorder in streams}
        for watch in self._watches:
            seen = {
                name: at
                for path, at in watch.last_seen.items()
                if (name := cameras.by_path.get(path) if path else watch.root.name)
            }
            known = self.state.cameras.setdefault(str(watch.root), [])
            known += seen.keys() - set(known)
            own = {camera: seen.get(camera, 0) for camera in known} or {watch.root.name: watch.last_change}
            heard |= {camera: max(heard.get(camera, 0), when) for camera, when in own.items()}
        return heard

    def _stop_recording(self) -> None:
        for recorder in self._recorders:
            recorder.stopping.set()
        end = time.monotonic() + STOPPING_SECONDS
        for recorder in self._recorders:
            recorder.join(max(end - time.monotonic(), 0))
