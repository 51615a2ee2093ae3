"""Evidence from verdicts: how like a frame is to what people have marked on this camera."""

import numpy as np

from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.findings import LEAST_POINTS, Findings, Term


class LearntFromVerdicts(Evidence):
    """Applies the head that `dualvad learn` has fitted for the camera, if there is one."""

    def terms(self, findings: Findings) -> dict[str, Term]:
        if (head := findings.head) is None:
            return {}
        points = np.concatenate([head.points(unit["vectors"]) for unit in findings.read_units()])[
            findings.shown
        ]

        def explain(step: int, incident: int) -> str:
            if abs(points[step]) < LEAST_POINTS:
                return ""
            kind = "real" if points[step] > 0 else "a false alarm"
            return f"It is like what has been marked as {kind} ({points[step]:+.1f})."

        return {"learnt": Term(points, explain)}
