"""Measure the commands on a generated run of 10,000 hours, and the workers' memory over hours of video."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import psutil

from benchmarks.harness.processes import PROGRAM, descendants, with_a_stand_in

ROOT = Path(__file__).parents[1]
EVALUATED_FILES = 50_000  # a thousand hours
LISTING = "import sys; from dualvad_ray.datasets.sources import Sources; Sources(sys.argv[1]).list()"


def in_another_process(function, *arguments):
    """Keep this process small: a child's peak memory starts from its parent's."""
    with ProcessPoolExecutor(1, get_context("spawn")) as other:
        return other.submit(function, *arguments).result()


def generate(folder, files):
    """Write the run, its archive, labels and one new video. Return how many frames are labelled."""
    from benchmarks.harness import generated_run
    from benchmarks.harness.footage import shots
    from benchmarks.harness.stand_in import weightless_model
    from dualvad_ray import load_settings

    overrides = {"model.name": weightless_model(folder / "model"), "events.max_peaks": 100_000}
    entries = generated_run.write_archive(folder / "archive", files)
    generated_run.write_run(folder / "run", entries, load_settings("cpu", "fast", overrides=overrides))
    labelled = enumerate(entries[:EVALUATED_FILES])
    rows = [f"{entry.name},{',' if number % 10 else '600,900'}" for number, entry in labelled]
    (folder / "labels.csv").write_text("\n".join(["video,start,end", *rows]))
    shots(folder / "new.mp4", [300, 276])
    return len(rows) * generated_run.FRAMES


def measure(name, *command):
    start = time.monotonic()
    process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed: {' '.join(map(str, command))}")
    megabytes = usage.ru_maxrss // (2**20 if sys.platform == "darwin" else 1024)
    return {"command": name, "seconds": round(time.monotonic() - start, 1), "peak_mb": megabytes}


def large_run(folder, files):
    frames, run, archive = in_another_process(generate, folder, files), folder / "run", folder / "archive"
    report = measure("report", *PROGRAM, "report", run)
    yield report | {"page_mb": round((run / "report.html").stat().st_size / 1e6, 1)}
    yield measure(
        "calibrate", *PROGRAM, "calibrate", run, "--false-alarms-per-hour=1", f"--out={folder}/c.yaml"
    )
    evaluation = measure("evaluate", *PROGRAM, "evaluate", run, f"--annotations={folder}/labels.csv")
    yield evaluation | {"frames": frames, "bytes_a_frame": round(evaluation["peak_mb"] * 2**20 / frames, 1)}

    probe = [*with_a_stand_in(), "probe", "--config=cpu", "--config=fast", f"--set=model.name={folder}/model"]
    probe.append("--set=events.max_peaks=100000")
    yield measure("a listing alone", sys.executable, "-c", LISTING, archive)
    yield measure("probe, with nothing to do", *probe, archive, f"--out={run}")
    yield measure("probe, of one file into a new run", *probe, folder / "new.mp4", f"--out={folder}/small")
    (folder / "new.mp4").rename(archive / "new.mp4")
    yield measure("probe, with one file added", *probe, archive, f"--out={run}")
    for form in ("csv", "probe-vad"):
        yield measure(
            f"export, {form}", *PROGRAM, "export", run, f"--format={form}", f"--out={folder}/{form}"
        )


def write_footage(folder, minutes):
    """Write a tiny model, and files of one minute in which something always moves."""
    from benchmarks.harness.footage import shots
    from benchmarks.harness.random_models import save_tiny

    for number in range(minutes):
        shots(folder / "footage" / f"{number:04}.mp4", [160, 160, 160], seed=number)
    return save_tiny("internvl", folder / "tiny")


def workers(folder, minutes):
    """Run `fast` with a tiny real model, and compare each model worker's memory early and at the end."""
    model, out = in_another_process(write_footage, folder, minutes), folder / "workers"
    command = [*PROGRAM, "probe", folder / "footage", f"--out={out}", "--config=cpu", "--config=fast"]
    command += [f"--set=model.name={model}", "--set=segments.still_threshold=0"]
    megabytes, frames_on_disk = defaultdict(list), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        while job.poll() is None:
            time.sleep(2)
            frames_on_disk = max(frames_on_disk, sum(len(files) for *_, files in os.walk(out / "_features")))
            for worker in descendants(job.pid, "MapWorker"):
                with contextlib.suppress(psutil.NoSuchProcess):
                    megabytes[worker.pid].append(worker.memory_info().rss >> 20)
    if job.returncode:
        sys.exit("the job with the tiny model failed")
    largest = sorted(megabytes.values(), key=max)[-2:]  # those of the `score` and the `probe` pool
    return {
        "minutes_of_video": minutes,
        "worker_mb_at_a_quarter_and_at_most": [(each[len(each) // 4], max(each)) for each in largest],
        "most_frames_of_features_on_disk": frames_on_disk,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=500_000, help="files of 72 seconds in the generated run")
    parser.add_argument("--minutes", type=int, default=240, help="video to watch the workers' memory over")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for row in large_run(Path(name), options.files) if options.files else ():
            print(json.dumps(row), flush=True)
        if options.minutes:
            print(json.dumps(workers(Path(name), options.minutes)))
