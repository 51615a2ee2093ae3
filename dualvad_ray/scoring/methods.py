"""The stages that score a video, in order. Each runs only where the settings call for it."""

from dualvad_ray.pipeline.stage import IndexStage, Stage
from dualvad_ray.probe.allocation import AllocationStage, EmptyAllocationStage
from dualvad_ray.probe.coarse import CoarseProbeStage
from dualvad_ray.probe.dense import DenseProbeStage, WholeVideoStage
from dualvad_ray.probe.segment_scores import SegmentScoreStage
from dualvad_ray.scan.screen import EmbeddingStage, MatchingStage
from dualvad_ray.segments.prediction import PredictionStage
from dualvad_ray.segments.stages import CutDetectionStage, SegmentStage

STAGES: tuple[type[Stage], ...] = (
    IndexStage,
    CutDetectionStage,
    EmbeddingStage,
    MatchingStage,
    SegmentStage,
    CoarseProbeStage,
    SegmentScoreStage,
    AllocationStage,
    DenseProbeStage,
    WholeVideoStage,
    PredictionStage,
)
# `watch` publishes new footage after these, and has the model asked about it later.
SCREEN_ONLY: tuple[type[Stage], ...] = (*STAGES[: STAGES.index(AllocationStage)], EmptyAllocationStage)
