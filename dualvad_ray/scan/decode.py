"""Decode a unit of a video, for all kinds of evidence."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.scan.crops import Crops, CropSizes, RegionCutter
from dualvad_ray.video.clips import step_frames
from dualvad_ray.video.footage import Footage, VideoIndex
from dualvad_ray.video.packets import quiet_groups
from dualvad_ray.video.stillness import MOVED_GREY_LEVELS, new_frames, thumbnail_of

UNIT_STEPS = 128  # The pictures of a busy unit take 70 MB, and a few units are held at a time.


@dataclass(frozen=True)
class DecodedUnit:
    """The footage of up to `UNIT_STEPS` steps. Steps count from the unit's first."""

    frames: np.ndarray  # the frame of each step
    new: np.ndarray  # the steps that show a new frame: the first, and each in which the picture has changed
    pictures: list[np.ndarray]  # those frames, as squares of the encoder's size
    # These two have a row for each step, and one for the step after the unit unless the video ends.
    thumbnails: np.ndarray  # in grey
    has_moved: np.ndarray  # whether something has moved since the step before, and not only the light
    crops: Crops
    damage: str


def screen_units(index: VideoIndex, settings: Settings) -> list[range]:
    """Split a video's steps, by number, into the units that are embedded one at a time."""
    steps = range(len(step_frames(index, settings.clips)))
    return [steps[start : start + UNIT_STEPS] for start in steps[::UNIT_STEPS]]


def decode_unit(video: Footage, unit: range, sizes: CropSizes, settings: Settings) -> DecodedUnit:
    """Decode a unit as small pictures, and then at full size wherever those show a change."""
    # The step after the unit is read too, since the last step's motion leads to it.
    steps = step_frames(video.index, settings.clips)[unit.start : unit.stop + 1]
    reader, frames = _Reader(video, sizes.picture, settings), steps[: len(unit)]
    shown, changes = reader.read_sparingly(steps)
    thumbnails = [reader.thumbnails[frame] for frame in shown.tolist()]
    moved = np.searchsorted(shown, changes)
    new = _with_new_looks(thumbnails, moved)
    new = new[new < len(unit)]
    grey, has_moved = (
        np.stack(thumbnails).astype(np.float32).mean(axis=3),
        np.isin(np.arange(len(steps)), moved),
    )
    return DecodedUnit(
        frames=frames,
        new=new,
        pictures=[reader.pixels[frame] for frame in shown[new].tolist()],
        thumbnails=grey,
        has_moved=has_moved,
        crops=RegionCutter(video, frames, sizes, settings).cut(has_moved, grey),
        damage=video.damage,
    )


class _Reader:
    """Reads a unit's steps. Where the packets show no change, a key frame stands for those after it."""

    def __init__(self, video: Footage, side: int, settings: Settings) -> None:
        self.video, self.size, self.settings = video, (side, side), settings
        self.pixels: dict[int, np.ndarray] = {}
        self.thumbnails: dict[int, np.ndarray] = {}

    def read_sparingly(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the frame that was read for each step, and those of them that show a change."""
        quiet, tested = self._quiet_groups(steps), 1
        # A group is skipped only if it is quieter than one that was read whole and showed no change.
        while True:
            shown, changes = self._read(steps, skipped := quiet[tested:])
            if not skipped or _is_still(quiet[tested - 1], shown, changes):
                break
            tested *= 2
        # A change that the next picture shows may have begun in the group before it.
        before_a_change = shown[np.searchsorted(shown, changes[1:]) - 1]
        still = [group for group in skipped if group.start not in before_a_change]
        return (shown, changes) if still == skipped else self._read(steps, still)

    def _quiet_groups(self, steps: np.ndarray) -> list[range]:
        """Return the quiet groups of frames in which there are steps to spare."""
        index, settings = self.video.index, self.settings
        if not (settings.screen.skip_quiet and settings.segments.still_threshold and len(index.sizes)):
            return []
        bounds = np.append(index.keyframes, index.frames)
        first, last = np.searchsorted(bounds, steps[[0, -1]], side="right")
        groups = quiet_groups(index.sizes, bounds[max(first - 1, 0) : last + 1], index.fps)
        return [group for group in groups if np.ptp(np.searchsorted(steps, [group.start, group.stop])) > 1]

    def _read(self, steps: np.ndarray, skipped: Iterable[range]) -> tuple[np.ndarray, np.ndarray]:
        shown = steps.copy()
        for group in skipped:
            shown[(steps >= group.start) & (steps < group.stop)] = group.start
        frames = np.unique(shown).tolist()
        unread = [frame for frame in frames if frame not in self.pixels]
        for frame, pixels in zip(unread, self.video.read(unread, self.size), strict=True):
            self.pixels[frame], self.thumbnails[frame] = pixels, thumbnail_of(pixels)
        thumbnails = [(frame, self.thumbnails[frame]) for frame in frames]
        return shown, new_frames(lambda: thumbnails, self.video.index, self.settings)


def _is_still(group: range, shown: np.ndarray, changes: np.ndarray) -> bool:
    """Say whether none of a group's steps, after its first, shows a change."""
    return not np.isin(shown[(shown >= group.start) & (shown < group.stop)][1:], changes).any()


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
