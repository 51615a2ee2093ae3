"""The program as a whole process: what it contacts, and how it dies."""

import os
import subprocess
import sys

import psutil
from support import ROOT, Archive, assert_ctrl_c_stops_cleanly, flags, stamps, tables, terminal_job, write

from benchmarks.harness.processes import PROGRAM, descendants, survivors, wait_for, with_a_stand_in
from dualvad_ray import Run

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


def guarded_processes(command, folder):
    """Run a command that must contact nothing, and return the command lines of its Python processes."""
    write(folder / "guard" / "sitecustomize.py", GUARD)
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("RAY_") and "proxy" not in name.lower() and name != "DUALVAD_CACHE"
    }
    environment |= {
        "PYTHONPATH": str(folder / "guard"),
        "GUARD_LOG": str(folder / "log"),
        "HOME": str(folder / "home"),
    }
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert not (folder / "log").exists(), (folder / "log").read_text()
    return (folder / "log.loaded").read_text()


def test_a_ray_that_exports_metrics_contacts_nothing(tmp_path):
    program = "from dualvad_ray.distributed.runtime import connect\nwith connect(with_metrics=True): pass"
    started = guarded_processes([sys.executable, "-c", program], tmp_path)
    assert "agent.py" in started
    assert "dashboard.py" in started  # the process that would ask for cloud metadata as it starts


def test_the_demo_contacts_nothing_and_leaves_the_home_folder_clean(tmp_path, tiny):
    command = [*PROGRAM, "demo", f"--out={tmp_path / 'run'}", *flags(model__name=tiny())]
    command += flags(
        screen__model=tiny("siglip"), screen__video_model=tiny("xclip"), allocation__clips_per_minute=0
    )
    started = guarded_processes(command, tmp_path)
    assert "default_worker.py" in started
    assert [name for name in ("agent.py", "dashboard.py", "monitor.py") if name in started] == []
    left = [file for file in (tmp_path / "home").rglob("*") if file.is_file()]
    assert left and all(file.is_relative_to(tmp_path / "home" / ".cache" / "dualvad") for file in left)
    assert "synthetic_crash.mp4" in (tmp_path / "run" / "report.html").read_text()


def test_after_a_killed_worker_a_killed_driver_ctrl_c_and_sigterm_the_run_is_whole(
    archive, tmp_path, tiny, configure, monkeypatch
):
    monkeypatch.delenv("RAY_worker_niceness")  # The job must see to that itself.
    archive.add("v.mp4", "0123456789" * 20)
    archive.interrupt("v.mp4")  # It is indexed now, which spares each job a pool.
    command = [*with_a_stand_in(seconds=0.2), "probe", archive.videos, f"--out={archive.out}", "--config=cpu"]
    command += flags(model__name=tiny(), job__unit_clips=2, timeline__sigma=0)
    committed = {}

    def parts():
        return stamps(archive.out / "_work", "clips-*.parquet")

    def more_parts(job):
        wait_for(lambda: job.poll() is not None or len(parts()) >= len(committed) + 3)
        assert job.poll() is None, job.stderr.read()
        committed.update(parts() | committed)

    with terminal_job(command) as job:
        more_parts(job)
        (worker,) = descendants(job.pid, "MapWorker")
        assert worker.nice() == os.nice(0)
        worker.kill()
        more_parts(job)
        started, agents = descendants(job.pid), descendants(job.pid, "Agent") + descendants(job.pid, "agent")
        job.kill()
    assert survivors(set(started) - set(agents)) == []
    for agent in survivors(agents, seconds=0):  # They would wait a minute for the dead head.
        agent.kill()

    with terminal_job(command) as job:
        more_parts(job)
        assert_ctrl_c_stops_cleanly(job)

    with terminal_job(command) as job:
        more_parts(job)
        started = descendants(job.pid)
        job.terminate()
        assert "SIGTERM" not in job.communicate()[1]
    assert (job.returncode, survivors(started)) == (130, [])
    assert str(Run(archive.out).coverage) == "0 of 1 video"

    clean = Archive(tmp_path / "clean", configure).score(sources=archive.videos)
    assert tables(archive.score()) == tables(clean)
    assert committed.items() <= parts().items()


def test_ctrl_c_while_ray_starts_leaves_no_process(tmp_path, tiny, footage):
    with terminal_job([*PROGRAM, "probe", footage, f"--out={tmp_path}", *flags(model__name=tiny())]) as job:
        wait_for(lambda: descendants(job.pid, "raylet"))
        assert_ctrl_c_stops_cleanly(job)


def test_a_start_that_times_out_is_tried_again_and_leaves_no_process(tmp_path, tiny, footage):
    # Ray's real start times out, since it is given no time at all.
    environment = os.environ | {"RAY_gcs_server_port_wait_time_s": "0", "DUALVAD_MARK": str(tmp_path)}
    command = [*PROGRAM, "probe", footage, f"--out={tmp_path}", "--config=cpu", *flags(model__name=tiny())]
    result = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("so it is tried again")) == (3, 2), result.stderr
    assert (
        result.stderr.splitlines()[-1].startswith("Error: Ray did not start")
        and "Traceback" not in result.stderr
    )
    marked = [
        p
        for p in psutil.process_iter(["environ"])
        if (p.info["environ"] or {}).get("DUALVAD_MARK") == str(tmp_path)
    ]
    assert survivors(marked) == []
