"""Folders of numbered frames, in which datasets such as ShanghaiTech and UCSD ship their videos."""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from PIL import Image
from pyarrow import fs

from dualvad_ray.config.schema import VideoSettings
from dualvad_ray.errors import LimitError, VideoError
from dualvad_ray.storage import Location
from dualvad_ray.video.container import check_size
from dualvad_ray.video.footage import OPENING_SIZE, Beat, Footage, Reading, Size, VideoIndex
from dualvad_ray.video.timing import NOMINAL_FPS

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
IMAGE_FORMATS = ("BMP", "JPEG", "PNG", "TIFF", "WEBP")
# Snapshots are few, or are named by their times. Frames count up evenly, though some may be missing.
LEAST_FRAMES, LARGEST_STEP, EVEN_SHARE = 10, 30, 0.8
_NUMBERED = re.compile(r"(.*?)(\d{1,18})(\D*)", re.DOTALL)
_TIME_OF_DAY = re.compile(r"(20\d\d(\D?\d\d){5}|(?<!\d)1\d{9})\D*$")


def frames_among(names: Iterable[str]) -> list[str]:
    """Return those of a folder's file names that are the frames of a video, in order; or none."""
    series: dict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
    for name in names:
        is_image = name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")
        if is_image and not _TIME_OF_DAY.search(name) and (found := _NUMBERED.fullmatch(name)):
            series[found[1], found[3].lower()].append((int(found[2]), name))
    frames = sorted(max(series.values(), key=lambda files: len(files), default=[]))
    if len(frames) < LEAST_FRAMES:
        return []
    ((step, times),) = Counter(b - a for (a, _), (b, _) in pairwise(frames)).most_common(1)
    is_even = 0 < step <= LARGEST_STEP and times >= EVEN_SHARE * (len(frames) - 1)
    return [name for _, name in frames] if is_even else []


def frames_in(folder: Location) -> dict[str, fs.FileInfo]:
    """Return the frames that lie in a folder, by name and in order."""
    files = folder.files(recursive=False)
    return {name: files[name] for name in frames_among(files)}


class FrameFolder(Footage):
    """A folder of frames, read as a video."""

    source: Location

    def __init__(
        self,
        source: Location,
        settings: VideoSettings,
        index: VideoIndex | None = None,
        beat: Beat = lambda: None,
        reading: Reading = Reading(),
    ) -> None:
        self.source, self.settings, self.beat, self.reading = source, settings, beat, reading
        self._names = list(frames_in(source))
        if not self._names:
            raise VideoError(f"the folder does not hold {LEAST_FRAMES} or more evenly numbered frames")
        if index is None:
            count, fps = len(self._names), reading.fps or NOMINAL_FPS
            index = VideoIndex(times=np.arange(count) / fps, end=count / fps, rate_is_guessed=not reading.fps)
            index = replace(index, opening=next(self.decode([0], OPENING_SIZE)))
        self.index = index

    def decode(self, frames: Sequence[int], size: Size | None) -> Iterator[np.ndarray]:
        for frame in frames:
            nearest_first = (
                *self._names[frame : frame + LEAST_FRAMES],
                *self._names[:frame][:-LEAST_FRAMES:-1],
            )
            picture = next(filter(None, map(self._picture, nearest_first)), None)
            if picture is None:
                raise VideoError(
                    f"no frame near {self._names[min(frame, len(self._names) - 1)]} can be decoded"
                )
            yield np.array(picture.resize(size, Image.Resampling.BOX) if size else picture)

    def _picture(self, name: str) -> Image.Image | None:
        self.beat()
        data = (self.source / name).read()
        try:
            picture = Image.open(io.BytesIO(data), formats=IMAGE_FORMATS)
            check_size(*picture.size, self.settings)
            return picture.convert("RGB")
        except Image.DecompressionBombError as error:
            raise LimitError(f"{name} passes the limit of {self.settings.max_pixels} pixels") from error
        except (OSError, ValueError, SyntaxError):
            self.note_damage()
            return None
