"""What ten verdicts, and `dualvad learn`, do to the ranking of the other fall videos.

The verdicts are taken from the annotations, on each chosen video's highest candidate.
All videos count as one camera.
"""

import argparse
import json
import logging
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

sys.path.insert(0, str(Path(__file__).parents[1]))

from dualvad_ray import Run, learn_from_verdicts, load_settings, probe_dataset
from dualvad_ray.store.excerpts import Excerpt
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.store.tables import by_video
from dualvad_ray.verdicts.log import Remarks
from dualvad_ray.verdicts.verdicts import Verdicts

DRAWS = 10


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


def main(options):
    logging.disable(logging.WARNING)
    threshold, random = load_settings("scan", "cpu").events.threshold, np.random.default_rng(0)
    settings = load_settings("scan", "cpu", overrides={"events.threshold": 0})
    run = probe_dataset(options.data / "videos/falls", options.run, settings)
    best = {name: events.to_pylist()[0] for name, events in by_video(run.events).items()}
    ranked = sorted(best, key=lambda name: -best[name]["peak_score"])
    calm = [name for name in ranked if not is_fall(name)]
    plans = {
        "the highest ten, which are all real": [ranked[:10]],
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with videos/ and annotations/")
    parser.add_argument("run", help="where the videos are scanned to, or have been")
    main(parser.parse_args())
