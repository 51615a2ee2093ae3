"""Give each camera and rule the alarm level that keeps it within a budget of false alarms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from dualvad_ray.config.rules import EVERYTHING, Level, Rule, object_named
from dualvad_ray.config.stored import stored_form
from dualvad_ray.errors import BusyError, InputError
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.runs.publish import republishing
from dualvad_ray.runs.replay import Replay
from dualvad_ray.scoring.events import Recording, Stretch
from dualvad_ray.store.new_levels import leave_levels, with_new_levels
from dualvad_ray.store.run import Run
from dualvad_ray.timeline.events import scan_alarms
from dualvad_ray.timeline.scores import steps_between
from dualvad_ray.verdicts.log import FALSE_ALARM, REAL
from dualvad_ray.verdicts.verdicts import VerdictSpan

# A quiet camera would spend its budget on anything that moves, so no level goes far below the usual one.
LEVELS = np.arange(45, 100) / 100


@dataclass
class Budget:
    """What each of the `LEVELS` would have raised on one camera, under one rule."""

    camera: str | None
    rule: Rule  # with the threshold that it has now
    hours: float = 0  # in which the rule held
    # One for each level, and the last for the present one.
    false_alarms: np.ndarray = field(default_factory=lambda: np.zeros(len(LEVELS) + 1, int))
    real: dict[int, float] = field(default_factory=dict)  # the highest score in each span that is marked real

    def place_for(self, rate: float) -> int | None:
        """Return the lowest level from which all keep to a rate, or None if the footage is too short."""
        if (allowed := math.floor(rate * self.hours + 1e-9)) < 1:
            return None
        too_low = np.flatnonzero(self.false_alarms[:-1] > allowed)
        place = min(too_low[-1] + 1, len(LEVELS) - 1) if len(too_low) else 0
        # Only a verdict shows that a person or a vehicle was none, so nothing speaks for a lower level.
        return (
            max(place, int(LEVELS.searchsorted(self.rule.threshold or 0).clip(max=len(LEVELS) - 1)))
            if self.needs_verdicts
            else place
        )

    @property
    def needs_verdicts(self) -> bool:
        """Incidents are rare, so an alarm counts as false unless it is marked real. Objects are not."""
        return any(map(object_named, self.rule.look_for))

    def add(self, stretch: Stretch, spans: Mapping[str, Sequence[VerdictSpan]]) -> None:
        recording, scores = stretch.recording, stretch.line_of(self.rule).scores
        holds = recording.by_kind(self.rule)[1][stretch.steps]
        self.hours += float(np.diff(stretch.bounds) @ holds) / 3600
        marked = {verdict: np.zeros(len(scores), bool) for verdict in (REAL, FALSE_ALARM)}
        for file, offset in zip(recording.files, recording.offsets, strict=False):
            for span in spans.get(file.video, ()):
                if offset + span.start < stretch.bounds[-1] and offset + span.end > stretch.bounds[0]:
                    steps = steps_between(stretch.times, offset + span.start, offset + span.end)
                    marked[span.verdict][steps] = True
                    if span.verdict == REAL:
                        self.real[span.piece] = max(self.real.get(span.piece, 0), float(scores[steps].max()))
        for place, level in enumerate([*LEVELS, self.rule.threshold or 0]):
            for start, end, *_ in scan_alarms(scores, stretch.times, level):
                is_false = marked[FALSE_ALARM][start:end].any() or not self.needs_verdicts
                is_long_enough = stretch.bounds[end] - stretch.bounds[start] >= self.rule.min_seconds
                self.false_alarms[place] += is_false and is_long_enough and not marked[REAL][start:end].any()


def budgets_of(selection: Selection) -> list[Budget]:
    """Go through a scan's stored work once, for all its cameras and rules."""
    run = selection.run
    run.require_valid_settings()
    if not (run.settings.scans and run.settings.raises_alarms):
        raise InputError("a level for each camera needs a scan with an alarm level: give --out for one level")
    spans, budgets = selection.verdicts.by_video(), dict[tuple[str, str], Budget]()
    for files in Replay(selection, run.settings).recordings():
        recording, camera = Recording(files), files[0].camera
        for rule in recording.rules:
            budget = budgets.setdefault((camera or "", rule.name), Budget(camera, rule))
            for stretch in recording.stretches():
                budget.add(stretch, spans)
    return [budgets[key] for key in sorted(budgets)]


def levels_from(budgets: Sequence[Budget], rate: float, run: Run) -> list[Level]:
    """Return the run's levels, with new ones wherever there is footage enough."""
    rules, usual = (
        {rule.name: rule for rule in (EVERYTHING, *run.settings.rules)},
        run.settings.events.threshold,
    )
    # The last calibration may still wait for a job to take it.
    present = map(
        Level.model_validate, with_new_levels(run.folder, stored_form(run.settings))["events"]["levels"]
    )
    levels = {(level.camera, level.rule): level for level in present if (level.rule or "") in rules}
    for budget in budgets:
        if (place := budget.place_for(rate)) is not None:
            rule = rules[budget.rule.name]
            levels[budget.camera, rule.name or None] = Level(
                camera=budget.camera,
                rule=rule.name or None,
                threshold=float(LEVELS[place]),
                made_for=rule.fingerprint(usual),
            )
    return list(levels.values())


def apply_levels(run: Run, levels: Sequence[Level]) -> bool:
    """Say whether the run has its new events already. If a job holds it, the levels wait there."""
    leave_levels(run.folder, levels)
    try:
        with republishing(run.folder):
            return True
    except BusyError:
        return False
