"""Compare the cost of a whole job on ten-second files with that on the same footage in one file."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.processes import PROGRAM
from dualvad_ray import Run

START = datetime(2026, 1, 5, 14, 30)


def write(source, folder, seconds):
    """Write the source, repeated to that length at 15 frames a second, once whole and once in pieces."""
    whole, ffmpeg = folder / "one file" / f"gate_{START:%Y%m%d_%H%M%S}.mp4", ["ffmpeg", "-v", "error"]
    for name in ("one file", "ten-second files"):
        (folder / name).mkdir()
    encoding = ["-t", str(seconds), "-vf", "fps=15", "-an", "-g", "15", "-sc_threshold", "0"]
    subprocess.run([*ffmpeg, "-stream_loop", "-1", "-i", source, *encoding, whole], check=True)
    cutting = ["-c", "copy", "-f", "segment", "-segment_time", "10", "-reset_timestamps", "1"]
    subprocess.run([*ffmpeg, "-i", whole, *cutting, folder / "%05d.mp4"], check=True)
    for piece in sorted(folder.glob("*.mp4")):
        start = START + timedelta(seconds=10 * int(piece.stem))
        piece.rename(folder / "ten-second files" / f"gate_{start:%Y%m%d_%H%M%S}.mp4")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `dualvad probe`.")
    parser.add_argument("video")
    parser.add_argument("--seconds", type=int, default=60)
    options, others = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        write(options.video, Path(name), options.seconds)
        for form in ("one file", "ten-second files"):
            command = [*PROGRAM, "probe", Path(name, form), f"--out={name}/run of {form}", "--config=fast"]
            start = time.monotonic()
            subprocess.run([*command, "--config=recorder", *others], check=True, capture_output=True)
            run, row = (
                Run(f"{name}/run of {form}"),
                {"form": form, "seconds": round(time.monotonic() - start)},
            )
            row |= {
                count: run.info["counts"][count] for count in ("videos", "clips_probed", "frames_encoded")
            }
            events = [
                (f"{e['start_time']:%M:%S}", round(e["peak_score"], 6)) for e in run.events[:3].to_pylist()
            ]
            print(json.dumps(row | {"events": events}), flush=True)
