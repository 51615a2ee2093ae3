"""What a teacher is, and the default one: the configured model, on this side of the network."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic import ValidationError

from dualvad_ray.config import Settings
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.qa.questions import Question, class_question, pick
from dualvad_ray.qa.records import Pair
from dualvad_ray.qa.samples import Sample
from dualvad_ray.video.footage import Footage
from dualvad_ray.vlm.prompts import first_sentence, why

EXPLAINED = "anomaly_detection"  # the type of question whose answer comes with a reason


@dataclass
class Lesson:
    """What a teacher made of one sample."""

    pairs: list[dict[str, Any]] = field(default_factory=list)
    rejects: list[str] = field(default_factory=list)  # why each pair that was asked for is absent
    blocked: bool = False

    def add(self, fields: dict[str, Any], reason: object = None) -> None:
        """Keep a pair if it is valid. A reason that is not valid costs only itself."""
        for attempt in (fields | {"reason": reason}, fields):
            with contextlib.suppress(ValidationError):
                self.pairs.append(Pair.model_validate(attempt).model_dump(mode="json"))
                return
        self.rejects.append("invalid question or answer")


class Teacher(Protocol):
    """Writes a question and its answer of each type about a sample."""

    def __call__(self, video: Footage, sample: Sample, types: Sequence[str], seed: str) -> Lesson: ...


class LocalTeacher:
    """The configured model as the teacher. It answers our own questions, since it may be small."""

    def __init__(self, settings: Settings) -> None:
        from dualvad_ray.qa.answering import Answerer

        self.answerer = Answerer(settings)

    def __call__(self, video: Footage, sample: Sample, types: Sequence[str], seed: str) -> Lesson:
        from dualvad_ray.vlm.prober import frames_of

        lesson, questions = Lesson(), [pick(kind, seed) for kind in types]
        frames, cache = frames_of(video, sample.frames), FeatureCache()
        answers = self.answerer.answer(frames, questions, sample.context, cache)
        for question, answer in zip(questions, answers, strict=True):
            reason = ""
            if question.type == EXPLAINED:
                asked = Question(question.type, why(question.question, answer))
                (reason,) = self.answerer.answer(frames, [asked], sample.context, cache)
            answer = answer if question.options else first_sentence(answer)
            lesson.add(question._asdict() | {"answer": answer}, first_sentence(reason))
        return lesson


def known_pairs(sample: Sample, seed: str, classes: Sequence[str]) -> dict[str, Pair]:
    """Return, by type, the pairs that annotations settle. No teacher is asked those."""
    if not sample.known:
        return {}
    answers = {
        pick("anomaly_detection", seed): "Yes" if sample.abnormal else "No",
        pick("abnormality_score", seed): "1.0" if sample.abnormal else "0.0",
    }
    if sample.category:
        answers[class_question(sample.category, classes, seed)] = sample.category
    return {q.type: Pair.model_validate(q._asdict() | {"answer": answer}) for q, answer in answers.items()}


def types_for(sample: Sample, settings: Settings) -> list[str]:
    types: list[str] = [
        kind for kind in dict.fromkeys(settings.qa.types) if sample.abnormal or kind != "crime_type"
    ]
    return [*types, "abnormality_score"] if sample.benchmark == "video" else types
