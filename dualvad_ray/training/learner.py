"""The model in training: an example in, the loss on its answer tokens out."""

import io
from collections import Counter
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from dualvad_ray.cameras.reading import open_video
from dualvad_ray.config import Settings
from dualvad_ray.models.adapter import add_lora
from dualvad_ray.models.decoder import run_layers
from dualvad_ray.models.engine import Engine
from dualvad_ray.models.families import Family, Frames
from dualvad_ray.models.prompts import QuestionSet
from dualvad_ray.storage import Location
from dualvad_ray.training.examples import Example
from dualvad_ray.training.folder import TrainingFolder


class Learner(torch.nn.Module):
    """It uses the probe's own decoder, so all questions about the same frames take one pass."""

    def __init__(self, family: Family, settings: Settings) -> None:
        super().__init__()
        torch.manual_seed(settings.train.seed)
        self.adapted = add_lora(family, settings.train.lora_rank, settings.train.lora_alpha)
        self.family, self.engine = family, Engine(family)
        self.checkpointing = settings.train.gradient_checkpointing
        self.averages = settings.train.loss == "mean"

    def forward(self, example: Example, tower_outputs: list[Tensor]) -> Tensor:
        """Return the negative log-likelihood of the answers' tokens: their mean, or their sum."""
        family, engine = self.family, self.engine
        # The probe reads only an answer's first word, so ordinal examples leave the end of the turn out.
        asked = QuestionSet(
            example.system, example.questions, example.answers, complete=example.kind != "ordinal"
        )
        layout = family.lay_out(Frames(example.frames, [], example.times))
        tree = engine.tree(layout.text, asked)
        features = projector_of(family)(torch.cat(tower_outputs)).split(1)
        row = engine.row(tree, layout, features, reuse_opening=False)
        hidden = run_layers(family.language, [row], checkpointing=self.checkpointing)
        spellings = engine.answer_logprobs(tree, engine.logprobs(hidden)).split(
            [len(a) for a in asked.answers]
        )
        tokens = sum(len(family.answer_tokens(answers[0], asked.complete)) for answers in asked.answers)
        return -torch.stack([logprobs.logsumexp(0) for logprobs in spellings]).sum() / (
            tokens if self.averages else 1
        )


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
            video = open_video(Location.of(example.uri), self.settings, index=self.folder.index(example.uri))
            for frame, output in zip(missing, self._encode(list(video.read(missing))), strict=True):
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
