"""Say how much training a QA set is, and time a few of its examples. Nothing is kept."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass

from dualvad_ray.config import Settings
from dualvad_ray.qa.records import LabelledSegment, Record
from dualvad_ray.storage import Location
from dualvad_ray.training.examples import Examples, steps_an_epoch
from dualvad_ray.training.folder import TrainingFolder
from dualvad_ray.video.clips import spread
from dualvad_ray.vlm.weights import load_model

TIMED_EXAMPLES = 4  # of each kind
VALIDATION_COST = 0.4  # of an example that has no backward pass


@dataclass
class TrainingForecast:
    """What training would do, from its first step."""

    examples: int
    validation_examples: int
    steps: int
    seconds: float | None = None


def forecast_training(
    lines: Sequence[Record | LabelledSegment], settings: Settings, with_trial: bool
) -> TrainingForecast:
    with tempfile.TemporaryDirectory() as draft:
        folder = TrainingFolder(Location.of(draft))
        examples, train = folder.examples_of(lines, settings), settings.train
        steps = train.epochs * steps_an_epoch(len(examples.train), train)
        seconds = _time_training(examples, folder, settings) if with_trial else None
    return TrainingForecast(len(examples.train), len(examples.validation), steps, seconds)


def _time_training(examples: Examples, folder: TrainingFolder, settings: Settings) -> float:
    """A frame's features may be cached, so its first showing is timed by itself."""
    from dualvad_ray.training.learner import learner_for

    started, epochs = time.monotonic(), settings.train.epochs
    learner = learner_for(load_model(settings.model), settings)
    seconds = time.monotonic() - started
    for kind in {example.kind for example in examples.train}:
        learnt, held_out = (
            [e for e in part if e.kind == kind] for part in (examples.train, examples.validation)
        )
        timed = [learnt[at] for at in spread(TIMED_EXAMPLES, len(learnt))]
        frames_of, marks = learner.frame_source(folder, timed * 2), []
        learner(learnt[0], frames_of(learnt[0])).backward()  # The first pass sets up its kernels.
        marks.append(time.monotonic())
        list(map(frames_of, timed))
        marks.append(time.monotonic())
        for example in timed:
            (loss := learner(example, frames_of(example))).backward()
            loss.item()  # This waits for a GPU.
        first_showing, a_pass = (marks[1] - marks[0]) / len(timed), (time.monotonic() - marks[1]) / len(timed)
        passes = epochs * len(learnt) + (epochs + 1) * VALIDATION_COST * len(held_out)
        seconds += first_showing * (len(learnt) + len(held_out)) + a_pass * passes
    return seconds
