"""Score a model or an adapter on one split of a QA set."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualvad_ray.choices import Split
from dualvad_ray.config import Settings, load_settings
from dualvad_ray.errors import InputError
from dualvad_ray.qa.footage import last_frame_of, open_checked
from dualvad_ray.qa.questions import Question
from dualvad_ray.qa.records import Record, by_input, read_qa, with_reasons
from dualvad_ray.reporting.progress import ProgressBar
from dualvad_ray.storage import Where
from dualvad_ray.vlm.prompts import SCORES
from dualvad_ray.vlm.weights import identify, require_local_model, with_absolute_paths

ASKED = ("id", "video", "frames", "benchmark", "type", "question", "answer")


def score_qa(qa: Where, split: Split = "test", settings: Settings | None = None) -> dict[str, Any]:
    """Return, for each question type, its metric and its value, overall and in each benchmark.

    `predictions` has each question with the model's answer.
    """
    settings = with_absolute_paths(settings or load_settings())
    records = sorted((r for r in read_qa(qa).records if r.split == split), key=lambda record: record.uri)
    if not records:
        raise InputError(f"{qa} has no records in the {split} split: choose another with --split")
    require_local_model(settings, "score-qa")
    identify(settings)
    from dualvad_ray.qa.answering import Answerer
    from dualvad_ray.vlm.prober import frames_of

    answerer, marks, groups = Answerer(settings), defaultdict(list), by_input(with_reasons(records))
    last_frames, video, uri, predictions = last_frame_of(records), None, "", []
    with ProgressBar("Answering", "samples", len(groups)) as bar:
        for done, group in enumerate(groups, 1):
            if video is None or uri != group[0].uri:
                uri = group[0].uri
                video = open_checked(uri, last_frames[uri], settings)
            questions = [Question(r.type, r.question, _options(r)) for r in group]
            answers = answerer.answer(frames_of(video, group[0].frames), questions)
            for record, answer in zip(group, answers, strict=True):
                metric, mark = grade(record, answer)
                marks[record.type, metric].append((record.benchmark, mark))
                asked = {name: getattr(record, name) for name in ASKED} | {"frames": list(record.frames)}
                predictions.append(asked | {"prediction": answer, "metric": metric, "value": mark})
            bar.show(done)
    return {
        "split": split,
        "records": len(records),
        "types": [
            {"type": kind, "metric": metric, "records": len(found), "value": _mean(found, ("image", "video"))}
            | {benchmark: _mean(found, (benchmark,)) for benchmark in ("image", "video")}
            for (kind, metric), found in sorted(marks.items())
        ],
        "predictions": predictions,
    }


def grade(record: Record, answer: str) -> tuple[str, float]:
    """Return the name of the metric that suits the record, and the answer's value on it."""
    if record.type == "abnormality_score":
        return "mean_absolute_error", abs(float(answer) - float(record.answer))
    if record.options:
        return "accuracy", float(answer == record.answer)
    ours, theirs = (Counter(re.findall(r"\w+", text.casefold())) for text in (answer, record.answer))
    return "word_f1", 2 * (ours & theirs).total() / max(ours.total() + theirs.total(), 1)


def _options(record: Record) -> tuple[str, ...]:
    return record.options or (SCORES if record.type == "abnormality_score" else ())


def _mean(marks: Sequence[tuple[str, float]], benchmarks: Sequence[str]) -> float | None:
    values = [mark for benchmark, mark in marks if benchmark in benchmarks]
    return float(np.mean(values)) if values else None
