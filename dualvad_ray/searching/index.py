"""A compressed copy of one shard's embeddings, by which a search need not read them all.

It lies in this machine's cache, so a read-only run can be searched, and no format is promised.
"""

import io
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.searching import faiss_process
from dualvad_ray.storage import Location, short_hash
from dualvad_ray.store.embeddings import VideoEmbeddings, embeddings_of
from dualvad_ray.store.run import Run
from dualvad_ray.video.clips import spread

LAYOUT = 2  # A new number here makes every machine build its indexes again.
PLAIN_FRAMES = 4096  # Up to so many are kept as they are.
TRAINING_FRAMES = 4096
# A frame's video among the shard's, when it is shown, and where its embedding lies in the stored work.
# An output's regions count on after its whole pictures.
FRAME = np.dtype([("video", "i4"), ("start", "f4"), ("end", "f4"), ("unit", "u2"), ("place", "u2")])


class ShardIndex:
    """Finds the frames of one shard that are nearest to a vector. Its scores are estimates."""

    def __init__(self, run: Run, catalog: pa.Table, folder: Path) -> None:
        """`catalog` has the catalog's rows for the shard's scored videos."""
        self.run, self.catalog = run, catalog
        works = pc.binary_join_element_wise(
            catalog["key"], catalog["joined"], catalog["place"].cast("string"), " "
        )
        self.name = short_hash(
            LAYOUT, run.info["identities"].get("screen.model"), " ".join(works.to_pylist())
        )
        self._codes, self._frames = (folder / f"{self.name}.{kind}" for kind in ("faiss", "npy"))

    @cached_property
    def unix_starts(self) -> np.ndarray:
        """When each video starts, or NaN."""
        return self.catalog["start"].to_numpy()

    @property
    def is_built(self) -> bool:
        return self._frames.exists() and self._codes.exists()

    def frames(self) -> np.ndarray:
        return np.load(self._frames, mmap_mode="r")

    def nearest(
        self, query: np.ndarray, count: int, allowed: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the best of the `allowed` frames, and their scores. The index is not kept in memory."""
        if allowed is not None and not allowed.any():
            return np.empty(0, FRAME), np.empty(0)
        numbers, scores = faiss_process.nearest(self._codes, query, count, allowed)
        return self.frames()[numbers], scores

    def build(self) -> None:
        names = self.catalog["name"].to_pylist()
        number_of, spans = {name: at for at, name in enumerate(names)}, self.catalog["span"].to_pylist()
        steps = dict(self.run.each_video("timeline", ["frame", "time"], names))
        frames, vectors = [], []
        for name, stored in embeddings_of(self.run, names):
            step_frames, times = (steps[name][column].to_numpy() for column in ("frame", "time"))
            # The frame that a file opens with may have been embedded in the file before it.
            first, stop = np.searchsorted(stored.frames, step_frames[[0, -1]], side="right")
            own, bounds = np.arange(max(first - 1, 0), max(stop, 1)), np.cumsum([0, *stored.unit_sizes])
            rows = np.empty(len(own), FRAME)
            rows["video"], rows["start"] = number_of[name], np.interp(stored.frames[own], step_frames, times)
            rows["end"] = np.append(rows["start"][1:], spans[number_of[name]] or times[-1])
            rows["unit"] = np.searchsorted(bounds, own, side="right") - 1
            rows["place"] = own - bounds[rows["unit"]]
            frames.append(rows)
            vectors.append(stored.vectors[own])
            rows, own = _region_rows(stored, step_frames, np.append(times, rows["end"][-1]))
            rows["video"] = number_of[name]
            frames.append(rows)
            vectors.append(stored.regions.vectors[own])
        joined = np.concatenate(vectors)
        sample = (
            joined[spread(TRAINING_FRAMES, len(joined))].astype(np.float32)
            if len(joined) > PLAIN_FRAMES
            else None
        )
        Location.of(self._codes).write(faiss_process.build(joined, sample))
        np.save(buffer := io.BytesIO(), np.concatenate(frames))
        Location.of(self._frames).write(buffer.getvalue())


def _region_rows(
    stored: VideoEmbeddings, step_frames: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of one file's regions, and their numbers. `bounds` has its steps' times and its end."""
    first, last = stored.regions.frames.T
    own = np.flatnonzero((last >= step_frames[0]) & (first <= step_frames[-1]))
    rows, (units, places) = np.empty(len(own), FRAME), stored.regions.places[own].T
    starts, stops = np.searchsorted(step_frames, first[own]), np.searchsorted(step_frames, last[own], "right")
    # The encoder saw a region at its second step.
    rows["start"], rows["end"] = bounds[np.minimum(starts + 1, stops - 1).clip(min=0)], bounds[stops]
    rows["unit"], rows["place"] = units, np.array(stored.unit_sizes)[units] + places
    return rows, own
