"""Time `fast` on a generated still scene with sensor noise, and check that its few events are all probed."""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import speed  # isort: skip
import numpy as np

from dualvad_ray.video.synthetic import draw_car, street, write_video

FPS, SECONDS, NOISE = 30, 600, 4  # The noise is a standard deviation in grey levels.
EVENTS = [(95, 99), (290, 293), (471, 476)]  # seconds in which a car crosses


def frames():
    random, background = np.random.default_rng(0), street()
    noise = random.normal(0, NOISE, (2 * 240, 2 * 320, 1)).round().astype(np.int16)
    still = np.array(background.resize((320, 240)))
    for number in range(FPS * SECONDS):
        pixels = still
        for start, end in EVENTS:
            if start <= number / FPS < end:
                draw_car(
                    image := background.copy(),
                    -104 + 584 * (number / FPS - start) / (end - start),
                    320,
                    "#b32d2d",
                )
                pixels = np.array(image.resize((320, 240)))
        top, left = random.integers(240), random.integers(320)
        yield (pixels + noise[top : top + 240, left : left + 320]).clip(0, 255).astype(np.uint8)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        video = write_video(Path(folder, "still.mp4"), frames(), FPS)
        result, sampled = speed.measure(
            speed.parse([str(video), "--paper-clips=1", "--reference-clips=1", *sys.argv[1:]])
        )
    del result["seconds_per_video_second"]["paper"]  # One clip alone reuses no frame.
    shown = np.concatenate(sampled.clips["frame_indices"].to_pylist()) / FPS
    result["events_probed"] = (
        f"{sum(((start <= shown) & (shown < end)).any() for start, end in EVENTS)} of {len(EVENTS)}"
    )
    print(
        json.dumps({name: value for name, value in result.items() if not name.startswith("paper")}, indent=2)
    )
