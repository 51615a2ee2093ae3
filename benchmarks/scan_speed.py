"""Time the whole `dualvad scan` command on ten minutes of busy real footage, against the reference recipe."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import dualvad_ray  # isort: skip  # It sets up OpenMP, so it goes before torch.
from benchmarks.processes import PROGRAM
from benchmarks.speed import time_reference
from dualvad_ray.core.clips import ClipGrid, spread
from dualvad_ray.io.readers import open_video
from dualvad_ray.io.storage import Location

SECONDS, REFERENCE_CLIPS = 600, 2


def write_busy_footage(data, file):
    """Join the surveillance videos of the development set, and repeat them up to ten minutes."""
    sources = sorted([*data.glob("videos/ucf_crime/*/*.mp4"), *data.glob("videos/by_class/*.mp4")])
    inputs, once = [part for source in sources for part in ("-i", source)], file.with_stem("once")
    each = "".join(f"[{at}:v]scale=320:240,setsar=1,fps=30[{at}];" for at in range(len(sources)))
    joining = each + "".join(f"[{at}]" for at in range(len(sources))) + f"concat={len(sources)}"
    command = ["ffmpeg", "-v", "error", *inputs, "-filter_complex", joining, "-an", once]
    subprocess.run(command, check=True)
    repeating = ["-stream_loop", "-1", "-i", once, "-t", str(SECONDS), "-c", "copy"]
    subprocess.run(["ffmpeg", "-v", "error", *repeating, file], check=True)
    return file


def time_scan(video, configs, overrides):
    """Return the seconds from starting the command to its end, with Ray, loading and the report."""
    options = [*(f"--config={name}" for name in configs), *(f"--set={pair}" for pair in overrides)]
    with tempfile.TemporaryDirectory() as out:
        start = time.monotonic()
        subprocess.run([*PROGRAM, "scan", video, f"--out={out}", *options], check=True, capture_output=True)
        return time.monotonic() - start


def measure(data, options):
    with tempfile.TemporaryDirectory() as folder:
        file = write_busy_footage(data, Path(folder, "busy.mp4"))
        seconds = time_scan(file, options.config, options.set)
        paper = dualvad_ray.Scorer(dualvad_ray.load_settings(*options.config, overrides=options.set))
        video = open_video(Location.of(file), paper.settings)
        grid = ClipGrid(video.index, paper.settings.clips)
        paper.score_clip(list(video.read([0])))  # Warms the kernels up.
        sample = grid.centres[spread(REFERENCE_CLIPS, len(grid.centres))]
        a_clip, _ = time_reference(paper, video, [grid.clip(centre) for centre in sample])
    return {
        "video_seconds": round(video.index.duration),
        "scan_seconds": round(seconds, 1),
        "reference_seconds_a_clip": round(a_clip, 1),
        "scan_speedup": round(a_clip * len(grid.centres) / seconds, 1),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with videos/")
    parser.add_argument("--config", action="append", default=[])
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    print(json.dumps(measure(options.data, options), indent=2))
