"""Open a video with the reader that the settings name, and read ahead of a slow consumer."""

import io
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from dualvad_ray.config.schema import VideoSettings
from dualvad_ray.errors import VideoError, first_line, require_extra
from dualvad_ray.io.parts import Part, as_arrays
from dualvad_ray.io.video import Source, Video, VideoIndex

T = TypeVar("T")

INDEX = Part("index.npz", as_arrays(VideoIndex))  # With it, a video opens without being read through.


class DecordVideo(Video):
    """Pixels from decord, for parity with pipelines that use it. The index is still ours."""

    def read(self, frames: Sequence[int], size: tuple[int, int] | None = None) -> Iterator[np.ndarray]:
        require_extra("decord", "decord")
        import decord

        if isinstance(self.source, bytes):
            file: Any = io.BytesIO(self.source)
        else:
            file = io.BytesIO(self.source.read()) if self.source.scheme else self.source.path
        try:
            reader = decord.VideoReader(file, num_threads=self.settings.threads)
            if len(reader) != self.index.frames:
                raise VideoError(
                    f"decord counts {len(reader)} frames and the file shows {self.index.frames}: "
                    "use video.reader=pyav"
                )
            for frame in frames:
                self.beat()
                pixels = reader[frame].asnumpy()
                yield np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BOX)) if size else pixels
        except (decord.DECORDError, RuntimeError) as error:
            raise VideoError(f"decord cannot read it: {first_line(error)}") from error


def open_video(source: Source, settings: VideoSettings, **options: Any) -> Video:
    return (DecordVideo if settings.reader == "decord" else Video)(source, settings, **options)


def ahead(items: Iterator[T], depth: int) -> Generator[T]:
    """Yield the items while a thread prepares up to `depth` more. No item may be None."""
    thread = ThreadPoolExecutor(1, thread_name_prefix="decode")
    try:
        pending = deque(thread.submit(next, items, None) for _ in range(depth))
        while (item := pending.popleft().result()) is not None:
            pending.append(thread.submit(next, items, None))
            yield item
    finally:
        thread.shutdown(cancel_futures=True)
