"""Raise one alert for each incident, however its event grows or is renamed."""

import base64
import time
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import logit

from dualvad_ray.config import Settings
from dualvad_ray.errors import DualVadError
from dualvad_ray.reporting.pages import clock, iso_time, local_time
from dualvad_ray.scan.findings import NAMING_SECONDS
from dualvad_ray.store.excerpts import Excerpt
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.store.tables import SHOWS_NOTHING, TAMPERING, TAMPERING_LABELS, Event, time_of_day
from dualvad_ray.timeline.events import LEAP_LOG_ODDS
from dualvad_ray.video.stills import jpeg_bytes, with_region
from dualvad_ray.watching.alerts import Alerts
from dualvad_ray.watching.outages import picture_of
from dualvad_ray.watching.receivers import Alert
from dualvad_ray.watching.state import Alerted, Outage

SAME_INCIDENT_SECONDS = 10.0  # An event so soon after one of its family belongs to that incident.
REMEMBERED_SECONDS = 25 * 3600  # Even a recorder that writes one file a day may go on with an incident.
PICTURE_SIDE = 960


class Incidents:
    """Knows which incidents have had their alerts."""

    def __init__(self, alerts: Alerts, settings: Settings) -> None:
        self.alerts, self.state, self.settings = alerts, alerts.state, settings
        self._families = {each.label: each.family for each in settings.screen.incidents if each.family}

    def tell_of(self, files: RunFiles, live: pa.Table) -> None:
        """Raise an alert for each new incident. `live` has the catalog's rows of the live videos."""
        now = time.time()
        for event in _reaching_into(files.run.events, live):
            seen = _incident_of(event, now)
            if incident := next(
                (each for each in reversed(self.state.alerted) if self._is(seen, each)), None
            ):
                incident.start, incident.end = min(incident.start, seen.start), max(incident.end, seen.end)
                incident.last_seen = now
                if seen.score > incident.score:
                    incident.peak, incident.score, incident.label = seen.peak, seen.score, seen.label
            else:
                self._tell(event, seen, _event_alert(files, event, self.settings))
        self.state.alerted = [
            each for each in self.state.alerted if now - each.last_seen < REMEMBERED_SECONDS
        ]

    def _tell(self, event: Event, incident: Alerted, alert: Alert) -> None:
        with self.alerts.lock:
            self.alerts.add(alert)
            self.state.alerted.append(incident)
            if event["label"] == SHOWS_NOTHING and (camera := event["camera"]) and event["start_time"]:
                outage = Outage(type="event", subject=camera, camera=camera, since=incident.start)
                self.state.outages[picture_of(camera)] = outage
            self.alerts.save()

    def _is(self, seen: Alerted, known: Alerted) -> bool:
        """Say whether an event shows an incident that is known, and not a second one during its alarm."""
        if seen.track != known.track or (seen.label in TAMPERING_LABELS) != (known.label in TAMPERING_LABELS):
            return False
        apart = max(seen.start - known.end, known.start - seen.end)
        later = 0 if seen.peak is None or known.peak is None else seen.peak - known.peak
        if self._family_of(seen.label) != self._family_of(known.label):  # It may only have been renamed.
            return (
                apart < 0 and abs(later) <= NAMING_SECONDS and abs(seen.start - known.start) <= NAMING_SECONDS
            )
        peaks_late = (seen.peak or 0) - known.start > SAME_INCIDENT_SECONDS
        has_leapt = peaks_late and logit(seen.score) > logit(known.score) + LEAP_LOG_ODDS
        return apart < SAME_INCIDENT_SECONDS and not has_leapt

    def _family_of(self, label: str | None) -> str | None:
        return self._families.get(label or "", label)


def _event_alert(files: RunFiles, event: Event, settings: Settings) -> Alert:
    where, score = event["camera"] or event["video"], event["peak_score"]
    when = (
        local_time(event["start_time"], settings)
        if event["start_time"]
        else f"{clock(event['start'])} into the video"
    )
    times = {side: event[side] and iso_time(event[side], settings) for side in ("start_time", "end_time")}
    try:
        peak = Excerpt.at(files, event["video"], event["peak_time"])
        picture = base64.b64encode(
            jpeg_bytes(with_region(peak.first_picture(), event["region"]), PICTURE_SIDE)
        )
    except (DualVadError, OSError):  # The alert matters more than its picture.
        picture = b""
    body = f"{event['label']} on {where} at {when}"
    body += f". {event['reason']}" if event["kind"] == TAMPERING else f", with a score of {score:.2f}."
    fields = {"type": "event", **event, **times, "score": round(score, 3)}
    return Alert(f"{where}: {event['label']}", body, fields, picture.decode())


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
    peak, score = start + event["peak_time"] - event["start"], event["peak_score"]
    return Alerted(
        track=track, label=event["label"], start=start, end=end, last_seen=now, peak=peak, score=score
    )
