"""Footage in which colours stand for incidents, and stand-ins for the two models that know what they mean."""

import re
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
from scipy.special import log_expit

from benchmarks.stand_in import score_with
from dualvad_ray.scan.evidence.regions import OTHER_VIEW_MARGIN, USUAL_MARGIN
from dualvad_ray.scan.weights import WEIGHTS
from dualvad_ray.store.tables import SCHEMAS
from dualvad_ray.video.synthetic import write_video

FPS = 4
COLOURS = {".": (90, 90, 90), "f": (190, 90, 90), "e": (135, 90, 90), "w": (90, 90, 184)}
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


def film(file, seconds, still=False):
    """Write a second for each letter: . is calm, f is fire, e is embers, w is water. A small bar moves."""

    def frames():
        for number in range(FPS * len(seconds)):
            pixels = np.full((54, 96, 3), COLOURS[seconds[number // FPS]], np.uint8)
            pixels[24:30, 0 if still else 12 * (number % 8) :][:, :12] = 250
            yield pixels

    return write_video(file, frames(), FPS, qp="0")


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


class UnitTower(ColourTower):
    """Its colours are as far apart as a real encoder's scenes, in a direction that no sentence has."""

    def embed(self, frames):
        vectors = super().embed(frames)
        return np.column_stack([vectors, 5 * vectors[:, :2]])


class WideWords(WordTower):
    def embed(self, sentences):
        return np.pad(super().embed(sentences), [(0, 0), (0, 2)])


class Site:
    """A folder of videos and its scan. `odds(label)` gives the log-odds of the model's YES."""

    def __init__(self, folder, configure):
        self.videos, self.out, self.configure = folder / "videos", folder / "run", configure
        self.odds, self.asked = lambda label: 0.0, []

    def describe(self, pixels):
        red, _, blue = np.median(pixels, axis=(1, 2)).max(axis=0)
        return f"It looks {'red' if red > blue else 'blue'}. A second sentence is not wanted."

    def add(self, name, seconds, still=False):
        return film(self.videos / name, seconds, still)

    def record(self, start, seconds, camera="gate"):
        """Add a camera's file, which starts so many seconds after noon."""
        return self.add(
            f"{camera}_{datetime(2026, 1, 5, 12) + timedelta(seconds=start):%Y%m%d_%H%M%S}.mp4", seconds
        )

    def settings(self, **overrides):
        return self.configure("scan", **LIST | {"allocation__clips_per_minute": 4} | overrides)

    def scan(self, executor=None, **overrides):
        self.asked, self.described, ColourTower.embedded, WordTower.embedded = [], [], 0, 0
        return score_with(self.prober, self.videos, self.out, self.settings(**overrides), executor)

    def prober(self, settings):
        site = self

        class Answering:
            def answer(self, video, numbers, question, tokens=None):
                site.described.append(numbers)
                return site.describe(list(video.read(numbers)))

            def probe(self, video, name, clips, questions, cache, progress):
                site.asked += clips
                odds = np.array(
                    [[site.odds(settings.screen.incidents[at].label) for at in c.incidents] for c in clips]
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

        return Answering()


def found(run):
    """Return each event's label and its bounds in whole seconds, highest first."""
    return [(event["label"], round(event["start"]), round(event["end"])) for event in run.events.to_pylist()]
