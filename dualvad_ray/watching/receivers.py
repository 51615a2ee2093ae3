"""Where alerts go: standard output, and whatever Apprise can reach."""

import base64
import json
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple, TextIO

import apprise
from apprise.attachment.memory import AttachMemory

from dualvad_ray.errors import InputError
from dualvad_ray.storage import short_hash
from dualvad_ray.watching.alert import UPDATE, Alert
from dualvad_ray.watching.mqtt import Broker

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


class Receiver(NamedTuple):
    """Where alerts go."""

    key: str  # names its folder, and gives no password away
    name: str  # in messages
    send: Callable[[Alert], str | None]  # It returns why the alert was not taken, or None if it was.
    label: str | None = None  # its name in the site's file
    is_a_program: bool = False
    broker: Broker | None = None

    def takes(self, alert: Alert) -> bool:
        """People get no updates. Standard output gets everything, whomever a rule names."""
        is_named = not alert.receivers or self.label in alert.receivers or self.key == STANDARD_OUTPUT
        return is_named and (self.is_a_program or alert.fields.get("type") != UPDATE)


STANDARD_OUTPUT = "stdout"


def printing_to(stream: TextIO) -> Receiver:
    def send(alert: Alert) -> None:
        print(json.dumps(alert.fields), file=stream, flush=True)

    return Receiver(STANDARD_OUTPUT, "standard output", send, is_a_program=True)


def receivers_for(addresses: Sequence[str], named: Mapping[str, str] | None = None) -> list[Receiver]:
    """Check Apprise's addresses. Its log and that of its HTTP client hold them, so neither is shown."""
    logging.getLogger("urllib3.connectionpool").disabled = True
    apprise.logger.propagate = False
    apprise.logger.setLevel(logging.DEBUG)
    unnamed = [address for address in dict.fromkeys(addresses) if address not in (named or {}).values()]
    given: list[tuple[str, str | None, str]] = [
        *((f"--notify number {number}", None, address) for number, address in enumerate(unnamed, 1)),
        *((f"watch.notify.{label}", label, address) for label, address in (named or {}).items()),
    ]
    receivers: list[Receiver] = []
    for where, label, address in given:
        if (service := _service(address)) is None:
            raise InputError(
                f"{where} is no address that Apprise can use. "
                "A webhook is written json://HOST/PATH, or jsons://HOST/PATH for HTTPS"
            )
        if len(service) > 1:  # Those that have got an alert would get it again with the others.
            raise InputError(f"{where} has several recipients: give each an address of its own")
        key = short_hash(service.url(privacy=True).partition("?")[0])[:12]
        key += "+" * sum(other.key.startswith(key) for other in receivers)
        broker = (
            Broker(service, qos=service.qos if "qos=" in address else 1) if _is(service, "mqtt") else None
        )
        send = broker.send if broker else partial(_notify, address)
        is_a_program = bool(broker) or _is(service, "json")
        receivers.append(
            Receiver(key, f"{label or where} ({service.service_name})", send, label, is_a_program, broker)
        )
    return receivers


def _is(service: Any, protocol: str) -> bool:
    return service.protocol == protocol


def _service(address: str) -> Any:
    service = apprise.Apprise.instantiate(address)
    if not (service and service.enabled):
        return None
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
    """Each try has a service of its own, so that none that has failed goes on sending by itself."""
    body, link = alert.body, alert.fields.get("link")
    if _is(service, "json"):  # Apprise's own fields stay, and its `type` is how grave the message is.
        fields = {"alert_type" if name == "type" else name: value for name, value in alert.fields.items()}
        service.payload_extras = fields | service.payload_extras
    elif link and hasattr(service, "click"):  # ntfy opens it at a tap.
        service.click = service.click or link
    elif link:
        body += f"\n{link}"
    delivered: list[Any] = []  # Discord, Slack and others take the text first, and the picture after it.
    service.mark_delivered = lambda part, **options: delivered.append(part)
    sending = apprise.Apprise(service)
    with sending.notify(
        body, alert.title, "warning", "text", attach=picture, log_level=logging.DEBUG
    ) as result:
        kinds = (part[0] if isinstance(part, tuple) else part for part in delivered)
        if result or (picture and any(kind in ("message", "body", "text") for kind in kinds)):
            return None
        return _reason_in([entry.message for entry in result.logs()])


def _reason_in(messages: Sequence[str]) -> str:
    log = "\n".join(message for message in messages if re.search(r"^Failed|Exception|[Ee]rror", message[:60]))
    if status := re.search(r"(?m)error=([1-5]\d\d)\W*$", log):
        phrases = {each.value: each.phrase for each in HTTPStatus}
        return f"it answers {status[1]} {phrases.get(int(status[1]), '')}".strip()
    found = (reason for pattern, reason in REASONS.items() if re.search(pattern, log, re.IGNORECASE))
    return next(found, "it does not take the alert")
