"""Exact frames from any part of a video file.

A file is indexed once, by its packets. Every decoded frame is then identified through the index, so a
seek that lands in the wrong place costs time and never gives a wrong frame.
"""

import contextlib
import functools
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import av
import numpy as np
from PIL import Image

from dualvad_ray.config.schema import VideoSettings
from dualvad_ray.errors import VideoError, first_line, require_extra
from dualvad_ray.video.container import Container, numbered
from dualvad_ray.video.footage import OPENING_SIZE, Beat, Footage, Reading, Size, Source, VideoIndex
from dualvad_ray.video.indexing import Indexer, listed_seconds

SEEK_GAIN = 20  # frames that a seek must skip to be worth it
AVI_CHUNK_HEADER = 8  # bytes before the position that FFmpeg gives for a packet
SharedStream = Callable[[], Any]  # It opens the stream when it is first called.


class Video(Footage):
    """One video stream of a file, or of the bytes of one."""

    source: Source
    _seeks_fail = False

    def __init__(
        self,
        source: Source,
        settings: VideoSettings = VideoSettings(),
        index: VideoIndex | None = None,
        beat: Beat = lambda: None,
        reading: Reading = Reading(),
        max_frames: float = np.inf,
    ) -> None:
        self.source, self.reading = source, reading
        self.container = Container(source, settings, reading.stream, beat)
        self.index = index or Indexer(self.container, max_frames).index(reading.fps)
        self.damage = self.index.damage
        if index is None:
            self._add_the_first_picture()

    def decode(self, frames: Sequence[int], size: Size | None) -> Iterator[np.ndarray]:
        with contextlib.ExitStack() as stack:
            # Opening a long file costs more than decoding a frame, so all seeks share one stream.
            opening = self.container.open(from_its_head=not self.index.seekable)
            yield from self._decode(frames, size, functools.cache(lambda: stack.enter_context(opening)))

    def _decode(self, frames: Sequence[int], size: Size | None, shared: SharedStream) -> Iterator[np.ndarray]:
        done, last, wanted = 0, None, set(self.index.tags.take(frames, mode="clip").tolist())
        while done < len(frames):
            first = done
            for number, last in self._decode_towards(frames[done], wanted, shared):
                while done < len(frames) and frames[done] <= number:
                    if frames[done] < number:
                        self.note_damage()
                    yield _upright(last, size)
                    done += 1
                if done == len(frames):
                    return
                may_seek = done > first and not self._seeks_fail
                if may_seek and self.index.keyframe_before(frames[done]) > number + SEEK_GAIN:
                    break
            else:
                if last is None:
                    raise VideoError("no frame can be decoded")
                self.note_damage()
                yield from itertools.repeat(_upright(last, size), len(frames) - done)
                return

    def listed_seconds(self) -> float:
        """Return the duration that the header claims, or 0."""
        with self.container.open() as stream:
            return listed_seconds(stream)

    def _add_the_first_picture(self) -> None:
        """Complete a new index with what only a decoded frame shows."""
        for _, frame in self._decode_towards(0):
            aspect = self.index.pixel_aspect ** (-1 if (_turns(frame) + self.reading.turns) % 2 else 1)
            self.index = replace(self.index, opening=_upright(frame, OPENING_SIZE), pixel_aspect=aspect)
            return
        raise VideoError("no frame can be decoded")

    def _decode_towards(
        self, target: int, wanted: set[int] | None = None, shared: SharedStream | None = None
    ) -> Iterator[tuple[int, Any]]:
        """Yield numbered frames to the end of the file, starting at or before `target`.

        Given the tags of the `wanted` frames, it may leave out others.
        """
        near = self.index.keyframe_before(target)
        for start in dict.fromkeys([near, self.index.keyframe_before(near - 1), 0]):
            with contextlib.nullcontext(shared()) if start and shared else self.container.open() as stream:
                stream.codec_context.flush_buffers()
                decoded = self.container.decode(stream, self._packets_from(stream, start), wanted=wanted)
                if start:  # Frames shown before the key frame lack their references.
                    decoded = itertools.dropwhile(lambda frame: self._leads_in(frame, target), decoded)
                found = ((n, f) for f in decoded if (n := self.index.frame_of(f.pts)) is not None)
                first = next(found, None)
                if first is not None and (first[0] <= target or start == 0):
                    # Some streams, such as those with intra refresh, list key frames that are none.
                    self._seeks_fail |= start == 0 < near
                    yield first
                    yield from found
                    return

    def _leads_in(self, frame: Any, target: int) -> bool:
        """Say whether a frame after a seek is no key frame, while one could still come before `target`."""
        return not frame.key_frame and (self.index.frame_of(frame.pts) or 0) <= target

    def _packets_from(self, stream: Any, keyframe: int) -> Iterator[Any]:
        """Return the packets from a key frame on, by seeking where the file allows that."""
        tag, packets = int(self.index.tags[keyframe]), self.container.packets(stream)
        if not keyframe:
            return packets if self.index.seekable else numbered(packets)
        if not self.index.seekable:
            return numbered(self._packets_by_position(stream, keyframe), tag)
        try:
            stream.container.seek(tag, stream=stream)
        except av.FFmpegError:
            return iter(())
        return itertools.dropwhile(lambda packet: not packet.is_keyframe, packets)

    def _packets_by_position(self, stream: Any, keyframe: int) -> Iterator[Any]:
        """Go to the byte at which a key frame was found. If its packet is not there, count from the start."""
        if len(self.index.key_packets):
            position, size = self.index.key_packets[np.searchsorted(self.index.keyframes, keyframe)].tolist()
            header = AVI_CHUNK_HEADER if "avi" in stream.container.format.name else 0
            first, packets = None, self.container.packets(stream)
            with contextlib.suppress(av.FFmpegError):
                stream.container.seek(max(position - header, 0), unsupported_byte_offset=True)
                first = next(packets, None)
            if first is not None and position and (first.pos, first.size) == (position, size):
                yield first
                yield from packets
                return
        with self.container.open() as from_the_start:
            packets = self.container.packets(from_the_start)
            yield from itertools.islice(packets, int(self.index.tags[keyframe]), None)


