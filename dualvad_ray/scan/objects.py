"""Tell people and vehicles from each other and from all else that moves, by a region's embedding."""

from typing import NamedTuple

import numpy as np

from dualvad_ray.config.rules import OBJECTS, PERSON, VEHICLE
from dualvad_ray.scan.findings import MIDDLE_POINTS, POINTS_A_LOGIT
from dualvad_ray.scan.flow import USUAL_IRREGULARITY
from dualvad_ray.scan.matching import POINTS, SentenceEncoder

SENTENCES = {
    PERSON: (
        *("a person", "a man walking", "a woman walking", "people", "a pedestrian"),
        *("a person seen from behind", "a person seen from above", "a person riding a bicycle"),
    ),
    VEHICLE: (
        *("a car", "a vehicle", "a truck", "a bus", "a van"),
        *("cars driving on a road", "a car seen from above", "a car's headlights"),
    ),
}
NEITHER = (
    *("an empty street", "an empty room", "an empty road", "a pavement", "a wall", "a door", "a fence"),
    *("furniture", "trees", "grass", "rain", "shadows", "fire and smoke", "a dog", "a cat", "a bird"),
)
FORMS = ("a photo of {}", "a blurry cctv picture of {}")


class Weights(NamedTuple):
    """What a region's measurements add to the log-odds that one object moves in it."""

    person: float  # for each unit of the margin of the sentences about people
    vehicle: float
    irregularity: float  # A person beside a parked car looks like a vehicle, but does not move like one.
    constant: float


# They come from a logistic regression on the cameras that `benchmarks/objects.py` does not set aside. The
# constants are 0.2 higher, so that even odds reach the default alarm level.
OBJECT_WEIGHTS = {PERSON: Weights(1.31, -0.29, 0, -1.53), VEHICLE: Weights(-0.07, 0.77, -0.77, -1.4)}


class ObjectMatcher:
    """Compares embeddings with the sentences about each object, and with those about neither."""

    def __init__(self, encoder: SentenceEncoder, scale: float) -> None:
        """`scale` brings the encoder's cosines to SigLIP's scale."""

        def mean_of(sentences: tuple[str, ...]) -> np.ndarray:
            return encoder.embed([form.format(each) for each in sentences for form in FORMS]).mean(axis=0)

        self._directions = (
            scale * POINTS * (np.stack([mean_of(SENTENCES[name]) for name in OBJECTS]) - mean_of(NEITHER))
        )

    def margins(self, vectors: np.ndarray) -> np.ndarray:
        """Return by how much each region fits each object better than it fits neither."""
        return vectors.astype(np.float32).reshape(-1, self._directions.shape[1]) @ self._directions.T


def object_points(margins: np.ndarray, irregularity: np.ndarray) -> np.ndarray:
    """Return the (regions, objects) points. Each object has its own, since a region may hold both."""
    measured = np.column_stack(
        [margins, np.nan_to_num(irregularity - USUAL_IRREGULARITY), np.ones(len(margins))]
    )
    return MIDDLE_POINTS + POINTS_A_LOGIT * measured @ np.array([OBJECT_WEIGHTS[name] for name in OBJECTS]).T
