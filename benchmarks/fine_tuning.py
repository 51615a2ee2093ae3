"""Run DUAL-VAD's loop on the development videos, and measure it on the cameras that are set aside.

It runs the real commands, and each resumes when this is run again.
"""

import argparse
import csv
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import dualvad_ray  # isort: skip  # It sets up OpenMP, so it goes before torch.
import numpy as np

from benchmarks.accuracy import model_answers
from benchmarks.harness.alarm_figures import CLIP_FOLDERS, auc
from benchmarks.harness.development_set import development_videos
from benchmarks.harness.processes import PROGRAM
from benchmarks.harness.scanned_videos import ANNOTATIONS, scanned
from dualvad_ray.cli import output
from dualvad_ray.datasets.annotations import read_annotations
from dualvad_ray.video.names import stem

CONFIGS = Path(__file__).parents[1] / "configs"
RECIPE = CONFIGS / "smolvlm2_lora.yaml"
RESAMPLES = 2000
# The screen places the incidents of the longer videos that have no times.
BUILDING = ["--set=segments.scorer=screen", "--set=screen.int8=true"]
# One clip covers a video of two seconds.
PROBING = ["--set=clips.stride=100000", "--set=clips.shared_frames=false", "--set=clips.frames=4"]


def write_annotations(file, data, videos):
    """Give each video its class and its camera, and its incidents' frames where a dataset has them."""
    labels = (read_annotations(data / name).labels for name in ANNOTATIONS.values())
    events = {stem(name): label.intervals for each in labels for name, label in each.items()}
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows(
            [
                ("video", "start_frame", "end_frame", "class", "camera"),
                *(
                    (video.name, *event, video.category or "normal", video.camera)
                    for video in videos
                    for event in events.get(stem(video.name)) or [("", "")]
                ),
            ]
        )


def resampled_aucs(clips, scores):
    """Return the AUC, and then that of each resample. Whole cameras are drawn, as their clips are alike."""
    cameras, camera_of = np.unique([clip.camera for clip in clips], return_inverse=True)
    draws = np.random.default_rng(0).multinomial(len(cameras), [1 / len(cameras)] * len(cameras), RESAMPLES)
    values = np.array([scores[clip.name] for clip in clips])
    is_abnormal = np.array([bool(clip.category) for clip in clips])
    times_drawn = [np.ones(len(clips), int), *draws[:, camera_of]]
    return np.array([auc(values.repeat(times), is_abnormal.repeat(times)) for times in times_drawn])


def print_gains(title, clips, scores_by_name):
    """Print each row's clip AUC, and its paired gain over the first row, with 95% intervals."""

    def shown(aucs):
        return "{:.3f} ({:.2f} to {:.2f})".format(aucs[0], *np.nanpercentile(aucs[1:], (2.5, 97.5)))

    groups = [clips, *([clip for clip in clips if clip.folder == folder] for folder in CLIP_FOLDERS)]
    aucs = {name: [resampled_aucs(g, scores) for g in groups] for name, scores in scores_by_name.items()}
    base = next(iter(aucs.values()))[0]
    output.heading(title)
    output.table(
        ("", "all clips", "gain", *CLIP_FOLDERS),
        [(name, shown(own[0]), shown(own[0] - base), *map(shown, own[1:])) for name, own in aucs.items()],
    )


def print_as_verifier(videos, clips, folder, benchmarks):
    """Scan the clips, and have each model answer the scan's own questions about each clip's best step."""
    settings = dualvad_ray.load_settings("cpu", "scan")
    scans = scanned(videos, {clip.name: clip for clip in clips}, folder / "scan", settings)
    base = dualvad_ray.load_settings("cpu", RECIPE).model
    answers = {"no answers": {}}
    for name in ("before", *benchmarks):
        adapter = None if name == "before" else str(folder / "tuned" / name / "adapter")
        model = base.model_copy(update={"adapter": adapter})
        answers[name] = model_answers(scans, settings.model_copy(update={"model": model}), within=1)
    scores = {
        name: {scan.known.name: scan.top(scan.findings(settings, own.get(scan))).score for scan in scans}
        for name, own in answers.items()
    }
    print_gains("Clip AUC of `scan`, with each model as its verifier:", clips, scores)
    for name, own in scores.items():
        alarms = [clip for clip in clips if own[clip.name] >= settings.events.threshold]
        true = sum(bool(clip.category) for clip in alarms)
        output.stdout(f"{name}: {true} true alarms and {len(alarms) - true} false ones")


def main(options, extra):
    folder, data = options.folder, options.data.resolve()
    videos = list(development_videos(data).values())
    clips = [video for video in videos if video.is_set_aside and video.folder in CLIP_FOLDERS]
    used = [*clips, *(video for video in videos if not video.is_set_aside)]
    folder.mkdir(parents=True, exist_ok=True)
    write_annotations(folder / "annotations.csv", data, used)
    for name, listed in (("used.txt", used), ("test.txt", clips)):
        (folder / name).write_text("\n".join(video.name for video in listed))

    def dualvad(*arguments):
        recipe = ["--config=cpu", f"--config={RECIPE}"]
        subprocess.run([*PROGRAM, arguments[0], *recipe, *arguments[1:], *extra], cwd=folder, check=True)

    def probed(name, *flags):
        dualvad("probe", data / "videos", "--list=test.txt", f"--out=probed/{name}", *PROBING, *flags)
        rows = dualvad_ray.Run(folder / "probed" / name).videos
        return dict(zip(rows["video"].to_pylist(), rows["score"].to_pylist(), strict=True))

    lists = ["--list=used.txt", "--test-list=test.txt", "--annotations=annotations.csv"]
    dualvad("build-qa", data / "videos", "--out=qa", *lists, *BUILDING)
    scores = {"before": probed("before")}
    for name in options.benchmarks:
        dualvad("train", "qa", f"--out=tuned/{name}", f"--config={CONFIGS / 'ablations' / name}.yaml")
        scores[name] = probed(name, f"--set=model.adapter=tuned/{name}/adapter")
    print_gains("Clip AUC of `probe`, before and after training on each benchmark:", clips, scores)
    print_as_verifier(data / "videos", clips, folder, options.benchmarks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to each command.")
    parser.add_argument("data", type=Path, help="the folder with videos/ and annotations/")
    parser.add_argument("folder", type=Path)
    choices = ("image", "video", "both")
    parser.add_argument("--benchmarks", nargs="+", choices=choices, default=choices)
    main(*parser.parse_known_args())
