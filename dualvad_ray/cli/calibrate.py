"""`dualvad calibrate`."""

import math
from typing import TYPE_CHECKING, Annotated

from typer import Option

from dualvad_ray.cli import output
from dualvad_ray.cli.options import Cameras, RunFolder, Since, Until, open_run
from dualvad_ray.errors import InputError
from dualvad_ray.wording import counted

if TYPE_CHECKING:
    from dualvad_ray.reporting.selection import Selection
    from dualvad_ray.storage import Location
    from dualvad_ray.store.run import Run


def calibrate(
    run: RunFolder,
    false_alarms_per_hour: Annotated[
        float, Option(metavar="N", help="The rate that you can live with, for each camera and rule.")
    ],
    apply: Annotated[
        bool, Option("--apply", help="Give each camera and rule its level, also while watch runs.")
    ] = False,
    out: Annotated[
        str | None,
        Option(metavar="FILE", help="Write a config file. Without rules, it has one level for all."),
    ] = None,
    cameras: Cameras = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Fit the alarm levels to your own footage.

    All of the run's footage counts as normal, except what is marked real in review.
    """
    from dualvad_ray.reporting.selection import Selection
    from dualvad_ray.storage import Location

    if not 0 < false_alarms_per_hour < math.inf:
        raise InputError("the rate of false alarms must be above 0")
    if (file := Location.of(out) if out else None) and file.is_folder():
        raise InputError(f"{out} is a folder; --out takes a file name")
    selection = Selection.of(open_run(run), cameras or (), since, until)
    if file and selection.is_everything and not (apply or selection.run.settings.rules):
        _one_for_all(selection.run, false_alarms_per_hour, file, out or "")
    else:
        _for_each_camera(selection, false_alarms_per_hour, file, apply)


def _for_each_camera(selection: "Selection", rate: float, file: "Location | None", apply: bool) -> None:
    import yaml

    from dualvad_ray.runs.levels import LEVELS, apply_levels, budgets_of, levels_from

    budgets, rows = budgets_of(selection), []
    if all(budget.place_for(rate) is None for budget in budgets):
        raise InputError(
            f"the footage is too short for {rate:g} an hour: a camera needs at least {1 / rate:.3g} h"
        )
    for budget in budgets:
        place, now = budget.place_for(rate), budget.rule.threshold or 0
        level, raised = (
            (now, budget.false_alarms[-1]) if place is None else (LEVELS[place], budget.false_alarms[place])
        )
        before, after = (sum(peak >= each for peak in budget.real.values()) for each in (now, level))
        change = f"{now:.2f}, too little footage" if place is None else f"{now:.2f} -> {level:.2f}"
        names = budget.camera or "(none)", budget.rule.name or "-"
        rows.append(
            (
                *names,
                f"{budget.hours:.3g}",
                change,
                f"{budget.false_alarms[-1]} -> {raised}",
                f"{before} -> {after}",
            )
        )
    output.table(("camera", "rule", "hours", "level", "false alarms", "real events"), rows)
    levels = levels_from(budgets, rate, selection.run)
    if file:
        file.write(
            yaml.safe_dump(
                {"events": {"levels": [each.model_dump() for each in levels]}}, sort_keys=False
            ).encode()
        )
        output.heading(output.config_advice(file))
    if apply:
        has_applied = apply_levels(selection.run, levels)
        output.heading("The run has these levels now." if has_applied else output.LEFT_FOR_THE_JOB)
    elif not file:
        output.heading("Nothing was changed. Add --apply to use these levels.")


def _one_for_all(normal: "Run", false_alarms_per_hour: float, file: "Location", out: str) -> None:
    from dualvad_ray.evaluation import calibration

    result = calibration.calibrate(normal, false_alarms_per_hour)
    file.write(result.as_config().encode())
    alarms = ("at most " if normal.settings.scans else "") + counted(result.alarms, "alarm")
    output.stdout(f"Threshold {result.threshold:.6f} raises {alarms} in {result.hours:.3g} hours.")
    output.stdout(f"On such footage the rate is below {result.upper_rate:.3g} an hour, with 95% confidence.")
    for verdict, words in (
        ("real", "real"),
        ("false_alarm", "as false alarms"),
    ):
        if verdict in result.judged:
            total, reaching = result.judged[verdict]
            output.stdout(f"Events marked {words} that reach it: {reaching} of {total}.")
    output.stdout(output.config_advice(out))
    if result.hours < result.hours_for_confidence:
        output.stderr(
            "Warning: the footage is too short to confirm that rate; "
            f"it takes {result.hours_for_confidence:.3g} hours."
        )
