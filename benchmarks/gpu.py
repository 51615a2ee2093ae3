"""Check and time the probe, the encoders and a whole scan, on random models of the real ones' shapes.

It needs no Ray and no download. With only torch, transformers and numpy, it leaves out the whole scan, which
also takes PyAV, OpenCV, pyarrow, pydantic and scipy. Without a GPU it runs at a tiny size.
"""

import argparse
import json
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).parents[1]))

from dualvad_ray.models.engine import Engine  # isort: skip
import numpy as np
import torch
import transformers

from benchmarks.harness.meter import counting_flops, matmul_flops, now
from benchmarks.harness.random_models import (
    INTERNVL3_2B,
    INTERNVL_TINY_DYNAMIC,
    TINY_VISION,
    WORDS,
    internvl_parts,
    xclip,
)
from benchmarks.harness.reference import plain_likelihoods, reference_likelihoods
from dualvad_ray.models.chat import Frames
from dualvad_ray.models.encoder import ImageTower
from dualvad_ray.models.families import InternVL
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.models.prompts import QuestionSet
from dualvad_ray.models.video_encoder import VideoTower

ON_GPU = torch.cuda.is_available()
DEVICE, DTYPE = torch.device("cuda" if ON_GPU else "cpu"), torch.bfloat16 if ON_GPU else torch.float32
STRETCH_FRAMES = 256
QUESTIONS = tuple(f"Answer YES or NO. Is the severity of this clip at least {k / 10}?" for k in range(1, 11))
QUESTION_SET = QuestionSet(WORDS.partition(" Answer")[0], QUESTIONS, (("Yes", "No"),) * 10)


class BareInternVL(InternVL):
    """InternVL without its processor, which needs torchvision."""

    def __init__(self, model, tokenizer):
        statistics = SimpleNamespace(image_mean=[0.485, 0.456, 0.406], image_std=[0.229, 0.224, 0.225])
        processor = SimpleNamespace(
            tokenizer=tokenizer,
            video_token="<video>",
            image_processor=statistics,
            apply_chat_template=tokenizer.apply_chat_template,
        )
        super().__init__(model, processor)

    def processor_inputs(self, clip, prompt):
        tokens = self.tokenise(prompt.replace(self.placeholder, self.video_text(clip)))
        return {"input_ids": torch.tensor([tokens]), "pixel_values": self.pixel_values(clip.pixels)}


def make_clips(count):
    """Clips as `paper` makes them at 30 frames a second: ten frames each, one of them new."""
    pixels = list(np.random.default_rng(0).integers(0, 256, (count + 18, 240, 320, 3), np.uint8))
    return [Frames(range(at, at + 20, 2), pixels[at : at + 20 : 2], range(10)) for at in range(count)]


def preference(logprobs):
    return (logprobs[0::2] - logprobs[1::2]).sigmoid().cpu()


def seconds(work):
    start = now(DEVICE)
    work()
    return now(DEVICE) - start


