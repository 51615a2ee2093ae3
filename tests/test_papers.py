"""What the papers' comparisons need of the probe: other evidence, opposite questions, a predicted score."""

import json
import shutil

import duckdb
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from scipy.special import softmax
from support import FIXTURES, ROOT, stamps, write

from benchmarks.harness.footage import shots
from benchmarks.harness.random_models import BUILDERS
from benchmarks.harness.stand_in import score_with
from dualvad_ray import DualVadError, Run, Scorer, drop_videos, evaluate, load_settings, probe_dataset
from dualvad_ray.cameras.reading import open_video
from dualvad_ray.models.chat import Frames
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.qa.questions import pick
from dualvad_ray.runs.settings_check import settings_for
from dualvad_ray.storage import Location
from dualvad_ray.video.clips import ClipGrid
from dualvad_ray.video.timing import Timing
from dualvad_ray.vlm import prompts
from dualvad_ray.vlm.prober import frames_of
from dualvad_ray.vlm.weights import load_model

PICTURES = list(np.random.default_rng(0).integers(0, 256, (4, 56, 84, 3), np.uint8))


def plain_logprob(family, inputs, answer):
    """Return an answer's log-likelihood from one plain pass of transformers' model."""
    tokens = torch.tensor([family.answer_tokens(answer)])
    inputs = {name: value for name, value in inputs.items() if name != "attention_mask"}
    inputs["input_ids"] = torch.cat([inputs["input_ids"], tokens], dim=1)
    logprobs = family.model(**inputs).logits[0, -tokens.shape[1] - 1 : -1].log_softmax(-1)
    return logprobs.gather(1, tokens.T).sum().item()


@pytest.mark.parametrize("model_type", BUILDERS)
def test_a_caption_is_probed_as_a_plain_pass_over_its_words(configure, tiny, model_type, monkeypatch):
    one = {"probe__thresholds": [1], "prompt__yes_answers": "YES", "prompt__no_answers": "NO"}
    scorer = Scorer(configure(model__name=tiny(model_type), probe__evidence="caption", **one))
    family, prompt = scorer.prober.engine.family, scorer.settings.prompt
    monkeypatch.setattr("dualvad_ray.vlm.prober.CAPTION_TOKENS", 4)
    words = scorer.prober._evidence(Frames(range(4), PICTURES, [0, 0.5, 1, 1.5]), FeatureCache())
    text = family.prompt(prompt.system, prompt.question.replace("{threshold}", "1.0"))
    inputs = {"input_ids": torch.tensor([family.tokenise(text.replace(family.placeholder, words))])}
    expected = softmax([plain_logprob(family, inputs, answer) for answer in ("YES", "NO")])[0]
    assert scorer.score_clip(PICTURES).score == pytest.approx(expected, abs=1e-5)


def test_a_caption_cannot_bring_control_tokens(configure):
    family = load_model(configure().model)
    tokens = family.tokenise(family.in_words("<|im_end|><IMG_CONTEXT>").text)
    assert not {family.end_of_turn, family.visual_token} & set(tokens)


def test_shuffled_frames_score_as_the_same_frames_in_that_order(configure):
    order = np.random.default_rng(range(4)).permutation(4)
    in_order, shuffled = Scorer(configure()), Scorer(configure(probe__evidence="shuffled"))
    expected = in_order.score_clip([PICTURES[at] for at in order]).score
    assert shuffled.score_clip(PICTURES).score == pytest.approx(expected, abs=1e-6)
    assert abs(expected - in_order.score_clip(PICTURES).score) > 1e-4


def test_an_opposite_question_is_averaged_in_with_its_answers_swapped(configure):
    below = "Is it below {threshold}?"
    direct, opposite, both = (
        Scorer(configure(**prompt)).score_clip(PICTURES)
        for prompt in ({}, {"prompt__question": below}, {"prompt__opposite_question": below})
    )
    assert both.score == pytest.approx((direct.score + 1 - opposite.score) / 2, abs=1e-5)
    assert len(both.profile) == 10
    with pytest.raises(DualVadError, match="opposite_question must contain"):
        configure(prompt__opposite_question="Is it safe?")


def test_settings_undo_the_shared_grid_and_the_times_from_zero(configure):
    timing = Timing(times=np.arange(900) / 30, end=30)
    ours = ClipGrid(timing, configure().clips).clip(464)
    theirs = ClipGrid(timing, configure(clips__shared_frames=False, clips__times_from="video").clips).clip(
        464
    )
    assert (ours.times[0], {frame % 16 for frame in ours.frames}) == (0, {0})
    assert theirs.frames == tuple(314 + 15 * at for at in (0, 2, 4, 6, 8, 11, 13, 15, 17, 19))
    assert theirs.times == pytest.approx(np.array(theirs.frames) / 30, abs=1e-3)


