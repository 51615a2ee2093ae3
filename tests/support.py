"""Helpers that several test files share."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.harness.processes import descendants, survivors
from benchmarks.harness.stand_in import PlainExecutor, StandIn, score_with
from dualvad_ray import load_settings
from dualvad_ray.video.synthetic import write_video

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
BIN = Path(sys.executable).parent

# How people save the same text.
SAVED_AS = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "title": lambda text: "Exported from our archive\n" + text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "upper case": str.upper,
}
saved_as = pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode())
    return file


def flags(**settings):
    return [f"--set={name.replace('__', '.')}={value}" for name, value in settings.items()]


def tables(run):
    return [table.to_pylist() for table in (run.videos, run.clips, run.timeline, run.events, run.segments)]


def stamps(folder, pattern):
    return {file: file.stat().st_mtime_ns for file in folder.rglob(pattern)}


def run_with_scores(videos, out, settings, score):
    """Store a run whose likelihoods come from `score(name, centre)`, with no model and no Ray."""

    class Scripted(StandIn):
        def scores(self, video, name, clips):
            return [score(name, clip.centre) for clip in clips]

    return score_with(Scripted, videos, out, settings)


def lit(file, levels):
    """Write a video with one step, two seconds long, for each brightness from 0 to 9."""
    frames = (np.full((16, 16, 3), 20 + 24 * int(level), np.uint8) for level in levels for _ in range(16))
    return write_video(file, frames, 8, qp="0")


class Archive:
    """A folder of videos and its run, scored by a stand-in that records what it is shown."""

    def __init__(self, folder, configure):
        self.videos, self.out, self.configure = folder / "videos", folder / "run", configure
        self.probed = []  # (name, centre) of every clip in the last job
        self.before_unit = lambda name, clips: None

    def add(self, name, levels):
        return lit(self.videos / name, levels)

    def settings(self, *presets, **overrides):
        return self.configure(*presets, **{"timeline__sigma": 0, "job__unit_clips": 2} | overrides)

    def prober(self, settings):
        archive = self

        class Recording(StandIn):
            def scores(self, video, name, clips):
                archive.before_unit(name, clips)
                archive.probed += [(name, clip.centre) for clip in clips]
                return super().scores(video, name, clips)

        return Recording(settings)

    def score(self, *presets, sources=None, only=None, retry_failed=False, **overrides):
        self.probed, settings = [], self.settings(*presets, **overrides)
        return score_with(self.prober, sources or self.videos, self.out, settings, None, only, retry_failed)

    def interrupt(self, at_name, at_centre=0, *presets, **overrides):
        """Run a job that gets Ctrl-C when it comes to a clip."""

        def press(name, clips):
            if name == at_name and clips[0].centre >= at_centre:
                raise KeyboardInterrupt

        self.before_unit = press
        with pytest.raises(KeyboardInterrupt):
            self.score(*presets, **overrides)
        self.before_unit = lambda name, clips: None


def names(run):
    return run.videos["video"].to_pylist()


class NoRay(PlainExecutor, contextlib.nullcontext):
    """Takes the place of `RayExecutor`, so that a command runs its stages in the plain loop."""

    capacity = SimpleNamespace(fixed=False)

    def __enter__(self):
        return self

    def default_settings(self):
        return load_settings()


def terminal_job(command):
    """Start a command as a terminal does: in its own process group, and open to Ctrl-C."""
    # A shell's background jobs inherit "ignore", but a handler becomes the default in a new program.
    # `preexec_fn` would need a real fork, which hangs now and then once gRPC has threads in this process.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True, start_new_session=True)


def assert_ctrl_c_stops_cleanly(job):
    started = descendants(job.pid)
    os.killpg(job.pid, signal.SIGINT)  # as a terminal sends Ctrl-C
    stderr = job.communicate()[1]
    assert "Traceback" not in stderr, stderr
    ending = job.returncode, survivors(started)
    assert ending == (130, []), ending
