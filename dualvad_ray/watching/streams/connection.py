"""Connect to a camera. Only formats that hold their video themselves are read, so no playlist is followed."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin, urlsplit

import av
import requests
import urllib3
from requests.auth import HTTPBasicAuth, HTTPDigestAuth

from dualvad_ray.errors import DualVadError
from dualvad_ray.watching.streams.address import Stream

TIMEOUT_SECONDS = 10.0  # A stream that sends nothing for this long has dropped.
# FFmpeg holds packets back while it looks at a stream. The first key frame says what it has missed.
PROBING = {"analyzeduration": "1000000", "fpsprobesize": "0"}
OPTIONS = {
    "rtsp": {
        "format_whitelist": "rtsp",
        "protocol_whitelist": "rtsp,rtsps,rtp,srtp,tcp,tls,udp",
        "rtsp_flags": "prefer_tcp",
        "allowed_media_types": "video",
    },
    "rtmp": {"format_whitelist": "flv,live_flv", "protocol_whitelist": "rtmp,rtmps,tcp,tls"},
    "http": {"format_whitelist": "mpjpeg,flv,live_flv,mpegts", "protocol_whitelist": "none"},
}
MOST_REDIRECTS = 3


class StreamError(DualVadError):
    """A camera cannot be recorded just now. The message never holds its address."""


class RefusedError(StreamError):
    """The camera has refused the user or the password, and may lock out whoever tries too often."""


@contextlib.contextmanager
def connect(stream: Stream, login: str) -> Iterator[Any]:
    """Give a camera's video stream. Whatever goes wrong on the way is raised as a `StreamError`."""
    kind = stream.scheme.removesuffix("s")
    with contextlib.ExitStack() as stack, _in_plain_words(kind):
        source: Any = stream.address(login)
        known_format = None
        if kind == "http":
            source = stack.enter_context(_request(stream, login))
            known_format = "mpjpeg" if "multipart" in source.headers.get("Content-Type", "").lower() else None
            source = _Body(source)
        options = PROBING | OPTIONS[kind]
        container = av.open(source, "r", known_format, container_options=options, timeout=TIMEOUT_SECONDS)
        stack.enter_context(container)
        if not container.streams.video:
            raise StreamError("the stream holds no video")
        yield container.streams.video[0]


class _Body:
    """The body of a response, which gives what has come without waiting for more."""

    def __init__(self, response: requests.Response) -> None:
        self.raw = response.raw

    def read(self, size: int) -> bytes:
        try:
            return self.raw.read1(size) or b""
        except (urllib3.exceptions.HTTPError, OSError):
            return b""


@contextlib.contextmanager
def _request(stream: Stream, login: str) -> Iterator[requests.Response]:
    """FFmpeg's own client would follow a redirect to any host, and knows only MD5 digests."""
    # A camera signs its own certificate, which FFmpeg does not check for rtsps:// either.
    warnings.filterwarnings("ignore", category=urllib3.exceptions.InsecureRequestWarning)
    address, (user, _, password), redirects = stream.address(), login.partition(":"), 0
    with requests.Session() as session:
        session.trust_env, session.verify, session.headers["Accept-Encoding"] = False, False, "identity"
        while True:
            with session.get(
                address, stream=True, allow_redirects=False, timeout=TIMEOUT_SECONDS
            ) as response:
                if response.is_redirect:
                    address, redirects = urljoin(address, response.headers["Location"]), redirects + 1
                    if urlsplit(address).hostname != stream.host or redirects > MOST_REDIRECTS:
                        raise StreamError("its address redirects to another host, or in a circle")
                elif response.status_code == 401 and login and not session.auth:
                    is_digest = "digest" in response.headers.get("WWW-Authenticate", "").lower()
                    session.auth = (
                        HTTPDigestAuth(user, password)
                        if is_digest
                        else HTTPBasicAuth(user.encode(), password.encode())
                    )
                elif response.status_code in (401, 403):
                    raise RefusedError(f"it refuses the user or the password ({response.status_code})")
                elif not response.ok:
                    raise StreamError(f"it answers with HTTP status {response.status_code}")
                else:
                    yield response
                    return


@contextlib.contextmanager
def _in_plain_words(kind: str) -> Iterator[None]:
    """The libraries' own messages would hold the address."""
    try:
        yield
    except av.HTTPForbiddenError:
        raise RefusedError("it refuses the user or the password (403)") from None
    except av.HTTPUnauthorizedError:
        raise RefusedError(
            "it refuses the user or the password (401). If they are right, it may want a SHA-256 digest: "
            "set it to MD5, or relay it with go2rtc or MediaMTX and watch the relay"
        ) from None
    except (av.ExitError, requests.Timeout):
        raise StreamError("it does not answer") from None
    except requests.RequestException:
        raise StreamError("no connection to it can be made") from None
    except av.FFmpegError as error:
        if kind == "http" and isinstance(error, av.InvalidDataError | av.ArgumentError):
            raise StreamError(
                "it sends no MJPEG, FLV or MPEG-TS. Relay a playlist or anything else with go2rtc or MediaMTX"
            ) from None
        raise StreamError(str(error.strerror)) from None
