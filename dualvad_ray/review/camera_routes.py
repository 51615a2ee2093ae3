"""The routes of the cameras screen: how each camera is, and trying other rules or masks for one."""

from datetime import UTC, datetime
from typing import Any

import yaml
from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import Field, JsonValue

from dualvad_ray.cameras.rules import names_video
from dualvad_ray.config import Settings
from dualvad_ray.config.fields import Mask
from dualvad_ray.config.loading import amended
from dualvad_ray.config.rules import MAX_RULES, Rule
from dualvad_ray.errors import InputError
from dualvad_ray.reporting.footage_by_camera import coverage_of
from dualvad_ray.reporting.pages import render
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.review.listing import Filters
from dualvad_ray.review.metrics import as_metrics
from dualvad_ray.review.state import Published, Review
from dualvad_ray.review.tasks import Report, streamed
from dualvad_ray.runs.preview import compared
from dualvad_ray.store.watch_status import CameraStatus, read_status

TRIED_SECONDS = 86_400  # Without a period, rules are tried on so much of a camera's latest footage.
# A run without rules looks for everything everywhere, and must go on with that beside its first rule.
FOR_EVERYTHING = Rule(name="incidents")


class Draft(Filters):
    """All rules as a person would have them, and the masks of the `camera`."""

    rules: list[dict[str, JsonValue]] = Field(max_length=MAX_RULES)
    masks: str = Field("", max_length=10_000)

    def settings(self, published: Published, with_masks: bool) -> Settings:
        masks = {"cameras.masks": {_key_of(self.camera, published): self.masks or ()}} if with_masks else {}
        return amended(published.run.settings, (), {"rules": self.rules} | masks)


def add_health_routes(routes: APIRouter, review: Review) -> None:
    @routes.get("/healthz")
    def health() -> JSONResponse:
        status = read_status(review.published.run.folder)
        return JSONResponse(status.model_dump(mode="json"), 200 if status.keeps_up else 503)

    @routes.get("/metrics")
    def metrics() -> Response:
        return Response(as_metrics(read_status(review.published.run.folder)), media_type=CONTENT_TYPE_LATEST)


def add_camera_routes(api: APIRouter, review: Review) -> None:
    @api.get("/cameras")
    def cameras() -> dict[str, Any]:
        published = review.published
        settings, status = published.run.settings, read_status(published.run.folder)
        reported = {each.camera: each for each in status.cameras}
        coverage, listed = coverage_of(Selection.of(published.files)), []
        for camera in sorted({*coverage, *reported}):
            own = coverage.get(camera)
            is_unchecked = own is not None and own.unchecked.max(initial=0) >= own.files.max() - 1
            listed.append(
                _camera(
                    published, reported.get(camera, CameraStatus(camera=camera)), status.running, is_unchecked
                )
            )
        return {
            "watch": render("review/watch.html", status=status, settings=settings),
            "cameras": listed,
            "rules": list(map(_as_written, settings.rules or [FOR_EVERYTHING])),
            "threshold": settings.events.threshold,
        }

    @api.post("/lines")
    def lines(draft: Draft) -> dict[str, str]:
        """Return what the site's file needs, in the place of its rules and beside its other masks."""
        now, wanted = review.published.run.settings, draft.settings(review.published, with_masks=True)
        parts: dict[str, Any] = {}
        key = _key_of(draft.camera, review.published)
        if (masks := wanted.cameras.masks[key]) != now.cameras.masks.get(key, ()):
            parts["cameras"] = {"masks": {key: _shapes_in_words(masks) or None}}
        if wanted.rules != (now.rules or (FOR_EVERYTHING,)):
            parts["rules"] = list(map(_as_written, wanted.rules))
        written = yaml.safe_dump(parts, sort_keys=False, allow_unicode=True, width=1000)
        return {"lines": written if parts else ""}

    @api.post("/preview")
    def preview(draft: Draft) -> Response:
        return streamed(lambda report: _tried(review.published, draft, report))


def _camera(
    published: Published, status: CameraStatus, is_watched: bool, is_unchecked: bool
) -> dict[str, Any]:
    settings, camera, timetable = published.run.settings, status.camera, published.files.timetable
    last = float(timetable.times(camera)[1].max(initial=0))
    uri = timetable.between(camera, last, last)[0].uri if last else ""
    rules = settings.rules or [FOR_EVERYTHING]
    own = [
        r.name
        for r in rules
        if not r.cameras or any(names_video(key, settings, camera, uri) for key in r.cameras)
    ]
    about = {"status": status, "is_watched": is_watched, "is_unchecked": is_unchecked, "rules": own}
    scanned = datetime.fromtimestamp(last, UTC) if last else None
    key = _key_of(camera, published)
    return {
        "camera": camera,
        "key": key,
        "at": last,
        "rules": own,
        "masks": _shapes_in_words(settings.cameras.masks.get(key, ())),
        "html": render("review/camera.html", **about, scanned=scanned, settings=settings),
    }


def _key_of(camera: str, published: Published) -> str:
    """Return what the site's file must call a camera, whose name may fit one at another site too."""
    return published.run.tables.cameras.key_for(camera, published.run.settings.cameras.masks)


def _tried(published: Published, draft: Draft, report: Report) -> str:
    if not (published.run.settings.scans and published.run.settings.raises_alarms):
        raise InputError("rules need a scan with an alarm level")
    report(words="Reading what is stored")
    selection = Selection.of(published.files, [draft.camera], draft.since or None, draft.until or None)
    if not (selection.since or selection.until):
        last = published.files.timetable.times(draft.camera)[1].max(initial=TRIED_SECONDS)
        selection.since = datetime.fromtimestamp(last - TRIED_SECONDS, UTC)
    settings = draft.settings(published, with_masks=False)
    return render(
        "review/preview.html", preview=compared(selection, settings), selection=selection, settings=settings
    )


def _as_written(rule: Rule) -> dict[str, Any]:
    written = rule.model_dump(mode="json", exclude_defaults=True)
    in_words = {"zone": _shapes_in_words(rule.zone), "hours": "; ".join(rule.hours)}
    return written | {field: words for field, words in in_words.items() if words}


def _shapes_in_words(shapes: tuple[Mask, ...]) -> str:
    return "; ".join(",".join(f"{share:g}" for share in shape) for shape in shapes)
