"""The app's lists: a page of events, or the hits of a search."""

from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field

from dualvad_ray.config import Settings
from dualvad_ray.reporting.pages import render
from dualvad_ray.reporting.selection import Selection, Verdict
from dualvad_ray.reporting.times import frame_caption
from dualvad_ray.review.moments import overlapping
from dualvad_ray.review.state import Published
from dualvad_ray.scan.naming import short_reason
from dualvad_ray.searching.search import Hit
from dualvad_ray.store.excerpts import moment_table
from dualvad_ray.store.tables import Event

PAGE, MOST_LISTED, HITS = 40, 2000, 30
HIT_SECONDS = 2  # A hit reaches at most this far to either side of its best frame.
KEPT = (
    *("id", "key", "video", "camera", "start", "end", "peak_time", "peak_score", "region"),
    *("verdict", "shown_label", "note", "found_by"),
)
Item = dict[str, Any]


class Filters(BaseModel):
    """What the page's filters are set to. Empty text leaves one off."""

    camera: str = ""
    since: str = ""
    until: str = ""
    label: str = ""
    verdict: Verdict | Literal[""] = ""

    def selection(self, published: Published) -> Selection:
        cameras, period = [self.camera] if self.camera else [], (self.since or None, self.until or None)
        return Selection.of(published.files, cameras, *period, self.verdict or None)

    def events(self, published: Published) -> pa.Table:
        selection = self.selection(published)
        are_peaks = published.run.settings.ranks_peaks
        events = selection.among(
            published.listed(selection.events_as_found()) if are_peaks else published.events
        )
        return events.filter(pc.field("shown_label") == self.label) if self.label else events


class Page(Filters):
    """Which events are wanted. They follow the last one listed, so that none is missed when others go."""

    order: Literal["score", "newest", "oldest"] = "score"
    after_key: float | None = None
    after_id: str = ""
    count: int = Field(PAGE, ge=1, le=MOST_LISTED)


def event_page(published: Published, page: Page) -> dict[str, Any]:
    events = page.events(published)
    times = pc.coalesce(events["start_time"].cast(pa.int64()), 0).cast(pa.float64())
    key = {"score": pc.negate(events["peak_score"]), "newest": pc.negate(times), "oldest": times}[page.order]
    later = events.append_column("key", key)
    if page.after_key is not None:
        ties = (pc.field("key") == page.after_key) & (pc.field("id") > page.after_id)
        later = later.filter((pc.field("key") > page.after_key) | ties)
    first = (
        pc.select_k_unstable(later, page.count, [("key", "ascending"), ("id", "ascending")]) if later else []
    )
    chosen = later.take(pa.array(first, pa.int64()))
    return {"items": items_of(published, chosen), "total": len(events), "more": len(later) > page.count}


def hit_page(published: Published, hits: list[Hit], found_by: str) -> dict[str, Any]:
    spans = [
        (
            h["video"],
            max(h["start"], h["time"] - HIT_SECONDS),
            min(h["end"], h["time"] + HIT_SECONDS),
            h["time"],
        )
        for h in hits
    ]
    moments = moment_table(published.files, spans, [hit["score"] for hit in hits])
    regions = pa.array([hit["region"] for hit in hits], moments["region"].type)
    moments = moments.set_column(moments.column_names.index("region"), "region", regions)
    return {
        "items": items_of(published, published.with_verdicts(moments), found_by),
        "total": len(hits),
        "more": False,
    }


def items_of(published: Published, moments: pa.Table, found_by: str = "") -> list[Item]:
    """Return each moment as the page keeps it, with its row of the list and its heading as HTML."""
    items, settings = [], published.run.settings
    for moment in moments.to_pylist():
        during = [] if moment["id"] else overlapping(published.events, moment)["shown_label"].to_pylist()
        moment |= {
            "found_by": found_by,
            "during": next(filter(None, during), None),
            "why": short_reason(moment["reason"]),
        }
        start = moment["start_time"]
        items.append(
            {name: moment.get(name) for name in KEPT}
            | {
                part: render(f"review/{part}.html", moment=moment, settings=settings)
                for part in ("row", "heading")
            }
            | {"at": start and start.timestamp(), "name": _name_of(moment, settings)}
        )
    return items


def _name_of(moment: Event, settings: Settings) -> str:
    """Return the words for it in a message."""
    when = frame_caption(moment["start_time"], max(moment["start"], 0), settings)
    return f"{moment['shown_label'] or 'the moment'} on {moment['camera'] or moment['video']} at {when}"
