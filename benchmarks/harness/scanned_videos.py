"""Scan development videos once, and then score their stored embeddings in any way, without an encoder."""

import dataclasses
import tempfile
from pathlib import Path

import dualvad_ray  # isort: skip  # It sets up OpenMP, so it goes before torch.
import numpy as np

from benchmarks.harness.alarm_figures import Top
from benchmarks.harness.development_set import development_videos
from benchmarks.harness.distant_footage import write_distant
from dualvad_ray.datasets.annotations import read_annotations
from dualvad_ray.scan.naming import describe_peak
from dualvad_ray.scan.score import SCREENING, read_embeddings, score_steps
from dualvad_ray.scan.screen import MatchingStage
from dualvad_ray.scoring.methods import method_for
from dualvad_ray.scoring.work import work_of
from dualvad_ray.storage import Location
from dualvad_ray.store.embeddings import EMBEDDINGS
from dualvad_ray.store.outputs import INDEX, MemoryStore
from dualvad_ray.store.run_manifest import is_run
from dualvad_ray.timeline.scores import smooth_by_time

ANNOTATIONS = {
    "ucf_crime": "annotations/ucf_crime/official/Temporal_Anomaly_Annotation.txt",
    "xd_violence": "annotations/xd_violence/official/annotations.txt",
    "falls": "annotations/falls.csv",
}


class ScannedVideo:
    """One video, with a copy of its stored work in memory."""

    def __init__(self, run, entry, known):
        stored = work_of(run.folder, entry, method_for(run.settings))
        self.entry, self.known, self.work = entry, known, dataclasses.replace(stored, outputs=MemoryStore())
        self.work.outputs.write(INDEX, stored.index)
        for unit, arrays in enumerate(read_embeddings(stored, run.settings)):
            self.work.outputs.write(EMBEDDINGS.of(unit), arrays)
        self.is_abnormal = None  # for each frame, if the video has labelled times

    def findings(self, settings, answers=None):
        """`settings` must look for what the video was last matched with."""
        return score_steps(self.work, settings, answers)

    def top(self, findings):
        scores = smoothed(findings)
        return Top(self.known, scores.max(), describe_peak(findings, int(scores.argmax()))["label"])


def smoothed(findings):
    return smooth_by_time(findings.scores, findings.times, findings.settings.timeline.sigma)


def match(videos, settings):
    """Compare the videos' embeddings with the sentences of these settings."""
    (stage := MatchingStage(settings)).prepare(None)
    for video in videos:
        video.work.outputs.write(SCREENING, stage.run(video.work, 0))


def scanned(folder, known, out, settings):
    """Return the `known` videos, by name below a folder. Those that the run `out` lacks are scanned first."""
    run = dualvad_ray.Run(out) if is_run(Location.of(out)) else None
    if run is None or known.keys() - set(run.videos["video"].to_pylist()):
        with tempfile.NamedTemporaryFile("w", suffix=".txt") as listed:
            print(*known, sep="\n", file=listed, flush=True)
            run = dualvad_ray.probe_dataset(folder, out, settings, only=listed.name)
    videos = [ScannedVideo(run, entry, known[name]) for name, entry in sorted(run.entries(known).items())]
    match(videos, settings)
    return videos


def scanned_from_afar(root, known, out, settings):
    """Return the fight clips and their normal ones as a street camera would show them."""
    scenes = [root / name for name, video in known.items() if video.folder == "normal"]
    clips = {
        name: video._replace(is_distant=True) for name, video in known.items() if video.folder == "fights"
    }
    folder = Path(f"{out}-distant")
    for name in clips:
        if not (folder / "videos" / name).exists():
            write_distant(root / name, scenes, folder / "videos" / name)
    return scanned(folder / "videos", clips, folder / "run", settings)


def development_scans(data: Path, out, settings, set_aside=False):
    """Return the videos of the cameras that are set aside, or of the others, with their distant copies."""
    known = {name: v for name, v in development_videos(data).items() if v.is_set_aside == set_aside}
    videos = scanned(data / "videos", known, out, settings)
    add_labelled_times(data, videos)
    return videos + scanned_from_afar(data / "videos", known, out, settings)


def add_labelled_times(data: Path, videos):
    for file in ANNOTATIONS.values():
        truth = read_annotations(data / file, None)
        labels = truth.labels_for([video.entry for video in videos])
        for video in (video for video in videos if video.entry.name in labels):
            index = video.work.index
            video.is_abnormal = np.zeros(index.frames, bool)
            for start, end in truth.spans(labels[video.entry.name], "lavad", index.frames, index.times):
                video.is_abnormal[start:end] = True
