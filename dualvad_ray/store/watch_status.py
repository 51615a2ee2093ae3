"""How a run's `watch` is doing, which it writes down every few seconds for others to read."""

import contextlib
import os
import socket
import time
from datetime import datetime

import psutil
from pydantic import BaseModel, ValidationError

from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location

STATUS = "status.json"
STALE_SECONDS = 30.0
UNUSED_EDIT = "An edit of the settings is not used, and the earlier rules go on"


class CameraStatus(BaseModel):
    """One camera."""

    camera: str
    last_footage: datetime | None = None
    lag_seconds: float = 0  # how long its footage waits to be scanned
    problem: str | None = None


class ReceiverStatus(BaseModel):
    """One receiver."""

    receiver: str
    last_delivery: datetime | None = None
    waiting: int = 0  # alerts
    problem: str | None = None


class DiskStatus(BaseModel):
    """The disk that the run lies on."""

    free_bytes: int
    total_bytes: int


class Status(BaseModel):
    """Without a `problem`, a `watch` is running and keeps up."""

    running: bool = False
    keeps_up: bool = False
    is_stopped: bool = False  # whether the scan has stood still long enough for an alert
    problem: str | None = "no watch has run here"
    unused_edit: str | None = None  # why the config files, as they are now, are not in force
    reported: datetime | None = None
    cameras: list[CameraStatus] = []
    receivers: list[ReceiverStatus] = []
    disk: DiskStatus | None = None


class _Stored(Status):
    """With the process that wrote it, by which its death shows at once on the same machine."""

    host: str
    pid: int


def write_status(run: Location, status: Status) -> None:
    stored = _Stored(**dict(status), host=socket.gethostname(), pid=os.getpid())
    (run / STATUS).write(stored.model_dump_json().encode())


def read_status(run: Location) -> Status:
    """Return the last report, corrected for what has become of its `watch` since."""
    try:
        stored = _Stored.model_validate((run / STATUS).read_json())
    except (FileNotFoundError, InputError, ValidationError):
        return Status()
    status = Status(**dict(stored))
    age = time.time() - (stored.reported.timestamp() if stored.reported else 0)
    is_alive = _exists(stored.pid) if stored.host == socket.gethostname() else age < STALE_SECONDS
    if not (stored.running and is_alive):
        return status.model_copy(
            update={"running": False, "keeps_up": False, "problem": "no watch is running"}
        )
    if age >= STALE_SECONDS:
        problem = f"it has not reported for {age:.0f} seconds, so it hangs or its disk is full"
        return status.model_copy(update={"keeps_up": False, "problem": problem})
    return status


def _exists(pid: int) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
