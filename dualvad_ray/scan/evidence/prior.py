"""Evidence from the list: some incidents fit ordinary footage too easily, and so does a long list."""

import numpy as np

from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.findings import Findings, Spot, Term
from dualvad_ray.scan.weights import WEIGHTS
from dualvad_ray.store.outputs import Arrays

# A bias counts in full once the footage has given the higher of these points, and not at all at the lower.
# Otherwise the incident with the largest bias would be the best fit of any footage.
NO_BIAS_POINTS, FULL_BIAS_POINTS = -2, 2
# So that one alarm level serves any list, one that is e times shorter than the usual gets this many points.
HEAD_START, USUAL_INCIDENTS = 0.3, 17


class Prior(Evidence):
    """Gives each incident its `bias`, and a head start in a short list if nothing is fitted for it."""

    def match(self, arrays: Arrays) -> Arrays:
        """Each array has one row. An incident gets the borrowed bias unless it has its own."""
        resemblance = self.encoders.resemblance
        return {
            "borrowed_bias": resemblance.borrow(lambda built_in: built_in.bias or 0)[None],
            "unfamiliar": 1 - resemblance.shares[None],
        }

    def terms(self, findings: Findings) -> dict[str, Term]:
        incidents = zip(self.settings.screen.incidents, findings.screening["borrowed_bias"][0], strict=True)
        biases = np.array([borrowed if i.bias is None else i.bias for i, borrowed in incidents], np.float32)
        # What one rule adds to the list must not change the scores of another.
        is_added = np.array([bool(each.is_for_a_rule) for each in self.settings.screen.incidents])
        lengths = np.where(is_added, 1, (~is_added).sum())
        head_start = HEAD_START * np.log(USUAL_INCIDENTS / lengths) * findings.screening["unfamiliar"][0]

        def explain(spot: Spot, points: float) -> str:
            amount = "less" if points > 0 else "more"
            return f"An alarm for {findings.label_of(spot)} is set to need {amount} evidence"

        return {"prior": Term(biases * share_of_bias(findings.fits - WEIGHTS["base"]) + head_start, explain)}


def share_of_bias(points: np.ndarray) -> np.ndarray:
    return ((points - NO_BIAS_POINTS) / (FULL_BIAS_POINTS - NO_BIAS_POINTS)).clip(0, 1)
