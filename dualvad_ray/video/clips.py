"""Which frames make up a clip."""

import math
from dataclasses import dataclass

import numpy as np

from dualvad_ray.config.schema import ClipSettings
from dualvad_ray.video.timing import Timing


@dataclass(frozen=True)
class Clip:
    """The frames around one step of a video that the model judges together."""

    centre: int
    frames: tuple[int, ...]  # the frames that the model is shown
    times: tuple[float, ...]  # in seconds, as the prompt gives them


def nearest(values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the position in the sorted `values` of the one nearest each target; the earlier on a tie."""
    after = np.searchsorted(values, targets).clip(max=len(values) - 1)
    before = (after - 1).clip(min=0)
    return np.where(targets - values[before] <= values[after] - targets + 1e-9, before, after)


def spread(count: int, among: int) -> np.ndarray:
    """Return the middles of `count` equal shares of `range(among)`, or all of it if that is fewer."""
    count = min(count, among)
    return (2 * np.arange(count) + 1) * among // (2 * max(count, 1))


def step_frames(timing: Timing, settings: ClipSettings) -> np.ndarray:
    """Return the frame at each step of a video's timeline. These are the centres that clips can have."""
    sampled = timing.sampled(settings.stride, settings.by_time)
    first, stop = np.searchsorted(sampled, [timing.scored.start, timing.scored.stop])
    return sampled[first:stop]


def grid_frames(timing: Timing, settings: ClipSettings) -> np.ndarray:
    """Return the frames that the model may be shown."""
    return timing.sampled(settings.stride * settings.grid, settings.by_time)


class ClipGrid:
    """The clips of one video.

    Every clip takes its frames from those one stride apart, so that overlapping clips share them. A coarser
    grid or a still scene then replaces frames by stand-ins, and leaves the prompt as it was.
    """

    def __init__(self, timing: Timing, settings: ClipSettings, changes: np.ndarray | None = None) -> None:
        """`changes` lists the grid frames that differ from those before; any other repeats the last."""
        self.timing, self.settings, self.centres = timing, settings, step_frames(timing, settings)
        self._sampled, grid = timing.sampled(settings.stride, settings.by_time), grid_frames(timing, settings)
        self._sampled_times = (
            timing.sampling_times(settings.stride) if settings.by_time else timing.times[self._sampled]
        )
        self._stand_ins = grid[nearest(self._time_of(grid), self._sampled_times)]
        if changes is not None:
            self._stand_ins = changes[np.searchsorted(changes, self._stand_ins, side="right") - 1]

    def clip(self, centre: int) -> Clip:
        """Return the clip around a frame, with its frames moved to the nearest ones of the grid."""
        time = float(self._time_of(centre))
        earliest, latest = (
            self.timing.footage_around(centre) if self.settings.by_time else (0, self.timing.end)
        )
        start, end = (
            max(time - self.settings.window / 2, earliest),
            min(time + self.settings.window / 2, latest),
        )
        sampled = max(math.ceil((end - start) * self.settings.fps - 1e-6), 1)
        kept = np.linspace(0, sampled - 1, min(sampled, self.settings.frames)).round()
        targets = start + kept / self.settings.fps if len(kept) > 1 else np.array([time])
        if not self.settings.shared_frames:
            frames = np.unique(nearest(self.timing.times, targets))
            return Clip(int(centre), tuple(frames.tolist()), self._prompt_times(frames))
        return self.showing(int(centre), self._sampled[np.unique(nearest(self._sampled_times, targets))])

    def showing(self, centre: int, frames: np.ndarray) -> Clip:
        """Return a clip of some of the frames that are one stride apart."""
        stand_ins = self._stand_ins[np.searchsorted(self._sampled, frames)]
        return Clip(centre, tuple(stand_ins.tolist()), self._prompt_times(frames))

    def centres_between(self, start: int, end: int) -> list[int]:
        first, stop = np.searchsorted(self.centres, [start, end])
        return self.centres[first:stop].tolist()

    def step_of(self, frame: float) -> int:
        """Return the step that covers a frame."""
        return max(int(np.searchsorted(self.centres, frame, side="right")) - 1, 0)

    def middle_step(self, start: int, end: int) -> int:
        """Return the step that is nearest to the middle of some frames."""
        if not self.settings.by_time:
            return min(round((start + end - 1) / 2 / self.settings.stride), len(self.centres) - 1)
        steps = np.arange(self.step_of(start), self.step_of(end - 1) + 1)
        middle = self.timing.time_of(start) + self.timing.seconds_between(start, end) / 2
        return int(steps[nearest(self._time_of(self.centres[steps]), np.array([middle]))[0]])

    def _prompt_times(self, frames: np.ndarray) -> tuple[float, ...]:
        if self.settings.times_from == "video":
            return tuple(self.timing.times[frames].round(3).tolist())
        return self.timing.since_first(frames.tolist())

    def _time_of(self, frames: np.ndarray | int) -> np.ndarray:
        return self._sampled_times[np.searchsorted(self._sampled, frames)]
