"""Evidence from the whole picture: how much better its embedding fits an incident than a calm scene."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualvad_ray.scan.decode import DecodedUnit
from dualvad_ray.scan.encoders import embed_all
from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.findings import Findings, Spot, Term
from dualvad_ray.scan.weights import WEIGHTS
from dualvad_ray.store.outputs import Arrays
from dualvad_ray.video.stillness import changed_share

USUAL_MARGIN = 2.0  # that of an ordinary picture, for the incident that fits it best


class NewFrames(NamedTuple):
    """What the encoder is to see of one unit."""

    pixels: list[np.ndarray]
    # Whether each is one of every second step, and looks like a stage on the way between its neighbours.
    is_between: np.ndarray


class Picture(Evidence):
    """Embeds each new frame with the image-text encoder, and compares it with sentences."""

    def extract(self, unit: DecodedUnit) -> NewFrames:
        return NewFrames(unit.pictures, _is_between(unit.thumbnails, unit.new))

    def measure(self, extracted: NewFrames, progress: Callable[[int], None]) -> Arrays:
        """Where the steps on either side of one look alike to the encoder, it gets their mean."""
        alike = self.settings.screen.interpolate_above
        waits = extracted.is_between & (alike is not None)
        tower, pixels = self.encoders.image_tower, extracted.pixels
        first = embed_all(tower, [pixels[at] for at in np.flatnonzero(~waits)], progress)
        vectors = np.empty((len(waits), first.shape[1]), np.float32)
        vectors[~waits], between = first, np.flatnonzero(waits)
        before, after = vectors[between - 1], vectors[between + 1]
        vectors[between] = (before + after) / np.linalg.norm(before + after, axis=1, keepdims=True)
        if len(unlike := between[(before * after).sum(axis=1) <= (alike or 0)]):
            vectors[unlike] = embed_all(tower, [pixels[at] for at in unlike], progress)
        return {"vectors": vectors.astype(np.float16)}

    def match(self, arrays: Arrays) -> Arrays:
        return self.encoders.image_matcher.match(arrays["vectors"])._asdict()

    def terms(self, findings: Findings) -> dict[str, Term]:
        def explain(spot: Spot, points: float) -> str:
            return f"The whole picture is {'like' if points > 0 else 'unlike'} {findings.label_of(spot)}"

        return {
            "picture": Term(
                WEIGHTS["picture"] * (findings.at_steps("margin")[:, None] - USUAL_MARGIN), explain
            )
        }


def _is_between(grey: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A step that is further from both its neighbours than they are from each other shows a flash."""
    before, middle, after = grey[new[:-2]], grey[new[1:-1]], grey[new[2:]]
    is_on_the_way = np.minimum(changed_share(before, middle), changed_share(middle, after)) <= changed_share(
        before, after
    )
    is_between = np.zeros(len(new), bool)
    is_between[1:-1] = (new[1:-1] % 2 == 1) & (new[2:] - new[:-2] == 2) & is_on_the_way
    return is_between
