"""From a video's thumbnails to the frames in which something changed."""

import itertools
from collections.abc import Callable, Iterable

import numpy as np
from PIL import Image
from scipy import ndimage

from dualvad_ray.config import Settings
from dualvad_ray.video.footage import VideoIndex

Thumbnails = Iterable[tuple[int, np.ndarray]]  # frame numbers, in order, with RGB pictures of a few cells

NOISE_DEVIATIONS = 5.5  # Noise alone takes no cell of a thumbnail further than this.
MOST_NOISE = 6  # grey levels. A picture that varies more than this everywhere is moving.
# A clock's last digit is a small patch near the top or bottom that changes while nearly all else is still.
QUIET_SHARE, LEAST_TICKS, TICKING_SHARE = 0.05, 3, 0.8
FAINTEST_TICK = 2  # grey levels; a small digit fills little of its cell
DIGIT_ROWS, DIGIT_COLUMNS, EDGE_SHARE = 4, 8, 0.25
DIGITS_BEFORE = 5  # The minutes and the hours lie within this many of the patch's widths to its left.
GREY, COLOURED = 4, 8  # how far a picture's channels lie apart, in infrared at most and in colour at least
SAME_SCENE = 0.5  # the least correlation between the two pictures of one scene
SETTLING_FRAMES = 3  # After a switch, the exposure takes some seconds to settle.


THUMBNAIL_SIZE = (48, 27)  # also TransNetV2's input; a cell averages enough pixels to drown sensor noise
MOVED_GREY_LEVELS = 12  # A cell of a thumbnail has moved if it changes by more.

TIME_LAPSE_FPS = 0.5  # A slower video has so few frames that none is skipped.


def thumbnail_of(pixels: np.ndarray) -> np.ndarray:
    return np.array(Image.fromarray(pixels).resize(THUMBNAIL_SIZE, Image.Resampling.BOX))


