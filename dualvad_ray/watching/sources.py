"""What is watched: folders, and streams with the names of their cameras."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from dualvad_ray.errors import InputError, without_secrets
from dualvad_ray.storage import Location, Where, short_hash

STREAM = re.compile(r"(?:(?P<name>[^=:]*)=)?(?P<address>rtsps?://.*)", re.IGNORECASE | re.DOTALL)
CAMERA_NAME = re.compile(r"\w[\w .-]{0,47}")
# A longer path may be a token, and these words say nothing about a camera.
PLAIN_PATH = re.compile(
    r"(?!(live|stream|video|main|sub|ch|channel|h26\d|media|profile|onvif)_?\d*$)[a-z][\w-]{0,13}", re.I
)


@dataclass(frozen=True)
class Stream:
    """A camera that is recorded."""

    camera: str
    address: str = field(repr=False)  # It may hold a password, so it is never shown or stored.


def parse_sources(sources: Iterable[Where]) -> tuple[list[Location], list[Stream]]:
    """Tell folders from streams, which are written `rtsp://…` or `NAME=rtsp://…`."""
    folders, streams = list[Location](), list[Stream]()
    for source in sources:
        text = str(source) if isinstance(source, Location) else os.fspath(source)
        if found := STREAM.fullmatch(text.strip()):
            streams.append(_stream(found["name"], found["address"]))
        elif "://" in text or not Location.of(text).is_folder():
            raise InputError(
                f"{without_secrets(text)} is neither a folder on this machine nor an rtsp:// address"
            )
        else:
            folders.append(Location.of(text))
    if not (folders or streams):
        raise InputError("give at least one folder or rtsp:// address to watch")
    if repeated := [name for name, uses in Counter(s.camera.casefold() for s in streams).items() if uses > 1]:
        raise InputError(f"two streams are both called {repeated[0]}: name each, as in gate=rtsp://…")
    # A folder within another is watched with that.
    outermost = [f for f in folders if not any(f.path.startswith(f"{other.path}/") for other in folders)]
    return list(dict.fromkeys(outermost)), streams


def _stream(name: str | None, address: str) -> Stream:
    try:
        parts = urlsplit(address)
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or "@" in parts.path + parts.query + parts.fragment:
        raise InputError(
            "an rtsp:// address cannot be read. In a password, write / as %2F, ? as %3F and # as %23"
        )
    if name is None:
        path = parts.path.strip("/")
        is_plain = PLAIN_PATH.fullmatch(path) and not parts.query
        name = (
            path
            if is_plain
            else f"{re.sub(r'[^a-z0-9.]+', '-', host)[:40]}-{short_hash(port, path, parts.query)[:4]}".lstrip(
                "-"
            )
        )
    if not CAMERA_NAME.fullmatch(name := name.strip()):
        raise InputError("a camera's name is up to 48 letters, digits, spaces, dots, dashes and underscores")
    return Stream(name, address[:4].lower() + address[4:])
