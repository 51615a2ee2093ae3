"""Values that are laid on spans of a line, of which the later covers the earlier."""

from bisect import bisect_left, bisect_right

import numpy as np


class Overlay:
    """What can be seen from above: pieces that do not overlap, in order. Each ends before its `end`."""

    def __init__(self) -> None:
        self.starts: list[int] = []
        self.ends: list[int] = []
        self.values: list[str] = []

    def lay(self, start: int, end: int, value: str) -> None:
        """Cover a span. An empty value only clears it."""
        first, stop = bisect_right(self.ends, start), bisect_left(self.starts, end)
        pieces = [(start, end, value)] if value else []
        if first < stop and self.starts[first] < start:
            pieces.insert(0, (self.starts[first], start, self.values[first]))
        if first < stop and self.ends[stop - 1] > end:
            pieces.append((end, self.ends[stop - 1], self.values[stop - 1]))
        self.starts[first:stop] = [piece[0] for piece in pieces]
        self.ends[first:stop] = [piece[1] for piece in pieces]
        self.values[first:stop] = [piece[2] for piece in pieces]

    def at(self, points: np.ndarray) -> np.ndarray:
        """Return the number of the piece that holds each point, or -1."""
        pieces = np.searchsorted(np.array(self.starts, np.int64), points, side="right") - 1
        return np.where(points < np.array([*self.ends, 0], np.int64)[pieces], pieces, -1)

    def inside(self, starts: np.ndarray, ends: np.ndarray, value: str | None = None) -> np.ndarray:
        """Return, for each span, the first piece whose middle lies in it, or -1. `value` narrows them."""
        numbers = np.flatnonzero([value in (None, own) for own in self.values])
        left, right = (np.array(side, np.int64)[numbers] for side in (self.starts, self.ends))
        middles = np.append(left + (right - left) // 2, np.iinfo(np.int64).max)
        first = np.searchsorted(middles, starts)
        return np.where(middles[first] < ends, np.append(numbers, -1)[first], -1)
