"""The stage that spends a video's budget of clips where anomalies are likely."""

from dataclasses import dataclass

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.pipeline.stage import TOTAL_CORRECTION, Unit, VideoWork
from dualvad_ray.probe.sampling import Plan, make_plan, plan_questions
from dualvad_ray.probe.segment_scores import SegmentScoreStage, read_segment_scores
from dualvad_ray.scan.screen import read_findings
from dualvad_ray.segments.stages import SEGMENTATION, SegmentingStage
from dualvad_ray.store.outputs import Output, as_json
from dualvad_ray.vlm.stage import clips_expected


@dataclass(frozen=True)
class Allocation:
    """The score of each of a video's segments, and the plan that follows from them."""

    scores: list[float]
    plan: Plan


ALLOCATION = Output("plan.json", as_json(lambda scores, plan: Allocation(scores, Plan(**plan))))


class AllocationStage(SegmentingStage):
    """All of a video's segment scores in, the clips to probe out."""

    pool = "allocate"
    reads = (SegmentScoreStage,)
    depends_on = ("allocation.",)
    writes = ALLOCATION
    reads_footage = False

    def run(self, work: VideoWork, unit: Unit) -> Allocation:
        segmentation = work.outputs.read(SEGMENTATION)
        scores, already_probed = read_segment_scores(work, self.settings)
        grid, segments = segmentation.grid(work.index, self.settings), segmentation.segments.tolist()
        settings = self.settings.allocation
        if self.settings.scans:
            findings, _ = read_findings(work, self.settings)
            plan = plan_questions(grid, segments, scores, findings, work.missing_frames(), settings)
            return Allocation(scores.tolist(), plan)
        plan = make_plan(grid, segments, segmentation.representative_clip, scores, already_probed, settings)
        planned = len(already_probed) + len(plan.centres)
        work.signals.count(TOTAL_CORRECTION, planned - clips_expected(work.index, self.settings))
        return Allocation(scores.tolist(), plan)


class EmptyAllocationStage(AllocationStage):
    """Gives a scan's video no questions, so that it can be published on the screen's word alone."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.replace("allocation", clips_per_minute=0))


def scored_segments(work: VideoWork, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Return a video's segments and their scores. Without segments, the whole video counts as one."""
    if not settings.segments.enabled:
        return np.array([[work.index.scored.start, work.index.scored.stop]]), np.zeros(1)
    return work.outputs.read(SEGMENTATION).segments, np.array(work.outputs.read(ALLOCATION).scores)
