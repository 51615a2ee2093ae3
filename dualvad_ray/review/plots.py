"""The app's drawings, which are the report's: the curve under the player, and the timelines."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.reporting import drawing
from dualvad_ray.reporting.footage_by_camera import Period, coverage_of, footage_by_camera, period_covered
from dualvad_ray.reporting.pages import render
from dualvad_ray.reporting.timelines import choose_timelines, draw_timelines
from dualvad_ray.reporting.times import local_time
from dualvad_ray.review.listing import Filters
from dualvad_ray.review.state import Published
from dualvad_ray.store.excerpts import Excerpt
from dualvad_ray.store.tables import scored_rows
from dualvad_ray.timeline.scores import steps_between

VIDEOS = 100  # that get a timeline
FIRST_SECONDS, SHORTEST_SECONDS, LONGEST_SECONDS = 86_400, 10, 400 * 86_400  # that the cameras' lanes span
TICK_PIXELS = 75


def curve(excerpt: Excerpt, start: float, end: float, peak: float) -> str:
    """Draw the scores from one second of an excerpt to another."""
    settings, (times, scores) = excerpt.files.run.settings, excerpt.timeline()
    shown = steps_between(times, start, end)
    times, scores = (times[shown] - start).clip(0), scores[shown]
    steps = pa.table({"frame": np.arange(len(times)), "time": times, "score": scores})
    scale, origin = drawing.Scale.of(scores.min(), scores.max(), settings), excerpt.time_of_day(start)
    if origin:
        axis = drawing.time_axis(0, end - start, origin, settings)
    else:
        axis = [(at - start, words) for at, words in drawing.time_axis(start, end, None, settings)]
    first, last, top = (np.clip([*excerpt.essential, peak], start, end) - start).tolist()
    height = scores[steps_between(times, top, top).start]
    marks = drawing.Marks(axis, [drawing.EventMark(first, last, top, height, "")])
    plot = drawing.timeline_shapes(len(times), end - start, steps, None, marks, scale)
    return render("review/curve.html", plot=plot, scale=scale)


def lanes(published: Published, filters: Filters, period: Period | None, pixels: int) -> dict[str, Any]:
    """Draw the cameras over a period. Without one, that is the filters', or the last day with footage."""
    selection = filters.selection(published)
    if not (coverage := coverage_of(selection)):
        return {"html": ""}
    start, end = period or period_covered(selection, coverage)
    if not (period or selection.since):
        start = max(start, end - FIRST_SECONDS)
    end = start + min(max(end - start, SHORTEST_SECONDS), LONGEST_SECONDS)
    ticks = max(pixels // TICK_PIXELS, 3)
    footage = footage_by_camera(selection, filters.events(published), coverage, (start, end), ticks)
    settings, first = selection.run.settings, min(own.files.min() for own in coverage.values())
    words = " to ".join(local_time(datetime.fromtimestamp(at, UTC), settings) for at in (start, end))
    whole = {"start": first, "end": max(own.files.max() for own in coverage.values())}
    html = render("review/lanes.html", footage=footage)
    return {"html": html, "start": start, "end": end, "words": words, "whole": whole}


def video_timelines(published: Published, filters: Filters) -> str:
    """Draw a timeline for each video that has no camera or no time."""
    selection, is_untimed = (
        filters.selection(published),
        pc.field("camera").is_null() | pc.field("start_time").is_null(),
    )
    selection.videos = scored_rows(selection.videos.filter(is_untimed))
    if not selection.videos and published.files.timetable.cameras:
        return ""
    listed = filters.events(published).filter(is_untimed)[: VIDEOS * 10].to_pylist()
    videos, scale = draw_timelines(selection, choose_timelines(selection, listed, VIDEOS), listed, {})
    return render("review/videos.html", videos=videos, scale=scale, total=len(selection.videos))
