"""The review app on a real port of loopback, in this process."""

from serving import served

from dualvad_ray import Run
from dualvad_ray.review.app import create_app
from dualvad_ray.review.state import Review
from dualvad_ray.serving.access import key_digest
from dualvad_ray.store.excerpts import Excerpt
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.verdicts.log import Remarks
from dualvad_ray.verdicts.verdicts import Verdicts


def reviewing(folder, key=None):
    """Give the app's address, within a `with` block."""
    run = Run(folder)
    return served(create_app(Review(run, run.settings), key_digest(key)))


def mark(run, event, **remarks):
    files = RunFiles(run)
    excerpt = Excerpt.of(files, event["video"], event["start"], event["end"])
    return Verdicts(files).add(excerpt, Remarks(**remarks), event.get("label"))


def judged(run):
    """Return the run's events with their verdicts, in order of time."""
    events = Verdicts(RunFiles(run)).on(run.events)
    return events.sort_by([("video", "ascending"), ("start", "ascending")]).to_pylist()


def verdicts(run):
    return [event["verdict"] for event in judged(run)]
