"""What is known about each step of a video in a scan: its terms, and the score that follows.

A step has several *views*: the whole picture, and each of its regions. Terms give points to each incident in
each view, and the step gets the highest sum.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from scipy.special import expit, softmax

from dualvad_ray.config import Settings
from dualvad_ray.scan.baseline import Baseline, RunningMean
from dualvad_ray.scan.regions import MOST_REGIONS
from dualvad_ray.scan.tampering import Faults
from dualvad_ray.scan.weights import WEIGHTS
from dualvad_ray.store.outputs import Arrays

if TYPE_CHECKING:
    from dualvad_ray.scan.head import CameraHead

# A score of 0.5 stands for this many points, and this many more multiply its odds by e.
MIDDLE_POINTS, POINTS_A_LOGIT = 3.0, 2.0
CANDIDATE_POINTS = 0.0  # With fewer, a step is ordinary, and the model is not asked about it.
NEXT_FRAME_SECONDS = 3  # A frame that comes later, as after a gap or in a time-lapse, is no part of a step.
NAMING_SECONDS = 3  # A step is named by the footage this far to either side.
VIEWS = MOST_REGIONS + 2  # the whole picture, the regions that move, and one that has come to rest
NO_REGION = -1
UNWANTED_POINTS = -100.0


class Spot(NamedTuple):
    """One incident in one view of one step, each by its number."""

    step: int
    view: int
    incident: int


class Term(NamedTuple):
    """What one kind of evidence adds to each step of a video."""

    # Its axes are steps, views and incidents. One of length 1, or left out at the end, stands for all alike.
    points: np.ndarray
    explain: Callable[[Spot, float], str]  # Given a peak and this term's points there, it says why in words.
    votes: Callable[[int], np.ndarray | float] = lambda step: 0.0  # a step's points towards each label
    is_always_told: bool = False  # or else only where its points matter

    @property
    def in_three_axes(self) -> np.ndarray:
        return self.points.reshape(self.points.shape + (1,) * (3 - self.points.ndim))


def score_of(points: np.ndarray) -> np.ndarray:
    return expit((points - MIDDLE_POINTS) / POINTS_A_LOGIT)


@dataclass
class Findings:
    """One video's steps, with the terms of the evidence that has been heard so far."""

    settings: Settings
    frames: np.ndarray  # the frame of each step
    times: np.ndarray
    step_seconds: float
    screening: Arrays  # what the evidence has measured and matched, over the whole video
    read_units: Callable[[], Iterator[Arrays]]  # It yields the raw measurements, which are much larger.
    baseline_before: Baseline
    clips: pa.Table | None = None  # the model's answers, once there are any
    head: "CameraHead | None" = None  # what the verdicts on this camera have taught
    terms: dict[str, Term] = field(default_factory=dict)
    baseline_after: Baseline = field(default_factory=dict)
    objects: np.ndarray = field(init=False)  # the (steps, views, objects) points
    faults: Faults = field(init=False)  # of the camera itself

    def __post_init__(self) -> None:
        is_there = (self.regions != NO_REGION) | (np.arange(VIEWS) == 0)
        base = np.where(is_there, np.float32(WEIGHTS["base"]), -np.inf)
        self.fits = np.repeat(base[..., None], len(self.settings.screen.incidents), axis=2)
        self._total()

    def add(self, terms: Mapping[str, Term]) -> None:
        self.terms |= terms
        for term in terms.values():
            self.fits += term.in_three_axes
        if terms:
            self._total()

    def _total(self) -> None:
        self.likeness = self.fits.max(axis=1)  # the (steps, incidents) points of the best views
        self.points = self.likeness.max(axis=1).astype(float)

    def narrowed(self, is_wanted: np.ndarray) -> "Findings":
        """Return the findings as if only some of the (steps, views, incidents) were looked at."""
        other = copy.copy(self)
        other.fits = np.where(is_wanted, self.fits, np.float32(UNWANTED_POINTS))
        other._total()
        vars(other).pop("label_scores", None)
        return other

    @property
    def scores(self) -> np.ndarray:
        return score_of(self.points)

    @cached_property
    def label_scores(self) -> np.ndarray:
        """The (steps, incidents) scores, of which each step's own is the highest."""
        return score_of(self.likeness.astype(float))

    @cached_property
    def shown(self) -> np.ndarray:
        """For each step, which of the new frames it shows. A step with no change repeats the last."""
        return np.searchsorted(self.screening["frames"], self.frames, side="right") - 1

    @cached_property
    def is_new(self) -> np.ndarray:
        """Whether each step's frame differs from the one before."""
        return self.screening["frames"][self.shown] == self.frames

    @cached_property
    def has_next(self) -> np.ndarray:
        """Whether each step is soon followed by another."""
        return np.diff(self.times, append=np.inf) <= NEXT_FRAME_SECONDS

    @cached_property
    def regions(self) -> np.ndarray:
        """Which of the video's regions each (steps, views) view shows, or `NO_REGION`."""
        regions = np.full((len(self.frames), VIEWS), NO_REGION)
        spans = np.asarray(self.frames.searchsorted(self.screening["region_frames"]))
        views = 1 + self.screening["region_rank"] % (VIEWS - 1)  # A region at rest has the last.
        for number, (first, last) in enumerate(spans):
            regions[first : last + 1, views[number]] = number
        return regions

    @cached_property
    def view_sizes(self) -> np.ndarray:
        """The square root of the share of the picture that each (steps, views) view takes."""
        left, top, right, bottom = self.screening["region_box"].T
        return self.in_views(np.sqrt((right - left) * (bottom - top)), 1)

    def in_views(self, values: np.ndarray, otherwise: ArrayLike) -> np.ndarray:
        """Turn an array with a row for each region into one with a row for each step and view."""
        padded = np.concatenate([values, np.zeros((1, *values.shape[1:]), values.dtype)])
        has_region = (self.regions != NO_REGION).reshape(self.regions.shape + (1,) * (values.ndim - 1))
        return np.where(has_region, padded[self.regions], otherwise)

    def at_steps(self, name: str) -> np.ndarray:
        """Turn an array with a row for each new frame into one with a row for each step.

        A step lasts until the next one's frame, so it gets the mean of the two.
        """
        following = self.shown[np.arange(len(self.frames)) + self.has_next]
        return (self.screening[name][self.shown] + self.screening[name][following]) / 2

    def usual(self, name: str, mean: RunningMean, values: np.ndarray) -> np.ndarray:
        """Return the camera's running mean of (steps, columns) values before each step.

        The mean goes on from the camera's earlier videos, and is passed to its next under this name.
        """
        means, self.baseline_after[name] = mean.before_each(
            values, self.baseline_before.get(name, []), self.step_seconds
        )
        return means

    def likeness_around(self, step: int) -> np.ndarray:
        """Average the steps near by, the most alarming most. One frame alone often fits a wrong incident."""
        near = slice(*np.searchsorted(self.times, self.times[step] + [-NAMING_SECONDS, NAMING_SECONDS]))
        return softmax(self.points[near]) @ self.likeness[near]

    def best_view(self, step: int) -> int:
        return int(self.fits[step].max(axis=1).argmax())

    def region_of(self, spot: Spot) -> int | None:
        """Return the number of a spot's region, or None if it is the whole picture."""
        return None if (region := self.regions[spot.step, spot.view]) == NO_REGION else int(region)

    def box_at(self, step: int, view: int | None = None) -> list[float] | None:
        """Return a view's region, by default the best one's, or None if it is the whole picture."""
        region = self.regions[step, self.best_view(step) if view is None else view]
        return (
            None
            if region == NO_REGION
            else self.screening["region_box"][region].astype(float).round(3).tolist()
        )

    def label_of(self, spot: Spot) -> str:
        return f"“{self.settings.screen.incidents[spot.incident].label}”"
