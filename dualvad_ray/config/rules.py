"""A site's rules: what is looked for, where and when, and who is told."""

import hashlib
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, model_validator

from dualvad_ray.config.fields import CommaList, Masks, OneOrMore, Section, Sentence, Text
from dualvad_ray.config.hours import hours_from

MAX_RULES = 200
PERSON, VEHICLE = "person", "vehicle"
# Where something moves, the scan tells these two from each other and from all else. They are no incidents.
OBJECTS = {
    PERSON: re.compile(r"(?i)(an? |any )?(person|human|pedestrian)s?|people|(any|some)(one|body)"),
    VEHICLE: re.compile(r"(?i)(an? |any )?(vehicle|car)s?"),
}
AlarmLevel = Annotated[float, Field(gt=0, le=1)]
Names = Annotated[tuple[Sentence, ...], OneOrMore, CommaList]


def _readable(hours: str) -> str:
    hours_from(hours)
    return hours


def _as_periods(written: Any) -> Any:
    """Several may also be written with semicolons between them, or with commas, over which the days carry."""
    if not isinstance(written, str):
        return written or ()
    periods = []
    for part in written.split(";"):
        if re.fullmatch(r"[^a-z]*\d,\D+", part, re.IGNORECASE):
            raise ValueError("write the days before their hours, or put a semicolon between two periods")
        days = ""
        for period in map(str.strip, re.split(r"(?<=\d),", part)):
            periods.append(days + period if period[:1].isdigit() else period)
            days = re.split(r"\d", periods[-1])[0]
    return periods


def _as_things(written: Any) -> Any:
    """Commas part labels and objects, which are short. In a longer phrase they belong to that."""
    parts = re.split("[,;]", written.strip(",; ")) if isinstance(written, str) else []
    return parts if len(parts) > 1 and all(0 < len(part.split()) <= 2 for part in parts) else written


def _no_address(name: str) -> str:
    if "://" in name:
        raise ValueError("give the name that the receiver has in watch.notify, and not its address")
    return name


def object_named(phrase: str) -> str | None:
    return next((name for name, spellings in OBJECTS.items() if spellings.fullmatch(phrase)), None)


class Rule(Section):
    """A field that is left empty does not narrow the rule."""

    name: Sentence
    look_for: Annotated[tuple[Sentence, ...], OneOrMore, BeforeValidator(_as_things)] = ()
    cameras: Names = ()
    hours: Annotated[
        tuple[Annotated[Text, AfterValidator(_readable)], ...], BeforeValidator(_as_periods)
    ] = ()
    zone: Masks = ()
    threshold: AlarmLevel | None = None
    min_seconds: NonNegativeFloat = 0.0  # A shorter event does not count.
    pause_seconds: NonNegativeFloat = 0.0  # between two alerts for one camera
    notify: Annotated[tuple[Annotated[Sentence, AfterValidator(_no_address)], ...], OneOrMore, CommaList] = ()

    @model_validator(mode="before")
    @classmethod
    def _from_any_spelling(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            raise ValueError("a rule needs a name: and a look_for:")
        fields = {key.lower().replace("-", "_"): value for key, value in written.items()}
        if unknown := sorted(fields.keys() - cls.model_fields.keys()):
            raise ValueError(f"a rule has no {unknown[0]}, but only {', '.join(cls.model_fields)}")
        return {key: value for key, value in fields.items() if value is not None}

    def fingerprint(self, usual_threshold: float | None) -> str:
        """Return what stands for all that a calibrated level rests on."""
        parts = self.look_for, self.zone, self.threshold or usual_threshold
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


# It stands in where there are no rules, and its events have none.
EVERYTHING = Rule.model_construct(name="")


class Level(Section):
    """The alarm level of one camera, under one rule. `calibrate` works these out."""

    camera: Text | None
    rule: Text | None = None
    threshold: AlarmLevel
    made_for: Text | None = None  # the rule's fingerprint then. If that has changed, the level lapses.
