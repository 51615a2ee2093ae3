"""A list of stages under given settings: what is left of a video, and how one unit of it is run."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from dualvad_ray.config import Settings
from dualvad_ray.errors import DamagedFileError
from dualvad_ray.pipeline.stage import DecodingStage, Signals, Stage, Unit, VideoWork
from dualvad_ray.storage import Location
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.outputs import Output

if TYPE_CHECKING:
    from dualvad_ray.vlm.prober import ClipProber


class PendingUnits(NamedTuple):
    """What a video needs next: the units that are missing at its first unfinished stage."""

    stage: int  # its place in `Pipeline.stages`
    units: Sequence[Unit]


def load_prober(settings: Settings) -> "ClipProber":
    from dualvad_ray.vlm.prober import ClipProber

    return ClipProber(settings)


class Pipeline:
    """The stages that the settings call for. A video enters a stage when the one before it is done."""

    def __init__(
        self,
        settings: Settings,
        stages: Iterable[type[Stage]],
        load_prober: Callable[[Settings], "ClipProber"] = load_prober,
    ) -> None:
        self.settings, self.kinds, self._load_prober = settings, tuple(stages), load_prober
        self._made: dict[type[Stage], Stage] = {}
        self.stages, self.prepared = self._applying(), set[Stage]()
        self._probers: list[ClipProber] = []  # It holds the one, once that is loaded.

    def with_settings(self, settings: Settings) -> "Pipeline":
        return Pipeline(settings, self.kinds, self._load_prober)

    def with_stages(self, stages: Iterable[type[Stage]]) -> "Pipeline":
        """Return a pipeline of other stages. What either has loaded, both have."""
        other = copy.copy(self)
        other.kinds = tuple(stages)
        other.stages = other._applying()
        return other

    def pending_units(self, work: VideoWork) -> PendingUnits | None:
        """Return what is to do next, or None if the video is done. A damaged output counts as missing."""
        while True:
            try:
                return next((pending for pending, _ in self._progress(work) if pending.units), None)
            except DamagedFileError as error:
                work.outputs.discard_damaged(error.name, work.name)

    def clips_left(self, work: VideoWork) -> int:
        """Count the clips that an indexed video still needs. Until they are allocated, it is an estimate."""
        last = next(stage for stage in reversed(self.stages) if stage.counts)
        done = left = 0
        for pending, finished in self._progress(work):
            if (stage := self.stages[pending.stage]).counts == last.counts:
                done, left = done + stage.clips(work, finished), left + stage.clips(work, pending.units)
            if pending.units:
                more_follow = pending.stage < self.stages.index(last)
                return max(last.expected_clips(work.index) - done, 0) if more_follow else left
        return 0

    def prepare(self, stage: Stage, signals: Signals = Signals()) -> None:
        """Load the stage's weights, unless that has been done. `signals` are those of this worker."""
        if stage not in self.prepared:
            stage.prepare(lambda: self._prober(signals))
            self.prepared.add(stage)

    def run_unit(self, work: VideoWork, stage: Stage, unit: Unit, decoded: Any = None) -> None:
        """Run a unit of a prepared stage and store its output, unless the file has changed meanwhile.

        `decoded` is the first half of a `DecodingStage`'s unit, if another worker has done that.
        """
        check = work.check_source if stage.reads_footage else lambda: None
        check()
        if isinstance(stage, DecodingStage) and decoded is not None:
            value = stage.run_model(work, decoded)
        else:
            value = stage.run(work, unit)
        check()
        work.outputs.write(stage.writes.of(unit), value)
        stage.tidy(work)

    def run(self, work: VideoWork, until: Output[Any] | None = None) -> None:
        """The plain loop: do all that is left of one video in this process, or all up to an output."""
        while (pending := self.pending_units(work)) and not (until and work.outputs.has(until)):
            self.prepare(stage := self.stages[pending.stage])
            work.signals.begin(stage.activity, stage.clips(work, pending.units))
            for unit in pending.units:
                self.run_unit(work, stage, unit)

    def stale_stages(self, changed: Iterable[str]) -> list[Stage]:
        """Return the stages whose output rests on one of these settings, directly or through another's."""
        changed, stale = list(changed), list[Stage]()
        for stage in self.stages:
            directly = any(key.startswith(stage.depends_on) for key in changed)
            if directly or any(
                earlier.writes.name == output.name for earlier in stale for output in stage.reads
            ):
                stale.append(stage)
        return stale

    def _applying(self) -> list[Stage]:
        self._made |= {kind: kind(self.settings) for kind in self.kinds if kind not in self._made}
        return [self._made[kind] for kind in self.kinds if self._made[kind].applies]

    def _prober(self, signals: Signals) -> "ClipProber":
        if not self._probers:
            self._probers.append(prober := self._load_prober(self.settings))
            if self.settings.model.base_url and signals.book_model_request:
                prober.endpoint.book, prober.endpoint.beat = signals.book_model_request, signals.beat
        return self._probers[0]

    def _progress(self, work: VideoWork) -> Iterator[tuple[PendingUnits, list[Unit]]]:
        """Yield each stage's missing and finished units. It must not be read past an unfinished stage."""
        stored = work.outputs.names()
        for place, stage in enumerate(self.stages):
            missing, finished = list[Unit](), list[Unit]()
            for unit in stage.units(work):
                (finished if stage.writes.of(unit).name in stored else missing).append(unit)
            yield PendingUnits(place, missing), finished


@dataclass
class News:
    """What has happened since an executor last reported."""

    counts: Counter[str] = field(default_factory=Counter)  # what stages counted, and `workers` that started
    ended: list[str] = field(default_factory=list)  # the keys of videos that are done or have failed


Report = Callable[[News], None]  # It may raise, to stop the work.


class Executor(Protocol):
    """Takes videos through a pipeline, with their outputs in a run folder."""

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


class StandingExecutor(Executor, Protocol):
    """An executor whose workers stay, and on which some work can stand back for the rest."""

    def in_the_background(self, should_yield: Callable[[], bool]) -> Executor:
        """Return an executor whose units pause for this one's. Its `run` ends once `should_yield()`."""
