"""Evidence from motion: how much of the picture changes, against what is usual for the camera."""

import numpy as np

from dualvad_ray.scan.baseline import RunningMean
from dualvad_ray.scan.decode import DecodedUnit
from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.findings import Findings, Spot, Term
from dualvad_ray.scan.weights import WEIGHTS
from dualvad_ray.store.outputs import Arrays
from dualvad_ray.video.stillness import changed_share

# Motion is the logarithm of the share of the picture that changes, between these two shares.
LEAST_MOTION, MOST_MOTION = 1 / 60, 0.55
STILL_POINTS = -1.0  # before weighting, for a step in which nothing changes
USUAL_MOTION = RunningMean(typical=np.log(0.1), typical_seconds=3, fading_seconds=60)


class Motion(Evidence):
    """Compares each step's thumbnail with the next one's."""

    def extract(self, unit: DecodedUnit) -> Arrays:
        """Return, for each step, the share of the picture that has changed by the next."""
        moved = changed_share(unit.thumbnails[:-1], unit.thumbnails[1:]) * unit.has_moved[1:]
        return {"moved": np.append(moved, 0)[: len(unit.frames)].astype(np.float32)}

    def terms(self, findings: Findings) -> dict[str, Term]:
        to_next, has_next = findings.screening["moved"], findings.has_next
        # A step with no frame to compare with takes the motion that led to it, unless it stands alone.
        moved = np.where(has_next, to_next, np.append(0, (to_next * has_next)[:-1]))
        is_measured = has_next | np.append(False, has_next[:-1])
        motion = np.log(LEAST_MOTION + moved.clip(max=MOST_MOTION))
        usual = findings.usual("motion", USUAL_MOTION, motion[:, None])[:, 0]
        points = np.where(moved > 0, motion - usual, STILL_POINTS) * is_measured

        def explain(spot: Spot, points: float) -> str:
            return f"The picture has {'more' if points > 0 else 'less'} motion than usual"

        return {"motion": Term(WEIGHTS["motion"] * points, explain)}
