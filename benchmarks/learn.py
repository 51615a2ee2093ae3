"""Train the screen's head on the fall videos.

Every third recording is held out. It runs the real commands, and each resumes when this is run again.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.processes import PROGRAM


def write_splits(folder, videos):
    names = sorted(file.name for file in videos.glob("*.mp4"))
    test = [name for name in names if int(name[-6:-4]) % 3 == 0]
    train = [name for name in names if name not in test]
    (folder / "test.txt").write_text("\n".join(test))
    (folder / "train.txt").write_text("\n".join(train))
    labels = (f"{name},{'fall' if name.startswith('fall') else 'normal'}" for name in train)
    (folder / "labels.csv").write_text("\n".join(["video,label", *labels]))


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
    dualvad("scan", videos, "--out=screen", "--config=cpu")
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