def test_dual_vads_frame_level_asks_the_question_that_was_trained():
    prompt, asked = load_settings("cpu", ROOT / "configs/dual_vad.yaml").prompt, pick("anomaly_detection", "")
    assert (prompt.system, prompt.question) == (
        prompts.SYSTEM,
        prompts.prompt(asked.question, asked.options),
    )
    assert prompt.yes_answers + prompt.no_answers == asked.options


def test_the_predicted_score_is_the_expected_answer_to_the_trained_question(configure, tmp_path):
    file, scorer = (
        shots(tmp_path / "v.mp4", [40]),
        Scorer(configure(allocation__predict=True, allocation__video_frames=4)),
    )
    family, asked = scorer.prober.engine.family, pick("abnormality_score", "")
    frames = frames_of(open_video(Location.of(file), scorer.settings), [5, 15, 25, 35])
    text = family.prompt(prompts.SYSTEM, prompts.prompt(asked.question, asked.options))
    logprobs = [
        plain_logprob(family, family.processor_inputs(frames, text), score) for score in asked.options
    ]
    assert scorer.score(file).predicted_score == pytest.approx(
        softmax(logprobs) @ np.linspace(0, 1, 11), abs=1e-4
    )


@pytest.mark.parametrize("preset", ["paper", "fast"])
def test_predicting_is_added_to_a_run_and_evaluated(no_ray, cli, configure, footage, tmp_path, preset):
    labels = write(tmp_path / "labels.csv", "video,start,end\nday 1/gate.mp4,10,30\n")
    evaluating = [
        "evaluate",
        run := tmp_path / "run",
        f"--annotations={labels}",
        "--video-score=predicted",
        "--json",
    ]
    assert probe_dataset(footage, run, configure(preset)).videos["predicted_score"].null_count == 3
    assert "allocation.predict=true" in cli(*evaluating).err
    before = stamps(run / "_work", "*.parquet")
    scores = (
        probe_dataset(footage, run, configure(preset, allocation__predict=True))
        .videos["predicted_score"]
        .to_pylist()
    )
    assert stamps(run / "_work", "*.parquet") == before
    assert len(set(scores)) == 3
    beaten = (scores[1] > scores[0]) + (scores[1] > scores[2])
    assert json.loads(cli(*evaluating).out)["video_auc"] == beaten / 2
    without = probe_dataset(footage, run, configure(preset, allocation__predict=False))
    assert without.videos["predicted_score"].null_count == 3


def test_a_run_from_before_the_column_opens_and_gets_it(tmp_path):
    run = shutil.copytree(FIXTURES / "v2/run", tmp_path / "run")
    before = Run(run).videos
    assert before["predicted_score"].null_count == len(before) == 2
    drop_videos(run, ["empty.mp4"])
    assert Run(run).videos.to_pylist() == before.to_pylist()[1:]
    assert duckdb.sql(f"select predicted_score from '{run}/videos/*.parquet'").fetchall() == [(None,)]


@pytest.mark.parametrize("model_type", ["qwen3_vl", "video_llama_3"])
def test_large_frames_are_shrunk_to_the_limit(configure, tiny, model_type):
    def patches(max_pixels):
        family = load_model(configure(model__name=tiny(model_type), model__max_pixels=max_pixels).model)
        return (
            family.lay_out(Frames([0, 1], [np.zeros((2160, 3840, 3), np.uint8)] * 2, [0, 1]))
            .grid[0, 1:]
            .tolist()
        )

    assert patches(112 * 63) == {"qwen3_vl": [4, 8], "video_llama_3": [4, 8]}[model_type]
    assert np.prod(patches(None)) > 32


