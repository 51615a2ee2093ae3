"""Run `dualvad watch` on still 720p cameras in which someone falls every two minutes, and time the alerts.

With --kills, the stream server, the receiver and `watch` are each killed so many times on the way.
"""

import argparse
import contextlib
import json
import re
import subprocess
import sys
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.footage import repeated
from benchmarks.live import PASSWORD, StreamServer, Webhook
from benchmarks.processes import PROGRAM, descendants, survivors, wait_for
from benchmarks.real_footage import INCIDENT_SECONDS, INCIDENT_START, ffmpeg, write_still_camera
from dualvad_ray import Run
from dualvad_ray.store.run_files import RunFiles

LOOP_SECONDS, KEY_SECONDS, DOWN_SECONDS = 120, 4, 20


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
        self.started = time.time()

    def wait_until_ready(self):
        wait_for(lambda: self.process.poll() is not None or "Watching." in self.log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        started = descendants(self.process.pid)
        self.process.terminate()
        self.process.wait()
        return len(survivors(started))

    @property
    def log(self):
        return (self.folder / "log.txt").read_text()

    def usage(self):
        """Return the megabytes and the CPU seconds of the job and all its processes."""
        megabytes = seconds = 0
        for process in [psutil.Process(self.process.pid), *descendants(self.process.pid)]:
            with contextlib.suppress(psutil.Error):
                megabytes += process.memory_full_info().pss >> 20
                seconds += sum(process.cpu_times()[:2])
        return megabytes, seconds


class Cameras:
    """The server with its cameras, whose falls come in turn, and the times of those."""

    def __init__(self, server, file, count):
        self.server, self.file, self.names = server, file, [f"camera{number}" for number in range(count)]
        self.spells, self.falls = [], []
        self.skipped = {
            name: n * LOOP_SECONDS // count // KEY_SECONDS * KEY_SECONDS for n, name in enumerate(self.names)
        }
        twice = repeated(file, file.with_stem("twice"), 2)
        for name, skipped in self.skipped.items():
            ffmpeg(
                "-ss",
                skipped,
                "-i",
                twice,
                "-frames:v",
                30 * LOOP_SECONDS,
                "-c",
                "copy",
                file.with_stem(name),
            )

    def start(self):
        self.server.start()
        for name, skipped in self.skipped.items():
            self.spells.append((name, time.time(), skipped))
            self.server.play(name, self.file.with_stem(name))

    def kill(self):
        self.server.kill()
        self.falls += [
            (name, at)
            for name, began, skipped in self.spells
            for at in np.arange(
                began + (60 + INCIDENT_START - skipped) % LOOP_SECONDS, time.time(), LOOP_SECONDS
            )
        ]
        self.spells = []


def play(options, watch, cameras, webhook):
    """Let the minutes pass, killing each part in turn. Return samples of the job's age and usage."""
    random, began, samples = np.random.default_rng(0), time.time(), []
    parts = random.permutation([watch, cameras, webhook] * options.kills).tolist()
    # The last third is left in peace, to show the memory of a job that has been up for long.
    times = np.linspace(0, 40 * options.minutes, len(parts) + 1)[1:] - random.uniform(0, 60, len(parts))
    actions = [(at, part.kill) for at, part in zip(times, parts, strict=True)]
    actions += [
        (at + (1 if part is watch else DOWN_SECONDS), part.start)
        for at, part in zip(times, parts, strict=True)
    ]
    actions += [
        (at, lambda: samples.append((time.time() - watch.started, *watch.usage())))
        for at in range(30, 60 * options.minutes + 1, 30)
    ]
    for at, action in sorted(actions, key=lambda pair: pair[0]):
        time.sleep(max(began + at - time.time(), 0))
        with contextlib.suppress(psutil.NoSuchProcess):
            action()
    return samples


def results(watch, cameras, webhook, samples):
    run = Run(watch.folder / "run")
    timetable, alerts = RunFiles(run).timetable, []
    for alert in (alert for alert in webhook.received if alert["alert_type"] == "event"):
        when = datetime.fromisoformat(re.search(r"\d{4}-\S+ [\d:]+", alert["message"])[0]).replace(tzinfo=UTC)
        alerts.append((alert["title"].partition(":")[0], when.timestamp(), alert["at"]))

    def alerts_for(camera, start):
        return [at for name, when, at in alerts if name == camera and abs(when - start) < 10]

    recorded = [
        (n, at)
        for n, at in cameras.falls
        if all(timetable.between(n, at + s, at + s) for s in (-1, INCIDENT_SECONDS))
    ]
    delays = [min(found) - at for name, at in recorded if (found := alerts_for(name, at))]
    events = [(event["camera"], event["start_time"].timestamp()) for event in run.events.to_pylist()]
    printed = map(json.loads, (watch.folder / "lines.jsonl").read_text().splitlines())
    lines = Counter(line["id"] for line in printed if line["type"] == "event")
    files = {str(file) for file in (watch.folder / "run/recordings").rglob("*.mkv")}
    ages, memory, cpu = np.array(samples).T
    last = slice(np.flatnonzero(np.diff(ages, prepend=np.inf) < 0)[-1] + 3, None)
    stored = [
        file for file in watch.folder.rglob("*") if file.suffix in (".json", ".jsonl", ".txt", ".parquet")
    ]
    return {
        "falls played, recorded, alerted": [len(cameras.falls), len(recorded), len(delays)],
        "seconds to the alert: median, longest": np.percentile(delays, [50, 100]).round(1).tolist(),
        "events, and those with no alert": [len(events), sum(not alerts_for(*event) for event in events)],
        "alerts at the webhook, lines, repeats": [
            len(alerts),
            lines.total(),
            sum(len(alerts_for(*e)) > 1 for e in events),
        ],
        "files recorded, unscanned, failed": [
            len(files),
            len(files - set(run.videos["uri"].to_pylist())) + len(run.pending),
            len(run.failed),
        ],
        "warnings of being behind": re.findall(r"(\d+) seconds behind", watch.log),
        "cores in use": round(np.ptp(cpu[last]) / np.ptp(ages[last]), 2),
        "the last job's minutes and megabytes": [
            [round(a / 60), int(m)] for a, m in zip(ages[last][::4], memory[last][::4], strict=True)
        ],
        "files that hold the password": sum(PASSWORD.encode() in file.read_bytes() for file in stored),
    }


def main(options):
    footage = options.footage or options.folder / "footage" / "camera.mp4"
    options.folder.mkdir(parents=True)
    if not footage.exists():
        footage.parent.mkdir(exist_ok=True)
        write_still_camera(options.data, footage, "variable bit rate", "1280:720", minutes=2, incidents=[1])
    server = StreamServer(options.folder)
    cameras = Cameras(server, footage, options.cameras)
    with Webhook() as webhook:
        watch = Watch(options.folder, [*map(server.address, cameras.names), f"--notify={webhook.address}"])
        watch.start()
        try:
            watch.wait_until_ready()
            cameras.start()
            samples = play(options, watch, cameras, webhook)
            cameras.kill()
            time.sleep(40)  # The last files are scanned.
        finally:
            server.kill()
            left = watch.stop()
    print(json.dumps(results(watch, cameras, webhook, samples) | {"processes left": left}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with videos/")
    parser.add_argument("folder", type=lambda path: Path(path).resolve(), help="a new folder")
    parser.add_argument("--cameras", type=int, default=4)
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--kills", type=int, default=0)
    parser.add_argument(
        "--footage", type=lambda path: Path(path).resolve(), help="where the generated video is kept"
    )
    main(parser.parse_args())
