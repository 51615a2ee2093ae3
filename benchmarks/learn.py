"""Show that fine-tuning improves the probe, by running the real commands on synthetic videos.

The event is a lorry parked on the pavement, which the base model has no reason to think severe.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
from PIL import ImageDraw

from benchmarks.processes import PROGRAM
from dualvad_ray.io.synthetic import draw_car, street, write_video

FPS, STRIDE, STEPS = 8, 16, 4
VIDEOS = {"train": 8, "test": 6}
COLOURS = ("#e8e8e8", "#2d5fb3", "#2f8f55", "#b32d2d", "#d9a521", "#222222")
# One frame a clip and no smoothing keep this to minutes on two cores.
CONFIG = """
clips: {frames: 1, window: 2}
timeline: {sigma: 0}
qa: {benchmarks: image, types: anomaly_detection, validation_share: 0}
train: {image_weight: 0, video_weight: 0, ordinal_weight: 1, ordinal_clips: 4, epochs: 3, learning_rate: 4e-4}
"""


def frames(random, event):
    cars = [
        (random.uniform(0, 584), random.choice([-1, 1]) * random.uniform(5, 12), y, random.choice(COLOURS))
        for y in (262, 320)
    ]
    x, length, background = random.uniform(0, 130), random.uniform(220, 280), street()
    paint = str(random.choice(["#f2f2f2", "#f0c419", "#e8742c"]))
    for number in range(STEPS * STRIDE):
        image = background.copy()
        if number in event:
            draw = ImageDraw.Draw(image)
            draw.rectangle((x, 70, x + length, 205), paint, "#333333", 3)
            draw.rounded_rectangle((x + length, 120, x + length + 65, 205), 12, "#28457a")
            for wheel in (x + 20, x + 65, x + length + 10):
                draw.ellipse((wheel, 188, wheel + 38, 226), "#151515")
        for start, speed, lane, colour in cars:
            draw_car(image, (start + speed * number) % 584 - 104, lane, str(colour))
        yield np.array(image)


def generate(folder):
    random, rows = np.random.default_rng(0), {split: ["video,start,end"] for split in VIDEOS}
    for split, count in VIDEOS.items():
        for number in range(count):
            name, start = f"{split}_{number}.mp4", STRIDE * int(random.integers(STEPS - 1))
            event = range(start, start + 2 * STRIDE) if number % 4 else range(0)
            write_video(folder / split / name, frames(random, event), FPS)
            rows[split].append(f"{name},{event[0]},{event[-1]}" if event else f"{name},,")
        (folder / f"{split}.csv").write_text("\n".join(rows[split]))
    (folder / "test.txt").write_text("\n".join(file.name for file in (folder / "test").iterdir()))
    (folder / "config.yaml").write_text(CONFIG)


def main(folder, extra):
    seconds = {}

    def dualvad(*arguments):
        start = time.monotonic()
        command = [*PROGRAM, *arguments, "--config=cpu", "--config=config.yaml", *extra]
        printed = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout
        seconds[arguments[0]] = round(time.monotonic() - start)
        return printed

    def frame_auc(run, *arguments):
        dualvad("probe", "test", f"--out={run}", *arguments)
        result = json.loads(dualvad("evaluate", run, "--annotations=test.csv", "--json"))
        return {"frame_auc": result["frame_auc"], "interval": result["intervals"]["frame_auc"]}

    if not (folder / "config.yaml").exists():
        generate(folder)
    dualvad("build-qa", "train", "--out=qa", "--annotations=train.csv", "--test-list=test.txt")
    dualvad("train", "qa", "--out=tuned")
    before, after = frame_auc("before"), frame_auc("after", "--set=model.adapter=tuned/adapter")
    print(
        json.dumps(
            {"data": "synthetic", "videos": VIDEOS, "before": before, "after": after, "seconds": seconds}
        )
    )
    return after["frame_auc"] < 0.9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to each command.")
    parser.add_argument("folder", type=Path)
    options, extra = parser.parse_known_args()
    sys.exit(main(options.folder, extra))
