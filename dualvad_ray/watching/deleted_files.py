"""Let the rows and embeddings of the files that a recorder has deleted age out."""

import time
from collections import deque
from collections.abc import Callable, Sequence

import pyarrow.compute as pc

from dualvad_ray.runs.missing_files import missing_among
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.runs.publish import commit_and_rebuild
from dualvad_ray.storage import Location
from dualvad_ray.store.entries import CatalogEntry, entries_of
from dualvad_ray.watching.protected_footage import ProtectedFootage

FILES_AT_ONCE = 2000


class DeletedFiles:
    """Goes round the run's older videos from the watched folders, some at a time."""

    def __init__(self, run: OpenRun, folders: Sequence[Location]) -> None:
        self.run, self.catalog, self.roots = run, run.catalog, tuple(f"{folder}/" for folder in folders)
        self._protected, self._turn = ProtectedFootage(run), 0
        self._unchecked: deque[CatalogEntry] = deque()
        self._missing: list[CatalogEntry] = []

    def forget_some(self, is_away: Callable[[str], bool]) -> None:
        """A file must be missing at two calls. If it was only renamed, it has been found again by then."""
        if not (self.roots and (days := self.run.settings.watch.keep_days)):
            return
        still = [v for v in self._missing if self.catalog.published.get(v.video_id) == v]
        self._forget(self._deleted(still, is_away))
        if not self._unchecked and (shards := self.catalog.shards):
            self._turn += 1
            rows = self.catalog.rows_of(shards[self._turn % len(shards)])
            dates = pc.coalesce(rows["start"], pc.divide(rows["modified"], 10**9).cast("float64"))
            old = entries_of(rows.filter(pc.less(dates, time.time() - days * 86_400)))
            self._unchecked += (video for video in old if video.uri.startswith(self.roots))
        some = [self._unchecked.popleft() for _ in range(min(FILES_AT_ONCE, len(self._unchecked)))]
        self._missing = self._deleted(some, is_away)

    def _deleted(self, videos: list[CatalogEntry], is_away: Callable[[str], bool]) -> list[CatalogEntry]:
        videos = [v for v in videos if not is_away(v.uri) and v.video_id not in self.catalog.pending]
        deleted = missing_among(videos).deleted
        return [video for video in videos if video.name in deleted]

    def _forget(self, videos: list[CatalogEntry]) -> None:
        if not videos:
            return
        video_ids = [video.video_id for video in videos]
        period = pc.min_max(self.catalog.rows_for(video_ids)["start"]).as_py()
        spared = self._protected.spared(period["min"] or 0, period["max"] or 0, video_ids)
        if doomed := [video for video in videos if video.name not in spared]:
            self.run.remove(doomed)
            commit_and_rebuild(self.run)
