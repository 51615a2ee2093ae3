"""The JSON file that describes a stored run, QA set, training folder or adapter."""

import functools
import logging
from typing import Any

from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location
from dualvad_ray.store.migrations import with_later_settings

log = logging.getLogger(__name__)


class LostManifestError(InputError):
    """A manifest is missing, cut off or lacks what it must hold."""


def write_manifest(file: Location, manifest: dict[str, Any]) -> None:
    """Write a manifest, and before it a copy that stands in if it is ever lost."""
    for each in (backup_of(file), file):
        each.write_json(manifest)


def read_manifest(file: Location, kind: str, version: int, needs: tuple[str, ...] = ()) -> dict[str, Any]:
    """Read a manifest of at most this format version, which must have the keys `needs`."""
    try:
        return _read(file, kind, version, needs)
    except LostManifestError as error:
        try:
            manifest = _read(backup_of(file), kind, version, needs)
        except LostManifestError:
            raise error from None
    warn_once(f"{file} is missing or damaged, so its copy stands in. The next job writes it again.")
    return manifest


def has_manifest(file: Location) -> bool:
    return file.exists() or backup_of(file).exists()


def backup_of(file: Location) -> Location:
    return file.parent / "_backup" / file.name


@functools.cache
def warn_once(message: str) -> None:
    """A manifest is read many times by one command."""
    log.warning(message)


def _read(file: Location, kind: str, version: int, needs: tuple[str, ...]) -> dict[str, Any]:
    if not file.exists():
        raise LostManifestError(f"{file.parent} is not {kind}: it has no {file.name}")
    try:
        manifest = file.read_json()
    except InputError as error:
        raise LostManifestError(str(error)) from error
    found = manifest.get("format_version") if isinstance(manifest, dict) else None
    if not isinstance(found, int):
        raise LostManifestError(f"{file} has no format_version, so {file.parent} is not {kind}")
    if found > version:
        raise InputError(
            f"{file.parent} has format version {found}, and this release reads up to {version}: "
            "upgrade dualvad-ray"
        )
    if missing := [key for key in needs if key not in manifest]:
        raise LostManifestError(f"{file} is damaged: it has no {missing[0]}")
    if "settings" not in manifest:
        return manifest
    if not isinstance(manifest["settings"], dict):
        raise LostManifestError(f"{file} is damaged: its settings are not an object")
    return manifest | {"settings": with_later_settings(manifest["settings"])}
