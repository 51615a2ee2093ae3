"""Evidence from the whole picture: how much better its embedding fits an incident than a calm scene."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from dualvad_ray.scan.decode import DecodedUnit
from dualvad_ray.scan.encoders import embed_all
from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.findings import Findings, Term
from dualvad_ray.scan.interpolation import embed_sparingly
from dualvad_ray.store.outputs import Arrays


class NewFrames(NamedTuple):
    """What the encoder is to see of one unit."""

    pixels: list[np.ndarray]
    steps: np.ndarray
    thumbnails: np.ndarray


class Picture(Evidence):
    """Embeds the new frames with the image-text encoder, and compares them with sentences."""

    def extract(self, unit: DecodedUnit) -> NewFrames:
        return NewFrames(unit.pictures, unit.new, unit.thumbnails[unit.new])

    def measure(self, extracted: NewFrames, progress: Callable[[int], None]) -> Arrays:
        (pixels, steps, thumbnails), alike = extracted, self.settings.screen.interpolate_above

        def embed(wanted: Iterable[int]) -> np.ndarray:
            return embed_all(self.encoders.image_tower, [pixels[at] for at in wanted], progress)

        if alike is None:
            vectors = embed(range(len(pixels)))
        else:
            vectors = embed_sparingly(embed, steps, thumbnails, alike)
        return {"vectors": vectors.astype(np.float16)}

    def match(self, arrays: Arrays) -> Arrays:
        return self.encoders.image_matcher.match(arrays["vectors"])._asdict()

    def terms(self, findings: Findings) -> dict[str, Term]:
        """The whole picture is one of each step's views, so it gets its points along with the regions."""
        return {}
