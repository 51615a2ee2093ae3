"""Evidence from the whole picture: how much better its embedding fits an incident than a calm scene."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualvad_ray.scan.decode import DecodedUnit, changed_share
from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.findings import Findings, Term
from dualvad_ray.scan.matching import load_matcher
from dualvad_ray.store.outputs import Arrays

BATCHES_A_REPORT = 2  # Progress is reported after this many, and a GPU is waited for only then.


class NewFrames(NamedTuple):
    """What the encoder is to see of one unit."""

    pixels: list[np.ndarray]
    # Whether each is one of every second step, and looks like a stage on the way between its neighbours.
    is_between: np.ndarray
    steps: int  # in the whole unit


class Picture(Evidence):
    """Embeds each new frame with the image-text encoder, and compares it with sentences."""

    def extract(self, unit: DecodedUnit) -> NewFrames:
        return NewFrames(unit.pictures, _is_between(unit.thumbnails, unit.new), len(unit.frames))

    def load_model(self) -> None:
        from dualvad_ray.models.encoder import ImageTower

        screen, model = self.settings.screen, self.settings.model
        self.tower = ImageTower.load(screen.model, screen.revision, model.device, model.dtype)
        if screen.int8:
            self.tower.use_int8()

    def measure(self, extracted: NewFrames, progress: Callable[[int], None]) -> Arrays:
        """Where the steps on either side of one look alike to the encoder, it gets their mean."""
        alike = self.settings.screen.interpolate_above
        waits = extracted.is_between & (alike is not None)
        first = self._embed(extracted.pixels, np.flatnonzero(~waits), extracted.steps, progress)
        vectors = np.empty((len(waits), first.shape[1]), np.float32)
        vectors[~waits], between = first, np.flatnonzero(waits)
        before, after = vectors[between - 1], vectors[between + 1]
        vectors[between] = (before + after) / np.linalg.norm(before + after, axis=1, keepdims=True)
        if len(unlike := between[(before * after).sum(axis=1) <= (alike or 0)]):
            vectors[unlike] = self._embed(extracted.pixels, unlike, 0, progress)
        return {"vectors": vectors.astype(np.float16)}

    def load_prompts(self) -> None:
        self.matcher = load_matcher(self.settings)

    def match(self, arrays: Arrays) -> Arrays:
        others = {name: values for name, values in arrays.items() if name != "vectors"}
        return others | self.matcher.match(arrays["vectors"])._asdict()

    def terms(self, findings: Findings) -> dict[str, Term]:
        points = findings.at_steps("margin").max(axis=1)

        def explain(step: int, number: int) -> str:
            incident = self.settings.screen.incidents[number]
            best = findings.screening["sentence"][findings.shown[step], number]
            sentence = incident.sentences[best] if incident.sentences else incident.label
            fit = "is like" if points[step] > 0 else "looks more like a calm scene than like"
            return f"The picture {fit} “{sentence}” ({points[step]:+.1f})."

        return {"picture": Term(points, explain)}

    def _embed(
        self, pixels: list[np.ndarray], places: np.ndarray, steps: int, progress: Callable[[int], None]
    ) -> np.ndarray:
        """Embed some of the pictures, and report so many steps in all on the way."""
        size, vectors = BATCHES_A_REPORT * self.tower.batch, []
        starts = range(0, len(places), size)
        for start, passed in zip(starts, np.array_split(range(steps), len(starts)), strict=True):
            vectors.append(self.tower.embed([pixels[at] for at in places[start : start + size]]))
            progress(len(passed))
        return np.concatenate(vectors)


def _is_between(grey: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A step that is further from both its neighbours than they are from each other shows a flash."""
    before, middle, after = grey[new[:-2]], grey[new[1:-1]], grey[new[2:]]
    is_on_the_way = np.minimum(changed_share(before, middle), changed_share(middle, after)) <= changed_share(
        before, after
    )
    is_between = np.zeros(len(new), bool)
    is_between[1:-1] = (new[1:-1] % 2 == 1) & (new[2:] - new[:-2] == 2) & is_on_the_way
    return is_between
