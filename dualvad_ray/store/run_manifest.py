"""Read `run.json`. If it is lost and has no copy, make one from what else the run's folder holds."""

import contextlib
from typing import Any

import pydantic_core

from dualvad_ray.config import Settings
from dualvad_ray.config.stored import stored_form
from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location
from dualvad_ray.store.earlier_defaults import with_present_defaults
from dualvad_ray.store.manifest import LostManifestError, has_manifest, read_manifest, warn_once
from dualvad_ray.store.migrations import RUN_VERSION, layout_without_manifest, version_1_entries
from dualvad_ray.store.shards import CATALOG, PENDING

MANIFEST = "run.json"


def is_run(folder: Location) -> bool:
    """Say whether a folder is a run, even one whose manifest is lost."""
    return has_manifest(folder / MANIFEST) or _holds_a_runs_files(folder)


def read_run_manifest(folder: Location, stand_in: Settings | None = None) -> dict[str, Any]:
    """Return the manifest. If the run's settings are lost, those of `stand_in` take their place."""
    manifest, has_settings = _read_or_restore(folder)
    if has_settings:
        return manifest
    if stand_in:
        return manifest | {"settings": stored_form(stand_in), "has_lost_settings": True}
    raise InputError(
        f"{folder / MANIFEST} is missing or cut off, and the run's settings with it. To restore the run, "
        "give its `scan` or `probe` command again, with the settings that it was made with"
    )


def published_shards(folder: Location) -> list[dict[str, Any]]:
    """Return the newest manifest's list of files, by which a reader tells whether the run has changed."""
    return read_run_manifest(folder).get("shards", [])


def readable_settings(folder: Location) -> tuple[dict[str, Any], bool]:
    """Return the settings that a job on a run starts from, and whether the run still has all of them."""
    manifest, has_settings = _read_or_restore(folder)
    return with_present_defaults(manifest["settings"]), has_settings


def _read_or_restore(folder: Location) -> tuple[dict[str, Any], bool]:
    """Return the manifest, and whether it has all of the run's settings."""
    try:
        return read_manifest(folder / MANIFEST, "a run", RUN_VERSION, ("finished", "settings")), True
    except LostManifestError:
        if not _holds_a_runs_files(folder):
            raise
    warn_once(f"{folder / MANIFEST} is missing or damaged, so it is restored from the run's other files.")
    start = _readable_start(folder / MANIFEST)
    whole = dict(list(start.items())[:-1])  # The last entry is the one that may be cut off.
    settings = start["settings"] if isinstance(start.get("settings"), dict) else {}
    has_settings = bool(settings) and "settings" in whole
    manifest: dict[str, Any] = {"identities": {}} | whole | layout_without_manifest(folder)
    return manifest | {
        "settings": settings if has_settings else dict(list(settings.items())[:-1])
    }, has_settings


def _readable_start(file: Location) -> dict[str, Any]:
    with contextlib.suppress(FileNotFoundError, ValueError):
        if isinstance(start := pydantic_core.from_json(file.read().rstrip(b"\0"), allow_partial=True), dict):
            return start
    return {}


def _holds_a_runs_files(folder: Location) -> bool:
    return folder.is_folder() and (
        bool(version_1_entries(folder)) or any((folder / table).files() for table in (CATALOG, PENDING))
    )
