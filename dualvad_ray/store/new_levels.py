"""The alarm levels that `calibrate` leaves in a run, until a job takes them."""

import contextlib
from collections.abc import Sequence
from typing import Any

from dualvad_ray.config import Settings
from dualvad_ray.config.rules import Level
from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location

NEW_LEVELS = "new_levels.json"


def leave_levels(run: Location, levels: Sequence[Level]) -> None:
    (run / NEW_LEVELS).write_json([level.model_dump(mode="json") for level in levels])


def with_new_levels(run: Location, stored: dict[str, Any]) -> dict[str, Any]:
    """Return a run's stored settings with the levels that have been left for it, if any."""
    with contextlib.suppress(FileNotFoundError):
        return stored | {"events": stored.get("events", {}) | {"levels": (run / NEW_LEVELS).read_json()}}
    return stored


def forget_if_applied(run: Location, settings: Settings) -> None:
    with contextlib.suppress(FileNotFoundError, InputError):
        if (run / NEW_LEVELS).read_json() == settings.events.model_dump(mode="json")["levels"]:
            (run / NEW_LEVELS).delete()
