"""Exact frames from any part of a video file.

A file is indexed once, by its packets. Every decoded frame is then identified through the index, so a
seek that lands in the wrong place costs time and never gives a wrong frame.
"""

import contextlib
import io
import itertools
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import av
import numpy as np

from dualvad_ray.config.schema import VideoSettings
from dualvad_ray.errors import LimitError, VideoError, first_line
from dualvad_ray.io.storage import Location

# Containers and streams only. Playlists and concat scripts would make FFmpeg open other files.
FORMATS = "asf,avi,dhav,flv,h264,hevc,ivf,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,ogg,rm"
CHECKED_FRAMES = 16  # decoded at a file's start, to see whether its timestamps can be believed
SEEK_GAIN = 50  # frames that a seek must skip to be worth it

Source = Location | bytes
Beat = Callable[[], None]  # called as reading advances, so that a watchdog can tell slow from stuck


@dataclass(frozen=True)
class VideoIndex:
    """What one pass over a file has learned, by which any of its frames can be found again."""

    tags: np.ndarray  # for each shown frame, its timestamp, or its packet's number if not `seekable`
    keyframes: np.ndarray
    times: np.ndarray  # seconds from the first shown frame
    duration: float
    seekable: bool
    damage: str  # empty if none was seen
    opening: np.ndarray = field(default_factory=lambda: np.empty(0))  # the first frame, very small

    @property
    def frames(self) -> int:
        return len(self.tags)

    @property
    def fps(self) -> float:
        return self.frames / self.duration

    @cached_property
    def _by_tag(self) -> np.ndarray:
        return np.argsort(self.tags, kind="stable")

    def frame_of(self, tag: int | None) -> int | None:
        if tag is None:
            return None
        frame = self._by_tag[min(int(np.searchsorted(self.tags, tag, sorter=self._by_tag)), self.frames - 1)]
        return int(frame) if self.tags[frame] == tag else None

    def since_first(self, frames: Sequence[int]) -> tuple[float, ...]:
        """Return the times of some frames as a prompt gives them."""
        return tuple((self.times[list(frames)] - self.times[frames[0]]).round(3).tolist())

    def keyframe_before(self, frame: int) -> int:
        at = np.searchsorted(self.keyframes, frame, side="right")
        return int(self.keyframes[at - 1]) if at else 0


