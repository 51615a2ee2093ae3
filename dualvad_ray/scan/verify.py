"""Choose a scan's candidates, and ask the vision-language model about them."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.config.schema import AllocationSettings, Incident
from dualvad_ray.pipeline.clip_stage import ChosenClipsStage
from dualvad_ray.pipeline.stage import Unit, VideoWork
from dualvad_ray.scan.findings import CANDIDATE_POINTS, Findings
from dualvad_ray.scan.regions import WHOLE_PICTURE, Box, crop
from dualvad_ray.scan.score import score_steps
from dualvad_ray.segments.allocation import choose
from dualvad_ray.segments.segmentation import Segment
from dualvad_ray.segments.stages import (
    ALLOCATION,
    SEGMENT_SCORES,
    SEGMENTATION,
    Allocation,
    AllocationStage,
    Plan,
)
from dualvad_ray.store.outputs import INDEX
from dualvad_ray.video.clips import Clip, ClipGrid
from dualvad_ray.video.footage import Footage, Size
from dualvad_ray.vlm.questions import Columns, yes_and_no_logprobs, yes_or_no

if TYPE_CHECKING:
    from dualvad_ray.models.prompts import QuestionSet

INCIDENTS_ASKED = 3  # The model is asked about this many in a candidate: those that fit it best.
SHOWN_SIDE = 448  # pixels


@dataclass(frozen=True)
class Candidate(Clip):
    """A clip, and the incidents that the model is asked about, by their places in `screen.incidents`."""

    incidents: tuple[int, ...]
    region: Box = WHOLE_PICTURE


class CandidateRegions(Footage):
    """A video of which each candidate's frames show only its region. A shared frame shows the first's."""

    def __init__(self, video: Footage, candidates: Sequence[Candidate]) -> None:
        self.video, self.index = video, video.index
        self._regions = {frame: each.region for each in reversed(candidates) for frame in each.frames}

    def decode(self, frames: Sequence[int], size: Size | None) -> Iterator[np.ndarray]:
        for frame, pixels in zip(frames, self.video.read(frames), strict=True):
            yield crop(pixels, self._regions[frame], SHOWN_SIDE)


class IncidentQuestions:
    """Asks whether a candidate shows each of its incidents."""

    def __init__(self, settings: Settings) -> None:
        self.prompt, self.incidents = settings.prompt, settings.screen.incidents

    def about(self, clip: Any) -> "QuestionSet":
        questions = [question_about(self.incidents[at]) for at in clip.incidents]
        return yes_or_no(self.prompt.questions_system, questions, self.prompt)

    def columns(self, logprobs: np.ndarray, clips: Sequence[Any]) -> Columns:
        """A row has an entry for each incident, which is null unless the candidate was asked about it."""
        yes, no = (
            [self._by_incident(row, clip) for row, clip in zip(side, clips, strict=True)]
            for side in yes_and_no_logprobs(logprobs, self.prompt).tolist()
        )
        return {"yes_logprob": yes, "no_logprob": no, "digit_logprob": [[] for _ in clips]}

    def _by_incident(self, values: Sequence[float], candidate: Candidate) -> list[float | None]:
        asked = dict(zip(candidate.incidents, values, strict=True))
        return [asked.get(at) for at in range(len(self.incidents))]


class CandidateStage(AllocationStage):
    """All of a video's scores in, the candidates to ask about out."""

    def run(self, work: VideoWork, unit: Unit) -> Allocation:
        segmentation, findings = work.outputs.read(SEGMENTATION), score_steps(work, self.settings)
        scores = np.array(work.outputs.read(SEGMENT_SCORES.of(0)).scores)
        grid, segments = segmentation.grid(work.index, self.settings), segmentation.segments.tolist()
        # A model behind an endpoint judges whole events instead, once they are published.
        budget = (
            self.settings.replace("allocation", clips_per_minute=0) if self.settings.judge else self.settings
        )
        plan = plan_questions(grid, segments, scores, findings, work.missing_frames(), budget.allocation)
        return Allocation(scores.tolist(), plan)


class NoCandidatesStage(CandidateStage):
    """Chooses none, so that `watch` can publish new footage before the model has seen it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.replace("allocation", clips_per_minute=0))


class VerificationStage(ChosenClipsStage):
    """Asks the model about the candidates."""

    reads = (INDEX, ALLOCATION)

    @property
    def expects_units(self) -> bool:
        return bool(self.settings.allocation.clips_per_minute) and not self.settings.judge

    @property
    def questions(self) -> IncidentQuestions:
        return IncidentQuestions(self.settings)

    def centres(self, work: VideoWork) -> Sequence[int]:
        return work.outputs.read(ALLOCATION).plan.centres

    def clips_of(self, work: VideoWork, unit: Unit) -> Sequence[Candidate]:
        grid = work.outputs.read(SEGMENTATION).grid(work.index, self.settings)
        findings = score_steps(work, self.settings)
        return [
            candidate_at(grid.clip(centre), findings, grid.step_of(centre))
            for centre in self.share(self.centres(work), unit)
        ]

    def as_shown(self, video: Footage, clips: Sequence[Any]) -> Footage:
        return CandidateRegions(video, clips)


def question_about(incident: Incident) -> str:
    return incident.question or f"Does the picture show this: {incident.label.rstrip('.?!')}?"


def plan_questions(
    grid: ClipGrid,
    segments: Sequence[Segment],
    scores: np.ndarray,
    findings: Findings,
    missing_frames: Iterable[range],
    settings: AllocationSettings,
) -> Plan:
    """Spend a scan's budget on candidates: the new frames with more points than ordinary ones."""
    points = dict(zip(grid.centres.tolist(), findings.points.tolist(), strict=True))
    new = set(grid.centres[findings.is_new].tolist())
    for frames in missing_frames:
        new.difference_update(grid.centres_between(frames.start, frames.stop))
    candidates = [
        [
            centre
            for centre in grid.centres_between(*segment)
            if centre in new and points[centre] > CANDIDATE_POINTS
        ]
        for segment in segments
    ]
    # Only footage in which something changes earns budget, but each run of candidates earns a question.
    most = grid.timing.duration / 60 * settings.clips_per_minute
    spells = sum(has_any for has_any, _ in itertools.groupby(map(bool, candidates)))
    budget = math.ceil(min(max(most * findings.is_new.mean(), spells), most))
    picks = choose(candidates, scores, budget, settings)
    if settings.strategy == "focused":  # Unlike the probe, the screen knows each segment's best frames.
        best_first = (sorted(centres, key=lambda centre: -points[centre]) for centres in candidates)
        picks = [best[: len(picked)] for best, picked in zip(best_first, picks, strict=True)]
    return Plan([len(picked) for picked in picks], sorted(c for picked in picks for c in picked), [])


def candidate_at(clip: Clip, findings: Findings, step: int) -> Candidate:
    """Give a step's clip its region, and the incidents that fit it best."""
    best_first = np.argsort(-findings.likeness_around(step), kind="stable")
    left, top, right, bottom = findings.box_at(step) or WHOLE_PICTURE
    incidents = tuple(sorted(best_first[:INCIDENTS_ASKED].tolist()))
    return Candidate(**vars(clip), incidents=incidents, region=(left, top, right, bottom))
