"""The routes that give verdicts, take them back, and learn from them."""

import re
import threading
from typing import Any, Literal

import pyarrow.compute as pc
from fastapi import APIRouter, HTTPException, Response
from pydantic import ConfigDict, Field

from dualvad_ray.reporting.pages import render
from dualvad_ray.review.learning import events_that_would_go, learn_from_verdicts
from dualvad_ray.review.moments import Moment, overlapping
from dualvad_ray.review.state import Published, Review
from dualvad_ray.review.tasks import Report, streamed
from dualvad_ray.verdicts.log import Remarks

TOKEN = r"^[0-9a-f]{32}$"


class Marking(Moment, Remarks):
    """What a person says about a moment. Its span is the one that they saw, even if its event has grown."""

    model_config = ConfigDict(extra="forbid")

    token: str | None = Field(None, pattern=TOKEN)  # A change that is sent again has the same.
    seen: Literal["real", "false_alarm", ""] | None = None  # the verdict that the page showed


def add_verdict_routes(api: APIRouter, review: Review) -> None:
    by_token, marking_one = dict[str | None, str](), threading.Lock()

    @api.post("/verdicts")
    def mark(marking: Marking) -> dict[str, str]:
        with marking_one:
            if not marking.token or marking.token not in by_token:
                review.log.refresh()
                by_token[marking.token] = _store(review.published, marking)
            return {"change": by_token[marking.token]}

    @api.delete("/verdicts/{change}")
    def undo(change: str) -> dict[str, str]:
        """A page that has got no reply names its change by the token, whether or not that has arrived."""
        with marking_one:
            if name := by_token.get(change) if re.match(TOKEN, change) else change:
                review.log.undo(name)
        return {}

    @api.get("/lesson")
    def lesson() -> Response:
        def what_would_go(report: Report) -> str:
            report(words="Learning from the verdicts")
            published = review.catch_up(at_once=True)
            return render(
                "review/lesson.html",
                removed=events_that_would_go(published.files),
                settings=published.run.settings,
            )

        return streamed(what_would_go)

    @api.post("/learn")
    def learn() -> dict[str, Any]:
        return learn_from_verdicts(review.published.run)


def _store(published: Published, marking: Marking) -> str:
    now = marking.as_it_is_now(published)
    if marking.seen is not None and (now["verdict"][0].as_py() or "") not in (marking.seen, marking.verdict):
        raise HTTPException(409, "someone else has just changed its verdict")
    others = overlapping(published.events, marking.by_itself(published).to_pylist()[0])
    return published.verdicts.add(
        marking.excerpt(published), marking, now, others.filter(pc.field("id") != (marking.id or ""))
    )
