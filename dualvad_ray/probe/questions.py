"""What the probe asks about a clip, and how the answers' likelihoods become a row of `clips/`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, get_args

import numpy as np

from dualvad_ray.choices import DigitScorer
from dualvad_ray.config import Settings
from dualvad_ray.video.clips import Clip
from dualvad_ray.vlm.questions import Columns, yes_and_no_logprobs, yes_or_no

if TYPE_CHECKING:
    from dualvad_ray.models.prompts import QuestionSet

DIGITS, DIGIT_SCORERS = tuple("0123456789"), get_args(DigitScorer)


def threshold_questions(settings: Settings, question: str | None = None) -> tuple[str, ...]:
    """Return a question, by default `prompt.question`, at each threshold."""
    question = question or settings.prompt.question
    return tuple(question.replace("{threshold}", str(t)) for t in settings.probe.thresholds)


class SeverityQuestions:
    """Asks whether a clip reaches each threshold of severity, or with a baseline scorer for one digit."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.prompt = settings, settings.prompt

    def about(self, clip: Clip | None = None) -> "QuestionSet":
        """Return the questions, which are the same for every clip."""
        from dualvad_ray.models.prompts import QuestionSet

        if self.settings.probe.scorer in DIGIT_SCORERS:
            return QuestionSet(self.prompt.system, (self.prompt.digit_question,), (DIGITS,))
        questions = threshold_questions(self.settings)
        if self.prompt.opposite_question:
            questions += threshold_questions(self.settings, self.prompt.opposite_question)
        return yes_or_no(self.prompt.system, questions, self.prompt)

    def columns(self, logprobs: np.ndarray, clips: Sequence[Clip] = ()) -> Columns:
        """The entries of an opposite question follow the others, with its answers swapped to agree."""
        unused: list[list[float]] = [[] for _ in logprobs]
        if self.settings.probe.scorer in DIGIT_SCORERS:
            return {"yes_logprob": unused, "no_logprob": unused, "digit_logprob": logprobs.tolist()}
        sides = yes_and_no_logprobs(logprobs, self.prompt)
        opposite = slice(len(self.settings.probe.thresholds), None)
        sides[:, :, opposite] = sides[::-1, :, opposite].copy()
        yes, no = sides.tolist()
        return {"yes_logprob": yes, "no_logprob": no, "digit_logprob": unused}
