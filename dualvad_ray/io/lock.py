"""One driver at a time for an output folder."""

import contextlib
import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator

import filelock

from dualvad_ray.errors import InputError, StoppedError
from dualvad_ray.io.storage import Location

log = logging.getLogger(__name__)

LOCK = ".lock"
RENEW_SECONDS = 5.0
EXPIRE_SECONDS = 20.0
SETTLE_SECONDS = 1.0


@contextlib.contextmanager
def claim(folder: Location, manifest: str) -> Iterator[None]:
    """Hold a folder that is new, empty or ours (it has `manifest`). The claim ends with the process."""
    if folder.exists() and not (folder / manifest).exists():
        if not folder.is_folder():
            raise InputError(f"{folder} is a file; --out takes a folder")
        if any(not name.startswith(".") for name in folder.files()):
            raise InputError(f"{folder} holds other files and no {manifest}: choose an empty or new folder")
    with (_lease if folder.scheme else _file_lock)(folder / LOCK):
        yield


def _busy(file: Location) -> InputError:
    return InputError(f"another job is writing to {file.parent}: wait for it, or use another --out")


@contextlib.contextmanager
def _file_lock(file: Location) -> Iterator[None]:
    lock = filelock.FileLock(file.path, blocking=False)
    try:
        os.makedirs(file.parent.path, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise _busy(file) from None
    except OSError as error:
        raise InputError(f"cannot write to {file.parent}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _lease(file: Location) -> Iterator[None]:
    """Object stores have no locks, so the holder keeps rewriting a file. No clocks are compared."""
    if file.exists():
        log.info("Checking that the job which last held %s has ended.", file.parent)
        seen, deadline = file.read(), time.monotonic() + EXPIRE_SECONDS
        while time.monotonic() < deadline and file.exists():
            if file.read() != seen:
                raise _busy(file)
            time.sleep(SETTLE_SECONDS)
    mine = uuid.uuid4().hex.encode()
    file.write(mine)
    time.sleep(SETTLE_SECONDS)  # Of two drivers that start together, the later writer wins.
    if file.read() != mine:
        raise _busy(file)
    done = threading.Event()

    def renew() -> None:
        while not done.wait(RENEW_SECONDS):
            with contextlib.suppress(StoppedError):
                file.write(uuid.uuid4().hex.encode())

    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        file.delete()
