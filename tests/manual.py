"""Reads the manual's code blocks, and follows them in a folder as a reader would."""

import code
import contextlib
import io
import os
import re
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

from support import BIN, ROOT

README = ROOT / "README.md"
# In the README's order, in which a page may use what an earlier one has made.
PAGES = [
    README,
    *dict.fromkeys(
        ROOT / page
        for page in re.findall(r"\((docs/\w+\.md)\)", README.read_text().partition("## The manual")[2])
    ),
]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Step(NamedTuple):
    language: str
    text: str  # A command, some Python, or a file's content.
    shown: tuple[str, ...] = ()  # The lines of output that the page shows.


def steps(page):
    for language, block in BLOCK.findall(page.read_text()):
        if language == "sh":
            yield from (Step("sh", line) for line in block.replace("\\\n", "").splitlines())
        elif language == "console":
            for command, output in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
                yield Step("sh", command, tuple(output.splitlines()))
        elif language == "pycon":
            for source, output in re.findall(
                r"^(>>> .*\n(?:\.\.\. .*\n)*)((?:(?!>>> ).*\n)*)", block, re.MULTILINE
            ):
                yield Step("python", re.sub(r"(?m)^.{4}", "", source), tuple(output.splitlines()))
        elif language == "yaml":
            yield Step("yaml", block)


def arguments_of(command):
    """Return the arguments that a command line gives to `dualvad`, and the shell's words that follow them."""
    scripts = {"scan_archive": "scan", "probe_dataset": "probe"}
    command = re.sub(r"python jobs/(\w+)\.py(?= s3:)", lambda found: f"dualvad {scripts[found[1]]}", command)
    found = re.match(r"(?:\w+=\S+ |ray job submit .*-- )?dualvad ([^|>]*)(.*)", command)
    return (shlex.split(found[1], comments=True), found[2]) if found else (None, "")


def shell(command, text=""):
    path = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    done = subprocess.run(
        ["bash", "-c", command], input=text, env=os.environ | path, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


def save(step):
    """Write a YAML block to the file that its first line names."""
    Path(re.match(r"# (\S+\.yaml)\n", step.text)[1]).write_text(step.text)


def evaluate(step, names):
    """Run Python as its prompt does, and return what that prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code.compile_command(step.text + "\n"), names)
    return printed.getvalue()


def wording(line):
    """Return a line's words, without numbers, paths, the texts in JSON and the endings of plurals."""
    fixed = re.sub(r': ?"[^"]*"|\S*/\S*|\d[\d.]*', " ", line)
    return re.sub(r"s\b", "", " ".join(re.findall(r"[A-Za-z_]{2,}", fixed)))


def fixed_lines(shown):
    """Return the lines of an output that do not depend on the footage: all but the rows of its tables."""
    in_table = False
    for line in shown:
        is_row, in_table = in_table and line.startswith("  "), line.startswith("  ")
        if wording(line) and not is_row:
            yield line
