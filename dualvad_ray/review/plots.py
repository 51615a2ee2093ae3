"""The app's drawings, which are the report's: the curve under the player, and the timelines of the days."""

from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.cameras.layouts import zone_of
from dualvad_ray.errors import InputError
from dualvad_ray.reporting import drawing
from dualvad_ray.reporting.footage_by_camera import footage_by_camera
from dualvad_ray.reporting.pages import render
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.reporting.timelines import choose_timelines, draw_timelines
from dualvad_ray.review.listing import Filters
from dualvad_ray.review.state import Published
from dualvad_ray.store.excerpts import Excerpt, moment_table
from dualvad_ray.store.tables import IS_SCORED, time_of_day
from dualvad_ray.timeline.scores import steps_between

SPOT_SECONDS = 10  # So much is played from a place on a timeline that has no event.
DAYS, VIDEOS = 7, 100  # on one page of timelines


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


def timelines(published: Published, filters: Filters, before: date | None) -> str:
    """Draw each camera's last days before one. Videos without a camera or time follow the earliest."""
    selection, events = filters.selection(published), filters.events(published)
    days, more = _days(selection, events, before)
    has_cameras = bool(published.files.timetable.cameras)
    page = (
        render("review/days.html", days=days, more=more, settings=selection.run.settings)
        if has_cameras
        else ""
    )
    is_untimed = pc.field("camera").is_null() | pc.field("start_time").is_null()
    selection.videos = selection.videos.filter(is_untimed & IS_SCORED)
    if more or (has_cameras and not selection.videos):
        return page
    listed = events.filter(is_untimed)[: VIDEOS * 10].to_pylist()
    videos, scale = draw_timelines(selection, choose_timelines(selection, listed, VIDEOS), listed, {})
    return page + render("review/videos.html", videos=videos, scale=scale, total=len(selection.videos))


def _days(selection: Selection, events: pa.Table, before: date | None) -> tuple[list[dict[str, Any]], bool]:
    """Return the strips of the last days that have footage, and whether there are earlier ones."""
    settings, timetable = selection.run.settings, selection.files.timetable
    zone, days = zone_of(settings.cameras), list[dict[str, Any]]()
    files = timetable.files.filter(
        pc.field("camera").isin(pa.array(selection.cameras or timetable.cameras, pa.string()))
    )
    starts, spans = files["start"].to_numpy(), files["span"].to_numpy()
    since = selection.since.timestamp() if selection.since else -np.inf
    until = min(
        selection.until.timestamp() if selection.until else np.inf,
        datetime.combine(before, time(), zone).timestamp() if before else np.inf,
    )
    while (left := (starts < until) & (starts + spans > since)).any() and until > since:
        if len(days) == DAYS:
            return days, True
        day = datetime.fromtimestamp(min((starts + spans)[left].max(), until) - 1e-3, zone).date()
        start, end = (datetime.combine(day + timedelta(n), time(), zone).timestamp() for n in (0, 1))
        of_the_day = Selection(
            selection.files, selection.cameras, time_of_day(max(start, since)), time_of_day(min(end, until))
        )
        if footage := footage_by_camera(of_the_day, of_the_day.among(events), fitted=True):
            days.append(footage | {"date": day})
        until = start
    return days, False


def moment_at(published: Published, filters: Filters, camera: str, when: float, reach: float) -> pa.Table:
    """Return the camera's event nearest to a Unix time, if within `reach`, or else the footage there."""
    events = filters.events(published).filter(
        (pc.field("camera") == camera) & pc.field("start_time").is_valid()
    )
    starts, ends = (events[side].cast(pa.int64()).to_numpy() / 1000 for side in ("start_time", "end_time"))
    distances = np.maximum(starts - when, when - ends)
    if distances.min(initial=np.inf) <= reach:
        return events.slice(int(distances.argmin()), 1)
    if not (files := published.files.timetable.between(camera, when - reach, when + reach)):
        raise InputError(f"{camera} has no footage at that time")
    file = min(files, key=lambda file: max(file.start - when, when - file.end))
    seconds = float(np.clip(when - file.start, 0, max(file.span - 0.1, 0)))
    excerpt = Excerpt.of(published.files, file.name, seconds, seconds + SPOT_SECONDS)
    return published.judged(moment_table(published.files, [(file.name, excerpt.start, excerpt.end, seconds)]))
