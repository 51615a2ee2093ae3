"""Decode a unit of a video for the screen: its motion, and the pictures that show a change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.video.clips import step_frames
from dualvad_ray.video.footage import Footage, VideoIndex
from dualvad_ray.video.packets import quiet_groups
from dualvad_ray.video.stillness import new_frames, thumbnail_of

UNIT_STEPS = 256  # The pictures of one unit are held in memory.
MOVED_GREY_LEVELS = 12  # A cell of a thumbnail has moved if it changes by more.


@dataclass(frozen=True)
class ScreenInput:
    """What the encoder is to see of one unit: its first step, and each that shows a change."""

    frames: np.ndarray
    pixels: list[np.ndarray]
    # Whether each is one of every second step, and looks like a stage on the way between its neighbours.
    is_between: np.ndarray
    moved: np.ndarray  # for each step, the share of the picture that has changed by the next
    damage: str


def screen_units(index: VideoIndex, settings: Settings) -> list[range]:
    """Split a video's steps, by number, into the units that are embedded one at a time."""
    steps = range(len(step_frames(index, settings.clips)))
    return [steps[start : start + UNIT_STEPS] for start in steps[::UNIT_STEPS]]


def read_pictures(video: Footage, unit: range, side: int, settings: Settings) -> ScreenInput:
    """Decode a unit, as squares of `side` pixels."""
    # The step after the unit is read too, since the last step's motion leads to it.
    steps = step_frames(video.index, settings.clips)[unit.start : unit.stop + 1]
    reader = _Reader(video, side, settings)
    shown, changes = reader.read_sparingly(steps)
    thumbnails = [reader.thumbnails[frame] for frame in shown.tolist()]
    new = np.searchsorted(shown, changes)
    kept = _with_new_looks(thumbnails, new)
    kept = kept[kept < len(unit)]
    pixels = [reader.pixels[frame] for frame in shown[kept].tolist()]
    grey = np.stack(thumbnails).astype(np.float32).mean(axis=3)
    moved = np.append(_moved(grey[:-1], grey[1:]) * np.isin(np.arange(1, len(grey)), new), 0)
    return ScreenInput(
        steps[kept], pixels, _is_between(grey, kept), moved[: len(unit)].astype(np.float32), video.damage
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


def _moved(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the share of cells that differ, for each pair of grey thumbnails."""
    return (np.abs(after - before) > MOVED_GREY_LEVELS).mean(axis=(1, 2))


def _is_between(grey: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """A step that is further from both its neighbours than they are from each other shows a flash."""
    before, middle, after = grey[kept[:-2]], grey[kept[1:-1]], grey[kept[2:]]
    is_on_the_way = np.minimum(_moved(before, middle), _moved(middle, after)) <= _moved(before, after)
    is_between = np.zeros(len(kept), bool)
    is_between[1:-1] = (kept[1:-1] % 2 == 1) & (kept[2:] - kept[:-2] == 2) & is_on_the_way
    return is_between
