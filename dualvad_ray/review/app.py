"""The app's routes. A request names footage only by a video of the run and seconds in it, never by a path."""

import itertools
import logging
from datetime import date
from typing import Annotated, Any
from urllib.parse import urlsplit

import pyarrow.compute as pc
from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, TypeAdapter, ValidationError

from dualvad_ray.config import Settings
from dualvad_ray.config.fields import Mask
from dualvad_ray.datasets.text import typed_text
from dualvad_ray.errors import DualVadError, InputError, VideoError, first_line
from dualvad_ray.reporting.mp4 import stream_clip
from dualvad_ray.reporting.pages import frame_caption, render, zone_in_words
from dualvad_ray.review import plots
from dualvad_ray.review.listing import HITS, Filters, Page, event_page, hit_page, items_of
from dualvad_ray.review.metrics import as_metrics
from dualvad_ray.review.state import Published, Review
from dualvad_ray.scoring.asking import excerpt_frames
from dualvad_ray.searching.search import MAX_PHRASE
from dualvad_ray.serving.access import API_KEY, guard
from dualvad_ray.store.excerpts import MARGIN_SECONDS, Excerpt, moment_table
from dualvad_ray.store.watch_status import read_status
from dualvad_ray.verdicts.log import MAX_LABEL, MAX_NOTE, Remarks
from dualvad_ray.video.stills import jpeg_address, jpeg_bytes, with_region
from dualvad_ray.vlm.prompts import MAX_QUESTION

log = logging.getLogger(__name__)

PICTURE_SIDE, SEEN_SIDE = 320, 160
PLAYED_SECONDS = 300  # Of a longer event, so much around its peak is played.
Seconds = Annotated[float, Field(ge=-1e9, le=1e10, allow_inf_nan=False)]


class Moment(BaseModel):
    """An event, a hit or any other span. Its seconds count from the start of its video."""

    video: str = Field(min_length=1)  # With any limit, pydantic also refuses text that is not UTF-8.
    start: Seconds
    end: Seconds
    peak_time: Seconds
    id: str | None = Field(None, max_length=64)  # if it is an event
    peak_score: FiniteFloat | None = None  # of a hit, which belongs to its search

    def played(self, published: Published) -> Excerpt:
        start = max(self.start, min(self.peak_time - PLAYED_SECONDS / 2, self.end - PLAYED_SECONDS))
        return Excerpt.of(
            published.files, self.video, start, min(self.end, start + PLAYED_SECONDS), MARGIN_SECONDS
        )


class Shown(Moment):
    """A moment whose picture is wanted."""

    region: str = ""  # to be drawn on it, as left,top,right,bottom

    def box(self) -> tuple[float, ...]:
        try:
            return TypeAdapter(Mask).validate_python(self.region.split(",")[:4]) if self.region else ()
        except ValidationError as error:
            raise InputError("a region is left,top,right,bottom, as shares of the picture") from error


class Marking(Moment, Remarks):
    """What a person says about a moment."""

    model_config = ConfigDict(extra="forbid")


class Question(Moment):
    """What a person asks about a moment."""

    question: str


class Search(Filters):
    """A phrase to search for, or else the moment that the hits are to be like."""

    text: str = ""
    video: str = ""
    seconds: Seconds = 0


class Days(Filters):
    """Which page of timelines is wanted."""

    before: date | None = None


class Spot(Filters):
    """Where a person has clicked on a camera's timeline."""

    on_camera: str
    when: Seconds
    reach: Seconds


class Linked(BaseModel):
    """What an alert's link leads to."""

    event: str = Field(min_length=1, max_length=64)
    on: str = ""  # a camera
    at: Seconds = 0  # Unix time


def create_app(review: Review, key: bytes | None) -> FastAPI:
    app = FastAPI(openapi_url=None)
    allowed = [guard(app, key, _allowed_hosts(review.settings))]
    api, health = APIRouter(prefix="/api", dependencies=allowed), APIRouter(dependencies=allowed)
    _add_health(health, review)
    app.include_router(health)
    _add_lists(api, review)
    _add_footage(api, review)
    _add_verdicts(api, review)
    app.include_router(api)
    limits = {"label": MAX_LABEL, "note": MAX_NOTE, "question": MAX_QUESTION, "phrase": MAX_PHRASE}
    # Anyone may fetch this page, so it holds nothing of the run but whether that can be searched.
    page = render("review/app.html", limits=limits, can_search=review.settings.screens, key_variable=API_KEY)

    @app.get("/")
    def home() -> HTMLResponse:
        return HTMLResponse(page, headers={"X-Frame-Options": "DENY"})

    @app.exception_handler(DualVadError)
    @app.exception_handler(OSError)
    def refuse(request: Request, error: Exception) -> JSONResponse:
        status = 410 if isinstance(error, VideoError) else 422 if isinstance(error, InputError) else 503
        return JSONResponse({"detail": first_line(error)}, status)

    @app.exception_handler(RequestValidationError)
    def refuse_fields(request: Request, error: RequestValidationError) -> JSONResponse:
        problem = error.errors()[0]
        return JSONResponse({"detail": f"{problem['loc'][-1]!a}: {problem['msg']}"}, 422)

    return app


def _allowed_hosts(settings: Settings) -> list[str]:
    """The address that alerts link to is the user's own."""
    return [*settings.serve.allowed_hosts, *filter(None, [urlsplit(settings.watch.url or "").hostname])]


def _add_health(routes: APIRouter, review: Review) -> None:
    @routes.get("/healthz")
    def health() -> JSONResponse:
        status = read_status(review.published.run.folder)
        return JSONResponse(status.model_dump(mode="json"), 200 if status.keeps_up else 503)

    @routes.get("/metrics")
    def metrics() -> Response:
        return Response(as_metrics(read_status(review.published.run.folder)), media_type=CONTENT_TYPE_LATEST)


