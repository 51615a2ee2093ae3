"""Evidence from the camera's past: what it always looks like counts less."""

from dualvad_ray.scan.baseline import RunningMean
from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.findings import MIDDLE_POINTS, Findings, Term

# A camera's points below an alarm's soon become usual. Those beyond take many minutes, so an incident lasts.
BELOW_AN_ALARM = RunningMean(typical=0.5, typical_seconds=60, fading_seconds=3600)
BEYOND_AN_ALARM = RunningMean(typical=0.0, typical_seconds=600, fading_seconds=3600)


class CameraHistory(Evidence):
    """Takes off the points by which this camera usually fits an incident better than a typical one does."""

    def terms(self, findings: Findings) -> dict[str, Term]:
        fits = findings.likeness
        below = findings.usual("below", BELOW_AN_ALARM, fits.clip(max=MIDDLE_POINTS))
        beyond = findings.usual("beyond", BEYOND_AN_ALARM, (fits - MIDDLE_POINTS).clip(min=0))
        excess = (below + beyond - BELOW_AN_ALARM.typical).clip(min=0)
        return {
            "usual": Term(-excess[:, None], lambda spot, points: "This camera often looks somewhat like that")
        }
