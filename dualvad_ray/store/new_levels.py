"""The alarm levels that `calibrate` leaves in a run, until a job takes them."""

import contextlib
from collections.abc import Sequence
from typing import Any

from dualvad_ray.config.rules import Level
from dualvad_ray.storage import Location
from dualvad_ray.video.fingerprint import size_and_date

NEW_LEVELS = "new_levels.json"


def leave_levels(run: Location, levels: Sequence[Level]) -> None:
    (run / NEW_LEVELS).write_json([level.model_dump(mode="json") for level in levels])


def with_new_levels(run: Location, stored: dict[str, Any]) -> dict[str, Any]:
    """Return a run's stored settings with the levels that have been left for it, if any."""
    with contextlib.suppress(FileNotFoundError):
        return stored | {"events": stored.get("events", {}) | {"levels": (run / NEW_LEVELS).read_json()}}
    return stored


class NewLevels:
    """The levels that wait in a run now. Make it before `with_new_levels` reads them."""

    def __init__(self, run: Location) -> None:
        self._file = run / NEW_LEVELS
        self._stamp = size_and_date(self._file)

    def forget(self) -> None:
        """Call it once a job has applied or overruled them. Levels that have been left since then stay."""
        if self._stamp and size_and_date(self._file) == self._stamp:
            self._file.delete()
