"""Every release opens what earlier ones stored. Add fixtures for a new version; never rewrite old ones."""

import json
import shutil

import numpy as np
import pytest
from reviewing import judged
from support import FIXTURES, names, stamps, tables, write

from benchmarks.harness.colours import ColourTower
from benchmarks.harness.stand_in import score_with
from dualvad_ray import (
    Run,
    Scorer,
    build_qa,
    drop_videos,
    evaluate,
    learn_from_verdicts,
    load_settings,
    search,
    write_report,
)
from dualvad_ray.cameras.names import CameraNames
from dualvad_ray.config.schema import CameraSettings
from dualvad_ray.errors import InputError
from dualvad_ray.qa.records import read_qa
from dualvad_ray.runs.settings_check import settings_for
from dualvad_ray.scan.camera_heads import read_heads
from dualvad_ray.scan.head import head_points
from dualvad_ray.storage import Location
from dualvad_ray.store.earlier_defaults import with_present_defaults
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.verdicts.verdicts import Verdicts
from dualvad_ray.vlm.adapters import adapter_manifest
from dualvad_ray.watching.state import WatchState

V1, V2 = FIXTURES / "v1", FIXTURES / "v2"


@pytest.mark.parametrize("stored", [V1 / "run", V2 / "run"], ids=["version 1", "version 2"])
def test_a_stored_run_opens_whole(stored, tmp_path):
    run = Run(shutil.copytree(stored, tmp_path / "run"))
    assert run.videos["status"].to_pylist() == ["failed", "ok"]
    assert [len(table) for table in (run.clips, run.timeline, run.segments)] == [3, 6, 2]
    assert (
        evaluate(
            run.folder,
            write(tmp_path / "a.csv", "video,start,end\ngate,40,89\nempty,,\n"),
            allow_missing=True,
        )["frames"]
        == 90
    )
    assert b"gate.mp4" in write_report(run).read()


def copy_of(run, tmp_path):
    """Copy a stored run and its videos, so that they have other places and dates than the run knows."""
    videos = shutil.copytree(V1 / "videos", tmp_path / "videos", copy_function=shutil.copyfile)
    return Run(shutil.copytree(run, tmp_path / "run")), videos


def with_the_fixtures_weights(settings):
    return settings.replace(
        "model", name=str(V1 / "model"), adapter=settings.model.adapter and str(V1 / "adapter")
    )


def without(table, *columns):
    return table.drop_columns(columns).to_pylist()


@pytest.mark.parametrize("stored", [V1 / "run", V2 / "run"], ids=["version 1", "version 2"])
def test_a_stored_run_grows_with_no_clip_scored_again(stored, tmp_path, archive):
    old, videos = copy_of(stored, tmp_path)
    before = [without(old.videos, "uri", "gaps", "blank"), *tables(old)[1:3], old.segments.to_pylist()]
    ids, settings = old.events["id"].to_pylist(), with_the_fixtures_weights(old.settings)
    run = score_with(None, videos, old.folder, settings)  # With no model, any probe would fail.
    assert (run.info["format_version"], run.info["new_events"], run.events["id"].to_pylist()) == (3, 0, ids)
    assert [
        without(run.videos, "uri", "gaps", "blank"),
        *tables(run)[1:3],
        run.segments.to_pylist(),
    ] == before

    shutil.copy(V1 / "later_videos/yard.mp4", videos)
    (videos / "gate.mp4").rename(videos / "door.mp4")
    run = score_with(archive.prober, videos, old.folder, settings)
    assert (names(run), {name for name, _ in archive.probed}) == (
        ["door.mp4", "empty.mp4", "yard.mp4"],
        {"yard.mp4"},
    )
    assert set(ids) <= set(run.events["id"].to_pylist())


def test_a_stored_scan_is_searched_and_grows_with_nothing_embedded_or_asked_again(site):
    stored = V2 / "scan"
    shutil.copytree(stored / "videos", site.videos, copy_function=shutil.copyfile)
    events = Run(shutil.copytree(stored / "run", site.out)).events
    assert [(e["label"], e["camera"], round(e["end"])) for e in events.to_pylist()] == [("fire", "gate", 10)]
    weights = {"model__name": V1 / "model", "screen__model": stored / "encoder"}
    assert (site.scan(**weights).events, ColourTower.embedded, site.asked) == (events, 0, [])
    assert 5 <= search(site.out, "flames", top=1)[0]["start"] <= 6

    site.record(60, "..www...")
    assert sorted(site.scan(**weights).events["label"].to_pylist()) == ["fire", "flood"]


