"""Keep one camera connected and recorded, and know what is wrong when it is not."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import av

from dualvad_ray.datasets.sources import VideoFile
from dualvad_ray.errors import DualVadError, first_line
from dualvad_ray.watching.streams.address import Stream
from dualvad_ray.watching.streams.clock import ArrivalClock, Timestamps
from dualvad_ray.watching.streams.connection import RefusedError, StreamError, connect
from dualvad_ray.watching.streams.cutter import LONGEST_FILE_SECONDS, Cutter, stretch
from dualvad_ray.watching.streams.folder import StreamFolder

log = logging.getLogger(__name__)

FIRST_WAIT, LONGEST_WAIT = 1.0, 15.0
# A recorder may lock an address out for half an hour after five wrong passwords.
FIRST_WAIT_IF_REFUSED, LATER_WAIT_IF_REFUSED = 300.0, 1800.0
TRIES_AT_ONCE = 2
KEY_FRAME_SECONDS = 300.0  # A connection that has given nothing to record for this long is made anew.


class Login:
    """One password at one host. Until that has worked, only a few of its streams try it."""

    def __init__(self) -> None:
        self.has_worked, self._tries = False, threading.Semaphore(TRIES_AT_ONCE)

    @contextlib.contextmanager
    def turn(self, stopping: threading.Event) -> Iterator[None]:
        has_one = False
        while not (self.has_worked or stopping.is_set() or has_one):
            has_one = self._tries.acquire(timeout=0.2)
        try:
            yield
        finally:
            if has_one:
                self._tries.release()


class Recorder(threading.Thread):
    """Records one stream until it is stopped, and tells `deliver` of each finished file."""

    def __init__(
        self, stream: Stream, recordings: StreamFolder, deliver: Callable[[VideoFile], None], login: Login
    ) -> None:
        super().__init__(name=f"recording {stream.camera}", daemon=True)
        self.stream, self.recordings, self.deliver, self.login = stream, recordings, deliver, login
        self.stopping = threading.Event()
        self.heard = 0.0  # when its footage last came, in Unix time
        self.problem = "it has not been connected yet"  # why it is not recorded, or empty
        self.is_refused = False
        self._logins, self._wait = stream.logins, FIRST_WAIT
        self._is_steady = True  # or else its last connection broke before it gave a whole file
        self._has_told_interval = False
        self._unstored: list[tuple[Path, float]] = []  # finished drafts, and their starts

    def run(self) -> None:
        while not self.stopping.is_set():
            with self.login.turn(self.stopping):
                if not self.stopping.is_set():
                    self._try()
                if self.is_refused:  # It keeps its turn meanwhile.
                    self.stopping.wait(self._wait)
                    continue
            self.stopping.wait(self._wait)

    def _try(self) -> None:
        """Record until something goes wrong, and decide how long to wait then."""
        was_refused, self.is_refused = self.is_refused, False
        try:
            self._record_with_any_login()
            problem = "the stream has ended"
        except (OSError, DualVadError) as error:
            problem, self.is_refused = first_line(error), isinstance(error, RefusedError)
        except Exception as error:  # Whatever one odd stream sets off in PyAV, the camera is tried again.
            problem = type(error).__name__
        if self.is_refused:
            self._wait = LATER_WAIT_IF_REFUSED if was_refused else FIRST_WAIT_IF_REFUSED
        else:
            self._wait = min(2 * self._wait, LONGEST_WAIT)
        if self.stopping.is_set():
            return
        if problem != self.problem:
            when = f" in {self._wait / 60:g} minutes" * self.is_refused
            log.warning(
                "%s is not being recorded: %s. It is tried again%s.", self.stream.camera, problem, when
            )
        self.problem = problem

    def _record_with_any_login(self) -> None:
        for login in self._logins:
            try:
                with connect(self.stream, login) as video:
                    self.login.has_worked, self._logins = True, [login]
                    self._record(video)
                return
            except RefusedError:
                if login == self._logins[-1]:
                    raise

    def _record(self, video: Any) -> None:
        stamps, clock = Timestamps(video.codec_context.has_b_frames), ArrivalClock()
        cutter = Cutter(video, lambda at: self.recordings.draft(self.stream.camera, _unix(clock.time_of(at))))
        has_timestamps, files = video.container.format.name != "mpjpeg", 0  # FFmpeg makes those up.
        try:
            for packet in video.container.demux(video):
                if self.stopping.is_set():
                    return
                if not packet.size:
                    continue
                arrival = time.monotonic()
                stamp = (
                    float(packet.pts * packet.time_base)
                    if has_timestamps and packet.pts is not None
                    else None
                )
                seconds = stamps.seconds(stamp, arrival)
                clock.hear(stamps.highest, arrival)
                cutter.add(bytes(packet), seconds, packet.is_keyframe)
                while cutter.finished and clock.is_settled(cutter.finished[0].end):
                    self._keep_next(cutter, clock)
                    files, self._wait = files + 1, FIRST_WAIT / 2
                if arrival - cutter.written_at > KEY_FRAME_SECONDS:
                    raise StreamError(f"it has sent no key frame for {KEY_FRAME_SECONDS / 60:g} minutes")
                if (files or self._is_steady) and not self._unstored:
                    self._note_footage(cutter)
        finally:
            self._is_steady = files > 0
            try:
                cutter.close()
            finally:
                while cutter.finished:
                    self._keep_next(cutter, clock)

    def _note_footage(self, cutter: Cutter) -> None:
        if self.problem:
            log.info("Recording %s.", self.stream.camera)
        self.heard, self.problem = time.time(), ""
        if cutter.key_interval > LONGEST_FILE_SECONDS and not self._has_told_interval:
            self._has_told_interval = True
            log.warning(
                "%s sends key frames %.0f seconds apart. Its footage is encoded again, which takes time and "
                "space, and after a drop it cannot be seen until the next one. Set it to a few seconds.",
                self.stream.camera,
                cutter.key_interval,
            )

    def _keep_next(self, cutter: Cutter, clock: ArrivalClock) -> None:
        """While the run's storage is down, the stream goes on and its drafts wait."""
        cut = cutter.finished.pop(0)
        began, factor = clock.place(cut.start, cut.end)
        with contextlib.suppress(av.FFmpegError, OSError):  # The footage matters more than its pace.
            if factor != 1:
                stretch(cut.draft, factor)
        self._unstored.append((cut.draft, _unix(began)))
        try:
            while self._unstored:
                self.deliver(self.recordings.keep(*self._unstored[0]))
                del self._unstored[0]
        except (OSError, DualVadError) as error:
            self.problem = f"its files cannot be stored: {first_line(error)}"
            if not self._unstored[0][0].exists():
                del self._unstored[0]
            elif len(self._unstored) == 1:
                log.warning("The files of %s wait to be stored: %s", self.stream.camera, first_line(error))


def _unix(monotonic: float) -> float:
    return monotonic + time.time() - time.monotonic()
