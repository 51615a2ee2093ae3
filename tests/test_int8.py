"""The vision towers with 8-bit matrix products, against themselves in float32."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from test_engine import PIXELS, QUESTION_SET, clip

from dualvad_ray.models.encoder import ImageTower, _FixedQueryAttention
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.models.int8 import Int8Layer
from dualvad_ray.models.kernels import attention, uses_onednn
from dualvad_ray.models.video_encoder import VideoTower
from dualvad_ray.vlm.prober import ClipProber

pytestmark = pytest.mark.skipif(
    not uses_onednn(SimpleNamespace(device=torch.device("cpu"), dtype=torch.float32)), reason="no x86 CPU"
)


def in_int8(model):
    return any(isinstance(module, Int8Layer) for module in model.modules())


def test_the_encoder_stays_close_despite_large_channels_and_in_any_batch(tiny):
    tower = ImageTower.load(tiny("siglip"), None, "cpu", "float32")
    for layer in tower.model.encoder.layers:  # Trained towers have such channels. The function is the same.
        layer.layer_norm2.weight[3] *= 100
        layer.layer_norm2.bias[3] *= 100
        layer.mlp.fc1.weight[:, 3] /= 100
    expected = tower.embed(PIXELS)
    tower.use_int8()
    found = tower.embed(PIXELS)
    apart = np.linalg.norm(expected - expected.mean(axis=0), axis=1).min()
    assert in_int8(tower.model) and 0 < np.linalg.norm(found - expected, axis=1).max() < 0.15 * apart
    assert tower.embed(PIXELS[2:3])[0] == pytest.approx(found[2], abs=1e-4)


def test_the_video_encoder_stays_close_and_its_frames_still_hear_each_other(tiny):
    tower = VideoTower.load(tiny("xclip"), None, "cpu", "float32")
    for layer in tower.model.vision_model.encoder.layers:  # Random messages would be too faint to matter.
        layer.message_attn.out_proj.weight *= 100
    clips = np.random.default_rng(0).integers(0, 256, (4, 4, 2, 2, 3), np.uint8).repeat(32, 2).repeat(32, 3)
    expected = tower.embed(clips)
    tower.use_int8()
    apart = np.linalg.norm(expected - expected.mean(axis=0), axis=1).min()
    assert (
        in_int8(tower.model)
        and 0 < np.linalg.norm(tower.embed(clips) - expected, axis=1).max() < 0.25 * apart
    )


@pytest.mark.parametrize(
    ("family", "dtype"), [("smolvlm", "float32"), ("smolvlm", "bfloat16"), ("internvl", "float32")]
)
def test_the_setting_reaches_the_towers_that_can_take_it(configure, tiny, family, dtype):
    exact, rounded = (
        ClipProber(configure(model__name=tiny(family), model__dtype=dtype, model__int8=int8)).engine
        for int8 in (False, True)
    )
    assert in_int8(rounded.family.model) == ((family, dtype) == ("smolvlm", "float32"))
    assert not in_int8(exact.family.model)
    found, expected = (e.likelihoods([clip(0, 1)], QUESTION_SET, FeatureCache()) for e in (rounded, exact))
    torch.testing.assert_close(found, expected, atol=0.1, rtol=0)


def test_a_cpu_without_vnni_gets_weights_that_err_less_than_with_7_bits_or_8():
    script = """
import torch
from dualvad_ray.models.int8 import _Weights
weights = torch.randn(256, 256, generator=torch.manual_seed(0))
values = (128 + 40 * torch.randn(64, 256)).round().clamp(0, 255)
for limit in (None, 63, 127):
    print(float((_Weights(weights, limit).times(values, 128) - (values - 128) @ weights.T).std()))
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    )
    chosen, *others = map(float, printed.split())
    assert chosen < 0.8 * min(others)


def test_the_folded_pooling_head_equals_the_models_own(tiny):
    head = ImageTower.load(tiny("siglip"), None, "cpu", "float32").model.head
    head.attention.in_proj_bias.normal_()
    expected = head(tokens := 3 * torch.randn(3, 16, 16))
    head.attention = _FixedQueryAttention(head.attention, head.probe)
    torch.testing.assert_close(head(tokens), expected)


@pytest.mark.parametrize("mask", [None, torch.arange(20)[None] < 15])
def test_attention_in_bfloat16_is_near_that_in_float32(mask):
    inputs = torch.randn(3, 2, 4, 20, 8, generator=torch.manual_seed(0))
    torch.testing.assert_close(
        attention(*inputs.bfloat16(), mask).float(), attention(*inputs, mask), atol=0.05, rtol=0
    )


def test_each_core_gets_one_thread_and_later_threads_still_get_all():
    script = """
import torch
from concurrent.futures import ThreadPoolExecutor
from dualvad_ray.models.kernels import map_over_cores
torch.set_num_threads(3)
print(*set(map_over_cores(lambda _: torch.get_num_threads(), range(9))))
print(torch.get_num_threads(), ThreadPoolExecutor().submit(torch.get_num_threads).result())
"""
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"1", b"3", b"3"]
