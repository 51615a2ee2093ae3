"""The stages that cut a video into segments."""

from collections.abc import Callable, Sequence

from dualvad_ray.config import Settings
from dualvad_ray.pipeline.stage import IndexStage, Stage, Unit, VideoWork
from dualvad_ray.scan.embedder import screen_segmentation
from dualvad_ray.scan.screen import EmbeddingStage, read_embeddings
from dualvad_ray.segments.cuts import CutDetector, Detections, cut_units, segment
from dualvad_ray.segments.segmentation import Segmentation
from dualvad_ray.store.outputs import Output, as_arrays

DETECTIONS = Output("scan-{:05}.npz", as_arrays(Detections))
SEGMENTATION = Output("segmentation.npz", as_arrays(Segmentation, {"representative_clip": "originals"}))


class SegmentingStage(Stage):
    """A stage that runs only where videos are segmented."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.screens:  # After the screen it is a little arithmetic, not worth other actors.
            self.pool = EmbeddingStage.pool

    @property
    def applies(self) -> bool:
        return self.settings.segments.enabled


class CutDetectionStage(Stage):
    """A unit of a video in, its cuts and its thumbnails out."""

    pool = "segment"
    activity = "finding cuts"
    reads = (IndexStage,)
    depends_on = (
        *("segments.enabled", "segments.detector", "segments.cut_threshold", "segments.transnet_weights"),
        *("clips.stride", "clips.grid", "clips.by_time", "job.unit_clips"),
    )
    writes = DETECTIONS

    @property
    def applies(self) -> bool:
        return self.settings.segments.enabled and self.settings.segments.detector != "screen"

    def units(self, work: VideoWork) -> Sequence[Unit]:
        joined = work.outputs.has(SEGMENTATION)  # Detections are deleted once they are joined.
        return [] if joined else range(len(cut_units(work.index.frames, self.settings)))

    def prepare(self, load_prober: Callable[[], object]) -> None:
        self.detector = CutDetector(self.settings, "cuda" if self.settings.pools.segment.gpus else "cpu")

    def run(self, work: VideoWork, unit: Unit) -> Detections:
        return self.detector.detect(work.video(), cut_units(work.index.frames, self.settings)[unit])


class SegmentStage(SegmentingStage):
    """All of a video's detections in, its segments out."""

    pool = "segment"
    reads = (CutDetectionStage, EmbeddingStage)
    depends_on = (
        "clips.",
        "segments.cut_threshold",
        "segments.min_seconds",
        "segments.max_seconds",
        "segments.still_threshold",
        "segments.ignore_camera_effects",
    )
    writes = SEGMENTATION
    reads_footage = False

    def run(self, work: VideoWork, unit: Unit) -> Segmentation:
        if self.settings.segments.detector == "screen":
            return screen_segmentation(read_embeddings(work, self.settings), work.index, self.settings)
        return segment(lambda: map(work.outputs.read, self._detections(work)), work.index, self.settings)

    def tidy(self, work: VideoWork) -> None:
        for output in self._detections(work) if self.settings.segments.detector != "screen" else ():
            work.outputs.delete(output.name)

    def _detections(self, work: VideoWork) -> list[Output[Detections]]:
        return [DETECTIONS.of(unit) for unit in range(len(cut_units(work.index.frames, self.settings)))]
