"""The review app on a real port of loopback, in this process."""

import json

import pyarrow as pa
import pytest
from serving import served

from dualvad_ray import Run
from dualvad_ray.review.app import create_app
from dualvad_ray.review.state import Review
from dualvad_ray.serving.access import key_digest
from dualvad_ray.store.excerpts import Excerpt
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.store.tables import SCHEMAS
from dualvad_ray.verdicts.log import Remarks
from dualvad_ray.verdicts.verdicts import Verdicts

HOSTILE = "<img src=x onerror=throw(1)>"
PAUSE = "." * 14
in_both_browsers = pytest.mark.parametrize("page", ["chromium", "firefox"], indirect=True)


def playing(page):
    page.wait_for_function("() => player.currentTime > 0 && !player.error")


def rows(page):
    return page.locator("#list li")


def title(page):
    return page.locator("#heading h2")


def result_of(reply):
    """Return the last line of a long task's reply."""
    return json.loads(reply.text.splitlines()[-1])


def reviewing(folder, key=None):
    """Give the app's address, within a `with` block."""
    run = Run(folder)
    return served(create_app(Review(run, run.settings), key_digest(key)))


def mark(run, event, **remarks):
    files = RunFiles(run)
    excerpt = Excerpt.of(files, event["video"], event["start"], event["end"])
    return Verdicts(files).add(excerpt, Remarks(**remarks), pa.Table.from_pylist([event], SCHEMAS["events"]))


def judged(run):
    """Return the run's events with their verdicts, in order of time."""
    events = Verdicts(RunFiles(run)).on(run.events)
    return events.sort_by([("video", "ascending"), ("start", "ascending")]).to_pylist()


def verdicts(run):
    return [event["verdict"] for event in judged(run)]
