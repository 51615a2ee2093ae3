"""Tell from the sizes of a video's packets, with no decoding, where its picture stands still.

Between two key frames an encoder stores only what changes, so a still second takes few bytes and always
about as many. Anything that moves or appears takes more.
"""

from itertools import pairwise

import numpy as np

# Sizes are counted in bytes a second, and the two limits are shares of a key frame's size.
MOST_NOISE = 0.5  # Where a still second takes more, an event could hide in the noise that it encodes.
LEAST_CHANGE = 0.003  # A second stands out if it takes this much more than usual,
USUAL_VARIATION = 0.1  # and this share of the usual besides.
USUAL_QUANTILE = 0.25  # So a camera's usual is known while a quarter of its footage is still.
LEAST_GROUPS = 4


def quiet_groups(sizes: np.ndarray, bounds: np.ndarray, fps: float) -> list[range]:
    """Return the groups of frames in which no second stands out, the nearest to doing so first.

    `bounds` has the key frame that starts each group, and then the end of the last.
    """
    groups = [range(start, stop) for start, stop in pairwise(bounds.tolist())]
    if len(groups) < LEAST_GROUPS:
        return []
    second, key_size = max(round(fps), 1), np.median(sizes[bounds[:-1]])
    # The frames just after a key frame refine it, so a second is compared with those at the same place.
    seconds = np.full((len(groups), max(map(len, groups)) // second + 1), np.nan)
    for row, group in zip(seconds, groups, strict=True):
        after_key = np.append(0, sizes[group.start + 1 : group.stop])
        sums = np.add.reduceat(after_key, np.arange(0, len(group), second))
        row[: len(sums)] = sums
    # A second that few groups reach has no usual of its own, and takes that of the one before.
    usual = np.zeros(seconds.shape[1])
    for place, column in enumerate(seconds.T):
        known = column[~np.isnan(column)]
        usual[place] = np.quantile(known, USUAL_QUANTILE) if len(known) >= LEAST_GROUPS else usual[place - 1]
    if usual.max() > MOST_NOISE * key_size:
        return []
    excess = np.nanmax((seconds - usual) / (USUAL_VARIATION * usual + LEAST_CHANGE * key_size), axis=1)
    return [groups[at] for at in np.argsort(-excess, kind="stable") if excess[at] <= 1]
