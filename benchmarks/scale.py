"""Measure the pipeline itself, with a stand-in model that only waits."""

import argparse
import functools
import json
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))


from benchmarks.footage import shots
from benchmarks.processes import peak_megabytes
from benchmarks.stand_in import StandIn, read_notes, score_with, weightless_model
from dualvad_ray import load_settings
from dualvad_ray.distributed.executor import RayExecutor

UNITS_A_WORKER, UNIT_SECONDS = 20, 2.0  # A real unit takes minutes, so this overstates the overhead.


def run(folder, workers, **stand_in):
    pool = {"min_size": workers, "max_size": workers, "cpus": 0.1}
    overrides = {"model.name": weightless_model(folder / "model"), "job.unit_clips": 1, "pools.probe": pool}
    start, settings = time.time(), load_settings("cpu", overrides=overrides)
    with RayExecutor() as executor:
        score_with(
            functools.partial(StandIn, **stand_in), folder / "videos", folder / "run", settings, executor
        )
    return time.time() - start


def efficiency(workers):
    """One long video, cut into units. Steady time is from the first one's start to the last commit."""
    with tempfile.TemporaryDirectory() as name:
        shots(Path(name, "videos", "long.mp4"), [16 * UNITS_A_WORKER * workers])
        wall = run(Path(name), workers, seconds=UNIT_SECONDS, notes=Path(name, "notes"))
        last_commit = max(part.stat().st_mtime for part in Path(name).glob("run/_work/*/clips-*"))
        steady = last_commit - read_notes(Path(name, "notes"))[0]["started"]
    return {
        "workers": workers,
        "efficiency": UNITS_A_WORKER * UNIT_SECONDS / steady,
        "start_and_finish_seconds": wall - steady,
    }


def driver_cost(videos):
    with tempfile.TemporaryDirectory() as name:
        first = shots(Path(name, "videos", "0.mp4"), [8])
        for number in range(1, videos):
            # Identical files would share their work.
            first.with_stem(str(number)).write_bytes(first.read_bytes() + str(number).encode())
        wall, cpu = run(Path(name), 2), time.process_time()
        rerun = run(Path(name), 2)
    return {
        "videos": videos,
        "seconds": wall,
        "driver_cpu_seconds": cpu,
        "driver_peak_mb": peak_megabytes(),
        "rerun_seconds": rerun,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="*", default=[1, 2, 4, 8])
    parser.add_argument("--videos", type=int, nargs="*", default=[1000, 10_000])
    options = parser.parse_args()
    for measure, size in [(efficiency, n) for n in options.workers] + [
        (driver_cost, n) for n in options.videos
    ]:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            print(json.dumps({"model": "stand-in"} | fresh.submit(measure, size).result()), flush=True)
