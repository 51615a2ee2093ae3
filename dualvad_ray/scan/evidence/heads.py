"""Evidence from heads: how like a step is to what people have labelled, or marked on this camera."""

import numpy as np

from dualvad_ray.errors import SettingsError
from dualvad_ray.scan.decode import UNIT_STEPS
from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.findings import Findings, Spot, Term
from dualvad_ray.scan.head import CameraHead
from dualvad_ray.store.embeddings import VideoEmbeddings
from dualvad_ray.store.outputs import Arrays


class TrainedHead(Evidence):
    """Applies `screen.head`, which `dualvad train-head` fits to labelled videos, if there is one."""

    def match(self, arrays: Arrays) -> Arrays:
        screen, width = self.settings.screen, arrays["vectors"].shape[1]
        if screen.head and len(screen.head) - 1 not in (width, 2 * width):
            raise SettingsError(f"screen.head was trained for another encoder than {screen.model}")
        return {}

    def terms(self, findings: Findings) -> dict[str, Term]:
        def explain(spot: Spot, points: float) -> str:
            return f"It is like the footage that was labelled {'abnormal' if points > 0 else 'normal'}"

        head = self.settings.screen.head
        return {"trained": Term(step_points(CameraHead(head, np.inf), findings), explain)} if head else {}


class LearntFromVerdicts(Evidence):
    """Applies the head that `dualvad learn` has fitted for the camera, if there is one."""

    def terms(self, findings: Findings) -> dict[str, Term]:
        def explain(spot: Spot, points: float) -> str:
            return f"It is like what has been marked as {'real' if points > 0 else 'a false alarm'}"

        return {"learnt": Term(step_points(findings.head, findings), explain)} if findings.head else {}


def step_points(head: CameraHead, findings: Findings) -> np.ndarray:
    """Only one unit's embeddings are held at a time. Each unit's first frame is among them."""
    points = np.zeros(len(findings.frames))
    for unit in (VideoEmbeddings.of_units([arrays]) for arrays in findings.read_units()):
        first = np.searchsorted(findings.frames, unit.frames[0])
        steps = slice(first, first + UNIT_STEPS)
        points[steps] = head.points(unit.for_heads(findings.frames[steps]))
    return points
