"""The `dualvad` program. Commands import what they need when they run, so that --help is quick."""

import atexit
import gc
import logging
import sys
from typing import Annotated

import typer

from dualvad_ray import __version__
from dualvad_ray.cli import review, scan
from dualvad_ray.cli.commands import GROUPS, GroupedCommands, examples, name_of
from dualvad_ray.cli.output import stderr
from dualvad_ray.distributed import interrupts
from dualvad_ray.errors import DualVadError, StoppedError, first_line

app = typer.Typer(
    cls=GroupedCommands,
    help="Find and name the incidents in video, such as crime, crashes and fire.",
    epilog=examples("To start, scan a folder and then watch what was found:", scan.scan, review.review)
    + "\n\n`dualvad COMMAND --help` gives a command's options and an example.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in GROUPS.values():
    for command in group:
        app.command(name_of(command), epilog=examples("Example:", command))(command)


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
        with interrupts.restored():
            interrupts.interrupt_on_sigterm()  # Or half-written files would stay behind.
            app([*command, *sys.argv[1:]], prog_name="dualvad")
    except DualVadError as error:
        stderr(f"Error: {error}")
        sys.exit(error.exit_code)
    except OSError as error:  # A disk or an object store that cannot be read.
        stderr(f"Error: {first_line(error)}")
        sys.exit(StoppedError.exit_code)
