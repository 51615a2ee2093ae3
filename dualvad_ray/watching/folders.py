"""Find the files that a recorder has finished, without listing its whole archive again and again."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dualvad_ray.cameras.sites import camera_path
from dualvad_ray.config.schema import CameraSettings
from dualvad_ray.datasets.sources import MAX_DEPTH, VideoFile
from dualvad_ray.storage import Location, is_usable
from dualvad_ray.video.names import VIDEO_SUFFIXES
from dualvad_ray.watching.finishing import CUT_OFF, quiet_seconds_needed

ACTIVE_SECONDS = 2 * 3600  # A folder that has changed within this time, and those above it, get every look.
OTHER_FOLDERS = 100  # Each look also takes in this many of the others, in turn.
LISTING_SHARE = 0.05  # A very large folder is listed for at most this share of the time.
COARSE_SECONDS = 2.0  # On some disks, two changes within this time give a folder one date.
FOLLOWED_SECONDS = 120.0  # A file that has been taken is still looked at so long, in case it grows after all.
REWRITING_SECONDS = 300.0  # A folder is searched for files that were rewritten in place at most this often.
KNOWN_CAMERA_SECONDS = 3600  # A camera whose last file is older at the start is not expected to send more.


@dataclass
class _Folder:
    """What a folder held when it was last listed."""

    checked_at: float  # Files that were rewritten before this have been found.
    entries: np.ndarray  # a hash of each name and inode
    modified: int = 0
    changed_at: float = 0.0
    next_listing: float = 0.0


@dataclass
class _Candidate:
    """A file that has not been taken yet, or only just."""

    file: VideoFile
    camera: str
    arrived: float  # when it came here or last changed, by its own dates
    since: float  # when it was first seen as it is now
    taken: bool = False


class FolderWatch:
    """Follows one folder. It polls, so that it also works on network disks."""

    def __init__(self, root: Location, run: Location, settings: CameraSettings) -> None:
        self.root, self.settings = root, settings
        self.last_change = 0.0  # of any file
        self.last_seen: dict[str, float] = {}  # the same by the path of each camera with several files
        self._run = os.path.realpath(run.path)
        self._folders, self._active, self._turns = dict[str, _Folder](), set[str](), deque[str]()
        self._candidates: dict[str, _Candidate] = {}
        self._first_files: dict[str, tuple[str, float]] = {}  # of the other cameras, with when they were seen
        self._next_check = 0.0

    def first_look(self) -> Iterator[tuple[VideoFile, float]]:
        """Yield the files that were finished long ago, each with when it came here. `look` gives the rest."""
        now = time.time()
        for file, arrived in self._list(""):
            if now - arrived > CUT_OFF:
                yield file, arrived
            else:
                self._candidates[file.uri] = _Candidate(file, self._camera(file), arrived, min(arrived, now))
            if now - arrived < KNOWN_CAMERA_SECONDS:
                self._hear(file, min(arrived, now))

    def look(self) -> list[tuple[VideoFile, float]]:
        """Return the files that have been finished since the last look, each with when it came here."""
        now = time.time()
        self._active = {
            n
            for n in self._active & self._folders.keys()
            if now - self._folders[n].changed_at < ACTIVE_SECONDS
        }
        others = [self._turns.popleft() for _ in range(min(OTHER_FOLDERS, len(self._turns)))]
        self._turns.extend(others := [name for name in dict.fromkeys(others) if name in self._folders])
        for file, arrived in self._rewritten(others):
            self.follow(file, arrived)
        for name in {"", *self._active, *others}:
            for file, arrived in self._list(name):
                if self.follow(file, arrived):
                    self._hear(file, now)
        self._first_files = {c: first for c, first in self._first_files.items() if now - first[1] < 86_400}
        return list(self._finished(time.time()))

    def follow(self, file: VideoFile, arrived: float) -> bool:
        """Look at a file until it is finished. Say whether it is news."""
        if is_news := (known := self._candidates.get(file.uri)) is None or known.file != file:
            self._candidates[file.uri] = _Candidate(file, self._camera(file), arrived, since=time.time())
        return is_news

    def _finished(self, now: float) -> Iterator[tuple[VideoFile, float]]:
        newest: dict[str, int] = {}
        for candidate in self._candidates.values():
            newest[candidate.camera] = max(newest.get(candidate.camera, 0), candidate.file.modified)
        for uri, candidate in list(self._candidates.items()):
            try:
                file, arrived = self._as_it_is(candidate.file.name)
            except OSError as error:  # A network disk may fail for a moment.
                if isinstance(error, FileNotFoundError | NotADirectoryError):
                    del self._candidates[uri]
                continue
            if file != candidate.file:
                self.follow(file, arrived)
                self._hear(file, now)
            elif candidate.taken:
                if now - candidate.since > FOLLOWED_SECONDS:
                    del self._candidates[uri]
            elif now - candidate.since >= quiet_seconds_needed(uri, newest[candidate.camera] > file.modified):
                candidate.taken, candidate.since = True, now
                yield file, candidate.arrived

    def _rewritten(self, folders: list[str]) -> Iterator[tuple[VideoFile, float]]:
        """Yield one folder's files that have changed of late, which gives the folder no new date."""
        started, name = (
            time.time(),
            min(folders, key=lambda name: self._folders[name].checked_at, default=None),
        )
        if name is None or started < max(
            self._next_check, self._folders[name].checked_at + REWRITING_SECONDS
        ):
            return
        with contextlib.suppress(OSError):
            for entry in filter(_is_video, self._entries(name)):
                file, arrived = self._as_it_is(name + entry.name)
                if arrived > self._folders[name].checked_at - COARSE_SECONDS:
                    yield file, arrived
        self._folders[name].checked_at = started
        self._next_check = started + (time.time() - started) / LISTING_SHARE

    def _list(self, name: str) -> Iterator[tuple[VideoFile, float]]:
        """Yield the videos that are new in a folder, and in any new folders below it."""
        path, started = os.path.join(self.root.path, name), time.time()
        if name not in self._folders:
            self._folders[name] = _Folder(started, np.empty(0, np.int64))
            self._turns.append(name)
        folder, is_new = self._folders[name], not self._folders[name].modified
        try:
            modified = os.stat(path).st_mtime_ns
            if started < folder.next_listing or (
                modified == folder.modified and started - folder.changed_at > 2 * COARSE_SECONDS
            ):
                return
            entries = self._entries(name)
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
        for at in new:
            try:
                yield from self._new(entries[at], name + entries[at].name)
            except OSError as error:
                if not isinstance(error, FileNotFoundError):  # It is tried again at the next look.
                    folder.entries[at], folder.modified = 0, 1

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        listed = os.scandir(os.path.join(self.root.path, folder))
        return [entry for entry in listed if not entry.name.startswith(".") and is_usable(entry.name)]

    def _new(self, entry: os.DirEntry[str], name: str) -> Iterator[tuple[VideoFile, float]]:
        if entry.is_dir():
            real = os.path.realpath(entry.path)
            leads_back = (
                entry.is_symlink()
                and f"{os.path.realpath(os.path.dirname(entry.path))}/".startswith(f"{real}/")
            )
            if real != self._run and not leads_back and name.count("/") < MAX_DEPTH:
                yield from self._list(f"{name}/")
        elif _is_video(entry):
            yield self._as_it_is(name)

    def _as_it_is(self, name: str) -> tuple[VideoFile, float]:
        """Return a file and when it came here. A copy may keep its old date, but not that of its inode."""
        status = os.stat(uri := f"{self.root}/{name}")
        return VideoFile(name, uri, status.st_size, status.st_mtime_ns), max(status.st_mtime, status.st_ctime)

    def _activate(self, name: str, when: float) -> None:
        for depth in range(name.count("/") + 1):
            above = "".join(f"{part}/" for part in name.split("/")[:depth])
            if above in self._folders and time.time() - when < ACTIVE_SECONDS:
                self._folders[above].changed_at = max(self._folders[above].changed_at, when)
                self._active.add(above)

    def _camera(self, file: VideoFile) -> str:
        return camera_path(file.uri, self.settings) or ""

    def _hear(self, file: VideoFile, when: float) -> None:
        """A counter in a file's name may pass for a camera, so one file does not make one."""
        camera, self.last_change = self._camera(file), max(self.last_change, when)
        if camera in self.last_seen or self._first_files.setdefault(camera, (file.uri, when))[0] != file.uri:
            self.last_seen[camera] = max(self.last_seen.get(camera, 0), when)


def _is_video(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith(VIDEO_SUFFIXES) and not entry.is_dir()
