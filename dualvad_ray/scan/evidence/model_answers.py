"""Evidence from the vision-language model: its answers about the candidates that it was shown."""

import numpy as np
from scipy.special import expit

from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.findings import CANDIDATE_POINTS, Findings, Spot, Term
from dualvad_ray.video.clips import nearest
from dualvad_ray.vlm.likelihoods import matrix

UNSURE_ODDS = 2.5  # A small model's log-odds reach this from a question's wording alone.
# An answer holds for this much changing footage, but not across this much calm, and only for steps in
# which its incident is within this many points of the best.
ANSWER_REACH_SECONDS, CALM_SECONDS, ALIKE_POINTS = 20, 2, 3


class ModelAnswers(Evidence):
    """Counts an answer's log-odds as points. A model that hesitates changes little, and a sure one rules."""

    def terms(self, findings: Findings) -> dict[str, Term]:
        if not (clips := findings.clips):
            return {}
        answers = matrix(clips, "yes_logprob") - matrix(clips, "no_logprob")
        steps = findings.frames.searchsorted(clips["frame"].to_numpy())
        points, odds = _spread(findings, steps, answers / self.settings.probe.temperature)

        def explain(spot: Spot, points: float) -> str:
            if not len(asked := np.flatnonzero(np.isfinite(odds[step := spot.step]))):
                return "The model was not asked about it"
            incidents, surest_first = (
                self.settings.screen.incidents,
                sorted(asked, key=lambda at: -odds[step, at]),
            )
            chances = ", ".join(f"{incidents[at].label} {expit(odds[step, at]):.0%}" for at in surest_first)
            return f"The model's chance of yes, here or nearby, is: {chances}"

        def votes(step: int) -> np.ndarray:
            """The model has a say in the label only as far as it is sure."""
            beyond_doubt = odds[step] - odds[step].clip(-UNSURE_ODDS, UNSURE_ODDS)
            not_asked = np.nan_to_num(beyond_doubt).min(initial=0)  # A NO to the others is no YES to these.
            return np.nan_to_num(beyond_doubt, nan=not_asked)

        return {"answer": Term(points, explain, votes, is_always_told=True)}


def _spread(findings: Findings, steps: np.ndarray, yes_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each step's points, and the log-odds for each incident that hold for it, or NaN.

    The model has answered about `steps`. Like steps near by share in an answer in proportion to their points.
    """
    likeness = np.stack([findings.likeness_around(step) for step in steps])
    # A YES to a less likely incident must first make up for that.
    points = np.nanmax(yes_odds + likeness - likeness.max(axis=1, keepdims=True), axis=1)
    asked, in_reach = _nearest_answers(findings, steps)
    # Where another incident fits much better, something else is going on than the model saw.
    fit = findings.likeness[np.arange(len(asked)), findings.likeness.argmax(axis=1)[steps[asked]]]
    in_reach &= fit >= findings.likeness.max(axis=1) - ALIKE_POINTS
    height = findings.points - CANDIDATE_POINTS
    share = (height / np.maximum(height[steps][asked], 1)).clip(0, 1) * in_reach
    return share * points[asked], np.where(share[:, None] > 0, yes_odds[asked], np.nan)


def _nearest_answers(findings: Findings, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each step, the nearest of `steps` and whether no long time or calm lies between."""
    times = findings.times
    last_candidate = np.maximum.accumulate(np.where(findings.points > CANDIDATE_POINTS, times, 0))
    is_calm = times - last_candidate > CALM_SECONDS
    seconds = np.diff(times, prepend=times[0]) * findings.is_new
    distance = np.cumsum(seconds + is_calm * 2 * ANSWER_REACH_SECONDS)
    asked = nearest(distance[steps], distance)
    return asked, np.abs(distance - distance[steps][asked]) <= ANSWER_REACH_SECONDS
