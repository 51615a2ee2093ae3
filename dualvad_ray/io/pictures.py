"""Pictures that are already in memory, read like the frames of a video."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from dualvad_ray.errors import InputError
from dualvad_ray.io.footage import Footage, Size, VideoIndex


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
