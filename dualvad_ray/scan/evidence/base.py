"""The interface of a kind of evidence."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from dualvad_ray.config import Settings
from dualvad_ray.scan.decode import DecodedUnit
from dualvad_ray.scan.encoders import Encoders
from dualvad_ray.scan.findings import Findings, Term
from dualvad_ray.store.outputs import Arrays


class Evidence(ABC):
    """Turns decoded footage into named terms for each step. Only `terms` has to be written.

    The footage passes through `extract`, `measure` and `match`, in that order and a unit at a time. Their
    arrays have a row for each step, new frame or region, and names that no other kind uses.
    """

    def __init__(self, settings: Settings, encoders: Encoders) -> None:
        self.settings, self.encoders = settings, encoders

    def extract(self, unit: DecodedUnit) -> Any:
        """Return what is needed of the footage. This runs beside the decoder, with no model at hand."""
        return {}

    def measure(self, extracted: Any, progress: Callable[[int], None]) -> Arrays:
        """Return the arrays to store, which must not depend on what is looked for.

        By default they are what was extracted. Long work calls `progress(0)`, to show that it is alive.
        """
        return extracted

    def match(self, arrays: Arrays) -> Arrays:
        """Return the arrays that depend on what is looked for, from a unit's. A new list repeats this."""
        return {}

    @abstractmethod
    def terms(self, findings: Findings) -> dict[str, Term]:
        """Return the points for each step of a video, from the arrays in `findings.screening`.

        Those leave out the arrays whose names end in `vectors`, which are large.
        """
