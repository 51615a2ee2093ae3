"""Run `dualvad watch` on cameras that show real footage for a tenth of the time, and time the alerts.

Each camera plays another video of the fall set once a minute, and between those shows its first picture.
"""

import argparse
import csv
import json
import re
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.harness.live import StreamServer, Webhook
from benchmarks.harness.processes import PROGRAM, descendants, survivors, usage_of, wait_for
from benchmarks.harness.real_footage import made, write_as_a_camera
from dualvad_ray import Run

FPS, LOOP_SECONDS, ACTIVE_SECONDS = 30, 60, 6
SAMPLE_SECONDS = 15


class Watch:
    """The command, with its output added to two files."""

    def __init__(self, folder, arguments):
        self.folder, self.command = (
            folder,
            [*PROGRAM, "watch", *arguments, f"--out={folder / 'run'}", "--config=cpu"],
        )

    def start(self):
        with open(self.folder / "lines.jsonl", "a") as out, open(self.folder / "log.txt", "a") as log:
            self.process = subprocess.Popen(self.command, stdout=out, stderr=log)

    def wait_until_ready(self):
        wait_for(lambda: self.process.poll() is not None or "Watching." in self.log)

    def stop(self):
        started = descendants(self.process.pid)
        self.process.terminate()
        self.process.wait()
        return len(survivors(started))

    @property
    def log(self):
        return (self.folder / "log.txt").read_text()


def cameras(options):
    """Return each camera's file, and the second of that at which the fall begins."""
    with (options.data / "annotations/falls.csv").open(encoding="utf-8-sig") as file:
        falls = [row for row in csv.DictReader(file) if row["class"] == "Fall"]
    falls.sort(key=lambda row: abs(int(row["end"]) / FPS - ACTIVE_SECONDS))
    found = {}
    for number, row in enumerate(falls[: options.cameras]):
        source, before = (
            options.data / "videos/falls" / row["video"],
            LOOP_SECONDS - (int(row["end"]) + 1) / FPS,
        )
        file = made(
            options.footage / row["video"],
            lambda file, source=source, before=before: write_as_a_camera(
                source, file, FPS, before, LOOP_SECONDS
            ),
        )
        found[f"camera{number}"] = file, before + int(row["start"]) / FPS
    return found


def play(minutes, server, played, watch):
    """Start the cameras one after another. Return when each fall began, and samples of the job's usage."""
    first_falls, samples = {}, []
    for name, (file, fall) in played.items():
        first_falls[name] = time.time() + fall
        server.play(name, file)
        time.sleep(LOOP_SECONDS / len(played))
    for _ in range(60 * minutes // SAMPLE_SECONDS):
        samples.append((time.time(), *usage_of(watch.process.pid)))
        time.sleep(SAMPLE_SECONDS)
    last = time.time() - 2 * SAMPLE_SECONDS  # Later falls may not have had their alerts yet.
    return [
        (name, at) for name, first in first_falls.items() for at in np.arange(first, last, LOOP_SECONDS)
    ], samples


def results(watch, webhook, falls, samples):
    alerts = [
        (alert["camera"], datetime.fromisoformat(alert["start_time"]).timestamp(), alert["at"])
        for alert in webhook.received
        if alert["alert_type"] == "event"
    ]
    delays = [
        min(sent) - start
        for camera, start in falls
        if (sent := [at for name, when, at in alerts if name == camera and abs(when - start) < 10])
    ]
    times, memory, cpu = np.array(samples).T
    return {
        "falls played, and alerted": [len(falls), len(delays)],
        "seconds to the alert: median, longest": np.percentile(delays, [50, 100]).round(1).tolist(),
        "failed files": len(Run(watch.folder / "run").failed),
        "warnings of being behind": re.findall(r"(\d+) seconds behind", watch.log),
        "cores in use": round(np.ptp(cpu) / np.ptp(times), 2),
        "megabytes: least, most": [memory.min(), memory.max()],
    }


def main(options):
    options.folder.mkdir(parents=True)
    played = cameras(options)
    with StreamServer(options.folder) as server, Webhook() as webhook:
        watch = Watch(options.folder, [*map(server.address, played), f"--notify={webhook.address}"])
        watch.start()
        try:
            watch.wait_until_ready()
            falls, samples = play(options.minutes, server, played, watch)
        finally:
            left = watch.stop()
    print(json.dumps(results(watch, webhook, falls, samples) | {"processes left": left}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with videos/ and annotations/")
    parser.add_argument("folder", type=lambda path: Path(path).resolve(), help="a new folder")
    parser.add_argument("--cameras", type=int, default=12)
    parser.add_argument("--minutes", type=int, default=5)
    parser.add_argument(
        "--footage",
        type=Path,
        default=Path("runs/footage/cameras"),
        help="where the cameras' videos are kept",
    )
    main(parser.parse_args())
