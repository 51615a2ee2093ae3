"""Raise one alert for each incident, however its event grows or is renamed."""

import time
from collections.abc import Collection, Iterable

import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import logit

from dualvad_ray.config import Settings
from dualvad_ray.config.rules import EVERYTHING
from dualvad_ray.scan.findings import NAMING_SECONDS
from dualvad_ray.scoring.judgements import is_for_the_judge
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.store.tables import CONFIRMED, DISMISSED, SHOWS_NOTHING, TAMPERING_LABELS, Event, time_of_day
from dualvad_ray.timeline.events import LEAP_LOG_ODDS
from dualvad_ray.watching.alert import EVENT, UPDATE, Alert
from dualvad_ray.watching.alert_queue import AlertQueue
from dualvad_ray.watching.event_messages import event_alert, event_fields
from dualvad_ray.watching.judging import QUIET_SECONDS
from dualvad_ray.watching.outages import picture_of
from dualvad_ray.watching.protected_footage import SPARED_SECONDS
from dualvad_ray.watching.state import Alerted, Outage

SAME_INCIDENT_SECONDS = 10.0  # An event so soon after one of its family belongs to that incident.
REMEMBERED_SECONDS = 25 * 3600  # Even a recorder that writes one file a day may go on with an incident.
ENDED = "ended"
REPEATED = ("id", "video", "camera", "label", "rule", "start_time", "link")  # if the event is gone


class Incidents:
    """Knows which incidents have had their alerts, and tells programs what becomes of each."""

    def __init__(self, alerts: AlertQueue, settings: Settings, url: str | None) -> None:
        """`url` is that of the review app."""
        self.alerts, self.state, self.settings, self.url = alerts, alerts.state, settings, url
        self._families = {each.label: each.family for each in settings.screen.incidents if each.family}
        self._rules = {rule.name: rule for rule in settings.rules}
        self._file_seconds: dict[str, float] = {}  # by camera. So long may its next file take.
        # The last job may have died before it had kept the footage of its last incidents.
        self._footage_asked_at = max((each.grown_at for each in self.state.alerted), default=0.0)

    def tell_of(self, files: RunFiles, live: pa.Table, asked: Collection[str] = ()) -> None:
        """Raise an alert for each new incident. `live` has the catalog's rows of the live videos.

        `asked` has the names of those that the local model has just been asked about.
        """
        self._file_seconds |= {
            row["camera"]: row["span"] or 0 for row in live.select(["camera", "span"]).to_pylist()
        }
        now, current = time.time(), dict[int, Event]()  # the event of each known incident, by identity
        events = [(event, _incident_of(event, now)) for event in _reaching_into(files.run.events, live)]
        # An incident that still has an event of its own family has not been renamed to another.
        taken = {
            id(known) for known in self.state.alerted if any(self._is(seen, known) for _, seen in events)
        }
        for event, seen in events:
            fitting = (
                known
                for known in reversed(self.state.alerted)
                if self._is(seen, known) or (id(known) not in taken and _is_renamed(seen, known))
            )
            if known := next(fitting, None):
                if event["video"] in asked and seen.score > known.score + 1e-6 and is_for_the_judge(event):
                    event["judgement"] = CONFIRMED
                _grow(known, seen)
            else:
                self.state.alerted.append(known := seen)
            if known.is_waiting:
                self._tell(event, known, files)
            current[id(known)] = event
            taken.add(id(known))
        followed = [each for each in self.state.alerted if each.fields]
        ids = pa.array([each.fields["id"] for each in followed], pa.string())
        by_id = {
            event["id"]: event for event in files.run.events.filter(pc.field("id").isin(ids)).to_pylist()
        }
        for incident in followed:
            self._follow(incident, current.get(id(incident)) or by_id.get(incident.fields["id"]), asked)
        self.state.alerted = [
            each for each in self.state.alerted if now - each.last_seen < REMEMBERED_SECONDS
        ]

    def footage(self, files: RunFiles) -> set[str]:
        """Return the videos around the incidents that have had an alert, and have grown of late."""
        names, since, self._footage_asked_at = set[str](), self._footage_asked_at - QUIET_SECONDS, time.time()
        for incident in self.state.alerted:
            if not incident.is_waiting and incident.grown_at > since:
                start, end = incident.start - SPARED_SECONDS, incident.end + SPARED_SECONDS
                names.update(file.name for file in files.timetable.between(incident.track, start, end))
                names.update([incident.fields["video"]] if incident.fields else ())
        return names

    def _end_of_the_pause(self, incident: Alerted) -> float:
        """Return the first moment from an incident's start that lies in no pause of its rule."""
        seconds, moment = self._rules.get(incident.rule or "", EVERYTHING).pause_seconds, incident.start
        others = (
            each for each in self.state.alerted if (each.track, each.rule) == (incident.track, incident.rule)
        )
        for at in sorted(
            each.alerted_at for each in others if each.alerted_at and DISMISSED not in each.told
        ):
            moment = at + seconds if abs(moment - at) < seconds else moment
        return moment

    def _tell(self, event: Event, incident: Alerted, files: RunFiles) -> None:
        """An incident that outlasts a pause gets its alert then."""
        if (moment := self._end_of_the_pause(incident)) >= max(incident.end, incident.start + 1e-3):
            return
        rule = self._rules.get(event["rule"], EVERYTHING)
        alert = event_alert(files, event, self.settings, self.url)._replace(receivers=rule.notify)
        with self.alerts.lock:
            self.alerts.add(alert)
            incident.is_waiting, incident.alerted_at = False, moment
            incident.fields = {name: alert.fields[name] for name in REPEATED}
            incident.told = [] if event["open"] else [ENDED]
            if event["label"] == SHOWS_NOTHING and (camera := event["camera"]) and event["start_time"]:
                outage = Outage(
                    type=EVENT, subject=camera, camera=camera, since=incident.start, reason="it shows nothing"
                )
                self.state.outages[picture_of(camera)] = outage
            self.alerts.save()

    def _follow(self, incident: Alerted, event: Event | None, asked: Collection[str]) -> None:
        """Send an update for each change. An event that the local model has lowered is gone."""
        judgement = event["judgement"] if event else DISMISSED if incident.fields["video"] in asked else None
        is_open = event["open"] if event else not judgement
        has_ended = not is_open or time.time() - incident.grown_at >= QUIET_SECONDS + self._file_seconds.get(
            incident.track, 0
        )
        for change in (judgement, ENDED if has_ended else None):
            if change and change not in incident.told:
                fields = event_fields(event, self.settings, self.url) if event else dict(incident.fields)
                fields |= {
                    "type": UPDATE,
                    "change": change,
                    "id": incident.fields["id"],
                    "open": not has_ended,
                }
                what = f"{fields['camera'] or fields['video']}: {fields['label']}"
                body = f"{what} has ended." if change == ENDED else f"{what} was {change} by the model."
                receivers = self._rules.get(incident.rule or "", EVERYTHING).notify
                with self.alerts.lock:
                    self.alerts.add(Alert(f"{what} ({change})", body, fields, receivers=receivers))
                    incident.told.append(change)
                    self.alerts.save()

    def _is(self, seen: Alerted, known: Alerted) -> bool:
        """Say whether an event shows an incident that is known, and not a second one during its alarm."""
        if not _shares_camera_and_rule(seen, known) or self._family_of(seen.label) != self._family_of(
            known.label
        ):
            return False
        peaks_late = (seen.peak or 0) - known.start > SAME_INCIDENT_SECONDS
        has_leapt = peaks_late and logit(seen.score) > logit(known.score) + LEAP_LOG_ODDS
        return max(seen.start - known.end, known.start - seen.end) < SAME_INCIDENT_SECONDS and not has_leapt

    def _family_of(self, label: str | None) -> str | None:
        return self._families.get(label or "", label)


