"""Group the frames that match a search into moments, so that each gives one hit."""

from collections.abc import Iterator

import numpy as np

from dualvad_ray.timeline.events import PAUSE_SECONDS


def moments(
    tracks: np.ndarray, starts: np.ndarray, ends: np.ndarray, scores: np.ndarray, dip: float
) -> Iterator[np.ndarray]:
    """Yield the numbers of each moment's frames, in order of time, and the best moment first.

    Each frame is shown from its start to its end on a track, such as a camera. A moment lasts while its
    frames score within `dip` of its best, and across short pauses. One that runs into a better one joins it.
    """
    order = np.lexsort((starts, tracks))
    tracks, starts, ends, scores = tracks[order], starts[order], ends[order], scores[order]
    taken = np.zeros(len(order), bool)
    for best in np.argsort(-scores, kind="stable"):
        if taken[best]:
            continue
        first, stop = np.searchsorted(tracks, [tracks[best], tracks[best] + 1])
        high = first + np.flatnonzero(scores[first:stop] >= scores[best] - dip)
        pauses = np.flatnonzero(starts[high[1:]] - np.maximum.accumulate(ends[high])[:-1] > PAUSE_SECONDS) + 1
        which = np.searchsorted(pauses, np.searchsorted(high, best), side="right")
        bounds = [0, *pauses.tolist(), len(high)]
        moment = high[bounds[which] : bounds[which + 1]]
        if not taken[moment].any():
            yield order[moment]
        taken[moment[0] : moment[-1] + 1] = True
