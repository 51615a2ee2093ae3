"""Use a real OpenAI-compatible server as the model, and compare its scores with the local engine's.

The server is llama.cpp's, on loopback, with the same weights.
"""

import argparse
import io
import sys
import tempfile
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1]))

import dualvad_ray  # isort: skip  # It sets up OpenMP, so it goes before torch.
import numpy as np
import requests
from PIL import Image

from benchmarks.development_set import development_videos
from benchmarks.llama_cpp import CHAT, llama_server
from dualvad_ray.models.prompts import about_frames
from dualvad_ray.storage import Location
from dualvad_ray.video.clips import spread
from dualvad_ray.video.decoding import Video
from dualvad_ray.video.stills import jpeg_bytes
from dualvad_ray.vlm.chat_endpoint import LONGEST_SIDE, QUALITY

SCANNED = "falls/fall-05.mp4"


def prompt_tokens(url):
    """Return how many tokens of prompts the server has worked out, and so not taken from its cache."""
    lines = requests.get(f"{url}/metrics", timeout=10).text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("llamacpp:prompt_tokens_total"))


def with_the_servers_prompt(local, clips):
    """Score the clips locally, from the words and the compressed pictures that the server makes."""
    family, times = local.prober.engine.family, np.arange(len(clips[0])) / local.settings.clips.fps
    picture = f"<fake_token_around_image><global-img>{'<image>' * 64}<fake_token_around_image>"

    def prompt(system, question):
        asked = about_frames(times, question)
        return f"<|im_start|>{system}\n\nUser: {family.placeholder}\n{asked}<end_of_utterance>\nAssistant:"

    def as_received(pixels):
        sent = io.BytesIO(jpeg_bytes(Image.fromarray(pixels), LONGEST_SIDE, QUALITY))
        return Image.open(sent).resize((512, 512), Image.Resampling.BILINEAR)

    with mock.patch.multiple(
        family, prompt=prompt, video_text=lambda clip: "\n".join([picture] * len(times))
    ):
        return np.array([local.score_clip(list(map(as_received, clip))).score for clip in clips])


def print_agreement(title, ours, theirs):
    apart, correlation = np.abs(ours - theirs), np.corrcoef(ours, theirs)[0, 1]
    print(f"{title}: {apart.mean():.3f} apart on average, {apart.max():.3f} at most, r {correlation:.2f}")


def main(options):
    names = [name for name, video in development_videos(options.data).items() if video.folder == "fights"]
    videos = [
        Video(Location.of(options.data / "videos" / names[at])) for at in spread(options.clips, len(names))
    ]
    clips = [list(video.read(spread(options.frames, video.index.frames).tolist())) for video in videos]
    local = dualvad_ray.Scorer(dualvad_ray.load_settings("cpu"))
    ours = np.array([local.score_clip(clip).score for clip in clips])
    with llama_server(local.prober.engine.family, options.kind, [*CHAT, "--metrics"]) as url:
        remote = {"model.base_url": f"{url}/v1"}
        served = dualvad_ray.Scorer(dualvad_ray.load_settings("cpu", overrides=remote))
        theirs = np.array([served.score_clip(clip).score for clip in clips])
        a_clip = prompt_tokens(url) / len(clips)
        print_agreement("Each with its own prompt", ours, theirs)
        print_agreement("With the server's prompt", with_the_servers_prompt(local, clips), theirs)
        print(f"The ten questions about a clip cost the server {a_clip:.0f} tokens.", flush=True)
        with tempfile.TemporaryDirectory() as out:
            settings = dualvad_ray.load_settings("cpu", "scan", overrides=remote)
            events = dualvad_ray.probe_dataset(options.data / "videos" / SCANNED, out, settings).events
            print(events.select(["label", "judgement", "judgement_score", "description"]).to_pylist())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with videos/ and annotations/")
    parser.add_argument("--clips", type=int, default=16)
    parser.add_argument("--frames", type=int, default=2)
    parser.add_argument("--kind", default="F32", help="the format of the served weights, such as Q8_0")
    main(parser.parse_args())
