"""The interface between the engine and one family of models."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dualvad_ray.models.chat import ChatModel, Frames

# The first number of a key is the latest frame that the features depend on.
Key = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """A clip split into pieces that the vision tower encodes independently."""

    text: str  # replaces the video's placeholder in the prompt
    keys: list[Key]
    pieces: list[Any]  # for each key, the input to `Family.encode`
    kept: Tensor | None = None  # the visual tokens that reach the language model, if not all
    grid: Tensor | None = None


class Family(ChatModel):
    """A model of a kind that the engine knows: how its frames are encoded, and how they enter the prompt."""

    # The module between the frozen vision tower and the language model, if the engine can train this family.
    projector: str | None = None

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

    def positions(self, tokens: Tensor, layout: Layout) -> Tensor:
        return torch.arange(len(tokens))
