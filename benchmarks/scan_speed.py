"""Time the whole `dualvad scan` command on busy footage and on still cameras, and what Ray adds to a job."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import dualvad_ray  # isort: skip  # It sets up OpenMP, so it goes before torch.
from benchmarks import real_footage
from benchmarks.footage import shots
from benchmarks.processes import seconds_of, time_scan, with_a_stand_in
from benchmarks.speed import time_reference
from benchmarks.stand_in import weightless_model
from dualvad_ray.cameras.reading import open_video
from dualvad_ray.storage import Location
from dualvad_ray.video.clips import ClipGrid, spread

REFERENCE_CLIPS = 2  # before the scan, and as many after it, since a shared machine's speed drifts


def made(file, write):
    """Write the footage unless an earlier call has."""
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        write(file)
    return file


def busy(options):
    file = made(options.footage / "busy/busy.mp4", lambda f: real_footage.write_busy_footage(options.data, f))
    paper = dualvad_ray.Scorer(dualvad_ray.load_settings(*options.config, overrides=options.set))
    video = open_video(Location.of(file), paper.settings)
    grid = ClipGrid(video.index, paper.settings.clips)
    clips = [grid.clip(centre) for centre in grid.centres[spread(REFERENCE_CLIPS, len(grid.centres))]]
    paper.score_clip(list(video.read([0])))  # Warms the kernels up.
    with tempfile.TemporaryDirectory() as out:
        before, _ = time_reference(paper, video, clips)
        seconds = time_scan(file, out, options.config, options.set)
        after, _ = time_reference(paper, video, clips)
        rerun = time_scan(file, out, options.config, options.set)
    return {
        "video_seconds": round(video.index.duration),
        "scan_seconds": round(seconds, 1),
        "reference_seconds_a_clip": [round(before, 1), round(after, 1)],
        "scan_speedup": round((before + after) / 2 * len(grid.centres) / seconds, 1),
        "rerun_seconds": round(rerun, 1),
    }


def still(options):
    return {camera: _still_camera(camera, options) for camera in real_footage.CAMERAS}


def _still_camera(camera, options):
    file = made(
        options.footage / camera / "hour.mp4",
        lambda f: real_footage.write_still_camera(options.data, f, camera),
    )
    decoding = seconds_of(["ffmpeg", "-v", "error", "-i", file, "-f", "null", "-"])
    with tempfile.TemporaryDirectory() as out:
        seconds = time_scan(file, out, options.config, options.set)
        peaks = dualvad_ray.Run(out).events["peak_time"].to_pylist()
    starts = [60 * minute + real_footage.INCIDENT_START for minute in real_footage.INCIDENT_MINUTES]
    found = sum(
        any(-1 <= peak - start <= real_footage.INCIDENT_SECONDS for peak in peaks) for start in starts
    )
    return {
        "ffmpeg_seconds": round(decoding, 1),
        "scan_seconds": round(seconds, 1),
        "share_of_decoding": round(seconds / decoding, 2),
        "incidents_found": f"{found} of {len(starts)}",
        "other_alarms": len(peaks) - found,
    }


def start(options):
    """Time `probe` on one short video with a model that takes no time, three times over."""
    with tempfile.TemporaryDirectory() as folder:
        video, model = shots(Path(folder, "short.mp4"), [80]), weightless_model(Path(folder, "model"))
        command = [*with_a_stand_in(), "probe", video, "--config=cpu", f"--set=model.name={model}"]
        return {"seconds": [round(seconds_of([*command, f"--out={folder}/{turn}"]), 1) for turn in range(3)]}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (busy, still, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with videos/")
    parser.add_argument(
        "--footage", type=Path, default=Path("runs/footage"), help="where the long videos are kept"
    )
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--config", action="append", default=[])
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        print(json.dumps({name: parts[name](options)}, indent=2), flush=True)
