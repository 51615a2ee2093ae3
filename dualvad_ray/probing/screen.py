"""Look at every step of a video with the image-text encoder, a stretch at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.core.clips import grid_frames, step_frames
from dualvad_ray.io.footage import Footage, VideoIndex
from dualvad_ray.probing.segmentation import Segmentation, new_frames, segmentation_at, thumbnail_of

STRETCH_STEPS = 256  # The pictures of one stretch are held in memory.
MOVED_GREY_LEVELS = 12  # A cell of a thumbnail has moved if it changes by more.
CUT_SHARE = 0.6  # of the picture, changing from one step to the next
FRAMES_A_REPORT = 16  # On a CPU, progress is reported after this many frames.


@dataclass(frozen=True)
class Embeddings:
    """What the screen keeps of one stretch. None of it depends on what is looked for."""

    frames: np.ndarray  # the frames that were embedded: the stretch's first, and each that shows a change
    vectors: np.ndarray  # (frames, width), in float16
    moved: np.ndarray  # for each step, the share of the picture that has changed by the next
    damage: str


def screen_stretches(index: VideoIndex, settings: Settings) -> list[range]:
    """Split a video's steps, by number, into the stretches that are embedded one at a time."""
    steps = range(len(step_frames(index, settings.clips)))
    return [steps[start : start + STRETCH_STEPS] for start in steps[::STRETCH_STEPS]]


def screen_segmentation(
    stretches: Iterable[Embeddings], index: VideoIndex, settings: Settings
) -> Segmentation:
    """Segment a video by what the screen saw of it, with no other pass over its frames."""
    frames, moved, damage = zip(*((each.frames, each.moved, each.damage) for each in stretches), strict=True)
    steps, is_cut = (
        step_frames(index, settings.clips),
        np.concatenate(moved) >= (settings.segments.cut_threshold or CUT_SHARE),
    )
    # The screen does not look at the frames that neighbouring files lend, so each of those counts as new.
    lent = np.setdiff1d(grid_frames(index, settings.clips), steps)
    changes = np.union1d(np.concatenate(frames), lent)
    return segmentation_at(steps[1:][is_cut[:-1]].tolist(), changes, max(damage), index, settings)


class FrameEmbedder:
    """Decodes a stretch once, for its motion and for the embeddings of the frames that show a change."""

    def __init__(self, settings: Settings) -> None:
        from dualvad_ray.models.encoder import ImageTower

        screen, model = settings.screen, settings.model
        self.settings = settings
        self.tower = ImageTower.load(screen.model, screen.revision, model.device, model.dtype)

    def embed(self, video: Footage, stretch: range, progress: Callable[[int], None]) -> Embeddings:
        """`progress` is told each number of steps just passed."""
        # The step after the stretch is read too, since the last step's motion leads to it.
        numbers = step_frames(video.index, self.settings.clips)[stretch.start : stretch.stop + 1].tolist()
        pictures = list(video.read(numbers, (self.tower.side, self.tower.side)))
        thumbnails = [thumbnail_of(pixels) for pixels in pictures]
        new = new_frames(lambda: enumerate(thumbnails), video.index, self.settings)
        kept, vectors, passed = _with_new_looks(thumbnails, new), [], 0
        kept = kept[kept < len(stretch)]
        size = max(self.tower.batch, FRAMES_A_REPORT)
        for first in range(0, len(kept), size):
            vectors.append(self.tower.embed([pictures[at] for at in kept[first : first + size]]))
            reached = int(kept[first + size]) if first + size < len(kept) else len(stretch)
            progress(reached - passed)
            passed = reached
        moved = _moved(thumbnails, new)[: len(stretch)]
        return Embeddings(
            np.array(numbers)[kept], np.concatenate(vectors).astype(np.float16), moved, video.damage
        )


def _with_new_looks(thumbnails: Sequence[np.ndarray], new: np.ndarray) -> np.ndarray:
    """Add to the new frames each in which the whole picture has changed, and stays so.

    That passes for a switch to or from infrared, and is no motion. But smoke or a blaze may look the same.
    """

    def differ(first: int, second: int) -> bool:
        return bool(
            np.abs(thumbnails[first].astype(np.int16) - thumbnails[second]).mean() > MOVED_GREY_LEVELS
        )

    kept = [0]
    for at in range(1, len(thumbnails)):
        if at in new or (differ(kept[-1], at) and not differ(at, min(at + 1, len(thumbnails) - 1))):
            kept.append(at)
    return np.array(kept)


def _moved(thumbnails: Sequence[np.ndarray], new: np.ndarray) -> np.ndarray:
    """Return the share of each thumbnail's cells that differ in the next, where that counts as new."""
    grey = np.stack(thumbnails).astype(np.float32).mean(axis=3)
    shares = (np.abs(np.diff(grey, axis=0)) > MOVED_GREY_LEVELS).mean(axis=(1, 2))
    return np.append(shares * np.isin(np.arange(1, len(grey)), new), 0).astype(np.float32)
