"""A program that was written against the first release finds its commands, calls and settings unchanged."""

import inspect
import json
from operator import attrgetter

import pytest
import typer
from support import FIXTURES

import dualvad_ray
from dualvad_ray.cli import app
from dualvad_ray.config import flatten

RELEASED = json.loads((FIXTURES / "v1/interface.json").read_text())
MARKS = {"KEYWORD_ONLY": "*", "VAR_KEYWORD": "**", "VAR_POSITIONAL": "..."}


@pytest.mark.parametrize(("name", "words"), RELEASED["commands"].items())
def test_a_command_keeps_its_flags_and_needs_no_new_one(name, words):
    now = typer.main.get_command(app).commands[name].params
    assert set(words) <= {word for each in now for word in each.opts}
    assert [each.name for each in now if each.required and each.opts[0] not in words] == []


@pytest.mark.parametrize(("name", "parameters"), RELEASED["python"].items())
def test_a_call_keeps_its_parameters_and_needs_no_new_one(name, parameters):
    found = attrgetter(name)(dualvad_ray)
    if parameters is None:
        assert not inspect.isfunction(found)  # It is still read as an attribute.
        return
    now = [
        MARKS.get(each.kind.name, "") + each.name + ("" if each.default is each.empty else "=")
        for each in inspect.signature(found).parameters.values()
    ]
    assert now[: len(parameters)] == parameters
    assert all(added.endswith("=") for added in now[len(parameters) :])


def test_the_settings_keep_their_names_and_defaults():
    now = flatten(dualvad_ray.Settings().model_dump(mode="json"))
    assert {name: now[name] for name in RELEASED["settings"]} == RELEASED["settings"]
