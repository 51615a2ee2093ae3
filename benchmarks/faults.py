"""Kill the driver or a worker at random moments of `probe` and `build-qa`, and compare with a clean run."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.harness.footage import shots
from benchmarks.harness.processes import PROGRAM, descendants, survivors, wait_for
from benchmarks.harness.random_models import save_tiny
from dualvad_ray import Run

JOBS = {
    "probe": ["probe"],
    "build-qa": ["build-qa"],
    "probe fast": ["probe", "--config=fast", "--set=allocation.clips_per_minute=30"],
}
PARTS = ("clips-*.parquet", "coarse-*.parquet", "whole.parquet", "lesson-*.json", "scores-*.json")


def outputs(out):
    if (out / "qa.json").exists():
        return [(out / name).read_text() for name in ("records.jsonl", "segments.jsonl")]
    run = Run(out)
    return [table.to_pylist() for table in (run.videos, run.clips, run.timeline, run.events, run.segments)]


def parts(out):
    """Return when each committed part was written."""
    return {file: file.stat().st_mtime_ns for pattern in PARTS for file in out.glob(f"**/_work/*/{pattern}")}


def start(command, out):
    return subprocess.Popen([*command, f"--out={out}"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def troubled_run(command, out, moments, chance):
    """Kill after each number of committed parts, restarting a killed driver. Return kills and problems."""
    job, committed, kills, problems = start(command, out), {}, [], []
    for moment in moments:
        wait_for(lambda job=job, moment=moment: job.poll() is not None or len(parts(out)) >= moment, 600)
        time.sleep(chance.uniform(0, 0.1 if moment else 12))  # With no part yet: anywhere in starting up.
        if job.poll() is not None:
            break
        committed, workers = parts(out) | committed, descendants(job.pid, "MapWorker")
        kills.append(
            f"{chance.choice(['driver', 'worker']) if workers else 'driver'} after {len(committed)} parts"
        )
        if kills[-1].startswith("worker"):
            chance.choice(workers).kill()
            continue
        job.kill()
        job.wait()
        problems += ["workers outlived their driver"] if survivors(workers) else []
        job = start(command, out)
    problems += [f"exit code {job.returncode}"] if job.wait() else []
    return kills, problems + (["committed work was redone"] if committed.items() - parts(out).items() else [])


def main(folder, kills, kills_a_run, seed):
    for number, lengths in enumerate([[300, 250], [190], [160, 220, 170]]):
        shots(folder / "videos" / f"{number}.mp4", lengths, seed=number)
    model = save_tiny("internvl", folder / "model")
    common = [str(folder / "videos"), "--config=cpu", f"--set=model.name={model}", "--set=job.unit_clips=2"]
    chance, done, runs, failures = random.Random(seed), 0, 0, 0
    while done < kills:
        name = list(JOBS)[runs % len(JOBS)]
        command, clean, out = [*PROGRAM, *JOBS[name], *common], folder / name, folder / str(runs)
        if not clean.exists() and start(command, clean).wait():
            sys.exit(f"the clean {name} failed")
        count = min(kills_a_run, kills - done)
        moments = chance.sample(range(1, len(parts(clean)) - 2), count)
        moments[0] *= chance.random() < 0.5
        killed, problems = troubled_run(command, out, sorted(moments), chance)
        problems = problems or (["the outputs differ"] if outputs(out) != outputs(clean) else [])
        done, runs, failures = done + len(killed), runs + 1, failures + bool(problems)
        print(json.dumps({"job": name, "killed": killed, "problems": problems}), flush=True)
    print(f"After {done} kills, {runs - failures} of {runs} runs equal the clean one.")
    return failures > 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--kills-a-run", type=int, default=7, choices=range(1, 11))
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name), **vars(parser.parse_args())))
