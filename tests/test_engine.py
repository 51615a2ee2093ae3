import functools
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import ROOT

from benchmarks.harness.random_models import DYNAMIC_ROPE
from benchmarks.harness.reference import plain_likelihoods, reference_likelihoods
from dualvad_ray import Scorer, load_settings
from dualvad_ray.errors import ModelError
from dualvad_ray.models import engine as engine_module
from dualvad_ray.models.chat import Frames
from dualvad_ray.models.engine import Engine
from dualvad_ray.models.families import FAMILIES
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.models.loading import load_family
from dualvad_ray.models.prompts import QuestionSet
from dualvad_ray.probe.questions import SeverityQuestions
from dualvad_ray.storage import Location
from dualvad_ray.video.decoding import Video
from dualvad_ray.video.synthetic import demo_frames

PIXELS = list(np.random.default_rng(0).integers(0, 256, (6, 6, 8, 3), np.uint8).repeat(12, 1).repeat(12, 2))
# Questions and answers of unequal length, one of each the start of another.
QUESTION_SET = QuestionSet(
    "Rate it.",
    ("At least 0.1?", "At least 0.125?", "At least 0.1? Say so.", "Other"),
    (("YES", "NO", "NO way"),) * 4,
)
each_family = pytest.mark.parametrize("name", FAMILIES)


def clip(*numbers):
    return Frames(numbers, [PIXELS[n] for n in numbers], [0.7 * at for at in range(len(numbers))])


@pytest.fixture(scope="module")
def family(tiny):
    return functools.cache(lambda name: load_family(tiny(name)))


@each_family
def test_the_engine_equals_a_plain_pass_for_each_question_and_answer(family, name):
    clips = [clip(0, 1, 2, 3), clip(2, 3, 4, 5), clip(4), clip(1, 1, 5)]
    found = Engine(family(name), batch_clips=3).likelihoods(clips, QUESTION_SET, FeatureCache())
    expected = torch.stack([plain_likelihoods(family(name), each, QUESTION_SET) for each in clips])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert (expected[0] - expected[1]).abs().max() > 1e-2  # The frames matter, so equality means something.
    assert len(family(name).answer_tokens("YES")) > 1


@each_family
def test_prompt_and_pixels_equal_the_processors(family, name):
    model, frames = family(name), clip(0, 1, 2)
    expected = model.processor_inputs(frames, model.prompt("Rate it.", "Well?"))
    layout = model.lay_out(frames)
    tree = Engine(model).tree(layout.text, QuestionSet("Rate it.", ("Well?",), (("NO",),)))
    assert tree.tokens[: tree.trunk].tolist() == expected["input_ids"][0].tolist()
    if "pixel_values" in expected:
        assert model.pixel_values(frames.pixels).flatten() == pytest.approx(
            expected["pixel_values"].flatten(), abs=1e-5
        )
    else:
        assert torch.equal(
            torch.cat([patches for patches, _ in layout.pieces]), expected["pixel_values_videos"]
        )


