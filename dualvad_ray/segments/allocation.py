"""DUAL-VAD's anomaly-focused allocation, and its two baselines."""

import math
from collections.abc import Sequence

import numpy as np

from dualvad_ray.config.schema import AllocationSettings
from dualvad_ray.video.clips import spread

ASKED_FPS = 2  # Frames closer together than this show a model little that is new.


def allocate(scores: np.ndarray, capacities: np.ndarray, total: int, temperature: float) -> np.ndarray:
    """Share `total` picks among segments: at least one each, at most its capacity, more for a higher score.

    If the capacities fall short of the total, every segment is filled. If segments outnumber the total,
    the highest-scoring get one each, spread evenly over any that tie for the last places. Other ties go to
    the higher score, then to the earlier segment.
    """
    counts = np.zeros(len(scores), int)
    ranked = np.argsort(-scores, kind="stable")
    ranked = ranked[capacities[ranked] > 0]
    if not total:
        return counts
    if capacities.sum() <= total:
        return capacities.astype(int)
    if len(ranked) >= total:
        cut_off = scores[ranked[total - 1]]
        above, tied = ranked[scores[ranked] > cut_off], ranked[scores[ranked] == cut_off]
        counts[above] = counts[tied[spread(total - len(above), len(tied))]] = 1
        return counts

    room = capacities[ranked]
    with np.errstate(over="ignore"):
        weights = np.exp((scores[ranked] - scores[ranked[0]]) / temperature)  # 1: softmax
    ideal = total * weights / weights.sum()  # 2: raw allocation
    given = np.minimum(np.maximum(np.floor(ideal), 1), room).astype(int)  # 3: bounds
    # 4: hand out the rest, one pick a segment and a round, first to those that rounding shortened most
    while residual := total - given.sum():
        order = np.argsort(given - ideal, kind="stable")
        if residual > 0:
            given[order[given[order] < room[order]][:residual]] += 1
        else:
            given[order[given[order] > 1][residual:]] -= 1
    counts[ranked] = given
    return counts


def contrast(scores: np.ndarray, min_spread: float) -> np.ndarray:
    """Stretch one video's scores towards the range 0 to 1, but by no more than 1 / `min_spread`.

    A scorer with a narrow range then still concentrates, and the noise of a quiet video stays small.
    """
    return (scores - scores.min()) / max(np.ptp(scores), min_spread)


def video_level_frames(
    segments: np.ndarray, scores: np.ndarray, settings: AllocationSettings, most: float = math.inf
) -> list[int]:
    """Return the frames that stand for a whole video in the video benchmark's questions."""
    total = int(min(settings.video_frames or AllocationSettings().video_frames, most))
    chosen = choose([range(*span) for span in segments], scores, total, settings)
    return [int(frame) for frames in chosen for frame in frames]


def frames_to_ask_about(
    segments: np.ndarray, scores: np.ndarray, seconds: float, settings: AllocationSettings
) -> list[int]:
    """Return the frames for a question about so many seconds of footage. A short span gets fewer."""
    return video_level_frames(segments, scores, settings, most=max(math.ceil(ASKED_FPS * seconds), 1))


def choose(
    candidates: Sequence[Sequence[int]], scores: np.ndarray, total: int, settings: AllocationSettings
) -> list[list[int]]:
    """Pick `total` of the candidate frames, which are listed by segment."""
    capacities = np.array([len(frames) for frames in candidates])
    if settings.strategy == "uniform":
        everywhere = np.array([frame for frames in candidates for frame in frames], int)
        picked = set(everywhere[spread(total, len(everywhere))].tolist())
        return [[frame for frame in frames if frame in picked] for frames in candidates]
    if settings.strategy == "random":
        random = np.random.default_rng(settings.seed)
        counts = allocate(random.random(len(scores)), capacities, total, np.inf)
        places = [
            np.sort(random.choice(c, n, replace=False)) for c, n in zip(capacities, counts, strict=True)
        ]
    else:
        counts = allocate(contrast(scores, settings.min_spread), capacities, total, settings.temperature)
        places = [spread(count, capacity) for capacity, count in zip(capacities, counts, strict=True)]
    return [[frames[at] for at in place] for frames, place in zip(candidates, places, strict=True)]
