"""The JSON file that describes a stored run, QA set, training folder or adapter."""

from typing import Any

from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location


def read_manifest(file: Location, kind: str, version: int, needs: tuple[str, ...] = ()) -> dict[str, Any]:
    """Read a manifest of at most this format version, which must have the keys `needs`."""
    if not file.exists():
        raise InputError(f"{file.parent} is not {kind}: it has no {file.name}")
    manifest = file.read_json()
    found = manifest.get("format_version") if isinstance(manifest, dict) else None
    if not isinstance(found, int):
        raise InputError(f"{file} has no format_version, so {file.parent} is not {kind}")
    if found > version:
        raise InputError(
            f"{file.parent} has format version {found}, and this release reads up to {version}: "
            "upgrade dualvad-ray"
        )
    if missing := [key for key in needs if key not in manifest]:
        raise InputError(f"{file} is damaged: it has no {missing[0]}")
    if not isinstance(manifest.get("settings", {}), dict):
        raise InputError(f"{file} is damaged: its settings are not an object")
    return dict(manifest)
