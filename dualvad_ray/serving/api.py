"""The routes. They check and queue requests, and leave the model to whoever `call` reaches."""

import contextlib
import json
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.responses import HTMLResponse, JSONResponse, StreamingResponse
from starlette.requests import ClientDisconnect

from dualvad_ray import __version__
from dualvad_ray.config import Settings
from dualvad_ray.errors import DualVadError, SettingsError, StoppedError
from dualvad_ray.scoring.asking import span_frames
from dualvad_ray.serving.access import guard
from dualvad_ray.serving.progress import Unavailable, in_a_thread
from dualvad_ray.serving.replies import AskReply, ClipReply, Problem, Progress, VideoReply
from dualvad_ray.serving.upload_page import result_card, upload_page
from dualvad_ray.serving.uploads import (
    MAX_CLIP_FRAMES,
    decode_frames,
    index_upload,
    parse_question,
    parse_seconds,
    parse_times,
    read_form,
    take_video,
)

log = logging.getLogger(__name__)

RETRY_SECONDS = 5
FILE, SECONDS = {"type": "string", "format": "binary"}, {"type": "number"}
WithProgress = Annotated[bool, Query(description="Answer in lines of JSON: progress, and last the result.")]
WithHtml = Annotated[bool, Query(include_in_schema=False)]  # for the upload page
Updates = AsyncGenerator[Progress | dict[str, Any], None]


def create_api(
    call: Callable[..., Updates], settings: Settings, identities: dict[str, str], key: bytes | None
) -> FastAPI:
    """`call(name, *arguments)` runs that method of `Service`, and yields its progress and then its result."""
    limits, waiting = settings.serve, 0
    api = FastAPI(title="dualvad", version=__version__, redoc_url=None)

    async def place_in_queue() -> AsyncIterator[None]:
        """Hold a place from before the request's body is read until its reply has been sent."""
        nonlocal waiting
        if waiting >= limits.max_queue:
            raise Unavailable(f"the queue is full with {limits.max_queue} requests")
        waiting += 1
        try:
            yield
        finally:
            waiting -= 1

    problems: dict[int | str, dict[str, Any]] = {
        code: {"model": Problem} for code in (401, 403, 408, 413, 422, 503)
    }
    v1 = APIRouter(
        prefix="/v1", dependencies=[guard(api, key, lambda: limits.allowed_hosts)], responses=problems
    )

    queued = [Depends(place_in_queue)]

    @v1.post("/score", response_model=VideoReply, dependencies=queued, openapi_extra=_form(video=FILE))
    async def score(request: Request, progress: WithProgress = False, html: WithHtml = False) -> Any:
        """Score a video: its highest score, its timeline and its events."""
        form = await read_form(request, limits, partial(index_upload, settings))
        data = take_video(form)
        updates = call("video", data, await in_a_thread(partial(index_upload, settings, data)))
        ignored = sorted(form)

        def last_line(result: dict[str, Any]) -> dict[str, Any]:
            reply = VideoReply(**result, ignored_fields=ignored)
            return {"html": result_card(reply, settings)} if html else {"result": reply.model_dump()}

        if not progress:
            return VideoReply(**await _result(updates), ignored_fields=ignored)
        unbuffered = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}  # The second is for nginx.
        return StreamingResponse(_lines(updates, last_line), 200, unbuffered, "application/x-ndjson")

    @v1.post(
        "/clip",
        response_model=ClipReply,
        dependencies=queued,
        openapi_extra=_form(
            frames={"type": "array", "items": FILE}, times={"type": "string", "example": "0,1,2"}
        ),
    )
    async def clip(request: Request) -> Any:
        """Score one clip, given as pictures in order, and return its severity profile."""
        form = await read_form(request, limits)
        frames = await in_a_thread(partial(decode_frames, form.pop("frames", []), limits))
        times = parse_times(form.pop("times", []), len(frames))
        return ClipReply(**await _result(call("clip", frames, times)), ignored_fields=sorted(form))

    @v1.post(
        "/ask",
        response_model=AskReply,
        dependencies=queued,
        openapi_extra=_form(required=2, video=FILE, question={"type": "string"}, start=SECONDS, end=SECONDS),
    )
    async def ask(request: Request) -> Any:
        """Answer a question about a video, or about its seconds from `start` to `end`."""
        form = await read_form(request, limits, partial(index_upload, settings))
        data, question = take_video(form), parse_question(form.pop("question", []))
        start, end = (parse_seconds(form.pop(name, []), name) for name in ("start", "end"))
        index = await in_a_thread(partial(index_upload, settings, data))
        span_frames(index, start, end)  # It refuses a wrong span before the model is waited for.
        answer = await _result(call("ask", data, index, question, start, end))
        return AskReply(**answer, ignored_fields=sorted(form))

    @v1.get("/model")
    async def model() -> dict[str, Any]:
        """The model, the settings that shape its scores, and the limits."""
        private = {"base_url", "key_check", "fields"}  # They may name an inner host, or hold a key.
        shown = settings.model_dump(
            mode="json",
            include={"model", "prompt", "probe", "clips", "timeline", "events", "screen"},
            exclude={"model": private},
        )
        return shown | {
            "identities": identities,
            "limits": limits.model_dump() | {"max_clip_frames": MAX_CLIP_FRAMES},
        }

    api.include_router(v1)
    page = upload_page(settings, needs_key=key is not None)

    @api.get("/healthz")
    async def health() -> dict[str, Any]:
        """Answers without the model, so that it neither waits for a replica nor wakes one."""
        return {"status": "ok", "queued": waiting}

    @api.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(page)

    @api.exception_handler(DualVadError)
    @api.exception_handler(ClientDisconnect)
    async def refuse(request: Request, error: Exception) -> JSONResponse:
        status, detail = _problem(error)
        retry = {"Retry-After": str(RETRY_SECONDS)} if status == 503 else None
        return JSONResponse({"detail": detail}, status, retry)

    return api


def _problem(error: Exception) -> tuple[int, str]:
    """Return the status and the words with which an error is answered."""
    if isinstance(error, StoppedError | SettingsError):  # Its words are for whoever runs the server.
        log.warning("A request failed: %s", error)
        return 503, "the model cannot answer for now: try again"
    return (503, f"{error}: try again") if isinstance(error, Unavailable) else (422, str(error))


async def _result(updates: Updates) -> dict[str, Any]:
    (result,) = [update async for update in updates if not isinstance(update, Progress)]
    return result


async def _lines(
    updates: Updates, last_line: Callable[[dict[str, Any]], dict[str, Any]]
) -> AsyncIterator[str]:
    """Yield each update as a line of JSON. The status has been sent by now, so an error is a line too."""
    try:
        async with contextlib.aclosing(updates):
            async for update in updates:
                line = (
                    {"progress": update.model_dump()} if isinstance(update, Progress) else last_line(update)
                )
                yield json.dumps(line) + "\n"
    except DualVadError as error:
        status, detail = _problem(error)
        yield json.dumps({"status": status, "detail": detail}) + "\n"


def _form(required: int = 1, **fields: dict[str, Any]) -> dict[str, Any]:
    """Describe a form that the route reads for itself. So many of the first fields are required."""
    schema = {"type": "object", "properties": fields, "required": list(fields)[:required]}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}
