"""What runs a pipeline for a job. The executors themselves are Ray's, in `distributed`."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from dualvad_ray.io.catalog import CatalogEntry
from dualvad_ray.io.storage import Location
from dualvad_ray.pipeline.pipeline import PendingUnits, Pipeline


@dataclass
class News:
    """What has happened since an executor last reported."""

    counts: Counter[str] = field(default_factory=Counter)  # what stages counted, and `workers` that started
    ended: list[str] = field(default_factory=list)  # the keys of videos that are done or have failed


Report = Callable[[News], None]  # It may raise, to stop the work.


class Executor(Protocol):
    """Takes videos through a pipeline, with their parts in a run folder."""

    def check(self, pipeline: Pipeline) -> None:
        """Refuse a pipeline that could never run here."""

    def run(
        self,
        pipeline: Pipeline,
        folder: Location,
        videos: Sequence[tuple[CatalogEntry, PendingUnits]],
        report: Report,
    ) -> None:
        """Take each video on from its pending units, as far as it can go."""
