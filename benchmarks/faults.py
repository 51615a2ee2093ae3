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

from benchmarks.footage import shots
from benchmarks.processes import PROGRAM, descendants, survivors
from benchmarks.random_models import save_tiny
from dualvad_ray import Run

JOBS = {
    "probe": ["probe", "--set=job.unit_clips=4"],
    "probe fast": ["probe", "--config=fast", "--set=job.unit_clips=4"],
    "build-qa": ["build-qa", "--set=job.unit_clips=4"],
}


def outputs(out):
    if (out / "qa.json").exists():
        return [(out / name).read_text() for name in ("records.jsonl", "segments.jsonl")]
    run = Run(out)
    return [table.to_pylist() for table in (run.videos, run.clips, run.timeline, run.events, run.segments)]


def parts(out):
    """Return when each committed part was written."""
    files = (
        file
        for pattern in ("clips/*.parquet", "lesson-*.json", "scores-*.json")
        for file in out.rglob(pattern)
    )
    return {file: file.stat().st_mtime_ns for file in files}


def start(command, out):
    return subprocess.Popen([*command, f"--out={out}"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def trial(command, out, victim, moment, chance):
    """Kill at `moment`: (parts committed, then seconds). Return what was wrong, or None if too late."""
    job = start(command, out)
    while job.poll() is None and len(parts(out)) < moment[0]:
        time.sleep(0.02)
    time.sleep(moment[1])
    while job.poll() is None and victim == "worker" and not descendants(job.pid, "MapWorker"):
        time.sleep(0.1)
    workers = descendants(job.pid, "MapWorker")
    if job.poll() is not None or (victim == "worker" and not workers):
        job.wait()
        return None
    committed = parts(out)
    (job if victim == "driver" else chance.choice(workers)).kill()
    problems = ["the job did not outlive its worker"] if job.wait() and victim == "worker" else []
    problems += ["workers were left"] if survivors(workers) else []
    problems += ["the rerun failed"] if victim == "driver" and start(command, out).wait() else []
    return problems + (["committed work was redone"] if committed.items() - parts(out).items() else [])


def main(folder, kills, seed):
    for number, lengths in enumerate([[200, 150], [90], [60, 120, 70]]):
        shots(folder / "videos" / f"{number}.mp4", lengths, seed=number)
    common = [
        str(folder / "videos"),
        "--config=cpu",
        f"--set=model.name={save_tiny('internvl', folder / 'model')}",
    ]
    commands, chance = {name: [*PROGRAM, *job, *common] for name, job in JOBS.items()}, random.Random(seed)
    for name, command in commands.items():
        if start(command, folder / name).wait():
            sys.exit(f"the clean {name} failed")
    done = failures = 0
    while done < kills:
        name, victim = list(JOBS)[done % len(JOBS)], ("driver", "worker")[done % 2]
        # One kill in four comes before any model has answered; the others, amid the answers.
        early = chance.random() < 0.25
        moment = (
            (0, chance.uniform(0, 15))
            if early
            else (chance.randrange(1, len(parts(folder / name))), chance.uniform(0, 0.1))
        )
        out = Path(tempfile.mkdtemp(dir=folder))
        if (problems := trial(commands[name], out, victim, moment, chance)) is not None:
            problems = problems or (["the outputs differ"] if outputs(out) != outputs(folder / name) else [])
            done, failures = done + 1, failures + bool(problems)
            report = {
                "job": name,
                "killed": victim,
                "after_parts": moment[0],
                "and_seconds": round(moment[1], 2),
            }
            print(json.dumps(report | {"problems": problems}), flush=True)
    print(f"{kills - failures} of {kills} runs equal the clean one.")
    return failures > 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name), **vars(parser.parse_args())))
