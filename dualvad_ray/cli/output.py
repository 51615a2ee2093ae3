"""Printing. Results go to standard output, and everything else to standard error."""

import contextlib
import sys
from collections.abc import Iterable, Mapping, Sequence

LEFT_FOR_THE_JOB = "A job holds the run. If it is `watch`, it applies this soon. Otherwise the next job does."


def _printable(text: str) -> str:
    """Keep a file name from sending control codes to the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def stdout(text: str = "") -> None:
    print(_printable(text), flush=True)


def heading(text: str) -> None:
    stdout()
    stdout(text)


def stderr(text: str) -> None:
    from dualvad_ray.reporting.progress import stderr as console  # It prints above a progress bar.

    console.print(_printable(text))


def config_advice(file: object) -> str:
    """Say how to use a config file that a command has written. `--config` reads only local ones."""
    return "Copy it to a local file for --config." if "://" in str(file) else f"Use it with --config {file}"


def only_results() -> contextlib.AbstractContextManager[object]:
    """Keep what Ray prints during a job, such as a worker's death, off standard output."""
    return contextlib.redirect_stdout(sys.stderr)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        stdout("  " + "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def reasons(title: str, by_name: Mapping[str, str]) -> None:
    if by_name:
        heading(f"{title} ({len(by_name)}):")
        for name, reason in sorted(by_name.items()):
            stdout(f"  {name}: {reason}")


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
