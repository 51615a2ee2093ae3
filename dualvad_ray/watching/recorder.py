"""Copy a stream into short files, without decoding it."""

import contextlib
import itertools
import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import av

from dualvad_ray.datasets.sources import VideoFile
from dualvad_ray.errors import DualVadError, VideoError, first_line
from dualvad_ray.storage import Location, cache_folder, short_hash
from dualvad_ray.video.decoding import Video
from dualvad_ray.video.fingerprint import size_and_date
from dualvad_ray.watching.sources import Stream

log = logging.getLogger(__name__)

RECORDINGS = "recordings"  # in the run
# Frigate's layout, in UTC, with milliseconds. No other file is ever taken for one of ours.
OWN_NAME = re.compile(r"\d{4}-\d\d-\d\d/\d\d/[^/]+/\d\d\.\d\d\.\d{3}\.mkv")
FILE_SECONDS = 7.5  # A file ends at the first key frame after this.
TIMEOUT_SECONDS = 10.0  # A stream that sends nothing for this long has dropped.
FIRST_WAIT, LONGEST_WAIT = 1.0, 15.0
LEAP_SECONDS = 5.0  # Timestamps that move by more from one packet to the next have started afresh.
DRIFT_SECONDS, CLOCK_SET_SECONDS = 0.05, 60.0
OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video", "analyzeduration": "1000000"}
# Matroska holds any codec, and a file that was cut off by a crash can be read to its last second.
MATROSKA = {"cluster_time_limit": "1000", "flush_packets": "1"}


class StreamFolder:
    """The folder of a run into which its streams are recorded. A file appears there when it is whole."""

    def __init__(self, run: Location) -> None:
        self.folder = run / RECORDINGS
        self.drafts = (
            cache_folder() / "drafts" / short_hash(run) if run.scheme else Path(self.folder.path, ".drafts")
        )

    def draft(self, camera: str, start: float) -> Path:
        self.drafts.mkdir(parents=True, exist_ok=True)
        return self.drafts / f"{start:.3f} {camera}"

    def keep(self, draft: Path, start: float) -> VideoFile:
        """Give a finished draft its place."""
        moment, camera = datetime.fromtimestamp(round(start, 3), UTC), draft.name.partition(" ")[2]
        name = f"{moment:%Y-%m-%d/%H}/{camera}/{moment:%M.%S}.{moment.microsecond // 1000:03}.mkv"
        if (file := self.folder / name).scheme:
            file.write(draft.read_bytes())
            draft.unlink()
        else:
            os.makedirs(file.parent.path, exist_ok=True)
            os.replace(draft, file.path)
        found = size_and_date(file)
        assert found is not None
        return VideoFile(name, str(file), *found)

    def keep_leftovers(self) -> None:
        """Keep the drafts that were being written when an earlier job died, if they hold any picture."""
        for draft in sorted(self.drafts.glob("[0-9]*.[0-9][0-9][0-9] *")):
            try:
                Video(Location.of(draft))
            except VideoError:
                draft.unlink()
            else:
                self.keep(draft, float(draft.name.partition(" ")[0]))

    def files(self) -> Iterator[VideoFile]:
        for day in self.folder.folders():
            for name, info in (self.folder / day).files().items():
                if OWN_NAME.fullmatch(name := f"{day}/{name}"):
                    yield VideoFile(name, str(self.folder / name), info.size, info.mtime_ns)

    def owns(self, uri: str) -> bool:
        return uri.startswith(f"{self.folder}/") and bool(OWN_NAME.fullmatch(uri, len(f"{self.folder}/")))

    def delete(self, uri: str) -> None:
        """Delete one of our files, and the folders that this leaves empty."""
        assert self.owns(uri)
        (file := Location.of(uri)).delete()
        with contextlib.suppress(OSError):
            while not file.scheme and (file := file.parent) != self.folder:
                os.rmdir(file.path)


class _Clock:
    """Turns a connection's timestamps into Unix time, by the packets that took least long to arrive.

    A camera's own clock is often wrong. Packets that were held up do not move this one, or the files that
    hold them would overlap the next.
    """

    def __init__(self, earlier_offset: float = math.inf) -> None:
        self._offset, self._least = earlier_offset, math.inf

    def hear(self, seconds: float) -> None:
        self._least = min(self._least, time.time() - seconds)

    def unix_time(self, seconds: float) -> float:
        was_set = self._least > self._offset + CLOCK_SET_SECONDS
        return seconds + (self._least if was_set else min(self._least, self._offset + DRIFT_SECONDS))

    def next_file(self) -> "_Clock":
        return _Clock(self.unix_time(0))


