"""Find the files that a recorder has finished, without listing its whole archive again and again."""

import contextlib
import logging
import os
import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dualvad_ray.cameras.layouts import is_sub_stream
from dualvad_ray.cameras.sites import FEWEST_INVENTED, camera_path
from dualvad_ray.config.schema import CameraSettings
from dualvad_ray.datasets.sources import MAX_DEPTH, VideoFile, is_left_out, warn_of_closed_format
from dualvad_ray.storage import Location, is_usable
from dualvad_ray.video.names import CLOSED_FORMATS, VIDEO_SUFFIXES
from dualvad_ray.watching.finishing import CUT_OFF, quiet_seconds_needed

log = logging.getLogger(__name__)

ACTIVE_SECONDS = 2 * 3600  # A folder that has changed within this time, and those above it, get every look.
OTHER_FOLDERS = 100  # Each look also takes in this many of the others, in turn.
LISTING_SHARE = 0.05  # A very large folder is listed for at most this share of the time.
COARSE_SECONDS = 2.0  # On some disks, two changes within this time give a folder one date.
FOLLOWED_SECONDS = 120.0  # A file that has been taken is still looked at so long, in case it grows after all.
REWRITING_SECONDS = 300.0  # A folder is searched for files that were rewritten in place at most this often.
LOW_BITS = (1 << 31) - 1
SUB_STREAM_SECONDS = 12.0  # A file of a sub-stream waits so long for that of the main stream to appear.


@dataclass
class _Folder:
    """What a folder held when it was last listed."""

    checked_at: float  # Files that were rewritten before this have been found.
    entries: np.ndarray  # for each, a hash of its name in the upper half, and of its inode in the lower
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
    first_seen: float = 0
    taken: bool = False


