"""The screen's stored embeddings, and how to read those of a run's videos."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

import numpy as np

from dualvad_ray.errors import DamagedFileError, InputError
from dualvad_ray.store.joined import MEMBERS, first_frames
from dualvad_ray.store.outputs import ARRAYS, FolderStore, Output
from dualvad_ray.store.run import Run
from dualvad_ray.timeline.scores import at_frames

# What the screen has measured in one unit, whatever is looked for. `frames` are the unit's first and those
# that show a change, `vectors` their embeddings, and each other kind of evidence adds arrays of its own.
EMBEDDINGS = Output("embeddings-{:05}.npz", ARRAYS)


@dataclass(frozen=True)
class VideoEmbeddings:
    """The embeddings of one file. Frames count from its first, so those of joined files lie outside it."""

    frames: np.ndarray
    vectors: np.ndarray
    first_frame: int  # the file's, among those of the files that are joined with it
    unit_sizes: tuple[int, ...]  # how many of the vectors each stored output holds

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
    for key, sharing in groupby(sorted(entries.values(), key=work_key), work_key):
        store, files = FolderStore(run.folder, key), list(sharing)
        with reading_embeddings(run, files[0].name):
            units = range(max(sum(map(EMBEDDINGS.matches, store.names())), 1))
            outputs = [store.read(EMBEDDINGS.of(unit)) for unit in units]
            members = store.read(MEMBERS) if key != files[0].key else []
        frames = np.concatenate([output["frames"] for output in outputs])
        vectors = np.concatenate([output["vectors"] for output in outputs])
        sizes, firsts = tuple(len(output["frames"]) for output in outputs), first_frames(members)
        for video in files:
            first = int(firsts[video.place]) - members[video.place].first if members else 0
            yield video.name, VideoEmbeddings(frames - first, vectors, first, sizes)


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
