"""The program as a whole process: what it contacts, and how it dies."""

import json
import os
import subprocess
import sys

from support import ROOT, assert_ctrl_c_stops_cleanly, flags, stamps, terminal_job, write

from benchmarks.footage import shots
from benchmarks.processes import PROGRAM, descendants, survivors, wait_for
from dualvad_ray import Run, Scorer

# Loaded by every Python process of the job. It records and blocks whatever would leave the machine.
GUARD = """
import os, sys

def guard(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        address = arguments[0] if event == "socket.getaddrinfo" else arguments[1]
        host = address[0] if isinstance(address, tuple) else address
        unix = event != "socket.getaddrinfo" and not isinstance(address, tuple)
        if not unix and host not in (None, "", "127.0.0.1", "::1", "localhost"):
            with open(os.environ["GUARD_LOG"], "a") as log:
                print(event, host, file=log)
            raise OSError("blocked by the test")

sys.addaudithook(guard)
with open(os.environ["GUARD_LOG"] + ".loaded", "a") as log:
    print(*sys.orig_argv[:4], file=log)
"""


def test_the_demo_contacts_nothing_and_leaves_the_home_folder_clean(tmp_path, tiny):
    write(tmp_path / "guard" / "sitecustomize.py", GUARD)
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("RAY_") and "proxy" not in name.lower()
    }
    environment |= {
        "PYTHONPATH": str(tmp_path / "guard"),
        "GUARD_LOG": str(tmp_path / "log"),
        "HOME": str(tmp_path / "home"),
    }
    command = [*PROGRAM, "demo", f"--out={tmp_path / 'run'}", *flags(model__name=tiny())]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert (
        "dashboard.py" in (tmp_path / "log.loaded").read_text()
    )  # the process that would ask for cloud metadata
    assert not (tmp_path / "log").exists(), (tmp_path / "log").read_text()
    assert [file.name for file in (tmp_path / "home").rglob("*") if file.is_file()] == ["synthetic_crash.mp4"]
    assert "synthetic_crash.mp4" in (tmp_path / "run" / "report.html").read_text()


def test_after_a_killed_worker_a_killed_driver_ctrl_c_and_sigterm_the_run_is_whole(
    tmp_path, tiny, configure, cli
):
    video, out = shots(tmp_path / "v.mp4", [800, 800]), tmp_path / "run"
    arguments = [video, f"--out={out}", "--config=cpu", *flags(model__name=tiny(), job__unit_clips=2)]
    command, committed = [sys.executable, ROOT / "jobs" / "probe_dataset.py", *arguments], {}

    def more_parts(job):
        wait_for(
            lambda: job.poll() is not None or len(stamps(out / "clips", "*.parquet")) >= len(committed) + 3
        )
        assert job.poll() is None
        committed.update(stamps(out / "clips", "*.parquet") | committed)

    with subprocess.Popen(command) as job:
        more_parts(job)
        descendants(job.pid, "MapWorker")[-1].kill()
        more_parts(job)
        started, agents = descendants(job.pid), descendants(job.pid, "Agent") + descendants(job.pid, "agent")
        job.kill()
    assert survivors(set(started) - set(agents)) == []  # The agents first wait a minute for the dead head.

    with terminal_job(command) as job:
        more_parts(job)
        assert_ctrl_c_stops_cleanly(job)

    with terminal_job(command) as job:
        more_parts(job)
        started = descendants(job.pid)
        job.terminate()
        assert "SIGTERM" not in job.communicate()[1]
    assert (job.returncode, survivors(started)) == (130, [])
    assert not json.loads((out / "run.json").read_text())["finished"]

    assert cli("probe", *arguments).code == 0
    assert committed.items() <= stamps(out / "clips", "*.parquet").items()
    expected = Scorer(configure()).score(video).timeline["raw"].to_numpy()
    assert abs(Run(out).timeline["raw"].to_numpy() - expected).max() < 1e-5
    assert len(Run(out).clips) == 100


def test_ctrl_c_while_ray_starts_leaves_no_process(tmp_path, tiny, footage):
    with terminal_job([*PROGRAM, "probe", footage, f"--out={tmp_path}", *flags(model__name=tiny())]) as job:
        wait_for(lambda: descendants(job.pid, "dashboard/agent.py") or descendants(job.pid, "DashboardAgent"))
        assert_ctrl_c_stops_cleanly(job)