class FolderWatch:
    """Follows one folder. It polls, so that it also works on network disks."""

    def __init__(
        self, root: Location, run: Location, settings: CameraSettings, earlier: "FolderWatch | None" = None
    ) -> None:
        """The folder may be away by now, so what an `earlier` watch of it last saw is kept."""
        self.root, self.settings = root, settings
        self.last_change = 0.0  # of any file
        self.looked_at: float = earlier.looked_at if earlier else 0  # when it was last seen
        self.there_since = 0.0  # and since when without a break
        self.problem = ""  # why it cannot be seen just now
        self._last_seen = dict[str, float]()  # the last change by the path of each camera with several files
        self.disk: tuple[int, int] | None = earlier.disk if earlier else None  # its device and its inode
        self._told_formats: set[str] = set()
        self._run = os.path.realpath(run.path)
        self._folders, self._active, self._turns = dict[str, _Folder](), set[str](), deque[str]()
        self._candidates: dict[str, _Candidate] = {}
        self._first_files: dict[str, tuple[str, float]] = {}  # of the other cameras, with when they were seen
        self._next_check = 0.0

    def first_look(self) -> Iterator[tuple[VideoFile, float]]:
        """Yield the files that were finished long ago, each with when it came here. `look` gives the rest."""
        now = time.time()
        for file, arrived in self._list("") if self.is_there() else ():
            if now - arrived > CUT_OFF:
                yield file, arrived
            else:
                self._candidates[file.uri] = _Candidate(file, self._camera(file), arrived, min(arrived, now))
            self._hear(file, min(file.modified / 1e9 if now - arrived > CUT_OFF else arrived, now))
        if not self.problem:
            self.looked_at = now

    def is_there(self) -> bool:
        """Say whether the folder can be seen. While it cannot, nothing in it counts as deleted."""
        try:
            status = os.stat(self.root.path)
            with os.scandir(self.root.path) as entries:
                if self.disk not in (None, (status.st_dev, status.st_ino)) and not any(entries):
                    raise OSError(0, "an empty folder has taken its place, as when a disk is unmounted")
        except OSError as error:
            if not self.problem:
                log.warning("%s cannot be watched just now: %s.", self.root, error.strerror)
            self.problem, self.there_since = f"its folder cannot be read ({error.strerror})", 0
            return False
        if self.problem:
            log.info("%s is watched again.", self.root)
        self.disk, self.problem = (status.st_dev, status.st_ino), ""
        self.there_since = self.there_since or time.time()
        return True

    def last_seen(self) -> tuple[dict[str, float], dict[str, float]]:
        """Return when the files of each camera with several last changed, and those of each with one.

        Both go by the camera's path, which is empty for files without a camera.
        """
        alone = dict(self._first_files)
        sites = Counter(path.rpartition("/")[0] for path in alone)
        # A counter in the files' names may pass for a camera.
        real = {c: when for c, (_, when) in alone.items() if sites[c.rpartition("/")[0]] < FEWEST_INVENTED}
        return dict(self._last_seen), real

    def look(self) -> list[tuple[VideoFile, float]]:
        """Return the files that have been finished since the last look, each with when it came here."""
        if not self.is_there():
            return []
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
        finished, self.looked_at = list(self._finished(time.time())), time.time()
        return finished

    def follow(self, file: VideoFile, arrived: float) -> bool:
        """Look at a file until it is finished. Say whether it is news."""
        if is_news := (known := self._candidates.get(file.uri)) is None or known.file != file:
            now = time.time()
            self._candidates[file.uri] = _Candidate(
                file, self._camera(file), arrived, now, known.first_seen if known else now
            )
        return is_news

    def follow_again(self, file: VideoFile) -> None:
        """Give a file once more that was taken, but had changed or was out of reach by then."""
        known = self._candidates.pop(file.uri, None)
        self.follow(file, known.arrived if known else time.time())

    def _finished(self, now: float) -> Iterator[tuple[VideoFile, float]]:
        newest: dict[str, int] = {}
        for candidate in self._candidates.values():
            newest[candidate.camera] = max(newest.get(candidate.camera, 0), candidate.file.modified)
        for uri, candidate in list(self._candidates.items()):
            try:
                file, arrived = self._as_it_is(candidate.file.name)
            except OSError as error:  # A network disk may fail for a moment.
                if isinstance(error, FileNotFoundError | NotADirectoryError) and self.is_there():
                    self._forget(candidate.file.name)
                    del self._candidates[uri]
                continue
            if file != candidate.file:
                self.follow(file, arrived)
                self._hear(file, now)
            elif candidate.taken:
                if now - candidate.since > FOLLOWED_SECONDS:
                    del self._candidates[uri]
            elif now - candidate.since >= quiet_seconds_needed(
                uri, newest[candidate.camera] > file.modified
            ) and not self._waits_for_the_main_stream(candidate, now):
                candidate.taken, candidate.since = True, now
                yield file, candidate.arrived

    def _waits_for_the_main_stream(self, candidate: _Candidate, now: float) -> bool:
        """The main stream's file is larger, so it is finished later. With it, this one is not scanned."""
        if not is_sub_stream(candidate.file.uri):
            return False
        waited = now - candidate.since
        return waited < SUB_STREAM_SECONDS or (
            waited < CUT_OFF
            and any(
                other.camera == candidate.camera
                and not (other.taken or is_sub_stream(other.file.uri))
                and other.first_seen < candidate.since + SUB_STREAM_SECONDS
                for other in self._candidates.values()
            )
        )

    def _forget(self, name: str) -> None:
        """Have a file or a folder that is gone count as new if it comes back, even with its old inode."""
        above, _, own = name.rstrip("/").rpartition("/")
        if folder := self._folders.get(above and f"{above}/"):
            folder.entries, folder.modified = folder.entries[folder.entries >> 31 != _hash_of(own)], 1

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
        except OSError:
            if name and not os.path.lexists(path.rstrip("/")) and self.is_there():
                del self._folders[name]
                self._forget(name)
            return
        if modified != folder.modified:
            self._activate(name, min(modified / 1e9, started) if is_new else started)
        known, folder.modified = folder.entries, modified
        hashes = [_hash_of(entry.name) << 31 | entry.inode() & LOW_BITS for entry in entries]
        folder.entries = np.array(hashes, np.int64)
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
        return [entry for entry in listed if not is_left_out(entry.name) and is_usable(entry.name)]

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
        elif (suffix := os.path.splitext(name)[1].lower()) in CLOSED_FORMATS.keys() - self._told_formats:
            self._told_formats.add(suffix)
            warn_of_closed_format(suffix)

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
        camera, self.last_change = self._camera(file), max(self.last_change, when)
        first, heard = self._first_files.pop(camera, (file.uri, 0))
        if camera in self._last_seen or first != file.uri:
            self._last_seen[camera] = max(self._last_seen.get(camera, 0), heard, when)
        else:
            self._first_files[camera] = first, when


def _hash_of(name: str) -> int:
    return hash(name) & LOW_BITS


def _is_video(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith(VIDEO_SUFFIXES) and not entry.is_dir()
