"""The stage that gives each segment the score that allocation goes by."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.pipeline.stage import Unit, VideoWork
from dualvad_ray.probe.coarse import COARSE_CLIPS, CoarseProbeStage, segment_units, segments_to_probe
from dualvad_ray.probe.ordinal import clip_scores
from dualvad_ray.probe.segment_scorers import SOURCES
from dualvad_ray.scan.screen import MatchingStage, read_findings
from dualvad_ray.segments.stages import SEGMENTATION, SegmentingStage, SegmentStage
from dualvad_ray.store.outputs import Output, as_json


@dataclass(frozen=True)
class SegmentScores:
    """The scores of some segments."""

    scores: Sequence[float | None]  # None for a segment that is the same as the one before
    probed: Sequence[int]  # the centres of the clips that were probed for them


SEGMENT_SCORES = Output("scores-{:05}.json", as_json(SegmentScores))


def read_segment_scores(work: VideoWork, settings: Settings) -> tuple[np.ndarray, set[int]]:
    """Return a score for each of a video's segments, and the centres of the clips probed for them."""
    scores, already_probed = list[float](), set[int]()
    for unit in range(len(segment_units(work.outputs.read(SEGMENTATION), settings))):
        stored = work.outputs.read(SEGMENT_SCORES.of(unit))
        already_probed.update(stored.probed)
        for score in stored.scores:
            scores.append(scores[-1] if score is None else score)
    return np.array(scores), already_probed


class SegmentScoreStage(SegmentingStage):
    """Some segments in, a score for each out: its coarse clip's, its best step's, or another scorer's."""

    pool = "score"
    reads = (SegmentStage, CoarseProbeStage, MatchingStage)
    depends_on = ("segments.scorer", "segments.table", "segments.stead_weights", "segments.x3d_weights")
    writes = SEGMENT_SCORES
    costly = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.reads_footage = not settings.screens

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
        if self.settings.screens:
            grid, scores = (
                segmentation.grid(work.index, self.settings),
                read_findings(work, self.settings)[0].scores,
            )
            steps = (
                slice(grid.step_of(start), grid.step_of(end - 1) + 1) for start, end in segmentation.segments
            )
            return SegmentScores([float(scores[each].max()) for each in steps], [])
        if self.source is not None:
            return SegmentScores(self.source(work.video(), work.name, segmentation.segments[segments]), [])
        if not (probed := segments_to_probe(segmentation, segments)):
            return SegmentScores([None] * len(segments), [])
        clips = work.outputs.read(COARSE_CLIPS.of(unit)).rows
        # Always at temperature 1, so that probe.temperature can change without changing what is probed.
        scores = clip_scores(clips, self.settings.replace("probe", temperature=1.0).probe)
        by_segment = dict(zip(probed, scores.tolist(), strict=True))
        return SegmentScores([by_segment.get(at) for at in segments], clips["frame"].to_pylist())
