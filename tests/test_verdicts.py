"""Verdicts: where they lie, what they survive, and what is made of them."""

import csv
import itertools
import json
import shutil

import numpy as np
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from reviewing import judged, mark, reviewing, verdicts
from scanning import found

from benchmarks.harness.colours import ColourTower
from dualvad_ray import DualVadError, Run, build_qa, drop_videos, evaluate, learn_from_verdicts, write_report
from dualvad_ray.evaluation.calibration import calibrate
from dualvad_ray.qa.records import read_qa
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.scan.head import LabelledFrames, fit_camera_head
from dualvad_ray.store.lock import claim
from dualvad_ray.verdicts.log import VerdictLog
from dualvad_ray.verdicts.overlay import Overlay


@given(
    st.lists(st.tuples(st.integers(0, 20), st.integers(1, 8), st.sampled_from(["a", "b", ""])), max_size=8)
)
def test_an_overlay_shows_what_was_laid_last(layers):
    overlay, line = Overlay(), np.full(30, "")
    for start, length, value in layers:
        overlay.lay(start, start + length, value)
        line[start : start + length] = value
    assert [[*overlay.values, ""][piece] for piece in overlay.at(np.arange(30))] == line.tolist()
    assert all(start < end for start, end in zip(overlay.starts, overlay.ends, strict=True))


@pytest.fixture
def gate(site):
    """A fire that crosses a cut between files, and then a swimming pool that is taken for a flood."""
    for at, seconds in enumerate(("......ff", "ff......", "...www..")):
        site.record(8 * at, seconds)
    run = site.scan()
    fire, pool = judged(run)
    mark(run, fire, verdict="real", corrected_label="=arson", note="by the bins")
    mark(run, pool, verdict="false_alarm")
    return site


@pytest.mark.parametrize(
    "change", [{"events__threshold": 0.4}, {"events__threshold": 0.7}, {"cameras__timezone": "Asia/Tokyo"}]
)
def test_verdicts_survive_other_settings(gate, change):
    said = [(e["verdict"], e["corrected_label"], e["note"]) for e in judged(gate.scan(**change))]
    assert said == [("real", "=arson", "by the bins"), ("false_alarm", None, None)]


def test_verdicts_wait_for_their_events_and_pass_to_another_run_of_the_camera(gate, tmp_path):
    assert verdicts(gate.scan(events__threshold=0.999)) == []
    drop_videos(gate.out, gate.scan().videos["video"].to_pylist())
    assert verdicts(gate.scan()) == ["real", "false_alarm"]
    shutil.rmtree(gate.videos)  # The recorder exports the same minutes as one file.
    gate.record(0, "......ffff.........www..")
    gate.record(0, "......ffff.........www...", camera="yard")
    earlier, gate.out = gate.out, tmp_path / "other"
    run = gate.scan()
    shutil.copytree(earlier / "verdicts", gate.out / "verdicts")
    assert verdicts(run) == ["real", "false_alarm", None, None]


def test_without_a_camera_a_verdict_follows_its_footage(site):
    file = site.add("a.mp4", "...fff....")
    mark(run := site.scan(), judged(run)[0], verdict="real")
    file.rename(site.videos / "b.mp4")
    assert verdicts(site.scan()) == ["real"]
    site.add("b.mp4", "...fff........www...")
    assert verdicts(site.scan()) == ["real", None]
    site.scan(events__threshold=0.9999)
    assert verdicts(site.scan()) == ["real", None]
    site.add("b.mp4", "w" * 6 + "." * 20)  # This is other footage.
    assert verdicts(site.scan()) == [None]


def test_an_event_is_real_if_a_part_is_and_false_only_if_its_peak_is(site):
    site.add("a.mp4", "..eeffffffee....")
    (event,) = judged(run := site.scan())
    foot = event | {"end": event["start"] + 0.3}
    mark(run, foot, verdict="false_alarm")
    assert verdicts(run) == [None]
    whole = mark(run, event, verdict="false_alarm")
    mark(run, foot, verdict="real")
    assert verdicts(run) == ["real"]
    last = mark(run, event, verdict="")
    assert verdicts(run) == [None]
    for change in (whole, last):
        VerdictLog(run.folder).undo(change)
    assert verdicts(run) == ["real"]


def test_a_damaged_change_costs_no_other_and_a_clock_that_went_back_changes_no_order(
    gate, caplog, monkeypatch
):
    max((gate.out / "verdicts").iterdir()).write_text('{"verdict": "fal')
    (gate.out / "verdicts" / "notes.txt").write_text("mine")
    run = Run(gate.out)
    assert verdicts(run) == ["real", None]
    assert "is damaged" in caplog.text
    monkeypatch.setattr("time.time_ns", lambda: 5)
    mark(run, judged(run)[0], verdict="false_alarm")
    assert verdicts(run) == ["false_alarm", None]


