"""What the probe asks about a clip, and how the answers' likelihoods become a row of `clips/`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from scipy.special import logsumexp

from dualvad_ray.choices import DigitScorer
from dualvad_ray.config import Settings
from dualvad_ray.config.schema import Incident
from dualvad_ray.video.clips import Clip

if TYPE_CHECKING:
    from dualvad_ray.models.prompts import QuestionSet

DIGITS, DIGIT_SCORERS = tuple("0123456789"), get_args(DigitScorer)


def threshold_questions(settings: Settings, question: str | None = None) -> tuple[str, ...]:
    """Return a question, by default `prompt.question`, at each threshold."""
    question = question or settings.prompt.question
    return tuple(question.replace("{threshold}", str(t)) for t in settings.probe.thresholds)


def question_about(incident: Incident) -> str:
    return incident.question or f"Does the picture show this: {incident.label.rstrip('.?!')}?"


def probe_questions(settings: Settings, incidents: Sequence[int] = ()) -> "QuestionSet":
    """Return what the model is asked about a clip, and the answers whose likelihoods are read.

    `incidents` are the places in `screen.incidents` of those that a scan asks about.
    """
    from dualvad_ray.models.prompts import QuestionSet

    prompt = settings.prompt
    if settings.probe.scorer in DIGIT_SCORERS:
        return QuestionSet(prompt.system, (prompt.digit_question,), (DIGITS,))
    system, questions = prompt.system, threshold_questions(settings)
    if settings.scans:
        system = prompt.questions_system
        questions = tuple(question_about(settings.screen.incidents[at]) for at in incidents)
    elif prompt.opposite_question:
        questions += threshold_questions(settings, prompt.opposite_question)
    return QuestionSet(system, questions, (prompt.yes_answers + prompt.no_answers,) * len(questions))


def likelihood_columns(
    logprobs: np.ndarray, settings: Settings, clips: Sequence[Clip] = ()
) -> dict[str, list[list[Any]]]:
    """Turn the (clips, answers) result of `probe_questions` into columns. An answer's spellings add up.

    In a scan, a row has an entry for each incident, which is null unless the clip was asked about it.
    The entries of an opposite question follow the others, with its answers swapped to mean the same.
    """
    unused: list[list[float]] = [[] for _ in logprobs]
    if settings.probe.scorer in DIGIT_SCORERS:
        return {"yes_logprob": unused, "no_logprob": unused, "digit_logprob": logprobs.tolist()}
    spellings = len(settings.prompt.yes_answers)
    by_question = logprobs.reshape(len(logprobs), -1, spellings + len(settings.prompt.no_answers))
    sides = np.stack([logsumexp(side, axis=2) for side in np.split(by_question, [spellings], axis=2)])
    if settings.prompt.opposite_question and not settings.scans:
        opposite = slice(len(settings.probe.thresholds), None)
        sides[:, :, opposite] = sides[::-1, :, opposite].copy()
    yes, no = sides.tolist()
    if settings.scans:
        yes, no = (
            [_by_incident(row, clip, settings) for row, clip in zip(side, clips, strict=True)]
            for side in (yes, no)
        )
    return {"yes_logprob": yes, "no_logprob": no, "digit_logprob": unused}


def _by_incident(values: Sequence[float], clip: Clip, settings: Settings) -> list[float | None]:
    asked = dict(zip(clip.incidents, values, strict=True))
    return [asked.get(at) for at in range(len(settings.screen.incidents))]
