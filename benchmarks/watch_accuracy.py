"""Play the development videos live, one after another, and compare `watch`'s frame AUC with `scan`'s."""

import argparse
import itertools
import json
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
from sklearn.metrics import roc_auc_score

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.live import StreamServer
from benchmarks.processes import PROGRAM
from benchmarks.watch import Watch
from dualvad_ray import Run
from dualvad_ray.core.timeline import at_frames
from dualvad_ray.io.annotations import Label, read_annotations
from dualvad_ray.io.names import stem
from dualvad_ray.io.storage import Location
from dualvad_ray.io.synthetic import write_video
from dualvad_ray.io.video import Video

FPS, SIZE, DARK_FRAMES = 30, (320, 240), 1050  # The dark start lasts longer than any wait to reconnect.


def write_programme(file, videos, annotations):
    """Join the videos between dark stretches, and return which of their frames are abnormal."""
    truth, labels = [], {stem(name): label for name, label in annotations.labels.items()}

    def frames():
        yield from [dark := np.zeros((*SIZE[::-1], 3), np.uint8)] * DARK_FRAMES
        for path in videos:
            video = Video(Location.of(path))
            abnormal = np.zeros(video.index.frames, bool)
            for start, end in annotations.spans(
                labels.get(stem(path.name), Label()), "lavad", len(abnormal), None
            ):
                abnormal[start:end] = True
            truth.extend(abnormal)
            yield from video.read(range(len(abnormal)), SIZE)
        yield from [dark] * 2 * FPS

    write_video(file, frames(), FPS, g=str(2 * FPS), sc_threshold="0")
    return np.array(truth)


def frame_auc(run, camera, truth):
    """Lay the scores of a camera's files end to end, from the first frame that is not dark."""
    scores, dark, steps = [], 0, dict(run.each_video("timeline"))
    for row in (row for row in run.videos.to_pylist() if camera in row["video"]):
        if dark == len(scores):
            with av.open(row["uri"]) as file:
                dark += sum(
                    1
                    for _ in itertools.takewhile(
                        lambda f: f.to_ndarray(format="gray").max() < 30, file.decode(video=0)
                    )
                )
        own = steps[row["video"]]
        scores.extend(at_frames(own["score"].to_numpy(), own["frame"].to_numpy(), np.arange(row["frames"])))
    return round(roc_auc_score(truth, scores[dark : dark + len(truth)]), 3)


def main(data, folder):
    (folder / "videos").mkdir(parents=True)
    sets = {
        "ucf": ("ucf_crime/test", next(data.rglob("Temporal_Anomaly_Annotation*.txt"))),
        "falls": ("falls", data / "annotations/falls.csv"),
    }
    truths = {}
    for name, (videos, annotations) in sets.items():
        shuffled = np.random.default_rng(0).permutation(sorted((data / "videos" / videos).glob("*.mp4")))
        truths[name] = write_programme(
            folder / "videos" / f"{name}.mp4", shuffled, read_annotations(annotations)
        )
    with StreamServer(folder) as server:
        watch = Watch(folder, list(map(server.address, sets)))
        watch.start()
        try:
            watch.wait_until_ready()
            for playing in [
                server.play(name, folder / "videos" / f"{name}.mp4", loop=False) for name in sets
            ]:
                playing.wait()
            time.sleep(30)
        finally:
            watch.stop()
    subprocess.run(
        [*PROGRAM, "scan", folder / "videos", f"--out={folder / 'scan'}", "--config=cpu"], check=True
    )
    for command, run in (("watch", Run(folder / "run")), ("scan", Run(folder / "scan"))):
        figures = {name: frame_auc(run, name, truth) for name, truth in truths.items()}
        print(json.dumps({command: figures | {"questions": len(run.clips), "events": len(run.events)}}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with videos/ and annotations/")
    parser.add_argument("folder", type=lambda path: Path(path).resolve(), help="a new folder")
    main(**vars(parser.parse_args()))
