"""What the model is asked about clips. The probe and the scan each have questions of their own."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from scipy.special import logsumexp

from dualvad_ray.config.schema import PromptSettings
from dualvad_ray.video.clips import Clip

if TYPE_CHECKING:
    from dualvad_ray.models.prompts import QuestionSet

Columns = dict[str, list[list[Any]]]  # the columns of `clips/` that hold log-likelihoods


class Questions(Protocol):
    """Words the questions about a clip, and turns the likelihoods of their answers into a row."""

    def about(self, clip: Clip) -> "QuestionSet":
        """Return the questions, and the answers whose likelihoods are read."""

    def columns(self, logprobs: np.ndarray, clips: Sequence[Clip]) -> Columns:
        """Turn the (clips, answers) log-likelihoods into columns."""


def yes_or_no(system: str, questions: Sequence[str], prompt: PromptSettings) -> "QuestionSet":
    from dualvad_ray.models.prompts import QuestionSet

    return QuestionSet(system, tuple(questions), (prompt.yes_answers + prompt.no_answers,) * len(questions))


def yes_and_no_logprobs(logprobs: np.ndarray, prompt: PromptSettings) -> np.ndarray:
    """Add up each answer's spellings, into a (YES and NO, clips, questions) array."""
    spellings = len(prompt.yes_answers)
    by_question = logprobs.reshape(len(logprobs), -1, spellings + len(prompt.no_answers))
    return np.stack([logsumexp(side, axis=2) for side in np.split(by_question, [spellings], axis=2)])
