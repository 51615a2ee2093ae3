"""A local model that answers questions about frames: as the default teacher, or to be scored."""

from collections.abc import Sequence

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.models.chat import Frames
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.models.prompts import QuestionSet
from dualvad_ray.qa.questions import Question
from dualvad_ray.vlm.engines import local_engine
from dualvad_ray.vlm.prompts import SYSTEM, prompt
from dualvad_ray.vlm.weights import load_model

MAX_ANSWER_TOKENS = 48


class Answerer:
    """A loaded model that answers a QA set's questions, as its teacher or to be scored on it."""

    def __init__(self, settings: Settings) -> None:
        self.engine = local_engine(load_model(settings.model), settings)

    def answer(
        self,
        frames: Frames,
        questions: Sequence[Question],
        context: str | None = None,
        cache: FeatureCache | None = None,
    ) -> list[str]:
        """Answer each question alone. A closed one gets its likeliest option, so it is always valid."""
        cache, system = cache or FeatureCache(), f"{SYSTEM} {context}" if context else SYSTEM
        answers: dict[Question, str] = {}
        for complete in (False, True):
            # The end of the turn counts only where it must: when one option is how another begins.
            closed = [q for q in questions if q.options and _nested(q.options) == complete]
            if not closed:
                continue
            texts = tuple(prompt(q.question, q.options) for q in closed)
            asked = QuestionSet(system, texts, tuple(q.options for q in closed), complete)
            logprobs = self.engine.likelihoods([frames], asked, cache)[0].split(
                [len(q.options) for q in closed]
            )
            answers |= {
                q: q.options[np.argmax(own.tolist())] for q, own in zip(closed, logprobs, strict=True)
            }
        return [
            answers.get(q) or self.engine.generate(frames, system, q.question, cache, MAX_ANSWER_TOKENS).text
            for q in questions
        ]


def _nested(options: Sequence[str]) -> bool:
    return any(one != other and other.startswith(one) for one in options for other in options)
