"""Excerpts as MP4 that any browser plays, whatever their files' codec: as files, or as a stream."""

import math
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from fractions import Fraction
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple

import av
import numpy as np

from dualvad_ray.reporting.sound import RATE
from dualvad_ray.storage import Location
from dualvad_ray.video.footage import Footage

TICKS = 90_000  # a second's, in timestamps


class Quality(NamedTuple):
    """How a clip is encoded."""

    longest_side: int
    most_fps: float
    x264: Mapping[str, str]
    mp4: Mapping[str, str]


AS_A_FILE = Quality(1920, 60, {"preset": "veryfast", "crf": "21"}, {"movflags": "faststart"})
# Fragments of half a second can be played while the rest is made.
AS_A_STREAM = Quality(
    960,
    15,
    {"preset": "ultrafast", "tune": "zerolatency", "crf": "24", "g": "15", "profile": "baseline"},
    {"movflags": "empty_moov+default_base_moof", "frag_duration": "500000", "flush_packets": "1"},
)


def stream_clip(video: Footage) -> Iterator[bytes]:
    """Yield a fragmented MP4, piece by piece as it is encoded."""
    pieces: list[bytes] = []
    sink = SimpleNamespace(write=lambda data: pieces.append(bytes(data)))
    for _ in _encode(video, sink, AS_A_STREAM, {}):
        while pieces:
            yield pieces.pop(0)


def write_clip(
    video: Footage, sound: Iterator[np.ndarray] | None, file: Location, tags: Mapping[str, str]
) -> None:
    with tempfile.NamedTemporaryFile(suffix=".mp4") as draft:  # FFmpeg reopens it to move the index forward.
        for _ in _encode(video, draft.name, AS_A_FILE, tags, sound):
            pass
        with file.writing() as stream:
            shutil.copyfileobj(draft, stream)


def _encode(
    video: Footage,
    output: Any,
    quality: Quality,
    tags: Mapping[str, str],
    sound: Iterator[np.ndarray] | None = None,
) -> Iterator[None]:
    """Encode footage as H.264, with each frame at its own time. Yield whenever something may be written."""
    index, first = video.index, next(video.pictures([0]))
    scale = min(quality.longest_side / max(first.size), 1)
    width, height = (max(round(side * scale / 2), 1) * 2 for side in first.size)  # H.264 needs even sides.
    frames = np.unique((index.times * quality.most_fps + 1e-3).astype(int), return_index=True)[1]
    ticks = (np.append(index.times[frames], index.end) * TICKS).round().astype(int).tolist()
    lengths = {tick: max(later - tick, 1) for tick, later in pairwise(ticks)}
    with av.open(output, "w", "mp4", container_options=dict(quality.mp4)) as container:
        container.metadata.update(tags)
        rate = Fraction(len(frames) / index.end).limit_denominator(1001) or Fraction(1, 1001)
        # Without B-frames, packets come in the order shown, and each can be given its own length.
        stream = container.add_stream("libx264", rate, {"bf": "0", **quality.x264})
        stream.width, stream.height = width, height
        stream.time_base = stream.codec_context.time_base = Fraction(1, TICKS)
        track = _SoundTrack(container, sound) if sound else None

        def write(frame: Any) -> None:
            for packet in stream.encode(frame):
                packet.duration = lengths[packet.pts]
                container.mux(packet)

        for tick, pixels in zip(ticks, video.read(frames.tolist(), (width, height)), strict=False):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, TICKS)
            write(frame)
            if track:
                track.write_until(tick / TICKS)
            yield
        write(None)
        if track:
            track.write_until(math.inf)
    yield


class _SoundTrack:
    """Encodes sound as AAC, in step with the frames."""

    def __init__(self, container: Any, pieces: Iterator[np.ndarray]) -> None:
        self.container, self.pieces, self._written = container, filter(len, pieces), 0
        self.stream = container.add_stream("aac", RATE, layout="mono")

    def write_until(self, seconds: float) -> None:
        while self._written <= seconds * RATE and (samples := next(self.pieces, None)) is not None:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples[None]), "fltp", "mono")
            frame.sample_rate, frame.time_base, frame.pts = RATE, Fraction(1, RATE), self._written
            self._written += len(samples)
            self.container.mux(self.stream.encode(frame))
        if seconds == math.inf:
            self.container.mux(self.stream.encode(None))
