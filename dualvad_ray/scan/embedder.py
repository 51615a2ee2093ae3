"""Look at every step of a video with the image-text encoder, a unit at a time."""

from collections.abc import Callable, Iterable

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.scan.decode import ScreenInput
from dualvad_ray.segments.segmentation import Segmentation, segmentation_at
from dualvad_ray.store.embeddings import Embeddings
from dualvad_ray.video.clips import grid_frames, step_frames
from dualvad_ray.video.footage import VideoIndex

CUT_SHARE = 0.6  # of the picture, changing from one step to the next
BATCHES_A_REPORT = 2  # Progress is reported after this many, and a GPU is waited for only then.


def screen_segmentation(units: Iterable[Embeddings], index: VideoIndex, settings: Settings) -> Segmentation:
    """Segment a video by what the screen saw of it, with no other pass over its frames."""
    frames, moved, damage = zip(*((each.frames, each.moved, each.damage) for each in units), strict=True)
    steps, is_cut = (
        step_frames(index, settings.clips),
        np.concatenate(moved) >= (settings.segments.cut_threshold or CUT_SHARE),
    )
    # The screen does not look at the frames that neighbouring files lend, so each of those counts as new.
    lent = np.setdiff1d(grid_frames(index, settings.clips), steps)
    changes = np.union1d(np.concatenate(frames), lent)
    return segmentation_at(steps[1:][is_cut[:-1]].tolist(), changes, max(damage), index, settings)


class FrameEmbedder:
    """Holds the encoder, and embeds a unit's pictures."""

    def __init__(self, settings: Settings) -> None:
        from dualvad_ray.models.encoder import ImageTower

        self.screen, model = settings.screen, settings.model
        self.tower = ImageTower.load(self.screen.model, self.screen.revision, model.device, model.dtype)
        if self.screen.int8:
            self.tower.use_int8()

    def embed(self, pictures: ScreenInput, progress: Callable[[int], None]) -> Embeddings:
        """Where the steps on either side of one look alike to the encoder, it gets their mean.

        `progress` is told each number of steps just passed.
        """
        alike = self.screen.interpolate_above
        waits = pictures.is_between & (alike is not None)
        first = self._embed(pictures, np.flatnonzero(~waits), len(pictures.moved), progress)
        vectors = np.empty((len(waits), first.shape[1]), np.float32)
        vectors[~waits], between = first, np.flatnonzero(waits)
        before, after = vectors[between - 1], vectors[between + 1]
        vectors[between] = (before + after) / np.linalg.norm(before + after, axis=1, keepdims=True)
        if len(unlike := between[(before * after).sum(axis=1) <= (alike or 0)]):
            vectors[unlike] = self._embed(pictures, unlike, 0, progress)
        return Embeddings(pictures.frames, vectors.astype(np.float16), pictures.moved, pictures.damage)

    def _embed(
        self, pictures: ScreenInput, places: np.ndarray, steps: int, progress: Callable[[int], None]
    ) -> np.ndarray:
        """Embed some of the pictures, and report so many steps in all on the way."""
        size, vectors = BATCHES_A_REPORT * self.tower.batch, []
        starts = range(0, len(places), size)
        for start, passed in zip(starts, np.array_split(range(steps), len(starts)), strict=True):
            vectors.append(self.tower.embed([pictures.pixels[at] for at in places[start : start + size]]))
            progress(len(passed))
        return np.concatenate(vectors)
