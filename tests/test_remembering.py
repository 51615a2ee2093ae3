"""A job on an existing run starts from that run's settings, and changes only what it names."""

import json
import threading
from unittest import mock

import pytest
from scanning import found
from support import FIXTURES, flags, tables, write

from benchmarks.harness.colours import WordTower
from dualvad_ray import DualVadError, Run, load_settings, probe_dataset, watch
from dualvad_ray.config.dotted_keys import flatten
from dualvad_ray.config.remembered import remembered
from dualvad_ray.config.stored import stored_form

SITE = """
cameras:
  timezone: Europe/Berlin
  masks:
    gate: 0,0,1,0.1
events:
  threshold: 0.6
screen:
  incidents: [something blue]
watch:
  keep_days: 90
"""


@pytest.fixture
def first(site, scan, tmp_path):
    """A run that was made from a site's file."""
    site.record(0, "...www......fff...")
    assert scan("--config", write(tmp_path / "site.yaml", SITE)).code == 0
    return Run(site.out)


def edit_manifest(run, section, **values):
    manifest = json.loads((run / "run.json").read_text())
    manifest["settings"][section] |= values
    write(run / "run.json", json.dumps(manifest))


def test_a_plain_scan_goes_on_with_the_runs_settings(site, scan, first):
    before = tables(first)
    again = scan()
    assert (again.code, tables(Run(site.out)), Run(site.out).settings) == (0, before, first.settings)
    assert "changes the run's settings" not in again.err
    site.record(100, "..www..")
    assert "1 video" in scan("--dry-run").out and "Europe/Berlin" in scan("--dry-run").out
    assert scan("--config", "scan", "--config", "cpu").code == 0
    assert [label for label, *_ in found(Run(site.out))] == ["something blue"] * 2
    assert Run(site.out).settings == first.settings


def test_a_file_changes_only_what_it_names_and_the_job_says_so(site, scan, first, tmp_path):
    result = scan("--config", write(tmp_path / "alarm.yaml", "events:\n  threshold: 0.7\n"))
    assert "This changes the run's settings: events.threshold was 0.6 and is now 0.7." in result.err
    assert Run(site.out).settings == first.settings.replace("events", threshold=0.7)
    assert "was [something blue] and is now [a red thing]" in scan("--look-for", "a red thing").err
    assert (Run(site.out).settings.events.threshold, found(Run(site.out))) == (0.7, [("a red thing", 12, 15)])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("events.threshold", {"events.threshold": 0.55}),
        ("Watch", {"watch.keep_days": 7}),
        ("cameras.masks.gate", {"cameras.masks": {}}),
        ("cameras", {"cameras.masks": {}, "cameras.timezone": None}),
    ],
)
def test_reset_gives_a_setting_or_a_section_the_default_of_a_scan(site, scan, first, name, expected):
    assert scan("--reset", name).code == 0
    assert flatten(Run(site.out).settings.model_dump()) == flatten(first.settings.model_dump()) | expected


def test_reset_brings_back_the_built_in_list_and_names_a_mistyped_key(site, scan, first, tiny):
    assert "nearest valid name is events.threshold" in scan("--reset", "event.threshold").err
    assert scan("--reset", "screen.incidents").code == 0
    assert (
        len(Run(site.out).settings.screen.incidents) == 17 and Run(site.out).settings.events.threshold == 0.6
    )
    models = {"model.name": tiny(), "screen.model": tiny("siglip"), "screen.video_model": None}
    assert scan("--reset", "all", *flags(**models | {"screen.video_model": "null"})).code == 0
    assert Run(site.out).settings == load_settings("cpu", "scan", overrides=models)


def test_what_belongs_to_the_machine_is_chosen_afresh(site, scan, first):
    edit_manifest(site.out, "model", device="cuda", batch_clips=64)
    edit_manifest(site.out, "pools", probe={"gpus": 1, "min_size": 8})
    site.record(100, "..www..")
    assert scan().code == 0
    assert Run(site.out).settings == first.settings


def test_python_jobs_remember_too(site, first, monkeypatch):
    for settings in (None, load_settings("cpu", "scan")):
        assert probe_dataset(site.videos, site.out, settings).settings == first.settings
    changed = load_settings("cpu", "scan").replace("timeline", sigma=20.0)
    assert probe_dataset(site.videos, site.out, changed).settings == first.settings.replace(
        "timeline", sigma=20
    )

    monkeypatch.setattr("dualvad_ray.distributed.watch.keep_watch", keep_watch := mock.Mock())
    watch(site.videos, site.out, stop=threading.Event())
    assert keep_watch.call_args.args[0].pipeline.settings.watch.keep_days == 90


