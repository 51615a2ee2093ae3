"""Where alerts go: standard output, and whatever Apprise can reach."""

import base64
import json
import logging
import re
from collections.abc import Callable, Sequence
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple, TextIO

import apprise
from apprise.attachment.memory import AttachMemory

from dualvad_ray.errors import InputError
from dualvad_ray.storage import short_hash

ANSWER_SECONDS = 45.0  # Apprise waits only four, after which a slow receiver would get the alert again.
# Apprise's own words may hold the address, so a reason is one of these, by a pattern in its log.
REASONS = {
    "refused": "it refuses the connection",
    "NameResolution|not known|getaddrinfo": "its host name is not known",
    "ConnectTimeout|unreachable|No route": "it cannot be reached",
    "SSL|certificate": "its certificate or encryption is not accepted",
    "timed out|timeout": "it does not answer",
    "authori[sz]|authentic|password": "it refuses the user or the password",
}
# After these, an alert would fare no better without its picture.
NO_FAULT_OF_THE_PICTURE = re.compile("connection|host name|reached|429|503")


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
    send: Callable[[Alert], str | None]  # It returns why the alert was not taken, or None if it was.


STANDARD_OUTPUT = "stdout"


def printing_to(stream: TextIO) -> Receiver:
    return Receiver(
        STANDARD_OUTPUT,
        "standard output",
        lambda alert: print(json.dumps(alert.fields), file=stream, flush=True),
    )


def receivers_for(addresses: Sequence[str]) -> list[Receiver]:
    """Check Apprise's addresses. Its log and that of its HTTP client hold them, so neither is shown."""
    logging.getLogger("urllib3.connectionpool").disabled = True
    apprise.logger.propagate = False
    apprise.logger.setLevel(logging.DEBUG)
    receivers: list[Receiver] = []
    for number, address in enumerate(dict.fromkeys(addresses), 1):
        if (service := _service(address)) is None:
            raise InputError(
                f"--notify number {number} is no address that Apprise can use. "
                "A webhook is written json://HOST/PATH, or jsons://HOST/PATH for HTTPS"
            )
        if len(service) > 1:  # Those that have got an alert would get it again with the others.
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
    if not (service and service.enabled):
        return None
    if hasattr(service, "qos") and "qos=" not in address:  # At MQTT's default, no broker confirms a message.
        service.qos = 1
    if "rto=" not in address:
        service.socket_read_timeout = ANSWER_SECONDS
    return service


def _notify(address: str, alert: Alert) -> str | None:
    """A receiver that does not take an alert with its picture is offered it without, at once."""
    service, picture = _service(address), None
    if alert.picture and service.attachment_support:
        picture = AttachMemory(
            content=base64.b64decode(alert.picture), name="event.jpg", mimetype="image/jpeg"
        )
    reason = _try(service, alert, picture)
    if reason and picture and not NO_FAULT_OF_THE_PICTURE.search(reason):
        return _try(_service(address), alert, None)
    return reason


def _try(service: Any, alert: Alert, picture: AttachMemory | None) -> str | None:
    """Each try has a connection of its own, so that none that has failed goes on sending by itself."""
    delivered: list[Any] = []  # Discord, Slack and others take the text first, and the picture after it.
    service.mark_delivered = lambda part, **options: delivered.append(part)
    try:
        with apprise.Apprise(service).notify(
            alert.body, alert.title, "warning", "text", attach=picture, log_level=logging.DEBUG
        ) as result:
            kinds = (part[0] if isinstance(part, tuple) else part for part in delivered)
            if result or (picture and any(kind in ("message", "body", "text") for kind in kinds)):
                return None
            return _reason_in([entry.message for entry in result.logs()])
    finally:
        if hasattr(service, "qos"):
            service.client.disconnect()
            service.client.loop_stop()


def _reason_in(messages: Sequence[str]) -> str:
    log = "\n".join(message for message in messages if re.search(r"^Failed|Exception|[Ee]rror", message[:60]))
    if status := re.search(r"(?m)error=([1-5]\d\d)\W*$", log):
        phrases = {each.value: each.phrase for each in HTTPStatus}
        return f"it answers {status[1]} {phrases.get(int(status[1]), '')}".strip()
    found = (reason for pattern, reason in REASONS.items() if re.search(pattern, log, re.IGNORECASE))
    return next(found, "it does not take the alert")
