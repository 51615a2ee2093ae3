"""Evidence from a region's optical flow: whether its motion is irregular, and whether it goes down."""

import numpy as np

from dualvad_ray.scan.decode import DecodedUnit
from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.findings import Findings, Spot, Term
from dualvad_ray.scan.flow import USUAL_IRREGULARITY
from dualvad_ray.scan.weights import WEIGHTS
from dualvad_ray.store.outputs import Arrays

FALLS = ("fall", "falling object")  # A descent counts for what resembles these built-in incidents.
FASTEST_DESCENT = 3  # pixels a frame, beyond which it counts no more


class OpticalFlow(Evidence):
    """Needs no encoder, so it also sees what is dark or coarse."""

    def extract(self, unit: DecodedUnit) -> Arrays:
        return {
            "region_flow": np.array([crop.flow for crop in unit.crops.regions], np.float32).reshape(-1, 2)
        }

    def match(self, arrays: Arrays) -> Arrays:
        """Return one row, which says how far each incident is a kind of fall."""
        return {"is_a_fall": self.encoders.resemblance.borrow(lambda built_in: built_in.label in FALLS)[None]}

    def terms(self, findings: Findings) -> dict[str, Term]:
        irregularity, descent = findings.screening["region_flow"].T
        irregular = findings.in_views(np.nan_to_num(irregularity - USUAL_IRREGULARITY), 0)
        descent = findings.in_views(np.nan_to_num(descent).clip(-FASTEST_DESCENT, FASTEST_DESCENT), 0)

        def explain_irregular(spot: Spot, points: float) -> str:
            return f"Its motion is {'irregular' if points > 0 else 'steady'}"

        def explain_descent(spot: Spot, points: float) -> str:
            return f"It moves {'down' if points > 0 else 'up'}"

        is_a_fall = findings.screening["is_a_fall"][0]
        return {
            "irregular": Term(WEIGHTS["irregular"] * irregular, explain_irregular),
            "descent": Term(WEIGHTS["descent"] * descent[..., None] * is_a_fall, explain_descent),
        }