def test_verdicts_are_in_the_exports_and_the_report(gate, cli, tmp_path):
    assert cli("export", gate.out, "--format=csv", "--verdict=real", f"--out={tmp_path}/e.csv").code == 0
    (row,) = csv.DictReader((tmp_path / "e.csv").read_text("utf-8-sig").splitlines())
    assert [row[c] for c in ("label", "verdict", "corrected_label", "note")] == [
        "fire",
        "real",
        "'=arson",
        "by the bins",
    ]
    page = write_report(gate.out).read().decode()
    assert all(words in page for words in ('"badge real"', "=arson", "by the bins", ">false alarm<"))


def test_annotations_from_verdicts_serve_evaluate_and_build_qa(gate, cli, tmp_path, no_ray, configure):
    gate.add("=odd.mp4", "..ffff..")
    gate.add("unreviewed.mp4", "..www...")
    mark(run := gate.scan(), judged(run)[0], verdict="real")
    assert (
        "4 annotated videos" in cli("export", gate.out, "--format=annotations", f"--out={tmp_path}/a.csv").out
    )
    rows = list(csv.reader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))[1:]
    assert [
        (name[-10:], start and round(float(start)), end and round(float(end)), label)
        for name, start, end, label in rows
    ] == [
        ("./=odd.mp4", 2, 6, "fire"),
        ("120000.mp4", 6, 8, "'=arson"),
        ("120008.mp4", 0, 2, "'=arson"),
        ("120016.mp4", "", "", ""),
    ]
    result = evaluate(run, tmp_path / "a.csv")
    assert (result["videos"], result["frame_auc"] > 0.9) == (4, True)
    settings = configure(qa__benchmarks="image", qa__types="anomaly_detection")
    build_qa(gate.videos / "=odd.mp4", tmp_path / "qa", settings, annotations=tmp_path / "a.csv")
    flags = [segment.abnormal for segment in read_qa(tmp_path / "qa").segments]
    assert [flag for flag, _ in itertools.groupby(flags)] == [False, True, False]


def test_a_file_into_which_an_unreviewed_event_reaches_is_not_called_normal(site, cli, tmp_path):
    site.record(0, "......ff")
    site.record(8, "fff.........ww...")
    mark(run := site.scan(), judged(run)[1], verdict="false_alarm")
    assert "no chosen video" in cli("export", site.out, "--format=annotations", f"--out={tmp_path}/a.csv").err


def test_calibration_leaves_out_what_is_marked_real(site, cli, tmp_path):
    site.add("a.mp4", "." * 20 + "fff" + "." * 20 + "fff" + "." * 20 + "e" + "." * 20)
    run = site.scan()
    too_high = calibrate(run, 60).threshold
    for event in judged(run)[:2]:
        mark(run, event, verdict="real")
    result = calibrate(run, 60)
    assert result.threshold < 0.55 < too_high
    assert result.hours * 3600 == pytest.approx(81, abs=2)
    out = cli("calibrate", site.out, "--false-alarms-per-hour=60", f"--out={tmp_path}/t.yaml").out
    assert "marked real that reach it: 2 of 2" in out


def test_one_command_sinks_a_cameras_repeated_false_alarm(wide_site, cli):
    site = wide_site
    for at, seconds in enumerate(("....www.......", "...fff........", ".....www......")):
        site.record(100 * at, seconds)
    site.record(0, "......www.....", camera="yard")
    run = site.scan()
    with pytest.raises(DualVadError, match="no verdicts"):
        learn_from_verdicts(run)
    mark(run, judged(run)[0], verdict="false_alarm")
    shutil.move(site.videos, moved := site.videos.with_name("away"))  # No video is needed.
    assert "had 4 events, and now has 2" in cli("learn", site.out).out
    assert [(e["camera"], e["label"]) for e in judged(Run(site.out))] == [("gate", "fire"), ("yard", "flood")]
    heads = (site.out / "heads.json").read_text()
    learn_from_verdicts(site.out)  # What has been learnt does not change what is learnt.
    assert (site.out / "heads.json").read_text() == heads

    shutil.move(moved, site.videos)
    assert (len(site.scan().events), site.asked, ColourTower.embedded) == (2, [], 0)
    site.record(400, "..www.........")
    assert len(site.scan().events) == 2
    assert len(site.scan(screen__calm=["a calm street", "a calm yard"]).events) == 5
    assert len(site.scan().events) == 2
    assert learn_from_verdicts(site.out, forget=True)["events_after"] == 5
    assert verdicts(Run(site.out)).count("false_alarm") == 1


