"""Once a day, one message of what happened, what is left to review, and what was out."""

import math
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image, ImageDraw, ImageOps

from dualvad_ray.cameras.periods import period_of
from dualvad_ray.config import Settings
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.reporting.times import iso_time, local_time
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.store.tables import DISMISSED, Event
from dualvad_ray.verdicts.log import FALSE_ALARM
from dualvad_ray.watching.alert import DIGEST, Alert
from dualvad_ray.watching.alert_queue import AlertQueue
from dualvad_ray.watching.event_messages import as_text, event_fields, in_words, peak_picture
from dualvad_ray.watching.state import Outage
from dualvad_ray.wording import counted

LISTED_EVENTS, LISTED_OUTAGES, MOST_FIELDS = 12, 8, 200
TILE, COLUMNS = (400, 225), 3
DAY_SECONDS = 86_400
WAITING_SECONDS = 900  # for the scan to catch up


class Digest:
    """Sends the daily digest. One that fell due while `watch` was down is sent when that has caught up."""

    def __init__(
        self, alerts: AlertQueue, settings: Settings, url: str | None, problem: Callable[[], str]
    ) -> None:
        """`problem` says why the scan does not keep up, if it does not."""
        self.alerts, self.state, self.settings, self.url, self.problem = (
            alerts,
            alerts.state,
            settings,
            url,
            problem,
        )
        self.state.last_digest = (self.state.last_digest or time.time()) if settings.watch.digest else None
        self._started = time.time()

    def send_if_due(self) -> None:
        now = datetime.fromtimestamp(time.time(), UTC)
        due, _ = period_of(self.settings.watch.digest, None, self.settings.cameras, now)
        # A time that the clocks skip lies in the future for a while.
        if not (
            due and self.state.last_digest and self.state.last_digest < due.timestamp() <= now.timestamp()
        ):
            return
        if self.problem() and now.timestamp() - max(due.timestamp(), self._started) < WAITING_SECONDS:
            return
        # It covers a whole day, but makes no claim about the time before the first start.
        earliest = max(now.timestamp() - DAY_SECONDS, min(self.state.first_starts.values()))
        alert = self._alert(min(self.state.last_digest, earliest), now)
        with self.alerts.lock:
            self.alerts.add(alert)
            self.state.last_digest = now.timestamp()
            self.alerts.save()

    def _events_since(self, since: datetime, files: RunFiles) -> list[Event]:
        """Return them highest first. One that came late, or has no time of day, counts by its alert."""
        ids = [
            each.fields["id"]
            for each in list(self.state.alerted)
            if each.fields and each.grown_at > since.timestamp()
        ]
        is_alerted = pc.field("id").isin(pa.array(ids, pa.string()))
        found = Selection.of(files).events.filter(is_alerted | (pc.field("end_time") > since)).to_pylist()
        return [e for e in found if e["verdict"] != FALSE_ALARM and e["judgement"] != DISMISSED]

    def _alert(self, start: float, until: datetime) -> Alert:
        files, since = RunFiles(Run(self.alerts.run)), datetime.fromtimestamp(start, UTC)
        unreviewed = Selection.of(files, verdict="none").events.filter(
            pc.field("judgement").is_null() | (pc.field("judgement") != DISMISSED)
        )
        events = self._events_since(since, files)
        listed = sorted(events[:LISTED_EVENTS], key=lambda event: event["start_time"] or until)
        with self.alerts.lock:
            outages = [
                *(o for o in self.state.past_outages if (o.until or 0) > start),
                *self.state.outages.values(),
            ]
        amount = counted(len(events), "event") if events else "No events"
        lines = [
            *(
                [f"Some footage has not been scanned yet, since {problem}."]
                if (problem := self.problem())
                else []
            ),
            f"{amount} since {local_time(since, self.settings)}."
            + " The highest are:" * (len(events) > len(listed)),
            *(f"{number}. {in_words(event, self.settings)}" for number, event in enumerate(listed, 1)),
            f"{counted(len(unreviewed), 'event')} left to review."
            if unreviewed
            else "Nothing is left to review.",
            *([self._in_words(outage) for outage in outages[-LISTED_OUTAGES:]] or ["No camera was out."]),
            *[f"There were {len(outages) - LISTED_OUTAGES} earlier outages too."]
            * (len(outages) > LISTED_OUTAGES),
        ]
        fields = {
            "type": DIGEST,
            "start_time": iso_time(since, self.settings),
            "end_time": iso_time(until, self.settings),
            "event_count": len(events),
            "events": [event_fields(event, self.settings, self.url) for event in events[:MOST_FIELDS]],
            "unreviewed": len(unreviewed),
            "outages": [self._as_fields(outage) for outage in outages],
            "link": self.url and f"{self.url.rstrip('/')}/#verdict=none",
        }
        title = f"Digest: {counted(len(events), 'event')}, {counted(len(outages), 'outage')}"
        return Alert(title, "\n".join(lines), fields, _contact_sheet(files, listed))

    def _in_words(self, outage: Outage) -> str:
        since, until = (
            at and local_time(datetime.fromtimestamp(at, UTC), self.settings)
            for at in (outage.since, outage.until)
        )
        when = (
            f"was out from {since} to {until}"
            if until
            else f"has been out since {since}"
            if since
            else "is out"
        )
        return f"{outage.subject} {when}{': ' if outage.reason else ''}{outage.reason}."

    def _as_fields(self, outage: Outage) -> dict[str, object]:
        times = {"start_time": outage.since, "end_time": outage.until}
        return outage.model_dump(exclude={"since", "until"}) | {
            name: at and iso_time(datetime.fromtimestamp(at, UTC), self.settings)
            for name, at in times.items()
        }


def _contact_sheet(files: RunFiles, events: Sequence[Event]) -> str:
    """Most services take one picture, so the events' are laid side by side, numbered as in the text."""
    if not events:
        return ""
    columns = min(len(events), COLUMNS)
    sheet = Image.new("RGB", (columns * TILE[0], math.ceil(len(events) / columns) * TILE[1]))
    for at, event in enumerate(events):
        picture = peak_picture(files, event)
        tile = ImageOps.pad(picture, TILE) if picture else Image.new("RGB", TILE)
        ImageDraw.Draw(tile).text(
            (8, 4), str(at + 1), "white", font_size=28, stroke_width=3, stroke_fill="black"
        )
        sheet.paste(tile, (at % columns * TILE[0], at // columns * TILE[1]))
    return as_text(sheet, max(sheet.size))
