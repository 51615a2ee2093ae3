"""The routes that list events, hits and timelines, and that find one moment."""

from datetime import datetime, timedelta
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from dualvad_ray.cameras.layouts import zone_of
from dualvad_ray.errors import InputError
from dualvad_ray.reporting.times import zone_in_words
from dualvad_ray.review import plots
from dualvad_ray.review.listing import HITS, Filters, Page, event_page, hit_page, items_of
from dualvad_ray.review.moments import Moment, Seconds, spot_at
from dualvad_ray.review.state import Published, Review
from dualvad_ray.review.tasks import Report, streamed
from dualvad_ray.store.excerpts import Excerpt

NIGHT_STARTS, NIGHT_ENDS = "18:00", "08:00"
UnixTime = Annotated[float, Field(ge=86_400, le=1e10)]


class Search(Filters):
    """A phrase to search for, or else the moment that the hits are to be like."""

    text: str = ""
    like: str = ""  # a video
    like_at: Seconds = 0


class Window(Filters):
    """The period that the lanes are to span, and their width."""

    start: UnixTime | None = None
    end: UnixTime | None = None
    pixels: int = Field(600, ge=0, le=10_000)


class Spot(Filters):
    """Where a person has clicked on a camera's lane."""

    on: str
    at: Seconds
    reach: Seconds


class Linked(BaseModel):
    """What an event's address leads to."""

    event: str = Field(min_length=1, max_length=64)
    on: str = ""  # a camera
    at: Seconds = 0  # Unix time


def add_list_routes(api: APIRouter, review: Review) -> None:
    @api.get("/state")
    def state() -> dict[str, Any]:
        run = (published := review.catch_up()).run
        today = datetime.now(zone_of(run.settings.cameras)).date()
        periods = {
            "today": {"since": f"{today}", "until": f"{today}"},
            "last-night": {
                "since": f"{today - timedelta(1)} {NIGHT_STARTS}",
                "until": f"{today} {NIGHT_ENDS}",
            },
        }
        return published.summary() | {
            "name": run.folder.name,
            "zone": zone_in_words(run.settings),
            "periods": periods,
        }

    @api.get("/events")
    def events(page: Annotated[Page, Query()]) -> dict[str, Any]:
        return event_page(review.published, page)

    @api.get("/event")
    def event(wanted: Annotated[Linked, Query()]) -> dict[str, Any]:
        """Return an event or, if that has gone, the footage in its place."""
        published = review.catch_up(at_once=True)
        if not ((found := published.events.filter(pc.field("id") == wanted.event)) or wanted.on):
            raise InputError("the run no longer has that event")
        return items_of(published, found or spot_at(published, wanted.on, wanted.at, 1))[0]

    @api.get("/moment")
    def moment(moment: Annotated[Moment, Query()]) -> dict[str, Any]:
        published = review.published
        return items_of(published, moment.as_it_is_now(published), moment.found_by)[0]

    @api.get("/spot")
    def spot(spot: Annotated[Spot, Query()]) -> dict[str, Any]:
        published = review.published
        return items_of(
            published, _event_near(published, spot) or spot_at(published, spot.on, spot.at, spot.reach)
        )[0]

    @api.get("/search")
    def search(wanted: Annotated[Search, Query()]) -> Response:
        return streamed(lambda report: _hits(review.published, wanted, report))

    @api.get("/lanes")
    def lanes(window: Annotated[Window, Query()]) -> dict[str, Any]:
        period = (window.start, window.end) if window.start and window.end else None
        return plots.lanes(review.published, window, period, window.pixels)

    @api.get("/timelines")
    def timelines(filters: Annotated[Filters, Query()]) -> dict[str, str]:
        return {"html": plots.video_timelines(review.published, filters)}


def _event_near(published: Published, spot: Spot) -> pa.Table:
    """Return the nearest of the events that the filters show, if any is within reach."""
    events = spot.events(published).filter(
        (pc.field("camera") == spot.on) & pc.field("start_time").is_valid()
    )
    starts, ends = (events[side].cast(pa.int64()).to_numpy() / 1000 for side in ("start_time", "end_time"))
    distances = np.maximum(starts - spot.at, spot.at - ends)
    return (
        events.slice(int(distances.argmin()), 1)
        if distances.min(initial=np.inf) <= spot.reach
        else events[:0]
    )


def _hits(published: Published, wanted: Search, report: Report) -> dict[str, Any]:
    searcher, selection = published.searcher, wanted.selection(published)
    if not wanted.like:
        report(words="Searching. The first time, this loads a model")
        return hit_page(
            published, searcher.for_phrase(wanted.text, HITS, selection), f"“{wanted.text.strip()}”"
        )
    piece = Excerpt.at(published.files, wanted.like, wanted.like_at).pieces[0]
    hits = searcher.like(piece.row["video"], wanted.like_at - piece.start, HITS, selection)
    return hit_page(published, hits, "a similar picture")
