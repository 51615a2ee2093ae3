"""Open a video with the reader that the settings name, and with the rate and masks that they give it."""

import io
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from PIL import Image

from dualvad_ray.config import Settings
from dualvad_ray.errors import VideoError, first_line, require_extra
from dualvad_ray.io.cameras import origin_of
from dualvad_ray.io.footage import Beat, Footage, Reading, Size, Source, VideoIndex
from dualvad_ray.io.frame_folders import FrameFolder
from dualvad_ray.io.names import looks_like_a_file, stream_name
from dualvad_ray.io.storage import Location
from dualvad_ray.io.video import Video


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


def open_video(
    source: Source,
    settings: Settings,
    index: VideoIndex | None = None,
    beat: Beat = lambda: None,
    stream: int = 0,
) -> Footage:
    """Open a file or a folder of frames, with the rate and the masks that the settings give it."""
    reading = reading_of(str(source) if isinstance(source, Location) else "", settings, stream)
    if isinstance(source, Location) and not looks_like_a_file(source.name) and source.is_folder():
        return FrameFolder(source, settings.video, index, beat, reading)
    reader = DecordVideo if settings.video.reader == "decord" else Video
    return reader(source, settings.video, index, beat, reading)


def reading_of(uri: str, settings: Settings, stream: int = 0) -> Reading:
    """Look a video up in `video.fps`, where the last key that fits it counts, and in `cameras.masks`."""
    fps, masks = settings.video.fps, settings.cameras.masks
    if isinstance(fps, dict):
        fps = next(
            (
                fps[key]
                for key in reversed(fps)
                if fits(key, uri, settings) or fits(key, uri, settings, stream)
            ),
            None,
        )
    shapes = (shape for key in masks if fits(key, uri, settings, stream) for shape in masks[key])
    return Reading(stream, fps, tuple(shapes))


def fits(key: str, uri: str, settings: Settings, stream: int = 0) -> bool:
    """Say whether a key is the video's camera, or a pattern for the end of its path or of a folder's."""
    key, path = key.casefold().replace("\\", "/").strip("/"), "/" + stream_name(uri, stream).casefold()
    glob = key.replace("[", "[[]")  # Dahua's names hold brackets.
    if fnmatchcase(path, f"*/{glob}") or fnmatchcase(path, f"*/{glob}/*"):
        return True
    return (origin_of(uri, settings.cameras, stream).camera or "").casefold() == key
