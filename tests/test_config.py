import re

import pytest
from support import ROOT, SAVED_AS, write

from dualvad_ray import load_settings
from dualvad_ray.config import local_gpus
from dualvad_ray.errors import SettingsError
from dualvad_ray.storage import Location
from dualvad_ray.vlm.weights import with_absolute_paths


def test_later_sources_win(tmp_path):
    file = write(tmp_path / "mine.yaml", "clips:\n  stride: 32\n  grid: 2\n")
    settings = load_settings("cpu", "fast", file, overrides=["clips.stride=8", "probe.thresholds=0.2,0.9"])
    assert (settings.clips.stride, settings.clips.grid, settings.segments.enabled) == (8, 2, True)
    assert settings.probe.thresholds == (0.2, 0.9)


@pytest.mark.parametrize(("gpus", "model"), [(0, "SmolVLM2-500M"), (1, "InternVL3-2B-hf")])
def test_the_preset_follows_the_machine_and_yields_to_the_user(gpus, model):
    assert model in load_settings(count_gpus=lambda: gpus).model.name
    assert load_settings(overrides=["model.name=mine"], count_gpus=lambda: gpus).model.name == "mine"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("clips.strde=8", "nearest valid name is clips.stride"),
        ("stride=8", "nearest valid name is clips.stride"),
        ("clips.stride=0", "clips.stride"),
        ("pools.probe.gpus=1.5", "whole numbers"),
        ("clips.stride", "key=value"),
        ("probe.temperature=nan", "probe.temperature"),
        ("probe.thresholds=0.5,0.2", "must rise"),
        ("prompt.question=Bad?", "{threshold}"),
        ("segments.scorer=stead", "segments.stead_weights"),
        ("teacher.base_url=http://user:secret@host/v1", "teacher.base_url"),
    ],
)
def test_bad_settings_are_named(override, message):
    with pytest.raises(SettingsError, match=re.escape(message)) as refused:
        load_settings("cpu", overrides=[override])
    assert "secret" not in str(refused.value)


@pytest.mark.parametrize("how", ["crlf", "bom", "blank rows", "upper case"])
def test_configs_as_people_save_them(tmp_path, how):
    text = "clips:\n  stride: 32\nprompt:\n  yes_answers: [YES]\ntrain:\n  learning_rate: 1e-4\n"
    settings = load_settings("cpu", write(tmp_path / "c.yaml", SAVED_AS[how](text)))
    assert (settings.clips.stride, settings.prompt.yes_answers, settings.train.learning_rate) == (
        32,
        ("YES",),
        1e-4,
    )


@pytest.mark.parametrize(
    "text", ["My settings\nclips:\n  stride: 32\n", "- 1\n", "clips: [", "a: &a {b: *a}"]
)
def test_a_config_that_is_not_one_names_its_file(tmp_path, text):
    with pytest.raises(SettingsError, match=r"c\.yaml"):
        load_settings("cpu", write(tmp_path / "c.yaml", text))


@pytest.mark.parametrize(("visible", "count"), [("0", 1), ("0,2", 2), ("", 0), ("-1", 0), ("0,1,2,3", 3)])
def test_only_visible_gpus_count(tmp_path, monkeypatch, visible, count):
    write(tmp_path / "nvidia-smi", "#!/bin/sh\nfor n in 0 1 2; do echo GPU $n: card; done\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert local_gpus() == count


def test_every_shipped_config_loads():
    others = {"serve.yaml", "datasets.example.yaml", "tables"}
    files = [file for file in (ROOT / "configs").rglob("*.yaml") if others.isdisjoint(file.parts[-2:])]
    loaded = {file.stem: load_settings("cpu", file) for file in files}
    assert loaded["video"].train.image_weight == 0
    assert loaded["random"].allocation.strategy == "random"
    assert loaded["internvl3_2b_lora"].train.lora_rank == 64


def test_a_section_written_twice_keeps_both_parts(tmp_path):
    text = "events:\n  max_peaks: 7\n  threshold: 0.1\nclips:\n  stride: 8\nevents:\n  threshold: 0.6\n"
    events = load_settings("cpu", write(tmp_path / "c.yaml", text)).events
    assert (events.max_peaks, events.threshold) == (7, 0.6)


def test_paths_may_start_at_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path / "c.yaml", "segments:\n  table: ~/c.yaml\n")
    assert with_absolute_paths(load_settings("cpu", "~/c.yaml")).segments.table == str(tmp_path / "c.yaml")


@pytest.mark.parametrize("nested", ["[{0}, {0}, {0}, {0}]", "{{a: {0}, b: {0}, c: {0}, d: {0}}}"])
def test_nested_aliases_are_refused_before_they_are_expanded(tmp_path, nested):
    lines = ["l0: &l0 x", *(f"l{n}: &l{n} {nested.format(f'*l{n - 1}')}" for n in range(1, 40))]
    with pytest.raises(SettingsError, match=r"c\.yaml.*aliases.*over 10000 values"):
        load_settings("cpu", write(tmp_path / "c.yaml", "\n".join(lines)))


def test_a_plain_alias_works(tmp_path):
    text = "pools:\n  score: &small {threads: 3}\n  probe: *small\n"
    assert load_settings("cpu", write(tmp_path / "c.yaml", text)).pools.probe.threads == 3


@pytest.mark.parametrize("key", ["events.max_peaks", "job.unit_clips", "video.threads", "timeline.sigma"])
def test_a_number_of_400_digits_is_refused(key):
    with pytest.raises(SettingsError, match=key):
        load_settings("cpu", overrides=[f"{key}={'9' * 400}"])


def test_null_unsets_a_value_inside_a_list_too(tmp_path):
    text = "screen:\n  incidents:\n    - {label: spill, question: null, sentences: ~}\n"
    (spill,) = load_settings("cpu", "scan", write(tmp_path / "c.yaml", text)).screen.incidents
    assert (spill.question, spill.sentences) == (None, ())


def test_a_location_that_the_api_returns_serves_as_a_path(tmp_path):
    adapter = Location.of(tmp_path / "adapter")
    assert load_settings("cpu", overrides={"model.adapter": adapter}).model.adapter == str(adapter)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video:\n  fps:\n    *.264: 25\n", "line 3.*put quotes around a pattern"),
        ("video:\n  fps:\n    \u201c*.264\u201d: 25\n", "line 3.*straight quotes"),
        ("screen:\n  incidents:\n    -a fire\n    -a fight\n", "line 3.*a space after each dash"),
        ("clips:\n  stride: '8\n\n", "line 4.*starts on line 2"),
        ("a\0b", "not allowed at position 1"),
    ],
)
def test_a_slip_in_a_config_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(SettingsError, match=message):
        load_settings("cpu", write(tmp_path / "c.yaml", text))


def test_no_break_spaces_indent_like_plain_ones_and_stay_inside_a_value(tmp_path):
    text = "clips: \n  stride: 8\nscreen:\n  incidents:\n    - label: oil spill\n    - fire\n"
    settings = load_settings("cpu", write(tmp_path / "c.yaml", text.replace(" ", "\xa0")))
    labels = [incident.label for incident in settings.screen.incidents]
    assert (settings.clips.stride, labels) == (8, ["oil\xa0spill", "fire"])


def test_a_config_with_no_settings_is_warned_of(tmp_path, caplog):
    assert load_settings("cpu", write(tmp_path / "c.yaml", "# clips:\n")) == load_settings("cpu")
    assert "c.yaml holds no settings" in caplog.text
