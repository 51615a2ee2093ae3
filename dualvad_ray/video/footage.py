"""What stages read frames from: a video file, a folder of frames, or several files joined."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from dualvad_ray.config.fields import Mask
from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location
from dualvad_ray.video.timing import Timing

Source = Location | bytes
Size = tuple[int, int]  # width, height
Beat = Callable[[], None]  # called as reading advances, so that a watchdog can tell slow from stuck

OPENING_SIZE = (16, 9)
MASK_GREY = 128


class Reading(NamedTuple):
    """How one video is read from its file, where that is not simply as it comes."""

    stream: int = 0  # among the file's video streams
    fps: float | None = None
    masks: tuple[Mask, ...] = ()
    turns: int = 0  # quarter turns clockwise, beyond those that the file asks for


def _nothing() -> np.ndarray:
    return np.empty(0, int)


@dataclass(frozen=True, kw_only=True)
class VideoIndex(Timing):
    """What one pass over a video has learned, by which any of its frames can be found again."""

    # For each shown frame of a file, its timestamp, or its packet's number if not `seekable`.
    tags: np.ndarray = field(default_factory=_nothing)
    keyframes: np.ndarray = field(default_factory=_nothing)
    sizes: np.ndarray = field(default_factory=_nothing)  # each frame's bytes without filler, if known
    key_packets: np.ndarray = field(default_factory=_nothing)  # if not `seekable`: (byte position, size)
    seekable: bool = True
    damage: str = ""  # empty if none was seen
    opening: np.ndarray = field(default_factory=_nothing)  # the first frame, very small
    streams: int = 1  # how many video streams the file has
    created: float = 0  # the Unix time that the container gives, if any
    rate_is_guessed: bool = False
    pixel_aspect: float = 1  # a pixel's width over its height, once the picture is upright

    @cached_property
    def _by_tag(self) -> np.ndarray:
        return np.argsort(self.tags, kind="stable")

    def frame_of(self, tag: int | None) -> int | None:
        if tag is None:
            return None
        frame = self._by_tag[min(int(np.searchsorted(self.tags, tag, sorter=self._by_tag)), self.frames - 1)]
        return int(frame) if self.tags[frame] == tag else None

    def keyframe_before(self, frame: int) -> int:
        at = np.searchsorted(self.keyframes, frame, side="right")
        return int(self.keyframes[at - 1]) if at else 0


class Footage(ABC):
    """Numbered frames with their times."""

    source: Source | None = None
    index: VideoIndex
    reading = Reading()
    damage = ""  # what has been found wrong so far

    @abstractmethod
    def decode(self, frames: Sequence[int], size: Size | None) -> Iterator[np.ndarray]:
        """Yield the frames as `read` does, but neither masked nor turned as the settings say."""

    def read(self, frames: Sequence[int], size: Size | None = None) -> Iterator[np.ndarray]:
        """Yield the given frames, which must be ascending, as upright RGB with the camera's masks grey.

        A frame that cannot be decoded is replaced by a neighbour, and noted in `damage`.
        """
        turns = self.reading.turns
        for pixels in self.decode(frames, size[::-1] if size and turns % 2 else size):
            pixels = np.ascontiguousarray(np.rot90(pixels, -turns))
            if self.reading.masks:
                pixels = np.where(covered_by(self.reading.masks, pixels.shape[1::-1]), MASK_GREY, pixels)
            yield pixels

    def pictures(self, frames: Sequence[int]) -> Iterator[Image.Image]:
        """Yield the frames for a person to look at, stretched if their pixels are not square."""
        for picture in map(Image.fromarray, self.read(frames)):
            yield picture.resize((max(round(picture.width * self.index.pixel_aspect), 1), picture.height))

    def note_damage(self) -> None:
        self.damage = self.damage or "some frames cannot be decoded"


@lru_cache(8)
def covered_by(masks: tuple[Mask, ...], size: Size) -> np.ndarray:
    """Return a (height, width, 1) array that is true under any of the masks."""
    canvas = Image.new("1", size)
    for mask in masks:
        corners = [tuple(corner) for corner in (np.reshape(mask, (-1, 2)) * size).tolist()]
        draw = ImageDraw.Draw(canvas)
        (draw.rectangle if len(corners) == 2 else draw.polygon)(corners, fill=1)
    return np.array(canvas)[..., None]


def rgb_pixels(picture: np.ndarray | Image.Image) -> np.ndarray:
    """Return a caller's picture as the decoder would give it."""
    pixels = np.array(picture.convert("RGB") if isinstance(picture, Image.Image) else picture)
    if pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size or pixels.dtype.kind not in "uif":
        raise InputError(f"a frame is a PIL image or (height, width, 3) numbers, not of shape {pixels.shape}")
    if pixels.dtype.kind == "f" and 0 < pixels.max() <= 1:
        raise InputError("a frame's values go from 0 to 255, and these are at most 1: multiply them by 255")
    return pixels if pixels.dtype == np.uint8 else pixels.round().clip(0, 255).astype(np.uint8)


class Pictures(Footage):
    """RGB pictures, each shown for the same time."""

    def __init__(self, pixels: Sequence[np.ndarray], seconds_each: float) -> None:
        self.pixels = pixels
        self.index = VideoIndex(times=np.arange(len(pixels)) * seconds_each, end=len(pixels) * seconds_each)

    def decode(self, frames: Sequence[int], size: Size | None) -> Iterator[np.ndarray]:
        for pixels in map(self.pixels.__getitem__, frames):
            yield np.array(Image.fromarray(pixels).resize(size)) if size else pixels