def test_what_is_learnt_while_a_job_holds_the_run_is_applied_by_the_next(wide_site):
    wide_site.add("a.mp4", "....www.......fff....")
    mark(run := wide_site.scan(), judged(run)[0], verdict="false_alarm")
    with claim(run.folder, "run.json"):
        assert learn_from_verdicts(run)["events_after"] is None
    assert [label for label, *_ in found(wide_site.scan())] == ["fire"]
    assert json.loads((wide_site.out / "heads.json").read_text())["heads"].keys() == {""}


@pytest.mark.parametrize("others", [0, 1, 50])
def test_false_alarms_alone_raise_no_score(others):
    random = np.random.default_rng(0)
    alarm = LabelledFrames(random.normal(0.2, 0.02, (5, 8)), np.full(5, 5.0), np.zeros(5, bool))
    head = fit_camera_head([alarm], random.normal(0, 0.1, (others, 8)))
    assert head.points(alarm.vectors).max() < -2
    assert head.points(random.normal(0, 1, (100, 8))).max() == 0


def test_an_events_reason_says_what_the_verdicts_did(wide_site):
    wide_site.add("a.mp4", "....www.......eee....")
    mark(run := wide_site.scan(events__threshold=0), run.events[1:2].to_pylist()[0], verdict="real")
    learn_from_verdicts(run)
    assert "like what has been marked as real (+1.0)" in str(Run(run.folder).events["reason"].to_pylist())


def test_what_is_marked_real_stays_listed_when_no_event_covers_it(site, cli, tmp_path):
    for at, seconds in enumerate(("......ff", "ff......", "...www..", "........")):
        site.record(8 * at, seconds)
    fire, pool = judged(run := site.scan())
    mark(run, fire, verdict="real")
    mark(run, pool, verdict="false_alarm")
    mark(run, {"video": run.videos["video"][3].as_py(), "start": 2, "end": 5}, verdict="real", note="missed")
    kept = ("kind", "label", "verdict", "note")
    assert [tuple(map(e.get, kept)) for e in Selection.of(run).events.to_pylist()] == [
        ("alarm", "fire", "real", None),
        ("alarm", "flood", "false_alarm", None),
        ("marked", None, "real", "missed"),
    ]

    run = site.scan(events__threshold=0.999)
    still_fire, missed = Selection.of(run).events.to_pylist()
    same = ("video", "label", "camera", "start_time", "end_time")
    assert (still_fire["kind"], [still_fire[name] for name in same]) == (
        "marked",
        [fire[name] for name in same],
    )
    for name in ("start", "end", "peak_time", "peak_score", "peak_frame"):
        assert still_fire[name] == pytest.approx(fire[name], abs=1e-3)
    assert (missed["start"], missed["end"]) == (2, 5)
    assert Selection.of(run, since="2026-01-05 12:00:20").events.to_pylist() == [missed]
    assert "Wrote 2 clips" in cli("export", site.out, "--format=clips", f"--out={tmp_path}/clips").out
    cli("export", site.out, "--format=annotations", f"--out={tmp_path}/a.csv")
    assert (tmp_path / "a.csv").read_text().count('"fire"') == 2  # once in each of its files
    assert b"missed" in write_report(run).read()
    with reviewing(site.out) as address:
        assert requests.get(f"{address}/api/state").json()["real"] == 2
        assert requests.get(f"{address}/api/events").json()["items"][0]["id"] == still_fire["id"]


def test_videos_that_are_gone_stay_for_their_verdicts(gate, caplog):
    gate.record(100, "....")
    gate.record(200, ".....")
    *marked, unmarked, _ = gate.scan().videos["video"].to_pylist()
    for name in (*marked, unmarked):
        (gate.videos / name).unlink()
    assert (drop_videos(gate.out, missing=True), "stay for their verdicts" in caplog.text) == (
        [unmarked],
        True,
    )
    assert learn_from_verdicts(gate.out)["cameras"] == [{"camera": "gate", "real": 1, "false_alarms": 1}]
    assert (drop_videos(gate.out, marked[0]), "can no longer use" in caplog.text) == (marked[:1], True)


def test_a_job_says_which_setting_changed_and_when_a_learnt_camera_is_renamed(gate, caplog):
    caplog.set_level("INFO")
    learn_from_verdicts(gate.out)
    gate.scan(events__threshold=0.4, cameras__pattern="g{camera}_%Y%m%d_%H%M%S")
    assert "events.threshold was 0.55 and is now 0.4" in caplog.text
    assert "What was learnt for gate fits no camera" in caplog.text
