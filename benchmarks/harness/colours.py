"""Footage in which colours stand for incidents, and stand-ins for the encoders that know what they mean."""

import re

import numpy as np
import pyarrow as pa
from scipy.special import log_expit

from dualvad_ray.scan.evidence.regions import OTHER_VIEW_MARGIN, USUAL_MARGIN
from dualvad_ray.scan.weights import WEIGHTS
from dualvad_ray.store.tables import SCHEMAS
from dualvad_ray.video.synthetic import write_video

FPS = 4
COLOURS = {
    ".": (90, 90, 90),
    "f": (190, 90, 90),
    "e": (135, 90, 90),
    "w": (90, 90, 184),
    "x": (16, 16, 16),
    "b": (200, 90, 184),
}
RED_WORDS, BLUE_WORDS = ("on fire", "flames", "burning", "red"), ("flood", "blue")
LIST = {
    "screen__incidents": [
        {"label": "fire", "sentences": ["flames", "a burning car"], "question": "Fire?"},
        {"label": "flood", "sentences": ["a flood"], "question": "Flood?"},
        "a fight",
        "a theft",
    ],
    "screen__calm": ["a calm street", "a calm room"],
    "screen__video_model": None,
}


def score_plainly(monkeypatch):
    """Make a view's points its margin plus the picture's motion, whatever has been fitted."""
    plain = {"base": USUAL_MARGIN + OTHER_VIEW_MARGIN, "region": 1, "motion": 1}
    for name in WEIGHTS:
        monkeypatch.setitem(WEIGHTS, name, plain.get(name, 0))
    monkeypatch.setattr("dualvad_ray.scan.evidence.regions.PASSED_SHARE", 0)
    monkeypatch.setattr("dualvad_ray.scan.evidence.prior.HEAD_START", 0)
    monkeypatch.setattr("dualvad_ray.scan.resemblance.BORROWED_SHARES", (0, 0))
    monkeypatch.setattr("dualvad_ray.scan.encoders.put_on_siglips_scale", lambda *arguments: None)


def picture(letter, number):
    """Draw a frame, in which a small bar moves.

    . is calm, f is fire, e is embers, w is water, b is both fire and water, and x is a covered lens.
    """
    pixels = np.full((54, 96, 3), COLOURS[letter], np.uint8)
    if letter != "x":
        pixels[24:30, 12 * (number % 8) :][:, :12] = 250
    return pixels


def film(file, seconds, still=False, **options):
    """Write a second for each letter."""
    frames = (picture(seconds[n // FPS], 0 if still else n) for n in range(FPS * len(seconds)))
    return write_video(file, frames, FPS, qp="0", **options)


class ColourTower:
    """Takes the place of `ImageTower`. Red is 7 points more like an incident than like calm, and blue 6."""

    side, batch, embedded = 48, 4, 0

    @classmethod
    def load(cls, *arguments):
        return cls()

    def use_int8(self):
        pass

    def embed(self, frames):
        ColourTower.embedded += len(frames)
        red, green, blue = np.median(frames, axis=(1, 2)).T
        return np.column_stack([(red - green) / 1000, (blue - green) / 1000, 0.03 + 0 * red, -0.01 + 0 * red])


class WordTower:
    """Takes the place of `TextTower`."""

    embedded = 0

    def __init__(self, *arguments):
        pass

    def embed(self, sentences):
        WordTower.embedded += len(sentences)
        kinds = (RED_WORDS, BLUE_WORDS, ("calm",), ("",))
        places = [
            next(at for at, words in enumerate(kinds) if any(re.search(rf"\b{word}", each) for word in words))
            for each in sentences
        ]
        return np.eye(4, dtype=np.float32)[places]


class ColourProber:
    """Takes the place of `ClipProber`. `odds(label)` gives the log-odds of its YES."""

    def __init__(self, settings, odds):
        self.settings, self.odds = settings, odds

    def probe(self, video, name, clips, questions, cache, progress):
        odds = np.array(
            [[self.odds(self.settings.screen.incidents[at].label) for at in c.incidents] for c in clips]
        )
        # Each answer has two spellings, of which the first takes all of its probability.
        never = np.full(odds.shape, -50.0)
        logprobs = np.stack([log_expit(odds), never, log_expit(-odds), never], axis=2)
        columns = {
            "video": [name] * len(clips),
            "frame": [clip.centre for clip in clips],
            "frame_indices": [clip.frames for clip in clips],
        }
        answers = questions.columns(logprobs.reshape(len(clips), -1), clips)
        return pa.table(columns | answers, SCHEMAS["clips"])
