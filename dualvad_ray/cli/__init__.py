"""The `dualvad` program. Commands import what they need when they run, so that --help is quick."""

import atexit
import gc
import logging
import sys
from typing import Annotated

import typer

from dualvad_ray import __version__
from dualvad_ray.cli import doctor, evaluating, looking, probing, reproducing, serving, settings, training
from dualvad_ray.cli.output import stderr
from dualvad_ray.errors import DualVadError, StoppedError, first_line

app = typer.Typer(
    help="Find the abnormal moments in video with a vision-language model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(probing.demo, probing.scan, probing.watch, probing.incidents, probing.probe, probing.drop),
    *(looking.review, looking.search, looking.ask, looking.learn),
    *(evaluating.evaluate, evaluating.compare, evaluating.report, evaluating.export, evaluating.calibrate),
    *(training.build_qa, training.train, training.score_qa, training.train_head, reproducing.reproduce),
    *(serving.serve, settings.settings, doctor.doctor),
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _program(
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    if version:
        print(f"dualvad-ray {__version__}")
        raise typer.Exit


class _Notes(logging.Handler):
    """Prints the package's log messages on standard error, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        stderr(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def main(*command: str) -> None:
    """Run the program and exit. A job script passes its command's name."""
    log = logging.getLogger("dualvad_ray")
    log.handlers, log.propagate = [_Notes()], False
    log.setLevel(logging.INFO)
    atexit.register(gc.freeze)  # Collecting the libraries' objects on the way out would take half a second.
    try:
        app([*command, *sys.argv[1:]], prog_name="dualvad")
    except DualVadError as error:
        stderr(f"Error: {error}")
        sys.exit(error.exit_code)
    except OSError as error:  # A disk or an object store that cannot be read.
        stderr(f"Error: {first_line(error)}")
        sys.exit(StoppedError.exit_code)
