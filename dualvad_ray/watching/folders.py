"""Find the files that a recorder has finished, without listing its whole archive again and again."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from dualvad_ray.config.schema import CameraSettings
from dualvad_ray.io.cameras import origin_of
from dualvad_ray.io.names import VIDEO_SUFFIXES
from dualvad_ray.io.sources import MAX_DEPTH, VideoFile
from dualvad_ray.io.storage import Location, is_usable
from dualvad_ray.watching.finishing import CUT_OFF, quiet_seconds_needed

ACTIVE_SECONDS = 2 * 3600  # A folder that has changed within this time, and those above it, get every look.
OTHER_FOLDERS = 100  # Each look also takes in this many of the others, in turn.
LISTING_SHARE = 0.05  # A very large folder is listed for at most this share of the time.
KNOWN_CAMERA_SECONDS = 3600  # A camera whose last file is older is not expected to send more.
COARSE_SECONDS = 2.0  # On some disks, two changes within this time give a folder one date.
FOLLOWED_SECONDS = 120.0  # A file that has been taken is still looked at so long, in case it grows after all.


@dataclass
class _Folder:
    """What a folder held when it was last listed."""

    modified: int = 0
    entries: np.ndarray = field(
        default_factory=lambda: np.empty(0, np.int64)
    )  # a hash of each name and inode
    changed_at: float = 0.0
    next_listing: float = 0.0


@dataclass
class _Candidate:
    """A file that has not been taken yet, or only just."""

    file: VideoFile
    camera: str
    since: float  # when it was first seen as it is now
    taken: bool = False


class FolderWatch:
    """Follows one folder. It polls, so that it also works on network disks."""

    def __init__(self, root: Location, run: Location, settings: CameraSettings) -> None:
        self.root, self.settings = root, settings
        self.last_seen: dict[str, float] = {}  # by camera, when any of its files was last seen to change
        self._run = os.path.realpath(run.path)
        self._folders, self._active, self._turns = dict[str, _Folder](), set[str](), deque[str]()
        self._candidates: dict[str, _Candidate] = {}

    def first_look(self) -> Iterator[tuple[VideoFile, float]]:
        """Yield the files that were finished long ago, each with when it came here. `look` gives the rest."""
        now = time.time()
        for file, arrived in self._list(""):
            if now - arrived > CUT_OFF:
                yield file, arrived
            else:
                self._candidates[file.uri] = _Candidate(file, self._camera(file), since=min(arrived, now))
            if now - arrived < KNOWN_CAMERA_SECONDS:
                self._hear(self._camera(file), min(arrived, now))

    def look(self) -> list[tuple[VideoFile, float]]:
        """Return the files that have been finished since the last look, each with when it came here."""
        now = time.time()
        self._active = {
            n
            for n in self._active
            if n in self._folders and now - self._folders[n].changed_at < ACTIVE_SECONDS
        }
        others = [self._turns.popleft() for _ in range(min(OTHER_FOLDERS, len(self._turns)))]
        self._turns.extend(name for name in others if name in self._folders)
        for name in {"", *self._active, *(name for name in others if name in self._folders)}:
            for file, _ in self._list(name):
                if (known := self._candidates.get(file.uri)) is None or known.file != file:
                    self._candidates[file.uri] = _Candidate(file, self._camera(file), since=now)
                    self._hear(self._camera(file), now)
        return list(self._finished(now))

    def _finished(self, now: float) -> Iterator[tuple[VideoFile, float]]:
        newest: dict[str, int] = {}
        for candidate in self._candidates.values():
            newest[candidate.camera] = max(newest.get(candidate.camera, 0), candidate.file.modified)
        for uri, candidate in list(self._candidates.items()):
            try:
                status = os.stat(uri)
            except OSError:
                del self._candidates[uri]
                continue
            file = candidate.file._replace(size=status.st_size, modified=status.st_mtime_ns)
            if file != candidate.file:
                self._candidates[uri] = _Candidate(file, candidate.camera, since=now)
                self._hear(candidate.camera, now)
            elif candidate.taken:
                if now - candidate.since > FOLLOWED_SECONDS:
                    del self._candidates[uri]
            elif now - candidate.since >= quiet_seconds_needed(uri, newest[candidate.camera] > file.modified):
                yield file, candidate.since
                candidate.taken, candidate.since = True, now

    def _list(self, name: str) -> Iterator[tuple[VideoFile, float]]:
        """Yield the videos that are new in a folder, and in any new folders below it."""
        path, started = os.path.join(self.root.path, name), time.time()
        if name not in self._folders:
            self._folders[name] = _Folder()
            self._turns.append(name)
        folder, is_new = self._folders[name], not self._folders[name].modified
        try:
            modified = os.stat(path).st_mtime_ns
            if started < folder.next_listing or (
                modified == folder.modified and started - folder.changed_at > 2 * COARSE_SECONDS
            ):
                return
            entries = [e for e in os.scandir(path) if not e.name.startswith(".") and is_usable(e.name)]
        except OSError:  # If it is gone and comes back, as a disk does, the one above shows it as new.
            if name and not os.path.lexists(path.rstrip("/")):
                del self._folders[name]
            return
        if modified != folder.modified:
            self._activate(name, min(modified / 1e9, started) if is_new else started)
        known, folder.modified = folder.entries, modified
        folder.entries = np.array([hash((entry.name, entry.inode())) for entry in entries], np.int64)
        new = np.flatnonzero(~np.isin(folder.entries, known))
        folder.next_listing = started + (time.time() - started) / LISTING_SHARE
        for entry in map(entries.__getitem__, new):
            with contextlib.suppress(OSError):
                yield from self._new(entry, name + entry.name)

    def _new(self, entry: os.DirEntry[str], name: str) -> Iterator[tuple[VideoFile, float]]:
        if entry.is_dir():
            real = os.path.realpath(entry.path)
            leads_back = (
                entry.is_symlink()
                and f"{os.path.realpath(os.path.dirname(entry.path))}/".startswith(f"{real}/")
            )
            if real != self._run and not leads_back and name.count("/") < MAX_DEPTH:
                yield from self._list(f"{name}/")
        elif name.lower().endswith(VIDEO_SUFFIXES):
            status = os.stat(entry.path)
            file = VideoFile(name, f"{self.root}/{name}", status.st_size, status.st_mtime_ns)
            yield file, max(status.st_mtime, status.st_ctime)

    def _activate(self, name: str, when: float) -> None:
        for depth in range(name.count("/") + 1):
            above = "".join(f"{part}/" for part in name.split("/")[:depth])
            if above in self._folders and time.time() - when < ACTIVE_SECONDS:
                self._folders[above].changed_at = max(self._folders[above].changed_at, when)
                self._active.add(above)

    def _camera(self, file: VideoFile) -> str:
        return origin_of(file.uri, self.settings).camera or self.root.name

    def _hear(self, camera: str, when: float) -> None:
        self.last_seen[camera] = max(self.last_seen.get(camera, 0), when)
