"""How well pictures and clips fit each kind of incident, from their embeddings and those of sentences."""

import contextlib
import io
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.config.schema import Incident, ScreenSettings
from dualvad_ray.errors import StoppedError
from dualvad_ray.models.identity import IMAGE_ENCODER, VIDEO_ENCODER, Role, model_revision
from dualvad_ray.storage import Location, cache_folder, short_hash
from dualvad_ray.video.clips import spread

log = logging.getLogger(__name__)

MANY_SENTENCES = 100  # From so many on, embedding them takes long enough to say so.
POINTS = 100  # Cosines are given in hundredths, which is near the scale of the encoders' own logits.
BEST_CALM_SHARE = 0.25  # The calm sentences fit a picture as well as this share of their best do on average.
# Along a direction in which calm sentences have this variance, a difference counts half.
SCENE_VARIANCE = 0.01

AS_A_CAMERA_SHOWS_IT = "cctv footage: {}"
# These change the look of a scene and not what happens in it. Each is applied to so many of the calm scenes.
LOOKS = (
    *(AS_A_CAMERA_SHOWS_IT, "a blurry low-resolution video of {}", "{}, at night in infrared"),
    *("a sharp photo of {}", "shocking news footage: {}", "{}, seen from far above", "a close-up of {}"),
)
SCENES_A_LOOK = 19
# A phrase that stands alone is matched in these three forms, which makes its wording matter less.
PHRASE_FORMS = ("{}", "a photo of {}", AS_A_CAMERA_SHOWS_IT)


class Matches(NamedTuple):
    """Each field has a row for each embedding and a column for each incident."""

    margin: np.ndarray  # by how much the incident fits better than calm scenes, in hundredths of a cosine
    sentence: np.ndarray  # the place of the incident's sentence that fits best


class Matcher:
    """Compares embeddings with the sentences for each incident, and with those for calm scenes.

    Much of a cosine is the kind of place and the look of the picture: any CCTV frame is somewhat like a
    robbery. The directions in which calm sentences differ from each other stand for just that, so they
    count less.
    """

    def __init__(self, incidents: Sequence[np.ndarray], calm: np.ndarray, restyled_calm: np.ndarray) -> None:
        """All three hold embeddings. `restyled_calm` has calm scenes in other looks."""
        self.incidents, self.calm = incidents, calm
        self.means = np.stack([sentences.mean(axis=0) for sentences in incidents])  # which give the margins
        scenes = np.concatenate([calm, restyled_calm])
        _, lengths, self._directions = np.linalg.svd(scenes - scenes.mean(axis=0), full_matrices=False)
        variances = lengths**2 / len(scenes)
        self._played_down = variances / (variances + SCENE_VARIANCE)
        self.scale, self.offsets = 1.0, np.zeros(len(incidents), np.float32)  # which suit SigLIP

    def match(self, vectors: np.ndarray) -> Matches:
        vectors = vectors.astype(np.float32).reshape(-1, self.calm.shape[1])
        without_scene = self._without_scene(vectors)
        fits = [without_scene @ sentences.T for sentences in self.incidents]
        best_calm = np.sort(without_scene @ self.calm.T)[:, -math.ceil(BEST_CALM_SHARE * len(self.calm)) :]
        margin = without_scene @ self.means.T - best_calm.mean(axis=1, keepdims=True)
        return Matches(
            self.scale * POINTS * margin + self.offsets,
            np.column_stack([fit.argmax(axis=1) for fit in fits]).astype(np.uint8),
        )

    def similarities(self, others: Sequence[np.ndarray]) -> np.ndarray:
        """Return the (incidents, others) cosines of how each set of sentences differs from the calm ones."""
        means = np.stack([each.mean(axis=0) for each in (*self.incidents, *others)]) - self.calm.mean(axis=0)
        products, count = self._without_scene(means) @ means.T, len(self.incidents)
        lengths = np.sqrt(products.diagonal().clip(min=1e-12))
        return (products / np.outer(lengths, lengths))[:count, count:]

    def _without_scene(self, vectors: np.ndarray) -> np.ndarray:
        return vectors - (vectors @ self._directions.T * self._played_down) @ self._directions


