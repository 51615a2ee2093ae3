"""Who may use the server: anyone with the key or, where none is set, programs on this machine."""

import errno
import hashlib
import hmac
import ipaddress
import os
import socket
from collections.abc import Callable, Collection
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from dualvad_ray.errors import InputError, SettingsError

API_KEY = "DUALVAD_API_KEY"
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def listen_on(host: str, port: int) -> socket.socket:
    """Return a socket that listens. Without an API key, it may only be on loopback."""
    if not is_loopback(host) and not os.environ.get(API_KEY):
        raise SettingsError(f"{host} can be reached from other machines: set an API key in {API_KEY}")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        taken = error.errno == errno.EADDRINUSE
        reason = "another program has that port, so choose another with --port" if taken else error.strerror
        raise InputError(f"cannot listen on {host}:{port}: {reason}") from error


def key_digest(key: str | None) -> bytes | None:
    """Only a digest travels to the gateway, as Ray keeps and shows a deployment's arguments."""
    return hashlib.sha256(key.strip().encode()).digest() if key else None


def guard(api: FastAPI, digest: bytes | None, allowed_hosts: Callable[[], Collection[str]]) -> Any:
    """Give an application the access rules, and return the dependency for its routes that need the key."""
    if digest is None:
        api.add_middleware(OwnSiteOnly, allowed_hosts)

    async def allowed(request: Request, bearer: Bearer) -> None:
        check_access(request, bearer.credentials if bearer else None, digest)

    return Depends(allowed)


def check_access(request: Request, token: str | None, digest: bytes | None) -> None:
    """Refuse a request without the API key or, where none is set, from another machine."""
    if digest is not None:
        if not hmac.compare_digest(key_digest(token) or b"", digest):
            problem = "the API key is wrong" if token else "this server needs an API key"
            advice = f"send the one in the server's {API_KEY} as 'Authorization: Bearer KEY'"
            raise HTTPException(401, f"{problem}: {advice}", {"WWW-Authenticate": "Bearer"})
    # Under `serve run` the bind address is not ours to check at the start, so each request is.
    elif not all(
        address and is_loopback(address[0]) for address in (request.client, request.scope.get("server"))
    ):
        raise HTTPException(403, f"without a key in {API_KEY}, this server answers only on loopback")


class OwnSiteOnly:
    """Middleware that keeps the web pages of other sites from using a server that has no key.

    The user's browser is on this machine. It gives such a page away by the `Origin` header or, if the page's
    site has pointed its own name at loopback, by the `Host` header.
    """

    def __init__(self, app: ASGIApp, allowed_hosts: Callable[[], Collection[str]]) -> None:
        self.app, self.allowed_hosts = app, allowed_hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self.app
        if scope["type"] == "http" and (foreign := self._foreign_header(scope)):
            detail = (
                f"without a key in {API_KEY}, this server refuses the foreign {foreign}. "
                "If that is your own proxy, add its name to the setting serve.allowed_hosts"
            )
            answer = JSONResponse({"detail": detail}, 403)
        await answer(scope, receive, send)

    def _foreign_header(self, scope: Scope) -> str | None:
        headers, bound_to = Headers(scope=scope), (scope.get("server") or ["localhost"])[0]
        host, origin = headers.get("host", "localhost").lower(), headers.get("origin")
        if not (is_loopback(name := _host_name(f"//{host}")) or name in (bound_to, *self.allowed_hosts())):
            return f"Host {host!r}"
        # A page on another port of this machine is another site too.
        is_own = origin is None or origin.lower().partition("://")[2] == host
        return None if is_own or _host_name(origin or "") in self.allowed_hosts() else f"Origin {origin!r}"


def _host_name(address: str) -> str:
    try:
        return urlsplit(address).hostname or ""
    except ValueError:  # Its brackets do not match.
        return ""
