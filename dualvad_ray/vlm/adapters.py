"""An adapter's folder: PEFT's files, the processor's, and a manifest that names the base model."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dualvad_ray.storage import Location, Where
from dualvad_ray.store.manifest import read_manifest

FORMAT_VERSION = 1
MANIFEST = "dualvad.json"
PEFT_FILES = ("adapter_config.json", "adapter_model.safetensors")


def adapter_manifest(folder: Where) -> dict[str, Any]:
    return read_manifest(
        Location.of(folder) / MANIFEST, "an adapter", FORMAT_VERSION, ("base_model", "settings")
    )


@contextlib.contextmanager
def adapter_on_disk(folder: Where) -> Iterator[Path]:
    """Give a local folder with the adapter's files, which are fetched if they are on an object store."""
    location = Location.of(folder)
    if not location.scheme:
        yield Path(location.path)
        return
    with tempfile.TemporaryDirectory() as copy:
        for name in PEFT_FILES:
            Path(copy, name).write_bytes((location / name).read())
        yield Path(copy)
