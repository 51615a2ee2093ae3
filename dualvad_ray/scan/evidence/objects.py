"""Whether what moves in a region is a person or a vehicle. Only a rule that asks for one uses this."""

from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.evidence.heads import step_points
from dualvad_ray.scan.findings import UNWANTED_POINTS, Findings, Term
from dualvad_ray.scan.head import CameraHead
from dualvad_ray.scan.objects import object_points
from dualvad_ray.store.outputs import Arrays


class Objects(Evidence):
    """Compares each region's embedding with sentences about the two, and about all else that moves."""

    def match(self, arrays: Arrays) -> Arrays:
        return {"region_objects": self.encoders.object_matcher.margins(arrays["region_vectors"])}

    def terms(self, findings: Findings) -> dict[str, Term]:
        """Objects have points of their own, from which verdicts on objects may take some off."""
        own = object_points(findings.screening["region_objects"], findings.screening["region_flow"][:, 0])
        points = findings.in_views(own, UNWANTED_POINTS)
        if findings.head and any(findings.head.objects):
            points += step_points(CameraHead(findings.head.objects), findings)[:, None, None]
        findings.objects = points
        return {}
