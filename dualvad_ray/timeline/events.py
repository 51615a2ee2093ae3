"""Events: stretches of a timeline, found by a threshold or as its peaks."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import logit

# Calibration never lets alarms cover more of normal footage than this. Without the bound, one alarm
# that never ends would meet any rate.
MAX_ALARM_SHARE = 0.1
PEAK_REACH_SECONDS = 300  # Footage further than this from a peak has no say in its bounds.
# An incident lasts while its score is at least this share of the threshold, and across shorter pauses.
LASTING_SHARE, PAUSE_SECONDS = 0.85, 3
OTHER_KIND_SECONDS = 1.5  # Another kind of incident that alarms for this long is an event of its own.
LEAP_LOG_ODDS = 1.5  # A score that leaps so far during an alarm, as from 0.55 to 0.85, shows something new.
LEAST_RISE = 1e-9  # Anything less is rounding.


class EventSpan(NamedTuple):
    """An event, in steps of a timeline."""

    start: int
    end: int  # exclusive
    peak: int
    rests_on: int  # the last step whose score has a say in it. It may lie past the timeline's end.


def runs(flags: np.ndarray) -> np.ndarray:
    """Return the (start, exclusive end) of each run of true values."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def alarms(scores: np.ndarray, threshold: float) -> list[EventSpan]:
    """Return the stretches that score at least the threshold."""
    return [EventSpan(a, b, a + int(scores[a:b].argmax()), b) for a, b in runs(scores >= threshold).tolist()]


def scan_alarms(scores: np.ndarray, times: np.ndarray, threshold: float) -> list[EventSpan]:
    """Return a scan's events. A score that wavers around the threshold is one incident, and not many.

    With a threshold of 0 every peak is listed, or the whole of a level timeline.
    """
    if not threshold:
        return peaks(scores, times) or alarms(scores, 0)
    lasting = runs(scores >= LASTING_SHARE * threshold)
    if not len(lasting):
        return []
    after_a_pause = np.flatnonzero(times[lasting[1:, 0]] - times[lasting[:-1, 1]] > PAUSE_SECONDS) + 1
    found = []
    for together in np.split(lasting, after_a_pause):
        start, end = int(together[0, 0]), int(together[-1, 1])
        if scores[peak := start + int(scores[start:end].argmax())] >= threshold:
            pause_ends = np.searchsorted(times, times[min(end, len(times) - 1)] + PAUSE_SECONDS, "right")
            found.append(EventSpan(start, end, peak, int(pause_ends)))
    return found


def split_by_kind(
    event: EventSpan, scores: np.ndarray, times: np.ndarray, kinds: np.ndarray, threshold: float
) -> list[EventSpan]:
    """Split an alarm where one incident follows another. `kinds` has a number for each step's best fit."""
    alarming = event.start + np.flatnonzero(scores[event.start : event.end] >= threshold)
    spells = np.split(alarming, np.flatnonzero(np.diff(kinds[alarming]) | (np.diff(alarming) > 1)) + 1)
    lasting = [spell for spell in spells if np.ptp(times[spell]) >= OTHER_KIND_SECONDS]
    bounds = [event.start]
    for before, after in pairwise(lasting):
        if kinds[before[0]] != kinds[after[0]]:  # The second starts after the lowest score between them.
            bounds.append(before[-1] + 1 + int(scores[before[-1] : after[0]].argmin()))
    return [
        EventSpan(int(start), int(end), int(start + scores[start:end].argmax()), event.rests_on)
        for start, end in pairwise([*bounds, event.end])
    ]


def second_incidents(
    events: Sequence[EventSpan], by_kind: np.ndarray, times: np.ndarray, threshold: float
) -> list[tuple[EventSpan, int]]:
    """Return each alarm that begins within one of the events and stays below it, with its kind.

    `by_kind` has a column of scores for each kind. One incident lifts many kinds' scores, so a second shows
    only by leaping up later, and by far more than the first does.
    """
    found: list[tuple[EventSpan, int]] = []
    odds = logit(by_kind.clip(1e-6, 1 - 1e-6))
    taken = [(event, by_kind[event.start : event.end].sum(axis=0).argmax()) for event in events]
    for event, leader in taken:
        inside, own = slice(event.start, event.end), []
        for kind in np.flatnonzero(by_kind[inside].max(axis=0) >= threshold).tolist():
            for span in scan_alarms(by_kind[inside, kind], times[inside], threshold):
                start, end, peak, _ = (event.start + step for step in span)
                alarming = start + np.flatnonzero(by_kind[start:end, kind] >= threshold)
                if (
                    times[start] - times[event.start] < PAUSE_SECONDS
                    or np.ptp(times[alarming]) < OTHER_KIND_SECONDS
                ):
                    continue
                before = slice(max(event.start, times.searchsorted(times[start] - 2 * PAUSE_SECONDS)), start)
                rise = np.median(odds[alarming], axis=0) - np.median(odds[before], axis=0)
                goes_on = any(other == kind and start <= e.end and e.start <= end for e, other in taken)
                # The kind that names the event goes on as well.
                goes_on |= start <= event.peak < end and by_kind[event.peak].argmax() == kind
                if rise[kind] - max(rise[leader], 0) >= LEAP_LOG_ODDS and not goes_on:
                    own.append((EventSpan(start, end, peak, event.rests_on), kind))
        for span, kind in sorted(own, key=lambda each: -by_kind[each[0].peak, each[1]]):
            if not any(span.start < other.end and other.start < span.end for other, _ in found):
                found.append((span, kind))
    return found


