"""The site of the soak: cameras that show what they are told to, disks, and a `watch` that is kept running.

Colours stand for incidents, so every miss is the fault of `watch` and not of a model.
"""

import contextlib
import functools
import itertools
import os
import subprocess
import sys
import threading
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

import pytest

from benchmarks.harness import colours
from benchmarks.harness.live import HttpServer, send_mjpeg
from dualvad_ray.video.synthetic import write_video

FILE_SECONDS, FPS = 8, 5
DEADLY = "deadly"  # While this file lies in the working folder, any question kills the model's worker.


class ColourModels:
    """Takes the place of the model, and puts the colour encoders into each process that it is sent to."""

    def __init__(self):
        patches = pytest.MonkeyPatch()
        patches.setattr("dualvad_ray.models.encoder.ImageTower", colours.ColourTower)
        patches.setattr("dualvad_ray.models.encoder.TextTower", colours.WordTower)
        colours.score_plainly(patches)

    def __reduce__(self):
        return ColourModels, ()

    def __call__(self, settings):
        def odds(label):
            if Path(os.environ["SOAK_FOLDER"], DEADLY).exists():
                os._exit(1)
            return 0.0

        return colours.ColourProber(settings, odds)


def run_the_program():
    from dualvad_ray.cli import main
    from dualvad_ray.distributed import watch

    watch.pipeline_for = functools.partial(watch.pipeline_for, load_prober=ColourModels())
    main()


class Camera(threading.Thread):
    """It shows a calm scene, unless `letter` says otherwise, and sends nothing while it is not `alive`."""

    def __init__(self, name):
        super().__init__(name=name, daemon=True)
        self.letter, self.alive = ".", True

    def pictures(self, fps=FPS):
        started = time.monotonic()
        for number in itertools.takewhile(lambda number: self.alive, itertools.count()):
            time.sleep(max(started + number / fps - time.monotonic(), 0))
            yield colours.picture(self.letter, number)

    def run(self):
        while True:
            with contextlib.suppress(BrokenPipeError):
                if self.alive:
                    self.send()
            time.sleep(0.2)


class StreamCamera(Camera):
    """With a `pace` below 1, its timestamps run slow."""

    def __init__(self, name, server, key_seconds=2, pace=1.0):
        super().__init__(name)
        self.server, self.key_seconds, self.pace, self.address = (
            server,
            key_seconds,
            pace,
            server.address(name),
        )

    def send(self):
        source = f"-probesize 32 -f rawvideo -pix_fmt rgb24 -s 96x54 -r {FPS} -i -"
        codec = (
            f"-c:v libx264 -preset ultrafast -tune zerolatency -pix_fmt yuv420p -g {FPS * self.key_seconds}"
        )
        with self.server.publish(
            self.name, f"{source} {codec}".split(), stdin=subprocess.PIPE, bufsize=0
        ) as ffmpeg:
            for pixels in self.pictures(FPS * self.pace):
                ffmpeg.stdin.write(pixels.tobytes())


class MjpegCamera(Camera):
    key_seconds = 0

    def __init__(self, name):
        super().__init__(name)
        self.server = HttpServer(lambda request: send_mjpeg(request, self.pictures())).start()
        self.address = f"http://127.0.0.1:{self.server.port}/video.mjpg"

    def send(self):
        pass


class RecordedCamera(Camera):
    """A recorder writes its files as Frigate does."""

    def __init__(self, name, folder):
        super().__init__(name)
        self.folder = folder

    def send(self):
        pictures = self.pictures()
        while self.alive:
            start = time.time()
            if frames := list(itertools.islice(pictures, FILE_SECONDS * FPS)):
                self.store(start, frames)

    def store(self, start, frames, fps=FPS):
        file = self.folder / f"{datetime.fromtimestamp(start, UTC):%Y-%m-%d/%H/{self.name}/%M.%S}.mp4"
        draft = write_video(file.with_name(f".{file.name}"), frames, fps)
        # As with a real camera, no two files are alike, so none can take over the work of another.
        with draft.open("ab") as stream:
            stream.write((24).to_bytes(4) + b"free" + uuid.uuid4().bytes)  # Players skip such a box.
        return draft.rename(file)


class Disk:
    """A disk in memory, which can be taken from its mount point while the recorder goes on writing to it."""

    def __init__(self, folder, megabytes):
        self.point, self.behind = folder, folder.with_name(f"{folder.name} itself")
        for each in (self.point, self.behind):
            each.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "soak", self.behind], check=True)
        self.mount()

    def mount(self):
        subprocess.run(["mount", "--bind", self.behind, self.point], check=True)

    def unmount(self):
        subprocess.run(["umount", "--lazy", self.point], check=True)

    def fill(self):
        """Whatever room is freed is taken again within ten seconds."""
        with contextlib.suppress(OSError), open(self.behind / "filler", "ab", buffering=0) as file:
            while file.write(bytes(1 << 20)):
                pass
        self.refill = threading.Timer(10, self.fill)
        self.refill.start()

    def empty(self):
        while (refill := self.refill).is_alive():
            refill.cancel()
            refill.join()
        (self.behind / "filler").unlink()


class Service(threading.Thread):
    """Starts `watch` again five seconds after it ends, as systemd would."""

    def __init__(self, folder, arguments):
        super().__init__(daemon=True)
        program = [
            sys.executable,
            "-c",
            "from benchmarks.harness import soak_site; soak_site.run_the_program()",
        ]
        self.folder, self.command, self.stopping = folder, [*program, "watch", *arguments], threading.Event()

    def run(self):
        root, cache = str(Path(__file__).parents[2]), str(self.folder / "cache")
        environment = os.environ | {
            "SOAK_FOLDER": str(self.folder),
            "PYTHONPATH": root,
            "DUALVAD_CACHE": cache,
        }
        while not self.stopping.is_set():
            with open(self.folder / "lines.jsonl", "a") as out, open(self.folder / "log.txt", "a") as log:
                self.process = subprocess.Popen(self.command, stdout=out, stderr=log, env=environment)
            self.process.wait()
            self.stopping.wait(5)

    def stop(self):
        self.stopping.set()
        self.process.terminate()
        self.join()