class StreamCopier(threading.Thread):
    """Records one stream until it is stopped, and tells `deliver` of each finished file."""

    def __init__(
        self, stream: Stream, recordings: StreamFolder, deliver: Callable[[VideoFile], None]
    ) -> None:
        super().__init__(name=f"recording {stream.camera}", daemon=True)
        self.stream, self.recordings, self.deliver = stream, recordings, deliver
        self.stopping, self.last_packet = threading.Event(), 0.0
        self._wait, self._problem = FIRST_WAIT, ""
        self._finished: list[
            tuple[Path, float]
        ] = []  # drafts that have yet to get their places, and their starts

    def run(self) -> None:
        while not self.stopping.is_set():
            try:
                self._record()
                problem = "the stream has ended"
            except av.FFmpegError as error:  # Its own words would hold the address.
                problem = "it does not answer" if isinstance(error, av.ExitError) else error.strerror
            except (OSError, DualVadError) as error:
                problem = first_line(error)
            except Exception as error:  # Whatever one odd stream sets off in PyAV, the camera is tried again.
                problem = type(error).__name__
            if problem != self._problem and not self.stopping.is_set():
                log.warning("%s is not being recorded: %s. It is tried again.", self.stream.camera, problem)
            self._problem = problem
            self.stopping.wait(self._wait)
            self._wait = min(2 * self._wait, LONGEST_WAIT)

    def _record(self) -> None:
        with av.open(self.stream.address, container_options=OPTIONS, timeout=TIMEOUT_SECONDS) as source:
            if not source.streams.video:
                raise VideoError("the stream holds no video")
            stream, clock = source.streams.video[0], _Clock()
            packets = (p for p in source.demux(stream) if p.size and p.pts is not None)
            following = None
            while not self.stopping.is_set():
                rest = itertools.chain([] if following is None else [following], packets)
                if (first := next((p for p in rest if p.is_keyframe), None)) is None:
                    return
                if self._problem or not self.last_packet:
                    log.info("Recording %s.", self.stream.camera)
                    self._problem = ""
                following, has_leapt = self._record_file(first, packets, clock)
                if following is not None:
                    self._wait = FIRST_WAIT
                clock = _Clock() if has_leapt else clock.next_file()

    def _record_file(self, first: Any, packets: Iterator[Any], clock: _Clock) -> tuple[Any, bool]:
        """Write one file. Return the packet that follows it, and whether the timestamps leapt before that."""
        origin, start = first.pts, float(first.pts * first.time_base)
        clock.hear(start)
        latest_end = time.monotonic() + 4 * FILE_SECONDS  # for a stream whose timestamps stand still
        draft, last, written = self.recordings.draft(self.stream.camera, clock.unix_time(start)), start, 0
        try:
            with av.open(str(draft), "w", "matroska", container_options=MATROSKA) as file:
                copy = file.add_stream_from_template(first.stream)
                for packet in itertools.chain([first], packets):
                    seconds, self.last_packet = float(packet.pts * packet.time_base), time.time()
                    has_leapt = abs(seconds - last) > LEAP_SECONDS
                    if has_leapt or (
                        packet.is_keyframe
                        and (seconds - start >= FILE_SECONDS or time.monotonic() > latest_end)
                    ):
                        return packet, has_leapt
                    clock.hear(last := seconds)
                    if (
                        packet.pts >= origin
                    ):  # A frame that is shown before the key frame needs the last file.
                        # Matroska stores no decoding times, and those of a live stream are guesses.
                        packet.pts, packet.dts, packet.stream = packet.pts - origin, 0, copy
                        file.mux(packet)
                        written += 1
                    if self.stopping.is_set():
                        break
                return None, False
        finally:
            if written:
                self._finished.append((draft, clock.unix_time(start)))
                self._keep_finished()
            else:
                draft.unlink(missing_ok=True)

    def _keep_finished(self) -> None:
        """While the run's storage is down, the stream goes on and its drafts wait."""
        try:
            while self._finished:
                self.deliver(self.recordings.keep(*self._finished[0]))
                del self._finished[0]
        except (OSError, DualVadError) as error:
            if not self._finished[0][0].exists():
                del self._finished[0]
            elif len(self._finished) == 1:
                log.warning("The files of %s wait to be stored: %s", self.stream.camera, first_line(error))
