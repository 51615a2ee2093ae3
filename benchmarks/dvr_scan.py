"""Compare `dualvad scan` with DVR-Scan, a motion detector, on an archive made of the set-aside cameras.

Each incident lies between minutes in which its camera's picture stands still, with sensor noise. The videos
of ordinary traffic are repeated. Both tools run with their defaults. Install DVR-Scan in an environment of
its own, since it brings another OpenCV.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import av
import numpy as np

from benchmarks.harness.alarm_figures import CLIP_FOLDERS
from benchmarks.harness.development_set import development_videos
from benchmarks.harness.processes import time_scan
from benchmarks.harness.real_footage import ffmpeg, join, write_as_a_camera
from dualvad_ray import Run

FPS, PIECE_SECONDS = 15, 10
STILL_SECONDS, TRAFFIC_SECONDS = 120, 180  # on either side of an incident, and of each ordinary camera
CLIPS_OF_A_KIND = 5  # The short fights and crashes come from so many cameras each.
LEAD_SECONDS = 2  # A person watches so much before and after an event, as DVR-Scan's own events include.


def chosen_videos(data):
    """Return all longer videos that are set aside, and the first clip of some cameras with short ones."""
    set_aside = [video for video in development_videos(data).values() if video.is_set_aside]
    chosen = [video for video in set_aside if video.folder not in CLIP_FOLDERS]
    for folder in CLIP_FOLDERS:
        by_camera = {v.camera: v for v in reversed(set_aside) if v.folder == folder and v.category}
        chosen += [by_camera[camera] for camera in sorted(by_camera)[:CLIPS_OF_A_KIND]]
    return chosen


def duration(file):
    with av.open(str(file)) as container:
        return container.duration / av.time_base


def write_camera(source, file, has_incident):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        video = write_as_a_camera(source, folder / "video.mp4", FPS)
        if not has_incident:
            return join([video] * round(TRAFFIC_SECONDS / duration(video)), file)
        ffmpeg("-sseof", -1, "-i", source, "-update", 1, "-pix_fmt", "rgb24", folder / "last.png")
        ffmpeg("-i", folder / "last.png", "-pix_fmt", "yuv420p", "-crf", 10, "-loop", 1, folder / "last.mkv")
        before, after = (
            [write_as_a_camera(shown, folder / f"{side}.mp4", FPS, PIECE_SECONDS, PIECE_SECONDS)]
            * (STILL_SECONDS // PIECE_SECONDS)
            for side, shown in (("before", source), ("after", folder / "last.mkv"))
        )
        return join([*before, video, *after], file)


def by_dualvad(folder):
    with tempfile.TemporaryDirectory() as out:
        seconds, spans = time_scan(folder, out, (), ()), {file.name: [] for file in folder.iterdir()}
        for event in Run(out).events.to_pylist():
            spans[event["video"]].append((event["start"] - LEAD_SECONDS, event["end"] + LEAD_SECONDS))
    return seconds, spans


def by_dvr_scan(folder, program):
    """It takes one camera at a time, so as many run at once as there are cores."""

    def spans_in(file):
        printed = subprocess.check_output([program, "--input", file, "--scan-only", "--quiet"], text=True)
        codes = [code.split(":") for code in printed.strip().split(",") if code]
        return (np.array(codes, float).reshape(-1, 2, 3) @ [3600, 60, 1]).tolist()

    start, files = time.monotonic(), sorted(folder.iterdir())
    with ThreadPoolExecutor(cpu_count()) as threads:
        spans = dict(zip((file.name for file in files), threads.map(spans_in, files), strict=True))
    return time.monotonic() - start, spans


def figures(seconds, spans, lengths, with_incident):
    """An incident is found if any event overlaps its video."""
    shown = {name: np.zeros(round(FPS * length), bool) for name, length in lengths.items()}
    for name, own in spans.items():
        for start, end in own:
            shown[name][max(round(FPS * start), 0) : round(FPS * end)] = True
    still = FPS * STILL_SECONDS
    found = sum(shown[name][still:-still].any() for name in with_incident)
    return {
        "seconds": round(seconds),
        "incidents found": f"{found} of {len(with_incident)}",
        "minutes to watch": round(sum(each.sum() for each in shown.values()) / FPS / 60, 1),
        "of them with no incident": round(
            sum(each.sum() for name, each in shown.items() if name not in with_incident) / FPS / 60, 1
        ),
    }


def main(options):
    folder, with_incident = options.footage.resolve(), []
    folder.mkdir(parents=True, exist_ok=True)
    for video in chosen_videos(options.data):
        if not (file := folder / video.name.replace("/", "-")).exists():
            write_camera(options.data / "videos" / video.name, file, bool(video.category))
        with_incident += [file.name] * bool(video.category)
    lengths = {file.name: duration(file) for file in folder.iterdir()}
    print(json.dumps({"cameras": len(lengths), "minutes": round(sum(lengths.values()) / 60)}), flush=True)
    print(json.dumps({"dualvad": figures(*by_dualvad(folder), lengths, with_incident)}), flush=True)
    print(json.dumps({"DVR-Scan": figures(*by_dvr_scan(folder, options.program), lengths, with_incident)}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with videos/ and annotations/")
    parser.add_argument("--program", default="dvr-scan")
    parser.add_argument("--footage", type=Path, default=Path("runs/footage/archive"), help="where it is kept")
    main(parser.parse_args())
