"""Trying a rule or a level on the stored footage, and a budget of false alarms for each camera and rule."""

import json
from unittest import mock

import pytest
from reviewing import PAUSE, judged, mark
from support import stamps, write
from watching import Job

from benchmarks.harness.colours import ColourTower
from benchmarks.harness.processes import wait_for
from benchmarks.harness.stand_in import score_with
from dualvad_ray import Run, learn_from_verdicts, probe_dataset
from dualvad_ray.runs.scoring_job import ScoringJob
from dualvad_ray.runs.settings_check import settings_for
from dualvad_ray.storage import Location
from dualvad_ray.store.lock import claim
from dualvad_ray.store.run_manifest import MANIFEST

pytestmark = pytest.mark.usefixtures("no_waiting")


def events_of(run):
    return sorted((e["camera"], e["label"], e["rule"], round(e["start"])) for e in run.events.to_pylist())


def scan_again(site, **overrides):
    """Scan as the command does, which starts from the run's own settings."""
    settings = settings_for(Location.of(site.out), site.settings(**overrides))
    return score_with(site.prober, site.videos, site.out, settings)


def test_a_preview_shows_what_a_scan_then_does_and_changes_nothing(site, cli, tmp_path):
    site.record(0, f"..fff{PAUSE}www...")
    site.record(86_400, "..www...", camera="yard")
    run = site.scan(allocation__clips_per_minute=0)
    mark(run, judged(run)[1], verdict="real")
    rules = "rules:\n- {name: fire, look_for: fire}\n- {name: blue, look_for: something blue, cameras: yard}"
    trying = "scan", "--out", site.out, "--config", write(tmp_path / "site.yaml", rules), "--preview"
    before, ColourTower.embedded = stamps(site.out, "*"), 0
    lines = [" ".join(line.split()) for line in cli(*trying).out.splitlines()]
    assert lines[0] == "These settings would add 1 event, remove 2 and keep 1. Nothing was changed."
    assert {"gate 2026-01-05 0 1 1", "yard 2026-01-06 1 1 0"} <= set(lines)
    assert any("flood real gate" in line for line in lines)
    shown = json.loads(cli(*trying, "--json", "--camera=yard").out)
    assert (stamps(site.out, "*"), ColourTower.embedded) == (before, 0)
    after = site.scan(allocation__clips_per_minute=0, rules=site.settings(tmp_path / "site.yaml").rules)
    (blue,) = (event for event in after.events.to_pylist() if event["rule"] == "blue")
    assert [(e["start"], e["peak_score"]) for e in shown["added"]] == [(blue["start"], blue["peak_score"])]


def test_a_preview_of_the_same_settings_has_no_change_even_across_files(site, cli):
    for at, seconds in enumerate(("......ff", "ff......", "........", "..www...")):
        site.record(8 * at, seconds)
    site.add("loose.mp4", "..fff..")
    site.scan()
    assert json.loads(cli("scan", "--out", site.out, "--preview", "--json").out) == {
        "added": [],
        "removed": [],
        "kept": 3,
    }


def test_a_preview_refuses_what_needs_the_video_again(site, cli):
    site.record(0, "..fff...")
    site.scan()
    result = cli("scan", "--out", site.out, "--preview", "--set=cameras.masks.gate=0,0,0.5,0.5")
    assert (result.code, "need the videos to be scanned again" in result.err) == (2, True)


def record_a_noisy_and_a_quiet_camera(site):
    """Each has two minutes. The gate's three floods score less than its fire."""
    site.record(0, f"{PAUSE}www{PAUSE}www{PAUSE}www{PAUSE}fff".ljust(120, "."))
    site.record(0, f"{PAUSE}www".ljust(120, "."), camera="yard")


def test_each_camera_gets_the_level_that_keeps_its_budget(site, cli):
    record_a_noisy_and_a_quiet_camera(site)
    run = site.scan(allocation__clips_per_minute=0)
    before = events_of(run)
    tried = cli("calibrate", site.out, "--false-alarms-per-hour=30")
    assert ("Nothing was changed" in tried.out, events_of(Run(site.out))) == (True, before)
    assert cli("calibrate", site.out, "--false-alarms-per-hour=30", "--apply").code == 0
    assert [event[:2] for event in events_of(Run(site.out))] == [("gate", "fire"), ("yard", "flood")]
    assert len(scan_again(site, allocation__clips_per_minute=0).events) == 2
    assert "too short" in cli("calibrate", site.out, "--false-alarms-per-hour=1").err