def waits_for_the_gpu(work):
    """Count the times that the host waits for the GPU during the work."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


def throughput(flops, elapsed):
    peak = matmul_flops(DEVICE, DTYPE)
    return {
        "tflops": flops / elapsed / 1e12,
        "matmul_tflops": peak / 1e12,
        "share_of_matmul": flops / elapsed / peak,
    }


def measure_screen(stretches):
    """Time the encoder as a worker runs it: a stretch at a time, from bytes on the host to embeddings."""
    torch.manual_seed(0)
    with DEVICE:  # The defaults are the base model's shape.
        config = transformers.SiglipVisionConfig(**{} if ON_GPU else TINY_VISION)
        model = transformers.SiglipVisionModel(config).eval().requires_grad_(False)
    random, count = np.random.default_rng(0), STRETCH_FRAMES if ON_GPU else 8
    frames, larger = (
        list(random.integers(0, 256, (count, *size, 3), np.uint8)) for size in ((224, 224), (240, 320))
    )
    expected = ImageTower(model).embed(frames[:8])
    tower = ImageTower(model.to(DTYPE))
    with counting_flops(model) as counted:  # These runs also warm the kernels up.
        found = tower.embed(frames)
    tower.embed(larger)
    as_decoded, resized = (
        seconds(lambda each=each: [tower.embed(each) for _ in range(stretches)]) / stretches
        for each in (frames, larger)
    )
    return {
        "least_cosine_with_float32": float((found[:8] * expected).sum(axis=1).min()),
        "frames_a_second": count / as_decoded,
        "frames_a_second_resized_on_the_device": count / resized,
        "batch_frames": tower.batch,
    } | throughput(counted["flops"], as_decoded)


def measure_video_encoder(stretches):
    """Time the video encoder in the same way, on the most clips that one stretch can have."""
    torch.manual_seed(0)
    with DEVICE:
        model, _ = xclip(is_tiny=not ON_GPU)
    tower, count = VideoTower(model.eval().requires_grad_(False)), STRETCH_FRAMES // 2 if ON_GPU else 4
    clips = list(
        np.random.default_rng(0).integers(0, 256, (count, tower.frames, tower.side, tower.side, 3), np.uint8)
    )
    expected = tower.embed(clips[:4])
    model.to(DTYPE)
    with counting_flops(model) as counted:
        found = tower.embed(clips)
    elapsed = seconds(lambda: [tower.embed(clips) for _ in range(stretches)]) / stretches
    return {
        "least_cosine_with_float32": float((found[:4] * expected).sum(axis=1).min()),
        "clips_a_second": count / elapsed,
        "batch_clips": tower.batch,
    } | throughput(counted["flops"], elapsed)


def whole_scan(family, video_seconds, reference_seconds_a_clip):
    try:
        from benchmarks.harness.gpu_scan import measure_scan
    except ModuleNotFoundError as error:
        return f"not run, since {error.name} is not installed"
    return measure_scan(family, video_seconds, reference_seconds_a_clip)


def measure(clips, batch_clips, video_seconds):
    torch.manual_seed(0)
    with DEVICE:
        model, tokenizer = internvl_parts(INTERNVL3_2B if ON_GPU else INTERNVL_TINY_DYNAMIC)
    family, clips = BareInternVL(model.eval().requires_grad_(False), tokenizer), make_clips(clips)

    def gap():
        ours = Engine(family).likelihoods(clips[:1], QUESTION_SET, FeatureCache())[0]
        return float(
            (preference(ours) - preference(plain_likelihoods(family, clips[0], QUESTION_SET))).abs().max()
        )

    result = {
        "device": torch.cuda.get_device_name() if ON_GPU else "cpu, tiny model",
        "max_probability_gap": gap(),
    }
    if ON_GPU:
        for weights in model.parameters():  # As loading does, this leaves the rotary frequencies in float32.
            weights.data = weights.data.to(DTYPE)
        result["max_probability_gap_bfloat16"] = gap()
    engine = Engine(family, batch_clips)

    def run_engine():
        cache, size = FeatureCache(), engine.batch["clips"]
        for at in range(0, len(clips), size):
            cache.keep_only(at, sys.maxsize)
            engine.likelihoods(clips[at : at + size], QUESTION_SET, cache)

    with counting_flops(model) as counted:  # This run also warms the kernels up.
        run_engine()
    if ON_GPU:
        result["waits_for_the_gpu"] = waits_for_the_gpu(run_engine)
    reference_likelihoods(family, clips[0], QUESTION_SET)
    a_clip = {
        "engine": seconds(run_engine) / len(clips),
        "reference": seconds(
            lambda: [reference_likelihoods(family, clip, QUESTION_SET) for clip in clips[:4]]
        )
        / len(clips[:4]),
        "plain": seconds(lambda: plain_likelihoods(family, clips[0], QUESTION_SET)),
    }
    return result | {
        "seconds_a_clip": a_clip,
        "speedup_over_reference": a_clip["reference"] / a_clip["engine"],
        "batch_clips": engine.batch["clips"],
        **throughput(counted["flops"] / len(clips), a_clip["engine"]),
        "scan": whole_scan(family, video_seconds, a_clip["reference"]),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=128)
    parser.add_argument("--batch-clips", type=int)
    parser.add_argument("--stretches", type=int, default=20, help="of 256 frames, for the screen")
    parser.add_argument("--scan-seconds", type=int, default=120 if ON_GPU else 8, help="of video")
    options = parser.parse_args()
    result = measure(options.clips, options.batch_clips, options.scan_seconds) | {
        "screen": measure_screen(options.stretches),
        "video_encoder": measure_video_encoder(options.stretches),
    }
    print(json.dumps(result, indent=2))
    cosines = (result[name]["least_cosine_with_float32"] for name in ("screen", "video_encoder"))
    sys.exit(result["max_probability_gap"] > 1e-4 or min(cosines) < 0.99)
