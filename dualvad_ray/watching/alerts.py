"""Decide what is an alert: each incident once, and each camera that falls silent."""

import base64
import logging
import time
from collections.abc import Iterable, Mapping
from datetime import timedelta

import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.config import Settings
from dualvad_ray.errors import DualVadError
from dualvad_ray.reporting.pages import clock, iso_time, local_time
from dualvad_ray.storage import Location
from dualvad_ray.store.excerpts import Excerpt
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.store.tables import Event, time_of_day
from dualvad_ray.video.stills import jpeg_bytes, with_region
from dualvad_ray.watching.outbox import Alert, Outbox
from dualvad_ray.watching.state import Alerted, WatchState

log = logging.getLogger(__name__)

SAME_INCIDENT_SECONDS = 10.0  # An event so soon after one with its label belongs to that incident.
REMEMBERED_SECONDS = 25 * 3600  # Even a recorder that writes one file a day may go on with an incident.
PICTURE_SIDE = 960
THE_SCAN = ""  # among the silent cameras


class Alerts:
    """Raises alerts so that a job may die at any moment: a draft, then the memory of it, then its release."""

    def __init__(self, run: Location, settings: Settings, state: WatchState, outbox: Outbox) -> None:
        self.run, self.settings, self.state, self.outbox = run, settings, state, outbox
        self._number, self._started = 0, time.time()
        self._release()

    def of_events(self, files: RunFiles, live: pa.Table) -> None:
        """Raise an alert for each new incident. `live` has the catalog's rows of the live videos."""
        now, is_news = time.time(), False
        for event in _reaching_into(files.run.events, live):
            seen = _incident_of(event, now)
            if incident := next((each for each in self.state.alerted if _is_the_same(each, seen)), None):
                incident.start, incident.end = min(incident.start, seen.start), max(incident.end, seen.end)
                incident.last_seen = now
            else:
                seen.alert, is_news = self._prepare(self._event_alert(files, event)), True
                self.state.alerted.append(seen)
        self.state.alerted = [
            each for each in self.state.alerted if now - each.last_seen < REMEMBERED_SECONDS
        ]
        if is_news:
            self._release()

    def of_silence(self, last_heard: Mapping[str, float]) -> None:
        """Raise an alert for each camera that has been silent too long while this job has listened."""
        since = self._started
        limit, silent, is_news = self.settings.watch.silence_seconds, self.state.silent, False
        for camera, heard in last_heard.items():
            quiet = time.time() - max(heard, since)
            if camera in silent and heard > since and quiet < (limit or 0):
                log.info("Footage arrives from %s again.", camera)
                del silent[camera]
                is_news = True
            elif limit and camera not in silent and quiet >= limit:
                silent[camera], is_news = self._prepare(self._silence_alert(camera, max(heard, since))), True
        if is_news:
            self._release()

    def of_a_stop(self, reason: str | None, since: float = 0) -> None:
        """Raise one alert when the scan has stood still as long as a camera may be silent. None: it runs."""
        limit = self.settings.watch.silence_seconds
        if reason is None:
            self.state.silent.pop(THE_SCAN, None)
        elif limit and THE_SCAN not in self.state.silent and time.time() - since >= limit:
            body = f"No footage is being scanned: {reason}"
            self.state.silent[THE_SCAN] = self._prepare(
                Alert("The scan has stopped", body, {"type": "stop", "reason": reason})
            )
            self._release()

    def _prepare(self, alert: Alert) -> str:
        self._number = max(time.time_ns(), self._number + 1)
        self.outbox.prepare(name := f"{self._number:016x}", alert)
        return name

    def _release(self) -> None:
        self.state.write(self.run)
        self.outbox.release(self.state.has_noted)

    def _event_alert(self, files: RunFiles, event: Event) -> Alert:
        where, score = event["camera"] or event["video"], event["peak_score"]
        when = (
            local_time(event["start_time"], self.settings)
            if event["start_time"]
            else f"{clock(event['start'])} into the video"
        )
        times = {
            side: event[side] and iso_time(event[side], self.settings) for side in ("start_time", "end_time")
        }
        fields = {"type": "event", **event, **times, "score": round(score, 3)}
        try:
            peak = Excerpt.at(files, event["video"], event["peak_time"])
            marked = with_region(peak.first_picture(), event["region"])
            picture = base64.b64encode(jpeg_bytes(marked, PICTURE_SIDE)).decode()
        except (DualVadError, OSError):  # The alert matters more than its picture.
            picture = ""
        return Alert(
            f"{where}: {event['label']}",
            f"{event['label']} on {where} at {when}, with a score of {score:.2f}.",
            fields,
            picture,
        )

    def _silence_alert(self, camera: str, heard: float) -> Alert:
        moment, quiet = time_of_day(heard), timedelta(seconds=round(time.time() - heard))
        assert moment is not None
        body = f"Nothing has arrived from {camera} for {quiet}, since {local_time(moment, self.settings)}."
        log.warning(body)
        return Alert(
            f"{camera}: no footage",
            body,
            {"type": "silence", "camera": camera, "start_time": iso_time(moment, self.settings)},
        )


def _reaching_into(events: pa.Table, videos: pa.Table) -> Iterable[Event]:
    """Return the events that start in any of the videos, or go on into one, in order of time."""
    wanted = pc.field("video").isin(videos["name"].combine_chunks())
    for camera, first in map(
        dict.values, videos.group_by("camera").aggregate([("start", "min")]).drop_null().to_pylist()
    ):
        starts_before, ends_in = (
            pc.field("start_time") < time_of_day(first),
            pc.field("end_time") > time_of_day(first, 0.5),
        )
        wanted |= (pc.field("camera") == camera) & starts_before & ends_in
    return events.filter(wanted).sort_by([("start_time", "ascending"), ("start", "ascending")]).to_pylist()


def _incident_of(event: Event, now: float) -> Alerted:
    """An incident goes by its camera and time of day, or without those by its event's id."""
    track, start, end = event["id"], event["start"], event["end"]
    if event["camera"] and event["start_time"]:
        track, start, end = event["camera"], event["start_time"].timestamp(), event["end_time"].timestamp()
    return Alerted(alert="", track=track, label=event["label"], start=start, end=end, last_seen=now)


def _is_the_same(known: Alerted, seen: Alerted) -> bool:
    reach = SAME_INCIDENT_SECONDS if known.label == seen.label else 0
    return known.track == seen.track and seen.start < known.end + reach and known.start < seen.end + reach
