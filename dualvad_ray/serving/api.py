"""The routes. They check and queue requests, and leave the model to whoever `call` reaches."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.requests import ClientDisconnect

from dualvad_ray import __version__
from dualvad_ray.config import Settings
from dualvad_ray.errors import DualVadError, InputError
from dualvad_ray.reporting.pages import render
from dualvad_ray.serving.access import check_access
from dualvad_ray.serving.replies import ClipReply, Problem, VideoReply
from dualvad_ray.serving.uploads import MAX_CLIP_FRAMES, decode_frames, index_upload, parse_times, read_form

RETRY_SECONDS = 5
FILE = {"type": "string", "format": "binary"}
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class Unavailable(DualVadError):
    """The same request may succeed later."""


def create_api(
    call: Callable[..., Awaitable[Any]], settings: Settings, identities: dict[str, str], key: bytes | None
) -> FastAPI:
    """`call(name, *arguments)` runs that method of `Service`."""
    limits, waiting = settings.serve, 0

    async def allowed(request: Request, bearer: Bearer) -> None:
        check_access(request, bearer.credentials if bearer else None, key)

    @contextlib.contextmanager
    def place_in_queue() -> Iterator[None]:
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
    v1 = APIRouter(prefix="/v1", dependencies=[Depends(allowed)], responses=problems)

    @v1.post("/score", response_model=VideoReply, openapi_extra=_form(video=FILE))
    async def score(request: Request) -> Any:
        """Score a video: its highest score, its timeline and its events."""
        with place_in_queue():
            form = await read_form(request, limits, lambda start: index_upload(start, settings))
            if len(form["video"]) != 1:
                raise InputError("send one file, in a field named video")
            data = bytes(form.pop("video")[0])
            return await call("video", data, await asyncio.to_thread(index_upload, data, settings))

    @v1.post(
        "/clip",
        response_model=ClipReply,
        openapi_extra=_form(
            frames={"type": "array", "items": FILE}, times={"type": "string", "example": "0,1,2"}
        ),
    )
    async def clip(request: Request) -> Any:
        """Score one clip, given as pictures in order, and return its severity profile."""
        with place_in_queue():
            form = await read_form(request, limits)
            frames = await asyncio.to_thread(decode_frames, form["frames"], limits)
            return await call("clip", frames, parse_times(form["times"], len(frames)))

    @v1.get("/model")
    async def model() -> dict[str, Any]:
        """The model, the settings that shape its scores, and the limits."""
        shown = settings.model_dump(
            mode="json", include={"model", "prompt", "probe", "clips", "timeline", "events", "screen"}
        )
        return shown | {
            "identities": identities,
            "limits": limits.model_dump() | {"max_clip_frames": MAX_CLIP_FRAMES},
        }

    api = FastAPI(title="dualvad", version=__version__, redoc_url=None)
    api.include_router(v1)
    page = render("upload.html", limits=limits, needs_key=key is not None)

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
        if isinstance(error, Unavailable):
            return JSONResponse({"detail": f"{error}: try again"}, 503, {"Retry-After": str(RETRY_SECONDS)})
        return JSONResponse({"detail": str(error)}, 422)

    return api


def _form(**fields: dict[str, Any]) -> dict[str, Any]:
    """Describe a form that the route reads for itself. The first field is required."""
    schema = {"type": "object", "properties": fields, "required": list(fields)[:1]}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}
