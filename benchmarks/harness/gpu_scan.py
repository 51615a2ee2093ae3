"""The part of `gpu.py` that takes a generated video through a whole scan, in the plain loop."""

import os
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import torch

from benchmarks.harness.footage import shots
from benchmarks.harness.meter import now, timing
from benchmarks.harness.random_models import siglip, xclip
from dualvad_ray import Scorer, load_settings
from dualvad_ray.scan.screen import EmbeddingStage

FPS, SHOT_SECONDS, SIZE = 30, 4, (640, 360)


def measure_scan(family, video_seconds, reference_seconds_a_clip):
    """Scan with random encoders, and with `family` as the model. Every step is a candidate for that."""
    device, seconds = family.model.device, Counter()
    with (
        tempfile.TemporaryDirectory() as name,
        mock.patch.dict(os.environ, DUALVAD_CACHE=name),
        mock.patch("dualvad_ray.scan.verify.CANDIDATE_POINTS", -torch.inf),
    ):
        folder = Path(name)
        scorer = Scorer(_settings(folder, family.model), family)
        # Warms the kernels up.
        scorer.score(shots(folder / "first.mp4", [FPS * SHOT_SECONDS], FPS, size=SIZE))
        video = shots(
            folder / "video.mp4", [FPS * SHOT_SECONDS] * (video_seconds // SHOT_SECONDS), FPS, size=SIZE
        )
        (stage,) = (each for each in scorer._pipeline.stages if isinstance(each, EmbeddingStage))
        with (
            timing(stage, "decode", device, seconds, "decoding on one core"),
            timing(stage.encoders.image_tower, "embed", device, seconds, "image encoder"),
            timing(
                stage.encoders.video_tower,
                "embed",
                device,
                seconds,
                "video encoder, beside the image encoder",
            ),
            timing(scorer.prober, "probe", device, seconds, "model"),
        ):
            start = now(device)
            result = scorer.score(video)
            total = now(device) - start
    return {
        "video_seconds": result.duration,
        "candidates_asked_about": len(result.clips),
        "seconds": total,
        "seconds_by_part": dict(seconds),
        "speedup_over_reference": reference_seconds_a_clip * len(result.timeline) / total,
    }


def _settings(folder, model):
    values = {"model.device": model.device.type, "model.dtype": str(model.dtype).removeprefix("torch.")}
    for setting, build in {"screen.model": siglip, "screen.video_model": xclip}.items():
        torch.manual_seed(0)
        for part in build(is_tiny=model.device.type == "cpu"):
            part.save_pretrained(folder / build.__name__)
        values[setting] = str(folder / build.__name__)
    return load_settings("cpu", "scan", overrides=values | {"allocation.clips_per_minute": 4})
