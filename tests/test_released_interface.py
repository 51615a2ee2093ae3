"""What the last release's manual shows is still there: flags, Python calls and the names of settings."""

import inspect
import json
from operator import attrgetter

import pytest
import typer
from support import FIXTURES

import dualvad_ray
from dualvad_ray.cli import app
from dualvad_ray.config.loading import defaults

SHOWN = json.loads((FIXTURES / "released_manual.json").read_text())


@pytest.mark.parametrize(("name", "flags"), SHOWN["flags"].items())
def test_a_command_keeps_its_flags(name, flags):
    now = typer.main.get_command(app).commands[name].params
    assert set(flags.split()) <= {flag for each in now for flag in each.opts}


@pytest.mark.parametrize(("name", "written"), SHOWN["calls"].items())
def test_a_call_can_be_made_as_the_manual_writes_it(name, written):
    words = ["self"] * ("." in name) + [word for word in written.split(", ") if not word.startswith("*")]
    positional = [word for word in words if not word.endswith("=")]
    named = {word.rstrip("="): None for word in words if word.endswith("=")}
    bound = inspect.signature(attrgetter(name)(dualvad_ray)).bind(*positional, **named)
    assert list(bound.arguments)[: len(positional)] == positional


def test_the_settings_keep_their_names():
    shown = {f"{section}.{name}" for section, names in SHOWN["settings"].items() for name in names.split()}
    assert shown <= defaults().keys()
