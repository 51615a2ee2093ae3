"""One driver at a time for an output folder."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

import filelock

from dualvad_ray.errors import BusyError, InputError, StoppedError
from dualvad_ray.storage import Location
from dualvad_ray.store.lease import Lease
from dualvad_ray.store.manifest import has_manifest
from dualvad_ray.store.run_manifest import MANIFEST, is_run
from dualvad_ray.store.shards import SPARE

LOCK = ".lock"


@dataclass(frozen=True)
class Claim:
    """The right to write to a folder. A lock on a disk cannot be lost, but a lease on an object store can."""

    lease: Lease | None = None

    def is_lost(self) -> bool:
        """Say whether another job is known to have taken the folder."""
        with contextlib.suppress(OSError):
            return self.lease is not None and not self.lease.is_held()
        return False

    def check(self) -> None:
        """Call this before publishing. It stops a job that stalled so long that another took its folder."""
        if self.lease and not self.lease.renew():
            folder = self.lease.file.parent
            raise StoppedError(
                f"this job stalled, and another has taken over {folder}: nothing was published"
            )


@contextlib.contextmanager
def claim(folder: Location, manifest: str) -> Iterator[Claim]:
    """Hold a folder that is new, empty or ours (it has `manifest`). The claim ends with the process."""
    if folder.exists() and not (is_run(folder) if manifest == MANIFEST else has_manifest(folder / manifest)):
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
    if not (lease := Lease(file)).take():
        raise _busy(file)
    with lease.kept():
        yield Claim(lease)
