"""A site whose footage shows incidents as colours, with stand-ins for its models."""

from datetime import datetime, timedelta

import av
import numpy as np

from benchmarks.harness.colours import COLOURS, FPS, LIST, ColourProber, ColourTower, WordTower, film
from benchmarks.harness.stand_in import score_with
from dualvad_ray.video.synthetic import write_video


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


def film_a_red_thing(file, left):
    """It sways in one place from the fifth second to the tenth."""

    def picture(number):
        pixels = np.full((180, 320, 3), COLOURS["."], np.uint8)
        if 4 * FPS <= number < 10 * FPS:
            pixels[60:130, left + 9 * (number % 3) :][:, :70] = COLOURS["f"]
        return pixels

    return write_video(file, map(picture, range(16 * FPS)), FPS, qp="0")


def watched(file):
    """Return a letter for each second of a clip, as `film` takes them. Browsers must be able to play it."""
    with av.open(file) as clip:
        context = clip.streams.video[0].codec_context
        assert (context.name, context.pix_fmt) == ("h264", "yuv420p")
        redness = [np.median(frame.to_ndarray(format="rgb24")[..., 0]) for frame in clip.decode(video=0)]
    return "".join("f" if red > 150 else "." for red in redness[FPS // 2 :: FPS])
