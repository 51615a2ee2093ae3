"""Cut a stream's packets into short files. They are copied, unless the next key frame takes too long."""

import contextlib
import io
import os
import time
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av

FILE_SECONDS = 7.5  # A file ends at the first key frame after this,
LONGEST_FILE_SECONDS = 10.5  # and here at the latest.
TICK = Fraction(1, 1000)
# Matroska holds any codec, and a file that was cut off by a crash can be read to its last second.
MATROSKA = {"cluster_time_limit": "1000", "flush_packets": "1"}
ENCODING = {"preset": "ultrafast", "tune": "zerolatency", "crf": "23", "threads": "1"}


class Cut(NamedTuple):
    """A finished draft, with the stream's seconds at which it starts and ends."""

    draft: Path
    start: float
    end: float


class _Draft:
    """The file that is being written."""

    def __init__(self, path: Path, start: float) -> None:
        self.path, self.start, self.last, self.opened_at = path, start, start, time.monotonic()
        self.file = av.open(str(path), "w", "matroska", container_options=MATROSKA)
        self.stream: Any = None
        self.count = 0

    @property
    def end(self) -> float:
        return self.last + (self.last - self.start) / max(self.count - 1, 1)

    def copy(self, data: bytes, seconds: float, is_key: bool) -> None:
        if seconds >= self.start:  # A frame that is shown before the key frame needs the last file.
            packet = av.Packet(data)
            # Matroska stores no decoding times, and those of a live stream are guesses.
            packet.stream, packet.time_base, packet.is_keyframe, packet.dts = self.stream, TICK, is_key, 0
            packet.pts = self._ticks_to(seconds)
            self.file.mux(packet)

    def encode(self, frame: Any, seconds: float) -> None:
        frame.pts, frame.time_base, frame.pict_type = self._ticks_to(seconds), TICK, 0
        self.file.mux(self.stream.encode(frame))

    def _ticks_to(self, seconds: float) -> int:
        self.last, self.count = max(self.last, seconds), self.count + 1
        return round((seconds - self.start) / TICK)


class Cutter:
    """Writes the files of one connection, each of which can be decoded by itself.

    "Smart" codecs send key frames minutes apart. Their frames are then decoded and encoded again, from where
    a file has to end until the next key frame.
    """

    def __init__(self, stream: Any, new_draft: Callable[[float], Path]) -> None:
        """`new_draft` names a file that starts at a second of the stream."""
        self.stream, self.new_draft = stream, new_draft
        self.finished: list[Cut] = []
        self.key_interval = 0.0  # the seconds between the last two key frames
        self.written_at = time.monotonic()
        self._draft: _Draft | None = None
        self._since_key: list[tuple[bytes, float]] = []
        self._key_at, self._written_to = 0.0, 0.0
        self._template: Any = None
        self._decoder: Any = None

    def add(self, data: bytes, seconds: float, is_key: bool) -> None:
        if is_key:
            self._at_key_frame(data, seconds)
        elif self._draft and not self._decoder and self._is_overdue(self._draft, seconds):
            self._start_decoding(self._draft)
        if self._decoder:
            self._decode(data, seconds)
        elif self._draft:
            self._since_key.append((data, seconds))
            self._draft.copy(data, seconds, is_key)
            self.written_at = time.monotonic()

    def close(self) -> None:
        try:
            self._stop_decoding()
        finally:
            self._finish()

    def _is_overdue(self, draft: _Draft, seconds: float) -> bool:
        """A file can only end before a frame that is shown after all of its own."""
        waited = time.monotonic() - draft.opened_at
        return seconds > draft.last and max(seconds - draft.start, waited / 2) > LONGEST_FILE_SECONDS

    def _at_key_frame(self, data: bytes, seconds: float) -> None:
        self._stop_decoding()
        self.key_interval = seconds - self._key_at if self._template else 0
        self._key_at, self._since_key = seconds, []
        if draft := self._draft:
            length = max(seconds - draft.start, time.monotonic() - draft.opened_at)
            if length < FILE_SECONDS and length + self.key_interval <= LONGEST_FILE_SECONDS:
                return
            self._finish(seconds)
        self._template = self._template or _described(self.stream, data)
        self._draft = _Draft(self.new_draft(seconds), seconds)
        self._draft.stream = self._draft.file.add_stream_from_template(self._template, opaque=True)

    def _start_decoding(self, copied: _Draft) -> None:
        self._written_to = copied.last + float(TICK)
        self._finish()
        self._decoder = av.CodecContext.create(self._template.codec_context.name, "r")
        self._decoder.extradata, self._decoder.thread_count = self._template.codec_context.extradata, 1
        for data, seconds in self._since_key:
            self._decode(data, seconds)

    def _stop_decoding(self) -> None:
        if self._decoder:
            self._decode(None, 0)
            self._decoder = None
            self._finish()

    def _decode(self, data: bytes | None, seconds: float) -> None:
        """None drains the decoder."""
        packet, frames = data and av.Packet(data), []
        if packet:
            packet.pts = round(seconds / TICK)
        with contextlib.suppress(av.InvalidDataError):  # A lost packet costs only its own frames.
            frames = self._decoder.decode(packet)
        for frame in frames:
            if frame.pts is not None and (shown := float(frame.pts * TICK)) > self._written_to:
                self._encode(frame, shown)

    def _encode(self, frame: Any, seconds: float) -> None:
        if self._draft and seconds - self._draft.start >= FILE_SECONDS:
            self._finish(seconds)
        if not self._draft:
            self._draft = _Draft(self.new_draft(seconds), seconds)
            stream = self._draft.stream = self._draft.file.add_stream(
                "libx264", options=ENCODING, time_base=TICK
            )
            stream.width, stream.height = frame.width // 2 * 2, frame.height // 2 * 2
        self._draft.encode(frame, seconds)
        self._written_to, self.written_at = seconds, time.monotonic()

    def _finish(self, end: float | None = None) -> None:
        if draft := self._draft:
            self._draft = None
            try:
                draft.file.close()
            finally:  # On a full disk, what has been written is kept.
                if draft.path.exists() and draft.path.stat().st_size:
                    self.finished.append(Cut(draft.path, draft.start, end or draft.end))
                else:
                    draft.path.unlink(missing_ok=True)


def _described(stream: Any, key_frame: bytes) -> Any:
    """Return a stream that gives the size and the codec's parameters. Some send those only in band."""
    context = stream.codec_context
    if context.name not in ("h264", "hevc") or (context.width and context.extradata):
        return stream
    return av.open(io.BytesIO(key_frame), "r", context.name).streams.video[0]


def stretch(draft: Path, factor: float) -> None:
    """Multiply the times of a finished draft's frames."""
    stretched = draft.with_name(f".{draft.name}")
    try:
        with av.open(str(draft)) as source, av.open(str(stretched), "w", "matroska") as file:
            copy = file.add_stream_from_template(source.streams.video[0], opaque=True)
            for packet in source.demux():
                if packet.pts is not None:
                    packet.pts, packet.dts, packet.duration, packet.stream = (
                        round(packet.pts * factor),
                        0,
                        0,
                        copy,
                    )
                    file.mux(packet)
        os.replace(stretched, draft)
    finally:
        stretched.unlink(missing_ok=True)
