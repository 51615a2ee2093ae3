"""Check the engine against the plain pass on a random model of InternVL3-2B's shape, and time both.

It needs only torch, transformers and numpy, and no download. Without a GPU it runs at a tiny size.
"""

import argparse
import json
import sys
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).parents[1]))

from dualvad_ray.models.engine import Engine  # isort: skip
import numpy as np
import torch

from benchmarks.meter import counting_flops, matmul_flops, now
from benchmarks.random_models import INTERNVL3_2B, INTERNVL_TINY, WORDS, internvl_parts
from benchmarks.reference import plain_likelihoods, reference_likelihoods
from dualvad_ray.models.families import Frames, InternVL
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.models.prompts import QuestionSet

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


def measure(clips, batch_clips=None):
    on_gpu = torch.cuda.is_available()
    device, dtype = torch.device("cuda" if on_gpu else "cpu"), torch.bfloat16 if on_gpu else torch.float32
    torch.manual_seed(0)
    with device:
        model, tokenizer = internvl_parts(INTERNVL3_2B if on_gpu else INTERNVL_TINY)
    family, clips = BareInternVL(model.eval().requires_grad_(False), tokenizer), make_clips(clips)

    def gap():
        ours = Engine(family).likelihoods(clips[:1], QUESTION_SET, FeatureCache())[0]
        return float(
            (preference(ours) - preference(plain_likelihoods(family, clips[0], QUESTION_SET))).abs().max()
        )

    result = {
        "device": torch.cuda.get_device_name() if on_gpu else "cpu, tiny model",
        "max_probability_gap": gap(),
    }
    if on_gpu:
        for weights in model.parameters():  # As loading does, this leaves the rotary frequencies in float32.
            weights.data = weights.data.to(dtype)
        result["max_probability_gap_bfloat16"] = gap()
    engine = Engine(family, batch_clips)

    def run_engine():
        cache, size = FeatureCache(), engine.batch["clips"]
        for at in range(0, len(clips), size):
            cache.keep_only(at, sys.maxsize)
            engine.likelihoods(clips[at : at + size], QUESTION_SET, cache)

    def seconds(work):
        start = now(device)
        work()
        return now(device) - start

    with counting_flops(model) as counted:  # This run also warms the kernels up.
        run_engine()
    reference_likelihoods(family, clips[0], QUESTION_SET)
    a_clip = {
        "engine": seconds(run_engine) / len(clips),
        "reference": seconds(
            lambda: [reference_likelihoods(family, clip, QUESTION_SET) for clip in clips[:4]]
        )
        / len(clips[:4]),
        "plain": seconds(lambda: plain_likelihoods(family, clips[0], QUESTION_SET)),
    }
    achieved, peak = counted["flops"] / len(clips) / a_clip["engine"], matmul_flops(device, dtype)
    return result | {
        "seconds_a_clip": a_clip,
        "speedup_over_reference": a_clip["reference"] / a_clip["engine"],
        "batch_clips": engine.batch["clips"],
        "tflops": achieved / 1e12,
        "matmul_tflops": peak / 1e12,
        "share_of_matmul": achieved / peak,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=128)
    parser.add_argument("--batch-clips", type=int)
    result = measure(**vars(parser.parse_args()))
    print(json.dumps(result, indent=2))
    sys.exit(result["max_probability_gap"] > 1e-4)
