"""What `watch` remembers across a restart, in `RUN/watch.json`."""

import time
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from dualvad_ray.cameras.names import CameraNames
from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location
from dualvad_ray.store.migrations import upgrade_watch_state

FILE = "watch.json"


class Alerted(BaseModel):
    """An incident that has had its alert, or waits for that, as far as it has gone on since."""

    track: str  # its camera, or else its event's id
    label: str | None
    start: float
    end: float
    last_seen: float
    peak: float | None = None  # when it last peaked
    score: float = 1  # at that peak
    rule: str | None = None
    is_waiting: bool = False  # for its alert, which its rule's pause may hold back
    alerted_at: float | None = None  # the time of its footage from which the next pause counts
    fields: dict[str, Any] = {}  # of its alert, for updates
    told: list[str] = []  # the changes that programs have been told of
    grown_at: float = 0  # when its end last moved


class Outage(BaseModel):
    """Something that keeps `watch` from seeing or telling, and has had its alert."""

    type: str  # of that alert
    subject: str
    camera: str | None = None
    since: float | None = None
    until: float | None = None
    reason: str = ""


class WatchState(BaseModel):
    """The state is written before the step that it is about, so that a restart can finish that step."""

    format_version: Literal[2] = 2
    first_starts: dict[str, float] = {}  # by folder or stream. Footage from before raises no alert.
    recent: dict[str, float] = {}  # the ids of the live videos whose events may still change, and since when
    alerted: list[Alerted] = []
    cameras: dict[str, list[str]] = {}  # those that each folder has had files from
    outages: dict[str, Outage] = {}  # by the name of a camera, or by a sentence that names something else
    past_outages: list[Outage] = []
    last_digest: float | None = None  # the Unix time at which it was sent
    last_alert: str = ""  # Alerts are named in rising order, and this state accounts for those up to here.
    written: float | None = None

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
        self.written = time.time()
        (run / FILE).write(self.model_dump_json().encode())
