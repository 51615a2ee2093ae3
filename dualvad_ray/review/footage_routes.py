"""The routes that show footage, save it, and ask the model about it."""

import itertools
import tempfile
from datetime import UTC
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Response
from fastapi.responses import FileResponse, StreamingResponse
from PIL import Image
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from starlette.background import BackgroundTask

from dualvad_ray.cameras.layouts import zone_of
from dualvad_ray.config.fields import Mask
from dualvad_ray.datasets.text import typed_text
from dualvad_ray.errors import InputError, VideoError
from dualvad_ray.reporting.clips import clip_name, tags_of, write_excerpt
from dualvad_ray.reporting.mp4 import stream_clip
from dualvad_ray.reporting.pages import render
from dualvad_ray.reporting.times import frame_caption
from dualvad_ray.review import plots
from dualvad_ray.review.moments import PLAYED_SECONDS, Moment, Seconds, Span, footage_at
from dualvad_ray.review.state import Published, Review
from dualvad_ray.review.tasks import Report, streamed
from dualvad_ray.scoring.asking import excerpt_frames
from dualvad_ray.storage import Location
from dualvad_ray.store.excerpts import Excerpt
from dualvad_ray.video.stills import jpeg_address, jpeg_bytes, with_region
from dualvad_ray.vlm.prompts import MAX_QUESTION

PICTURE_SIDE, SEEN_SIDE = 320, 160
SAVED_SECONDS = 900  # A browser holds a saved clip in memory.


class Shown(Moment):
    """A moment whose picture is wanted."""

    region: str = ""  # to be drawn on it, as left,top,right,bottom

    def box(self) -> tuple[float, ...]:
        try:
            return TypeAdapter(Mask).validate_python(self.region.split(",")[:4]) if self.region else ()
        except ValidationError as error:
            raise InputError("a region is left,top,right,bottom, as shares of the picture") from error


class Still(BaseModel):
    """One picture of a camera."""

    on: str
    at: Seconds  # Unix time
    side: int = Field(PICTURE_SIDE, ge=16, le=1920)


class Question(Moment):
    """What a person asks about a moment."""

    question: str


def add_footage_routes(api: APIRouter, review: Review) -> None:
    @api.get("/picture")
    def picture(moment: Annotated[Shown, Query()]) -> Response:
        peak = Excerpt.at(review.published.files, moment.video, moment.peak_time)
        return _as_jpeg(with_region(peak.first_picture(), moment.box()), PICTURE_SIDE)

    @api.get("/still")
    def still(wanted: Annotated[Still, Query()]) -> Response:
        published = review.published
        place = footage_at(published, wanted.on, wanted.at, 1)
        return _as_jpeg(Excerpt.at(published.files, *place).first_picture(), wanted.side)

    @api.get("/curve")
    def curve(moment: Annotated[Moment, Query()]) -> dict[str, Any]:
        return _curve(review.published, moment)

    @api.get("/clip")
    def clip(span: Annotated[Span, Query()]) -> StreamingResponse:
        """The clip begins with the frame that is shown at the span's start. A header has its second."""
        if span.end - span.start > PLAYED_SECONDS + 60:
            raise InputError(f"at most {PLAYED_SECONDS // 60} minutes are played at once")
        video, start, _ = span.excerpt(review.published).open()
        pieces = stream_clip(video)
        return StreamingResponse(
            itertools.chain([next(pieces)], pieces), media_type="video/mp4", headers={"X-Start": str(start)}
        )

    @api.get("/download")
    def download(moment: Annotated[Moment, Query()]) -> FileResponse:
        return _saved(review.published, moment)

    @api.post("/ask")
    def ask(asked: Question) -> Response:
        question = typed_text(asked.question, "question", MAX_QUESTION)
        excerpt = asked.excerpt(review.published, margin=1)
        return streamed(lambda report: _answer(review, excerpt, question, report))


def _as_jpeg(picture: Image.Image, side: int) -> Response:
    return Response(jpeg_bytes(picture, side), media_type="image/jpeg")


def _curve(published: Published, moment: Moment) -> dict[str, Any]:
    """The curve covers just what is played, so that a place on one is a place in the other."""
    excerpt, problem, notes = moment.played(published), None, []
    try:
        video, start, missing = excerpt.open()
        end = start + video.index.end
        notes += [f"Only a part can be played: {missing}."] if missing else []
    except VideoError as error:
        start, end, problem = excerpt.start, excerpt.end, str(error)
    if moment.end - moment.start > PLAYED_SECONDS:
        notes.append(f"It is long, so the {PLAYED_SECONDS // 60} minutes around its peak are played.")
    began = excerpt.time_of_day(start)
    on_the_wall = began and began.astimezone(zone_of(published.run.settings.cameras)).replace(tzinfo=UTC)
    return {
        "html": plots.curve(excerpt, start, end, moment.peak_time),
        "start": start,
        "seconds": end - start,
        "at": began and began.timestamp(),
        "clock": on_the_wall and on_the_wall.timestamp(),  # what the site's clocks showed, as if in UTC
        "problem": problem,
        "notes": notes,
    }


def _saved(published: Published, moment: Moment) -> FileResponse:
    """Headers give the clip's name, and say why a part of the span is left out."""
    if moment.end - moment.start > SAVED_SECONDS:
        raise InputError(
            f"a clip may last {SAVED_SECONDS // 60} minutes: `dualvad export --format footage` has no limit"
        )
    excerpt, folder = moment.excerpt(published), tempfile.TemporaryDirectory()
    cut = moment.model_copy(update={"start": excerpt.start, "end": excerpt.end})
    name = f"{clip_name(cut.by_itself(published).to_pylist()[0], published.run.settings)}.mp4"
    file = Location.of(folder.name) / "clip.mp4"
    missing = write_excerpt(excerpt, file, tags_of(moment.as_it_is_now(published).to_pylist()[0]))
    if excerpt.end - excerpt.start < moment.end - moment.start - 2:
        missing = missing or "the recording does not reach that far"
    headers = {"X-Name": quote(name), "X-Missing": quote(missing)}
    return FileResponse(
        file.path, headers=headers, media_type="video/mp4", background=BackgroundTask(folder.cleanup)
    )


def _answer(review: Review, excerpt: Excerpt, question: str, report: Report) -> str:
    report(words="Loading the model")
    prober, settings, seen = review.prober(), review.settings, []
    report(words="The model is looking at the frames. On a CPU, this can take a minute")
    video, start, missing = opened = excerpt.open()
    frames = excerpt_frames(excerpt, opened, settings.allocation)
    for seconds, image in zip(start + video.index.times[frames], video.pictures(frames), strict=True):
        seen.append(
            (frame_caption(excerpt.time_of_day(seconds), seconds, settings), jpeg_address(image, SEEN_SIDE))
        )
    answer = prober.answer(video, frames, question, follow=lambda so_far: report(answer=so_far))
    return render("review/answer.html", question=question, answer=answer, seen=seen, missing=missing)
