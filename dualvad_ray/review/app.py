"""The review app: its page, its routes, and who may use them."""

from urllib.parse import urlsplit

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse

from dualvad_ray.config import Settings
from dualvad_ray.errors import DualVadError, InputError, SettingsError, VideoError, first_line
from dualvad_ray.reporting.pages import render
from dualvad_ray.review.camera_routes import add_camera_routes, add_health_routes
from dualvad_ray.review.footage_routes import add_footage_routes
from dualvad_ray.review.list_routes import add_list_routes
from dualvad_ray.review.state import Review
from dualvad_ray.review.verdict_routes import add_verdict_routes
from dualvad_ray.searching.search import MAX_PHRASE
from dualvad_ray.serving.access import API_KEY, guard
from dualvad_ray.verdicts.log import MAX_LABEL, MAX_NOTE
from dualvad_ray.vlm.prompts import MAX_QUESTION


def create_app(review: Review, key: bytes | None) -> FastAPI:
    app, settings = FastAPI(openapi_url=None), review.settings
    allowed = [guard(app, key, lambda: _allowed_hosts(review.settings))]
    api, health = APIRouter(prefix="/api", dependencies=allowed), APIRouter(dependencies=allowed)
    for add_routes in (add_list_routes, add_footage_routes, add_verdict_routes, add_camera_routes):
        add_routes(api, review)
    add_health_routes(health, review)
    app.include_router(api)
    app.include_router(health)
    limits = {"label": MAX_LABEL, "note": MAX_NOTE, "question": MAX_QUESTION, "phrase": MAX_PHRASE}
    # Anyone may fetch this page, so it holds nothing of the run but which kind that is.
    page = render(
        "review/app.html",
        limits=limits,
        can_search=settings.screens,
        is_a_scan=settings.scans,
        key_variable=API_KEY,
    )

    @app.get("/")
    def home() -> HTMLResponse:
        return HTMLResponse(page, headers={"X-Frame-Options": "DENY"})

    @app.exception_handler(DualVadError)
    @app.exception_handler(OSError)
    def refuse(request: Request, error: Exception) -> JSONResponse:
        is_a_mistake = isinstance(error, InputError | SettingsError)
        status = 410 if isinstance(error, VideoError) else 422 if is_a_mistake else 503
        # A browser would keep a 410 for good, but the file may come back.
        return JSONResponse({"detail": first_line(error)}, status, {"Cache-Control": "no-store"})

    @app.exception_handler(RequestValidationError)
    def refuse_fields(request: Request, error: RequestValidationError) -> JSONResponse:
        problem = error.errors()[0]
        return JSONResponse({"detail": f"{problem['loc'][-1]!a}: {problem['msg']}"}, 422)

    return app


def _allowed_hosts(settings: Settings) -> list[str]:
    """The address that alerts link to is the user's own."""
    return [*settings.serve.allowed_hosts, *filter(None, [urlsplit(settings.watch.url or "").hostname])]
