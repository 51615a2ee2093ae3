"""The screen's stored embeddings, and how to read those of a run's videos."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from dualvad_ray.errors import DamagedFileError, InputError
from dualvad_ray.io.catalog import CatalogEntry
from dualvad_ray.io.joined import MEMBERS, first_frames
from dualvad_ray.io.parts import FolderStore, Part, as_arrays
from dualvad_ray.io.run import Run


@dataclass(frozen=True)
class Embeddings:
    """What the screen keeps of one stretch. None of it depends on what is looked for."""

    frames: np.ndarray  # the frames that were embedded: the stretch's first, and each that shows a change
    vectors: np.ndarray  # (frames, width), in float16
    moved: np.ndarray  # for each step, the share of the picture that has changed by the next
    damage: str


EMBEDDINGS = Part("embeddings-{:05}.npz", as_arrays(Embeddings))


@dataclass(frozen=True)
class VideoEmbeddings:
    """The embeddings of one file. Frames count from its first, so those of joined files lie outside it."""

    frames: np.ndarray
    vectors: np.ndarray

    def at(self, frames: np.ndarray) -> np.ndarray:
        """Return each frame's embedding: that of the last one embedded, since nothing has changed since."""
        return self.vectors[(np.searchsorted(self.frames, frames, side="right") - 1).clip(0)]


def embeddings_of(run: Run, videos: Collection[str]) -> Iterator[tuple[str, VideoEmbeddings]]:
    """Yield the embeddings of some of a run's scored videos, in no stated order, holding few at a time."""
    if not run.settings.screens:
        raise InputError(f"{run.folder} holds no embeddings: `dualvad scan` makes a run that does")
    entries = run.entries(set(videos))
    if lacking := set(videos) - entries.keys():
        raise InputError(f"{run.folder} has no stored work for {min(lacking)}")

    def work_key(video: CatalogEntry) -> str:
        return video.joined if video.joined and video.place >= 0 else video.key

    for key, sharing in groupby(sorted(entries.values(), key=work_key), work_key):
        store, files = FolderStore(run.folder, key), list(sharing)
        try:
            units = range(max(sum(map(EMBEDDINGS.matches, store.names())), 1))
            stretches = [store.read(EMBEDDINGS.of(unit)) for unit in units]
            members = store.read(MEMBERS) if key != files[0].key else None
        except DamagedFileError as error:
            raise InputError(
                f"the embeddings of {files[0].name} in {run.folder} are missing or damaged ({error.name})"
            ) from error
        frames = np.concatenate([stretch.frames for stretch in stretches])
        vectors = np.concatenate([stretch.vectors for stretch in stretches])
        for video in files:
            first = first_frames(members)[video.place] - members[video.place].first if members else 0
            yield video.name, VideoEmbeddings(frames - first, vectors)