def _shares_camera_and_rule(seen: Alerted, known: Alerted) -> bool:
    """An incident from before the site had rules may come back under any of them."""
    return seen.track == known.track and known.rule in (None, seen.rule)


def _is_renamed(seen: Alerted, known: Alerted) -> bool:
    """More footage, or the model, may give an event a label of another family. It then stays where it was."""
    if not _shares_camera_and_rule(seen, known) or {seen.label, known.label} & set(TAMPERING_LABELS):
        return False
    peaks_apart = 0 if seen.peak is None or known.peak is None else abs(seen.peak - known.peak)
    return seen.start < known.end and max(peaks_apart, abs(seen.start - known.start)) <= NAMING_SECONDS


def _grow(known: Alerted, seen: Alerted) -> None:
    if seen.end > known.end:  # If it was thought to have ended, its real end is yet to be told.
        known.grown_at, known.told = seen.last_seen, [change for change in known.told if change != ENDED]
    known.start, known.end, known.last_seen = (
        min(known.start, seen.start),
        max(known.end, seen.end),
        seen.last_seen,
    )
    known.label = seen.label
    if seen.score > known.score:
        known.peak, known.score = seen.peak, seen.score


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
        track=track,
        label=event["label"],
        start=start,
        end=end,
        last_seen=now,
        peak=peak,
        score=score,
        rule=event["rule"],
        grown_at=now,
        is_waiting=True,
    )
