"""One video stream of a file, as packets and as decoded frames. All use of FFmpeg's demuxers is here."""

import contextlib
import io
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import av

from dualvad_ray.config.schema import VideoSettings
from dualvad_ray.errors import LimitError, VideoError, first_line
from dualvad_ray.video.footage import Beat, Source

# Containers and streams only. Playlists and concat scripts would make FFmpeg open other files.
FORMATS = "asf,avi,dhav,flv,h264,hevc,ivf,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,ogg,rm"
BLANK_BYTES = 1 << 16  # A file that starts with this many bytes of 0 or 255 has never been written.
HEAD_BYTES = 1 << 23  # FFmpeg looks at up to 5 MB to learn what a stream holds.


class _Head:
    """A file that seems to end at `limit` when it is read."""

    def __init__(self, file: Any, limit: float) -> None:
        self.file, self.limit, self.seek, self.tell = file, limit, file.seek, file.tell

    def read(self, size: int) -> bytes:
        return self.file.read(size) if self.file.tell() < self.limit else b""


@dataclass(frozen=True)
class Container:
    """Opens a file's stream, within the limits of the settings."""

    source: Source
    settings: VideoSettings
    stream: int
    beat: Beat

    @contextlib.contextmanager
    def open(self, from_its_head: bool = False) -> Iterator[Any]:
        """Give the stream, at its start.

        `from_its_head` keeps FFmpeg from loading the index at an AVI file's end, which grows with its length.
        """
        with contextlib.ExitStack() as stack:
            try:
                file = io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source.open()
                stack.enter_context(file)
                _refuse_if_unwritten(file)
                options = {"format_whitelist": FORMATS, "protocol_whitelist": "none"}
                view = _Head(file, HEAD_BYTES if from_its_head else math.inf)
                container = av.open(
                    view, "r", container_options=options, buffer_size=1 << 19, metadata_errors="replace"
                )
                view.limit = math.inf
                stack.enter_context(container)
            except av.FFmpegError as error:
                raise VideoError("not a video in a supported format, or cut off before its index") from error
            except OSError as error:
                raise VideoError(f"cannot be read: {first_line(error)}") from error
            streams = video_streams(container)
            if self.stream >= len(streams):
                raise VideoError(f"the file has no video stream{f' {self.stream + 1}' if streams else ''}")
            stream = streams[self.stream]
            if stream.codec_context is None:
                raise VideoError("there is no decoder for the video's codec")
            check_size(stream.codec_context.width, stream.codec_context.height, self.settings)
            stream.codec_context.thread_type = "AUTO"
            stream.codec_context.thread_count = self.settings.threads
            yield stream

    def packets(self, stream: Any) -> Iterator[Any]:
        while True:
            try:
                for packet in stream.container.demux(stream):
                    self.beat()
                    if packet.size:
                        yield packet
                return
            except av.BlockingIOError:  # A transport stream has a stretch of no data, and FFmpeg is past it.
                self.beat()
            except (av.InvalidDataError, av.EOFError):  # The caller sees that frames are missing.
                return

    def decode(
        self,
        stream: Any,
        packets: Iterable[Any],
        on_error: Callable[[Exception], None] = lambda error: None,
        wanted: set[int] | None = None,
    ) -> Iterator[Any]:
        """Yield the packets' frames. Given the `wanted` timestamps, skip others that no frame refers to."""
        # In HEVC, a frame that FFmpeg takes for unreferenced may still be used by a higher temporal layer.
        may_skip = stream.codec_context.name == "h264"
        for packet in itertools.chain(packets, [None]):  # None drains the decoder.
            if may_skip and wanted and packet is not None:
                is_needed = packet.pts is None or packet.pts in wanted
                stream.codec_context.skip_frame = "DEFAULT" if is_needed else "NONREF"
            try:
                frames = stream.codec_context.decode(packet)
            except av.FFmpegError as error:
                on_error(error)
                continue
            for frame in frames:
                check_size(frame.width, frame.height, self.settings)
                yield frame


def video_streams(container: Any) -> list[Any]:
    """Return the video streams that are not cover art."""
    return [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]


def numbered(packets: Iterable[Any], first: int = 0) -> Iterator[Any]:
    """Give each packet its number as a timestamp, which the decoder passes on to its frame."""
    for number, packet in enumerate(packets, first):
        packet.pts = packet.dts = number
        yield packet


def check_size(width: int, height: int, settings: VideoSettings) -> None:
    if width * height > settings.max_pixels:
        raise LimitError(f"frames of {width}x{height} pass the limit of {settings.max_pixels} pixels")


def _refuse_if_unwritten(file: Any) -> None:
    if not (start := file.read(1)):
        raise VideoError("the file is empty")
    if start in (b"\0", b"\xff") and not (start + file.read(BLANK_BYTES)).strip(start):
        raise VideoError("the file is blank: its space is reserved, but nothing has been recorded in it")
    file.seek(0)
