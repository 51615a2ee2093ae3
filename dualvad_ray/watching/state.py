"""What `watch` remembers across a restart, in `RUN/watch.json`."""

from typing import Literal

from pydantic import BaseModel, ValidationError

from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location

FILE = "watch.json"


class Alerted(BaseModel):
    """An incident that has had its alert, as far as it has gone on since."""

    alert: str
    track: str  # its site and camera, or else its event's id
    label: str | None
    start: float
    end: float
    last_seen: float


class WatchState(BaseModel):
    """It is written before the step that it is about, so that a restart can finish that step."""

    format_version: Literal[1] = 1
    first_starts: dict[str, float] = {}  # by folder. What was there before then raises no alert.
    recent: dict[str, float] = {}  # the ids of the live videos whose events may still change, and since when
    alerted: list[Alerted] = []
    cameras: dict[str, list[str]] = {}  # those that each folder has had files from
    silent: dict[str, str] = {}  # the alert of each camera from which nothing has arrived since

    @classmethod
    def read(cls, run: Location) -> "WatchState":
        try:
            return cls.model_validate_json((run / FILE).read())
        except FileNotFoundError:
            return cls()
        except ValidationError as error:
            raise InputError(
                f"{run / FILE} is damaged or from a newer release. "
                "If you delete it, `watch` starts as if for the first time"
            ) from error

    def write(self, run: Location) -> None:
        (run / FILE).write(self.model_dump_json().encode())

    def has_noted(self, alert: str) -> bool:
        return alert in self.silent.values() or any(each.alert == alert for each in self.alerted)