def peaks(scores: np.ndarray, times: np.ndarray) -> list[EventSpan]:
    """Return a timeline's peaks, each as wide as the upper half of its rise. None overlap.

    A rise is measured from the lowest score since the last higher one, so it rests on earlier footage
    alone. Only a first peak near the start may have risen before the recording began, so the valley after
    it counts too.
    """
    tops, found = _local_maxima(scores), list[EventSpan]()
    for number, (first, stop) in enumerate(tops):
        taken, height = found[-1].end if found else 0, scores[first]
        if first < taken:  # It is a ripple on the peak before it.
            continue
        earliest = min(np.searchsorted(times, times[first] - PEAK_REACH_SECONDS), max(first - 1, 0))
        latest = max(np.searchsorted(times, times[stop - 1] + PEAK_REACH_SECONDS), stop + 1)
        before, after = scores[earliest:first][::-1], scores[stop:latest]
        base = _until(before, before > height).min(initial=height)
        valley = after[:0]
        if number == 0 and earliest == 0:
            valley = _until(after, np.diff(after, prepend=height) > 0)
            base = valley.min(initial=base)
        half = (height + base) / 2
        rising, falling = _until(before, before < half), _until(after, after < half)
        # A higher score before the fall to half height makes it a ripple on that higher peak.
        if height - base > LEAST_RISE and falling.max(initial=height) == height:
            start, end = max(first - len(rising), taken), stop + len(falling)
            found.append(EventSpan(start, end, (first + stop - 1) // 2, max(end, stop + len(valley))))
    return found


def alarm_threshold(
    timelines: Iterable[np.ndarray], steps: int, allowed: int, joints: Iterable[np.ndarray] = ()
) -> tuple[float, int]:
    """Return the lowest threshold at and above which at most `allowed` alarms are raised, and their number.

    `steps` is the timelines' length in all. Only the highest tenth of their scores is held in memory.
    Where one timeline goes on in another, `joints` has the lower of the scores that meet. It is read last.
    """
    # The lowest of this many scores is too low whatever the alarms, so no lower one needs to be tried.
    scores, pairs = (_Highest(math.floor(MAX_ALARM_SHARE * steps) + 1) for _ in range(2))
    for line in timelines:
        scores.add(line)
        pairs.add(np.minimum(line[1:], line[:-1]))
    for lower_scores in joints:
        pairs.add(lower_scores)
    levels, pair_levels = scores.ascending(), pairs.ascending()
    flagged = len(levels) - np.searchsorted(levels, levels)
    # An alarm is a run of steps, so alarms = steps over the threshold - neighbouring pairs over it.
    raised = flagged - (len(pair_levels) - np.searchsorted(pair_levels, levels))
    too_low = np.flatnonzero((raised > allowed) | (levels == levels[0]))[-1]
    return float(np.nextafter(levels[too_low], np.inf)), int(np.append(raised, 0)[too_low + 1])


class _Highest:
    """Keeps the highest `count` of all the values that it is given."""

    def __init__(self, count: int) -> None:
        self.count, self.values, self.used = count, np.empty(2 * count), 0

    def add(self, values: np.ndarray) -> None:
        for start in range(0, len(values), self.count):
            piece = values[start : start + self.count]
            if self.used + len(piece) > len(self.values):
                self.values[: self.count] = self.ascending()
                self.used = self.count
            self.values[self.used : self.used + len(piece)] = piece
            self.used += len(piece)

    def ascending(self) -> np.ndarray:
        self.values[: self.used].sort()
        return self.values[max(self.used - self.count, 0) : self.used]


def _local_maxima(scores: np.ndarray) -> list[tuple[int, int]]:
    """Return the (start, exclusive end) of each level stretch that is higher than its neighbours."""
    slope = np.sign(np.diff(scores, prepend=-np.inf, append=-np.inf))
    changes = np.flatnonzero(slope)
    turns = np.flatnonzero(np.diff(slope[changes]) < 0)
    return list(zip(changes[turns].tolist(), changes[turns + 1].tolist(), strict=True))


def _until(values: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Return the values before the first at which `stop` is true."""
    return values[: stop.argmax()] if stop.any() else values
