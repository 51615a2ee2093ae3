"""Alerts on their way: stored first, and then sent to each receiver by a thread of its own.

An alert is a file in `RUN/alerts` for each receiver that has yet to get it. So none is lost, and one is sent
twice only if the job dies between sending it and deleting that file. One that cannot be stored is sent from
memory.
"""

import contextlib
import json
import logging
import threading
import time
from collections.abc import Iterable, Mapping

from dualvad_ray.errors import DualVadError, InputError
from dualvad_ray.storage import Location
from dualvad_ray.watching.alert import Alert
from dualvad_ray.watching.receivers import STANDARD_OUTPUT, Receiver
from dualvad_ray.wording import counted, some

log = logging.getLogger(__name__)

CLOSING_SECONDS = 15.0
LAST_CHANCE_SECONDS = 120.0  # So long does the end wait for alerts that would be lost with it.
ALERTS = "alerts"
WAITING, DRAFT = ".json", ".draft"
FIRST_WAIT, LONGEST_WAIT = 1.0, 30.0
REFUSALS = 3  # An alert is put aside if it is refused so often just after a later one was taken.


class Outbox:
    """Takes alerts, and sends them until it is closed."""

    def __init__(self, run: Location, receivers: Iterable[Receiver]) -> None:
        self.folder, self._closing = run / ALERTS, threading.Event()
        self.senders = [Sender(self.folder / each.key, each, self._closing) for each in receivers]

    def prepare(self, name: str, alert: Alert) -> None:
        """Store an alert as a draft. `release` sends it, once the caller has noted that it exists."""
        for sender in self.senders:
            if sender.receiver.takes(alert):
                (sender.folder / (name + DRAFT)).write(json.dumps(alert).encode())

    def release(self, last_noted: str) -> None:
        """Send the drafts up to the name that has been noted, and delete any others: those are made again."""
        for sender in self.senders:
            sender.release(last_noted)

    def send_unstored(self, alerts: Mapping[str, Alert]) -> None:
        for sender in self.senders:
            sender.add_unstored(alerts)

    def start(self) -> None:
        with contextlib.suppress(DualVadError, OSError):  # The next job tries again.
            self._reroute_orphaned_alerts()
        for sender in self.senders:
            sender.start()

    def close(self) -> None:
        """Give what is being sent some time to arrive."""
        self._wait_for_unstored_alerts()
        self._closing.set()
        end = time.monotonic() + CLOSING_SECONDS
        for sender in self.senders:
            sender.news.set()
        for sender in filter(threading.Thread.is_alive, self.senders):
            sender.join(max(end - time.monotonic(), 0))
        for broker in filter(None, (sender.receiver.broker for sender in self.senders)):
            broker.close()

    def _wait_for_unstored_alerts(self) -> None:
        """No later job can send these, so a receiver that is down gets some time to come back."""
        end = time.monotonic() + LAST_CHANCE_SECONDS
        while behind := [sender for sender in self.senders if sender.is_alive() and sender.has_unstored]:
            if time.monotonic() >= end:
                names = some(sender.receiver.name for sender in behind)
                log.error("Alerts for %s are lost, since they could be neither stored nor sent.", names)
                return
            time.sleep(0.1)

    def _reroute_orphaned_alerts(self) -> None:
        """Alerts for an address that is no longer given go to the one new address, which has corrected it."""
        known = set(self.folder.folders())
        new = [s for s in self.senders if s.receiver.key not in known and s.receiver.key != STANDARD_OUTPUT]
        for key in sorted(known - {sender.receiver.key for sender in self.senders}):
            strays = [self.folder / key / (name + WAITING) for name in _names_in(self.folder / key, WAITING)]
            if strays and len(new) == 1:
                for file in strays:
                    file.move_to(new[0].folder / file.name)
                log.info(
                    "%s for an earlier address now go to %s.",
                    counted(len(strays), "alert"),
                    new[0].receiver.name,
                )
            elif strays:
                log.warning(
                    "%s for an address that is no longer given, in %s: %s. Give that address again, or move "
                    "the files to another receiver's folder, or delete them.",
                    f"{counted(len(strays), 'alert')} {'waits' if len(strays) == 1 else 'wait'}",
                    self.folder / key,
                    some(alert.title for alert in map(_read, strays) if alert),
                )
        for sender in new:  # By its folder, the next job knows that it is not new.
            (sender.folder / ".known").write(b"")


