"""The interface of a kind of evidence."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from dualvad_ray.config import Settings
from dualvad_ray.scan.decode import DecodedUnit, FrameRuns
from dualvad_ray.scan.findings import Findings, Term
from dualvad_ray.store.outputs import Arrays


class Evidence(ABC):
    """Turns decoded footage into named terms for each step. Only `terms` has to be written.

    The footage passes through `extract`, `measure` and `match`, in that order and a unit at a time. Their
    arrays have a row for each step, or for each of the unit's new frames, and names that no other kind uses.
    """

    frame_runs: ClassVar[FrameRuns | None] = None  # the runs of frames that `extract` asks the unit for

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def extract(self, unit: DecodedUnit) -> Any:
        """Return what is needed of the footage. This runs beside the decoder, with no model at hand."""
        return {}

    def load_model(self) -> None:  # noqa: B027
        """Load the weights that `measure` needs."""

    def measure(self, extracted: Any, progress: Callable[[int], None]) -> Arrays:
        """Return the arrays to store, which must not depend on what is looked for.

        By default they are what was extracted. Long work calls `progress(0)`, to show that it is alive.
        """
        return extracted

    def load_prompts(self) -> None:  # noqa: B027
        """Embed the sentences that `match` needs."""

    def match(self, arrays: Arrays) -> Arrays:
        """Return a unit's arrays, with any that depend on what is looked for. A new list repeats this."""
        return arrays

    @abstractmethod
    def terms(self, findings: Findings) -> dict[str, Term]:
        """Return the points for each step of a video, from the arrays in `findings.screening`."""
