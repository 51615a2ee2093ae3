"""What is known about each step of a video in a scan: its terms, and the score and label that follow."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import expit, softmax

from dualvad_ray.config import Settings
from dualvad_ray.scan.baseline import Baseline, RunningMean
from dualvad_ray.store.outputs import Arrays

if TYPE_CHECKING:
    from dualvad_ray.scan.head import CameraHead

# A score of 0.5 stands for this many points, and this many more multiply its odds by e.
MIDDLE_POINTS, POINTS_A_LOGIT = 3.0, 2.0
CANDIDATE_POINTS = 0.0  # With fewer, a step fits calm scenes best, and the model is not asked about it.
NEXT_FRAME_SECONDS = 3  # A frame that comes later, as after a gap or in a time-lapse, is no part of a step.
# A step is named by the footage this far to either side, and most by the steps in which these terms are high.
NAMING_SECONDS, NAMING_TERMS = 3, ("picture", "motion")
LEAST_POINTS = 0.05  # A smaller term is left out of an event's reason.


class Term(NamedTuple):
    """What one kind of evidence adds to each step of a video."""

    points: np.ndarray
    # Given an event's peak step and the number of its incident, this returns a sentence, or "" for none.
    explain: Callable[[int, int], str]
    votes: Callable[[int], np.ndarray | float] = lambda step: 0.0  # a step's points towards each label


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

    @property
    def points(self) -> np.ndarray:
        return sum((term.points for term in self.terms.values()), np.zeros(len(self.frames)))

    @property
    def scores(self) -> np.ndarray:
        return expit((self.points - MIDDLE_POINTS) / POINTS_A_LOGIT)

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
    def likeness(self) -> np.ndarray:
        """How well each step fits each incident, as a (steps, incidents) array."""
        return self.at_steps("likeness")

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
        points = sum(self.terms[name].points[near] for name in NAMING_TERMS if name in self.terms)
        return softmax(points / POINTS_A_LOGIT) @ self.likeness[near]

    def label_and_reason(self, step: int) -> dict[str, str]:
        """Name an event that peaks at this step, and say in words why it scored as it did."""
        votes = sum(term.votes(step) for term in self.terms.values())
        incident = int((self.likeness_around(step) + votes).argmax())
        sentences = (term.explain(step, incident) for term in self.terms.values())
        return {
            "label": self.settings.screen.incidents[incident].label,
            "reason": " ".join(filter(None, sentences)),
        }