def test_an_interrupted_version_1_run_is_readable_and_resumes_at_its_next_unit(tmp_path, archive):
    old, videos = copy_of(V1 / "interrupted_run", tmp_path)
    assert (names(old), str(old.coverage)) == (["gate.mp4"], "1 of 2 videos")
    stored_clips = old.clips.to_pylist()
    shutil.copy(V1 / "later_videos/yard.mp4", videos)
    (videos / "empty.mp4").unlink()
    run = score_with(archive.prober, videos, old.folder, with_the_fixtures_weights(old.settings))
    assert archive.probed == [("yard.mp4", 32), ("yard.mp4", 48)]
    assert run.clips.to_pylist()[:-2] == stored_clips


def test_a_version_1_qa_set_resumes_with_nothing_asked_again(tmp_path, no_ray, monkeypatch):
    out = shutil.copytree(V1 / "resumable_qa", tmp_path / "qa")
    settings = with_the_fixtures_weights(Run(out / "_run").settings)  # Its teacher was a mock server.
    before, lessons = read_qa(out).records, stamps(out, "lesson-*")
    monkeypatch.setattr("support.NoRay.run", None)
    labels = write(tmp_path / "a.csv", "video,start,end\ngate,40,89\n")
    build_qa(V1 / "videos/gate.mp4", out, settings, annotations=labels)
    assert stamps(out, "lesson-*") == lessons
    assert [r.model_dump(exclude={"uri"}) for r in read_qa(out).records] == [
        r.model_dump(exclude={"uri"}) for r in before
    ]


def test_a_version_1_qa_set_opens_whole():
    qa = read_qa(V1 / "qa")
    assert len(qa.records) == json.loads((V1 / "qa/qa.json").read_text())["summary"]["records"]
    assert [segment.abnormal for segment in qa.segments] == [False, True]


def test_a_version_1_adapter_gives_the_scores_that_it_gave(configure):
    settings = configure("fast", model__name=V1 / "model", model__adapter=V1 / "adapter", clips__grid=1)
    stored = Run(V1 / "run").timeline["raw"].to_pylist()
    assert Scorer(settings).score(V1 / "videos/gate.mp4").timeline["raw"].to_pylist() == pytest.approx(
        stored, abs=1e-4
    )
    without = Scorer(settings.replace("model", adapter=None)).score(V1 / "videos/gate.mp4")
    assert without.timeline["raw"].to_pylist() != pytest.approx(stored, abs=1e-2)


@pytest.mark.parametrize(
    ("manifest", "read"), [("run.json", Run), ("qa.json", read_qa), ("dualvad.json", adapter_manifest)]
)
def test_a_newer_version_is_refused(tmp_path, manifest, read):
    write(tmp_path / manifest, '{"format_version": 4}')
    with pytest.raises(InputError, match=r"format version 4.*upgrade"):
        read(tmp_path)


@pytest.mark.parametrize("settings", [None, 3])
@pytest.mark.parametrize(
    ("manifest", "read"), [("run.json", Run), ("qa.json", read_qa), ("dualvad.json", adapter_manifest)]
)
def test_a_manifest_edited_by_hand_is_named(tmp_path, manifest, read, settings):
    rest = {"finished": True, "base_model": {}, "settings": settings} if settings else {}
    write(tmp_path / manifest, json.dumps({"format_version": 1, **rest}))
    with pytest.raises(InputError, match=f"{manifest} is damaged"):
        read(tmp_path)


def test_version_1_of_verdicts_heads_and_the_watchs_memory_opens_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("dualvad_ray.config.versions.SCAN_VERSION", 1)  # A head holds for its own scoring.
    folder = shutil.copytree(
        FIXTURES / "review_1", shutil.copytree(V2 / "run", tmp_path / "run"), dirs_exist_ok=True
    )
    run = Run(folder)
    assert ("real", "fall", "by the gate") in [
        (e["verdict"], e["corrected_label"], e["note"]) for e in judged(run)
    ]
    settings = load_settings("scan", "cpu", overrides={"screen.incidents": ["fall"], "screen.calm": ["calm"]})
    heads = read_heads(run.folder, settings, run.tables.cameras)
    assert heads["gate"].points(np.array([[0, 1], [9, 0]])).tolist() == [-1.5, 1]
    memory = WatchState.read(run.folder, CameraNames(run.settings.cameras))
    assert (memory.last_alert, len(memory.alerted), len(memory.outages), list(memory.recent)) == (
        "0b",
        1,
        1,
        ["gate.mp4"],
    )


def test_version_2_of_the_watchs_state_opens_whole():
    stored = json.loads((FIXTURES / "v3/watch.json").read_text())
    state = WatchState.read(Location.of(FIXTURES / "v3"), CameraNames(CameraSettings()))
    assert state.model_dump(exclude_unset=True) == stored


