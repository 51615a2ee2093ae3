"""Pass each camera's baseline on from one of its videos to the next, in order of time.

A video's baseline is stored before its rows are first published, and stands. So neither later footage nor
earlier footage that arrives late changes a published score.
"""

import contextlib
import itertools
from collections.abc import Collection, Sequence

from dualvad_ray.cameras.layouts import origin_of
from dualvad_ray.cameras.recordings import TimedFile
from dualvad_ray.errors import DamagedFileError
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.scan.baseline import Baseline
from dualvad_ray.scan.screen import BASELINE, NO_PAST, read_findings
from dualvad_ray.scoring.work import joined_entry
from dualvad_ray.store.entries import CatalogEntry, timed_file

FILES_TRIED = 20  # After this many earlier files whose work cannot be read, a camera starts afresh.


class CameraBaselines:
    """Gives a job's videos their baselines as they end. One waits for the camera's video before it."""

    def __init__(self, run: OpenRun, videos: Sequence[CatalogEntry]) -> None:
        self.run, self.settings = run, run.settings
        videos = videos if self.settings.scans else ()
        timed = sorted(filter(None, run.each(self._timed, videos)), key=lambda file: file.start)
        self._timetable = run.catalog.timetable(self.settings, timed) if timed else None
        # These two go by the key of a video's work, which joined files share.
        self._first_file = {self._joined(file).key: file for file in reversed(timed)}
        self._pending = {joined_entry(video, self.settings).key for video in videos}

    def propagate(self, ended: Collection[CatalogEntry]) -> list[CatalogEntry]:
        """Store the baselines of the videos that have ended, and return those that must wait for theirs."""
        joined_videos = {
            joined.key: joined for joined in (joined_entry(video, self.settings) for video in ended)
        }
        starts = {key: self._first_file[key].start if key in self._first_file else 0 for key in joined_videos}
        for key in sorted(joined_videos.keys() & self._pending, key=starts.__getitem__):
            outputs = self.run.work(joined_videos[key]).outputs
            if not outputs.has(BASELINE):
                if (baseline := self._baseline_before(key)) is None:
                    continue
                outputs.write(BASELINE, baseline)
            self._pending.remove(key)
        return [video for video in ended if joined_entry(video, self.settings).key in self._pending]

    def _baseline_before(self, key: str) -> Baseline | None:
        """Return the baseline after the camera's last earlier video, or None if that has yet to end."""
        if self._timetable is None or key not in self._first_file:
            return NO_PAST
        first = self._first_file[key]
        for joined in map(self._joined, itertools.islice(self._timetable.before(first), FILES_TRIED)):
            # Identical files share their work, so two videos could otherwise wait for each other.
            if joined.key in self._pending and self._first_file.get(joined.key, first).start < first.start:
                return None
            with contextlib.suppress(DamagedFileError):  # It has failed, or its work is gone.
                work = self.run.work(joined)
                return read_findings(work, self.settings, work.outputs.read(BASELINE))[1]
        return NO_PAST

    def _joined(self, file: TimedFile) -> CatalogEntry:
        catalog = self.run.catalog
        return joined_entry(catalog.pending.get(file.name) or catalog.published[file.name], self.settings)

    def _timed(self, video: CatalogEntry) -> TimedFile | None:
        if origin_of(video.uri, self.settings.cameras, video.stream).camera:
            with contextlib.suppress(DamagedFileError):  # It could not be indexed.
                return timed_file(video, self.run.work(video).index, self.settings.cameras)
        return None
