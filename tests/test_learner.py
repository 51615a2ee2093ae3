"""The model in training and its adapter, in one process."""

import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from support import write

from dualvad_ray import Scorer
from dualvad_ray.errors import InputError, ModelError
from dualvad_ray.models.adapter import base_digest
from dualvad_ray.models.loading import load_family
from dualvad_ray.probe.questions import SeverityQuestions
from dualvad_ray.qa.records import LabelledSegment, Record, read_qa
from dualvad_ray.storage import Location
from dualvad_ray.training.examples import lines_in_use, schedule
from dualvad_ray.training.folder import TrainingFolder
from dualvad_ray.training.learner import EngineLearner, PlainLearner, TowerOutputs
from dualvad_ray.video.decoding import Video
from dualvad_ray.vlm.prober import frames_of

each_family = pytest.mark.parametrize("name", ["internvl", "smolvlm"])


@pytest.fixture
def setup(tmp_path, footage, configure, tiny):
    def make(name="internvl", **overrides):
        settings = configure(model__name=tiny(name), train__ordinal_weight=1, train__lora_rank=4, **overrides)
        where = {"video": "gate.mp4", "uri": str(footage / "day 1/gate.mp4")}
        asked = where | {"benchmark": "video", "frames": (3, 30), "type": "short_answer"}
        lines = [
            Record(**asked, question="What?", answer="A bar moves."),
            Record(**asked, question="Where to?", answer="Right"),
        ]
        lines.append(LabelledSegment(**where, start_frame=0, end_frame=20, abnormal=True, score=1))
        folder, family = TrainingFolder(Location.of(tmp_path / "out")), load_family(settings.model.name)
        examples = folder.open(lines, settings)[0].train
        return settings, family, examples, TowerOutputs(family, folder, settings, examples * 2)

    return make


@each_family
def test_the_loss_is_the_models_own_on_the_answer_tokens_only(setup, name):
    settings, family, (example, *_), tower = setup(name)
    frames, total, count = frames_of(Video(Location.of(example.uri)), example.frames), 0, 0
    for question, (answer,) in zip(example.questions, example.answers, strict=True):
        inputs = family.processor_inputs(frames, family.prompt(example.system, question))
        prompt, tokens = inputs.pop("input_ids"), torch.tensor([family.answer_tokens(answer, complete=True)])
        labels = torch.cat([torch.full_like(prompt, -100), tokens], dim=1)
        del inputs["attention_mask"]
        total += (
            family.model(torch.cat([prompt, tokens], dim=1), labels=labels, **inputs).loss.item()
            * tokens.numel()
        )
        count += tokens.numel()
    assert EngineLearner(family, settings)(example, tower(example)).item() == pytest.approx(
        total / count, abs=1e-4
    )
    settings, family, _, tower = setup(name)
    summing = EngineLearner(family, settings.replace("train", loss="sum"))
    assert summing(example, tower(example)).item() == pytest.approx(total, rel=1e-4)


@each_family
def test_only_the_projector_and_the_language_models_lora_learn(setup, name):
    gradients = []
    for checkpointing in (False, True):
        settings, family, (example, *_), tower = setup(name, train__gradient_checkpointing=checkpointing)
        learner = EngineLearner(family, settings)
        learner(example, tower(example)).backward()
        gradients.append({n: p.grad for n, p in learner.named_parameters() if p.requires_grad})
    torch.testing.assert_close(*gradients)
    lora, projector = ([n for n in gradients[0] if part in n] for part in ("lora_", family.projector))
    assert sorted(lora + projector) == sorted(gradients[0])
    assert len(lora) == 3 * 7 * 2  # layers, linear maps, A and B
    assert not any("vision" in n for n in gradients[0])
    assert all(gradients[0][n].any() for n in projector + [n for n in lora if "lora_B" in n])


def test_a_frame_passes_the_vision_tower_once_in_all_epochs(setup):
    _, _, examples, tower = setup()
    with mock.patch.object(tower.family, "encode", wraps=tower.family.encode) as encode:
        first, second = ([tower(example) for example in examples] for _ in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert encode.call_count == len({frame for example in examples for frame in example.frames})


@each_family
def test_ordinal_examples_raise_the_probes_score_through_a_reloaded_adapter(setup, name, tmp_path, tiny):
    settings, family, (_, example, _), tower = setup(name)
    assert (example.system, example.questions) == (
        SeverityQuestions(settings).about().system,
        SeverityQuestions(settings).about().questions,
    )
    pixels = list(Video(Location.of(example.uri)).read(example.frames))
    before = Scorer(settings).score_clip(pixels, example.times)
    base = {"name": tiny(name), "revision": None, "weights": base_digest(family)}
    learner = EngineLearner(family, settings)
    optimizer = torch.optim.AdamW([p for p in learner.parameters() if p.requires_grad], 1e-3)
    for _ in range(5):
        learner(example, tower(example)).backward()
        optimizer.step()
        optimizer.zero_grad()
    learner.adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    write(
        tmp_path / "adapter/dualvad.json",
        json.dumps({"format_version": 1, "base_model": base, "settings": {}}),
    )

    settings = settings.replace("model", adapter=str(tmp_path / "adapter"))
    trained, reloaded = Scorer(settings, family), Scorer(settings)
    after = reloaded.score_clip(pixels, example.times)
    assert after.profile == pytest.approx(trained.score_clip(pixels, example.times).profile, abs=1e-4)
    assert after.score > before.score + 0.02
    assert not any(
        "lora" in n or "modules_to_save" in n for n, _ in reloaded.prober.engine.family.model.named_modules()
    )
    with pytest.raises(ModelError, match="has other weights"):
        Scorer(settings.replace("model", name=tiny(name, seed=1)))


@each_family
def test_a_models_own_forward_pass_gives_the_same_loss(setup, name):
    settings, family, examples, tower = setup(name)
    plain, fast = PlainLearner(load_family(settings.model.name), settings), EngineLearner(family, settings)
    frames_of = plain.frame_source(tower.folder, examples)
    for example in examples[:2]:
        expected = fast(example, tower(example)).item()
        assert plain(example, frames_of(example)).item() == pytest.approx(expected, abs=1e-3)


def test_weights_set_the_balance(setup):
    assert [example.weight for example in setup(train__video_weight=4)[2]] == [2, 0.5, 0.5]


def test_the_test_split_and_unweighted_benchmarks_are_never_read(tmp_path, configure):
    record = {"frames": [0], "type": "short_answer", "question": "?", "answer": "!"}
    kinds = [("a", "train", "image"), ("a", "train", "video"), ("b", "test", "image")]
    lines = (
        json.dumps(record | dict(zip(("video", "split", "benchmark"), kind, strict=True))) for kind in kinds
    )
    qa = read_qa(write(tmp_path / "r.jsonl", "\n".join(lines)))
    assert lines_in_use(qa, configure(train__video_weight=0).train) == qa.records[:1]
    with pytest.raises(InputError, match="nothing to train on"):
        lines_in_use(replace(qa, records=qa.records[2:]), configure().train)


def test_each_epoch_shows_every_example(configure):
    order = schedule(10, configure(train__workers=2, train__epochs=2).train)
    assert order.shape == (6, 2, 2)
    assert set(order[:3].ravel()) == set(order[3:].ravel()) == set(range(10))
    assert not np.array_equal(order[:3], order[3:])
