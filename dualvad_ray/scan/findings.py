"""The evidence for an incident at each step of a scan, in points, and the score and label that follow."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, softmax

from dualvad_ray.scan.baseline import Baseline, RunningMean
from dualvad_ray.video.clips import nearest

# A score of 0.5 stands for this many points, and this many more multiply its odds by e.
MIDDLE_POINTS, POINTS_A_LOGIT = 3.0, 2.0
CANDIDATE_POINTS = 0.0  # With fewer, a step fits calm scenes best, and the model is not asked about it.
LIKELIEST = 3  # the incidents that the model is asked about in a frame
UNSURE_ODDS = 2.5  # A small model's log-odds reach this from a question's wording alone.
NAMING_SECONDS = 3  # A step is named by the footage this far to either side.
# An answer holds for this much changing footage, but not across this much calm, and only for steps in
# which its incident is within this many points of the best.
ANSWER_REACH_SECONDS, CALM_SECONDS, ALIKE_POINTS = 20, 2, 3
NEXT_FRAME_SECONDS = 3  # A frame that comes later, as after a gap or in a time-lapse, is no part of a step.

# Motion is the logarithm of the share of the picture that changes, between these two shares.
LEAST_MOTION, MOST_MOTION = 1 / 60, 0.55
STILL_POINTS = -1.0  # for a step in which nothing changes
USUAL_MOTION = RunningMean(typical=np.log(0.1), typical_seconds=3, fading_seconds=60)
# This one is slow, so that an incident takes many minutes to become usual.
USUAL_MARGIN = RunningMean(typical=-1.0, typical_seconds=600, fading_seconds=3600)


@dataclass(frozen=True)
class Findings:
    """One row for each step. The five kinds of points add up."""

    times: np.ndarray
    is_new: np.ndarray  # whether the step's frame differs from the one before
    picture: np.ndarray  # the margin of the incident that fits best
    usual: np.ndarray  # 0, or less by as much as this camera always looks like that
    motion: np.ndarray
    answer: np.ndarray  # what the model's answers add or take away
    learnt: np.ndarray  # what the verdicts on this camera add or take away
    # These have a column for each incident:
    likeness: np.ndarray
    sentence: np.ndarray
    yes_odds: np.ndarray  # the log-odds of the model's YES in the nearest frame; NaN where it was not asked

    @property
    def points(self) -> np.ndarray:
        return self.picture + self.usual + self.motion + self.answer + self.learnt

    @property
    def scores(self) -> np.ndarray:
        return expit((self.points - MIDDLE_POINTS) / POINTS_A_LOGIT)

    def likeliest(self, step: int) -> tuple[int, ...]:
        """Return the incidents that the model is asked about at a step."""
        return tuple(sorted(np.argsort(-self._likeness_around(step), kind="stable")[:LIKELIEST].tolist()))

    def incident_at(self, step: int) -> int:
        """Return which incident a peak at this step is. The model has a say only as far as it is sure."""
        odds = self.yes_odds[step]
        beyond_doubt = odds - odds.clip(-UNSURE_ODDS, UNSURE_ODDS)
        not_asked = np.nan_to_num(beyond_doubt).min(initial=0)  # A NO to the others is no YES to these.
        return int((self._likeness_around(step) + np.nan_to_num(beyond_doubt, nan=not_asked)).argmax())

    def with_answers(self, steps: np.ndarray, yes_odds: np.ndarray) -> Self:
        """Add what the model answered about the frames of these steps.

        An answer's log-odds count as points, so a model that hesitates changes little and one that is sure
        overrules the screen. Like steps near by share in them as far as they share in the step's own points.
        """
        likeness = np.stack([self._likeness_around(step) for step in steps])
        # A YES to a less likely incident must first make up for that.
        points = np.nanmax(yes_odds + likeness - likeness.max(axis=1, keepdims=True), axis=1)
        asked, in_reach = self._answering(steps)
        # Where another incident fits much better, something else is going on than the model saw.
        fit = self.likeness[np.arange(len(asked)), self.likeness.argmax(axis=1)[steps[asked]]]
        in_reach &= fit >= self.likeness.max(axis=1) - ALIKE_POINTS
        height = self.points - CANDIDATE_POINTS
        share = (height / np.maximum(height[steps][asked], 1)).clip(0, 1) * in_reach
        return replace(
            self, answer=share * points[asked], yes_odds=np.where(share[:, None] > 0, yes_odds[asked], np.nan)
        )

    def _answering(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each step, the nearest of `steps` and whether no long time or calm lies between."""
        last_candidate = np.maximum.accumulate(np.where(self.points > CANDIDATE_POINTS, self.times, 0))
        is_calm = self.times - last_candidate > CALM_SECONDS
        seconds = np.diff(self.times, prepend=self.times[0]) * self.is_new
        distance = np.cumsum(seconds + is_calm * 2 * ANSWER_REACH_SECONDS)
        asked = nearest(distance[steps], distance)
        return asked, np.abs(distance - distance[steps][asked]) <= ANSWER_REACH_SECONDS

    def _likeness_around(self, step: int) -> np.ndarray:
        """Average the steps near by, the most alarming most. One frame alone often fits a wrong incident."""
        near = slice(*np.searchsorted(self.times, self.times[step] + [-NAMING_SECONDS, NAMING_SECONDS]))
        return softmax((self.picture[near] + self.motion[near]) / POINTS_A_LOGIT) @ self.likeness[near]


@dataclass(frozen=True)
class Screening:
    """What the screen has measured in a video."""

    frames: np.ndarray  # those that were embedded. Any other step repeats the last of them.
    moved: np.ndarray  # for each step, the share of the picture that has changed by the next
    margin: np.ndarray  # This and the next two are the `Matches` of the embedded frames.
    likeness: np.ndarray
    sentence: np.ndarray

    def findings(
        self, steps: np.ndarray, times: np.ndarray, step_seconds: float, before: Baseline
    ) -> tuple[Findings, Baseline]:
        """Return the screen's findings at the video's steps, and the camera's baseline after them."""
        shown = np.searchsorted(self.frames, steps, side="right") - 1
        has_next = np.diff(times, append=np.inf) <= NEXT_FRAME_SECONDS
        # A step lasts until the next one's frame, so both frames describe it.
        following = shown[np.arange(len(steps)) + has_next]
        margin, likeness = ((each[shown] + each[following]) / 2 for each in (self.margin, self.likeness))
        usual_margin, margin_sums = USUAL_MARGIN.before_each(margin, before.margins, step_seconds)
        discounted = margin - (usual_margin - USUAL_MARGIN.typical).clip(min=0)

        # A step with no frame to compare with takes the motion that led to it, unless it stands alone.
        led_to = np.append(0, (self.moved * has_next)[:-1])
        moved = np.where(has_next, self.moved, led_to)
        motion = np.log(LEAST_MOTION + moved.clip(max=MOST_MOTION))
        usual_motion, motion_sums = USUAL_MOTION.before_each(motion[:, None], before.motion, step_seconds)
        is_measured = has_next | np.append(False, has_next[:-1])
        findings = Findings(
            times=times,
            is_new=self.frames[shown] == steps,
            picture=margin.max(axis=1),
            usual=discounted.max(axis=1) - margin.max(axis=1),
            motion=np.where(moved > 0, motion - usual_motion[:, 0], STILL_POINTS) * is_measured,
            answer=np.zeros(len(steps)),
            learnt=np.zeros(len(steps)),
            likeness=likeness,
            sentence=self.sentence[shown],
            yes_odds=np.full(likeness.shape, np.nan, np.float32),
        )
        return findings, Baseline(margin_sums, motion_sums)
