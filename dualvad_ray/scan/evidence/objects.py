"""Whether what moves in a region is a person or a vehicle. Only a rule that asks for one uses this."""

import numpy as np

from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.findings import UNWANTED_POINTS, Findings, Term
from dualvad_ray.scan.objects import object_points
from dualvad_ray.store.outputs import Arrays


class Objects(Evidence):
    """Compares each region's embedding with sentences about the two, and about all else that moves."""

    def match(self, arrays: Arrays) -> Arrays:
        return {"region_objects": self.encoders.object_matcher.margins(arrays["region_vectors"])}

    def terms(self, findings: Findings) -> dict[str, Term]:
        """Verdicts may take points off an object, but the weights for incidents do not suit it."""
        own = object_points(findings.screening["region_objects"], findings.screening["region_flow"][:, 0])
        points = findings.in_views(own, UNWANTED_POINTS)
        learnt = findings.terms.get("learnt")
        findings.objects = points + (np.minimum(learnt.in_three_axes, 0) if learnt else 0)
        return {}
