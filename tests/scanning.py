"""A site whose footage shows incidents as colours, with stand-ins for its models."""

from datetime import datetime, timedelta

import numpy as np

from benchmarks.colours import LIST, ColourProber, ColourTower, WordTower, film
from benchmarks.stand_in import score_with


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

    def settings(self, *configs, **overrides):
        return self.configure("scan", *configs, **LIST | {"allocation__clips_per_minute": 4} | overrides)

    def scan(self, executor=None, **overrides):
        self.asked, self.described, ColourTower.embedded, WordTower.embedded = [], [], 0, 0
        return score_with(self.prober, self.videos, self.out, self.settings(**overrides), executor)

    def prober(self, settings):
        site = self

        class Answering(ColourProber):
            def answer(self, video, numbers, question, tokens=None):
                site.described.append(numbers)
                return site.describe(list(video.read(numbers)))

            def probe(self, video, name, clips, *rest):
                site.asked += clips
                return super().probe(video, name, clips, *rest)

        return Answering(settings, lambda label: site.odds(label))


def found(run):
    """Return each event's label and its bounds in whole seconds, highest first."""
    return [(event["label"], round(event["start"]), round(event["end"])) for event in run.events.to_pylist()]