class SentenceEncoder:
    """Embeds sentences with one encoder. Its text tower is loaded once, if the cache lacks a sentence."""

    def __init__(self, name: str, revision: str | None, role: Role, settings: Settings) -> None:
        self.name, self.revision, self.role, self.device = name, revision, role, settings.model.device
        self._tower: Any = None

    def embed(self, sentences: Sequence[str]) -> np.ndarray:
        def embed_missing(missing: list[str]) -> np.ndarray:
            if len(missing) >= MANY_SENTENCES:
                log.info("Embedding the sentences for what is looked for, which is done once.")
            self._tower = self._tower or self._load()
            return self._tower.embed(missing)

        return self._cached("sentences", sentences, embed_missing)

    def embed_pictures(self, name: str, draw: Callable[[], list[np.ndarray]]) -> np.ndarray:
        """Return the image tower's embeddings of some pictures that never change, and so have a name."""

        def embed_missing(missing: list[str]) -> np.ndarray:
            from dualvad_ray.models.encoder import ImageTower

            return ImageTower.load(self.name, self.revision, self.device, "float32").embed(draw())[None]

        return self._cached("pictures", [name], embed_missing)[0]

    def logit_scale(self) -> float:
        def read(missing: list[str]) -> np.ndarray:
            from dualvad_ray.models.encoder import logit_scale

            return np.array([logit_scale(self.name, self.revision)])

        return float(self._cached("constants", ["logit scale"], read)[0])

    def embed_phrase(self, phrase: str) -> np.ndarray:
        """Return one vector of length 1 for a phrase to search for."""
        mean = self.embed([form.format(phrase) for form in PHRASE_FORMS]).mean(axis=0)
        return mean / np.linalg.norm(mean)

    def _cached(self, kind: str, keys: Sequence[str], embed: Callable[[list[str]], np.ndarray]) -> np.ndarray:
        folder = cache_folder() / kind / model_revision(self.name, self.revision, self.role)
        files, vectors = {key: Location.of(folder / f"{short_hash(key)}.npy") for key in keys}, {}
        for key, file in files.items():
            with contextlib.suppress(OSError, ValueError, EOFError):  # It is absent or damaged.
                vectors[key] = np.load(io.BytesIO(file.read()))
        if missing := [key for key in files if key not in vectors]:
            vectors |= zip(missing, embed(missing), strict=True)
        for key in missing:
            np.save(buffer := io.BytesIO(), vectors[key])
            with contextlib.suppress(OSError, StoppedError):  # A home that cannot be written only costs time.
                files[key].write(buffer.getvalue())
        return np.stack([vectors[key] for key in keys])

    def _load(self) -> Any:
        from dualvad_ray.models import encoder, video_encoder

        tower = video_encoder.VideoTextTower if self.role == VIDEO_ENCODER else encoder.TextTower
        return tower(self.name, self.revision, self.device)


def image_encoder(settings: Settings) -> SentenceEncoder:
    """Return what embeds sentences in the space of `screen.model`."""
    return SentenceEncoder(settings.screen.model, settings.screen.revision, IMAGE_ENCODER, settings)


def video_encoder(settings: Settings) -> SentenceEncoder:
    """Return what embeds sentences in the space of `screen.video_model`."""
    screen = settings.screen
    return SentenceEncoder(screen.video_model or "", screen.video_revision, VIDEO_ENCODER, settings)


def sentences_of(incident: Incident) -> Sequence[str]:
    return incident.sentences or [form.format(incident.label) for form in PHRASE_FORMS]


def load_matcher(encoder: SentenceEncoder, screen: ScreenSettings) -> Matcher:
    """Return one encoder's matcher for `screen.incidents` and `screen.calm`."""
    scenes = [screen.calm[at] for at in spread(SCENES_A_LOOK, len(screen.calm))]
    lists = [
        *map(sentences_of, screen.incidents),
        screen.calm,
        [look.format(scene) for look in LOOKS for scene in scenes],
    ]
    vectors = encoder.embed([sentence for sentences in lists for sentence in sentences])
    *incidents, calm, restyled = np.split(vectors, np.cumsum([len(each) for each in lists[:-1]]))
    return Matcher(incidents, calm, restyled)
