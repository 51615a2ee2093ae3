"""Run the real program, and find the processes that it started."""

import contextlib
import resource
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import requests

PROGRAM = [sys.executable, "-m", "dualvad_ray"]


def with_a_stand_in(seconds=0.0):
    """Return the program with `StandIn` as its model. It must be run in the project's root."""
    return [
        sys.executable,
        "-c",
        f"from benchmarks.harness import stand_in; stand_in.run_the_program({seconds})",
    ]


def seconds_of(command):
    start = time.monotonic()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - start


def time_scan(video, out, configs, overrides):
    """Return the seconds from starting `dualvad scan` to its end, with Ray, loading and the report."""
    return seconds_of(scan_command(video, out, configs, overrides))


def scan_command(video, out, configs=(), overrides=()):
    options = [*(f"--config={name}" for name in configs), *(f"--set={pair}" for pair in overrides)]
    return [*PROGRAM, "scan", video, f"--out={out}", *options]


def usage_of(pid):
    """Return the megabytes and the CPU seconds of a process and all below it. Shared pages count once."""
    megabytes = seconds = 0
    for process in [psutil.Process(pid), *descendants(pid)]:
        with contextlib.suppress(psutil.Error):
            megabytes += process.memory_full_info().pss >> 20
            seconds += sum(process.cpu_times()[:2])
    return megabytes, seconds


def seconds_and_megabytes(command, **options):
    """Run a command, and return its time and the most memory that all its processes held together."""
    start, most = time.monotonic(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        while process.poll() is None:
            most = max(most, usage_of(process.pid)[0])
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return round(time.monotonic() - start, 1), most


def peak_megabytes(pid="self"):
    """Return a process's peak memory. On Linux, `getrusage` would count its parent's too."""
    if sys.platform == "linux":
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) // 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 2**20


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def descendants(pid, title=""):
    """Return the processes below one of ours whose command line holds `title`."""
    found = []
    with contextlib.suppress(psutil.NoSuchProcess):
        for child in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if title in " ".join(child.cmdline()):
                    found.append(child)
    return found


def survivors(processes, seconds=20):
    """Wait for the processes to end, and return those that have not."""

    def alive():
        running = []
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    running.append(process)
        return running

    end = time.monotonic() + seconds
    while alive() and time.monotonic() < end:
        time.sleep(0.2)
    return alive()


def wait_for(condition, seconds=300):
    end = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > end:
            raise TimeoutError(f"waited {seconds} seconds")
        time.sleep(0.05)
    return result


def answers(url, headers=None):
    try:
        return requests.get(url, headers=headers, timeout=5).ok
    except requests.RequestException:
        return False


@contextlib.contextmanager
def server(*arguments, **options):
    """Run `dualvad serve` on loopback, and give its process and its address."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([*PROGRAM, "serve", f"--port={port}", *arguments], **options) as process:
        try:
            wait_for(lambda: process.poll() is not None or answers(f"{url}/healthz"))
            yield process, url
        finally:
            process.terminate()
