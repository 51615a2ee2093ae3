"""The shapes of timelines and curves, in the units of the pages' SVG drawings."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dualvad_ray.cameras.layouts import zone_of
from dualvad_ray.config import Settings
from dualvad_ray.reporting.times import clock
from dualvad_ray.video.clips import nearest
from dualvad_ray.wording import counted

WIDTH, HEIGHT = 1000, 100  # of a timeline
CURVE_POINTS, TIMELINE_POINTS = 400, 300
LEAST_SPAN, FLAT_SPAN = 0.1, 0.01  # of a timeline's scale, and of scores that count as all the same
DAY = 86_400
AXIS_TICKS, MOST_PEAKS = 6, 50  # on one timeline
AXIS_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, DAY)
TICK_PERCENT, LABEL_PERCENT = 12, 30  # of the width, which is what their words take on a phone
POINTS_A_BAR = 3  # A timeline has at most one bar of the budget for so many points of its line.

Axis = list[tuple[float, str]]


def curve(x: np.ndarray, y: np.ndarray) -> str:
    """Return the points of a curve in the unit square, thinned evenly along its length."""
    travelled = np.append(0, np.hypot(np.diff(x), np.diff(y)).cumsum())
    kept = np.unique(nearest(travelled, np.linspace(0, travelled[-1], CURVE_POINTS)))
    return " ".join(f"{100 * x[at]:.1f},{100 - 100 * y[at]:.1f}" for at in kept)


class Scale(NamedTuple):
    """The scores at the bottom and the top of a timeline."""

    low: float
    high: float
    threshold: float | None  # of alarms
    is_flat: bool  # The scores differ too little to mean anything.

    @classmethod
    def of(cls, lowest: float, highest: float, settings: Settings) -> "Scale":
        """Fit the scores and the alarm threshold, without making a hill of scores that hardly differ."""
        threshold = settings.events.threshold if settings.raises_alarms else None
        # The scale goes on below the threshold, whose line would otherwise lie under the events' bars.
        shown = [lowest, highest] if threshold is None else [lowest, highest, threshold, 0.9 * threshold]
        low, high = min(shown), max(shown)
        if high - low < LEAST_SPAN:
            low = min(max((low + high - LEAST_SPAN) / 2, 0), 1 - LEAST_SPAN)
            high = low + LEAST_SPAN
        return cls(low, high, threshold, highest - lowest < FLAT_SPAN)

    def height(self, scores: Any) -> Any:
        """Return where one score, or an array of them, lies on the timeline."""
        return HEIGHT - 4 - (HEIGHT - 8) * (scores - self.low) / (self.high - self.low)


class EventMark(NamedTuple):
    """An event on a timeline, in seconds of footage."""

    start: float
    end: float
    peak: float
    score: float
    label: str
    link: str = ""


class Marks(NamedTuple):
    """What is drawn on a timeline beside its scores."""

    axis: Axis
    events: Sequence[EventMark]  # highest first
    truth: Sequence[tuple[int, int]] = ()  # in frames
    gaps: Sequence[float] = ()  # They take no room on it.


def time_axis(
    start: float, end: float, origin: datetime | None, settings: Settings, most: int = AXIS_TICKS
) -> Axis:
    """Return round moments between two seconds, in words: times of day if that of second 0 is known."""
    step = next((step for step in AXIS_STEPS if (end - start) / step <= most), None)
    step = step or DAY * math.ceil((end - start) / DAY / most)
    if origin is None:
        return [(at, clock(at)) for at in range(step * math.ceil(max(start, 0) / step), math.ceil(end), step)]
    zone = zone_of(settings.cameras)
    local = origin.timestamp() + (origin.astimezone(zone).utcoffset() or timedelta()).total_seconds()
    form = "%H:%M:%S" if step < 60 else "%H:%M" if end - start < DAY + 7200 else "%m-%d %H:%M"
    moments = np.arange(step * math.ceil((local + start) / step) - local, end, step).tolist()
    return [(at, (origin + timedelta(seconds=at + 1e-3)).astimezone(zone).strftime(form)) for at in moments]


def placed(axis: Axis, start: float, end: float, apart: float = TICK_PERCENT) -> Axis:
    """Give an axis in percent of a drawing's width, without the ticks that would overlap or stick out."""
    ticks: Axis = []
    for seconds, words in axis:
        percent = round(100 * (seconds - start) / (end - start), 1)
        if 0 <= percent <= 100 - apart and (not ticks or percent - ticks[-1][0] >= apart):
            ticks.append((percent, words))
    return ticks


