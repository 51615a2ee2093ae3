"""The screen's stored embeddings, and how to read those of a run's videos."""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from dualvad_ray.errors import DamagedFileError, InputError
from dualvad_ray.store.joined import MEMBERS, first_frames
from dualvad_ray.store.outputs import ARRAYS, Arrays, FolderStore, Output
from dualvad_ray.store.run import Run
from dualvad_ray.timeline.scores import at_frames

# What the screen has measured in one unit, whatever is looked for. `frames` are the unit's first and those
# that show a change, `vectors` their embeddings, and each other kind of evidence adds arrays of its own.
EMBEDDINGS = Output("embeddings-{:05}.npz", ARRAYS)


class RegionEmbeddings(NamedTuple):
    """Each field has a row for each region, in order of time."""

    frames: np.ndarray  # those of the first and the last step for which it stands
    ranks: np.ndarray
    boxes: np.ndarray
    vectors: np.ndarray
    places: np.ndarray  # the number of its stored output, and its row in that


def regions_of(unit: Arrays, number: int = 0) -> RegionEmbeddings:
    """Return the regions of one stored output. Footage with the first scoring has none."""
    ranks = unit.get("region_rank", np.empty(0, np.int8))
    return RegionEmbeddings(
        unit.get("region_frames", np.empty((0, 2), int)),
        ranks,
        unit.get("region_box", np.empty((0, 4), np.float32)),
        unit["region_vectors"] if len(ranks) else unit["vectors"][:0],
        np.column_stack([np.full(len(ranks), number), np.arange(len(ranks))]),
    )


@dataclass(frozen=True)
class VideoEmbeddings:
    """The embeddings of one file. Frames count from its first, so those of joined files lie outside it."""

    frames: np.ndarray
    vectors: np.ndarray
    regions: RegionEmbeddings
    first_frame: int  # the file's, among those of the files that are joined with it
    unit_sizes: tuple[int, ...]  # how many of the vectors each stored output holds

    @classmethod
    def of_units(cls, units: Sequence[Arrays]) -> "VideoEmbeddings":
        frames, vectors = (np.concatenate([unit[name] for unit in units]) for name in ("frames", "vectors"))
        regions = RegionEmbeddings(
            *map(np.concatenate, zip(*map(regions_of, units, itertools.count()), strict=True))
        )
        return cls(frames, vectors, regions, 0, tuple(len(unit["frames"]) for unit in units))

    def counted_from(self, first: int) -> "VideoEmbeddings":
        """Return the same embeddings for a file that starts at this frame of the joined video."""
        regions = self.regions._replace(frames=self.regions.frames - first)
        return replace(self, frames=self.frames - first, regions=regions, first_frame=first)

    def for_heads(self, frames: np.ndarray) -> np.ndarray:
        """Return each frame's embedding, followed by that of its region with most motion or else again."""
        vectors, leading = self.at(frames).astype(np.float32), self.leading_regions(frames)
        close_ups = vectors.copy()
        close_ups[leading >= 0] = self.regions.vectors[leading[leading >= 0]]
        return np.hstack([vectors, close_ups])

    def leading_regions(self, frames: np.ndarray) -> np.ndarray:
        """Return the number of each frame's region with most motion, or -1 if it has none."""
        leading = np.flatnonzero(self.regions.ranks == 0)
        spans = self.regions.frames[leading]
        before = np.searchsorted(spans[:, 0], frames, side="right") - 1
        has_one = np.append(spans[:, 1], -np.inf)[before] >= frames
        return np.where(has_one, np.append(leading, -1)[before], -1)

    def at(self, frames: np.ndarray) -> np.ndarray:
        """Return each frame's embedding: that of the last one embedded, since nothing has changed since."""
        return at_frames(self.vectors, self.frames, frames)


def require_embeddings(run: Run) -> None:
    if not run.settings.screens:
        raise InputError(f"{run.folder} holds no embeddings: `dualvad scan` makes a run that does")


def embeddings_of(run: Run, videos: Collection[str]) -> Iterator[tuple[str, VideoEmbeddings]]:
    """Yield the embeddings of some of a run's scored videos, in no stated order, holding few at a time."""
    require_embeddings(run)
    entries, work_key = run.entries(set(videos)), attrgetter("work_key")
    if lacking := set(videos) - entries.keys():
        raise InputError(f"{run.folder} has no stored work for {min(lacking)}")
    for key, sharing in itertools.groupby(sorted(entries.values(), key=work_key), work_key):
        store, files = FolderStore(run.folder, key), list(sharing)
        with reading_embeddings(run, files[0].name):
            units = range(max(sum(map(EMBEDDINGS.matches, store.names())), 1))
            outputs = [store.read(EMBEDDINGS.of(unit)) for unit in units]
            members = store.read(MEMBERS) if key != files[0].key else []
        whole, firsts = VideoEmbeddings.of_units(outputs), first_frames(members)
        for video in files:
            first = int(firsts[video.place]) - members[video.place].first if members else 0
            yield video.name, whole.counted_from(first)


@contextlib.contextmanager
def reading_embeddings(run: Run, video: str) -> Iterator[None]:
    """Turn the error for a damaged output into one that names the video."""
    try:
        yield
    except DamagedFileError as error:
        raise InputError(
            f"the embeddings of {video} in {run.folder} are missing or damaged ({error.name}): "
            "restore them, or `dualvad drop` the video and scan it again"
        ) from error
