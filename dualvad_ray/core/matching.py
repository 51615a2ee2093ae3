"""How well frames fit each kind of incident, from the embeddings of frames and of sentences."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualvad_ray.core.head import head_points

POINTS = 100  # Cosines are given in hundredths, which is near the scale of the encoder's own logits.
BEST_SENTENCES = 3  # A list of sentences fits a frame as well as this many of its best do on average.
# Along a direction in which calm sentences have this variance, a difference counts half.
SCENE_VARIANCE = 0.012
# The best of many incidents fits ordinary footage better than the best of a few. So that one alarm level
# serves any list, one that is e times shorter than the usual gets this many points.
HEAD_START, USUAL_INCIDENTS = 0.7, 17


class Matches(NamedTuple):
    """Each field has a row for each frame and a column for each incident."""

    # The points by which the incident fits better than calm scenes, with the kind of scene played down.
    margin: np.ndarray
    likeness: np.ndarray  # the same with most of the scene left in, which helps to say what is happening
    sentence: np.ndarray  # the place of the incident's sentence that fits best


class Matcher:
    """Compares frames with the sentences for each incident, and with those for calm scenes.

    Much of a cosine is the kind of place and the look of the picture: any CCTV frame is somewhat like a
    robbery. The directions in which calm sentences differ from each other stand for just that.
    """

    def __init__(
        self,
        incidents: Sequence[np.ndarray],
        calm: np.ndarray,
        restyled_calm: np.ndarray,
        head: Sequence[float] = (),
    ) -> None:
        """The first three hold embeddings. `restyled_calm` has the calm scenes as a camera would show them.

        `head` has the weights and then the bias of a trained correction to the margins.
        """
        self.incidents, self.calm, self.head = incidents, calm, np.array(head, np.float32)
        scenes = np.concatenate([calm, restyled_calm])
        _, lengths, self._directions = np.linalg.svd(scenes - scenes.mean(axis=0), full_matrices=False)
        variances = lengths**2 / len(scenes)
        self._played_down = variances / (variances + SCENE_VARIANCE)

    def match(self, frames: np.ndarray) -> Matches:
        frames = frames.astype(np.float32)
        without_scene = frames - (frames @ self._directions.T * self._played_down) @ self._directions
        best = np.column_stack([(frames @ sentences.T).argmax(axis=1) for sentences in self.incidents])
        plain, played_down = self._over_calm(frames), self._over_calm(without_scene)
        head_start = HEAD_START * math.log(USUAL_INCIDENTS / len(self.incidents))
        learnt = head_points(self.head, frames)[:, None] if len(self.head) else 0
        return Matches(
            played_down + head_start + learnt, (2 * plain + played_down) / 3, best.astype(np.uint8)
        )

    def _over_calm(self, frames: np.ndarray) -> np.ndarray:
        fits = np.column_stack([_fit(frames, sentences) for sentences in self.incidents])
        return POINTS * (fits - _fit(frames, self.calm)[:, None])


def _fit(frames: np.ndarray, sentences: np.ndarray) -> np.ndarray:
    return np.sort(frames @ sentences.T, axis=1)[:, -BEST_SENTENCES:].mean(axis=1)