def stored_sites(site, version):
    """Copy a scan of two sites with verdicts and heads, and give the settings that name its weights."""
    shutil.copytree(V2 / "sites/videos", site.videos, copy_function=shutil.copyfile)
    shutil.copytree(FIXTURES / version / "sites/run", site.out)
    return load_settings(
        "cpu",
        "scan",
        overrides={
            "model.name": V1 / "model",
            "screen.model": V2 / "scan/encoder",
            "screen.video_model": None,
        },
    )


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_a_stored_scan_with_verdicts_and_heads_opens_and_grows(wide_site, version):
    site, weights = wide_site, stored_sites(wide_site, version)
    old = Run(site.out)
    assert old.videos["camera"].to_pylist() == ["north/gate", "south/gate", "yard", "yard"]
    assert list(Verdicts(RunFiles(old)).by_video()) == [
        name for name in names(old) if "south/gate" not in name
    ]
    (kept,) = [event for event in judged(old) if event["camera"] == "yard"]

    site.add("south/yard_20260105_122000.mp4", ".....www......")
    ColourTower.embedded = 0
    run = score_with(site.prober, site.videos, site.out, settings_for(old.folder, weights))
    assert (run.settings.cameras.timezone, run.settings.events.threshold, run.settings.watch.keep_days) == (
        "Europe/Berlin",
        0.6,
        90,
    )
    assert kept in judged(run) and run.videos["scoring_version"].to_pylist() == [1, 1, 1, 1, 2]
    assert 0 < ColourTower.embedded <= 2 * 27 and run.info["format_version"] == 3
    run = score_with(site.prober, site.videos, site.out, run.settings, rescore=True)
    # Version 2 had learnt one head for both gates, which hid the south one's fire.
    assert ("south/gate", None) in [(event["camera"], event["verdict"]) for event in judged(run)]
    learn_from_verdicts(run)
    assert [event["camera"] for event in judged(Run(site.out))] == ["south/gate", "yard"]


def test_a_version_1_verdict_whose_video_is_gone_stays_with_its_site(wide_site):
    stored_sites(wide_site, "v2")
    drop_videos(wide_site.out, "north")
    assert [name for name in Verdicts(RunFiles(Run(wide_site.out))).by_video() if "gate" in name] == []


def test_version_1_of_the_watchs_state_gets_the_cameras_sites(tmp_path):
    cameras = CameraNames(CameraSettings())
    cameras.add(["/a/north/gate", "/a/south/gate", "/b/gate"])
    incident = {
        "alert": "0a",
        "track": "/a/north/recordings/gate",
        "label": "fire",
        "start": 1,
        "end": 2,
        "last_seen": 3,
    }
    stored = {"format_version": 1, "alerted": [incident], "cameras": {"/a": ["gate"]}, "silent": {"": "0b"}}
    write(tmp_path / "watch.json", json.dumps(stored))
    state = WatchState.read(Location.of(tmp_path), cameras)
    assert (state.alerted[0].track, state.cameras, state.outages[""].type, state.last_alert) == (
        "north/gate",
        {"/a": ["north/gate", "south/gate"]},
        "stop",
        "0b",
    )


def test_a_version_1_run_whose_manifest_is_gone_is_restored_with_no_clip_scored_again(tmp_path):
    old, videos = copy_of(V1 / "run", tmp_path)
    before, settings = tables(old)[1:3], with_the_fixtures_weights(old.settings)
    (old.folder / "run.json").delete()
    assert tables(score_with(None, videos, old.folder, settings))[1:3] == before


def test_a_scan_with_the_first_scoring_gets_the_new_defaults_and_keeps_its_users_choices():
    stored = json.loads((V2 / "scan/run/run.json").read_text())["settings"]
    stored["clips"]["frames"], stored["screen"]["head"] = 5, [1.0, 2.0]
    settings = with_present_defaults(stored)
    assert (settings["allocation"]["clips_per_minute"], settings["clips"]["window"]) == (0, 1.1)
    assert (settings["clips"]["frames"], settings["screen"]["head"]) == (5, [1.0, 2.0])
    assert settings["screen"]["incidents"] == stored["screen"]["incidents"]
    built_in = json.loads((FIXTURES / "v2/built_in_list.json").read_text())
    renewed = with_present_defaults(stored | {"screen": stored["screen"] | built_in})["screen"]
    present = load_settings("scan", "cpu").screen.model_dump(mode="json")
    assert [renewed[name] for name in built_in] == [present[name] for name in built_in]


def test_a_head_from_before_there_were_regions_still_reads_only_the_whole_picture():
    assert head_points([1, 2, 0.5], np.array([[1, 1, 9, 9]])).tolist() == [3.5]
