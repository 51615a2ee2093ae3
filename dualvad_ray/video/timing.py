"""When a video's frames are shown, where its gaps are, and which frames are sampled from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

NOMINAL_FPS = 30  # With `clips.by_time`, settings that count frames count those of a video of this rate.
# A leap in the timestamps is a gap if it is longer than both of these.
GAP_SECONDS, GAP_FRAMES = 10, 10
RESET_SECONDS = 1.0  # Timestamps that go back further have started afresh.
BELIEVED_SHARE = 0.3  # With fewer different timestamps a frame, a file's own rate is the better guess.


def find_gaps(times: np.ndarray) -> np.ndarray:
    """Return the (start, end) seconds of each leap. The frame before it is shown for the usual time."""
    intervals = np.diff(times)
    if not len(intervals):
        return np.empty((0, 2))
    usual = np.median(intervals)
    leaps = np.flatnonzero(intervals > max(GAP_SECONDS, GAP_FRAMES * usual))
    return np.column_stack([times[leaps] + usual, times[leaps + 1]])


def mended_times(stamps: np.ndarray) -> np.ndarray | None:
    """Return rising times, from 0, for frames whose timestamps in seconds are in places missing or wrong.

    A timestamp that is missing (NaN) or repeated gets a time between its neighbours'. Where the timestamps
    start afresh, the frames go on at their usual pace. The result is None if too few can be believed.
    """
    places = np.flatnonzero(~np.isnan(stamps))
    steps = np.diff(stamps[places])
    if (steps > 0).sum() < max(len(stamps) * BELIEVED_SHARE, 1):
        return None
    usual = np.quantile(steps[steps > 0], 0.25)
    # Smaller steps back come from a muxer that wrote the order of decoding, and sorting puts those right.
    times = np.sort(np.cumsum(np.append(0, np.where(steps < -RESET_SECONDS, usual, steps))))
    is_new = np.diff(times, prepend=-np.inf) > 1e-6
    places, times, frames = places[is_new], times[is_new], np.arange(len(stamps))
    mended = np.interp(frames, places, times) + usual * (frames - frames.clip(places[0], places[-1]))
    return mended - mended[0]


def unbroken(times: np.ndarray, gaps: np.ndarray) -> list[range]:
    """Split the places of some rising times into the ranges that hold no gap."""
    bounds = [0, *np.searchsorted(times, gaps.mean(axis=1)).tolist(), len(times)]
    return [range(start, stop) for start, stop in pairwise(bounds) if stop > start]


@dataclass(frozen=True, kw_only=True)
class Timing:
    """The times of a video's frames.

    Where files are joined, it may start and end with frames of their neighbours. Clips can show those, but
    none is centred on them.
    """

    times: np.ndarray  # seconds from the first shown frame
    end: float  # of the last frame
    gaps: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))  # (start, end) seconds
    frames_before: int = 0
    frames_after: int = 0

    @property
    def frames(self) -> int:
        return len(self.times)

    @property
    def scored(self) -> range:
        """The frames that are the video's own."""
        return range(self.frames_before, self.frames - self.frames_after)

    @property
    def duration(self) -> float:
        """The seconds of footage that are scored. Gaps do not count."""
        return self.seconds_between(self.scored.start, self.scored.stop)

    @property
    def fps(self) -> float:
        return len(self.scored) / self.duration

    def time_of(self, frame: int) -> float:
        """Return when a frame is first shown. The one after the last stands for the video's end."""
        return float(self.times[frame]) if frame < self.frames else self.end

    def seconds_between(self, first: int, stop: int) -> float:
        """Return how long the frames from `first` up to `stop` are shown."""
        start, end = self.time_of(first), self.time_of(stop)
        return end - start - float(np.diff(self.gaps.clip(start, end)).sum())

    def footage_around(self, frame: int) -> tuple[float, float]:
        """Return when the footage that holds a frame starts and ends: at a gap, or with the video."""
        passed = int(np.searchsorted(self.gaps[:, 0], self.times[frame]))
        start = self.gaps[passed - 1, 1] if passed else 0
        return float(start), float(self.gaps[passed, 0] if passed < len(self.gaps) else self.end)

    def since_first(self, frames: Sequence[int]) -> tuple[float, ...]:
        """Return the times of some frames as a prompt gives them."""
        return tuple((self.times[list(frames)] - self.times[frames[0]]).round(3).tolist())

    def sampled(self, every: int, by_time: bool) -> np.ndarray:
        """Return every so-manyth frame, counted from the first that is scored.

        `by_time` takes the frames that are nearest to those moments of a video at the nominal rate, and
        starts afresh after each gap. Where frames are further apart than that, it takes them all.
        """
        if not by_time:
            return np.arange(self.frames_before % every, self.frames, every)
        if every not in self._sampled:
            parts = unbroken(self.times, self.gaps)
            self._sampled[every] = np.concatenate([self._nearest(p, every / NOMINAL_FPS) for p in parts])
        return self._sampled[every]

    def sampling_times(self, every: int) -> np.ndarray:
        """Return the moment that each frame sampled by time stands for, which is the same at any rate."""
        frames, seconds = self.sampled(every, by_time=True), every / NOMINAL_FPS
        parts = unbroken(self.times, self.gaps)
        part_of = np.searchsorted([part.stop for part in parts], frames, side="right")
        origins = np.array([self._origin(part) for part in parts])[part_of]
        return origins + ((self.times[frames] - origins) / seconds).round() * seconds

    def _origin(self, frames: range) -> float:
        return float(self.times[self.frames_before if self.frames_before in frames else frames.start])

    @cached_property
    def _sampled(self) -> dict[int, np.ndarray]:
        return {}

    def _nearest(self, frames: range, seconds: float) -> np.ndarray:
        """Return those of some unbroken frames that are nearest to a multiple of `seconds`."""
        times = np.append(self.times[frames.start : frames.stop], self.footage_around(frames.start)[1])
        bounds = np.append(times[0] - 1e-4, (times[:-1] + times[1:]) / 2)
        multiples_passed = np.floor((bounds - self._origin(frames) + 1e-6) / seconds)
        return frames.start + np.flatnonzero(np.diff(multiples_passed))
