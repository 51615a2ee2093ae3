"""What `watch` sends."""

from collections.abc import Sequence
from typing import Any, NamedTuple

# An alert's `type`.
EVENT, UPDATE, DIGEST, SETTINGS, TEST = "event", "update", "digest", "settings", "test"
SILENCE, STOP, BEHIND, UNDELIVERED, RECOVERY = "silence", "stop", "behind", "undelivered", "recovery"


class Alert(NamedTuple):
    """One message for the receivers. It is stored as a list of these fields, so a new one goes last."""

    title: str
    body: str
    fields: dict[str, Any]  # the line of JSON
    picture: str = ""  # a JPEG in base 64
    receivers: Sequence[str] = ()  # the names of those that get it; with none, all do
