"""Plots for a notebook, with matplotlib. The report draws its own, so that it needs no extra."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from dualvad_ray.config import Settings
from dualvad_ray.errors import require_extra


def plot_timeline(
    video: str, timeline: pa.Table, events: pa.Table, settings: Settings, axes: Any = None
) -> Any:
    """Draw a video's scores, its events and any alarm level, and return the axes."""
    axes, times = axes or _new_axes((10, 2.8)), timeline["time"].to_numpy()
    axes.plot(times, timeline["raw"].to_numpy(), color="0.7", linewidth=0.8, label="raw")
    axes.plot(times, timeline["score"].to_numpy(), color="C0", label="score")
    for event in events.to_pylist():
        axes.axvspan(event["start"], event["end"], color="C3", alpha=0.15, linewidth=0)
        peak = event["peak_time"], event["peak_score"]
        axes.annotate(
            event["label"] or "", peak, (0, 4), textcoords="offset points", ha="center", parse_math=False
        )
    if settings.raises_alarms:
        axes.axhline(
            settings.events.threshold, color="C3", linestyle="--", linewidth=0.8, label="alarm level"
        )
    axes.set(xlabel="Seconds", ylabel="Score", ylim=(0, 1.08))
    axes.set_title(video, parse_math=False)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return axes


def plot_profile(thresholds: Sequence[float], profile: Sequence[float], axes: Any = None) -> Any:
    """Draw a clip's preference for YES at each threshold, and return the axes."""
    axes = axes or _new_axes((4.5, 3))
    axes.plot(thresholds, profile, marker="o")
    axes.set(xlabel="Severity at least", ylabel="Preference for YES", ylim=(0, 1))
    return axes


def _new_axes(inches: tuple[float, float]) -> Any:
    require_extra("plot")
    from matplotlib import pyplot

    return pyplot.subplots(figsize=inches, layout="constrained")[1]
