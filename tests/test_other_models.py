"""Models and encoders that have no code of their own here."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from support import write

from benchmarks.harness.random_models import OTHER_BUILDERS
from dualvad_ray import Scorer, train
from dualvad_ray.errors import ModelError
from dualvad_ray.models.chat import Frames
from dualvad_ray.models.encoder import ImageTower, TextTower
from dualvad_ray.models.engine import Engine
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.models.loading import load_family
from dualvad_ray.models.plain import PlainEngine
from dualvad_ray.models.prompts import QuestionSet
from dualvad_ray.store.manifest import warn_once
from dualvad_ray.video.footage import Pictures

PICTURES = list(np.random.default_rng(0).integers(0, 256, (4, 56, 84, 3), np.uint8))
CLIP = Frames(range(4), PICTURES, [0, 0.5, 1, 1.5])
ASKED = QuestionSet("Judge.", ("Is it <image> severe?", "Safe?"), (("YES", "Yes", "YE", "No"),) * 2)
each_model = pytest.mark.parametrize("name", OTHER_BUILDERS)


@pytest.mark.parametrize("name", ["internvl", "smolvlm", "qwen3_vl"])
def test_the_plain_pass_gives_what_the_engine_gives(tiny, name):
    engines = [kind(load_family(tiny(name))) for kind in (PlainEngine, Engine)]
    torch.testing.assert_close(
        *(e.likelihoods([CLIP], ASKED, FeatureCache()) for e in engines), atol=2e-3, rtol=0
    )
    ours, theirs = (engine.generate(CLIP, "Say.", "What?", FeatureCache(), 5) for engine in engines)
    assert ours == theirs


@each_model
def test_likelihoods_are_those_of_the_models_own_decoding(tiny, name):
    family = load_family(tiny(name))
    tokens, inputs = family.answer_tokens("YES"), family.inputs(CLIP, ASKED.system, ASKED.questions[0])
    length = inputs["input_ids"].shape[1]
    forced = family.model.generate(
        **inputs,
        max_new_tokens=len(tokens),
        prefix_allowed_tokens_fn=lambda _, so_far: [tokens[len(so_far) - length]],
        output_logits=True,
        return_dict_in_generate=True,
    )
    expected = sum(
        logits[0].log_softmax(0)[token] for logits, token in zip(forced.logits, tokens, strict=True)
    )
    assert len(tokens) > 1 and "Judge." in family.tokenizer.decode(inputs["input_ids"][0])
    found = PlainEngine(family).likelihoods([CLIP], ASKED, FeatureCache())
    assert found[0, 0].item() == pytest.approx(expected.item(), abs=1e-4)


@each_model
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_it_probes_and_answers_with_a_note(configure, tiny, footage, caplog, name, dtype):
    warn_once.cache_clear()
    scorer = Scorer(configure(model__name=tiny(name), model__dtype=dtype, probe__thresholds="0.5,1"))
    assert "several times slower" in caplog.text
    assert scorer.score_clip(PICTURES).score != scorer.score_clip([0 * each for each in PICTURES]).score
    assert 0 < scorer.score_clip(PICTURES[:1]).score < 1
    assert scorer.prober.answer(Pictures(PICTURES, 1), [0, 1, 2], "What <video>?", tokens=4)


@pytest.mark.parametrize("name", [*OTHER_BUILDERS, "qwen3_vl"])
def test_it_is_fine_tuned_and_its_adapter_loads(
    training_in_this_process, configure, tiny, qa, tmp_path, name
):
    tuning = {"lora_rank": 4, "learning_rate": 1e-2, "gradient_checkpointing": True}
    settings = configure(model__name=tiny(name), **{f"train__{key}": value for key, value in tuning.items()})
    with training_in_this_process():
        adapter = train(qa, tmp_path, settings)
    first, *_, last = (adapter / "dualvad.json").read_json()["history"]
    assert last["validation_loss"] < first["validation_loss"] - 0.5
    weights = safetensors.torch.load_file(adapter / "adapter_model.safetensors")
    assert {"language_model" in name for name in weights if "lora_" in name} == {True}
    assert any("projector" in name or "merger" in name for name in weights)
    before, after = (Scorer(each) for each in (settings, settings.replace("model", adapter=str(adapter))))
    assert before.score_clip(PICTURES[:1]).score != after.score_clip(PICTURES[:1]).score


@pytest.mark.parametrize("name", ["clip", "siglip2"])
def test_any_encoder_embeds_as_its_own_model_does_and_scans(configure, tiny, footage, name):
    folder, sentences = tiny(name), ["a fire", "two people in a long fight"]
    model, processor = (
        kind.from_pretrained(folder) for kind in (transformers.AutoModel, transformers.AutoProcessor)
    )
    padding = (
        {"padding": "max_length", "max_length": 64} if name == "clip" else {"return_attention_mask": False}
    )
    expected = model(**processor(text=sentences, images=PICTURES, return_tensors="pt", **padding))
    images = ImageTower.load(folder, None, "cpu", "float32").embed(PICTURES)
    assert images == pytest.approx(expected.image_embeds.detach().numpy(), abs=1e-5)
    texts = TextTower(folder, None, "cpu").embed(sentences)
    assert texts == pytest.approx(expected.text_embeds.detach().numpy(), abs=1e-5)
    result = Scorer(configure("scan", screen__model=folder)).score(footage / "day 1/gate.mp4")
    assert 0 < result.score < 1


@pytest.mark.parametrize("setting", ["model__name", "screen__model"])
def test_a_model_that_cannot_do_the_job_is_refused_and_its_code_never_runs(configure, tmp_path, setting):
    config = {"model_type": "homemade", "auto_map": {"AutoConfig": "trap.Config"}}
    write(tmp_path / "config.json", json.dumps(config))
    write(tmp_path / "trap.py", "raise SystemExit")
    with pytest.raises(ModelError, match="'homemade', and this needs an image-text"):
        Scorer(configure("scan", **{setting: str(tmp_path)}))
