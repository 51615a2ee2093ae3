"""What people have said about a run's footage: one small file for each change, in `RUN/verdicts`.

A file is written whole and never changed, so no crash, job or second writer can spoil another's.
"""

import logging
import re
import threading
import time
import uuid
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, StringConstraints, ValidationError

from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location
from dualvad_ray.threads import for_each

log = logging.getLogger(__name__)

VERDICTS = "verdicts"
REAL, FALSE_ALARM = "real", "false_alarm"
FILE_NAME = re.compile(r"[0-9a-f]{16}-[0-9a-f]{8}\.json")  # The first part is the time, which orders them.
MAX_LABEL, MAX_NOTE = 200, 2000


class Remarks(BaseModel):
    """What one change says. A field that is None stays as it was, and an empty one is cleared."""

    verdict: Literal["real", "false_alarm", ""] | None = None
    corrected_label: Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_LABEL)] | None = (
        None
    )
    note: Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_NOTE)] | None = None


class Change(Remarks):
    """One change, with the span that it is about: in its video, and by the camera's clock if there is one."""

    model_config = ConfigDict(allow_inf_nan=False)

    format_version: Literal[1] = 1
    written: datetime
    video: str  # its id in the run, which a renamed file keeps
    content: str
    span: float  # This and its first picture tell whether a file with other content has only grown.
    opening: list[int]
    start: float
    end: float
    label: str | None = None  # that of the event which a verdict was given on
    # If other events lie in the span: the subject of the one that it is about, and theirs.
    about: str | None = None
    beside: list[str] | None = None
    camera: str | None = None
    camera_path: str | None = None  # By its site, the camera is found in another run too.
    start_time: AwareDatetime | None = None
    end_time: AwareDatetime | None = None


class VerdictLog:
    """The changes, by file name and in order."""

    def __init__(self, run: Location) -> None:
        self.folder = run / VERDICTS
        self.changes: dict[str, Change] = {}
        self._unreadable: set[str] = set()
        self._lock = threading.Lock()  # `changes` is replaced and never changed, so readers need none.
        self.refresh()

    def refresh(self) -> None:
        """Take in what others have added or undone."""
        with self._lock:
            names = [name for name in self.folder.files(recursive=False) if FILE_NAME.fullmatch(name)]
            new = [name for name in names if name not in self.changes and name not in self._unreadable]
            known = self.changes | dict(
                zip(new, for_each(self._read, new, bool(self.folder.scheme)), strict=True)
            )
            self.changes = {name: change for name in names if (change := known.get(name))}

    def add(self, change: Change) -> str:
        """Store a change after all that are known, even if the clock has gone back. Return its name."""
        with self._lock:
            latest = int(next(reversed(self.changes), "0")[:16], 16)
            name = f"{max(time.time_ns(), latest + 1):016x}-{uuid.uuid4().hex[:8]}.json"
            (self.folder / name).write(change.model_dump_json(exclude_none=True).encode())
            self.changes = self.changes | {name: change}
        return name

    def undo(self, name: str) -> None:
        if not FILE_NAME.fullmatch(name):
            raise InputError("there is no such change")
        with self._lock:
            (self.folder / name).delete()
            self.changes = {other: change for other, change in self.changes.items() if other != name}

    def _read(self, name: str) -> Change | None:
        try:
            return Change.model_validate_json((self.folder / name).read())
        except FileNotFoundError:  # It has just been undone.
            return None
        except ValidationError:
            log.warning("%s is damaged or from a newer release, so it is left out.", self.folder / name)
            self._unreadable.add(name)
            return None
