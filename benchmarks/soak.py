"""Run `dualvad watch` on Ray for hours, with incidents and faults at random, and check every alert.

It mounts disks in memory, so start it as: unshare --map-root-user --mount python benchmarks/soak.py FOLDER
"""

import argparse
import contextlib
import itertools
import json
import random
import sys
import threading
import time
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import yaml

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.harness import colours, random_models
from benchmarks.harness.live import StreamServer, Webhook
from benchmarks.harness.processes import descendants, wait_for
from benchmarks.harness.soak_site import DEADLY, Disk, MjpegCamera, RecordedCamera, Service, StreamCamera
from benchmarks.harness.stand_in import weightless_model
from dualvad_ray.watching.outages import BACKLOG

SILENCE_SECONDS, OUTAGE_SECONDS, INCIDENT_SECONDS = 60, 110, 6
RESTART_SECONDS = 30  # A stream is connected again within this time, and then needs a key frame.
BACKLOG_SECONDS = 600  # So long may old files that have landed just before the end still take.
LABELS = {"f": "fire", "w": "flood", "x": "camera shows nothing"}


class Expected(NamedTuple):
    """An alert that must come: an event's label or an outage's type, with its camera and its start."""

    kind: str
    camera: str | None
    start: float


class Soak:
    def __init__(self, folder, seed):
        self.folder, self.random = folder, random.Random(seed)
        self.archive, self.out = Disk(folder / "archive", 600), Disk(folder / "out", 1500)
        self.server, self.webhook = StreamServer(folder).start(), Webhook().start()
        self.streams = [
            StreamCamera("gate", self.server),
            StreamCamera("smart", self.server, key_seconds=60),
            StreamCamera("slow", self.server, pace=0.7),
            MjpegCamera("mjpeg"),
        ]
        self.recorded = [RecordedCamera(name, self.archive.behind) for name in ("yard", "dock")]
        self.locks = {camera: threading.Lock() for camera in self.streams + self.recorded}
        self.incidents, self.outages, self.faults = [], [], []
        self.unrecorded = []  # the camera, start and end of each time in which a stream cannot be recorded
        self.old_times = itertools.count(time.time() - 40 * 86_400, 86_400)
        sources = [f"{camera.name}={camera.address}" for camera in self.streams] + [self.archive.point]
        options = [f"--out={self.out.point}/run", f"--notify={self.webhook.address}", "--config=cpu"]
        self.service = Service(folder, [*sources, *options, f"--config={self.write_settings()}"])

    def write_settings(self):
        screen = {key.removeprefix("screen__"): value for key, value in colours.LIST.items()}
        settings = {
            "screen": screen | {"model": random_models.save_tiny("siglip", self.folder / "encoder")},
            "model": {"name": str(weightless_model(self.folder / "model"))},
            "allocation": {"clips_per_minute": 4},
            "watch": {"silence_seconds": SILENCE_SECONDS, "keep_days": 0.01},
        }
        (file := self.folder / "site.yaml").write_text(yaml.safe_dump(settings))
        return file

    def run(self, minutes):
        for camera in self.locks:
            camera.start()
        self.service.start()
        wait_for(
            lambda: (
                (self.folder / "log.txt").exists() and "Watching." in (self.folder / "log.txt").read_text()
            ),
            300,
        )
        time.sleep(70)  # The smart camera's next key frame comes.
        self.end, self.memory = time.time() + 60 * minutes, []
        site_faults = [getattr(self, name) for name in sorted(vars(Soak)) if name.startswith("fault_")]
        receiver_faults = [getattr(self, name) for name in sorted(vars(Soak)) if name.startswith("receiver_")]
        loops = [
            ([self.incident], 5, 20),
            (site_faults, 45, 75),
            (receiver_faults, 60, 180),
            ([self.sample], 60, 60),
        ]
        threads = [threading.Thread(target=self.repeat, args=each) for each in loops]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        time.sleep(150)  # The last outage ends, and the last alerts come.
        deadline = time.time() + BACKLOG_SECONDS
        while BACKLOG in self.state()["outages"] and time.time() < deadline:
            time.sleep(5)
        self.service.stop()
        self.server.kill()

    def repeat(self, actions, shortest, longest):
        """Each action gets its turn before any gets another."""
        while True:
            for action in self.random.sample(actions, len(actions)):
                if time.time() > self.end:
                    return
                if len(actions) > 1:
                    self.faults.append((action.__name__, time.time()))
                    print(time.strftime("%H:%M:%S"), action.__name__, file=sys.stderr)
                action()
                time.sleep(self.random.uniform(shortest, longest))

    def sample(self):
        with contextlib.suppress(psutil.Error):
            driver = psutil.Process(self.service.process.pid)
            self.memory.append((time.time() - driver.create_time(), driver.memory_info().rss >> 20))

    @contextlib.contextmanager
    def some_camera(self, cameras=None):
        """Give a camera on which nothing else is going on, or has been of late."""
        while not self.locks[camera := self.random.choice(cameras or list(self.locks))].acquire(timeout=0.2):
            pass
        yield camera
        threading.Timer(30 + getattr(camera, "key_seconds", 0), self.locks[camera].release).start()

    def incident(self):
        """One in four is followed by a second of another kind, with no pause."""
        with self.some_camera() as camera:
            self.show(
                camera, self.random.choice(["f", "w", "f", "w", "f", "w", "fw", "wf"]), INCIDENT_SECONDS
            )

    def show(self, camera, letters, seconds):
        for camera.letter in letters:
            self.incidents.append(Expected(LABELS[camera.letter], camera.name, time.time()))
            time.sleep(seconds)
        camera.letter = "."

    @contextlib.contextmanager
    def recording_stops(self):
        start = time.time() - INCIDENT_SECONDS
        yield
        self.unrecorded += [
            (c.name, start, time.time() + RESTART_SECONDS + c.key_seconds) for c in self.streams
        ]

    def outage(self, kind, camera, begin, end):
        self.outages.append(Expected(kind, camera, time.time()))
        begin()
        time.sleep(OUTAGE_SECONDS)
        end()

    def fault_dead_camera(self):
        with self.some_camera() as camera:
            self.outage(
                "silence",
                camera.name,
                lambda: setattr(camera, "alive", False),
                lambda: setattr(camera, "alive", True),
            )

    def fault_covered_lens(self):
        with self.some_camera() as camera:
            self.show(camera, "x", 40)

    def fault_archive_away_briefly(self):
        self.archive.unmount()
        time.sleep(5)
        self.archive.mount()

    def fault_archive_away(self):
        self.outage("silence", "archive", self.archive.unmount, self.archive.mount)

    def fault_full_disk(self):
        with self.recording_stops():
            self.outage("stop", None, self.out.fill, self.out.empty)

    def fault_out_unmounted(self):
        with self.recording_stops():
            self.outage("stop", None, self.out.unmount, self.mount_out)

    def mount_out(self):
        if strays := list(self.out.point.rglob("*")):
            self.outages.append(Expected(f"no files under the mount point, such as {strays[0]}", None, 0))
        self.out.mount()

    def fault_watch_killed(self):
        with self.recording_stops():
            self.service.process.kill()

    def fault_worker_killed(self):
        for worker in descendants(self.service.process.pid, "ResidentWorker")[-1:]:
            worker.kill()

    def fault_model_kills_its_worker(self):
        (self.folder / DEADLY).touch()
        self.incident()
        time.sleep(40)
        (self.folder / DEADLY).unlink()

    def fault_many_old_files(self):
        """Two thousand files of one camera land at once, and one of them shows a fire."""
        camera, start = self.random.choice(self.recorded), next(self.old_times)
        late = RecordedCamera(camera.name, self.archive.behind / ".landing")
        for number in range(2000):
            letter = "f" if number in (1000, 1001) else "."
            late.store(start + 2 * number, (colours.picture(letter, number + at) for at in range(4)), 2)
        for file in sorted(late.folder.rglob("*.mp4")):
            (target := camera.folder / file.relative_to(late.folder)).parent.mkdir(
                parents=True, exist_ok=True
            )
            file.rename(target)
        self.incidents.append(Expected("fire", camera.name, start + 2000))

    def fault_long_old_file(self):
        """An hour of footage lands as one file, with a flood at its end."""
        camera, start = self.random.choice(self.recorded), next(self.old_times)
        camera.store(start, (colours.picture("w" if n > 7180 else ".", n) for n in range(7200)), 2)
        self.incidents.append(Expected("flood", camera.name, start + 3590))

    def fault_recorder_deletes(self):
        for file in self.archive.behind.glob("*/*/*/*.mp4"):
            if time.time() - file.stat().st_ctime > 1500:
                file.unlink()

    def receiver_is_slow(self):
        self.for_a_while("seconds", 6)

    def receiver_refuses_pictures(self):
        self.for_a_while("takes_pictures", False)

    def receiver_answers_404(self):
        self.for_a_while("status", 404)

    def receiver_is_down(self):
        self.webhook.kill()
        time.sleep(45)
        self.webhook.start()

    def for_a_while(self, name, value):
        usual = getattr(self.webhook, name)
        setattr(self.webhook, name, value)
        time.sleep(45)
        setattr(self.webhook, name, usual)

    def state(self):
        return json.loads((self.out.behind / "run/watch.json").read_text())

    def results(self):
        lines = [json.loads(line) for line in (self.folder / "lines.jsonl").read_text().splitlines()]
        events = [line | {"start": unix(line["start_time"])} for line in lines if line["type"] == "event"]
        posts = [post for post in self.webhook.received if post["alert_type"] != "update"]

        def shows(event, incident):
            is_alike = (event["label"], event["camera"]) == incident[:2]
            return is_alike and abs(event["start"] - incident.start) < INCIDENT_SECONDS + 2

        def post_of(incident):
            moments = (
                time.strftime("%H:%M:%S", time.gmtime(e["start"])) for e in events if shows(e, incident)
            )
            words = [f"{incident.kind} on {incident.camera} at", next(moments, "never")]
            return next((post for post in posts if all(each in post["message"] for each in words)), None)

        def alerts_of(outage):
            title = f"{outage.camera}: no footage" if outage.camera else "The scan has stopped"
            return [post["at"] for post in posts if post["title"] == title]

        def is_told(outage):
            return any(0 < at - outage.start < OUTAGE_SECONDS + 120 for at in alerts_of(outage))

        def goes_on_from_the_last(outage):
            """The last one's alert stands throughout, since its end is told only after this one's."""
            title = f"{outage.camera or 'the scan'}: back to normal"
            ends = [post["at"] for post in posts if post["title"] == title]
            last = max((at for at in alerts_of(outage) if at < outage.start), default=None)
            return last and min((at for at in ends if at > last), default=0) > outage.start + OUTAGE_SECONDS

        def could_be_recorded(incident):
            return not any(c == incident.camera and a < incident.start < b for c, a, b in self.unrecorded)

        untold = [each for each in self.outages if not is_told(each)]
        due = list(filter(could_be_recorded, self.incidents))
        delays = [
            post["at"] - each.start
            for each in due
            if (post := post_of(each)) and each.start > time.time() - 86_400
        ]
        sent = [post["message"] for post in posts if post["alert_type"] == "event"]
        return {
            "faults": Counter(name for name, _ in self.faults),
            "incidents, and those while their stream could not be recorded": [
                len(self.incidents),
                len(self.incidents) - len(due),
            ],
            "incidents with no alert": [each for each in due if not post_of(each)],
            "seconds to the alert: median, 90%, longest": np.percentile(delays, [50, 90, 100])
            .round(1)
            .tolist(),
            "largest error of an event's time": max(
                abs(e["start"] - i.start) for i in due for e in events if shows(e, i)
            ),
            "incidents with two alerts": [i for i in self.incidents if sum(shows(e, i) for e in events) > 1],
            "alerts with no incident": [e for e in events if not any(shows(e, i) for i in self.incidents)],
            "outages": len(self.outages),
            "outages under an alert that still stood": list(filter(goes_on_from_the_last, untold)),
            "outages with no alert": [each for each in untold if not goes_on_from_the_last(each)],
            "outages that never ended": list(self.state()["outages"]),
            "alerts by type": Counter(line["type"] for line in lines),
            "events that the webhook got twice": len(sent) - len(set(sent)),
            "the longest job's minutes and its driver's megabytes": [
                round(max(self.memory)[0] / 60),
                max(self.memory)[1],
            ],
            "the driver's most megabytes": max(megabytes for _, megabytes in self.memory),
        }


def unix(iso_time):
    return datetime.fromisoformat(iso_time).timestamp()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda path: Path(path).resolve(), help="a new folder")
    parser.add_argument("--minutes", type=float, default=240)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.folder.mkdir(parents=True)
    (soak := Soak(options.folder, options.seed)).run(options.minutes)
    record = {name: getattr(soak, name) for name in ("incidents", "outages", "faults", "unrecorded")}
    (options.folder / "record.json").write_text(json.dumps(record | {"posts": soak.webhook.received}))
    print(json.dumps(soak.results(), indent=1))
