"""Alerts on their way: stored first, and then sent to each receiver by a thread of its own.

An alert is a file in `RUN/alerts` for each receiver that has yet to get it. So none is lost, and one is sent
twice only if the job dies between sending it and deleting that file.
"""

import base64
import json
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, TextIO

import apprise
from apprise.attachment.memory import AttachMemory

from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location, short_hash

log = logging.getLogger(__name__)

CLOSING_SECONDS = 5.0
ALERTS = "alerts"
FIRST_WAIT, LONGEST_WAIT = 1.0, 30.0
# After so many failures in a row, an alert is also tried without its picture, and so is the one after it.
PLAIN_TRIES = 5


class Alert(NamedTuple):
    """What is sent."""

    title: str
    body: str
    fields: dict[str, Any]  # the line of JSON
    picture: str = ""  # a JPEG in base 64


class Receiver(NamedTuple):
    """Where alerts go."""

    key: str  # names its folder, and gives no password away
    name: str
    send: Callable[[Alert], bool]


def printing_to(stream: TextIO) -> Receiver:
    def send(alert: Alert) -> bool:
        print(json.dumps(alert.fields), file=stream, flush=True)
        return True

    return Receiver("stdout", "standard output", send)


def receivers_for(addresses: Sequence[str]) -> list[Receiver]:
    """Check Apprise's addresses. Its log, and that of its HTTP client, would show them, so both are off."""
    for library in ("apprise", "urllib3.connectionpool"):
        logging.getLogger(library).disabled = True
    receivers: list[Receiver] = []
    for number, address in enumerate(dict.fromkeys(addresses), 1):
        if (service := _service(address)) is None:
            raise InputError(
                f"--notify number {number} is no address that Apprise can use. "
                "A webhook is written json://HOST/PATH, or jsons://HOST/PATH for HTTPS"
            )
        if (
            len(service) > 1
        ):  # Apprise does not say which have got an alert, so the others would get it again.
            raise InputError(
                f"--notify number {number} has several recipients: give each a --notify of its own"
            )
        key = short_hash(service.url(privacy=True).partition("?")[0])[:12]
        key += "+" * sum(other.key.startswith(key) for other in receivers)
        receivers.append(
            Receiver(key, f"--notify number {number} ({service.service_name})", partial(_notify, address))
        )
    return receivers


def _service(address: str) -> Any:
    service = apprise.Apprise.instantiate(address)
    if hasattr(service, "qos") and "qos=" not in address:  # At MQTT's default, no broker confirms a message.
        service.qos = 1
    return service if service and service.enabled else None


def _notify(address: str, alert: Alert) -> bool:
    """Each try has a connection of its own, so that none that has failed goes on sending by itself."""
    service, picture = _service(address), None
    if alert.picture and service.attachment_support:
        picture = AttachMemory(
            content=base64.b64decode(alert.picture), name="event.jpg", mimetype="image/jpeg"
        )
    try:
        return bool(
            apprise.Apprise(service).notify(alert.body, alert.title, "warning", "text", attach=picture)
        )
    finally:
        if hasattr(service, "qos"):
            service.client.disconnect()
            service.client.loop_stop()


class Outbox:
    """Takes alerts, and sends them until it is closed."""

    def __init__(self, run: Location, receivers: Iterable[Receiver]) -> None:
        self._closing = threading.Event()
        self._senders = [_Sender(run / ALERTS / each.key, each, self._closing) for each in receivers]

    def prepare(self, name: str, alert: Alert) -> None:
        """Store an alert as a draft. `release` sends it, once the caller has noted that it exists."""
        for sender in self._senders:
            (sender.folder / f"{name}.draft").write(json.dumps(alert).encode())

    def release(self, noted: Callable[[str], bool]) -> None:
        """Send the drafts that have been noted, and delete any others: those are made again."""
        for sender in self._senders:
            sender.release(noted)

    def start(self) -> None:
        for sender in self._senders:
            sender.start()

    def close(self) -> None:
        """Give what is being sent some time to arrive."""
        self._closing.set()
        end = time.monotonic() + CLOSING_SECONDS
        for sender in self._senders:
            sender.news.set()
        for sender in filter(threading.Thread.is_alive, self._senders):
            sender.join(max(end - time.monotonic(), 0))


class _Sender(threading.Thread):
    """Sends one receiver's alerts in order, and waits ever longer while it is down."""

    def __init__(self, folder: Location, receiver: Receiver, closing: threading.Event) -> None:
        super().__init__(name="alerts", daemon=True)
        self.folder, self.receiver, self.closing, self.news = folder, receiver, closing, threading.Event()
        self._failures = 0

    def release(self, noted: Callable[[str], bool]) -> None:
        for name in self.folder.files(recursive=False):
            stem, kind = os.path.splitext(name)
            if kind == ".draft" and noted(stem):
                (self.folder / name).move_to(self.folder / f"{stem}.json")
            elif kind == ".draft":
                (self.folder / name).delete()
        self.news.set()

    def run(self) -> None:
        while True:
            self.news.clear()
            try:
                is_done = self._send_all()
            except (
                Exception
            ):  # Its words may hold the address. The disk, a closed pipe or Apprise may be at fault.
                is_done = False
            if self.closing.is_set():
                return
            if is_done:
                self.news.wait()
                continue
            self._failures += 1
            if self._failures == 1:
                log.warning(
                    "%s takes no alerts just now. They are kept, and tried again.", self.receiver.name
                )
            self.closing.wait(min(FIRST_WAIT * 2 ** min(self._failures - 1, 10), LONGEST_WAIT))

    def _send_all(self) -> bool:
        """Say whether all have gone. One that is still refused when the next is taken is put aside."""
        names = deque(name for name in self.folder.files(recursive=False) if name.endswith(".json"))
        while names:
            if not self._deliver(name := names.popleft()):
                if self._failures < PLAIN_TRIES or not (names and self._deliver(names.popleft())):
                    return False
                if not self._deliver(name):
                    (self.folder / name).move_to(refused := self.folder / f"{name}.refused")
                    log.warning("%s refuses one alert, which is kept in %s.", self.receiver.name, refused)
            if self._failures:
                log.info("%s takes alerts again.", self.receiver.name)
            self._failures = 0
        return True

    def _deliver(self, name: str) -> bool:
        try:
            alert = Alert(*(self.folder / name).read_json())
        except (InputError, TypeError):
            log.warning("The alert %s is damaged, so it is not sent.", self.folder / name)
        else:
            plain = [alert._replace(picture="")] if alert.picture and self._failures >= PLAIN_TRIES else []
            if not any(map(self.receiver.send, [alert, *plain])):
                return False
        (self.folder / name).delete()
        return True
