"""Find the regions of a picture in which something happens, from the differences between frames."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import cv2
import numpy as np

MOTION_PIXELS = 320 * 180  # Frames are compared at this size at most.
CELL = 4  # Changes are counted in cells of so many of those pixels a side.
# A pixel has changed if it is this many grey levels, and so many times the noise, from all its neighbours.
# In a dim picture, that falls to this share of its standard deviation, though not below half.
LEAST_CHANGE, NOISE_DEVIATIONS, CONTRAST_SHARE = 8, 4, 0.18
SHAKE_SHARE = 0.05  # If more of the picture changes, the camera itself may have moved.
LEAST_TRACKED = 12  # corners, to tell how it has moved
MOVING_CELL = 0.02  # A cell takes part in a motion if this share of it changes, on average.
# These are shares of the picture's shorter side: the gap across which motion is one thing, the smallest
# region, and the side of a square that has as many pixels as must change from frame to frame.
JOINED_GAP, LEAST_SIDE, LEAST_MOVING = 0.06, 0.12, 0.02
LEAST_PIXELS = 60  # A region has at least so many a side, in the footage itself.
# A motion lasts if, in this share of the frames, at least that share of the pixels around it change.
LASTING_SHARE, LEAST_LASTING = 0.8, 0.02
MOST_REGIONS, MOST_SQUARES = 3, 8  # that are kept, and that are tried
# A region is left out if it has this share of its area in common with another, or less of that one's motion.
SAME_REGION, LEAST_BESIDE_ANOTHER = 0.2, 0.02
HELD_SHARE, CONTEXT = 0.65, 1.15  # A region is the smallest square with this share of a motion, so enlarged.
NEARLY_ALL = 0.95

Box = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the picture
Square = tuple[int, int, int]  # left, top and side, in cells
WHOLE_PICTURE: Box = (0, 0, 1, 1)


class Region(NamedTuple):
    """A square part of the picture."""

    box: Box
    moving: float = 0  # the share of the whole picture that changes in it from one frame to the next
    slowing: float = 0  # the logarithm of its motion at the start over that at the end


def motion_picture(grey: np.ndarray) -> np.ndarray:
    """Return a grey frame as `changed_cells` takes it: small, and rid of specks such as rain."""
    height, width = grey.shape
    scale = min((MOTION_PIXELS / (width * height)) ** 0.5, 1)
    size = [max(round(side * scale / CELL), 1) * CELL for side in (width, height)]
    return cv2.medianBlur(cv2.resize(grey, size, interpolation=cv2.INTER_AREA), 3)


def changed_cells(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the share of each cell that has changed, other than by the camera's own motion or exposure."""
    changed = _changed_pixels(before, after)
    if changed.mean() > SHAKE_SHARE and (steadied := _steadied(before, after)) is not None:
        changed = min(changed, _changed_pixels(steadied, after), key=np.count_nonzero)
    height, width = changed.shape
    return cv2.resize(
        changed.astype(np.float32), (width // CELL, height // CELL), interpolation=cv2.INTER_AREA
    )


def find_regions(changes: Sequence[np.ndarray], short_pixels: int) -> list[Region]:
    """Return the regions of some successive `changed_cells`, first the one with most motion.

    A fight stays in one place, and passing cars would hide it in their trails. So the other regions are
    first those whose motion lasts. `short_pixels` is the length of the footage's shorter side.
    """
    stacked = np.array(changes)
    motion = stacked.mean(axis=0)
    least_side = _least_side(stacked[0], short_pixels)
    largest = _largest_motions(motion.copy(), least_side)
    squares = chain(islice(largest, 1), _lasting_motions(stacked, least_side), largest)
    regions = list[Region]()
    for left, top, side in islice(squares, MOST_SQUARES):
        amounts = stacked[:, top : top + side, left : left + side].sum(axis=(1, 2))
        region = Region(
            _box_of((left, top, side), motion), float(amounts.mean() / motion.size), _slowing(amounts)
        )
        if all(_adds_to(region, earlier) for earlier in regions):
            regions.append(region)
    return regions[:MOST_REGIONS]


def box_around(cells: np.ndarray, short_pixels: int) -> Box:
    """Return a square that holds nearly all of some marked cells, which are square themselves."""
    return _box_of(
        _square_around(cells.astype(np.float32), _least_side(cells, short_pixels), NEARLY_ALL), cells
    )


def _least_side(cells: np.ndarray, short_pixels: int) -> float:
    return min(cells.shape) * min(max(LEAST_SIDE, LEAST_PIXELS / short_pixels), 1)


def _box_of(square: Square, cells: np.ndarray) -> Box:
    (left, top, side), (height, width) = square, cells.shape
    return left / width, top / height, (left + side) / width, (top + side) / height


def _adds_to(region: Region, earlier: Region) -> bool:
    """Say whether a region is neither a mere detail beside an earlier one, nor much the same."""
    is_elsewhere = shared_area(region.box, earlier.box)[1] < SAME_REGION
    return is_elsewhere and region.moving >= LEAST_BESIDE_ANOTHER * earlier.moving


def _largest_motions(motion: np.ndarray, least_side: float) -> Iterator[Square]:
    """Yield a square around each connected motion, the largest first. They are erased from `motion`."""
    short = min(motion.shape)
    reach = np.ones((2 * round(JOINED_GAP * short / 2) + 1,) * 2, np.uint8)
    while True:
        _, labels = cv2.connectedComponents(cv2.dilate((motion > MOVING_CELL).astype(np.uint8), reach))
        amounts = np.bincount(labels.ravel(), motion.ravel())
        amounts[0] = 0
        if amounts.max() < (LEAST_MOVING * short) ** 2:
            return
        own = motion * (labels == amounts.argmax())
        left, top, side = _square_around(own, least_side)
        yield left, top, side
        inside = np.s_[top : top + side, left : left + side]
        if own[inside].sum() >= HELD_SHARE * own.sum():
            motion -= own
        motion[inside] = 0


def _lasting_motions(changes: np.ndarray, least_side: float) -> Iterator[Square]:
    """Yield a square around each place at which something changes nearly all the time, the busiest first."""
    near = (max(round(least_side / 2), 1),) * 2
    lasting = np.quantile([cv2.blur(change, near) for change in changes], 1 - LASTING_SHARE, axis=0)
    while (peak := lasting.max()) >= LEAST_LASTING:
        _, labels = cv2.connectedComponents((lasting > peak / 3).astype(np.uint8))
        own = labels == labels.flat[lasting.argmax()]
        yield _square_around(
            changes.mean(axis=0) * cv2.dilate(own.astype(np.uint8), np.ones(near, np.uint8)), least_side
        )
        lasting[cv2.dilate(own.astype(np.uint8), np.ones((2 * near[0] + 1,) * 2, np.uint8)) > 0] = 0


def shared_area(first: Box, second: Box) -> tuple[float, float]:
    """Return the area that two boxes have in common: as a share of the smaller, and of the two together."""
    corners = np.array([first, second])
    common = np.prod((corners[:, 2:].min(axis=0) - corners[:, :2].max(axis=0)).clip(min=0))
    areas = np.prod(corners[:, 2:] - corners[:, :2], axis=1)
    return float(common / areas.min()), float(common / (areas.sum() - common))


def part_of(pixels: np.ndarray, box: Box) -> np.ndarray:
    """Return the part of a picture that lies in a box, which is at least one pixel."""
    height, width = pixels.shape[:2]
    left, top = int(box[0] * width), int(box[1] * height)
    return pixels[top : max(round(box[3] * height), top + 1), left : max(round(box[2] * width), left + 1)]


def crop(pixels: np.ndarray, box: Box, side: int) -> np.ndarray:
    """Cut a box from a frame, as a square of `side` pixels."""
    part = part_of(pixels, box)
    return cv2.resize(
        part, (side, side), interpolation=cv2.INTER_AREA if len(part) > side else cv2.INTER_CUBIC
    )


def _changed_pixels(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """A pixel may take a neighbour's value unnoticed, so a tremble or leaves in the wind count little."""
    difference = after[::CELL, ::CELL].astype(np.int16) - before[::CELL, ::CELL]
    exposure = float(np.median(difference))
    noise = 1.4826 * float(np.median(np.abs(difference - exposure)))
    before, around = cv2.add(before, exposure), np.ones((3, 3), np.uint8)
    beyond = np.zeros_like(before)
    for one, other in ((before, after), (after, before)):
        brighter, darker = (
            cv2.subtract(one, cv2.dilate(other, around)),
            cv2.subtract(cv2.erode(other, around), one),
        )
        beyond = np.maximum(beyond, np.maximum(brighter, darker))
    least = np.clip(CONTRAST_SHARE * after[::CELL, ::CELL].std(), LEAST_CHANGE / 2, LEAST_CHANGE)
    return beyond > np.clip(NOISE_DEVIATIONS * noise, least, 3 * LEAST_CHANGE)


def _steadied(before: np.ndarray, after: np.ndarray) -> np.ndarray | None:
    """Move the earlier picture as most of its corners have moved. Where it then ends, it shows the later."""
    corners = cv2.goodFeaturesToTrack(before, maxCorners=150, qualityLevel=0.01, minDistance=12)
    if corners is None:
        return None
    moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, corners, corners.copy())
    if (tracked := found.ravel() > 0).sum() < LEAST_TRACKED:
        return None
    matrix, _ = cv2.estimateAffinePartial2D(corners[tracked], moved[tracked], ransacReprojThreshold=1.5)
    if matrix is None:
        return None
    return cv2.warpAffine(before, matrix, before.shape[::-1], after.copy(), borderMode=cv2.BORDER_TRANSPARENT)


def _slowing(amounts: np.ndarray) -> float:
    """Compare the first changes with the last. A floor keeps the ratio of two small amounts near 1."""
    amounts = amounts + 0.1 * amounts.mean() + 0.1
    return float(np.log(amounts[:3].mean() / amounts[-2:].mean()))


def _square_around(motion: np.ndarray, least_side: float, share: float = HELD_SHARE) -> Square:
    """Return a square that holds most of some motion, with context."""
    (height, width), short, sums = motion.shape, min(motion.shape), cv2.integral(motion)
    for side in np.unique(np.geomspace(max(least_side / CONTEXT, 1), short, 14).round().astype(int)):
        held = sums[side:, side:] - sums[side:, :-side] - sums[:-side, side:] + sums[:-side, :-side]
        if held.max() >= share * sums[-1, -1]:
            break
    row, column = np.argwhere(held >= 0.98 * held.max()).T
    middle = np.argmin((row - row.mean()) ** 2 + (column - column.mean()) ** 2)
    wider = min(round(CONTEXT * side), short)
    left, top = (int(at[middle] - (wider - side) // 2) for at in (column, row))
    return min(max(left, 0), width - wider), min(max(top, 0), height - wider), wider
