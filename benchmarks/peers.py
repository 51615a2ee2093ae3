"""Time the screen and the probe beside what a user would otherwise pick, on the same weights and footage.

The screen's peer passes every sampled frame through transformers. The probe's is llama.cpp's server with
prefix caching, which needs `llama-server` on the path and the `gguf` package.
"""

import argparse
import base64
import io
import json
import re
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import dualvad_ray  # isort: skip  # It sets up OpenMP, so it goes before torch.
from functools import partial

import av
import numpy as np
import requests
import torch
import transformers
from PIL import Image
from scipy.special import expit

from benchmarks.llama_cpp import llama_server
from dualvad_ray.cameras.reading import open_video
from dualvad_ray.models.chat import Frames
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.probe.questions import SeverityQuestions
from dualvad_ray.scan.crops import CropSizes
from dualvad_ray.scan.decode import decode_unit, screen_units
from dualvad_ray.scan.encoders import Encoders
from dualvad_ray.scan.evidence.picture import Picture
from dualvad_ray.scan.verify import Candidate, IncidentQuestions
from dualvad_ray.storage import Location
from dualvad_ray.video.clips import ClipGrid, spread, step_frames
from dualvad_ray.vlm.likelihoods import matrix
from dualvad_ray.vlm.prober import ClipProber

PLAIN_BATCH, PAPER_CLIPS, SCAN_FRAMES = 16, 16, 6
# The server gives the likelihoods of one next token, so both sides get spellings of one token.
SPELLINGS = {
    "prompt.question": "Answer Yes or No. Is the severity of this clip at least {threshold}?",
    "prompt.yes_answers": "Yes",
    "prompt.no_answers": "No",
}
ONE_FRAME = re.compile("<fake_token_around_image>.*?<fake_token_around_image>")


def timed(work):
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start


def compare_screens(file):
    """Time both from the file to the whole pictures' embeddings in its first unit, with the models loaded."""
    settings = dualvad_ray.load_settings("scan", "cpu")
    settings = settings.replace("screen", video_model=None)
    (encoders := Encoders(settings)).load_towers()
    video, embedder = open_video(Location.of(file), settings), Picture(settings, encoders)
    stretch = screen_units(video.index, settings)[0]
    steps = step_frames(video.index, settings.clips)[stretch].tolist()
    model = transformers.AutoModel.from_pretrained(settings.screen.model)
    processor = transformers.AutoImageProcessor.from_pretrained(settings.screen.model)

    @torch.inference_mode()
    def plain():
        with av.open(file) as container:
            frames = zip(range(steps[-1] + 1), container.decode(video=0), strict=False)
            pictures = [frame.to_image() for number, frame in frames if number in steps]
        batches = (pictures[at : at + PLAIN_BATCH] for at in range(0, len(pictures), PLAIN_BATCH))
        vectors = [
            model.get_image_features(**processor(b, return_tensors="pt")).pooler_output for b in batches
        ]
        return torch.nn.functional.normalize(torch.cat(vectors)).numpy()

    expected, theirs = timed(plain)

    def screen():
        unit = decode_unit(video, stretch, CropSizes(encoders.image_tower.side), settings)
        return unit.frames[unit.new], embedder.measure(embedder.extract(unit), lambda steps: None)["vectors"]

    (frames, vectors), ours = timed(screen)
    shown = vectors[np.searchsorted(frames, steps, side="right") - 1]
    return {
        "seconds_a_step": {"ours": ours / len(steps), "transformers": theirs / len(steps)},
        "speedup": theirs / ours,
        "mean_cosine": float((shown * expected).sum(axis=1).mean()),
    }


def questions_of(prober):
    return (IncidentQuestions if prober.settings.scans else SeverityQuestions)(prober.settings)


def ask_the_server(url, prober, video, clip):
    """Return the preference for Yes under each question, and the tokens that the server had to read."""
    family, asked = prober.engine.family, questions_of(prober).about(clip)
    frames = Frames(clip.frames, list(video.read(clip.frames)), clip.times)
    marker = requests.get(f"{url}/props", timeout=60).json()["media_marker"]
    video_text, side = (
        ONE_FRAME.sub(marker, family.video_text(frames)),
        family.model.config.vision_config.image_size,
    )
    pictures, odds, tokens = [], [], 0
    for pixels in frames.pixels:
        Image.fromarray(pixels).resize((side, side), Image.Resampling.LANCZOS).save(
            data := io.BytesIO(), "BMP"
        )
        pictures.append(base64.b64encode(data.getvalue()).decode())
    for question in asked.questions:
        text = family.prompt(asked.system, question).replace(family.placeholder, video_text)
        request = {"prompt": {"prompt_string": text, "multimodal_data": pictures}, "cache_prompt": True}
        reply = requests.post(
            f"{url}/completion", json=request | {"n_predict": 1, "n_probs": 20}, timeout=900
        )
        reply.raise_for_status()
        top = {t["token"]: t["logprob"] for t in reply.json()["completion_probabilities"][0]["top_logprobs"]}
        odds.append(top[" Yes"] - top[" No"])
        tokens += reply.json()["timings"]["prompt_n"]
    return expit(odds), tokens


def compare_probes(file, kinds, server_options):
    """Time clips in a row as `paper` probes them, and single frames with three questions as `scan` does."""
    probers = {
        name: ClipProber(dualvad_ray.load_settings(name, "cpu", overrides=SPELLINGS))
        for name in ("paper", "scan")
    }
    video = open_video(Location.of(file), probers["paper"].settings)
    grid = ClipGrid(video.index, probers["paper"].settings.clips)
    clips = {
        "paper": [grid.clip(centre) for centre in grid.centres[len(grid.centres) // 2 :][:PAPER_CLIPS]],
        "scan": [
            Candidate(at, (at,), (0,), (0, 1, 2)) for at in spread(SCAN_FRAMES, video.index.frames).tolist()
        ],
    }
    results, expected = {}, {}
    for name, prober in probers.items():
        rows, seconds = timed(
            partial(prober.probe, video, "", clips[name], questions_of(prober), FeatureCache())
        )
        odds = matrix(rows, "yes_logprob") - matrix(rows, "no_logprob")
        expected[name] = expit(odds[:, ~np.isnan(odds[0])])
        results[name] = {"ours": {"seconds_a_clip": seconds / len(rows)}}
    for kind in kinds:
        with llama_server(probers["paper"].engine.family, kind, server_options) as url:
            for name, count in (("scan", SCAN_FRAMES), ("paper", 2)):  # Its time a clip does not fall.
                replies, seconds = timed(
                    lambda: [ask_the_server(url, probers[name], video, c) for c in clips[name][:count]]  # noqa: B023
                )
                found, tokens = zip(*replies, strict=True)
                results[name][f"llama.cpp {kind}"] = {
                    "seconds_a_clip": seconds / count,
                    "tokens_a_clip": np.mean(tokens),
                    "max_probability_gap": np.abs(found - expected[name][:count]).max(),
                }
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video")
    parser.add_argument("--gguf", nargs="*", default=["F32"], help="the formats; none skips llama.cpp")
    parser.add_argument("--server", default="", help="more options for llama-server")
    options = parser.parse_args()
    print(json.dumps({"screen": compare_screens(options.video)}, indent=2), flush=True)
    if options.gguf:
        print(
            json.dumps(
                {"probe": compare_probes(options.video, options.gguf, options.server.split())}, indent=2
            )
        )
