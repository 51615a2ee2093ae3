"""What a model behind an endpoint has made of a scan's events, and how that changes their rows."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from dualvad_ray.config import Settings
from dualvad_ray.config.rules import object_named
from dualvad_ray.storage import short_hash
from dualvad_ray.store.outputs import JSON, Format, Output
from dualvad_ray.store.tables import CONFIRMED, DISMISSED, RENAMED, TAMPERING, Event

# An event whose peak has moved further, or that has grown by more, holds what the model did not see.
PEAK_SECONDS, GROWTH_SECONDS = 1.0, 5.0


class Judgement(NamedTuple):
    """The model's answer about one event."""

    peak: float  # in the seconds of the file that holds it
    length: float  # of the event, in seconds
    question: str  # from `question_key`
    is_real: bool | None = None  # None if the model gave no usable answer
    label: str | None = None
    score: float | None = None  # its probability that the event is real, if the endpoint gives any
    reason: str | None = None

    def is_about(self, peak: float, length: float, question: str) -> bool:
        is_the_same = abs(peak - self.peak) <= PEAK_SECONDS and length <= self.length + GROWTH_SECONDS
        return is_the_same and question == self.question


# In the work of a file, with the newest first.
JUDGEMENTS: Output[list[Judgement]] = Output(
    "judgements.json",
    Format(JSON.encode, lambda data: [Judgement(*j) for j in json.loads(data)]),
)


def question_key(settings: Settings) -> str:
    """Return what stands for the judge and its list. A judgement counts only while both stay."""
    return short_hash(settings.judge, [(each.label, each.question) for each in settings.screen.incidents])[
        :12
    ]


def judgement_of(
    judgements: Iterable[Judgement], peak: float, length: float, settings: Settings
) -> Judgement | None:
    return next((each for each in judgements if each.is_about(peak, length, question_key(settings))), None)


def is_for_the_judge(event: Event) -> bool:
    """The judge is asked only about incidents, since it would dismiss a person who only walks by."""
    return event["kind"] != TAMPERING and not (event.get("rule") and object_named(event.get("label") or ""))


def judged(event: Event, judgement: Judgement | None, settings: Settings) -> Event:
    """Return an event as the model has judged it. Its score and its bounds stay the screen's."""
    if judgement is None or judgement.is_real is None or not is_for_the_judge(event):
        return event
    said = {"judgement_score": judgement.score, "description": judgement.reason or event["description"]}
    if not judgement.is_real:
        return event | said | {"judgement": DISMISSED}
    kinds = [each for each in settings.screen.incidents if each.label == judgement.label != event["label"]]
    if not kinds:
        return event | said | {"judgement": CONFIRMED}
    renaming = {
        "label": judgement.label,
        "reason": f"The scan first labelled it “{event['label']}”. {event['reason']}",
    }
    return (
        event | said | renaming | {"judgement": CONFIRMED if kinds[0].family == event["label"] else RENAMED}
    )
