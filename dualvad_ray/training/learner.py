"""The model in training: an example in, the loss on its answer tokens out."""

import io
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dualvad_ray.cameras.reading import open_video
from dualvad_ray.config import Settings
from dualvad_ray.models.adapter import add_lora
from dualvad_ray.models.chat import ChatModel, Frames
from dualvad_ray.models.decoder import run_layers
from dualvad_ray.models.engine import Engine
from dualvad_ray.models.families import Family
from dualvad_ray.models.plain import PlainEngine
from dualvad_ray.models.prompts import QuestionSet
from dualvad_ray.storage import Location
from dualvad_ray.training.examples import Example
from dualvad_ray.training.folder import TrainingFolder


class Learner(torch.nn.Module, ABC):
    """A model with LoRA weights, which gives the loss of an example."""

    def __init__(self, family: ChatModel, settings: Settings) -> None:
        super().__init__()
        torch.manual_seed(settings.train.seed)
        self.adapted = add_lora(family, settings.train.lora_rank, settings.train.lora_alpha)
        self.family, self.settings = family, settings

    def forward(self, example: Example, frames: list[Any]) -> Tensor:
        """Return the negative log-likelihood of the answers' tokens: their mean, or their sum."""
        # The probe reads only an answer's first word, so ordinal examples leave the end of the turn out.
        asked = QuestionSet(
            example.system, example.questions, example.answers, complete=example.kind != "ordinal"
        )
        spellings = self.answer_logprobs(example, frames, asked).split([len(a) for a in asked.answers])
        total = -torch.stack([logprobs.logsumexp(0) for logprobs in spellings]).sum()
        tokens = sum(len(self.family.answer_tokens(answers[0], asked.complete)) for answers in asked.answers)
        return total / (tokens if self.settings.train.loss == "mean" else 1)

    @abstractmethod
    def frame_source(
        self, folder: TrainingFolder, shown: Iterable[Example]
    ) -> Callable[[Example], list[Any]]:
        """Return what gives an example's frames, in the form that this learner takes."""

    @abstractmethod
    def answer_logprobs(self, example: Example, frames: list[Any], asked: QuestionSet) -> Tensor: ...


class EngineLearner(Learner):
    """A learner on the probe's own decoder, so all questions about the same frames take one pass."""

    family: Family

    def __init__(self, family: Family, settings: Settings) -> None:
        super().__init__(family, settings)
        self.engine = Engine(family)

    def frame_source(self, folder: TrainingFolder, shown: Iterable[Example]) -> "TowerOutputs":
        return TowerOutputs(self.family, folder, self.settings, shown)

    def answer_logprobs(self, example: Example, frames: list[Tensor], asked: QuestionSet) -> Tensor:
        family, engine = self.family, self.engine
        layout = family.lay_out(Frames(example.frames, [], example.times))
        tree = engine.tree(layout.text, asked)
        features = projector_of(family)(torch.cat(frames)).split(1)
        row = engine.row(tree, layout, features, reuse_opening=False)
        hidden = run_layers(family.language, [row], checkpointing=self.settings.train.gradient_checkpointing)
        return engine.answer_logprobs(tree, engine.logprobs(hidden))


class PlainLearner(Learner):
    """A learner that runs the model's own forward pass, once for each question."""

    def __init__(self, family: ChatModel, settings: Settings) -> None:
        if settings.train.gradient_checkpointing and family.language.supports_gradient_checkpointing:
            family.language.activation_checkpointing_enable()
            family.language.train()  # transformers checkpoints only in this mode.
        super().__init__(family, settings)
        self.engine = PlainEngine(family)

    def frame_source(
        self, folder: TrainingFolder, shown: Iterable[Example]
    ) -> Callable[[Example], list[Any]]:
        return lambda example: read_frames(folder, self.settings, example.uri, example.frames)

    def answer_logprobs(self, example: Example, frames: list[np.ndarray], asked: QuestionSet) -> Tensor:
        return self.engine.answer_logprobs(Frames(example.frames, frames, example.times), asked)


def learner_for(family: ChatModel, settings: Settings) -> Learner:
    if isinstance(family, Family) and family.projector:
        return EngineLearner(family, settings)
    return PlainLearner(family, settings)


def read_frames(
    folder: TrainingFolder, settings: Settings, uri: str, frames: Sequence[int]
) -> list[np.ndarray]:
    return list(open_video(Location.of(uri), settings, index=folder.index(uri)).read(frames))


def projector_of(family: Family) -> torch.nn.Module:
    return family.model.model.get_submodule(family.projector)


class TowerOutputs:
    """What the frozen vision tower makes of a frame. It is stored if the frame is shown again."""

    def __init__(
        self, family: Family, folder: TrainingFolder, settings: Settings, shown: Iterable[Example]
    ) -> None:
        self.family, self.folder, self.settings = family, folder, settings
        self.uses = Counter((example.uri, frame) for example in shown for frame in example.frames)

    def __call__(self, example: Example) -> list[Tensor]:
        files = {frame: self.folder.cached(example.uri, f"{frame}.pt") for frame in example.frames}
        device = self.family.model.device
        found = {
            n: torch.load(io.BytesIO(f.read()), device, weights_only=True)
            for n, f in files.items()
            if f.exists()
        }
        if missing := [frame for frame in files if frame not in found]:
            pixels = read_frames(self.folder, self.settings, example.uri, missing)
            for frame, output in zip(missing, self._encode(pixels), strict=True):
                found[frame] = output
                if self.uses[example.uri, frame] > 1:
                    torch.save(output.to("cpu", copy=True), buffer := io.BytesIO())
                    files[frame].write(buffer.getvalue())
        return [found[frame] for frame in example.frames]

    @torch.no_grad()
    def _encode(self, pixels: list[np.ndarray]) -> list[Tensor]:
        """Take what enters the projector, which is the first part that learns."""
        entering: list[Tensor] = []
        with projector_of(self.family).register_forward_pre_hook(
            lambda _, inputs: entering.append(inputs[0])
        ):
            for frame in pixels:  # One at a time, so that a result never depends on what else was missing.
                self.family.encode([frame])
        return entering
