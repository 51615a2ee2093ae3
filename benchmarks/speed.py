"""Time the reference recipe, `paper`, `fast` and `scan` on one model, device and video.

The first three are timed from file to scores, and `scan` as a whole command, with Ray and loading.
"""

import argparse
import json
import resource
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import dualvad_ray  # isort: skip  # It sets up OpenMP, so it goes before torch.
import numpy as np
import torch
from scipy.special import expit
from scipy.stats import spearmanr

from benchmarks.harness.meter import counting_flops, matmul_flops, now, timing
from benchmarks.harness.processes import time_scan
from benchmarks.harness.reference import reference_likelihoods
from dualvad_ray.cameras.reading import open_video
from dualvad_ray.models.chat import Frames
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.models.kernels import fast_linear
from dualvad_ray.pipeline.clip_stage import PROBED_CLIPS
from dualvad_ray.probe.ordinal import clip_preferences
from dualvad_ray.probe.questions import SeverityQuestions
from dualvad_ray.storage import Location
from dualvad_ray.video.clips import ClipGrid, spread
from dualvad_ray.vlm.weights import load_model


def time_reference(scorer, video, clips):
    """Return the mean seconds a clip, and the preferences for YES."""
    family = scorer.prober.engine.family
    start, logprobs = now(family.model.device), []
    for clip in clips:
        frames = Frames(clip.frames, list(video.read(clip.frames)), clip.times)
        logprobs.append(
            reference_likelihoods(family, frames, SeverityQuestions(scorer.settings).about()).double().numpy()
        )
    seconds = (now(family.model.device) - start) / len(clips)
    columns = SeverityQuestions(scorer.settings).columns(np.array(logprobs))
    return seconds, expit(np.subtract(columns["yes_logprob"], columns["no_logprob"]))


def time_engine(scorer, work):
    """Return what `work` returns, and where its time went."""
    engine, seconds = scorer.prober.engine, Counter()
    with (
        counting_flops(engine.family.model) as counted,
        timing(engine.family, "encode", engine.device, seconds, "vision"),
        timing(engine, "likelihoods", engine.device, seconds, "model"),
    ):
        start = now(engine.device)
        result = work()
        total = now(engine.device) - start
    stages = {
        "vision_tower": seconds["vision"],
        "language_model": seconds["model"] - seconds["vision"],
        "decoding_and_segmenting": total - seconds["model"],  # only what the model had to wait for
    }
    return result, {"seconds": total, "seconds_by_stage": stages, "gflops": counted["flops"] / total / 1e9}


def time_job(file, settings):
    """Return the seconds from a Ray job's first unit starting to its last being committed."""
    with tempfile.TemporaryDirectory() as folder:
        dualvad_ray.probe_dataset(file, folder, settings)
        parts = sorted(Path(folder).glob("_work/*/clips-*"), key=lambda part: part.stat().st_mtime)
        first_unit = PROBED_CLIPS.decode(parts[0].read_bytes()).seconds
        return parts[-1].stat().st_mtime - parts[0].stat().st_mtime + first_unit


def measure(options):
    configs = [name for name in options.config if name not in ("paper", "fast", "scan")]
    settings = {
        preset: dualvad_ray.load_settings(preset, *configs, overrides=options.set)
        for preset in ("paper", "fast")
    }
    family = load_model(settings["paper"].model)
    paper, fast = (dualvad_ray.Scorer(settings[preset], family) for preset in ("paper", "fast"))
    video = open_video(Location.of(options.video), paper.settings)
    grid = ClipGrid(video.index, paper.settings.clips)
    duration = video.index.duration
    steps = len(grid.centres)
    paper.score_clip(list(video.read([0])))  # Warms the kernels up.

    count = min(options.paper_clips or steps, steps)
    clips = [grid.clip(centre) for centre in grid.centres[(steps - count) // 2 :][:count]]
    if count == steps:
        whole, timed_paper = time_engine(paper, lambda: paper.score(options.video))
        probed = whole.clips
    else:
        whole = None
        probed, timed_paper = time_engine(
            paper,
            lambda: paper.prober.probe(video, "", clips, SeverityQuestions(paper.settings), FeatureCache()),
        )
    sample = spread(options.reference_clips, count)
    a_clip, expected = time_reference(paper, video, [clips[at] for at in sample])
    with fast_linear(family.model):
        a_tuned_clip, _ = time_reference(paper, video, [clips[at] for at in sample])
    # The sampled clips may have more frames than the average one, so the time is scaled by frames.
    frames = sum(len(grid.clip(centre).frames) for centre in grid.centres)
    full_clips = frames / np.mean([len(clips[at].frames) for at in sample])
    sampled, timed_fast = time_engine(fast, lambda: fast.score(options.video))

    seconds = {"reference": a_clip * full_clips, "paper": timed_paper["seconds"] * steps / count}
    seconds["fast"] = timed_fast["seconds"]
    if options.scan:
        with tempfile.TemporaryDirectory() as out:
            seconds["scan"] = time_scan(options.video, out, configs, options.set)
    found = clip_preferences(probed, paper.settings.replace("probe", temperature=1.0).probe)[sample]
    result = {
        "model": paper.settings.model.name,
        "device": f"{family.model.device}, {paper.settings.model.dtype}, {torch.get_num_threads()} threads",
        "video_seconds": duration,
        "paper_speedup": seconds["reference"] / seconds["paper"],
        "fast_speedup": seconds["reference"] / seconds["fast"],
        "scan_speedup": seconds["reference"] / seconds["scan"] if options.scan else None,
        "max_probability_gap": float(np.abs(found - expected).max()),
        "paper_speedup_same_kernels": a_tuned_clip * full_clips / seconds["paper"],
        "timeline_spearman": whole and _spearman(whole.timeline["score"], sampled.timeline["score"]),
        "seconds_per_video_second": {name: value / duration for name, value in seconds.items()},
        "reference": {"clips_timed": len(sample), "clips": steps, "seconds_a_clip": a_clip},
        "paper": {"clips_timed": count, **timed_paper},
        "fast": {"clips": len(sampled.clips), "frames_encoded": fast.frames_encoded, **timed_fast},
        "matmul_gflops": matmul_flops(family.model.device, family.model.dtype) / 1e9,
        "peak_memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        / (2**20 if sys.platform == "darwin" else 1024),
    }
    if family.model.device.type == "cuda":
        result["peak_gpu_memory_mb"] = torch.cuda.max_memory_allocated() / 2**20
    if options.job:
        result["job_share_of_engine"] = seconds["paper"] / time_job(options.video, paper.settings)
    return result, sampled


def _spearman(first, second):
    value = spearmanr(first.to_numpy(), second.to_numpy()).statistic
    return float(value) if np.isfinite(value) else None


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video")
    parser.add_argument("--config", action="append", default=[])
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument(
        "--reference-clips", type=int, default=3, help="clips to time the reference recipe on"
    )
    parser.add_argument(
        "--paper-clips", type=int, help="time `paper` on this many clips in a row, not on all"
    )
    parser.add_argument("--no-scan", dest="scan", action="store_false", help="do not time `scan`")
    parser.add_argument("--job", action="store_true", help="also time the Ray job")
    parser.add_argument("--json", action="store_true")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    from dualvad_ray.config import flatten

    options = parse()
    try:
        result, _ = measure(options)
    except dualvad_ray.DualVadError as error:
        sys.exit(f"Error: {error}")
    lines = (
        f"{name:48}{value:.4g}" if isinstance(value, float) else f"{name:48}{value}"
        for name, value in flatten(result).items()
    )
    print(json.dumps(result, indent=2) if options.json else "\n".join(lines))
