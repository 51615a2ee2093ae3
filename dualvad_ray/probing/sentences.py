"""Embed what the screen looks for. A sentence is embedded once on a machine, and then read from its cache."""

import contextlib
import io
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.core.matching import Matcher
from dualvad_ray.errors import SettingsError, StoppedError
from dualvad_ray.io.content import short_hash
from dualvad_ray.io.storage import Location, cache_folder
from dualvad_ray.models.identity import ENCODER_TYPES, model_revision

if TYPE_CHECKING:
    from dualvad_ray.models.encoder import TextTower

AS_A_CAMERA_SHOWS_IT = "cctv footage: {}"
# A phrase that stands alone is matched in these three forms, which makes its wording matter less.
PHRASE_FORMS = ("{}", "a photo of {}", AS_A_CAMERA_SHOWS_IT)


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
