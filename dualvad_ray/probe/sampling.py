"""Spend a segmented video's budget of clips: one for each segment, and the rest where scores are high."""

import math
from collections.abc import Sequence

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.config.schema import AllocationSettings
from dualvad_ray.pipeline.stage import TOTAL_CORRECTION, Unit, VideoWork
from dualvad_ray.probe.segment_scores import read_segment_scores
from dualvad_ray.segments.allocation import choose
from dualvad_ray.segments.segmentation import Segment
from dualvad_ray.segments.stages import SEGMENTATION, Allocation, AllocationStage, Plan
from dualvad_ray.video.clips import Clip, ClipGrid, step_frames
from dualvad_ray.video.footage import VideoIndex


def make_plan(
    grid: ClipGrid,
    segments: Sequence[Segment],
    representative_clip: np.ndarray,
    scores: np.ndarray,
    already_probed: set[int],
    settings: AllocationSettings,
) -> Plan:
    """Spend the budget of clips. Those that are already probed count towards it."""
    spans = [grid.centres_between(*segment) for segment in segments]
    distinct = set(representative_clip.tolist())
    candidates = [[centre for centre in span if centre in distinct] for span in spans]
    # Only footage in which something changes earns budget.
    seconds = sum(
        grid.timing.seconds_between(start, end)
        for start, end in segments
        if np.ptp(representative_clip[grid.step_of(start) : grid.step_of(end - 1) + 1]) > 0
    )
    budget = math.ceil(seconds / 60 * settings.clips_per_minute)
    total = max(budget, sum(map(bool, candidates)))  # No segment goes unseen.

    picks = [
        _swap_in(picked, [centre for centre in centres if centre in already_probed])
        for picked, centres in zip(choose(candidates, scores, total, settings), candidates, strict=True)
    ]
    _trim(picks, already_probed, total)
    whole = choose(spans, scores, settings.video_frames, settings) if settings.video_frames else []
    return Plan(
        allocated=[len(picked) for picked in picks],
        centres=sorted(centre for picked in picks for centre in picked if centre not in already_probed),
        whole_video=[frame for frames in whole for frame in frames],
    )


def whole_video_clip(grid: ClipGrid, plan: Plan) -> Clip:
    """Return DUAL-VAD's video-level input. Its centre is -1, as it belongs to no step."""
    return grid.showing(-1, np.array(plan.whole_video))


def _swap_in(picked: list[int], already_probed: list[int]) -> list[int]:
    """Let each clip that is already probed take the place of the pick nearest to it."""
    new = [centre for centre in picked if centre not in already_probed]
    for centre in already_probed:
        if centre not in picked and new:
            new.remove(min(new, key=lambda other: abs(other - centre)))
    return sorted(already_probed + new)


def _trim(picks: list[list[int]], already_probed: set[int], total: int) -> None:
    """Take back picks where a probed clip had none to replace, so that all strategies cost the same."""
    for _ in range(sum(map(len, picks)) - total):
        fullest = max(picks, key=lambda picked: sum(centre not in already_probed for centre in picked))
        spare = [centre for centre in fullest if centre not in already_probed]
        if spare:
            fullest.remove(spare[len(spare) // 2])


def clips_expected(index: VideoIndex, settings: Settings) -> int:
    """Return how many clips of a video are probed. With segments, that is about the most."""
    steps = len(step_frames(index, settings.clips))
    if not settings.segments.enabled:
        return steps
    per_minute = max(settings.allocation.clips_per_minute, 60 / settings.segments.max_seconds)
    return min(math.ceil(index.duration / 60 * per_minute), steps)


class ClipAllocationStage(AllocationStage):
    """All of a video's segment scores in, the clips to probe out."""

    def run(self, work: VideoWork, unit: Unit) -> Allocation:
        segmentation, settings = work.outputs.read(SEGMENTATION), self.settings
        scores, already_probed = read_segment_scores(work, settings)
        grid, segments = segmentation.grid(work.index, settings), segmentation.segments.tolist()
        plan = make_plan(
            grid, segments, segmentation.representative_clip, scores, already_probed, settings.allocation
        )
        planned = len(already_probed) + len(plan.centres)
        work.signals.count(TOTAL_CORRECTION, planned - clips_expected(work.index, settings))
        return Allocation(scores.tolist(), plan)
