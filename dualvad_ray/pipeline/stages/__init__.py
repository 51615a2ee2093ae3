"""The stages that score a video, in order. Each runs only where the settings call for it."""

from dualvad_ray.pipeline.stage import Stage
from dualvad_ray.pipeline.stages.allocation import AllocationStage, EmptyAllocationStage
from dualvad_ray.pipeline.stages.coarse_probe import CoarseProbeStage
from dualvad_ray.pipeline.stages.dense_probe import DenseProbeStage, WholeVideoStage
from dualvad_ray.pipeline.stages.index import IndexStage
from dualvad_ray.pipeline.stages.prediction import PredictionStage
from dualvad_ray.pipeline.stages.screen import EmbeddingStage, MatchingStage
from dualvad_ray.pipeline.stages.segment_scores import SegmentScoreStage
from dualvad_ray.pipeline.stages.segments import CutDetectionStage, SegmentStage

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
