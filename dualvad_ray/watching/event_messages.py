"""Put an event into the words, the fields and the picture of an alert."""

import base64
from typing import Any
from urllib.parse import urlencode

from PIL import Image

from dualvad_ray.config import Settings
from dualvad_ray.errors import DualVadError
from dualvad_ray.reporting.times import clock, iso_time, local_time
from dualvad_ray.store.excerpts import Excerpt
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.store.tables import TAMPERING, Event
from dualvad_ray.video.stills import jpeg_bytes, with_region
from dualvad_ray.watching.alert import EVENT, Alert

PICTURE_SIDE = 960


def event_alert(files: RunFiles, event: Event, settings: Settings, url: str | None) -> Alert:
    body = in_words(event, settings)
    body += (
        f". {event['reason']}"
        if event["kind"] == TAMPERING
        else f", with a score of {event['peak_score']:.2f}."
    )
    title, picture = f"{event['camera'] or event['video']}: {event['label']}", peak_picture(files, event)
    return Alert(title, body, event_fields(event, settings, url), as_text(picture) if picture else "")


def in_words(event: Event, settings: Settings) -> str:
    start = event["start_time"]
    when = local_time(start, settings) if start else f"{clock(event['start'])} into the video"
    return f"{event['label']} on {event['camera'] or event['video']} at {when}"


def event_fields(event: Event, settings: Settings, url: str | None) -> dict[str, Any]:
    times = {side: event[side] and iso_time(event[side], settings) for side in ("start_time", "end_time")}
    return {
        "type": EVENT,
        **event,
        **times,
        "score": round(event["peak_score"], 3),
        "link": url and link_to(event, url),
    }


def link_to(event: Event, url: str) -> str:
    """The camera and the time lead to the footage even if the event has gone by then."""
    address = {"event": event["id"]}
    if event["camera"] and event["start_time"]:
        address |= {"on": event["camera"], "at": round(event["start_time"].timestamp(), 1)}
    return f"{url.rstrip('/')}/#{urlencode(address)}"


def peak_picture(files: RunFiles, event: Event) -> Image.Image | None:
    """Return the peak frame with its region. An alert matters more than its picture, so this may be None."""
    try:
        return with_region(
            Excerpt.at(files, event["video"], event["peak_time"]).first_picture(), event["region"]
        )
    except (DualVadError, OSError):
        return None


def as_text(picture: Image.Image, side: int = PICTURE_SIDE) -> str:
    return base64.b64encode(jpeg_bytes(picture, side)).decode()
