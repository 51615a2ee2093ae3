"""Evidence from the whole picture: how much better its embedding fits an incident than a calm scene."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualvad_ray.scan.decode import DecodedUnit
from dualvad_ray.scan.encoders import embed_all
from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.findings import Findings, Term
from dualvad_ray.store.outputs import Arrays
from dualvad_ray.video.stillness import changed_share

REACHES = (2, 1)  # Every fourth step is embedded first, then those halfway between, and then the rest.


class NewFrames(NamedTuple):
    """What the encoder is to see of one unit."""

    pixels: list[np.ndarray]
    # How far to either side of each lie the steps between which it looks like a stage on the way, or 0.
    reaches: np.ndarray


class Picture(Evidence):
    """Embeds each new frame with the image-text encoder, and compares it with sentences."""

    def extract(self, unit: DecodedUnit) -> NewFrames:
        return NewFrames(unit.pictures, _reaches(unit.thumbnails, unit.new))

    def measure(self, extracted: NewFrames, progress: Callable[[int], None]) -> Arrays:
        """Where the steps on either side of one look alike to the encoder, it gets their mean."""
        alike, tower, pixels = (
            self.settings.screen.interpolate_above,
            self.encoders.image_tower,
            extracted.pixels,
        )
        reaches = extracted.reaches * (alike is not None)
        first = embed_all(tower, [pixels[at] for at in np.flatnonzero(reaches == 0)], progress)
        vectors = np.empty((len(reaches), first.shape[1]), np.float32)
        vectors[reaches == 0] = first
        for reach in REACHES:
            between = np.flatnonzero(reaches == reach)
            before, after = vectors[between - reach], vectors[between + reach]
            vectors[between] = (before + after) / np.linalg.norm(before + after, axis=1, keepdims=True)
            if len(unlike := between[(before * after).sum(axis=1) <= (alike or 0)]):
                vectors[unlike] = embed_all(tower, [pixels[at] for at in unlike], progress)
        return {"vectors": vectors.astype(np.float16)}

    def match(self, arrays: Arrays) -> Arrays:
        return self.encoders.image_matcher.match(arrays["vectors"])._asdict()

    def terms(self, findings: Findings) -> dict[str, Term]:
        """The whole picture is one of each step's views, so it gets its points along with the regions."""
        return {}


def _reaches(grey: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A step that is further from both its neighbours than they are from each other shows a flash."""
    reaches = np.zeros(len(new), int)
    for reach in REACHES:
        earlier, steps, later = new[: -2 * reach], new[reach:-reach], new[2 * reach :]
        before, middle, after = grey[earlier], grey[steps], grey[later]
        nearer = np.minimum(changed_share(before, middle), changed_share(middle, after))
        is_halfway = (steps % (2 * reach) == reach) & (later - earlier == 2 * reach)
        reaches[reach:-reach][is_halfway & (nearer <= changed_share(before, after))] = reach
    return reaches
