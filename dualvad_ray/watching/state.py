"""What `watch` remembers across a restart, in `RUN/watch.json`."""

from typing import Literal

from pydantic import BaseModel, ValidationError

from dualvad_ray.cameras.names import CameraNames
from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location
from dualvad_ray.store.migrations import upgrade_watch_state

FILE = "watch.json"


class Alerted(BaseModel):
    """An incident that has had its alert, as far as it has gone on since."""

    alert: str
    track: str  # its camera, or else its event's id
    label: str | None
    start: float
    end: float
    last_seen: float


class WatchState(BaseModel):
    """It is written before the step that it is about, so that a restart can finish that step."""

    format_version: Literal[2] = 2
    first_starts: dict[str, float] = {}  # by folder. What was there before then raises no alert.
    recent: dict[str, float] = {}  # the ids of the live videos whose events may still change, and since when
    alerted: list[Alerted] = []
    cameras: dict[str, list[str]] = {}  # those that each folder has had files from
    silent: dict[str, str] = {}  # the alert of each camera from which nothing has arrived since

    @classmethod
    def read(cls, run: Location, cameras: CameraNames) -> "WatchState":
        try:
            return cls.model_validate(upgrade_watch_state((run / FILE).read_json(), cameras))
        except FileNotFoundError:
            return cls()
        except (InputError, ValidationError, AttributeError, LookupError, TypeError) as error:
            raise InputError(
                f"{run / FILE} is damaged or from a newer release. "
                "If you delete it, `watch` starts as if for the first time"
            ) from error

    def write(self, run: Location) -> None:
        (run / FILE).write(self.model_dump_json().encode())

    def has_noted(self, alert: str) -> bool:
        return alert in self.silent.values() or any(each.alert == alert for each in self.alerted)
