"""The interface between the engine and one family of models."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.video_utils import VideoMetadata

# The first number of a key is the latest frame that the features depend on.
Key = tuple[int, ...]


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


@dataclass(frozen=True)
class Layout:
    """A clip split into pieces that the vision tower encodes independently."""

    text: str  # replaces the video's placeholder in the prompt
    keys: list[Key]
    pieces: list[Any]  # for each key, the input to `Family.encode`
    kept: Tensor | None = None  # the visual tokens that reach the language model, if not all
    grid: Tensor | None = None


class Family(ABC):
    """A loaded model, with what is particular to its kind: its prompt format and how it encodes frames."""

    # The module between the frozen vision tower and the language model, if this family can be fine-tuned.
    projector: str | None = None
    max_pixels: int | None = None  # of a frame, for a family whose tokens grow with the resolution

    def __init__(self, model: Any, processor: Any) -> None:
        self.model, self.processor, self.tokenizer = model, processor, processor.tokenizer
        markers = sorted({*self.tokenizer.get_added_vocab(), processor.video_token}, key=len, reverse=True)
        self._markers = re.compile("|".join(re.escape(m) for m in markers if len(m.strip()) > 1))

    @property
    def language(self) -> Any:
        return self.model.model.language_model

    @property
    def visual_token(self) -> int:
        return int(self.model.config.image_token_id)

    @property
    def placeholder(self) -> str:
        """What the chat template writes for a video."""
        return str(self.processor.video_token)

    @abstractmethod
    def lay_out(self, clip: Frames) -> Layout: ...

    def in_words(self, description: str) -> Layout:
        """Lay out a clip that has a description and no frames."""
        return Layout(self._as_text(description), [], [])

    @abstractmethod
    def encode(self, pieces: Sequence[Any]) -> Sequence[Tensor]:
        """Return each piece's features as (levels, tokens, width).

        The first level is the input embedding. Any others are added after the first layers.
        """

    @abstractmethod
    def processor_inputs(self, clip: Frames, prompt: str) -> dict[str, Tensor]:
        """Return what the family's own processor makes of the clip. The engine is tested against that."""

    def use_int8(self) -> None:  # noqa: B027
        """Run the vision tower with 8-bit matrix products, if this family's can be."""

    def positions(self, tokens: Tensor, layout: Layout) -> Tensor:
        return torch.arange(len(tokens))

    def prompt(self, system: str, question: str) -> str:
        """Return the chat up to where the answer starts, with `placeholder` for the video."""
        return self._chat(system, question, None)

    def answer_tokens(self, answer: str, complete: bool = False) -> list[int]:
        """Tokenise an answer as it follows the prompt: SmolVLM's, for one, starts with a space."""
        prompt = self.prompt("-", "-")
        text = self._as_text(answer) if prompt[-1].isspace() else f" {self._as_text(answer)}"
        return self.tokenise(text) + ([self.end_of_turn] if complete else [])

    @property
    def end_of_turn(self) -> int:
        return self.tokenise(self._chat("-", "-", "@").rpartition("@")[2])[0]

    def tokenise(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _chat(self, system: str, question: str, answer: str | None) -> str:
        """Render a conversation about one video with the model's chat template."""

        def words(text: str) -> dict[str, str]:
            return {"type": "text", "text": self._as_text(text)}

        chat = [
            {"role": "system", "content": [words(system)]},
            {"role": "user", "content": [{"type": "video"}, words(question)]},
        ]
        if answer is not None:
            chat.append({"role": "assistant", "content": [words(answer)]})
        return str(
            self.processor.apply_chat_template(chat, add_generation_prompt=answer is None, tokenize=False)
        )

    def _as_text(self, text: str) -> str:
        """Break up anything that the tokenizer would read as a control token, with a zero-width space."""
        return self._markers.sub(lambda found: f"{found[0][0]}\u200b{found[0][1:]}", text)
