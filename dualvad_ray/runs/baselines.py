"""Propagate each camera's baseline from one of its videos to the next, in order of time.

A video's baseline is stored before its candidates are chosen, and stands. So neither later footage nor
earlier footage that arrives late changes a published score.
"""

import contextlib
import itertools
from collections import defaultdict, deque
from collections.abc import Sequence

from dualvad_ray.cameras.recordings import TimedFile
from dualvad_ray.errors import DamagedFileError
from dualvad_ray.pipeline.failures import failure_of
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.scan.baseline import BASELINE, Baseline
from dualvad_ray.scan.score import SCREENING
from dualvad_ray.scan.tampering import PAUSE
from dualvad_ray.scoring.work import joined_entry
from dualvad_ray.store.entries import CatalogEntry, timed_file

FILES_TRIED = 20  # After this many earlier files whose work cannot be read, a camera starts afresh.


class CameraBaselines:
    """Stores each of a job's baselines as soon as the camera's video before it has been screened."""

    def __init__(self, run: OpenRun, videos: Sequence[CatalogEntry]) -> None:
        """`videos` are the files of the job's unfinished videos."""
        self.run, self.settings = run, run.settings
        self._unfinished = {video.work_key for video in videos}
        without = [v for v, has in zip(videos, run.each(self._has_baseline, videos), strict=True) if not has]
        timed = sorted(filter(None, run.each(self._timed, videos)), key=lambda file: file.start)
        self._timetable = run.catalog.timetable(timed)
        # Joined and identical files share their work, which takes the baseline of the earliest.
        lacking = {video.video_id for video in without}
        earliest = {self._joined(f.name).key: f for f in reversed(timed) if f.name in lacking}
        self._queues: dict[str, deque[TimedFile]] = defaultdict(deque)  # by camera
        for file in sorted(earliest.values(), key=lambda file: file.start):
            self._queues[file.camera].append(file)
        alone = {joined_entry(video, self.settings) for video in without if video.work_key not in earliest}
        list(run.each(lambda video: run.work(video).outputs.write(BASELINE, {}), alone))
        self.propagate()
        # Workers may come to these before their baselines do.
        self.delayed = [self._joined(file.name) for queue in self._queues.values() for file in queue]

    def propagate(self, is_last: bool = False) -> None:
        """Store the baselines that can be worked out now. In the end, unscreened videos are passed over."""
        for queue in self._queues.values():
            while queue and (baseline := self._baseline_before(queue[0], may_wait=not is_last)) is not None:
                outputs = self.run.work(self._joined(queue.popleft().name)).outputs
                if not is_last or outputs.has(SCREENING):
                    outputs.write(BASELINE, baseline)

    def _baseline_before(self, file: TimedFile, may_wait: bool) -> Baseline | None:
        """Return the baseline after the camera's last earlier video, or None until that is screened."""
        for earlier in itertools.islice(self._timetable.before(file), FILES_TRIED):
            if self.run.has_older_scoring(self._entry(earlier.name)):
                break
            work = self.run.work(joined := self._joined(earlier.name))
            with contextlib.suppress(DamagedFileError):
                if work.outputs.has(SCREENING) and work.outputs.has(BASELINE):
                    return self.run.baseline_after(joined) | {PAUSE: [file.start - earlier.end]}
            if may_wait and joined.key in self._unfinished and not failure_of(work):
                return None
        return {}

    def _entry(self, video_id: str) -> CatalogEntry:
        return self.run.catalog.pending.get(video_id) or self.run.catalog.published[video_id]

    def _joined(self, video_id: str) -> CatalogEntry:
        return joined_entry(self._entry(video_id), self.settings)

    def _has_baseline(self, video: CatalogEntry) -> bool:
        return self.run.work(joined_entry(video, self.settings)).outputs.has(BASELINE)

    def _timed(self, video: CatalogEntry) -> TimedFile | None:
        if self.run.catalog.cameras.of(video.uri):
            with contextlib.suppress(DamagedFileError):  # It could not be indexed.
                return timed_file(video, self.run.work(video).index, self.run.catalog.cameras)
        return None