class Video:
    """One video file, or the bytes of one."""

    def __init__(
        self,
        source: Source,
        settings: VideoSettings = VideoSettings(),
        index: VideoIndex | None = None,
        beat: Beat = lambda: None,
        max_frames: float = np.inf,
    ) -> None:
        self.source, self.settings, self.beat, self.max_frames = source, settings, beat, max_frames
        self.index = index or self._index_by_timestamps() or self._index_by_decoding()
        self.damage = self.index.damage
        if index is None:
            self.index = replace(self.index, opening=next(Video.read(self, [0], (16, 9))))

    def read(self, frames: Sequence[int], size: tuple[int, int] | None = None) -> Iterator[np.ndarray]:
        """Yield the given frames, which must be ascending, as upright RGB of (width, height) `size`.

        A frame that cannot be decoded is replaced by the next that can, and noted in `damage`.
        """
        done, last = 0, None
        while done < len(frames):
            first = done
            for number, last in self._decode_towards(frames[done]):
                while done < len(frames) and frames[done] <= number:
                    if frames[done] < number:
                        self._note_damage()
                    yield _upright(last, size)
                    done += 1
                if done == len(frames):
                    return
                if done > first and self.index.keyframe_before(frames[done]) > number + SEEK_GAIN:
                    break
            else:
                if last is None:
                    raise VideoError("no frame can be decoded")
                self._note_damage()
                yield from itertools.repeat(_upright(last, size), len(frames) - done)
                return

    def _note_damage(self) -> None:
        self.damage = self.damage or "some frames cannot be decoded"

    def _decode_towards(self, target: int) -> Iterator[tuple[int, Any]]:
        """Yield numbered frames to the end of the file, starting at or before `target`."""
        near = self.index.keyframe_before(target)
        for start in dict.fromkeys([near, self.index.keyframe_before(near - 1), 0]):
            with self._open() as stream:
                decoded = self._decode(stream, self._packets_from(stream, start))
                if start:  # Frames shown before the key frame lack their references.
                    decoded = itertools.dropwhile(lambda frame: not frame.key_frame, decoded)
                numbered = ((n, f) for f in decoded if (n := self.index.frame_of(f.pts)) is not None)
                first = next(numbered, None)
                if first is not None and (first[0] <= target or start == 0):
                    yield first
                    yield from numbered
                    return

    def _packets_from(self, stream: Any, keyframe: int) -> Iterator[Any]:
        """Return the packets from a key frame on, by seeking where the file allows that."""
        tag = int(self.index.tags[keyframe])
        if not self.index.seekable:
            return itertools.islice(self._numbered_packets(stream), tag if keyframe else 0, None)
        if not keyframe:
            return self._packets(stream)
        try:
            stream.container.seek(tag, stream=stream)
        except av.FFmpegError:
            return iter(())
        return itertools.dropwhile(lambda packet: not packet.is_keyframe, self._packets(stream))

    def _index_by_timestamps(self) -> VideoIndex | None:
        """Index without decoding. Return None where packets do not map plainly to frames."""
        stamps, keys = array("q"), array("q")
        last_dts, packets, length = -np.inf, 0, 0
        with self._open() as stream:
            if "avi" in stream.container.format.name:  # It stores no timestamps; FFmpeg's are guesses.
                return None
            for packet in self._packets(stream):
                if packet.pts is None or (packet.dts is not None and packet.dts < last_dts):
                    return None
                last_dts = last_dts if packet.dts is None else packet.dts
                packets += 1
                if not packet.is_discard:  # An edit list hides those.
                    stamps.append(packet.pts)
                    length = packet.duration or length
                    if packet.is_keyframe:
                        keys.append(packet.pts)
                    self._check_length(len(stamps))
            tick, rate, listed = float(stream.time_base), _rate(stream), stream.frames
        tags = np.unique(stamps)
        with self._open() as stream:
            first = itertools.islice(self._decode(stream, self._packets(stream)), CHECKED_FRAMES)
            shown = [frame.pts for frame in first]
        if not shown or len(tags) < len(stamps) or shown != tags[:CHECKED_FRAMES].tolist():
            return None
        times = (tags - tags[0]) * tick
        last_frame = times[-1] - times[-2] if len(times) > 1 else length * tick or 1 / rate
        # An edit list may also end early, so packets that are listed and absent prove nothing alone.
        cut_short = packets < listed and times[-1] + 2 * last_frame < self.listed_seconds()
        damage = f"the file is cut short: {packets} of {listed} frames are there" if cut_short else ""
        keyframes = np.searchsorted(tags, np.unique(keys))
        return VideoIndex(tags, keyframes, times, float(times[-1] + last_frame), True, damage)

    def listed_seconds(self) -> float:
        """Return the duration that the header claims, or 0."""
        with self._open() as stream:
            return float((stream.duration or 0) * stream.time_base)

    def _index_by_decoding(self) -> VideoIndex:
        """Index by decoding everything, with packets numbered and frames evenly spaced in time."""
        tags, keyframes, errors = array("q"), array("q"), list[Exception]()
        with self._open() as stream:
            for frame in self._decode(stream, self._numbered_packets(stream), errors.append):
                if frame.key_frame:
                    keyframes.append(len(tags))
                tags.append(frame.pts)
                self._check_length(len(tags))
            rate = _rate(stream)
        if not tags:
            raise VideoError("no frame can be decoded")
        damage = f"{len(errors)} packets cannot be decoded" if errors else ""
        times = np.arange(len(tags)) / rate
        return VideoIndex(np.array(tags), np.array(keyframes), times, len(tags) / rate, False, damage)

    def _check_length(self, frames: int) -> None:
        if frames > self.max_frames:
            raise LimitError(f"the video has more than {self.max_frames:.0f} frames")

    def _check_size(self, width: int, height: int) -> None:
        if width * height > self.settings.max_pixels:
            raise LimitError(
                f"frames of {width}x{height} pass the limit of {self.settings.max_pixels} pixels"
            )

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        """Open the first video stream that is not cover art."""
        with contextlib.ExitStack() as stack:
            try:
                file = io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source.open()
                stack.enter_context(file)
                if not file.read(1):
                    raise VideoError("the file is empty")
                file.seek(0)
                options = {"format_whitelist": FORMATS, "protocol_whitelist": "none"}
                container = av.open(
                    file, "r", container_options=options, buffer_size=1 << 19, metadata_errors="replace"
                )
                stack.enter_context(container)
            except av.FFmpegError as error:
                raise VideoError("not a video in a supported format, or cut off before its index") from error
            except OSError as error:
                raise VideoError(f"cannot be read: {first_line(error)}") from error
            cover = av.stream.Disposition.attached_pic
            stream = next((s for s in container.streams.video if not s.disposition & cover), None)
            if stream is None:
                raise VideoError("the file has no video stream")
            if stream.codec_context is None:
                raise VideoError("there is no decoder for the video's codec")
            self._check_size(stream.codec_context.width, stream.codec_context.height)
            stream.codec_context.thread_type = "AUTO"
            stream.codec_context.thread_count = self.settings.threads
            yield stream

    def _packets(self, stream: Any) -> Iterator[Any]:
        # A broken container ends the packets early; the caller sees that frames are missing.
        with contextlib.suppress(av.InvalidDataError, av.EOFError):
            for packet in stream.container.demux(stream):
                self.beat()
                if packet.size:
                    yield packet

    def _numbered_packets(self, stream: Any) -> Iterator[Any]:
        """Give each packet its number as a timestamp, which the decoder passes on to its frame."""
        for number, packet in enumerate(self._packets(stream)):
            packet.pts = packet.dts = number
            yield packet

    def _decode(
        self, stream: Any, packets: Iterable[Any], on_error: Callable[[Exception], None] = lambda error: None
    ) -> Iterator[Any]:
        for packet in itertools.chain(packets, [None]):  # None drains the decoder.
            try:
                frames = stream.codec_context.decode(packet)
            except av.FFmpegError as error:
                on_error(error)
                continue
            for frame in frames:
                self._check_size(frame.width, frame.height)
                yield frame


def _rate(stream: Any) -> float:
    return float(stream.guessed_rate or stream.average_rate or 25)


def _upright(frame: Any, size: tuple[int, int] | None) -> np.ndarray:
    """Return a frame's RGB pixels, turned as a player would show them and resized to `size`."""
    turns = round(frame.rotation / 90) % 4
    width, height = (size[::-1] if turns % 2 else size) if size else (frame.width, frame.height)
    pixels = frame.to_ndarray(
        format="rgb24", width=width, height=height, interpolation="AREA" if size else None
    )
    return np.ascontiguousarray(np.rot90(pixels, turns))
