"""The two methods that score a video, the papers' probe and the scan."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from dualvad_ray.config import Settings
from dualvad_ray.pipeline.clip_stage import CLIPS
from dualvad_ray.pipeline.pipeline import Pipeline, load_prober
from dualvad_ray.pipeline.stage import IndexStage, Stage, VideoWork
from dualvad_ray.probe.coarse import CoarseProbeStage
from dualvad_ray.probe.dense import DenseProbeStage, WholeVideoStage
from dualvad_ray.probe.ordinal import clip_scores
from dualvad_ray.probe.sampling import ClipAllocationStage
from dualvad_ray.probe.segment_scores import SegmentScoreStage
from dualvad_ray.scan.evidence.own import OwnEvidenceStage
from dualvad_ray.scan.findings import Findings
from dualvad_ray.scan.head import CameraHead
from dualvad_ray.scan.prompt_cache import LOOKED_FOR, KeyedByPrompts, prompts_hash
from dualvad_ray.scan.score import score_steps
from dualvad_ray.scan.screen import (
    BaselineStage,
    EmbeddingStage,
    MatchingStage,
    ScreenScoreStage,
    ScreenSegmentStage,
)
from dualvad_ray.scan.verify import CandidateStage, NoCandidatesStage, VerificationStage
from dualvad_ray.segments.cuts import CutDetectionStage, SegmentStage
from dualvad_ray.segments.prediction import PredictionStage
from dualvad_ray.segments.stages import ALLOCATION, SEGMENTATION
from dualvad_ray.store.outputs import Output, OutputStore
from dualvad_ray.timeline.events import LASTING_SHARE, PAUSE_SECONDS, EventSpan, alarms, scan_alarms
from dualvad_ray.timeline.scores import fill
from dualvad_ray.video.clips import step_frames

if TYPE_CHECKING:
    from dualvad_ray.vlm.prober import ClipProber


Stages = tuple[type[Stage], ...]
# Of any list of stages, only those run that the settings call for.
SEGMENTING_STAGES: Stages = (
    IndexStage,
    CutDetectionStage,
    EmbeddingStage,
    OwnEvidenceStage,
    MatchingStage,
    ScreenSegmentStage,
    SegmentStage,
)
SEGMENT_SCORING_STAGES: Stages = (*SEGMENTING_STAGES, CoarseProbeStage, ScreenScoreStage, SegmentScoreStage)
SCREEN_STAGES: Stages = (*SEGMENTING_STAGES, BaselineStage, ScreenScoreStage)
# `watch` publishes new footage after these, and has the model asked about it later.
SCREEN_ONLY: Stages = (*SCREEN_STAGES, NoCandidatesStage)


class StepScores(NamedTuple):
    """A video's unsmoothed timeline."""

    raw: np.ndarray
    source_clip: np.ndarray  # the centre of the clip whose answer counts for each step, or -1
    findings: Findings | None = None  # which a scan names and explains its events by


class Method(ABC):
    """A way to score videos, under given settings."""

    stages: ClassVar[Stages]
    activity: ClassVar[str]  # what a progress bar says
    noun: ClassVar[str]  # and what it counts
    needs_files: ClassVar[bool]  # or else it can score a published video again when its file is gone

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @property
    def shares_features(self) -> bool:
        """Whether the model sees the same frames at several stages, so their features are worth keeping."""
        return False

    @abstractmethod
    def score(self, work: VideoWork, clips: pa.Table, head: CameraHead | None) -> StepScores:
        """Score each step of a video that has been through all stages. `clips` are the model's answers."""

    @abstractmethod
    def alarms(self, scores: np.ndarray, times: np.ndarray, threshold: float) -> list[EventSpan]:
        """Return the events of a smoothed timeline at an alarm level."""

    @abstractmethod
    def alarm_may_go_on(self, scores: np.ndarray, seconds: float, side: int, threshold: float) -> bool:
        """Say whether an alarm may reach beyond the first step (`side` 0) or the last (-1) of some files."""

    def drop_questions(self, work: VideoWork) -> bool:
        """Have a video stand as it is without the model's answers, if it can. Say whether it now does."""
        return False

    def own_outputs(self, store: OutputStore) -> OutputStore:
        """Return a video's outputs as they are for these settings' list of things to look for."""
        return KeyedByPrompts(store, *self._keyed) if self.settings.screens else store

    @cached_property
    def _keyed(self) -> tuple[list[Output[Any]], str]:
        stale = Pipeline(self.settings, self.stages).stale_stages(LOOKED_FOR)
        return [stage.writes for stage in stale], prompts_hash(self.settings)


class Probe(Method):
    """The model rates the severity of every clip, or of a budget of them."""

    stages = (*SEGMENT_SCORING_STAGES, ClipAllocationStage, DenseProbeStage, WholeVideoStage, PredictionStage)
    activity, noun, needs_files = "Probing", "clip", True

    @property
    def shares_features(self) -> bool:
        return self.settings.segments.enabled

    def score(self, work: VideoWork, clips: pa.Table, head: CameraHead | None) -> StepScores:
        centres, standing_for = clips["frame"].to_numpy(), step_frames(work.index, self.settings.clips)
        if self.settings.segments.enabled:
            standing_for = work.outputs.read(SEGMENTATION).representative_clip
        source_clip = np.where(np.isin(standing_for, centres), standing_for, -1)
        return StepScores(fill(source_clip, centres, clip_scores(clips, self.settings.probe)), source_clip)

    def alarms(self, scores: np.ndarray, times: np.ndarray, threshold: float) -> list[EventSpan]:
        return alarms(scores, threshold)

    def alarm_may_go_on(self, scores: np.ndarray, seconds: float, side: int, threshold: float) -> bool:
        return bool(scores[side] >= threshold)


class Scan(Method):
    """An encoder screens every step, and the model verifies a few candidates."""

    stages = (*SCREEN_STAGES, CandidateStage, VerificationStage, PredictionStage)
    activity, noun, needs_files = "Scanning", "frame", False

    def score(self, work: VideoWork, clips: pa.Table, head: CameraHead | None) -> StepScores:
        findings = score_steps(work, self.settings, clips, head)
        was_asked = np.isin(findings.frames, clips["frame"].to_numpy())
        return StepScores(findings.scores, np.where(was_asked, findings.frames, -1), findings)

    def drop_questions(self, work: VideoWork) -> bool:
        pending = (pipeline := Pipeline(self.settings, self.stages)).pending_units(work)
        if pending is None or not isinstance(pipeline.stages[pending.stage], VerificationStage):
            return False
        for name in filter(CLIPS.matches, work.outputs.names()):
            work.outputs.delete(name)
        work.outputs.write(ALLOCATION, NoCandidatesStage(self.settings).run(work, 0))
        return True

    def alarms(self, scores: np.ndarray, times: np.ndarray, threshold: float) -> list[EventSpan]:
        return scan_alarms(scores, times, threshold)

    def alarm_may_go_on(self, scores: np.ndarray, seconds: float, side: int, threshold: float) -> bool:
        """An incident outlasts a pause, and with a threshold of 0 there are only peaks."""
        return threshold > 0 and (scores.max() >= LASTING_SHARE * threshold or seconds <= 2 * PAUSE_SECONDS)


def method_for(settings: Settings) -> Method:
    return Scan(settings) if settings.scans else Probe(settings)


def pipeline_for(
    settings: Settings, load_prober: Callable[[Settings], "ClipProber"] = load_prober
) -> Pipeline:
    """Return the pipeline of the method that the settings choose."""
    return Pipeline(settings, method_for(settings).stages, load_prober)
