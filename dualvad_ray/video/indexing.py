"""Read a file through once, to learn when each of its frames is shown and how to get back to it."""

import contextlib
import itertools
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from dualvad_ray.errors import LimitError, VideoError
from dualvad_ray.video.container import Container, numbered, video_streams
from dualvad_ray.video.footage import VideoIndex
from dualvad_ray.video.timing import find_gaps, mended_times

CHECKED_FRAMES = 16  # decoded at a file's start, to see whether its timestamps can be believed
RAW_FORMATS = ("h264", "hevc", "m4v", "mjpeg", "mpegvideo")  # They hold no time for any frame.
# Indexing needs the order of the frames and not their pixels, so the decoder may skip these steps.
ROUGH_DECODING = {"skip_loop_filter": "all", "skip_idct": "all"}
FILLER_BYTES = b"\xff\x80\x00\x03"  # what the kinds of padding in H.264, HEVC and MPEG-2 consist of
EARLIEST_YEAR = 1990  # A recorder whose clock was never set writes 1904 or 1970.


@dataclass(frozen=True)
class Indexer:
    """Makes the index of one video stream."""

    container: Container
    max_frames: float

    def index(self, fps: float | None) -> VideoIndex:
        """With `fps`, the frames are evenly spaced at that rate, whatever the file says."""
        index = self._by_timestamps() or self._by_decoding()
        if fps:
            times = np.arange(index.frames) / fps
            return replace(index, times=times, end=index.frames / fps, rate_is_guessed=False)
        return replace(index, gaps=(gaps := find_gaps(index.times)), end=_end(index, gaps))

    def _by_timestamps(self) -> VideoIndex | None:
        """Index without decoding. Return None where packets do not map plainly to frames."""
        stamps, keys, sizes = array("q"), array("q"), array("i")
        last_dts, packets, length = -np.inf, 0, 0
        with self.container.open() as stream:
            if _is_avi(stream):  # It stores no order of showing; FFmpeg's is a guess.
                return None
            for packet in self.container.packets(stream):
                if packet.pts is None or (packet.dts is not None and packet.dts < last_dts):
                    return None
                last_dts = last_dts if packet.dts is None else packet.dts
                packets += 1
                if not packet.is_discard:  # An edit list hides those.
                    stamps.append(packet.pts)
                    sizes.append(_content_bytes(packet))
                    length = packet.duration or length
                    if packet.is_keyframe:
                        keys.append(packet.pts)
                    self._check_length(len(stamps))
            tick, rate, listed, facts = float(stream.time_base), _rate(stream), stream.frames, _facts(stream)
            seconds_listed = listed_seconds(stream)
        tags, order = np.unique(stamps, return_index=True)
        with self.container.open() as stream:
            decoded = self.container.decode(stream, self.container.packets(stream))
            shown = [frame.pts for frame in itertools.islice(decoded, CHECKED_FRAMES)]
        if not shown or len(tags) < len(stamps) or shown != tags[:CHECKED_FRAMES].tolist():
            return None
        times = (tags - tags[0]) * tick
        last_frame = times[-1] - times[-2] if len(times) > 1 else length * tick or 1 / rate
        # An edit list may also end early, so packets that are listed and absent prove nothing alone.
        cut_short = packets < listed and times[-1] + 2 * last_frame < seconds_listed
        return VideoIndex(
            times=times,
            end=float(times[-1] + last_frame),
            tags=tags,
            keyframes=np.searchsorted(tags, np.unique(keys)),
            sizes=np.array(sizes)[order],
            damage=f"the file is cut short: {packets} of {listed} frames are there" if cut_short else "",
            **facts,
        )

    def _by_decoding(self) -> VideoIndex:
        """Index by packet numbers, in the order in which the decoder gives their frames."""
        tags, keyframes, errors = array("q"), array("q"), list[Exception]()
        packets = array("q")  # the byte position, the size, the decoding time and the content's size of each

        stamps = array("d")

        def noted(stream: Any) -> Iterator[Any]:
            for packet in self.container.packets(stream):
                stamps.append(np.nan if packet.pts is None else packet.pts)
                packets.extend((packet.pos or 0, packet.size, packet.dts or 0, _content_bytes(packet)))
                yield packet

        with self.container.open() as stream:
            stream.codec_context.options = dict(ROUGH_DECODING)
            if stream.codec_context.codec.intra_only:  # Each packet is a whole picture.
                shown = ((packet.pts, True) for packet in numbered(noted(stream)))
            else:
                decoded = self.container.decode(stream, numbered(noted(stream)), errors.append)
                shown = ((frame.pts, frame.key_frame) for frame in decoded)
            for tag, is_key in shown:
                if is_key:
                    keyframes.append(len(tags))
                tags.append(tag)
                self._check_length(len(tags))
            rate, tick, is_avi, facts = (
                _rate(stream),
                float(stream.time_base),
                _is_avi(stream),
                _facts(stream),
            )
        if not tags:
            raise VideoError("no frame can be decoded")
        of_frames = np.reshape(packets, (-1, 4))[tags]
        # An AVI file has an empty chunk for each dropped frame, and its decoding times count those too.
        chunks = np.sort(of_frames[:, 2])
        times = (chunks - chunks[0]) * tick
        if not (is_avi and (np.diff(chunks) > 0).all()) or np.allclose(times, np.arange(len(tags)) / rate, 0):
            times = np.arange(len(tags)) / rate
        if not (is_avi or facts["rate_is_guessed"]):
            times = mended if (mended := mended_times(np.array(stamps)[tags] * tick)) is not None else times
        return VideoIndex(
            times=times,
            end=float(times[-1] + (times[-1] - times[-2] if len(times) > 1 else 1 / rate)),
            tags=np.array(tags),
            keyframes=np.array(keyframes),
            sizes=of_frames[:, 3].astype(np.int32),
            key_packets=of_frames[keyframes, :2],
            seekable=False,
            damage=f"{len(errors)} packets cannot be decoded" if errors else "",
            **facts,
        )

    def _check_length(self, frames: int) -> None:
        if frames > self.max_frames:
            raise LimitError(f"the video has more than {self.max_frames:.0f} frames")


def listed_seconds(stream: Any) -> float:
    """Return the duration that the header claims, or 0."""
    return float((stream.duration or 0) * stream.time_base)


def _end(index: VideoIndex, gaps: np.ndarray) -> float:
    """The last frame lasts as long as the one before it, which a gap between them must not lengthen."""
    after_a_gap = len(gaps) and gaps[-1, 1] == index.times[-1]
    return index.end - float(gaps[-1, 1] - gaps[-1, 0]) if after_a_gap else index.end


def _content_bytes(packet: Any) -> int:
    """Return a packet's size without the filler by which an encoder keeps up a constant bit rate."""
    return len(bytes(packet).rstrip(FILLER_BYTES))


def _is_avi(stream: Any) -> bool:
    return "avi" in stream.container.format.name


def _rate(stream: Any) -> float:
    return float(stream.guessed_rate or stream.average_rate or 25)


def _facts(stream: Any) -> dict[str, Any]:
    """Return the fields of the index that the file's header gives."""
    facts = {
        "streams": len(video_streams(stream.container)),
        "rate_is_guessed": stream.container.format.name in RAW_FORMATS,
        "pixel_aspect": min(max(float(stream.sample_aspect_ratio or 1), 0.1), 10),
    }
    with contextlib.suppress(KeyError, ValueError):
        created = datetime.fromisoformat(stream.container.metadata["creation_time"])
        if created.tzinfo == UTC and created.year >= EARLIEST_YEAR:
            facts["created"] = created.timestamp()
    return facts
