"""The stage that gives each segment the score that allocation goes by."""

from collections.abc import Callable, Sequence

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.pipeline.stage import Unit, VideoWork
from dualvad_ray.probe.coarse import COARSE_CLIPS, segment_units, segments_to_probe
from dualvad_ray.probe.ordinal import clip_scores
from dualvad_ray.probe.segment_scorers import SOURCES
from dualvad_ray.segments.stages import SEGMENT_SCORES, SEGMENTATION, SegmentingStage, SegmentScores


def read_segment_scores(work: VideoWork, settings: Settings) -> tuple[np.ndarray, set[int]]:
    """Return a score for each of a video's segments, and the centres of the clips probed for them."""
    scores, already_probed = list[float](), set[int]()
    # The screen scores all segments in one unit.
    units = 1 if settings.screens else len(segment_units(work.outputs.read(SEGMENTATION), settings))
    for unit in range(units):
        stored = work.outputs.read(SEGMENT_SCORES.of(unit))
        already_probed.update(stored.probed)
        for score in stored.scores:
            scores.append(scores[-1] if score is None else score)
    return np.array(scores), already_probed


class SegmentScoreStage(SegmentingStage):
    """Some segments in, a score for each out: its coarse clip's, or another scorer's."""

    pool = "score"
    reads = (SEGMENTATION, COARSE_CLIPS)
    depends_on = ("segments.scorer", "segments.table", "segments.stead_weights", "segments.x3d_weights")
    writes = SEGMENT_SCORES
    costly = True

    @property
    def applies(self) -> bool:
        return self.settings.segments.enabled and not self.settings.screens

    @property
    def holds_model(self) -> bool:
        return self.settings.segments.scorer == "stead"

    def units(self, work: VideoWork) -> Sequence[Unit]:
        return range(len(segment_units(work.outputs.read(SEGMENTATION), self.settings)))

    def prepare(self, load_prober: Callable[[], object]) -> None:
        scorer = self.settings.segments.scorer
        self.source = SOURCES[scorer](self.settings) if scorer in SOURCES else None

    def run(self, work: VideoWork, unit: Unit) -> SegmentScores:
        segmentation = work.outputs.read(SEGMENTATION)
        segments = segment_units(segmentation, self.settings)[unit]
        if self.source is not None:
            return SegmentScores(self.source(work.video(), work.name, segmentation.segments[segments]), [])
        if not (probed := segments_to_probe(segmentation, segments)):
            return SegmentScores([None] * len(segments), [])
        clips = work.outputs.read(COARSE_CLIPS.of(unit)).rows
        # Always at temperature 1, so that probe.temperature can change without changing what is probed.
        scores = clip_scores(clips, self.settings.replace("probe", temperature=1.0).probe)
        by_segment = dict(zip(probed, scores.tolist(), strict=True))
        return SegmentScores([by_segment.get(at) for at in segments], clips["frame"].to_pylist())
