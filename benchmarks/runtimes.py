"""Time the screen's encoder and the model's vision tower in each runtime and number format.

It needs the onnx, onnxruntime and openvino packages. Each runtime's int8 is its own, with no calibration set.
"""

# ruff: noqa: E402
import argparse
import copy
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
# Importing openvino would import its converter, which sends usage reports.
sys.modules["openvino.tools"] = sys.modules["openvino.tools.ovc"] = None

import dualvad_ray  # isort: skip  # It sets up OpenMP, so it goes before torch.
import numpy as np
import onnxruntime
import openvino
import torch
from onnxruntime.quantization import quantize_dynamic

from dualvad_ray.cli import output
from dualvad_ray.models.encoder import ImageTower
from dualvad_ray.models.kernels import fast_linear
from dualvad_ray.storage import Location
from dualvad_ray.video.clips import spread
from dualvad_ray.video.decoding import Video
from dualvad_ray.vlm.weights import load_model

ROUNDS = 3  # The runtimes take turns, and each one's best round counts.


class Tower(torch.nn.Module):
    """Pixels in, features out."""

    def __init__(self, tower, connector=None):
        super().__init__()
        self.tower, self.connector = tower, connector

    def forward(self, pixels):
        pixels = pixels.to(self.tower.dtype)
        if self.connector is None:
            return self.tower(pixels).pooler_output
        # At the tower's own size each patch has its own position, which spares the export a search for it.
        embeddings = self.tower.embeddings
        patches = embeddings.patch_embedding(pixels).flatten(2).transpose(1, 2)
        hidden = patches + embeddings.position_embedding.weight
        return self.connector(self.tower.post_layernorm(self.tower.encoder(hidden).last_hidden_state))


def in_torch(tower):
    @torch.inference_mode()
    def run(pixels):
        with fast_linear(tower.tower):
            return tower(torch.from_numpy(pixels)).float().numpy()

    return run


def in_onnx_runtime(file):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file, options)
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


def in_openvino(file, precision):
    options = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": precision}
    model = openvino.Core().compile_model(file, "CPU", options | {"ENABLE_HYPER_THREADING": True})
    return lambda pixels: model(pixels)[0].copy()


def measure(tower, use_int8, pixels):
    """Return the seconds a frame and the least cosine with torch's float32, by runtime and format."""
    with tempfile.TemporaryDirectory() as folder:
        exact, rounded = f"{folder}/float32.onnx", f"{folder}/int8.onnx"
        torch.onnx.export(tower.eval(), torch.from_numpy(pixels), exact, dynamo=False, input_names=["pixels"])
        quantize_dynamic(exact, rounded, op_types_to_quantize=["MatMul"], per_channel=True)
        runs = {  # ONNX Runtime has no bfloat16 kernels for x86.
            "torch, float32": in_torch(copy.deepcopy(tower)),
            "torch, bfloat16": in_torch(copy.deepcopy(tower).bfloat16()),
            "torch, int8 (models/int8.py)": in_torch(tower),
            "ONNX Runtime, float32": in_onnx_runtime(exact),
            "ONNX Runtime, int8": in_onnx_runtime(rounded),
            "OpenVINO, float32": in_openvino(exact, "f32"),
            "OpenVINO, bfloat16": in_openvino(exact, "bf16"),
            "OpenVINO, int8": in_openvino(rounded, "f32"),
        }
    use_int8()
    seconds, features = dict.fromkeys(runs, np.inf), {}
    for name in list(runs) * ROUNDS:
        start = time.perf_counter()
        features[name] = torch.from_numpy(runs[name](pixels)).flatten(1)
        seconds[name] = min(seconds[name], (time.perf_counter() - start) / len(pixels))
    expected = features["torch, float32"]
    return {name: (seconds[name], torch.cosine_similarity(features[name], expected).min()) for name in runs}


def frames(video, count, side):
    pixels = np.stack(list(video.read(spread(count, video.index.frames), (side, side))))
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32) / 127.5 - 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video")
    video, settings = Video(Location.of(parser.parse_args().video)), dualvad_ray.load_settings("scan", "cpu")
    encoder, family = (
        ImageTower.load(settings.screen.model, None, "cpu", "float32"),
        load_model(settings.model),
    )
    parts = family.model.model
    columns = [
        measure(Tower(encoder.model), encoder.use_int8, frames(video, encoder.batch, encoder.side)),
        measure(
            Tower(parts.vision_model, parts.connector),
            family.use_int8,
            frames(video, 1, parts.vision_model.config.image_size),
        ),
    ]
    rows = [(name, *(f"{value:.3f}" for column in columns for value in column[name])) for name in columns[0]]
    output.table(("", "encoder, seconds a frame", "cosine", "vision tower, seconds", "cosine"), rows)
