"""The first stage: read a file through once, so that later stages can find any frame of it."""

from dualvad_ray.io.footage import INDEX, VideoIndex
from dualvad_ray.pipeline.stage import Stage, Unit, VideoWork


class IndexStage(Stage):
    """A video file in, the times and key frames of its frames out."""

    pool = "index"
    depends_on = ("video.reader",)
    writes = INDEX

    def run(self, work: VideoWork, unit: Unit) -> VideoIndex:
        try:
            return work.open(None).index
        finally:
            work.signals.count("videos", 1)
