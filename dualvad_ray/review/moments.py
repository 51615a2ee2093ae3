"""How a request names footage: by a video of the run and seconds in it, never by a path."""

from typing import Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field

from dualvad_ray.errors import InputError
from dualvad_ray.review.state import Published
from dualvad_ray.searching.search import MAX_PHRASE
from dualvad_ray.store.excerpts import MARGIN_SECONDS, Excerpt, moment_table
from dualvad_ray.store.tables import Event

PLAYED_SECONDS = 1800  # Of a longer event, so much around its peak is played.
SPOT_SECONDS = 10  # So much is played from a place that has no event.
Seconds = Annotated[float, Field(ge=-1e9, le=1e10, allow_inf_nan=False)]


class Span(BaseModel):
    """A span of footage, in seconds from the start of its video."""

    video: str = Field(min_length=1)  # With any limit, pydantic also refuses text that is not UTF-8.
    start: Seconds
    end: Seconds

    def excerpt(self, published: Published, margin: float = 0) -> Excerpt:
        return Excerpt.of(published.files, self.video, self.start, self.end, margin)


class Moment(Span):
    """An event, a hit or any other span."""

    peak_time: Seconds
    id: str | None = Field(default=None, max_length=64)  # if it is an event
    found_by: str = Field(default="", max_length=MAX_PHRASE + 2)  # if it is a hit: what was searched for

    def played(self, published: Published) -> Excerpt:
        start = max(self.start, min(self.peak_time - PLAYED_SECONDS / 2, self.end - PLAYED_SECONDS))
        return Excerpt.of(
            published.files, self.video, start, min(self.end, start + PLAYED_SECONDS), MARGIN_SECONDS
        )

    def as_it_is_now(self, published: Published) -> pa.Table:
        """Return its event, or the span by itself if it is no event or no longer one."""
        found = published.events.filter(pc.field("id") == (self.id or ""))
        if not found and self.id and published.run.settings.ranks_peaks:
            found = published.with_verdicts(published.run.all_events(pc.field("id") == self.id))
        return found or self.by_itself(published)

    def by_itself(self, published: Published) -> pa.Table:
        self.excerpt(published)
        return published.with_verdicts(
            moment_table(published.files, [(self.video, self.start, self.end, self.peak_time)])
        )


def overlapping(events: pa.Table, moment: Event) -> pa.Table:
    """Return the events that share some of a moment's footage."""
    if moment["camera"] and moment["start_time"]:
        track, start, end = "camera", "start_time", "end_time"
    else:
        track, start, end = "video", "start", "end"
    is_during = (pc.field(start) < moment[end]) & (pc.field(end) > moment[start])
    return events.filter((pc.field(track) == moment[track]) & is_during)


def footage_at(published: Published, camera: str, when: float, reach: float) -> tuple[str, float]:
    """Return the video and the second that are nearest to a Unix time, if within `reach`."""
    if not (files := published.files.timetable.between(camera, when - reach, when + reach)):
        raise InputError(f"{camera} has no footage at that time")
    file = min(files, key=lambda file: max(file.start - when, when - file.end))
    return file.name, min(max(when - file.start, 0), max(file.span - 0.1, 0))


def spot_at(published: Published, camera: str, when: float, reach: float) -> pa.Table:
    """Return some seconds from a Unix time on. They end where the next event begins."""
    video, second = footage_at(published, camera, when, reach)

    def until(end: float) -> pa.Table:
        return Moment(video=video, start=second, end=end, peak_time=second).by_itself(published)

    spot: dict[str, Any] = until(
        Excerpt.of(published.files, video, second, second + SPOT_SECONDS).end
    ).to_pylist()[0]
    leads = (
        (start - spot["start_time"]).total_seconds()
        for start in overlapping(published.events, spot)["start_time"].to_pylist()
    )
    return until(min([spot["end"], *(second + lead for lead in leads if lead > 0)]))
