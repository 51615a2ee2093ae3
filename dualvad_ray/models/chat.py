"""What all local vision-language models have in common: a chat template, a tokenizer and a processor."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate
from transformers.video_utils import VideoMetadata

from dualvad_ray.models.prompts import Generated


@dataclass(frozen=True)
class Frames:
    """One clip's input. Frames with the same number must hold the same pixels."""

    numbers: Sequence[int]
    pixels: Sequence[np.ndarray]  # RGB bytes, (height, width, 3)
    times: Sequence[float]  # seconds

    @property
    def metadata(self) -> VideoMetadata:
        """The times as processors take them: indices into a video of 1000 frames a second."""
        indices = [round(time * 1000) for time in self.times]
        return VideoMetadata(total_num_frames=indices[-1] + 1, fps=1000, frames_indices=indices)


Follower = Callable[[str], None]  # It is given an answer as far as that has got, and may raise to end it.


class ChatModel(ABC):
    """A loaded model, which words a chat about a clip and turns that into its inputs."""

    max_pixels: int | None = None  # of a frame, for a model whose tokens grow with the resolution

    def __init__(self, model: Any, processor: Any) -> None:
        self.model, self.processor, self.tokenizer = model, processor, processor.tokenizer
        own = (getattr(processor, f"{kind}_token", None) for kind in ("image", "video"))
        markers = {*self.tokenizer.get_added_vocab(), *map(str, filter(None, own))}
        longest_first = sorted(markers, key=len, reverse=True)
        self._markers = re.compile("|".join(re.escape(m) for m in longest_first if len(m.strip()) > 1))

    @property
    def language(self) -> Any:
        return self.model.get_decoder()

    @abstractmethod
    def processor_inputs(self, clip: Frames, prompt: str) -> dict[str, Tensor]:
        """Return what the model's own processor makes of the clip. The engine is tested against that."""

    def inputs(self, clip: Frames | str, system: str, question: str) -> dict[str, Tensor]:
        """Return the arguments of a forward pass about a clip, or about a description in its place."""
        if isinstance(clip, str):
            tokens = self.tokenise(self._chat(system, clip + question, None, shown=()))
            return {"input_ids": torch.tensor([tokens])}
        return self.processor_inputs(clip, self.prompt(system, question))

    def use_int8(self) -> None:  # noqa: B027
        """Run the vision tower with 8-bit matrix products, if this model's can be."""

    def prompt(self, system: str, question: str) -> str:
        """Return the chat up to where the answer starts, with a placeholder for the video."""
        return self._chat(system, question, None, shown=["video"])

    def answer_tokens(self, answer: str, complete: bool = False) -> list[int]:
        """Tokenise an answer as it follows the prompt: SmolVLM's, for one, starts with a space."""
        prompt = self._chat("-", "-", None, shown=())
        text = self._as_text(answer) if prompt[-1].isspace() else f" {self._as_text(answer)}"
        return self.tokenise(text) + ([self.end_of_turn] if complete else [])

    @property
    def end_of_turn(self) -> int:
        ending = self.tokenise(self._chat("-", "-", "@", shown=()).rpartition("@")[2])
        special = (token for token in ending if self.tokenizer.decode([token]).strip())
        return next(special, self.tokenizer.eos_token_id)

    def tokenise(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def decode(self, tokens: Sequence[int], max_tokens: int) -> Generated:
        text = str(self.tokenizer.decode(tokens, skip_special_tokens=True)).strip()
        return Generated(text, is_cut_off=len(tokens) >= max_tokens)

    def _chat(self, system: str | None, question: str, answer: str | None, shown: Sequence[str]) -> str:
        """Render a conversation with the model's chat template. `shown` lists its videos or images."""

        def words(text: str) -> dict[str, str]:
            return {"type": "text", "text": self._as_text(text)}

        chat = [{"role": "user", "content": [*({"type": kind} for kind in shown), words(question)]}]
        if system is not None:
            chat.insert(0, {"role": "system", "content": [words(system)]})
        if answer is not None:
            chat.append({"role": "assistant", "content": [words(answer)]})
        return str(
            self.processor.apply_chat_template(chat, add_generation_prompt=answer is None, tokenize=False)
        )

    def _as_text(self, text: str) -> str:
        """Break up anything that the tokenizer would read as a control token, with a zero-width space."""
        return self._markers.sub(lambda found: f"{found[0][0]}\u200b{found[0][1:]}", text)

    def _video(self, clip: Frames) -> Tensor:
        """Stack the frames at the first one's size, or at as much of that as `max_pixels` allows."""
        height, width = clip.pixels[0].shape[:2]
        scale = min(math.sqrt((self.max_pixels or math.inf) / (height * width)), 1)
        size = max(int(height * scale), 1), max(int(width * scale), 1)
        shrinking: dict[str, Any] = {"mode": "bicubic", "antialias": True} if scale < 1 else {}
        frames = (torch.from_numpy(frame).permute(2, 0, 1)[None] for frame in clip.pixels)
        return torch.cat(
            [frame if frame.shape[2:] == size else interpolate(frame, size, **shrinking) for frame in frames]
        )
