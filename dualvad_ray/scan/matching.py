"""How well frames fit each kind of incident, from the embeddings of frames and of sentences."""

import contextlib
import io
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.errors import SettingsError, StoppedError
from dualvad_ray.models.identity import ENCODER_TYPES, model_revision
from dualvad_ray.scan.head import head_points
from dualvad_ray.storage import Location, cache_folder, short_hash

if TYPE_CHECKING:
    from dualvad_ray.models.encoder import TextTower

POINTS = 100  # Cosines are given in hundredths, which is near the scale of the encoder's own logits.
BEST_SENTENCES = 3  # A list of sentences fits a frame as well as this many of its best do on average.
# Along a direction in which calm sentences have this variance, a difference counts half.
SCENE_VARIANCE = 0.012
# The best of many incidents fits ordinary footage better than the best of a few. So that one alarm level
# serves any list, one that is e times shorter than the usual gets this many points.
HEAD_START, USUAL_INCIDENTS = 0.7, 17

AS_A_CAMERA_SHOWS_IT = "cctv footage: {}"
# A phrase that stands alone is matched in these three forms, which makes its wording matter less.
PHRASE_FORMS = ("{}", "a photo of {}", AS_A_CAMERA_SHOWS_IT)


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


def load_matcher(settings: Settings) -> Matcher:
    """Return the matcher for `screen.incidents`, `screen.calm` and `screen.head`."""
    screen = settings.screen
    lists = [
        *(i.sentences or [form.format(i.label) for form in PHRASE_FORMS] for i in screen.incidents),
        screen.calm,
        [AS_A_CAMERA_SHOWS_IT.format(sentence) for sentence in screen.calm],
    ]
    vectors = _embedded([sentence for sentences in lists for sentence in sentences], settings)
    *incidents, calm, restyled = (np.stack([vectors[sentence] for sentence in each]) for each in lists)
    if screen.head and len(screen.head) != calm.shape[1] + 1:
        raise SettingsError(f"screen.head was trained for another encoder than {screen.model}")
    return Matcher(incidents, calm, restyled, screen.head)


def embed_phrase(phrase: str, settings: Settings, load: Callable[[Settings], "TextTower"]) -> np.ndarray:
    """Return one vector of length 1 for a phrase to search for."""
    mean = np.mean(
        list(_embedded([form.format(phrase) for form in PHRASE_FORMS], settings, load).values()), axis=0
    )
    return mean / np.linalg.norm(mean)


def load_text_tower(settings: Settings) -> "TextTower":
    from dualvad_ray.models.encoder import TextTower

    return TextTower(settings.screen.model, settings.screen.revision, settings.model.device)


def _embedded(
    sentences: Sequence[str], settings: Settings, load: Callable[[Settings], "TextTower"] = load_text_tower
) -> dict[str, np.ndarray]:
    """The text tower is loaded only if some sentence is not in the cache."""
    screen = settings.screen
    folder = cache_folder() / "sentences" / model_revision(screen.model, screen.revision, ENCODER_TYPES)
    files = {sentence: Location.of(folder / f"{short_hash(sentence)}.npy") for sentence in sentences}
    vectors = {}
    for sentence, file in files.items():
        with contextlib.suppress(OSError, ValueError, EOFError):  # It is absent or damaged.
            vectors[sentence] = np.load(io.BytesIO(file.read()))
    if missing := [sentence for sentence in files if sentence not in vectors]:
        vectors |= zip(missing, load(settings).embed(missing), strict=True)
    for sentence in missing:
        np.save(buffer := io.BytesIO(), vectors[sentence])
        with contextlib.suppress(OSError, StoppedError):  # A home that cannot be written only costs time.
            files[sentence].write(buffer.getvalue())
    return vectors
