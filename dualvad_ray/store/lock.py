"""One driver at a time for an output folder."""

import contextlib
import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

import filelock

from dualvad_ray.errors import BusyError, InputError, StoppedError
from dualvad_ray.storage import Location
from dualvad_ray.store.shards import SPARE

log = logging.getLogger(__name__)

LOCK = ".lock"
RENEW_SECONDS = 5.0
EXPIRE_SECONDS = 20.0
SETTLE_SECONDS = 1.0


@dataclass(frozen=True)
class Claim:
    """The right to write to a folder. A lock on a disk cannot be lost, but a lease on an object store can."""

    lease: Location | None = None
    holder: str = ""

    def is_lost(self) -> bool:
        """Say whether another job is known to have taken the folder."""
        with contextlib.suppress(OSError):
            return self.lease is not None and _holder(self.lease) != self.holder
        return False

    def check(self) -> None:
        """Call this before publishing. It stops a job that stalled so long that another took its folder."""
        if self.lease is None:
            return
        if _holder(self.lease) != self.holder:
            raise StoppedError(
                f"this job stalled, and another has taken over {self.lease.parent}: nothing was published"
            )
        _renew(self.lease, self.holder)  # A job that is waiting for the lease to lapse sees that it has not.


@contextlib.contextmanager
def claim(folder: Location, manifest: str) -> Iterator[Claim]:
    """Hold a folder that is new, empty or ours (it has `manifest`). The claim ends with the process."""
    if folder.exists() and not (folder / manifest).exists():
        if not folder.is_folder():
            raise InputError(f"{folder} is a file; --out takes a folder")
        if any(not name.startswith((".", f"{SPARE}/")) for name in folder.files()):
            raise InputError(f"{folder} holds other files and no {manifest}: choose an empty or new folder")
    with (_lease if folder.scheme else _file_lock)(folder / LOCK) as held:
        yield held


def _busy(file: Location) -> BusyError:
    return BusyError(f"another job is writing to {file.parent}: wait for it, or use another --out")


@contextlib.contextmanager
def _file_lock(file: Location) -> Iterator[Claim]:
    lock = filelock.FileLock(file.path, blocking=False)
    try:
        os.makedirs(file.parent.path, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise _busy(file) from None
    except OSError as error:
        raise InputError(f"cannot write to {file.parent}: {error.strerror}") from error
    try:
        file.parent.delete_abandoned_drafts()
        yield Claim()
    finally:
        lock.release()


@contextlib.contextmanager
def _lease(file: Location) -> Iterator[Claim]:
    """Object stores have no locks, so the holder keeps rewriting a file. No clocks are compared."""
    if seen := _content(file):
        log.info("Checking that the job which last held %s has ended.", file.parent)
        deadline = time.monotonic() + EXPIRE_SECONDS
        while time.monotonic() < deadline and seen:
            time.sleep(SETTLE_SECONDS)
            if (now := _content(file)) not in (seen, ""):
                raise _busy(file)
            seen = now
    held, done = Claim(file, uuid.uuid4().hex), threading.Event()
    _renew(file, held.holder)
    time.sleep(SETTLE_SECONDS)  # Of two drivers that start together, the later writer wins.
    if _holder(file) != held.holder:
        raise _busy(file)

    def keep() -> None:
        while not done.wait(RENEW_SECONDS):
            with contextlib.suppress(StoppedError, OSError):  # The job itself finds out when it publishes.
                held.check()

    thread = threading.Thread(target=keep, daemon=True)
    thread.start()
    try:
        yield held
    finally:
        done.set()
        thread.join()
        if _holder(file) == held.holder:
            file.delete()


def _renew(lease: Location, holder: str) -> None:
    lease.write(f"{holder} {uuid.uuid4().hex}".encode())


def _holder(lease: Location) -> str:
    return _content(lease).partition(" ")[0]


def _content(lease: Location) -> str:
    try:
        return lease.read().decode(errors="replace")
    except FileNotFoundError:
        return ""
