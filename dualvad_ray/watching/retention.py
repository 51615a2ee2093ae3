"""Keep the job's own recordings within an age and a size. What shows an event or has a verdict is spared."""

import logging
import math
import time
from collections.abc import Container
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.cameras.layouts import origin_of
from dualvad_ray.config.schema import CameraSettings
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.runs.publish import commit_and_rebuild
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.shards import Shard
from dualvad_ray.watching.protected_footage import ProtectedFootage
from dualvad_ray.watching.streams.folder import StreamFolder

log = logging.getLogger(__name__)

# A file's stored work takes at most about this much: for its outputs, and for embeddings at every step.
WORK_BYTES, WORK_BYTES_A_SECOND = 50_000, 3000
NEWEST_SECONDS = 30.0  # An event may yet come to reach back into footage that is younger.
FILES_AT_ONCE = 2000
RETRACING_SECONDS = 86_400  # So often it starts again from the oldest, for files that were scanned late.


class _Held(NamedTuple):
    """The recordings among a shard's videos."""

    starts: np.ndarray
    size: int


class Retention:
    """Goes through the recordings once, from the oldest, as the limits come to require."""

    def __init__(self, run: OpenRun, recordings: StreamFolder) -> None:
        self.run, self.recordings, self.limits = run, recordings, run.settings.watch
        self._held: dict[Shard, _Held] = {}
        self._began = time.time()
        self._passed, self._warned, self._protected = -math.inf, False, ProtectedFootage(run)

    def enforce(self, in_use: Container[str], other_bytes: int) -> bool:
        """Delete some of what is past the limits, but for the videos `in_use`. Say whether more is left.

        `other_bytes` count towards the limit too.
        """
        if time.time() - self._began > RETRACING_SECONDS:
            self._passed, self._began = -math.inf, time.time()
        doomed, is_more = self.delete_files(in_use, other_bytes)
        if doomed:
            self.run.remove(doomed)
            commit_and_rebuild(self.run)
        return is_more

    def delete_files(self, in_use: Container[str], other_bytes: int = 0) -> tuple[list[CatalogEntry], bool]:
        """Do the first half of `enforce`, which writes nothing. Return the videos, and if more are left."""
        catalog, now = self.run.catalog, time.time()
        self._held = {shard: self._held.get(shard) or self._look_into(shard) for shard in catalog.shards}
        excess = (
            sum((held.size for held in self._held.values()), other_bytes)
            - (self.limits.keep_gigabytes or math.inf) * 1e9
        )
        too_old = now - (self.limits.keep_days or math.inf) * 86_400
        until = now - NEWEST_SECONDS if excess > 0 else min(too_old, now - NEWEST_SECONDS)
        due = (
            held.starts[(held.starts > self._passed) & (held.starts < until)] for held in self._held.values()
        )
        if not len(starts := np.sort(np.concatenate([[], *due]))[:FILES_AT_ONCE]):
            return [], False
        period = starts[0] - 1, starts[-1] + 1
        rows = self._own(catalog.rows_around(*period)).filter(
            (pc.field("start") >= starts[0]) & (pc.field("start") <= starts[-1])
        )
        spared, doomed, passed = self._protected.spared(*period), [], self._passed
        for row in rows.sort_by("start").to_pylist():
            if (excess <= 0 and row["start"] >= too_old) or row["video_id"] in in_use:
                passed = min(passed, math.nextafter(row["start"], 0))
                break
            passed = row["start"]
            if row["name"] not in spared:
                doomed.append(catalog.published[row["video_id"]])
                excess -= row["bytes"]
        else:
            if excess > 0 and len(starts) < FILES_AT_ONCE and not doomed and not self._warned:
                self._warned = True
                log.warning(
                    "The recordings of events alone take more than watch.keep_gigabytes. They are kept."
                )
        self._passed = passed
        for video in doomed:
            self.recordings.delete(video.uri)
        return doomed, passed == starts[-1] and len(starts) == FILES_AT_ONCE

    def _look_into(self, shard: Shard) -> _Held:
        own = self._own(self.run.catalog.rows_of(shard))
        return _Held(own["start"].to_numpy(), int(own["bytes"].to_numpy().sum()))

    def _own(self, rows: pa.Table) -> pa.Table:
        """Return the name, the start and the `bytes` of each of our recordings, failed ones too."""
        rows = rows.filter(pa.array(list(map(self.recordings.owns, rows["uri"].to_pylist())), pa.bool_()))
        starts = [
            start or origin_of(uri, CameraSettings()).start or 0.0
            for start, uri in zip(rows["start"].to_pylist(), rows["uri"].to_pylist(), strict=True)
        ]
        size = (
            rows["size"].to_numpy() + WORK_BYTES + WORK_BYTES_A_SECOND * rows["span"].fill_null(0).to_numpy()
        )
        return pa.table(
            {
                "name": rows["name"],
                "video_id": rows["video_id"],
                "start": pa.array(starts, pa.float64()),
                "bytes": size,
            }
        )
