"""Evidence from the list: some incidents fit ordinary footage too easily, and so does a long list."""

import math

import numpy as np

from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.findings import Findings, Spot, Term

# So that one alarm level serves any list, one that is e times shorter than the usual gets this many points.
HEAD_START, USUAL_INCIDENTS = 0.7, 17


class Prior(Evidence):
    """Gives each incident its `bias`, and all of them a head start if they are few."""

    def terms(self, findings: Findings) -> dict[str, Term]:
        biases = np.array([[[incident.bias for incident in self.settings.screen.incidents]]])

        def explain(spot: Spot, points: float) -> str:
            return (
                f"This list asks for {'less' if points > 0 else 'more'} evidence of {findings.label_of(spot)}"
            )

        return {"prior": Term(biases + HEAD_START * math.log(USUAL_INCIDENTS / biases.size), explain)}
