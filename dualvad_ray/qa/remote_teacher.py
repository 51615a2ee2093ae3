"""A teacher behind an OpenAI-compatible endpoint. It writes its own questions, one request a sample."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from PIL import Image

from dualvad_ray.config import Settings
from dualvad_ray.pipeline.stage import Signals
from dualvad_ray.qa.questions import YES_NO, pick
from dualvad_ray.qa.samples import Sample
from dualvad_ray.qa.teachers import EXPLAINED, Lesson
from dualvad_ray.video.footage import Footage
from dualvad_ray.vlm.chat_endpoint import (
    FLAGGED,
    GREY_PICTURE,
    ChatEndpoint,
    ChatRequest,
    Unanswered,
    closed_object,
    encoded,
    is_blocked,
)
from dualvad_ray.vlm.prompts import SCORES

log = logging.getLogger(__name__)

LONGEST_SENTENCE, MOST_OPTIONS = 240, 6  # A small model held to a schema would otherwise never end either.

WANTED = {
    "multiple_choice": "about a person, object or situation, with four options",
    "true_false": "a statement to judge, with the options True and False",
    "short_answer": "an open question with no options, answered in one sentence",
    "action_classification": "which action someone performs, with options",
    "object_existence": "whether some object is in view, with the options Yes and No",
    "spatial_reasoning": "where something is in the picture or next to something else, with options",
    "anomaly_detection": "whether anything abnormal happens, with the options Yes and No, "
    'and a field "reason" that says why in one sentence',
    "crime_type": "which kind of incident this is, with options",
    "temporal_reasoning": "about the time of day or the order of events, with options",
    "security_response": "what security staff should do, with options",
    "abnormality_score": "how abnormal the whole video is; no options; answer with a number from 0 to 1",
}
# The types whose options the teacher does not write.
FIXED_OPTIONS = {
    "true_false": ("True", "False"),
    "short_answer": (),
    "object_existence": YES_NO,
    "anomaly_detection": YES_NO,
    "abnormality_score": SCORES,
}


class RemoteTeacher:
    """A teacher behind an OpenAI-compatible API. A sample that it will not answer gives no pairs."""

    def __init__(self, settings: Settings, signals: Signals) -> None:
        self.endpoint = ChatEndpoint(settings.teacher, signals.book_request, signals.beat)
        self._reasons_told: set[str] = set()

    def __call__(self, video: Footage, sample: Sample, types: Sequence[str], seed: str) -> Lesson:
        request = _request(video.pictures(sample.frames), sample, types)
        control = _request([GREY_PICTURE], replace(sample, benchmark="image", context=None), ["true_false"])
        try:
            choice = self.endpoint.answer(request, control)
        except Unanswered as trouble:
            if trouble.reason == FLAGGED:
                return Lesson(blocked=True)
            if trouble.reason not in self._reasons_told:
                self._reasons_told.add(trouble.reason)
                log.warning("The teacher did not answer a sample (%s). The job goes on without it.", trouble)
            return Lesson(rejects=[f"not answered: {trouble.reason}"] * len(types))
        return read_reply(choice, types, seed)


def _request(pictures: Iterable[Image.Image], sample: Sample, types: Sequence[str]) -> ChatRequest:
    return ChatRequest(encoded(pictures), instructions(sample, types), reply_schema(types))


def instructions(sample: Sample, types: Sequence[str]) -> str:
    """Return the words that ask the teacher for one question and answer of each type."""
    shown = "one frame of camera footage" if sample.benchmark == "image" else "frames of one video, in order"
    hint = f" {sample.context} Use that as a hint, and do not mention it." if sample.context else ""
    return (
        f"You are shown {shown}.{hint} Write one question of each type below, with its right answer. "
        "Each must be answerable from the pictures alone.\n"
        + "".join(f"- {kind}: {WANTED[kind]}\n" for kind in types)
        + 'Reply with JSON only: {"pairs": {"TYPE": {"question": "...", "options": ["..."], '
        '"answer": "..."}}}. Where there are options, the answer repeats one of them exactly.'
    )


def reply_schema(types: Sequence[str]) -> dict[str, Any]:
    """Return the JSON Schema of a reply with one pair of each type."""

    def pair(kind: str) -> dict[str, Any]:
        words = {"type": "string", "minLength": 1, "maxLength": LONGEST_SENTENCE}
        if kind not in FIXED_OPTIONS:
            options = {"type": "array", "items": words, "minItems": 2, "maxItems": MOST_OPTIONS}
            return closed_object(question=words, options=options, answer=words)
        fixed = list(FIXED_OPTIONS[kind])
        answer = {"type": "string", "enum": fixed} if fixed else words
        return closed_object(
            question=words, answer=answer, **({"reason": words} if kind == EXPLAINED else {})
        )

    return closed_object(pairs=closed_object(**{kind: pair(kind) for kind in types}))


def read_reply(choice: Any, types: Sequence[str], seed: str) -> Lesson:
    """Keep each valid pair that was asked for. Endpoints honour only part of a schema, so none is trusted."""
    finish = ""
    try:
        finish = str(choice.get("finish_reason"))
        if is_blocked(choice):
            return Lesson(blocked=True)
        text = choice["message"]["content"]
        start = min(at for at in map(text.find, "{[") if at >= 0)  # after any code fence
        found, _ = json.JSONDecoder().raw_decode(text, start)
        pairs = found.get("pairs", found) if isinstance(found, dict) else found
        if not isinstance(pairs, dict):  # A model that is not held to the schema may write a list.
            pairs = {str(item.get("type")): item for item in reversed(pairs) if isinstance(item, dict)}
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        return Lesson(
            rejects=["reply cut off" if finish == "length" else "reply not in JSON form"] * len(types)
        )
    lesson = Lesson()
    for kind in types:
        if not isinstance(item := pairs.get(kind), dict):
            lesson.rejects.append("type left out")
        elif kind == "abnormality_score":
            lesson.add(pick(kind, seed)._asdict() | {"answer": _score(item.get("answer"))})
        else:
            wording = {"type": kind, "question": item.get("question"), "answer": item.get("answer")}
            options = item.get("options") or FIXED_OPTIONS.get(kind, ())
            lesson.add(wording | {"options": options}, item.get("reason") if kind == EXPLAINED else None)
    return lesson


def _score(answer: Any) -> str | None:
    try:
        return SCORES[round(float(answer) * 10)] if 0 <= float(answer) <= 1 else None
    except (TypeError, ValueError):
        return None
