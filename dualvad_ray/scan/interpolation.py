"""Spare the image encoder: a picture between two that look alike gets a blend of their embeddings.

Regions and clips are not spared in this way, since it costs alarms.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

LONGEST_GAP = 8  # At least every so many steps, a picture that changes is embedded.


def embed_sparingly(
    embed: Callable[[list[int]], np.ndarray],
    steps: np.ndarray,
    stands_out: Callable[[range], bool],
    alike_above: float,
) -> np.ndarray:
    """Return an embedding for the picture of each of some steps. `embed` takes pictures by their numbers.

    The inside of a gap is interpolated if the cosine of its ends is above `alike_above`, and nothing in it
    `stands_out`. Any other gap is halved, and tried again.
    """
    vectors: dict[int, np.ndarray] = {}

    def needs_a_look(first: int, last: int) -> bool:
        is_unlike = vectors[first] @ vectors[last] <= alike_above
        return last - first > 1 and (is_unlike or stands_out(range(first, last + 1)))

    wanted = _anchors(steps)
    while wanted:
        vectors |= zip(wanted, embed(wanted), strict=True)
        wanted = [sum(gap) // 2 for gap in pairwise(sorted(vectors)) if needs_a_look(*gap)]
    for first, last in pairwise(sorted(vectors)):
        between = np.linspace(vectors[first], vectors[last], last - first + 1)[1:-1]
        vectors |= enumerate(between / np.linalg.norm(between, axis=1, keepdims=True), first + 1)
    return np.array([vectors[at] for at in range(len(steps))])


def _anchors(steps: np.ndarray) -> list[int]:
    """Choose the pictures that are embedded in any case. One that stays for some time is among them."""
    anchors = [0]
    for at in range(1, len(steps)):
        if at == len(steps) - 1 or steps[at + 1] - steps[anchors[-1]] > LONGEST_GAP:
            anchors.append(at)
    return anchors
