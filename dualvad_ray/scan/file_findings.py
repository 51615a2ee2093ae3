"""One file's share of a scan's findings, from which its events are found and named."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dualvad_ray.scan.findings import Findings, score_of
from dualvad_ray.scan.naming import describe_peak
from dualvad_ray.scan.tampering import Faults


@dataclass(frozen=True)
class FileFindings:
    """Steps count from the file's first, although the findings may cover those joined with it."""

    findings: Findings
    steps: slice

    @property
    def faults(self) -> Faults:
        return Faults(*(column[self.steps] for column in self.findings.faults))

    @property
    def family_scores(self) -> np.ndarray:
        """The (steps, families) scores. An incident without a family is its own."""
        scores, families = score_of(self.findings.likeness[self.steps].astype(float)), self._families
        return np.column_stack(
            [scores[:, families == each].max(axis=1) for each in range(families.max() + 1)]
        )

    def describe(self, step: int, family: int | None = None) -> dict[str, Any]:
        """Return the label, the reason and the region of a peak, by default of whatever fits it best."""
        findings = self.findings if family is None else self.findings.narrowed(self._families == family)
        return describe_peak(findings, self.steps.start + step)

    @property
    def _families(self) -> np.ndarray:
        """The number of each incident's family."""
        names = [incident.family or incident.label for incident in self.findings.settings.screen.incidents]
        return np.unique(names, return_inverse=True)[1]
