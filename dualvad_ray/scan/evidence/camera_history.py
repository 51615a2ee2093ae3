"""Evidence from the camera's past: what it always looks like counts less."""

from dualvad_ray.scan.baseline import RunningMean
from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.findings import LEAST_POINTS, Findings, Term

# The mean is slow, so that an incident takes many minutes to become usual.
USUAL_MARGIN = RunningMean(typical=-1.0, typical_seconds=600, fading_seconds=3600)


class CameraHistory(Evidence):
    """Takes off the points by which this camera usually fits an incident better than a typical one does."""

    def terms(self, findings: Findings) -> dict[str, Term]:
        margin = findings.at_steps("margin")
        excess = (findings.usual("margins", USUAL_MARGIN, margin) - USUAL_MARGIN.typical).clip(min=0)
        points = (margin - excess).max(axis=1) - margin.max(axis=1)

        def explain(step: int, incident: int) -> str:
            if points[step] > -LEAST_POINTS:
                return ""
            return f"This camera often looks somewhat like that ({points[step]:+.1f})."

        return {"usual": Term(points, explain)}
