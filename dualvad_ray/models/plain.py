"""Run any image-text-to-text model of transformers through its own forward pass.

Nothing is assumed about its layers, so nothing can be shared: each question takes a whole pass.
"""

import inspect
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jinja2
import torch
from torch import Tensor

from dualvad_ray.errors import ModelError
from dualvad_ray.models.chat import ChatModel, Follower, Frames
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.models.kernels import fast_linear
from dualvad_ray.models.prompts import Generated, QuestionSet, about_frames


class OtherModel(ChatModel):
    """A model with no family here. It gets a clip as a video if it takes one, and otherwise as images."""

    def __init__(self, model: Any, processor: Any) -> None:
        if model.config.is_encoder_decoder or not getattr(processor, "chat_template", None):
            raise ModelError(
                f"{model.name_or_path} cannot be asked questions: only a decoder-only model with a chat "
                "template can. Use a version of it that is tuned for instructions"
            )
        super().__init__(model, processor)
        shows_video = self._renders(str(getattr(processor, "video_token", None)), None, ["video"])
        self._takes_video = hasattr(processor, "video_processor") and shows_video

    def inputs(self, clip: Frames | str, system: str, question: str) -> dict[str, Tensor]:
        if isinstance(clip, str) or self._takes_video:
            return super().inputs(clip, system, question)
        images = ["image"] * len(clip.pixels)
        return self.processor_inputs(
            clip, self._chat(system, about_frames(clip.times, question), None, images)
        )

    def processor_inputs(self, clip: Frames, prompt: str) -> dict[str, Tensor]:
        frames = self._video(clip)
        shown: dict[str, Any] = (
            {"videos": [frames], "video_metadata": [clip.metadata], "do_sample_frames": False}
            if self._takes_video
            else {"images": [list(frames)]}
        )
        has_start = bool(self.tokenizer.bos_token) and prompt.startswith(self.tokenizer.bos_token)
        inputs = self.processor(
            text=[prompt],
            add_special_tokens=not has_start,
            input_data_format="channels_first",
            return_tensors="pt",
            **shown,
        )
        return {name: value for name, value in inputs.items() if name != "video_metadata"}

    def _chat(self, system: str | None, question: str, answer: str | None, shown: Sequence[str]) -> str:
        if system is not None and not self._takes_system:
            system, question = None, f"{system} {question}"
        return super()._chat(system, question, answer, shown)

    @cached_property
    def _takes_system(self) -> bool:
        """Some templates refuse a system message, and some leave it out in silence."""
        return self._renders("Be brief.", "Be brief.", ())

    def _renders(self, text: str, system: str | None, shown: Sequence[str]) -> bool:
        try:
            return text in super()._chat(system, "-", None, shown)
        except (jinja2.TemplateError, TypeError):
            return False


class PlainEngine:
    """Does what `Engine` does, for any model, and many times more slowly."""

    batch_clips = 1

    def __init__(self, family: ChatModel) -> None:
        self.family = family
        self._limits_logits = "logits_to_keep" in inspect.signature(family.model.forward).parameters
        if family.model.dtype != torch.float32:  # bfloat16 logits would tie many clips.
            family.model.get_output_embeddings().register_forward_hook(self._logits_in_float32)

    @torch.inference_mode()
    def likelihoods(
        self, clips: Sequence[Frames | str], asked: QuestionSet | Sequence[QuestionSet], cache: FeatureCache
    ) -> Tensor:
        each_asked = [asked] * len(clips) if isinstance(asked, QuestionSet) else asked
        with fast_linear(self.family.model):
            return torch.stack([self.answer_logprobs(*pair) for pair in zip(clips, each_asked, strict=True)])

    def answer_logprobs(self, clip: Frames | str, asked: QuestionSet) -> Tensor:
        """Return the log-likelihood of each answer. One pass serves all that begin as its answer does."""
        results = []
        for question, answers in zip(asked.questions, asked.answers, strict=True):
            inputs = self._inputs(clip, asked.system, question)
            spelt = [self.family.answer_tokens(answer, asked.complete) for answer in answers]
            after: dict[tuple[int, ...], Tensor] = {}  # the next token's logprobs, by the tokens before it
            for given in sorted({tuple(tokens[:-1]) for tokens in spelt}, key=lambda t: (-len(t), t)):
                if given not in after:
                    after |= {given[:at]: row for at, row in enumerate(self._logprobs(inputs, given))}
            results += [
                torch.stack([after[tuple(tokens[:at])][token] for at, token in enumerate(tokens)]).sum()
                for tokens in spelt
            ]
        return torch.stack(results)

    @torch.inference_mode()
    def generate(
        self,
        clip: Frames,
        system: str,
        question: str,
        cache: FeatureCache,
        max_tokens: int,
        follow: Follower | None = None,
    ) -> Generated:
        """Decode one answer greedily."""
        family, inputs = self.family, self._inputs(clip, system, question)
        stops = [token for token in (family.end_of_turn, family.tokenizer.eos_token_id) if token is not None]
        prompt_length = inputs["input_ids"].shape[1]

        def after_each_token(so_far: Tensor, scores: Any, **others: Any) -> bool:
            if follow:
                follow(family.decode(so_far[0, prompt_length:].tolist(), max_tokens).text)
            return False

        tokens = family.model.generate(
            **inputs,
            max_new_tokens=max_tokens,
            do_sample=False,
            repetition_penalty=1.0,
            eos_token_id=stops,
            pad_token_id=stops[0],
            stopping_criteria=[after_each_token],
        )[0, prompt_length:].tolist()
        return family.decode([token for token in tokens if token not in stops], max_tokens)

    def _inputs(self, clip: Frames | str, system: str, question: str) -> dict[str, Any]:
        model, inputs = self.family.model, self.family.inputs(clip, system, question)
        limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        if limit and (length := inputs["input_ids"].shape[1]) > limit:
            raise ModelError(
                f"a prompt of {length} tokens passes the model's limit of {limit}: "
                "lower clips.frames or model.max_pixels"
            )
        return {
            name: value.to(model.device, model.dtype if name.startswith("pixel_values") else None)
            if isinstance(value, Tensor)
            else value
            for name, value in inputs.items()
        }

    def _logprobs(self, inputs: dict[str, Any], given: tuple[int, ...]) -> Tensor:
        """Return the next token's logprobs after the prompt, and after each of the tokens that follow it."""
        prompt = inputs["input_ids"]
        # Masks and token types go on as they are at the prompt's last token, which is text too.
        longer = {
            name: torch.cat([value, *[value[:, -1:]] * len(given)], dim=1)
            for name, value in inputs.items()
            if isinstance(value, Tensor) and value.shape[:2] == prompt.shape and "pixel" not in name
        }
        longer["input_ids"] = torch.cat([prompt, prompt.new_tensor([given])], dim=1)
        kept = {"logits_to_keep": len(given) + 1} if self._limits_logits else {}
        logits = self.family.model(**inputs | longer, **kept, use_cache=False).logits
        return logits[0, -len(given) - 1 :].float().log_softmax(dim=-1)

    def _logits_in_float32(self, head: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        bias = None if head.bias is None else head.bias.float()
        return torch.nn.functional.linear(inputs[0].float(), self._output_weights, bias)

    @cached_property
    def _output_weights(self) -> Tensor:
        with torch.inference_mode(False):
            return self.family.model.get_output_embeddings().weight.detach().float()
