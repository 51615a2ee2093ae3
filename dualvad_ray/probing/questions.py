"""What the probe asks about a clip, and how the answers' likelihoods become a row of `clips/`."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logsumexp

from dualvad_ray.config import Settings

if TYPE_CHECKING:
    from dualvad_ray.models.prompts import QuestionSet

DIGITS = tuple("0123456789")


def threshold_questions(settings: Settings) -> tuple[str, ...]:
    return tuple(settings.prompt.question.replace("{threshold}", str(t)) for t in settings.probe.thresholds)


def probe_questions(settings: Settings) -> "QuestionSet":
    """Return what the model is asked about each clip, and the answers whose likelihoods are read."""
    from dualvad_ray.models.prompts import QuestionSet

    prompt = settings.prompt
    if settings.probe.scorer != "ordinal":
        return QuestionSet(prompt.system, (prompt.digit_question,), (DIGITS,))
    questions = threshold_questions(settings)
    return QuestionSet(prompt.system, questions, (prompt.yes_answers + prompt.no_answers,) * len(questions))


def likelihood_columns(logprobs: np.ndarray, settings: Settings) -> dict[str, list[list[float]]]:
    """Turn the (clips, answers) result of `probe_questions` into columns. An answer's spellings add up."""
    unused: list[list[float]] = [[] for _ in logprobs]
    if settings.probe.scorer != "ordinal":
        return {"yes_logprob": unused, "no_logprob": unused, "digit_logprob": logprobs.tolist()}
    by_threshold = logprobs.reshape(len(logprobs), len(settings.probe.thresholds), -1)
    yes, no = (
        logsumexp(side, axis=2) for side in np.split(by_threshold, [len(settings.prompt.yes_answers)], axis=2)
    )
    return {"yes_logprob": yes.tolist(), "no_logprob": no.tolist(), "digit_logprob": unused}
