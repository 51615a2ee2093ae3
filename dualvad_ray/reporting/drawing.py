"""The shapes of the report's timelines and curves, in the units of its SVG drawings."""

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dualvad_ray.core.clips import nearest
from dualvad_ray.errors import counted

WIDTH, HEIGHT = 1000, 100  # of a timeline
CURVE_POINTS = 400
POINTS_A_BAR = 3  # A timeline has at most one bar of the budget for so many points of its line.


def curve(x: np.ndarray, y: np.ndarray) -> str:
    """Return the points of a curve in the unit square, thinned evenly along its length."""
    travelled = np.append(0, np.hypot(np.diff(x), np.diff(y)).cumsum())
    kept = np.unique(nearest(travelled, np.linspace(0, travelled[-1], CURVE_POINTS)))
    return " ".join(f"{100 * x[at]:.1f},{100 - 100 * y[at]:.1f}" for at in kept)


def height(scores: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return where scores lie on a timeline whose scale runs from `low` to `high`."""
    return HEIGHT - 4 - (HEIGHT - 8) * (scores - low) / max(high - low, 1e-9)


class Marks(NamedTuple):
    """What is drawn on a timeline beside its scores."""

    events: list[tuple[float, ...]]  # start and end, in seconds of footage
    truth: list[tuple[int, int]]  # in frames
    gaps: list[float]  # They take no room on it.


def timeline_shapes(
    frame_count: int,
    duration: float,
    steps: pa.Table,
    segments: pa.Table | None,
    marks: Marks,
    limits: tuple[float, float],
    points: int,
) -> dict[str, Any]:
    """Return the shapes of one timeline, whose line has at most `points` points."""
    scale, scores = WIDTH / duration, steps["score"].to_numpy()
    frames = np.append(steps["frame"].to_numpy(), frame_count)
    x = np.append(steps["time"].to_numpy(), duration) * scale

    def boxes(spans: Any) -> list[tuple[float, float]]:
        return [
            (a, max(b - a, 1.5))
            for a, b in np.interp(np.reshape(spans, (-1, 2)), frames, x).round(1).tolist()
        ]

    # Each point of a long video is the highest of its stretch, so that no peak is lost.
    starts = np.unique(np.linspace(0, len(scores), points, endpoint=False).astype(int))
    y = height(np.maximum.reduceat(scores, starts), *limits)
    plot = {
        "line": " ".join(f"{a:.0f},{b:.0f}" for a, b in zip([*x[starts], WIDTH], [*y, y[-1]], strict=True)),
        "truth": boxes(marks.truth),
        "events": [(start * scale, max((end - start) * scale, 1.5)) for start, end in marks.events],
        "gaps": "".join(
            f"M{at} 0v{HEIGHT}" for at in sorted({round(gap * scale / 10) * 10 for gap in marks.gaps})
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
