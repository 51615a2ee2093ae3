"""Decode a unit of a video once, for all kinds of evidence."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from dualvad_ray.config import Settings
from dualvad_ray.video.clips import step_frames
from dualvad_ray.video.footage import Footage, VideoIndex
from dualvad_ray.video.packets import quiet_groups
from dualvad_ray.video.stillness import new_frames, thumbnail_of

UNIT_STEPS = 256  # The pictures of one unit are held in memory.
MOVED_GREY_LEVELS = 12  # A cell of a thumbnail has moved if it changes by more.


class FrameRuns(NamedTuple):
    """A request for a short run of frames from each step on, as a video encoder needs it."""

    frames: int  # in a run
    steps: int  # over which they are spread
    side: int  # The frames are shrunk until no side is longer, unless another request is for larger ones.


@dataclass(frozen=True)
class DecodedUnit:
    """The footage of up to `UNIT_STEPS` steps. Steps count from the unit's first."""

    frames: np.ndarray  # the frame of each step
    new: np.ndarray  # the steps that show a new frame: the first, and each in which the picture has changed
    pictures: list[np.ndarray]  # those frames, as squares of the encoder's size
    # These two have a row for each step, and one for the step after the unit unless the video ends.
    thumbnails: np.ndarray  # in grey
    has_moved: np.ndarray  # whether something has moved since the step before, and not only the light
    run: Callable[[int, FrameRuns], list[np.ndarray]]  # It gives a step's run of RGB frames.
    damage: str


def screen_units(index: VideoIndex, settings: Settings) -> list[range]:
    """Split a video's steps, by number, into the units that are embedded one at a time."""
    steps = range(len(step_frames(index, settings.clips)))
    return [steps[start : start + UNIT_STEPS] for start in steps[::UNIT_STEPS]]


def decode_unit(
    video: Footage, unit: range, side: int, settings: Settings, requests: Sequence[FrameRuns] = ()
) -> DecodedUnit:
    """Decode a unit, as squares of `side` pixels and as the runs of frames that are requested."""
    # The step after the unit is read too, since the last step's motion leads to it.
    steps = step_frames(video.index, settings.clips)[unit.start : unit.stop + 1]
    runs = {request: _run_frames(video.index, unit, request, settings) for request in requests}
    reader = _Reader(video, side, settings, runs)
    shown, changes = reader.read_sparingly(steps)
    thumbnails = [reader.thumbnails[frame] for frame in shown.tolist()]
    moved = np.searchsorted(shown, changes)
    new = _with_new_looks(thumbnails, moved)
    new = new[new < len(unit)]

    def run(step: int, request: FrameRuns) -> list[np.ndarray]:
        still = reader.large[int(shown[step])]  # It stands for the frames of a quiet group.
        return [reader.large.get(frame, still) for frame in runs[request][step].tolist()]

    return DecodedUnit(
        frames=steps[: len(unit)],
        new=new,
        pictures=[reader.pixels[frame] for frame in shown[new].tolist()],
        thumbnails=np.stack(thumbnails).astype(np.float32).mean(axis=3),
        has_moved=np.isin(np.arange(len(steps)), moved),
        run=run,
        damage=video.damage,
    )


def changed_share(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the share of cells that differ, for each pair of grey thumbnails."""
    return (np.abs(after - before) > MOVED_GREY_LEVELS).mean(axis=(1, 2))


def _run_frames(index: VideoIndex, unit: range, request: FrameRuns, settings: Settings) -> np.ndarray:
    """Return the (steps, frames) numbers of each run. At a gap or the video's end, a frame is repeated."""
    bounds = np.append(step_frames(index, settings.clips), index.scored.stop)
    places = np.add.outer(unit, np.arange(request.frames) * request.steps / request.frames)
    numbers = np.interp(places, np.arange(len(bounds)), bounds).astype(int)
    ends = [index.footage_around(frame)[1] for frame in numbers[:, 0]]
    return np.minimum(numbers, np.searchsorted(index.times, ends)[:, None] - 1)


class _Reader:
    """Reads a unit's steps. Where the packets show no change, a key frame stands for those after it."""

    def __init__(
        self, video: Footage, side: int, settings: Settings, runs: Mapping[FrameRuns, np.ndarray]
    ) -> None:
        self.video, self.size, self.settings, self.runs = video, (side, side), settings, runs
        self.pixels: dict[int, np.ndarray] = {}
        self.thumbnails: dict[int, np.ndarray] = {}
        self.large: dict[int, np.ndarray] = {}  # the frames for runs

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
        squares = (
            self._read_with_runs(unread, shown == steps) if self.runs else self.video.read(unread, self.size)
        )
        for frame, pixels in zip(unread, squares, strict=True):
            self.pixels[frame], self.thumbnails[frame] = pixels, thumbnail_of(pixels)
        thumbnails = [(frame, self.thumbnails[frame]) for frame in frames]
        return shown, new_frames(lambda: thumbnails, self.video.index, self.settings)

    def _read_with_runs(self, frames: list[int], is_read: np.ndarray) -> list[np.ndarray]:
        """Return some frames as squares. The runs of the steps that are read come from the same pass."""
        in_runs = (numbers[is_read[: len(numbers)]].ravel().tolist() for numbers in self.runs.values())
        unread = sorted(set(frames).union(*in_runs) - self.large.keys())
        side = max(request.side for request in self.runs)
        for frame, picture in zip(unread, self.video.pictures(unread), strict=True):
            picture.thumbnail((side, side), Image.Resampling.BOX)
            self.large[frame] = np.array(picture)
        return [
            np.array(Image.fromarray(self.large[f]).resize(self.size, Image.Resampling.BOX)) for f in frames
        ]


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