def _turns(frame: Any) -> int:
    return round(frame.rotation / 90) % 4


def _upright(frame: Any, size: Size | None) -> np.ndarray:
    """Return a frame's RGB pixels, turned as a player would show them and resized to `size`."""
    turns = _turns(frame)
    width, height = (size[::-1] if turns % 2 else size) if size else (frame.width, frame.height)
    # By default PyAV wakes a thread on every core for each frame, which costs more than it saves.
    pixels = frame.to_ndarray(
        format="rgb24", width=width, height=height, interpolation="AREA" if size else None, threads=1
    )
    return np.ascontiguousarray(np.rot90(pixels, turns))


class DecordVideo(Video):
    """Pixels from decord, for parity with pipelines that use it. The index is still ours."""

    def decode(self, frames: Sequence[int], size: Size | None) -> Iterator[np.ndarray]:
        require_extra("decord")
        import decord

        if self.reading.stream:
            raise VideoError("decord reads only a file's first video stream: use video.reader=pyav")
        if isinstance(self.source, bytes):
            file: Any = io.BytesIO(self.source)
        else:
            file = io.BytesIO(self.source.read()) if self.source.scheme else self.source.path
        try:
            reader = decord.VideoReader(file, num_threads=self.container.settings.threads)
            if len(reader) != self.index.frames:
                raise VideoError(
                    f"decord counts {len(reader)} frames and the file shows {self.index.frames}: "
                    "use video.reader=pyav"
                )
            for frame in frames:
                self.container.beat()
                pixels = reader[frame].asnumpy()
                yield np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BOX)) if size else pixels
        except (decord.DECORDError, RuntimeError) as error:
            raise VideoError(f"decord cannot read it: {first_line(error)}") from error
