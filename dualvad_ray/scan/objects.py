"""Tell people and vehicles from each other and from all else that moves, by a region's embedding."""

import numpy as np

from dualvad_ray.config.rules import OBJECTS, PERSON, VEHICLE
from dualvad_ray.scan.matching import POINTS, SentenceEncoder

SENTENCES = {
    PERSON: ("a person", "a man walking", "a woman walking", "people", "a pedestrian"),
    VEHICLE: ("a car", "a vehicle", "a truck", "a bus", "a van", "cars driving on a road"),
}
NEITHER = ("an empty street", "an empty room", "trees", "a dog", "a wall", "rain")
FORMS = ("a photo of {}", "a blurry cctv picture of {}")
SLOPE, MIDDLE = 2.0, {PERSON: 0.0, VEHICLE: 0.0}


class ObjectMatcher:
    """Each object is weighed by itself, since a region may hold both."""

    def __init__(self, encoder: SentenceEncoder, scale: float) -> None:
        self.scale = scale
        self.groups = [
            np.mean([encoder.embed([form.format(each) for each in sentences]) for form in FORMS], axis=0)
            for sentences in (*(SENTENCES[name] for name in OBJECTS), NEITHER)
        ]

    def points(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (regions, objects) points."""
        vectors = vectors.astype(np.float32).reshape(-1, self.groups[0].shape[1])
        *own, neither = ((vectors @ group.T).max(axis=1) for group in self.groups)
        return 3 + SLOPE * self.scale * POINTS * (np.column_stack(own) - neither[:, None])
