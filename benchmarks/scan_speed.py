"""Time the whole `dualvad scan` command: on busy footage, short clips, still cameras and one short video."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import dualvad_ray  # isort: skip  # It sets up OpenMP, so it goes before torch.
from benchmarks.harness import real_footage
from benchmarks.harness.processes import scan_command, seconds_and_megabytes, seconds_of
from benchmarks.harness.real_footage import made
from dualvad_ray.cameras.reading import open_video
from dualvad_ray.storage import Location
from dualvad_ray.video.clips import ClipGrid, spread

REFERENCE_CLIPS = 2  # before the scan, and as many after it, since a shared machine's speed drifts
SHORT_VIDEO = "videos/by_class/Explosion001_x264.mp4"


def scan(footage, options, checkout=None):
    """Return the command's seconds and megabytes, and the times of the peaks that it finds."""
    with tempfile.TemporaryDirectory() as out:
        command = scan_command(footage.resolve(), out, options.config, options.set)
        seconds, megabytes = seconds_and_megabytes(command, cwd=checkout)
        return seconds, megabytes, dualvad_ray.Run(out).events["peak_time"].to_pylist()


def busy_footage(options):
    return made(options.footage / "busy/busy.mp4", lambda f: real_footage.write_busy_footage(options.data, f))


def busy(options):
    from benchmarks.speed import time_reference

    file = busy_footage(options)
    paper = dualvad_ray.Scorer(dualvad_ray.load_settings(*options.config, overrides=options.set))
    video = open_video(Location.of(file), paper.settings)
    grid = ClipGrid(video.index, paper.settings.clips)
    clips = [grid.clip(centre) for centre in grid.centres[spread(REFERENCE_CLIPS, len(grid.centres))]]
    paper.score_clip(list(video.read([0])))  # Warms the kernels up.
    before, _ = time_reference(paper, video, clips)
    seconds, megabytes, _ = scan(file, options)
    result = {"scan_seconds": seconds, "megabytes": megabytes}
    if options.against:
        other_seconds, other_megabytes, _ = scan(file, options, options.against)
        result["other_checkout"] = {"seconds": other_seconds, "megabytes": other_megabytes}
    after, _ = time_reference(paper, video, clips)
    return result | {
        "reference_seconds_a_clip": [round(before, 1), round(after, 1)],
        "scan_speedup": round((before + after) / 2 * len(grid.centres) / seconds, 1),
    }


def clips(options):
    folder = made(
        options.footage / "clips", lambda folder: real_footage.write_clips(busy_footage(options), folder)
    )
    (apart, megabytes, _), (joined, *_) = (
        scan(each, options) for each in (folder, folder.with_suffix(".mp4"))
    )
    return {
        "clips": len(list(folder.iterdir())),
        "seconds": apart,
        "megabytes": megabytes,
        "seconds_in_one_file": joined,
        "ratio": round(apart / joined, 2),
    }


def still(options):
    return {camera: _still_camera(camera, options) for camera in real_footage.CAMERAS}


def _still_camera(camera, options):
    file = made(
        options.footage / camera / "hour.mp4",
        lambda f: real_footage.write_still_camera(options.data, f, camera),
    )
    decoding = seconds_of(["ffmpeg", "-v", "error", "-i", file, "-f", "null", "-"])
    seconds, megabytes, peaks = scan(file, options)
    starts = [60 * minute + real_footage.INCIDENT_START for minute in real_footage.INCIDENT_MINUTES]
    found = sum(
        any(-1 <= peak - start <= real_footage.INCIDENT_SECONDS for peak in peaks) for start in starts
    )
    return {
        "ffmpeg_seconds": round(decoding, 1),
        "scan_seconds": seconds,
        "megabytes": megabytes,
        "share_of_decoding": round(seconds / decoding, 2),
        "incidents_found": f"{found} of {len(starts)}",
        "other_alarms": len(peaks) - found,
    }


def first_event(options):
    """Time one short video three times over, from the command until its event is printed."""

    def seconds():
        with tempfile.TemporaryDirectory() as out:
            start, command = time.monotonic(), scan_command(options.data / SHORT_VIDEO, out, options.config)
            with subprocess.Popen(
                [command[0], "-u", *command[1:]], stdout=subprocess.PIPE, text=True
            ) as process:
                shown = [time.monotonic() for line in process.stdout if Path(SHORT_VIDEO).name in line]
        return round(shown[0] - start, 1)

    return {"seconds": [seconds() for _ in range(3)]}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (busy, clips, still, first_event)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with videos/")
    parser.add_argument(
        "--footage", type=Path, default=Path("runs/footage"), help="where the long videos are kept"
    )
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--against", type=Path, help="another checkout, which also scans the busy footage")
    parser.add_argument("--config", action="append", default=[])
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    for name in options.only or parts:
        print(json.dumps({name: parts[name](options)}, indent=2), flush=True)
