"""Tell whether two thumbnails of a camera show the same scene, whatever the light."""

from enum import Enum, auto
from functools import cached_property

import cv2
import numpy as np

from dualvad_ray.video.footage import MASK_GREY

# The middle of one picture is looked for in the other. So a small knock does not count, nor a burnt-in clock.
MIDDLE = np.s_[3:-3, 4:-4]
EDGE_LEVELS = 4.0  # A cell shows detail if the grey level changes by this much across it.
EVEN_LEVELS = 2.0  # A real surface, however bare, is lit less evenly than this.
FAINT_LEVELS = 12.0  # A dark picture that varies less is about to fade away.
FAINTEST_EDGE = 0.4  # Below this, a change of level is noise.
LEAST_DETAIL, RICH_DETAIL = 0.01, 0.15  # shares of the cells: for a picture of anything, and of a place
# Where a picture fits an earlier one less, it shows another scene. It is blank with this share of its detail.
SAME_SCENE, BLANK_SHARE = 0.21, 0.35
STANDING_STILL = 0.5
OTHER_LIGHT = 1.7  # A picture that is this many times as bright, or as dark, has another light.
DARK_LEVEL, BAR_LEVEL = 40, 6
# These say how far the colour channels lie apart: in infrared, in daylight, and on a recorder's blue screen.
GREY, COLOURED, SATURATED = 2.0, 5.0, 150


class Change(Enum):
    """How a picture differs from an earlier one."""

    NONE = auto()
    LIGHT = auto()  # It may be the same scene in another light, which leaves too little to compare.
    BLANK = auto()
    SCENE = auto()


class Outlook:
    """What a camera shows at one moment."""

    def __init__(self, grey: np.ndarray, colour: float) -> None:
        """`grey` is a thumbnail, and `colour` the usual distance between its channels."""
        self.grey, self.colour = grey.astype(np.float32), colour

    @cached_property
    def brightness(self) -> float:
        return float(self.grey[MIDDLE].mean()) + 1

    @cached_property
    def _gradient(self) -> np.ndarray:
        """The edges of masks and black bars are left out, since they stay when the lens is covered."""
        rows, columns = np.gradient(self.grey)
        is_dark = self.grey < min(BAR_LEVEL, self.brightness / 4)
        is_masked = cv2.erode((self.grey == MASK_GREY).astype(np.uint8), np.ones((2, 2), np.uint8)) > 0
        is_added = is_masked | is_dark.all(axis=0) | is_dark.all(axis=1, keepdims=True)
        return (columns + 1j * rows) * (cv2.dilate(is_added.astype(np.uint8), np.ones((7, 7), np.uint8)) == 0)

    @cached_property
    def detail(self) -> float:
        """The share of the picture's middle that has edges."""
        return float((np.abs(self._gradient[MIDDLE]) >= EDGE_LEVELS).mean())

    @cached_property
    def _directions(self) -> np.ndarray:
        """The direction of each edge. Its angle is doubled, so that bright and dark may swap."""
        strength = np.abs(self._gradient)
        floor = max(FAINTEST_EDGE, 0.25 * float(strength[MIDDLE].mean()))
        doubled = self._gradient**2 / (strength**2 + floor**2)
        return np.dstack([doubled.real, doubled.imag]).astype(np.float32)

    @property
    def _is_even(self) -> bool:
        return not self.detail and float(self.grey[MIDDLE].std()) < EVEN_LEVELS

    @property
    def _is_faint(self) -> bool:
        return self.brightness < DARK_LEVEL and float(self.grey[MIDDLE].std()) < FAINT_LEVELS

    @property
    def has_detail(self) -> bool:
        return self.detail >= LEAST_DETAIL and self.colour <= SATURATED

    @property
    def is_empty(self) -> bool:
        """Whether it shows nothing even by itself: not darkness, but an even surface or a blue screen."""
        return self.colour > SATURATED or (self._is_even and self.brightness > DARK_LEVEL)

    def fit_to(self, earlier: "Outlook") -> float:
        """Return the correlation between the two pictures' edges, where they fit best."""
        if not (self._directions[MIDDLE].any() and earlier._directions.any()):
            return 0.0
        return float(
            cv2.matchTemplate(earlier._directions, self._directions[MIDDLE], cv2.TM_CCOEFF_NORMED).max()
        )

    def stands_like(self, other: "Outlook") -> bool:
        """Say whether the camera has stood still between the two, and little has changed in front of it."""
        return self is other or self.fit_to(other) >= STANDING_STILL

    def has_the_light_of(self, other: "Outlook", within: float = OTHER_LIGHT) -> bool:
        least, most = sorted((self.colour, other.colour))
        is_infrared_switch = least < GREY and most > COLOURED
        return not is_infrared_switch and 1 / within < self.brightness / other.brightness < within

    def change_from(self, earlier: "Outlook", usual_detail: float) -> Change:
        """Bare asphalt has detail while a car is on it, so the scene's `usual_detail` counts too."""
        if not earlier.has_detail:
            return Change.BLANK if self.is_empty else Change.LIGHT
        if self.fit_to(earlier) >= SAME_SCENE:
            return Change.NONE
        if earlier._is_faint and not self.is_empty:  # The last of the light has gone.
            return Change.LIGHT
        if self._is_even or self.colour > SATURATED:
            return Change.BLANK
        if (detail := min(earlier.detail, usual_detail)) < RICH_DETAIL:  # This says too little of the place.
            return Change.NONE
        if self.detail <= BLANK_SHARE * detail:
            return Change.BLANK
        return Change.SCENE if self.has_the_light_of(earlier) else Change.LIGHT
