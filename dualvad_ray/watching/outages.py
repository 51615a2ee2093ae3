"""Whatever keeps `watch` from seeing or telling is itself an alert, and so is its end.

A thread of its own looks at all parts, so that it also tells when the scan hangs.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from dualvad_ray.config import Settings
from dualvad_ray.config.schema import WatchSettings
from dualvad_ray.reporting.times import iso_time, local_time
from dualvad_ray.watching.alert import BEHIND, EVENT, RECOVERY, SILENCE, STOP, UNDELIVERED, Alert
from dualvad_ray.watching.alert_queue import AlertQueue
from dualvad_ray.watching.outbox import Sender
from dualvad_ray.watching.receivers import STANDARD_OUTPUT
from dualvad_ray.watching.state import Outage

log = logging.getLogger(__name__)

FAULT_SECONDS = 60.0  # A fault whose cause is known is told after this long.
LOOK_SECONDS, SAVING_SECONDS = 1.0, 15.0
PAST_OUTAGES = 100
THE_SCAN, BACKLOG = "", "the footage that waits"  # their keys among the outages


class Trouble(NamedTuple):
    """An outage that has lasted long enough to be told."""

    type: str
    subject: str  # a camera, a folder, a receiver or the scan
    since: float
    reason: str = ""


# Each part reports under its key: its trouble, None if it is well, and nothing while that cannot be said.
Reports = Iterator[tuple[str, Trouble | None]]


class OutageDelays(NamedTuple):
    """The seconds that an outage must last."""

    silence: float  # with no sign of a cause
    fault: float

    @classmethod
    def of(cls, settings: WatchSettings) -> "OutageDelays":
        silence = settings.silence_seconds or WatchSettings().silence_seconds or 0
        return cls(silence, min(silence, FAULT_SECONDS))


def picture_of(camera: str) -> str:
    """Return the key under which a camera is reported whose footage arrives, but is of no use."""
    return f"the picture of {camera}"


def _key_of(sender: Sender) -> str:
    return f"the receiver {sender.receiver.key}"


class Outages(threading.Thread):
    """Raises an alert when a part's trouble is first reported, and another when it is well again."""

    def __init__(self, alerts: AlertQueue, settings: Settings) -> None:
        super().__init__(name="outages", daemon=True)
        self.alerts, self.settings, self.delays = alerts, settings, OutageDelays.of(settings.watch)
        self.parts: list[Callable[[], Reports]] = [self._receivers]
        self.stopping, self._saved_at = threading.Event(), time.monotonic()

    def run(self) -> None:
        while not self.stopping.wait(LOOK_SECONDS):
            try:
                self.check()
            except Exception:  # Without this thread, silence would mean nothing.
                log.exception("Looking for outages has failed.")
                self.stopping.wait(FAULT_SECONDS)

    def check(self) -> None:
        """Ask all parts. Saving the state now and then shows that the job is alive and its disk has room."""
        with self.alerts.lock:
            self.tell(dict(report for part in self.parts for report in part()))
            if time.monotonic() - self._saved_at >= min(SAVING_SECONDS, self.delays.fault / 2):
                self._saved_at = time.monotonic()
                self.alerts.save()

    def tell(self, reports: Mapping[str, Trouble | None]) -> None:
        with self.alerts.lock:
            known = self.alerts.state.outages
            news = {key: trouble for key, trouble in reports.items() if bool(trouble) != (key in known)}
            for key, trouble in news.items():
                if trouble:
                    self.alerts.add(self.alert_of(trouble))
                    camera = trouble.subject if trouble.type == SILENCE else None
                    known[key] = Outage(**trouble._asdict(), camera=camera)
                else:
                    self.tell_the_end(known.pop(key))
            if news:
                self.alerts.save()

    def tell_the_end(self, outage: Outage) -> None:
        """The next digest lists it too."""
        self.alerts.add(self._recovery_from(outage))
        self._note_the_end(outage)

    def forget_all_but(self, subjects: Collection[str]) -> None:
        """End, with no alert, the outages of cameras, folders and receivers that are no longer given."""
        known, receivers = self.alerts.state.outages, map(_key_of, self.alerts.outbox.senders)
        for key in known.keys() - {*subjects, *map(picture_of, subjects), *receivers, THE_SCAN, BACKLOG}:
            self._note_the_end(known.pop(key))

    def _note_the_end(self, outage: Outage) -> None:
        state = self.alerts.state
        state.past_outages = [
            *state.past_outages[-PAST_OUTAGES:],
            outage.model_copy(update={"until": time.time()}),
        ]

    def _recovery_from(self, outage: Outage) -> Alert:
        body = {
            STOP: "Footage is being scanned again",
            BEHIND: "The scan has caught up",
            EVENT: f"{outage.subject} shows a picture again",
            UNDELIVERED: f"{outage.subject} takes alerts again",
        }.get(outage.type, f"Footage arrives from {outage.subject} again")
        body += f", after an outage since {self._local(outage.since)}." if outage.since else "."
        log.info(body)
        fields = {"type": RECOVERY, "of": outage.type, "camera": outage.camera}
        times = {"start_time": outage.since and self._iso(outage.since), "end_time": self._iso(time.time())}
        return Alert(f"{outage.subject}: back to normal", body, fields | times)

    def alert_of(self, trouble: Trouble) -> Alert:
        kind, subject, since, reason = trouble
        lasted = f"for {timedelta(seconds=round(time.time() - since))}, since {self._local(since)}"
        fields = {"type": kind, "start_time": self._iso(since), "reason": reason or None}
        if kind == STOP:
            alert = Alert(
                "The scan has stopped", "No footage is being scanned", {"type": kind, "reason": reason}
            )
        elif kind == BEHIND:
            alert = Alert("The scan is behind", f"Footage has waited to be scanned {lasted}", fields)
        elif kind == UNDELIVERED:
            body = f"{subject} has taken no alerts {lasted}"
            alert = Alert("Alerts are not delivered", body, fields | {"receiver": subject})
        else:
            body = f"Nothing has arrived from {subject} {lasted}"
            alert = Alert(f"{subject}: no footage", body, {"type": kind, "camera": subject} | fields)
        alert = alert._replace(body=f"{alert.body}{': ' if reason else ''}{reason}.")
        log.warning(alert.body)
        return alert

    def _receivers(self) -> Reports:
        for sender in self.alerts.outbox.senders:
            key, since = _key_of(sender), sender.failing_since
            if since and time.time() - since >= FAULT_SECONDS and sender.receiver.key != STANDARD_OUTPUT:
                yield key, Trouble(UNDELIVERED, sender.receiver.name, since, sender.problem)
            elif sender.delivered_at and not since:
                yield key, None

    def _local(self, unix_time: float) -> str:
        return local_time(datetime.fromtimestamp(unix_time, UTC), self.settings)

    def _iso(self, unix_time: float) -> str:
        return iso_time(datetime.fromtimestamp(unix_time, UTC), self.settings)