def changed_share(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the share of cells that differ, for each pair of grey thumbnails."""
    return (np.abs(after - before) > MOVED_GREY_LEVELS).mean(axis=(1, 2))


def new_frames(thumbnails: Callable[[], Thumbnails], index: VideoIndex, settings: Settings) -> np.ndarray:
    """Return the numbers of the first thumbnail, and of those that show something new."""
    threshold = settings.segments.still_threshold
    if not threshold or (settings.clips.by_time and index.fps < TIME_LAPSE_FPS):
        return np.array([frame for frame, _ in thumbnails()])
    if settings.segments.ignore_camera_effects:
        clock = find_clock(_a_second_apart(thumbnails(), index), threshold)
        return np.array(scene_changes(thumbnails(), threshold, clock))
    return np.array(changed_frames(thumbnails(), threshold))


def _a_second_apart(thumbnails: Thumbnails, index: VideoIndex) -> Thumbnails:
    """Thin the thumbnails out until a clock has ticked between any two."""
    last = -np.inf
    for frame, thumbnail in thumbnails:
        if index.times[frame] - last > 0.999:
            last = index.times[frame]
            yield frame, thumbnail


def changed_frames(thumbnails: Thumbnails, threshold: float) -> list[int]:
    """Return the frames in which some cell is over `threshold` grey levels from the last one returned.

    Comparing with the last frame kept, and not with the neighbour, lets a slow change add up.
    """
    kept: list[int] = []
    anchor = None
    for frame, thumbnail in thumbnails:
        if anchor is None or np.abs(thumbnail - anchor).max() > threshold:
            kept.append(frame)
            anchor = thumbnail.astype(np.int16)
    return kept


def scene_changes(thumbnails: Thumbnails, threshold: float, clock: np.ndarray) -> list[int]:
    """Like `changed_frames`, but what the camera itself does is no change.

    That is the `clock`'s cells, sensor noise, and a switch between colour and infrared with its flash.
    """
    kept: list[int] = []
    anchor, settling = None, 0
    pictures = ((frame, thumbnail[~clock].astype(float)) for frame, thumbnail in thumbnails)
    for current, following in itertools.pairwise(itertools.chain(pictures, [None])):
        assert current is not None
        frame, picture = current
        if anchor is not None:
            if following and _is_flash(anchor, picture, following[1], threshold):
                continue
            # A blinding flash has no colour either, but it does not last.
            switched = _is_switch(anchor, picture) and (not following or _is_switch(anchor, following[1]))
            settling = SETTLING_FRAMES if switched else max(settling - 1, 0)
            difference, noise = (
                _beyond_the_light(anchor, picture)
                if settling
                else (picture - anchor, _noise(picture - anchor))
            )
            # Surfaces reflect infrared differently, so at the switch only what stands out from that counts.
            noise = noise if switched else min(noise, MOST_NOISE)
            if np.abs(difference).max() <= max(threshold, NOISE_DEVIATIONS * noise):
                anchor = picture if settling else anchor
                continue
        kept.append(frame)
        anchor = picture
    return kept


def find_clock(thumbnails: Thumbnails, threshold: float) -> np.ndarray:
    """Return which cells of the thumbnails hold the time of a burnt-in clock."""
    pictures = (thumbnail.astype(np.int16) for _, thumbnail in thumbnails)
    first = next(pictures)
    ticks, quiet = np.zeros(first.shape[:2]), 0
    for before, after in itertools.pairwise(itertools.chain([first], pictures)):
        change, noise = np.abs(after - before).max(axis=2), 4 * _noise(after - before)
        if (change > max(threshold, noise)).mean() <= QUIET_SHARE:
            ticks, quiet = ticks + (change > max(FAINTEST_TICK, noise)), quiet + 1
    clock, height = np.zeros(ticks.shape, bool), len(ticks)
    if quiet < LEAST_TICKS:
        return clock
    for rows, columns in ndimage.find_objects(ndimage.label(ticks >= quiet / 3, np.ones((3, 3)))[0]):
        width = columns.stop - columns.start
        is_small = rows.stop - rows.start <= DIGIT_ROWS and width <= DIGIT_COLUMNS
        near_an_edge = rows.stop <= EDGE_SHARE * height or rows.start >= (1 - EDGE_SHARE) * height
        if is_small and near_an_edge and ticks[rows, columns].max() >= TICKING_SHARE * quiet:
            clock[rows, max(columns.start - DIGITS_BEFORE * width, 0) : columns.stop + 1] = True
    return clock


def _noise(difference: np.ndarray) -> float:
    """Estimate the standard deviation of most cells, which a change in a few of them does not sway."""
    return 1.4826 * float(np.median(np.abs(difference - np.median(difference))))


def _is_switch(before: np.ndarray, after: np.ndarray) -> bool:
    """Say whether two lists of cells show one scene, once in colour and once in grey."""
    least, most = sorted(np.percentile(np.ptp(cells, axis=1), 99) for cells in (before, after))
    if least > GREY or most < COLOURED:
        return False
    first, second = (cells.mean(axis=1) - cells.mean() for cells in (before, after))
    return bool(first @ second > SAME_SCENE * np.linalg.norm(first) * np.linalg.norm(second))


def _is_flash(before: np.ndarray, cells: np.ndarray, after: np.ndarray, threshold: float) -> bool:
    """Say whether a picture is far brighter or darker than those on either side of a switch."""
    stands_out = all(abs(cells.mean() - side.mean()) > 2 * threshold for side in (before, after))
    return stands_out and _is_switch(before, after)


def _beyond_the_light(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, float]:
    """Return how two lists of cells differ beyond one change of colour and exposure, and how well that fits.

    Text that is burnt in keeps its brightness, so a cell may also have changed only in part, or not at all.
    """
    # Grey cannot be given its colours back, so the fit starts from the more colourful.
    grey, coloured = sorted((after, before), key=lambda cells: round(np.ptp(cells, axis=1).mean()))
    brightness = coloured.mean(axis=1, keepdims=True) / 255
    terms = np.hstack([coloured / 255, brightness**0, brightness**2, brightness**3])
    fitted = terms @ np.linalg.lstsq(terms, grey)[0]
    return grey - grey.clip(np.minimum(fitted, coloured), np.maximum(fitted, coloured)), _noise(grey - fitted)
