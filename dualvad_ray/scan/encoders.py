"""The screen's encoders and their matchers, which the kinds of evidence in one worker share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.scan.encoder_scale import put_on_siglips_scale
from dualvad_ray.scan.matching import image_encoder, load_matcher, video_encoder
from dualvad_ray.scan.objects import ObjectMatcher
from dualvad_ray.scan.resemblance import Resemblance


class Encoders:
    """Nothing is loaded until a stage asks for it. The video parts need `screen.video_model`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def load_towers(self) -> None:
        """Load what embeds pictures and clips."""
        from dualvad_ray.models.encoder import ImageTower, VisionTower
        from dualvad_ray.models.kernels import map_over_cores
        from dualvad_ray.models.video_encoder import VideoTower

        screen, where = self.settings.screen, (self.settings.model.device, self.settings.model.dtype)
        self.image_tower = ImageTower.load(screen.model, screen.revision, *where)
        towers: list[VisionTower] = [self.image_tower]
        if screen.video_model:
            self.video_tower = VideoTower.load(screen.video_model, screen.video_revision, *where)
            towers.append(self.video_tower)
        if screen.int8:
            list(map_over_cores(lambda tower: tower.use_int8(), towers))

    def load_matchers(self) -> None:
        """Embed the sentences for what is looked for."""
        screen, encoder = self.settings.screen, image_encoder(self.settings)
        self.image_matcher = load_matcher(encoder, screen)
        self.resemblance = Resemblance(screen.incidents, encoder, self.image_matcher)
        self.resemblance.lend_sentences(encoder, self.image_matcher)
        put_on_siglips_scale(encoder, self.image_matcher, self.resemblance)
        self.object_matcher = ObjectMatcher(encoder, self.image_matcher.scale)
        if screen.video_model:
            self.video_matcher = load_matcher(encoder := video_encoder(self.settings), screen)
            self.resemblance.lend_sentences(encoder, self.video_matcher)


def embed_all(
    tower: Any, inputs: Sequence[np.ndarray], progress: Callable[[int], None], steps: int = 0
) -> np.ndarray:
    """Embed some pictures or clips, and report so many steps in all on the way. None give no columns."""
    starts, vectors = range(0, len(inputs), tower.batch), []
    for start, passed in zip(starts, np.array_split(range(steps), max(len(starts), 1)), strict=False):
        vectors.append(tower.embed(inputs[start : start + tower.batch]))
        progress(len(passed))
    progress(0 if vectors else steps)
    return np.concatenate(vectors) if vectors else np.empty((0, 0), np.float32)
