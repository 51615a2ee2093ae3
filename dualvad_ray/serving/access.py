"""Who may use the server: anyone on this machine, or anyone with the key."""

import hashlib
import hmac
import ipaddress

from fastapi import HTTPException, Request

API_KEY = "DUALVAD_API_KEY"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def key_digest(key: str | None) -> bytes | None:
    """Only a digest travels to the gateway, as Ray keeps and shows a deployment's arguments."""
    return hashlib.sha256(key.strip().encode()).digest() if key else None


def check_access(request: Request, token: str | None, digest: bytes | None) -> None:
    """Refuse a request without the API key or, where none is set, from another machine."""
    if digest is not None:
        if not hmac.compare_digest(key_digest(token) or b"", digest):
            raise HTTPException(
                401, "send the API key as 'Authorization: Bearer KEY'", {"WWW-Authenticate": "Bearer"}
            )
    # Under `serve run` the bind address is not ours to check at the start, so each request is.
    elif not all(
        address and is_loopback(address[0]) for address in (request.client, request.scope.get("server"))
    ):
        raise HTTPException(403, f"without a key in {API_KEY}, this server answers only on loopback")
