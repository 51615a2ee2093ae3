"""Compare the CPU time of reading the same H.264 footage from MP4, AVI, a raw stream and a restarting one."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.footage import shots
from dualvad_ray import load_settings
from dualvad_ray.cameras.reading import open_video
from dualvad_ray.storage import Location
from dualvad_ray.video.clips import ClipGrid

FPS, MINUTE = 15, [300, 300, 300]
ANNEX_B = ["-bsf:v", "h264_mp4toannexb"]


def write(minute, form, minutes):
    """Repeat one minute of video without encoding it again. The MP4 file must be written first."""
    file, mp4 = minute.with_name(f"long.{form}"), minute.with_name("long.mp4")
    source = {"mp4": ["-stream_loop", str(minutes - 1), "-i", minute], "ts": ["-i", minute]}.get(
        form, ["-i", mp4]
    )
    options = ["-c", "copy", *(ANNEX_B if form != "mp4" else [])]
    subprocess.run(["ffmpeg", "-v", "error", "-y", *source, *options, file], check=True)
    if form == "ts":
        file.write_bytes(file.read_bytes() * minutes)
    return file


def read_as_a_job_does(file):
    """Index the file, and then open it afresh for each unit of `paper`. Return a checksum of all frames."""
    settings, checksum = load_settings("cpu", overrides={"video.fps": FPS}), 0
    index = open_video(Location.of(file), settings).index
    grid, size = ClipGrid(index, settings.clips), settings.job.unit_clips
    for start in range(0, len(grid.centres), size):
        frames = sorted(
            {frame for centre in grid.centres[start : start + size] for frame in grid.clip(centre).frames}
        )
        for pixels in open_video(Location.of(file), settings, index).read(frames):
            checksum = zlib.crc32(pixels, checksum)
    return checksum


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, nargs="+", default=[1, 10])
    parser.add_argument("--forms", nargs="+", default=["avi", "264", "ts"], help="to compare with MP4")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        minute = shots(Path(folder, "minute.mp4"), MINUTE, FPS, size=(160, 120))
        for hours in options.hours:
            for form in ("mp4", *options.forms):
                file, start = write(minute, form, round(hours * 60)), time.process_time()
                checksum, seconds = read_as_a_job_does(file), time.process_time() - start
                if form == "mp4":
                    right_checksum, mp4_seconds = checksum, seconds
                row = {"hours": hours, "form": form, "cpu_seconds": round(seconds, 1)}
                row |= {
                    "times_mp4": round(seconds / mp4_seconds, 2),
                    "same_frames": checksum == right_checksum,
                }
                print(json.dumps(row), flush=True)