def test_what_is_marked_real_is_no_false_alarm(site, cli):
    record_a_noisy_and_a_quiet_camera(site)
    run = site.scan(allocation__clips_per_minute=0)
    for event in judged(run)[:3]:
        mark(run, event, verdict="real")
    assert "3 -> 3" in cli("calibrate", site.out, "--false-alarms-per-hour=30", "--apply").out
    assert len(Run(site.out).events) == 5


def test_a_level_lapses_when_its_rule_is_given_another(site, cli):
    record_a_noisy_and_a_quiet_camera(site)
    rule = {"name": "water", "look_for": "flood", "cameras": "gate"}
    assert len(site.scan(rules=[rule]).events) == 3
    cli("calibrate", site.out, "--false-alarms-per-hour=30", "--apply")
    assert len(scan_again(site, rules=[rule | {"pause_seconds": 60}]).events) == 1
    assert len(scan_again(site, rules=[rule | {"threshold": 0.6}]).events) == 3


def test_a_running_watch_can_be_previewed_and_takes_new_levels(site, cli, monkeypatch, caplog):
    record_a_noisy_and_a_quiet_camera(site)
    site.scan()
    with Job(site, monkeypatch).running(caplog) as job:
        shown = cli("scan", "--out", site.out, "--preview", "--json", "--set=events.threshold=0.999")
        assert len(json.loads(shown.out)["removed"]) == 5
        assert "applies this soon" in cli("calibrate", site.out, "--false-alarms-per-hour=30", "--apply").out
        wait_for(lambda: len(Run(site.out).events) == 2, 60)
        site.record(120, f"{PAUSE}www{PAUSE}fff...")
        assert [alert["label"] for alert in job.has_told(1)] == ["fire"]
    assert len(Run(site.out).settings.events.levels) == 2


def test_a_second_calibration_keeps_the_levels_that_the_first_has_left_for_a_job(site, cli):
    record_a_noisy_and_a_quiet_camera(site)
    run = site.scan()
    with claim(run.folder, MANIFEST):
        for camera in ("gate", "yard"):
            cli("calibrate", site.out, "--false-alarms-per-hour=30", "--apply", f"--camera={camera}")
    assert [level.camera for level in scan_again(site).settings.events.levels] == ["gate", "yard"]


def test_levels_that_a_job_has_overruled_do_not_come_back(site, cli, tmp_path, monkeypatch, caplog):
    record_a_noisy_and_a_quiet_camera(site)
    with claim(site.scan().folder, MANIFEST):
        cli("calibrate", site.out, "--false-alarms-per-hour=30", "--apply")
    with Job(site, monkeypatch, configs=[write(tmp_path / "site.yaml", "events: {levels: []}")]).running(
        caplog
    ):
        pass
    assert not scan_again(site).settings.events.levels


def test_levels_that_an_interrupted_scan_has_overruled_do_not_come_back(site, cli, tmp_path):
    record_a_noisy_and_a_quiet_camera(site)
    with claim(site.scan().folder, MANIFEST):
        cli("calibrate", site.out, "--false-alarms-per-hour=30", "--apply")
    settings = site.settings(write(tmp_path / "site.yaml", "events: {levels: []}"))
    with (
        mock.patch.object(ScoringJob, "work_on", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        probe_dataset(site.videos, site.out, settings)
    assert not scan_again(site).settings.events.levels


def test_a_period_that_cuts_an_event_changes_nothing_in_a_preview(site, cli):
    for at, seconds in enumerate(("......ee", "ffff....")):
        site.record(8 * at, seconds)
    site.scan(allocation__clips_per_minute=0)
    for period in ("--from=2026-01-05 12:00:09", "--to=2026-01-05 12:00:07.9"):
        shown = json.loads(cli("scan", "--out", site.out, "--preview", "--json", period).out)
        assert (shown["added"], shown["removed"]) == ([], [])


def test_a_new_phrase_ends_what_was_learnt_only_on_its_own_cameras(wide_site):
    wide_site.record(0, f"..fff{PAUSE}")
    run = wide_site.scan(rules=[{"name": "all"}])
    mark(run, judged(run)[0], verdict="false_alarm")
    learn_from_verdicts(run)
    for camera, events in (("yard", 0), ("gate", 1), ("south/gate", 0), ("ga*", 1)):
        rules = [{"name": "all"}, {"name": "blue", "look_for": "something blue", "cameras": camera}]
        assert len(wide_site.scan(rules=rules).events) == events
