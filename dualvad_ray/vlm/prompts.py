"""How questions are put to a model: in teaching, in training, to predict a score, and by users."""

import re
from collections.abc import Sequence

SYSTEM = "You answer questions about camera footage. Go only by what can be seen in the frames."
SCORE_QUESTION = "How abnormal is this video, from 0.0 (ordinary) to 1.0 (extreme)?"
DESCRIPTION_QUESTION = "In one short sentence, say what happens in this video."
MAX_QUESTION = 1000  # characters
SCORES = tuple(f"{tenths / 10:.1f}" for tenths in range(11))


def prompt(question: str, options: Sequence[str]) -> str:
    """Return a question with its options, if it has any."""
    return f"{question} Answer with one of: {'; '.join(options)}." if options else question


def why(question: str, answer: str) -> str:
    """Return the open question that asks for the reason behind an answer."""
    return f"{question} The answer is {answer.rstrip('.')}. In one sentence, say why."


def first_sentence(answer: str) -> str:
    """Return the start of a generated answer, whose rest may be cut off. "U.S." ends no sentence."""
    return re.split(r"(?<=[.!?])(?<!\b[A-Z]\.)\s|\n", answer.strip())[0]
