"""Evidence that a user has written. Its points are stored, so that a run is read without that code."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.config.own_evidence import OwnEvidence, name_in
from dualvad_ray.errors import DualVadError, SettingsError, first_line, is_machine_fault
from dualvad_ray.pipeline.stage import Stage, Unit, VideoWork
from dualvad_ray.scan.decode import screen_units
from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.findings import Findings, Spot, Term
from dualvad_ray.store.outputs import ARRAYS, INDEX, Arrays, Output
from dualvad_ray.video.clips import step_frames

# It has `labels`, in which "" stands for every incident, and the (steps, labels) `points`.
OWN_POINTS = Output("own-{}.npz", ARRAYS)


class UsersEvidence(Evidence):
    """Adds the points that `OwnEvidenceStage` has stored."""

    def terms(self, findings: Findings) -> dict[str, Term]:
        def term(key: str) -> Term:
            def explain(spot: Spot, points: float) -> str:
                return f"{name_in(key)} {'raises' if points > 0 else 'lowers'} the score"

            return Term(findings.screening[key][:, None], explain)

        return {key: term(key) for key in self.settings.screen.evidence}


class OwnEvidenceStage(Stage):
    """A unit of a video in, the points that one of the user's kinds of evidence gives it out."""

    pool = "screen"
    activity = "running your evidence"
    reads = (INDEX,)
    depends_on = ("clips.stride", "clips.by_time", "cameras.join")
    writes = OWN_POINTS
    reads_footage = False  # Footage whose file is gone gets no points, and so keeps its events.

    @property
    def applies(self) -> bool:
        return bool(self.settings.screen.evidence)

    @property
    def holds_model(self) -> bool:
        return True

    def units(self, work: VideoWork) -> Sequence[Unit]:
        numbers = range(len(screen_units(work.index, self.settings)))
        return [_unit(key, number) for key in self.settings.screen.evidence for number in numbers]

    def prepare(self, load_prober: Callable[[], object]) -> None:
        """Load copies of the evidence, since what `load` adds to an object would change that object's key."""
        given = self.settings._evidence.by_key
        if lacking := [name_in(key) for key in self.settings.screen.evidence if key not in given]:
            raise SettingsError(
                f"this run was scanned with the evidence {lacking[0]}, whose code a run never loads. "
                "Give it to load_settings(evidence=...) again, or go on without it by --reset screen.evidence"
            )
        self._loaded: dict[str, OwnEvidence] = {key: copy.copy(each) for key, each in given.items()}
        for key, evidence in self._loaded.items():
            _blaming(key, "to load", evidence.load)

    def run(self, work: VideoWork, unit: Unit) -> Arrays:
        key, _, number = unit.rpartition("-")
        numbers = screen_units(work.index, self.settings)[int(number)]
        steps, is_there = step_frames(work.index, self.settings.clips)[numbers], np.ones(len(numbers), bool)
        for gone in work.missing_frames():
            is_there &= (steps < gone.start) | (steps >= gone.stop)
        if not len(frames := steps[is_there]):
            return {"labels": np.empty(0, str), "points": np.empty((len(steps), 0), np.float32)}

        def pictures() -> Iterator[np.ndarray]:
            for pixels in work.video().read(frames.tolist()):
                work.signals.beat()
                yield pixels

        def measure() -> Arrays:
            given = self._loaded[key].points(pictures(), work.index.times[frames])
            by_label = given if isinstance(given, Mapping) else {"": given}
            points = np.zeros((len(steps), len(by_label)), np.float32)
            for column, values in enumerate(np.asarray(each, np.float32) for each in by_label.values()):
                if values.shape != frames.shape or not np.isfinite(values).all():
                    raise ValueError(f"it must give a finite number for each of the {len(frames)} frames")
                points[is_there, column] = values
            return {"labels": np.array(list(by_label), str), "points": points}

        arrays = _blaming(key, f"on {work.name}", measure)
        work.check_source()
        return arrays


def own_points(work: VideoWork, number: int, settings: Settings) -> Arrays:
    """Return the (steps, incidents) points of each kind in one unit. A family's name stands for its kinds."""
    names = [{"", i.label.casefold(), (i.family or "").casefold()} for i in settings.screen.incidents]
    found = {}
    for key in settings.screen.evidence:
        stored = work.outputs.read(OWN_POINTS.of(_unit(key, number)))
        counts_for = np.array(
            [[label.casefold() in own for own in names] for label in stored["labels"].tolist()]
        )
        if counts_for.size and not counts_for.any():
            raise SettingsError(
                f"the evidence {name_in(key)} gives points only to {', '.join(stored['labels'])}, "
                "which the scan does not look for"
            )
        found[key] = stored["points"] @ counts_for.reshape(-1, len(names)).astype(np.float32)
    return found


def _unit(key: str, number: int) -> str:
    return f"{key}-{number:05}"


def _blaming(key: str, where: str, call: Callable[[], Any]) -> Any:
    """Stop the job at a fault in the user's code, which would otherwise fail one video after another."""
    try:
        return call()
    except Exception as error:
        if isinstance(error, DualVadError) or is_machine_fault(error):
            raise
        raise SettingsError(
            f"the evidence {name_in(key)} failed {where}: {type(error).__name__}: {first_line(error)}"
        ) from error
