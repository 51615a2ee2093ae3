"""Give a stream's frames their times. A camera's own timestamps may be missing, leap, or run slow or fast."""

from bisect import bisect_left

import numpy as np

LEAP_SECONDS = 5.0  # Timestamps that move by more from one packet to the next have started afresh.
SHORTEST_FRAME_SECONDS = 1 / 120
TOLERANCE_SECONDS = 0.5  # A file's times may be this far from the machine's clock.
CATCHING_UP_SECONDS = 1.0  # Packets that the network has held up all come within this time of each other.
MOST_SQUEEZE = 0.5


class Timestamps:
    """Makes one connection's timestamps usable. Where they fail, the time between arrivals stands in."""

    def __init__(self, may_reorder: bool) -> None:
        """`may_reorder` says that frames are not sent in the order in which they are shown."""
        self.may_reorder, self.highest = may_reorder, 0.0
        self._shift = 0.0
        self._last_arrival: float | None = None

    def seconds(self, stamp: float | None, arrival: float) -> float:
        """Return a packet's time in the stream, from 0."""
        last_arrival, self._last_arrival = self._last_arrival, arrival
        if last_arrival is None:  # Over RTSP, the first packet has no timestamp and the others count from it.
            self._shift = -(stamp or 0)
            return 0.0
        step = np.nan if stamp is None else stamp + self._shift - self.highest
        if not (1e-4 < abs(step) <= LEAP_SECONDS and (step > 0 or self.may_reorder)):
            step = max(arrival - last_arrival, SHORTEST_FRAME_SECONDS)
            self._shift = self._shift if stamp is None else self.highest + step - stamp
        seconds = self.highest + step
        self.highest = max(self.highest, seconds)
        return seconds


class ArrivalClock:
    """Places a stream's files on this machine's clock, by the packets that took least long to arrive.

    A file starts where the one before it ended, and is stretched to end when its last packets came.
    """

    def __init__(self) -> None:
        self._seconds: list[float] = []  # the furthest that the stream had got, at each of the arrivals
        self._arrivals: list[float] = []
        self._offset: float | None = (
            None  # from the stream's time to the machine's, where the last file ended
        )

    def hear(self, seconds: float, arrival: float) -> None:
        self._seconds.append(seconds)
        self._arrivals.append(arrival)

    def time_of(self, seconds: float) -> float:
        """Return when a moment of the stream took place, as far as that is known by now."""
        at = self._place_of(seconds)
        near = slice(
            min(bisect_left(self._seconds, seconds - CATCHING_UP_SECONDS), at),
            bisect_left(self._arrivals, self._arrivals[at] + CATCHING_UP_SECONDS),
        )
        return seconds + float(np.subtract(self._arrivals[near], self._seconds[near]).min())

    def is_settled(self, end: float) -> bool:
        """Say whether a file's end can be placed. One that seems late may only have been held up."""
        has_waited = self._arrivals[-1] - self._arrivals[self._place_of(end)] >= CATCHING_UP_SECONDS
        return has_waited or (
            self._offset is not None and abs(self.time_of(end) - end - self._offset) <= TOLERANCE_SECONDS
        )

    def place(self, start: float, end: float) -> tuple[float, float]:
        """Return when the next file began, and the factor by which its times are to be stretched."""
        began = self.time_of(start) if self._offset is None else start + self._offset
        length, stretch = max(end - start, SHORTEST_FRAME_SECONDS), 1.0
        if abs((took := self.time_of(end) - began) - length) > TOLERANCE_SECONDS:
            stretch = max(took / length, MOST_SQUEEZE)
        self._offset = began + stretch * length - end
        passed = max(bisect_left(self._seconds, end - CATCHING_UP_SECONDS) - 1, 0)
        del self._seconds[:passed], self._arrivals[:passed]
        return began, stretch

    def _place_of(self, seconds: float) -> int:
        return min(bisect_left(self._seconds, seconds), len(self._seconds) - 1)
