"""`qa.json`: what a QA set was built from, so that a rerun cannot quietly undo it."""

from typing import Any

from dualvad_ray.config import Settings
from dualvad_ray.config.stored import check_unchanged
from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location
from dualvad_ray.store.manifest import has_manifest, read_manifest, write_manifest

FORMAT_VERSION = 1  # of the whole QA set
MANIFEST = "qa.json"
SPLIT_KEYS = ("qa.seed", "qa.test_share", "qa.validation_share")


def open_manifest(
    folder: Location, settings: Settings, given: dict[str, bool], names_teacher: bool
) -> dict[str, Any]:
    """Return the last finished build's manifest, if any. `given` says which optional files this build has."""
    if not has_manifest(folder / MANIFEST):
        write_qa_manifest(folder, finished=False)
    stored = qa_manifest(folder)
    if stored["finished"]:
        check_unchanged(stored["settings"], settings, SPLIT_KEYS, (), folder)
        for flag, present in given.items():
            if stored["given"][flag] and not present:
                raise InputError(f"{folder} was built with --{flag}: give it again, or use a new --out")
        if not names_teacher and (teacher := stored["settings"].get("teacher", {})).get("base_url"):
            raise InputError(
                f"{folder} was written by the teacher {teacher['model']}: give its settings again, "
                "or replace its answers with the local model's by --set teacher.base_url=null"
            )
    return stored


def write_qa_manifest(folder: Location, finished: bool, **details: Any) -> None:
    write_manifest(folder / MANIFEST, {"format_version": FORMAT_VERSION, "finished": finished, **details})


def qa_manifest(folder: Location) -> dict[str, Any]:
    return read_manifest(folder / MANIFEST, "a QA set", FORMAT_VERSION, ("finished",))