def _add_lists(api: APIRouter, review: Review) -> None:
    @api.get("/event")
    def event(wanted: Annotated[Linked, Query()]) -> dict[str, Any]:
        """Return the event that an alert links to or, if that has gone, the footage in its place."""
        published = review.catch_up(at_once=True)
        if found := published.events.filter(pc.field("id") == wanted.event):
            return items_of(published, found)[0]
        if not wanted.on:
            raise InputError("the run no longer has that event")
        return items_of(published, plots.moment_at(published, Filters(), wanted.on, wanted.at, 1))[0]

    @api.get("/state")
    def state() -> dict[str, Any]:
        published = review.catch_up()
        zone = zone_in_words(published.run.settings)
        return published.summary() | {"name": published.run.folder.name, "zone": zone}

    @api.get("/events")
    def events(page: Annotated[Page, Query()]) -> dict[str, Any]:
        return event_page(review.published, page)

    @api.get("/search")
    def search(wanted: Annotated[Search, Query()]) -> dict[str, Any]:
        published = review.published
        searcher, selection = published.searcher, wanted.selection(published)
        if not wanted.video:
            return hit_page(published, searcher.for_phrase(wanted.text, HITS, selection))
        piece = Excerpt.at(published.files, wanted.video, wanted.seconds).pieces[0]
        return hit_page(
            published, searcher.like(piece.row["video"], wanted.seconds - piece.start, HITS, selection)
        )

    @api.get("/timelines")
    def timelines(days: Annotated[Days, Query()]) -> dict[str, str]:
        return {"html": plots.timelines(review.published, days, days.before)}

    @api.get("/spot")
    def spot(spot: Annotated[Spot, Query()]) -> dict[str, Any]:
        published = review.published
        return items_of(published, plots.moment_at(published, spot, spot.on_camera, spot.when, spot.reach))[0]


def _add_footage(api: APIRouter, review: Review) -> None:
    @api.get("/picture")
    def picture(moment: Annotated[Shown, Query()]) -> Response:
        peak = Excerpt.at(review.published.files, moment.video, moment.peak_time)
        marked = with_region(peak.first_picture(), moment.box())
        return Response(jpeg_bytes(marked, PICTURE_SIDE), media_type="image/jpeg")

    @api.get("/curve")
    def curve(moment: Annotated[Moment, Query()]) -> dict[str, Any]:
        """The curve covers just what the clip does, so that a place on one is a place in the other."""
        excerpt, problem, notes = moment.played(review.published), None, []
        try:
            video, start, missing = excerpt.open()
            end = start + video.index.end
            notes += [f"Only a part can be played: {missing}."] if missing else []
        except VideoError as error:
            start, end, problem = excerpt.start, excerpt.end, str(error)
        drawn = plots.curve(excerpt, start, end, moment.peak_time)
        if moment.end - moment.start > PLAYED_SECONDS:
            notes.append(f"It is long, so the {PLAYED_SECONDS // 60} minutes around its peak are played.")
        return {"html": drawn, "start": start, "seconds": end - start, "problem": problem, "notes": notes}

    @api.get("/clip")
    def clip(moment: Annotated[Moment, Query()]) -> StreamingResponse:
        pieces = stream_clip(moment.played(review.published).open().video)
        return StreamingResponse(itertools.chain([next(pieces)], pieces), media_type="video/mp4")

    @api.post("/ask")
    def ask(asked: Question) -> dict[str, Any]:
        question, settings = typed_text(asked.question, "question", MAX_QUESTION), review.settings
        excerpt = Excerpt.of(review.published.files, asked.video, asked.start, asked.end, margin=1)
        video, start, missing = opened = excerpt.open()
        frames, seen = excerpt_frames(excerpt, opened, settings.allocation), []
        for seconds, image in zip(start + video.index.times[frames], video.pictures(frames), strict=True):
            when = frame_caption(excerpt.time_of_day(seconds), seconds, settings)
            seen.append((when, jpeg_address(image, SEEN_SIDE)))
        answer = review.prober().answer(video, frames, question)
        return {
            "html": render("review/answer.html", question=question, answer=answer, seen=seen, missing=missing)
        }


def _add_verdicts(api: APIRouter, review: Review) -> None:
    @api.get("/moment")
    def moment(moment: Annotated[Moment, Query()]) -> dict[str, Any]:
        """Return an event as it is now, or the span by itself if it is no event or no longer one."""
        published = review.published
        found = published.events.filter(pc.field("id") == (moment.id or ""))
        if not found and moment.id and published.run.settings.ranks_peaks:
            found = published.judged(published.run.all_events(pc.field("id") == moment.id))
        if not found:
            Excerpt.of(published.files, moment.video, moment.start, moment.end)
            span = moment.video, moment.start, moment.end, moment.peak_time
            found = published.judged(moment_table(published.files, [span], [moment.peak_score]))
        return items_of(published, found)[0]

    @api.post("/verdicts")
    def mark(marking: Marking) -> dict[str, str]:
        """The span is the one that the person saw, even if its event has grown since."""
        published = review.published
        excerpt = Excerpt.of(published.files, marking.video, marking.start, marking.end)
        labels = published.run.events.filter(pc.field("id") == (marking.id or ""))["label"].to_pylist()
        return {"change": published.verdicts.add(excerpt, marking, *labels[:1])}

    @api.delete("/verdicts/{change}")
    def undo(change: str) -> dict[str, str]:
        review.log.undo(change)
        return {}