class Sender(threading.Thread):
    """Sends one receiver's alerts in order, and waits ever longer while it is down."""

    def __init__(self, folder: Location, receiver: Receiver, closing: threading.Event) -> None:
        super().__init__(name="alerts", daemon=True)
        self.folder, self.receiver, self.closing, self.news = folder, receiver, closing, threading.Event()
        self.problem, self.failing_since, self.delivered_at = "", 0.0, 0.0
        self._unstored: dict[str, Alert] = {}
        self._sent: set[str] = set()  # the alerts that have gone, and may yet have or get a file

    def release(self, last_noted: str) -> None:
        for name in _names_in(self.folder, DRAFT):
            if name <= last_noted and name not in self._unstored and name not in self._sent:
                (self.folder / (name + DRAFT)).move_to(self.folder / (name + WAITING))
            else:
                (self.folder / (name + DRAFT)).delete()
        self.news.set()

    def add_unstored(self, alerts: Mapping[str, Alert]) -> None:
        self._unstored |= {name: alert for name, alert in alerts.items() if self.receiver.takes(alert)}
        self.news.set()

    @property
    def has_unstored(self) -> bool:
        return bool(self._unstored)

    def waiting(self) -> list[str]:
        """Return the names of the alerts that it has yet to send, in order."""
        stored = []
        with contextlib.suppress(OSError):
            stored = _names_in(self.folder, WAITING)
        return sorted({*stored, *self._unstored} - self._sent)

    def run(self) -> None:
        wait = FIRST_WAIT
        while True:
            self.news.clear()
            is_last = self.closing.is_set()
            problem = self._send_all()
            if is_last or (problem and self.closing.is_set()):
                return
            if problem and problem != self.problem:
                log.warning(
                    "%s takes no alerts just now: %s. They are kept, and tried again.",
                    self.receiver.name,
                    problem,
                )
            elif self.problem and not problem:
                log.info("%s takes alerts again.", self.receiver.name)
            self.failing_since = (self.failing_since or time.time()) if problem else 0.0
            self.problem = problem
            self.news.wait(wait if problem else None)
            wait = min(2 * wait, LONGEST_WAIT) if problem else FIRST_WAIT

    def _send_all(self) -> str:
        """Return why some are left, if any are. The newest shows whether a refusal is for one alert alone."""
        names = self.waiting()
        while names:
            if not (reason := self._deliver(name := names.pop(0))):
                continue
            if not names or self._deliver(names.pop()):
                return reason
            if all(self._deliver(name) == reason for _ in range(REFUSALS)):
                self._put_aside(name, reason)
            else:
                return self._send_all()
        return ""

    def _deliver(self, name: str) -> str | None:
        file = self.folder / (name + WAITING)
        try:
            alert = self._unstored.get(name) or _read(file)
            # It may have been passed on.
            is_wanted = alert and self.receiver.takes(alert._replace(receivers=()))
            reason = self.receiver.send(alert) if alert and is_wanted else None
        except Exception as error:
            # A disk, a pipe or Apprise may be at fault, and the error's words may hold the address.
            reason = f"sending fails with {type(error).__name__}"
        with contextlib.suppress(DualVadError, OSError):
            if reason:
                if name in self._unstored:  # There may be room for it by now.
                    file.write(json.dumps(self._unstored[name]).encode())
                    del self._unstored[name]
            else:
                self.delivered_at = time.time()
                self._sent.add(name)
                was_stored = self._unstored.pop(name, None) is None
                file.delete()
                self._sent -= {name} if was_stored else set()
        return reason

    def _put_aside(self, name: str, reason: str) -> None:
        with contextlib.suppress(DualVadError, OSError):
            (self.folder / (name + WAITING)).move_to(refused := self.folder / f"{name}{WAITING}.refused")
            log.warning("%s refuses one alert, which is kept in %s: %s.", self.receiver.name, refused, reason)


def _names_in(folder: Location, suffix: str) -> list[str]:
    return [name.removesuffix(suffix) for name in folder.files(recursive=False) if name.endswith(suffix)]


def _read(file: Location) -> Alert | None:
    try:
        return Alert(*file.read_json())
    except (InputError, TypeError):
        log.warning("The alert %s is damaged, so it is not sent.", file)
        return None