@each_family
def test_the_reference_recipe_is_right_too(family, name):
    found, expected = (
        way(family(name), clip(0, 1), QUESTION_SET) for way in (reference_likelihoods, plain_likelihoods)
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@each_family
def test_generation_equals_the_models_own(family, name):
    model, frames = family(name), clip(0, 1)
    inputs = model.processor_inputs(frames, model.prompt("Describe.", "What?"))
    tokens = model.model.generate(**inputs, max_new_tokens=6, do_sample=False, eos_token_id=model.end_of_turn)
    expected = model.tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    assert Engine(model).generate(frames, "Describe.", "What?", FeatureCache(), 6).text == expected.strip()


def test_a_shared_frame_is_encoded_once(family):
    cache = FeatureCache()
    Engine(family("internvl")).likelihoods([clip(0, 1, 2), clip(1, 2, 3), clip(2, 3, 4)], QUESTION_SET, cache)
    assert cache.encoded == 5


@each_family
def test_control_tokens_in_a_prompt_stay_text(family, name):
    model, text = family(name), "<video> <|video_pad|> <image> <IMG_CONTEXT> <|im_end|> {0} \\1"
    ours, plain = (
        Engine(model).tree(model.lay_out(clip(0)).text, QuestionSet(t, (t,), (("NO",),))) for t in (text, "x")
    )
    for token in (model.visual_token, model.end_of_turn):
        assert (ours.tokens == token).sum() == (plain.tokens == token).sum()


def test_batches_halve_when_memory_runs_out(family, monkeypatch):
    clips, run_layers = [clip(n) for n in range(5)], engine_module.run_layers
    expected = Engine(family("internvl")).likelihoods(clips, QUESTION_SET, FeatureCache())

    def small_memory(model, rows, *rest):
        if len(rows) > 2:
            raise torch.OutOfMemoryError
        return run_layers(model, rows, *rest)

    monkeypatch.setattr(engine_module, "run_layers", small_memory)
    engine = Engine(family("internvl"), batch_clips=8)
    torch.testing.assert_close(engine.likelihoods(clips, QUESTION_SET, FeatureCache()), expected)
    assert engine.batch["clips"] == 2


def test_answers_are_float32_under_bfloat16(tiny, family):
    found = Engine(load_family(tiny(), dtype="bfloat16")).likelihoods(
        [clip(0, 1)], QUESTION_SET, FeatureCache()
    )
    assert found.dtype == torch.float32
    assert not torch.equal(found, found.bfloat16().float())
    assert found[0] == pytest.approx(plain_likelihoods(family("internvl"), clip(0, 1), QUESTION_SET), abs=0.3)


def test_answers_that_hold_little_probability_are_warned_of(configure, caplog):
    Scorer(configure()).score_clip(PIXELS[:2])
    assert "prompt.yes_answers" in caplog.text


def test_a_folder_that_is_no_model_is_refused(configure, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "internvl_chat"}')
    with pytest.raises(ModelError, match="-hf"):
        Scorer(configure(model__name=tmp_path))


def test_real_smolvlm_weights(monkeypatch):
    overrides = {"model.name": "HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "probe.thresholds": "0.25,0.5"}
    settings = load_settings(
        "cpu", overrides=overrides | {"prompt.yes_answers": "YES", "prompt.no_answers": "No"}
    )
    model, frames = load_family(settings.model.name), Frames([0], [next(demo_frames())], [0])
    found = Engine(model).likelihoods([frames], SeverityQuestions(settings).about(), FeatureCache())[0]
    # The four plain passes have the same frame, so the first one's features serve the other three.
    encode, features = model.model.model.get_image_features, []

    def encode_once(*arguments, **options):
        if not features:
            features.append(encode(*arguments, **options))
        return features[0]

    monkeypatch.setattr(model.model.model, "get_image_features", encode_once)
    expected = plain_likelihoods(model, frames, SeverityQuestions(settings).about())
    torch.testing.assert_close(found, expected, atol=4e-4, rtol=0)  # 1e-4 in probability at most
    assert model.tokenizer.decode(model.answer_tokens("YES")) == " YES"


def run_without(absent, script):
    blocking = f"import runpy, sys; sys.modules.update(dict.fromkeys({absent})); "
    return subprocess.check_output([sys.executable, "-c", blocking + script], cwd=ROOT)


GPU_BENCHMARK = "sys.argv[1:] = ['--clips=3']; runpy.run_path('benchmarks/gpu.py', run_name='__main__')"


def test_a_whole_scan_and_the_gpus_tests_need_no_ray_and_no_server():
    absent = [
        "apprise",
        "boto3",
        "deepspeed",
        "faiss",
        "fastapi",
        "openai",
        "playwright",
        "ray",
        "scenedetect",
    ]
    collecting = "import pytest; code = pytest.main(['--collect-only', '-qqq', 'tests/test_gpu.py']); "
    printed = run_without(absent, f"{collecting}assert code == 0; {GPU_BENCHMARK}")
    scan = json.loads(printed[printed.index(b"{\n") :])["scan"]
    assert scan["candidates_asked_about"] > 0 and min(scan["seconds_by_part"].values()) > 0
    assert scan["seconds_by_part"].keys() == {
        "decoding on one core",
        "image encoder",
        "video encoder, beside the image encoder",
        "model",
    }


def test_the_gpu_benchmark_needs_only_torch_transformers_and_numpy():
    absent = ["av", "peft", "PIL", "pyarrow", "pydantic", "ray", "scipy", "sklearn", "torchvision"]
    result = json.loads(run_without(absent, GPU_BENCHMARK))
    assert result["scan"].startswith("not run")
    assert result["max_probability_gap"] < 1e-4 and result["screen"]["least_cosine_with_float32"] > 0.999


def test_dynamic_rope_gives_the_same_likelihoods_without_looking_at_positions(tiny):
    ours, plain = (load_family(tiny()) for _ in range(2))
    for each in (ours, plain):
        each.language.config.rope_parameters = DYNAMIC_ROPE["rope_parameters"]
        each.language.rotary_emb = type(each.language.rotary_emb)(each.language.config)
    found = Engine(ours).likelihoods([clip(0, 1)], QUESTION_SET, FeatureCache())[0]
    torch.testing.assert_close(found, plain_likelihoods(plain, clip(0, 1), QUESTION_SET), atol=1e-4, rtol=0)
    # A tensor on this device has no values, so reading one on the host, which on a GPU is a wait, raises.
    inputs = torch.empty(1, 4, device="meta"), torch.arange(4, device="meta")[None]
    assert ours.language.rotary_emb.to("meta")(*inputs)[0].is_meta
    with pytest.raises(RuntimeError, match="meta tensors"):
        plain.language.rotary_emb.to("meta")(*inputs)


def test_the_speed_benchmark_compares_like_with_like(tiny, footage, monkeypatch):
    from benchmarks import speed

    monkeypatch.setattr(speed, "time_scan", lambda *arguments: 2.0)
    result, _ = speed.measure(
        speed.parse([str(footage / "day 2/gate.mp4"), "--config=cpu", f"--set=model.name={tiny()}"])
    )
    assert result["max_probability_gap"] < 1e-4
    assert result["fast"]["clips"] < result["paper"]["clips_timed"] == 6
    reference = result["seconds_per_video_second"]["reference"] * result["video_seconds"]
    assert result["scan_speedup"] == pytest.approx(reference / 2)


@pytest.mark.parametrize("preset", ["paper", "fast"])
@pytest.mark.parametrize(("window", "fps"), [(8, 0.2), (3, 0.4), (20, 0.06), (0.01, 0.01)])
def test_clips_that_start_before_their_neighbours_get_their_own_frames(
    configure, footage, preset, window, fps
):
    file = footage / "a.b #1=é.MP4"
    scorer = Scorer(
        configure(preset, clips__window=window, clips__fps=fps, clips__grid=1, segments__still_threshold=0)
    )
    result, video = scorer.score(file), Video(Location.of(file))
    raw = dict(zip(result.timeline["frame"].to_pylist(), result.timeline["raw"].to_pylist(), strict=True))
    for clip in result.clips.to_pylist():
        frames = clip["frame_indices"]
        alone = scorer.score_clip(list(video.read(frames)), video.index.since_first(frames))
        assert raw[clip["frame"]] == pytest.approx(alone.score, abs=1e-5)
