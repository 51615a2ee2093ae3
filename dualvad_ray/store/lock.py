"""One driver at a time for an output folder."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import filelock
import psutil

from dualvad_ray.errors import BusyError, InputError, StoppedError
from dualvad_ray.storage import Location, cache_folder, short_hash
from dualvad_ray.store.lease import Lease
from dualvad_ray.store.manifest import has_manifest
from dualvad_ray.store.run_manifest import MANIFEST, is_run
from dualvad_ray.store.shards import SPARE

LOCK = ".lock"


@dataclass(frozen=True)
class Claim:
    """The right to write to a folder. A lock is lost with its disk, and a lease when its job stalls."""

    lease: Lease | None = None
    lock: Location | None = None
    lock_status: os.stat_result | None = None

    def guarding(self, folder: Location) -> Location:
        """Return the folder as a location that is never made again once its disk has gone."""
        return replace(folder, guard=self.lock.path) if self.lock else folder

    def loss(self) -> StoppedError | None:
        """Return the error to stop with, if the folder is known to be no longer this job's."""
        with contextlib.suppress(OSError):
            if self.lease and not self.lease.is_held():
                return _taken_over(self.lease)
            if self.lock and self.lock_status and not _is_still(self.lock, self.lock_status):
                return StoppedError(
                    f"{self.lock.parent} is gone, as if its disk were unmounted: "
                    "restore it and run the same command again"
                )
        return None

    def check(self) -> None:
        """Call this before publishing. It stops a job that has lost its folder."""
        if self.lease and not self.lease.renew():
            raise _taken_over(self.lease)
        if self.lock and (error := self.loss()):
            raise error


def _taken_over(lease: Lease) -> StoppedError:
    return StoppedError(
        f"this job stalled, and another has taken over {lease.file.parent}: nothing was published"
    )


def _is_still(file: Location, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.stat(file.path), status)
    except (FileNotFoundError, NotADirectoryError):
        return False


@contextlib.contextmanager
def claim(folder: Location, manifest: str) -> Iterator[Claim]:
    """Hold a folder that is new, empty or ours (it has `manifest`). The claim ends with the process."""
    is_ours = folder.is_folder() and (
        is_run(folder) if manifest == MANIFEST else has_manifest(folder / manifest)
    )
    if not (is_ours or folder.scheme):
        _refuse_if_unmounted(folder)
    if folder.exists() and not is_ours:
        if not folder.is_folder():
            raise InputError(f"{folder} is a file; --out takes a folder")
        if any(not name.startswith((".", f"{SPARE}/")) for name in folder.files()):
            raise InputError(f"{folder} holds other files and no {manifest}: choose an empty or new folder")
    with (_lease if folder.scheme else _file_lock)(folder / LOCK) as held:
        yield held


def _disk_note(folder: Location) -> Location:
    """Return the file in which this machine notes the mount point of a folder's disk."""
    return Location.of(cache_folder() / "disks" / short_hash(folder))


def _mount_points() -> set[str]:
    return {partition.mountpoint for partition in psutil.disk_partitions(all=True)}


def _note_disk(folder: Location) -> None:
    real, mounted = Path(folder.path).resolve(), _mount_points()
    mount_point = next(each for each in (real, *real.parents) if str(each) in mounted or each == each.parent)
    with contextlib.suppress(OSError, StoppedError):  # A home that cannot be written only costs this check.
        if mount_point.parent == mount_point:
            _disk_note(folder).delete()
        else:
            _disk_note(folder).write(bytes(mount_point))


def _refuse_if_unmounted(folder: Location) -> None:
    """A job that starts while its disk is away would begin a second run under the mount point."""
    with contextlib.suppress(OSError):
        if (mount_point := os.fsdecode((note := _disk_note(folder)).read())) not in _mount_points():
            raise StoppedError(
                f"{folder} lay on a disk at {mount_point}, which is not mounted. Mount it and run the same "
                f"command again. To start afresh without that disk, delete {note}"
            )


def _busy(file: Location) -> BusyError:
    return BusyError(
        f"another job is writing to {file.parent}: wait for it, or stop it, or use another --out"
    )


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
        _note_disk(file.parent)
        yield Claim(lock=file, lock_status=os.stat(file.path))
    finally:
        lock.release()


@contextlib.contextmanager
def _lease(file: Location) -> Iterator[Claim]:
    if not (lease := Lease(file)).take():
        raise _busy(file)
    with lease.kept():
        yield Claim(lease)
