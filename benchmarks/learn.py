"""Measure on the fall videos what `train-head` gains from labels, and `learn` from ten verdicts.

For the first, every third recording is held out. For the second, all videos count as one camera.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.harness.processes import PROGRAM
from dualvad_ray import Run, learn_from_verdicts, load_settings
from dualvad_ray.store.excerpts import Excerpt
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.store.tables import by_video
from dualvad_ray.verdicts.log import Remarks
from dualvad_ray.verdicts.verdicts import Verdicts

DRAWS = 10


def write_splits(folder, videos):
    names = sorted(file.name for file in videos.glob("*.mp4"))
    test = [name for name in names if int(name[-6:-4]) % 3 == 0]
    train = [name for name in names if name not in test]
    (folder / "test.txt").write_text("\n".join(test))
    (folder / "train.txt").write_text("\n".join(train))
    labels = (f"{name},{'fall' if is_fall(name) else 'normal'}" for name in train)
    (folder / "labels.csv").write_text("\n".join(["video,label", *labels]))


def is_fall(name):
    return name.startswith("fall")


def figures(run, names, threshold):
    scores = dict(zip(run.videos["video"].to_pylist(), run.videos["score"].to_pylist(), strict=True))
    own, falls = np.array([scores[name] for name in names]), np.array(list(map(is_fall, names)))
    return [roc_auc_score(falls, own), (own[falls] >= threshold).mean(), (own[~falls] >= threshold).sum()]


def after_verdicts(run, chosen, best, threshold):
    with tempfile.TemporaryDirectory() as folder:
        verdicts = Verdicts(files := RunFiles(Run(shutil.copytree(run.folder.path, f"{folder}/run"))))
        for name in chosen:
            excerpt = Excerpt.of(files, name, best[name]["start"], best[name]["end"])
            verdicts.add(excerpt, Remarks(verdict="real" if is_fall(name) else "false_alarm"))
        learn_from_verdicts(files.run)
        rest = [name for name in best if name not in chosen]
        return [figures(each, rest, threshold) for each in (run, Run(files.run.folder))]


def measure_verdicts(run):
    """Each verdict is taken from the annotations, on a video's highest candidate."""
    threshold, random = load_settings("scan", "cpu").events.threshold, np.random.default_rng(0)
    best = {name: events.to_pylist()[0] for name, events in by_video(run.events).items()}
    ranked = sorted(best, key=lambda name: -best[name]["peak_score"])
    calm = [name for name in ranked if not is_fall(name)]
    plans = {
        "the highest ten": [ranked[:10]],
        "ten at random from the upper half": [
            random.choice(ranked[: len(ranked) // 2], 10, False) for _ in range(DRAWS)
        ],
        "the ten highest false alarms": [calm[:10]],
    }
    for plan, draws in plans.items():
        before, after = np.mean(
            [after_verdicts(run, chosen, best, threshold) for chosen in draws], axis=0
        ).round(3)
        names = ("video AUC", "falls that raise an alarm", "false alarms")
        print(json.dumps({plan: dict(zip(names, zip(before, after, strict=True), strict=True))}))


def main(options):
    folder, data = options.folder, options.data.resolve()
    videos, annotations = data / "videos/falls", f"--annotations={data / 'annotations/falls.csv'}"

    def dualvad(*arguments):
        start = time.monotonic()
        done = subprocess.run([*PROGRAM, *arguments], cwd=folder, check=True, stdout=subprocess.PIPE)
        print(f"dualvad {arguments[0]} took {time.monotonic() - start:.0f} seconds", flush=True)
        return done.stdout

    def measure(run, against):
        compared = [annotations, "--list=test.txt", f"--compare={against}", "--json"]
        result = json.loads(dualvad("evaluate", run, *compared))
        for name, side in ((run, result), *result["comparison"].items()):
            if isinstance(side, dict):
                figures = {m: [side[m], side["intervals"][m]] for m in ("frame_auc", "abnormal_only_auc")}
                print(json.dumps({against if name == "other" else name: figures}))
        print(json.dumps({"position alone": result["baselines"]["position"]}), flush=True)

    folder.mkdir(parents=True, exist_ok=True)
    write_splits(folder, videos)
    dualvad("scan", videos, "--out=screen", "--config=cpu", "--set=events.threshold=0")
    measure_verdicts(Run(folder / "screen"))
    for name, labels in (("from_times", annotations), ("from_labels", "--labels=labels.csv")):
        dualvad("train-head", "screen", labels, "--list=train.txt", f"--out={name}.yaml")
        shutil.copytree(folder / "screen", folder / name, dirs_exist_ok=True)
        dualvad("scan", videos, f"--out={name}", "--config=cpu", f"--config={name}.yaml")
        measure(name, "screen")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with videos/ and annotations/")
    parser.add_argument("folder", type=Path)
    main(parser.parse_args())
