"""Spare the image encoder: a picture between two that look alike gets a blend of their embeddings.

Regions and clips are not spared in this way. That costs alarms, as do fewer patches and merged tokens.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from dualvad_ray.video.stillness import changed_share

LONGEST_GAP = 8  # At least every so many steps, a picture that changes is embedded.
LONGEST_TAIL = 3  # So many steps at the end may repeat the last embedding, which halves a short clip's.
# A picture stands out if it differs in this much more of its area than its neighbours do from each other.
# What is smaller is left to the regions.
STANDING_OUT = 0.1


def embed_sparingly(
    embed: Callable[[list[int]], np.ndarray], steps: np.ndarray, thumbnails: np.ndarray, alike_above: float
) -> np.ndarray:
    """Return an embedding for the picture of each of some steps. `embed` takes pictures by their numbers.

    The inside of a gap is interpolated if the cosine of its ends is above `alike_above`, and nothing in it
    stands out. Any other gap is halved, and tried again.
    """
    vectors: dict[int, np.ndarray] = {}

    def needs_a_look(first: int, last: int) -> bool:
        is_unlike = vectors[first] @ vectors[last] <= alike_above
        return last - first > 1 and (is_unlike or _stands_out(thumbnails[first : last + 1]))

    wanted = _anchors(steps, thumbnails)
    while wanted:
        vectors |= zip(wanted, embed(wanted), strict=True)
        wanted = [sum(gap) // 2 for gap in pairwise(sorted(vectors)) if needs_a_look(*gap)]
    for first, last in pairwise(sorted(vectors)):
        between = np.linspace(vectors[first], vectors[last], last - first + 1)[1:-1]
        vectors |= enumerate(between / np.linalg.norm(between, axis=1, keepdims=True), first + 1)
    return np.array([vectors[min(at, len(vectors) - 1)] for at in range(len(steps))])


def _anchors(steps: np.ndarray, thumbnails: np.ndarray) -> list[int]:
    """Choose the pictures that are embedded in any case. One that stays for some time is among them."""
    anchors, last = [0], len(steps) - 1
    for at in range(1, last):
        if steps[at + 1] - steps[anchors[-1]] > LONGEST_GAP:
            anchors.append(at)
    is_short = steps[last] - steps[tail := anchors[-1]] <= LONGEST_TAIL
    is_alike = changed_share(thumbnails[tail], thumbnails[tail:]).max() <= STANDING_OUT
    return anchors if is_short and is_alike else [*anchors, last]


def _stands_out(thumbnails: np.ndarray) -> bool:
    """Say whether something passes between the first and the last, such as a flash."""
    from_first, from_last = (changed_share(end, thumbnails) for end in thumbnails[[0, -1]])
    return bool(np.minimum(from_first, from_last).max() > from_first[-1] + STANDING_OUT)
