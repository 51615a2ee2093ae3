"""Helpers that several test files share."""

import dataclasses
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.processes import descendants, survivors
from dualvad_ray import Run
from dualvad_ray.core.clips import ClipGrid
from dualvad_ray.io.sources import find_videos
from dualvad_ray.io.storage import Location
from dualvad_ray.io.tables import SCHEMAS
from dualvad_ray.io.work import VideoWork, write_table
from dualvad_ray.probing.finish import finish
from dualvad_ray.probing.job import Job
from dualvad_ray.probing.stages import Index

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"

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
    job = Job(Location.of(out), settings, find_videos(videos).videos, retry_failed=False)
    stage, count = Index(job.folder, settings), len(settings.probe.thresholds)
    for unit in job.unindexed():
        work = VideoWork(job.folder, unit.video)
        if unit.video.size == 0:
            work.fail("the file is <b>empty</b>")
            continue
        stage.run(unit)
        grid = ClipGrid(stage.index(unit).times, stage.index(unit).duration, settings.clips)
        rows = []
        for clip in map(grid.clip, grid.centres):
            value = score(unit.video.name, clip.centre)
            row = {
                "video": unit.video.name,
                "frame": clip.centre,
                "frame_indices": dataclasses.astuple(clip)[1],
            }
            rows.append(
                row | {"yes_logprob": [np.log(value)] * count, "no_logprob": [np.log(1 - value)] * count}
            )
        note = {"frames_encoded": 0, "seconds": 0, "damage": ""}
        write_table(work.clips("00000"), pa.Table.from_pylist(rows, SCHEMAS["clips"]), note)
    job.refresh()
    finish(job, 0)
    return Run(out)


def terminal_job(command):
    """Start a command as a terminal does: in its own process group, and open to Ctrl-C."""

    def heed_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell's background jobs inherit "ignore".

    return subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=heed_ctrl_c
    )


def assert_ctrl_c_stops_cleanly(job):
    started = descendants(job.pid)
    os.killpg(job.pid, signal.SIGINT)  # as a terminal sends Ctrl-C
    stderr = job.communicate()[1]
    assert "Traceback" not in stderr, stderr
    ending = job.returncode, survivors(started)
    assert ending == (130, []), ending
