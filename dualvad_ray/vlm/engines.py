"""Choose what answers the questions: the engine, a model's own forward pass, or an endpoint."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from dualvad_ray.config import Settings
from dualvad_ray.models.chat import ChatModel, Follower, Frames
from dualvad_ray.models.engine import Engine
from dualvad_ray.models.families import Family
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.models.plain import PlainEngine
from dualvad_ray.models.prompts import Generated, QuestionSet


class AnyEngine(Protocol):
    """What all three can do. `Engine` describes the methods."""

    @property
    def batch_clips(self) -> int: ...

    def likelihoods(
        self, clips: Sequence[Frames | str], asked: QuestionSet | Sequence[QuestionSet], cache: FeatureCache
    ) -> Tensor: ...

    def generate(
        self,
        clip: Frames,
        system: str,
        question: str,
        cache: FeatureCache,
        max_tokens: int,
        follow: Follower | None = None,
    ) -> Generated: ...


def local_engine(family: ChatModel, settings: Settings) -> AnyEngine:
    return Engine(family, settings.model.batch_clips) if isinstance(family, Family) else PlainEngine(family)
