"""Which clips of a segmented video are probed: one for each segment, then the rest of the budget."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dualvad_ray.config.schema import AllocationSettings
from dualvad_ray.scan.findings import CANDIDATE_POINTS, Findings
from dualvad_ray.segments.allocation import choose
from dualvad_ray.segments.segmentation import Segment
from dualvad_ray.video.clips import Clip, ClipGrid


@dataclass(frozen=True)
class Plan:
    """How a segmented video's budget of clips is spent."""

    allocated: list[int]  # the clips that each segment got, its coarse one included
    centres: list[int]  # the clips still to probe
    whole_video: list[int]  # the frames of the video-level input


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


def plan_questions(
    grid: ClipGrid,
    segments: Sequence[Segment],
    scores: np.ndarray,
    findings: Findings,
    missing_frames: Iterable[range],
    settings: AllocationSettings,
) -> Plan:
    """Spend a scan's budget on candidates: the new frames that fit some incident better than calm scenes."""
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
