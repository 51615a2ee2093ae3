"""Shards that a long-running job has evicted, so that its memory and its steps do not grow with the run."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.store.entries import COSTS

KNOWN_BY = ("name", "video_id", "uri", "content", "key", "joined")


class EvictedShard(NamedTuple):
    """All that is kept of such a shard: its totals, and enough to tell when it is needed again."""

    totals: Counter[str]
    hashes: np.ndarray  # of all that its videos are known by, in order
    starts: np.ndarray  # of its videos that have a time, in order
    longest: float

    @classmethod
    def of(cls, rows: pa.Table) -> "EvictedShard":
        words = {word for column in KNOWN_BY for word in rows[column].to_pylist()}
        starts = np.sort(rows["start"].drop_null().to_numpy())
        return cls(totals_of(rows), np.sort(hashes_of(words)), starts, pc.max(rows["span"]).as_py() or 0)

    def knows(self, hashes: np.ndarray) -> bool:
        return bool((self.hashes.take(self.hashes.searchsorted(hashes), mode="clip") == hashes).any())

    def may_reach_into(self, start: float, end: float) -> bool:
        """Say whether any of its videos may lie in a period of Unix time."""
        return bool(self.starts.searchsorted(start - self.longest) < self.starts.searchsorted(end, "right"))


def hashes_of(words: Iterable[str]) -> np.ndarray:
    return np.array([hash(word) for word in words if word], np.int64)


def totals_of(rows: pa.Table) -> Counter[str]:
    """Add up rows of the catalog. Identical files share their work, which is counted once."""
    costs = rows.group_by(["key", "joined", "place"]).aggregate([(name, "max") for name in COSTS])
    totals = Counter({name: pc.sum(costs[f"{name}_max"], min_count=0).as_py() for name in COSTS})
    totals.update(videos=len(rows), failed=pc.sum(rows["failed"], min_count=0).as_py())
    return totals
