"""`dualvad calibrate`."""

from typing import Annotated

from typer import Option

from dualvad_ray.cli import output
from dualvad_ray.cli.options import RunFolder, open_run
from dualvad_ray.errors import InputError
from dualvad_ray.wording import counted


def calibrate(
    run: RunFolder,
    false_alarms_per_hour: Annotated[float, Option(metavar="N", help="The rate that you can live with.")],
    out: Annotated[str, Option(metavar="FILE", help="The config file to write.")],
) -> None:
    """Fit the alarm threshold to your own normal footage.

    All of the run's footage counts as normal, except what is marked real in review.
    """
    from dualvad_ray.evaluation import calibration
    from dualvad_ray.storage import Location

    file = Location.of(out)
    if file.is_folder():
        raise InputError(f"{out} is a folder; --out takes a file name")
    result = calibration.calibrate(normal := open_run(run), false_alarms_per_hour)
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
    output.stdout("Copy it to a local file for --config." if file.scheme else f"Use it with --config {out}")
    if result.hours < result.hours_for_confidence:
        output.stderr(
            "Warning: the footage is too short to confirm that rate; "
            f"it takes {result.hours_for_confidence:.3g} hours."
        )