def _peak_marks(events: Sequence[EventMark], duration: float, scale: Scale) -> list[dict[str, Any]]:
    """Place each event's peak in percent. A label is left out where a higher event's is in its way."""
    marks, labelled = [], list[float]()
    for event in events[:MOST_PEAKS]:
        x = round(100 * event.peak / duration, 1)
        has_room = all(abs(x - other) >= LABEL_PERCENT for other in labelled)
        labelled += [x] * has_room
        y = round(scale.height(event.score))
        marks.append({"x": x, "y": y, "label": event.label, "has_room": has_room, "link": event.link})
    return marks


def timeline_shapes(
    frame_count: int,
    duration: float,
    steps: pa.Table,
    segments: pa.Table | None,
    marks: Marks,
    scale: Scale,
    points: int = TIMELINE_POINTS,
) -> dict[str, Any]:
    """Return the shapes of one timeline, whose line has at most `points` points."""
    a_second, scores = WIDTH / duration, steps["score"].to_numpy()
    frames = np.append(steps["frame"].to_numpy(), frame_count)
    x = np.append(steps["time"].to_numpy(), duration) * a_second

    def boxes(spans: Any) -> list[tuple[float, float]]:
        return [
            (a, max(b - a, 1.5))
            for a, b in np.interp(np.reshape(spans, (-1, 2)), frames, x).round(1).tolist()
        ]

    # Each point of a long video is the highest of its stretch, so that no peak is lost.
    starts = np.unique(np.linspace(0, len(scores), points, endpoint=False).astype(int))
    y = scale.height(np.maximum.reduceat(scores, starts))
    plot = {
        "line": " ".join(f"{a:.0f},{b:.0f}" for a, b in zip([*x[starts], WIDTH], [*y, y[-1]], strict=True)),
        "truth": boxes(marks.truth),
        "events": [(e.start * a_second, max((e.end - e.start) * a_second, 1.5)) for e in marks.events],
        "peaks": _peak_marks(marks.events, duration, scale),
        "axis": placed(marks.axis, 0, duration),
        "gaps": "".join(
            f"M{at} 0v{HEIGHT}" for at in sorted({round(gap * a_second / 10) * 10 for gap in marks.gaps})
        ),
        "budget": "",
    }
    if segments is not None:
        # Neighbouring segments are drawn as one where there are too many to tell apart.
        firsts = np.unique(np.linspace(0, len(segments), points // POINTS_A_BAR, endpoint=False).astype(int))
        bounds = np.append(segments["start_frame"].to_numpy()[firsts], frame_count)
        clips = np.add.reduceat(segments["allocated"].to_numpy(), firsts)
        density = clips / np.diff(bounds)
        bars = zip(
            boxes(np.column_stack([bounds[:-1], bounds[1:]])),
            2 + 18 * density / (density.max() or 1),
            strict=True,
        )
        plot["budget"] = "".join(f"M{a + 1:.0f} 20v-{h:.0f}h{max(w - 2, 1):.0f}V20z" for (a, w), h in bars)
        apart = math.ceil(WIDTH / points)
        ticks = np.unique(x[:-1][steps["probed"].to_numpy()] // apart * apart).astype(int)
        plot["probed"] = "".join(f"M{tick} 0v5" for tick in ticks)
        plot["spent"] = f"{clips.sum()} of {len(steps)} clips probed in {counted(len(segments), 'segment')}"
    return plot
