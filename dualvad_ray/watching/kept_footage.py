"""Keep copies of the recorder's files that show an alerted or confirmed event, since it deletes its own."""

import logging
import math
import shutil
import threading
from collections.abc import Collection

from dualvad_ray.errors import DualVadError, first_line
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_files import KEPT_FOLDER, RunFiles, kept_copy
from dualvad_ray.threads import in_background
from dualvad_ray.verdicts.log import REAL, VerdictLog
from dualvad_ray.verdicts.verdicts import Verdicts
from dualvad_ray.video.fingerprint import fingerprint, may_hold
from dualvad_ray.watching.streams.folder import StreamFolder

log = logging.getLogger(__name__)

FREE_BYTES = 200 << 20  # A copy leaves at least this much of the disk, so that the scan goes on.


class KeptFootage:
    """The files are copied untouched, beside the scan. Past the limit, the oldest not marked real goes."""

    def __init__(self, run: OpenRun, recordings: StreamFolder, shares_the_limit: bool) -> None:
        """With `shares_the_limit`, half of it is left to the streams' recordings."""
        self.run, self.recordings, self.folder = run.folder, recordings, run.folder / KEPT_FOLDER
        self.limit = (run.settings.watch.keep_gigabytes or math.inf) * 1e9 / (1 + shares_the_limit)
        self.folder.delete_abandoned_drafts()
        by_age = sorted(self.folder.files().items(), key=lambda file: file[1].mtime_ns)
        self._sizes = {name: info.size for name, info in by_age if not name.startswith(".")}
        self._verdicts, self._seen_changes = VerdictLog(run.folder), list[str]()
        self._real: set[str] = set()  # the names of the copies that show what is marked real
        self._begun: set[str] = set(self._sizes)
        self._copying = threading.Lock()

    @property
    def size(self) -> int:
        return sum(list(self._sizes.values()))

    def keep(self, files: RunFiles, videos: Collection[str]) -> None:
        """Start copying the videos that have no copy yet."""
        if not self._copies_of(files, videos).keys() <= self._begun:
            self.keep_what_is_real()  # Or a copy that has just been marked might make room for these.
            self._start(self._copies_of(files, videos))

    def keep_what_is_real(self) -> None:
        """Keep what people have marked real since the last call."""
        self._verdicts.refresh()
        if (changes := list(self._verdicts.changes)) != self._seen_changes:
            self._seen_changes, files = changes, RunFiles(Run(self.run))
            spans = Verdicts(files, self._verdicts).by_video()
            real = self._copies_of(
                files, {n for n, own in spans.items() if any(s.verdict == REAL for s in own)}
            )
            self._begun -= real.keys() - self._real - self._sizes.keys()  # It may have made room for others.
            self._real = set(real)
            self._start(real)

    def _copies_of(self, files: RunFiles, videos: Collection[str]) -> dict[str, CatalogEntry]:
        entries = files.run.entries(videos).values() if videos else ()
        return {
            kept_copy(self.run, e).name: e for e in entries if e.content and not self.recordings.owns(e.uri)
        }

    def _start(self, copies: dict[str, CatalogEntry]) -> None:
        if new := [entry for name, entry in copies.items() if name not in self._begun]:
            self._begun |= copies.keys()
            in_background(lambda: self._copy(new))

    def _copy(self, entries: list[CatalogEntry]) -> None:
        with self._copying:
            for entry in entries:
                copy = kept_copy(self.run, entry)
                try:
                    if copy.name in self._sizes or not entry.location.exists():
                        continue
                    if not self._make_room(entry.size):
                        log.warning(
                            "No copy of %s is kept: watch.keep_gigabytes or the disk leaves no room.",
                            entry.name,
                        )
                    else:
                        entry.location.copy_to(copy)
                        self._sizes[copy.name] = entry.size
                        if not may_hold(entry.content, fingerprint(copy)):
                            self._delete(copy.name)  # The recorder has written over the file.
                except (DualVadError, OSError) as error:
                    self._begun.discard(copy.name)
                    log.warning("No copy of %s is kept for now: %s", entry.name, first_line(error))

    def _make_room(self, size: int) -> bool:
        spare = [name for name in self._sizes if name not in self._real]
        free = math.inf if self.run.scheme else shutil.disk_usage(self.run.path).free - FREE_BYTES
        excess = max(self.size + size - self.limit, 0)
        if excess > sum(map(self._sizes.__getitem__, spare)) or size > free + excess:
            return False
        while self.size + size > self.limit:
            self._delete(spare.pop(0))
        return True

    def _delete(self, name: str) -> None:
        (self.folder / name).delete()
        del self._sizes[name]