def test_a_rate_that_is_named_again_still_counts_last():
    stored = stored_form(load_settings("cpu", overrides={"video.fps": {"gate": 15}}))
    asked = load_settings("cpu", overrides={"video.fps": {"*": 30, "gate": 15}})
    assert list(remembered(stored, asked, "run.json").video.fps) == ["*", "gate"]


def test_a_head_stays_with_its_list_and_a_hardware_preset_keeps_a_model_of_ones_own():
    stored = stored_form(
        load_settings("gpu", "scan", overrides={"screen.head": [1, 2], "model.name": "mine"})
    )
    same = remembered(stored, load_settings("cpu", "scan"), "run.json")
    assert (same.screen.head, same.model.name, same.model.device) == ((1, 2), "mine", "cpu")
    assert remembered(stored, load_settings("cpu", "scan", look_for="a goat"), "run.json").screen.head == ()
    assert remembered(stored_form(load_settings("gpu")), load_settings("cpu"), "run.json") == load_settings(
        "cpu"
    )


def test_no_password_is_stored(site, scan, cli):
    site.add("a.mp4", "...")
    assert scan(*flags(teacher__fields__api_key="hunter2")).code == 0
    assert not [file for file in site.out.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]
    refused = cli("scan", "s3://me:hunter2@bucket/videos", "--out", site.out)
    assert refused.code == 2 and "hunter2" not in refused.err and "credentials" in refused.err


@pytest.mark.parametrize(
    ("section", "values", "named"),
    [
        ("events", {"threshold": 7}, "events.threshold=7"),
        ("cameras", {"timezone": "Mars/Olympus"}, "cameras.timezone='Mars/Olympus'"),
        ("clips", {"by_time": False}, "cameras.join=True"),
    ],
)
def test_a_command_that_writes_refuses_a_stored_value_that_is_not_valid(
    site, scan, first, cli, tmp_path, section, values, named
):
    before = tables(first)
    edit_manifest(site.out, section, **values)
    manifest = (site.out / "run.json").read_text()
    for command in (
        ["drop", site.out, "gate_20260105_120000.mp4"],
        ["learn", site.out, "--forget"],
        ["calibrate", site.out, "--false-alarms-per-hour=900", f"--out={tmp_path}/a.yaml"],
        ["scan", site.videos, "--out", site.out],
        ["watch", site.videos, "--out", site.out],
    ):
        result = cli(*command)
        assert (result.code, named in result.err) == (2, True), result.err
    assert ((site.out / "run.json").read_text(), tables(Run(site.out))) == (manifest, before)
    assert Run(site.out).settings.screen == first.settings.screen  # A reader keeps all other values.


def test_a_job_can_replace_a_stored_value_that_is_not_valid(site, scan, first):
    edit_manifest(site.out, "events", threshold=7)
    assert scan("--set", "events.threshold=0.6").code == 0
    assert Run(site.out).settings == first.settings


@pytest.mark.parametrize("other", ["screen__model", "model__batch_clips"])
def test_an_adapter_is_refused_whatever_else_changes_with_it(archive, other):
    archive.add("a.mp4", "181")
    archive.score(model__name=FIXTURES / "v1/model")
    beside = {"screen__model": "google/siglip2-base-patch16-224", "model__batch_clips": 2}[other]
    with pytest.raises(DualVadError, match=r"it had no model\.adapter"):
        archive.score(
            model__name=FIXTURES / "v1/model", model__adapter=FIXTURES / "v1/adapter", **{other: beside}
        )


def test_train_head_works_on_a_cpu_for_a_run_that_was_made_on_a_gpu(
    site, first, scan, cli, tmp_path, monkeypatch
):
    site.add("calm.mp4", "........")
    scan()
    edit_manifest(site.out, "model", device="cuda", dtype="bfloat16")
    monkeypatch.setenv("DUALVAD_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr("dualvad_ray.vlm.weights.local_gpus", lambda: 0)
    monkeypatch.setattr("dualvad_ray.models.encoder.TextTower", tower := mock.Mock(wraps=WordTower))
    labels = write(tmp_path / "labels.csv", "video,label\ngate_20260105_120000.mp4,flood\ncalm.mp4,normal\n")
    assert cli("train-head", site.out, "--labels", labels, "--out", tmp_path / "head.yaml").code == 0
    tower.assert_not_called()


def test_a_remote_teachers_answers_are_not_replaced_by_leaving_it_out(archive, cli, no_ray, endpoint, tiny):
    archive.add("a.mp4", "18181")
    building, records = ("build-qa", archive.videos, "--out", archive.out), archive.out / "records.jsonl"
    assert cli(*building, *flags(model__name=tiny(), **endpoint.settings)).code == 0
    before, refused = records.read_text(), cli(*building)
    assert (refused.code, records.read_text()) == (2, before) and "teacher.base_url=null" in refused.err
    assert cli(*building, "--set=teacher.base_url=null").code == 0 and records.read_text() != before
