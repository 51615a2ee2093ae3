"""Tie the key of the model's endpoint to the address that it was given for.

A run remembers its address. Without this, opening another run would send today's key to that run's server.
"""

import hashlib
import os

MODEL_KEY = "DUALVAD_MODEL_KEY"


def key_check(base_url: str) -> str | None:
    """Return a short checksum of the address and the key, or None if there is no key."""
    key = os.environ.get(MODEL_KEY, "").strip()
    return hashlib.sha256(f"{base_url} {key}".encode()).hexdigest()[:8] if key else None
