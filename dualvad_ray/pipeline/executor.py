"""What runs a pipeline for a job. Ray Data does that in `distributed`; the plain loop is here."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from dualvad_ray.io.catalog import CatalogEntry
from dualvad_ray.io.storage import Location
from dualvad_ray.pipeline.joined_work import work_of
from dualvad_ray.pipeline.pipeline import Pipeline, Step
from dualvad_ray.pipeline.stage import Signals
from dualvad_ray.pipeline.stored_work import sorting_out_errors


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
        videos: Sequence[tuple[CatalogEntry, Step]],
        report: Report,
    ) -> None:
        """Take each video on from its next step, as far as it can go."""


class PlainExecutor:
    """One video after another, in this process. Anything parallel is Ray's."""

    def check(self, pipeline: Pipeline) -> None:
        pass

    def run(
        self,
        pipeline: Pipeline,
        folder: Location,
        videos: Sequence[tuple[CatalogEntry, Step]],
        report: Report,
    ) -> None:
        signals = Signals(count=lambda counter, amount: report(News(Counter({counter: amount}))))
        report(News(Counter(workers=1)))
        for video, _ in videos:
            work = work_of(folder, video, pipeline.settings, signals)
            with sorting_out_errors(work):
                pipeline.run(work)
            work.shelf.clear()
            report(News(ended=[video.key]))
