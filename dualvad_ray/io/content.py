"""Know a video file by what it holds, whatever its name, place or date."""

import hashlib

from dualvad_ray.io.storage import Location

SAMPLES, SAMPLE_BYTES = 8, 1 << 15


def fingerprint(file: Location) -> str:
    """Hash a file's size and 256 kB of it: its start, its end and evenly spread samples between them."""
    with file.open() as stream:
        size = stream.size()
        if size <= SAMPLES * SAMPLE_BYTES:
            return short_hash(size, stream.read())
        offsets = ((size - SAMPLE_BYTES) * sample // (SAMPLES - 1) for sample in range(SAMPLES))
        return short_hash(size, *(stream.read_at(SAMPLE_BYTES, offset) for offset in offsets))


def short_hash(*values: object) -> str:
    """Return 20 hexadecimal digits that stand for the values. Stored runs rely on this never changing."""
    joined = b"\0".join(value if isinstance(value, bytes) else str(value).encode() for value in values)
    return hashlib.sha256(joined).hexdigest()[:20]
