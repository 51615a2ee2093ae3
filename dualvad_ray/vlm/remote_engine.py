"""Ask a model behind an OpenAI-compatible endpoint what the engine asks a local one."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from PIL import Image

from dualvad_ray.config import Settings
from dualvad_ray.errors import SettingsError, VideoError
from dualvad_ray.models.chat import Follower, Frames
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.models.prompts import Generated, QuestionSet, about_frames
from dualvad_ray.vlm.chat_endpoint import ChatEndpoint, ChatRequest, Unanswered, encoded, is_blocked, text_of
from dualvad_ray.vlm.logprobs import ASKING_FOR_LOGPROBS, answer_logprobs, positions_of

# At a temperature of 1 it does not matter whether a server gives its probabilities before or after sampling.
FOR_LIKELIHOODS = ASKING_FOR_LOGPROBS | {"temperature": 1}
REASONING_TOKENS = 2000  # A model that has used up its tokens on reasoning is asked again with so many more.
NO_PROBABILITIES = (
    "the model's endpoint gives no log-probabilities, and a severity score is made of those: of how likely "
    "YES is against NO. Serve the model with vLLM, SGLang or llama.cpp, "
    "or use `dualvad scan`, which needs none"
)
SWITCH_REASONING_OFF = (
    "If it reasons before it answers, switch that off in model.fields, as with "
    "model.fields.chat_template_kwargs.enable_thinking=false or model.fields.reasoning_effort=none"
)


class RemoteEngine:
    """Sends a clip's questions one after another, so that all but the first find its frames in the cache."""

    def __init__(self, settings: Settings) -> None:
        self.endpoint = ChatEndpoint.of_model(settings)
        self.batch_clips = settings.model.batch_clips or 1

    def likelihoods(
        self, clips: Sequence[Frames | str], asked: QuestionSet | Sequence[QuestionSet], cache: FeatureCache
    ) -> torch.Tensor:
        """Return (clips, answers) log-likelihoods, which go by each answer's first token."""
        each_asked = [asked] * len(clips) if isinstance(asked, QuestionSet) else asked
        with ThreadPoolExecutor(self.batch_clips) as threads:
            return torch.tensor(list(threads.map(self._of_clip, clips, each_asked)), dtype=torch.float64)

    def generate(
        self,
        clip: Frames,
        system: str,
        question: str,
        cache: FeatureCache,
        max_tokens: int,
        follow: Follower | None = None,
    ) -> Generated:
        pictures, text = encoded(map(Image.fromarray, clip.pixels)), about_frames(clip.times, question)
        for limit in (max_tokens, max_tokens + REASONING_TOKENS):
            choice = self._ask(ChatRequest(pictures, text, None, system, limit, {"temperature": 0}))
            if answer := text_of(choice):
                return Generated(answer, choice.get("finish_reason") == "length")
        raise VideoError(f"the model gave an empty answer. {SWITCH_REASONING_OFF}")

    def _of_clip(self, clip: Frames | str, asked: QuestionSet) -> list[float]:
        pictures = [] if isinstance(clip, str) else encoded(map(Image.fromarray, clip.pixels))
        results = []
        for question, answers in zip(asked.questions, asked.answers, strict=True):
            text = clip + question if isinstance(clip, str) else about_frames(clip.times, question)
            choice = self._ask(ChatRequest(pictures, text, None, asked.system, 1, FOR_LIKELIHOODS))
            if not (positions := positions_of(choice)):
                raise SettingsError(f"{NO_PROBABILITIES}. {SWITCH_REASONING_OFF}")
            if (logprobs := answer_logprobs(positions[0], answers)) is None:
                raise VideoError(
                    f"the model begins its answer with {positions[0].token!r}, and none of "
                    f"{', '.join(answers)} is likely. {SWITCH_REASONING_OFF}"
                )
            results += logprobs
        return results

    def _ask(self, request: ChatRequest) -> Any:
        try:
            choice = self.endpoint.answer(request)
        except Unanswered as trouble:
            raise VideoError(f"the model's endpoint did not answer about these frames ({trouble})") from None
        if is_blocked(choice):
            raise VideoError("the safety filter of the model's endpoint refused these frames")
        return choice
