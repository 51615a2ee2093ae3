"""Evidence from the list: some incidents fit ordinary footage too easily, and so does a long list."""

import math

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
    """Gives each incident its `bias`, and all of them a head start if they are few."""

    def match(self, arrays: Arrays) -> Arrays:
        """Return one row, with the bias that each incident gets unless it has its own."""
        return {"borrowed_bias": self.encoders.resemblance.borrow(lambda built_in: built_in.bias or 0)[None]}

    def terms(self, findings: Findings) -> dict[str, Term]:
        incidents = zip(self.settings.screen.incidents, findings.screening["borrowed_bias"][0], strict=True)
        biases = np.array([borrowed if i.bias is None else i.bias for i, borrowed in incidents], np.float32)
        points = biases * share_of_bias(findings.fits - WEIGHTS["base"])

        def explain(spot: Spot, points: float) -> str:
            return (
                f"This list asks for {'less' if points > 0 else 'more'} evidence of {findings.label_of(spot)}"
            )

        return {"prior": Term(points + HEAD_START * math.log(USUAL_INCIDENTS / len(biases)), explain)}


def share_of_bias(points: np.ndarray) -> np.ndarray:
    return ((points - NO_BIAS_POINTS) / (FULL_BIAS_POINTS - NO_BIAS_POINTS)).clip(0, 1)
