"""A camera's address as the user has typed it, with its name and its password."""

import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

from dualvad_ray.errors import InputError
from dualvad_ray.storage import short_hash

STREAM = re.compile(
    r"(?:(?P<name>[^=:]*)= *)?(?P<scheme>(?:rtsp|rtmp|http)s?)://(?:(?P<login>[^/?#]*)@)?(?P<rest>.*)",
    re.IGNORECASE | re.DOTALL,
)
CAMERA_NAME = re.compile(r"\w[\w .-]{0,47}")
# A longer path may be a token, and these words say nothing about a camera.
PLAIN_PATH = re.compile(
    r"(?!(live|stream|video|main|sub|ch|channel|h26\d|media|profile|onvif|flv|mjpe?g)_?\d*$)[a-z][\w-]{0,13}",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Stream:
    """A camera that is recorded. Only its name and its scheme are ever shown or stored."""

    camera: str
    scheme: str = field(repr=False)
    login: str = field(repr=False)  # the user and the password, as they were typed
    rest: str = field(repr=False)  # the host and all that follows, which may hold a password too

    @property
    def host(self) -> str | None:
        return urlsplit(f"//{self.rest}").hostname

    @property
    def logins(self) -> list[str]:
        """What the login may stand for. `%41` is likelier an escaped `A`, but may be meant as it is."""
        return list(dict.fromkeys([unquote(self.login), self.login]))

    def address(self, login: str = "") -> str:
        return f"{self.scheme}://{quote(login, safe=':')}{'@' if login else ''}{self.rest}"


def stream_from(text: str) -> Stream | None:
    """Read `ADDRESS` or `NAME=ADDRESS`. Return None if the text is no stream's address."""
    if not (found := STREAM.fullmatch(text.strip())):
        return None
    scheme, rest = found["scheme"].lower(), found["rest"]
    try:
        parts = urlsplit(f"//{rest}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or "#" in rest or "@" in (parts.path or parts.query):
        raise InputError(
            f"an {scheme}:// address cannot be read. In a password, write / as %2F, ? as %3F and # as %23"
        )
    if (name := found["name"]) is None:
        name = parts.path.strip("/")
        if parts.query or not PLAIN_PATH.fullmatch(name):
            name = (
                f"{re.sub(r'[^a-z0-9.]+', '-', host)[:40]}-{short_hash(port, name, parts.query)[:4]}".lstrip(
                    "-"
                )
            )
    if not CAMERA_NAME.fullmatch(name := name.strip()):
        raise InputError("a camera's name is up to 48 letters, digits, spaces, dots, dashes and underscores")
    return Stream(name, scheme, found["login"] or "", rest)
