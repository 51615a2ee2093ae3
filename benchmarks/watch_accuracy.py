"""Play the development videos to `watch`, each as a camera, and compare the frame AUC with `scan`'s.

A video is cut at its key frames, as a stream would be, and each piece arrives when it would be finished.
The pieces go into a watched folder, since a recorder that connects to a stream misses its first seconds.
"""

import argparse
import json
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.processes import PROGRAM
from benchmarks.real_footage import ffmpeg
from benchmarks.watch import Watch
from dualvad_ray import Run
from dualvad_ray.datasets.annotations import Label, read_annotations
from dualvad_ray.storage import Location
from dualvad_ray.timeline.scores import at_frames
from dualvad_ray.video.decoding import Video
from dualvad_ray.video.names import stem
from dualvad_ray.watching.streams.cutter import FILE_SECONDS

SETS = {"ucf_crime/test": "Temporal_Anomaly_Annotation*.txt", "falls": "falls.csv"}


def cut(videos, folder):
    """Return each piece with its camera, its start and its end. The videos follow each other."""
    pieces, second = [], 0.0
    for video in videos:
        (own := folder / stem(video.name)).mkdir(parents=True)
        options = f"-an -c copy -f segment -segment_time {FILE_SECONDS} -reset_timestamps 1"
        ffmpeg("-i", video, *options.split(), own / "%03d.mp4")
        for piece in sorted(own.iterdir()):
            start, second = second, second + Video(Location.of(piece)).index.end
            pieces.append((piece, own.name, start, second))
    return pieces


def play(pieces, folder):
    began = time.time()
    for piece, camera, start, end in pieces:
        time.sleep(max(began + end - time.time(), 0))
        moment = datetime.fromtimestamp(began + start, UTC)
        file = folder / f"{moment:%Y-%m-%d/%H}/{camera}/{moment:%M.%S}.{moment.microsecond // 1000:03}.mp4"
        file.parent.mkdir(parents=True, exist_ok=True)
        piece.rename(file)


def frame_auc(run, videos, annotations):
    scores, steps = {stem(video.name): [] for video in videos}, dict(run.each_video("timeline"))
    for row in run.videos.to_pylist():
        if (name := row["camera"] or stem(row["video"])) in scores:
            own = steps[row["video"]]
            scores[name].extend(
                at_frames(own["score"].to_numpy(), own["frame"].to_numpy(), np.arange(row["frames"]))
            )
    labels, truth = {stem(name): label for name, label in annotations.labels.items()}, []
    for name, own in scores.items():
        truth.append(np.zeros(len(own), bool))
        for start, end in annotations.spans(labels.get(name, Label()), "lavad", len(own), None):
            truth[-1][start:end] = True
    return round(roc_auc_score(np.concatenate(truth), np.concatenate(list(scores.values()))), 3)


def main(data, folder, scan):
    videos = {name: sorted((data / "videos" / name).glob("*.mp4")) for name in SETS}
    pieces = cut([video for each in videos.values() for video in each], folder / "pieces")
    (folder / "recorder").mkdir()
    watch = Watch(folder, [folder / "recorder", "--set=watch.silence_seconds=null"])
    watch.start()
    try:
        watch.wait_until_ready()
        play(pieces, folder / "recorder")
        time.sleep(30)
    finally:
        watch.stop()
    sources = [data / "videos" / name for name in SETS]
    subprocess.run(
        [*PROGRAM, "scan", *sources, f"--out={scan}", "--config=cpu"], check=True, stdout=sys.stderr
    )
    for name, file in SETS.items():
        annotations = read_annotations(next((data / "annotations").rglob(file)))
        runs = {"watch": Run(folder / "run"), "scan": Run(scan)}
        print(
            json.dumps(
                {name: {command: frame_auc(run, videos[name], annotations) for command, run in runs.items()}}
            )
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with videos/ and annotations/")
    parser.add_argument("folder", type=lambda path: Path(path).resolve(), help="a new folder")
    parser.add_argument("scan", help="where the videos are scanned to, or have been")
    main(**vars(parser.parse_args()))