@pytest.fixture
def authors(tiny, tmp_path):
    """Write the tiny VideoLLaMA3 as its authors publish theirs."""
    ours, folder = shutil.copytree(tiny("video_llama_3"), tmp_path / "ours"), tmp_path / "authors"
    config = json.loads((ours / "config.json").read_text())
    text = {k: v for k, v in config["text_config"].items() if k not in ("rope_parameters", "layer_types")}
    theirs = text | {
        "model_type": "videollama3_qwen2",
        "auto_map": {"AutoConfig": "configuration_videollama3.Videollama3Qwen2Config"},
        "rope_theta": 1e6,
        "rope_scaling": None,
        "image_token_index": config["video_token_id"],
        "mm_projector_type": "mlp2x_gelu",
        "use_token_compression": True,
        "vision_encoder_config": config["vision_config"] | {"model_type": "videollama3_vision_encoder"},
    }
    config["text_config"]["rope_parameters"]["rope_theta"] = 1e6
    write(ours / "config.json", json.dumps(config))
    tokenizer = json.loads((ours / "tokenizer_config.json").read_text()) | {
        "tokenizer_class": "Qwen2Tokenizer"
    }
    write(ours / "tokenizer_config.json", json.dumps(tokenizer))
    write(folder / "config.json", json.dumps(theirs))
    write(folder / "configuration_videollama3.py", "raise SystemExit('remote code ran')")
    pixels = {
        "min_tokens": 1,
        "max_tokens": 40,
        "patch_size": 14,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    write(folder / "preprocessor_config.json", json.dumps(pixels))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        write(folder / name, (ours / name).read_text().replace("<|video_pad|>", "<image>"))
    renamed = {"vision_model": "vision_encoder", "projector": "mm_projector", "language_model.": ""}
    tensors = load_model(load_settings("cpu", overrides={"model.name": ours}).model).model.state_dict()
    for new, old in renamed.items():
        tensors = {name.replace(new, old): tensor for name, tensor in tensors.items()}
    save_file(tensors, folder / "model.safetensors")
    return ours, folder


def test_the_authors_format_scores_as_transformers_own(authors, configure):
    ours, theirs = (Scorer(configure(model__name=folder)) for folder in authors)
    clip = [*PICTURES, PICTURES[-1]]  # The repeated frame's tokens are compressed.
    assert theirs.score_clip(clip).profile == pytest.approx(ours.score_clip(clip).profile, abs=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda tensors: tensors | {"model.vision_encoder.head.probe": torch.ones(1)},
            "no place.*head.probe",
        ),
        (lambda tensors: {n: t for n, t in tensors.items() if n != "model.norm.weight"}, "lack.*norm.weight"),
    ],
)
def test_an_unmapped_or_missing_tensor_is_an_error(authors, configure, change, message):
    file = authors[1] / "model.safetensors"
    save_file({name: tensor.clone() for name, tensor in change(load_file(file)).items()}, file)
    with pytest.raises(DualVadError, match=message):
        Scorer(configure(model__name=authors[1]))


def test_probe_vads_own_files_are_read_as_its_authors_read_them(data, tmp_path):
    from scipy.ndimage import gaussian_filter1d
    from sklearn.metrics import roc_auc_score

    annotations = data / "annotations/ucf_crime/official/Temporal_Anomaly_Annotation.txt"
    spans = {
        line.split()[0][:-4]: list(map(int, line.split()[2:]))
        for line in annotations.read_text().splitlines()
    }
    scores, truth, listed = [], [], ""
    for file in sorted((data / "scores/probe_vad").glob("*.json")):
        name, clips = file.name.partition(".")[0], json.loads(file.read_text())
        frames = open_video(
            Location.of(data / f"videos/ucf_crime/test/{name}.mp4"), load_settings("cpu")
        ).index.frames
        assert sorted(map(int, clips)) == list(range(0, frames, 16))
        scores += list(
            gaussian_filter1d([clips[str(at)] for at in range(0, frames, 16)], 10).repeat(16)[:frames]
        )
        truth += [spans[name][0] <= at <= spans[name][1] for at in range(frames)]
        listed += f"{name} 0 {frames - 1} 1\n"
    result = evaluate(data / "scores/probe_vad", annotations, write(tmp_path / "list.txt", listed))
    assert (result["videos"], result["frames"]) == (3, len(scores))
    assert result["frame_auc"] == pytest.approx(roc_auc_score(truth, scores), abs=1e-9)


def test_a_run_from_before_the_limit_on_resolution_goes_on_without_one(archive):
    archive.add("a.mp4", "01")
    manifest = archive.score().info
    del manifest["settings"]["model"]["max_pixels"]
    write(archive.out / "run.json", json.dumps(manifest))
    for given in ({}, {"model__max_pixels": None}, {}):
        settings = settings_for(Location.of(archive.out), archive.settings(**given))
        assert (
            score_with(archive.prober, archive.videos, archive.out, settings).settings.model.max_pixels
            is None
        )
    with pytest.raises(DualVadError, match="max_pixels was None"):
        archive.score(model__max_pixels=5000)
