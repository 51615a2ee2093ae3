"""From a QA set to training examples, and the order in which workers take them."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.config.schema import TrainSettings
from dualvad_ray.errors import InputError, SettingsError
from dualvad_ray.probe.questions import threshold_questions
from dualvad_ray.qa.records import LabelledSegment, QASet, Record, by_input, with_reasons
from dualvad_ray.video.clips import ClipGrid, spread
from dualvad_ray.video.footage import VideoIndex
from dualvad_ray.vlm.prompts import SYSTEM, prompt
from dualvad_ray.vlm.weights import require_local_model, with_absolute_paths


@dataclass(frozen=True)
class Example:
    """Some frames and all that is asked about them, for one pass of the model."""

    kind: str  # image, video or ordinal
    uri: str
    frames: tuple[int, ...]
    times: tuple[float, ...]
    system: str
    questions: tuple[str, ...]
    answers: tuple[tuple[str, ...], ...]  # for each question, the spellings of the right answer
    weight: float


@dataclass(frozen=True)
class Examples:
    """The examples to learn from, and those held out to measure the learning."""

    train: list[Example]
    validation: list[Example]

    def digest(self) -> str:
        """Identify the content, wherever the videos lie."""
        moved = [replace(e, uri=e.uri.rpartition("/")[2]) for e in (*self.train, *self.validation)]
        return hashlib.sha256(repr((len(self.train), moved)).encode()).hexdigest()[:40]


def for_training(settings: Settings) -> Settings:
    """Return the settings as training takes them, or refuse a model that it cannot start from."""
    require_local_model(settings, "training")
    if settings.model.adapter:
        raise SettingsError("training starts from the base model: leave model.adapter unset")
    return with_absolute_paths(settings).replace("segments", enabled=False)


def lines_in_use(qa: QASet, settings: TrainSettings) -> list[Record | LabelledSegment]:
    """Return what training reads: never the test split, and no kind whose weight is 0."""
    if settings.ordinal_weight and not qa.segments:
        raise InputError(
            f"train.ordinal_weight needs labelled segments, and {qa.source} has no segments.jsonl"
        )
    lines: list[Record | LabelledSegment] = [
        r for r in qa.records if getattr(settings, f"{r.benchmark}_weight")
    ]
    lines = [
        line for line in (*lines, *(qa.segments if settings.ordinal_weight else ())) if line.split != "test"
    ]
    if not any(line.split == "train" for line in lines):
        raise InputError(f"{qa.source} has nothing to train on: see its splits, and the weights in train.*")
    return lines


def make_examples(
    lines: Sequence[Record | LabelledSegment], index: VideoIndex, settings: Settings
) -> Iterator[Example]:
    """Turn one video's lines into examples."""
    for group in by_input(with_reasons(line for line in lines if isinstance(line, Record))):
        first = group[0]
        questions = tuple(prompt(record.question, record.options) for record in group)
        answers = tuple((r.answer,) for r in group)
        weight = getattr(settings.train, f"{first.benchmark}_weight")
        times = index.since_first(first.frames)
        yield Example(first.benchmark, first.uri, first.frames, times, SYSTEM, questions, answers, weight)

    # The probe's own clips and prompt. An abnormal clip is at least as severe as every threshold.
    grid, asked = ClipGrid(index, settings.clips), threshold_questions(settings)
    for segment in (line for line in lines if isinstance(line, LabelledSegment)):
        centres = grid.centres_between(segment.start_frame, segment.end_frame)
        right = settings.prompt.yes_answers if segment.abnormal else settings.prompt.no_answers
        for at in spread(settings.train.ordinal_clips, len(centres)):
            clip, weight = grid.clip(centres[at]), settings.train.ordinal_weight
            yield Example(
                "ordinal",
                segment.uri,
                clip.frames,
                clip.times,
                settings.prompt.system,
                asked,
                (right,) * len(asked),
                weight,
            )


def gather(by_split: Mapping[str, list[Example]]) -> Examples:
    """Scale the weights to a mean of 1, so that they set a balance and leave the learning rate alone."""
    train, validation = by_split.get("train", []), by_split.get("validation", [])
    if not train:
        raise InputError("no training segment is long enough to hold the centre of a clip")
    mean = sum(example.weight for example in train) / len(train)
    return Examples(*([replace(e, weight=e.weight / mean) for e in part] for part in (train, validation)))


def steps_an_epoch(examples: int, settings: TrainSettings) -> int:
    return math.ceil(examples / (settings.workers * settings.accumulation))


def schedule(examples: int, settings: TrainSettings) -> np.ndarray:
    """Return example numbers as (steps, workers, accumulation). An epoch's start fills its last step."""
    shape = (steps_an_epoch(examples, settings), settings.workers, settings.accumulation)
    orders = (
        np.random.default_rng([settings.seed, epoch]).permutation(examples)
        for epoch in range(settings.epochs)
    )
    return np.concatenate([np.resize(order, shape) for order in orders])
