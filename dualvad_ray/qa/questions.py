"""The questions that the local teacher answers."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from dualvad_ray.vlm.prompts import SCORE_QUESTION, SCORES

YES_NO = ("Yes", "No")
# UCF-Crime's classes, with the riots of XD-Violence and the fires of MSAD.
CRIMES = (
    *("Abuse", "Arrest", "Arson", "Assault", "Burglary", "Explosion", "Fighting", "Fire", "Riot"),
    *("Road accident", "Robbery", "Shooting", "Shoplifting", "Stealing", "Vandalism"),
)


class Question(NamedTuple):
    """A question of one type. With options it is closed."""

    type: str
    question: str
    options: tuple[str, ...] = ()


_THINGS = ("a person", "a car", "a weapon", "a bag", "fire or smoke", "a door", "a motorbike")
BANK: dict[str, list[tuple[str, tuple[str, ...]]]] = {
    "multiple_choice": [
        ("Where is the camera?", ("On a street", "In a shop", "In a home", "In an office or hall")),
        ("How many people are in view?", ("None", "One", "Two or three", "Four or more")),
        ("What fills most of the view?", ("People", "Vehicles", "Furniture or shelves", "Open ground")),
    ],
    "true_false": [
        (f"True or false: {claim}.", ("True", "False"))
        for claim in ("the scene is indoors", "the place is crowded", "someone is on the ground")
    ],
    "short_answer": [
        ("In one sentence, what is going on?", ()),
        ("In one sentence, what should an operator look at here?", ()),
    ],
    "action_classification": [
        (
            "Which action stands out most?",
            ("Walking", "Running", "Standing", "Sitting", "Fighting", "Driving", "There is nobody"),
        )
    ],
    "object_existence": [(f"Can you see {thing}?", YES_NO) for thing in _THINGS],
    "spatial_reasoning": [
        ("In which part of the picture is the main activity?", ("Left", "Middle", "Right")),
        ("How far from the camera is the main activity?", ("Close", "Halfway", "Far")),
    ],
    "anomaly_detection": [("Is anything abnormal or dangerous happening?", YES_NO)],
    "crime_type": [("Which kind of incident fits best?", CRIMES)],
    "temporal_reasoning": [
        ("When was this filmed?", ("By day", "At night", "It cannot be told")),
        ("At which stage is the main activity?", ("Starting", "Under way", "Over")),
    ],
    "security_response": [
        (
            "Which response suits this best?",
            ("Do nothing", "Keep watching", "Send a guard", "Call the emergency services"),
        )
    ],
    "abnormality_score": [(SCORE_QUESTION, SCORES)],
}


def pick(kind: str, seed: str) -> Question:
    """Choose a question of this type. Its options are shuffled, so that no place is the likely one."""
    chance = random.Random(f"{seed} {kind}")
    text, options = chance.choice(BANK[kind])
    if len(options) > 2 and options != SCORES:
        options = tuple(chance.sample(options, len(options)))
    return Question(kind, text, options)


def class_question(answer: str, classes: Sequence[str], seed: str) -> Question:
    """Offer the annotations' own classes, whichever is right, so that the options give nothing away."""
    chance = random.Random(seed)
    others = [
        name for name in (classes if len(classes) > 1 else CRIMES) if name.casefold() != answer.casefold()
    ]
    options = [answer, *chance.sample(others, min(len(others), len(CRIMES) - 1))]
    return Question("crime_type", BANK["crime_type"][0][0], tuple(chance.sample(options, len(options))))
