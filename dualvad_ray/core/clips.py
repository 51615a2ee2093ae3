"""Which frames make up a clip."""

import math
from dataclasses import dataclass

import numpy as np

from dualvad_ray.config.schema import ClipSettings


@dataclass(frozen=True)
class Clip:
    """The frames around one step of a video that the model judges together."""

    centre: int
    frames: tuple[int, ...]  # the frames that the model is shown
    times: tuple[float, ...]  # seconds from the clip's first frame, as the prompt gives them


def nearest(values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the position in the sorted `values` of the one nearest each target; the earlier on a tie."""
    after = np.searchsorted(values, targets).clip(max=len(values) - 1)
    before = (after - 1).clip(min=0)
    return np.where(targets - values[before] <= values[after] - targets + 1e-9, before, after)


def spread(count: int, among: int) -> np.ndarray:
    """Return the middles of `count` equal shares of `range(among)`."""
    return (2 * np.arange(count) + 1) * among // (2 * max(count, 1))


class ClipGrid:
    """The clips of one video.

    Every clip takes its frames from the multiples of the stride, so that overlapping clips share them.
    A coarser grid or a still scene then replaces frames by stand-ins, and leaves the prompt as it was.
    """

    def __init__(
        self, times: np.ndarray, duration: float, settings: ClipSettings, changes: np.ndarray | None = None
    ) -> None:
        """`changes` lists the grid frames that differ from those before; any other repeats the last."""
        self.times, self.duration, self.settings = times, duration, settings
        self.centres = range(0, len(times), settings.stride)
        self._centre_times = times[:: settings.stride].copy()
        grid = np.arange(0, len(times), settings.stride * settings.grid)
        self._stand_ins = grid[nearest(times[grid], self._centre_times)]
        if changes is not None:
            self._stand_ins = changes[np.searchsorted(changes, self._stand_ins, side="right") - 1]

    def clip(self, centre: int) -> Clip:
        """Return the clip around a frame, with its frames moved to the nearest ones of the grid."""
        start = max(self.times[centre] - self.settings.window / 2, 0)
        end = min(self.times[centre] + self.settings.window / 2, self.duration)
        sampled = max(math.ceil((end - start) * self.settings.fps - 1e-6), 1)
        kept = np.linspace(0, sampled - 1, min(sampled, self.settings.frames)).round()
        targets = start + kept / self.settings.fps if len(kept) > 1 else self.times[[centre]]
        return self.showing(centre, np.unique(nearest(self._centre_times, targets)) * self.settings.stride)

    def showing(self, centre: int, frames: np.ndarray) -> Clip:
        """Return a clip of the given multiples of the stride."""
        stand_ins = self._stand_ins[frames // self.settings.stride]
        times = (self.times[frames] - self.times[frames[0]]).round(3)
        return Clip(centre, tuple(stand_ins.tolist()), tuple(times.tolist()))

    def centres_between(self, start: int, end: int) -> range:
        stride = self.settings.stride
        return range(math.ceil(start / stride) * stride, end, stride)
