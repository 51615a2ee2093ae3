"""One recording in many files: scored as one, as it grows, and whatever happens to single files."""

import csv
import json
import shutil

import numpy as np
import pytest
from recorder_files import START, Recorder, moments, name_at
from support import flags, names, write

from dualvad_ray import Run, drop_videos, evaluate, write_report
from dualvad_ray.datasets.sources import Sources
from dualvad_ray.errors import SettingsError
from dualvad_ray.evaluation.calibration import calibrate
from dualvad_ray.runs.dry_run import dry_run
from dualvad_ray.storage import Location

ALARMS = {"events__threshold": 0.4}


@pytest.fixture
def recorder(tmp_path, configure):
    return Recorder(tmp_path, configure, [(25, 47)])


def in_one_file(recorder, seconds, *presets, **overrides):
    whole = Recorder(recorder.out.parent / "whole", recorder.configure, recorder.incidents)
    whole.record(0, seconds, seconds)
    return whole, whole.score(*presets, **overrides)


def ids(run):
    return run.events["id"].to_pylist()


@pytest.mark.parametrize(
    ("preset", "options"), [("paper", {}), ("paper", ALARMS), ("fast", {}), ("fast", ALARMS)]
)
def test_files_that_follow_each_other_score_and_cost_as_one_file_does(recorder, preset, options):
    recorder.record(0, 84)
    planned = dry_run(
        Sources(recorder.videos), Location.of(recorder.out), recorder.settings(preset, **options)
    )
    run, (whole, expected) = recorder.score(preset, **options), in_one_file(recorder, 84, preset, **options)
    assert run.timeline["score"].to_pylist() == pytest.approx(
        expected.timeline["score"].to_pylist(), abs=1e-9
    )
    assert (moments(run), recorder.clips, len(run.clips)) == (moments(expected), whole.clips, whole.clips)
    assert planned.left.clips == (whole.clips if preset == "paper" else 17)
    event = run.events.to_pylist()[0]
    assert (event["video"], event["camera"], event["end"] > 20) == (name_at(20), "gate", True)
    assert run.videos["start_time"][1].as_py().isoformat() == "2026-01-05T14:30:10+00:00"
    assert min(frames[0] for frames in run.clips["frame_indices"].to_pylist()) < 0  # in the file before


@pytest.mark.parametrize("options", [{}, ALARMS])
def test_an_event_grows_with_its_recording_and_nothing_is_probed_twice(recorder, options):
    recorder.record(0, 40)
    first = recorder.score(**options).events.to_pylist()[0]
    assert first["open"]
    for start in range(40, 100, 10):
        recorder.record(start, start + 10)
        run = recorder.score(**options)
        assert (ids(run)[0], recorder.clips) == (first["id"], 19)
    _, expected = in_one_file(recorder, 100, **options)
    assert np.allclose(
        max(moments(run), key=lambda e: e[3]), max(moments(expected), key=lambda e: e[3]), atol=0.6
    )
    assert not run.events[0:1].to_pylist()[0]["open"]


def test_a_file_that_comes_late_joins_two_events_and_dropping_it_parts_them(recorder):
    files = recorder.record(0, 70)
    late = files[3].rename(recorder.out.parent / "late.mp4")
    apart = moments(recorder.score(events__threshold=0.3))
    assert [event[:2] for event in apart] == [(apart[0][0], 30), (40, apart[1][1])]
    late.rename(files[3])
    ((start, end, *_),) = moments(recorder.score(events__threshold=0.3))
    assert (start < 25, end > 47, recorder.clips) == (True, True, 19)
    drop_videos(recorder.out, files[3].name)
    assert (moments(Run(recorder.out)), Run(recorder.out).info["finished"]) == (apart, True)


@pytest.mark.parametrize("options", [{}, ALARMS])
def test_however_long_a_recording_is_each_job_leaves_what_a_rebuild_gives(
    tmp_path, configure, monkeypatch, options
):
    """With these bounds, a job looks at a small part of the recording, and the alarm outlasts that part."""
    monkeypatch.setattr("dualvad_ray.timeline.events.PEAK_REACH_SECONDS", 8)
    monkeypatch.setattr("dualvad_ray.runs.outcomes.PEAK_REACH_SECONDS", 8)
    for module in ("joining", "outcomes"):
        monkeypatch.setattr(f"dualvad_ray.runs.{module}.JOINED_SECONDS", 30)
    recorder = Recorder(tmp_path, configure, [(12, 21), (55, 250), (283, 290)])
    options = options | {"timeline__sigma": 32, "clips__stride": 32, "clips__frames": 2}
    for start, end in ((0, 100), (200, 230), (100, 200), (230, 240), (240, 310)):
        recorder.record(start, end)
        run = recorder.score(**options)
    grown = moments(run), run.timeline["score"].to_pylist(), ids(run)
    monkeypatch.setattr("dualvad_ray.runs.outcomes.JOINED_SECONDS", 1000)
    rebuilt = recorder.score(**options, cameras__timezone="UTC")
    assert (moments(rebuilt), rebuilt.timeline["score"].to_pylist(), ids(rebuilt)) == grown
    assert recorder.clips == 0
    assert max(end - start for start, end, *_ in grown[0]) > (180 if "events__threshold" in options else 0)


@pytest.mark.parametrize("fate", ["grows", "is deleted", "is overwritten"])
def test_a_file_that_changes_during_the_job_costs_its_neighbours_nothing(recorder, fate):
    files = recorder.record(0, 55)

    def change():
        recorder.before_unit = lambda: None
        {
            "grows": lambda: recorder.record(50, 60),
            "is deleted": files[-1].unlink,
            "is overwritten": lambda: files[-1].write_bytes(b"not a video"),
        }[fate]()

    recorder.before_unit = change
    run = recorder.score()
    assert (list(run.failed), run.info["finished"]) == ([] if fate == "grows" else [files[-1].name], True)
    assert (recorder.clips, len(run.timeline)) == ((104 + 19, 94 + 19) if fate == "grows" else (104, 94))
    assert len([event for event in moments(run) if event[3] > 0.5]) == 1


def test_an_error_in_joined_files_fails_only_the_file_that_causes_it(recorder):
    recorder.record(0, 40)
    prober = recorder.prober

    def choking(settings):
        model = prober(settings)
        scores = model.scores
        model.scores = lambda *unit: [1 / (score < 0.75) * score for score in map(float, scores(*unit))]
        return model

    recorder.prober = choking
    assert list(recorder.score(clips__frames=1).failed) == [name_at(20), name_at(30)]


def test_an_interrupted_recording_goes_on_after_a_move_and_the_loss_of_its_oldest_files(recorder, tmp_path):
    files = recorder.record(0, 60)

    def press():
        if recorder.clips >= 64:
            raise KeyboardInterrupt

    recorder.before_unit = press
    with pytest.raises(KeyboardInterrupt):
        recorder.score()
    files[0].unlink()
    recorder.before_unit, recorder.videos = lambda: None, recorder.videos.rename(tmp_path / "moved")
    run = recorder.score()
    assert (recorder.clips, names(run)) == (113 - 64, [file.name for file in files[1:]])


def test_cameras_stay_apart_and_a_copy_of_one_is_scored_once(recorder):
    recorder.record(0, 30)
    for file in recorder.record(0, 30, camera="yard"):
        shutil.copy(file, recorder.videos / file.name.replace("yard", "door"))
    run = recorder.score(**ALARMS)
    assert (sorted(run.events["camera"].to_pylist()), recorder.clips) == (["door", "gate", "yard"], 57)


def test_a_pattern_that_is_given_later_joins_the_events_and_probes_nothing(recorder, caplog):
    for file in recorder.record(0, 60):
        file.rename(file.with_name(file.name.replace("20260105", "05-01-2026")))
    run = recorder.score(**ALARMS)
    assert (run.videos["start_time"].null_count, len(run.events), "cameras.pattern" in caplog.text) == (
        6,
        3,
        True,
    )
    run = recorder.score(**ALARMS, cameras__pattern="{camera}_%d-%m-%Y_%H%M%S")
    assert (len(moments(run)), recorder.clips) == (1, 0)


def test_files_that_are_all_renamed_take_their_new_camera(recorder):
    files = recorder.record(0, 60)
    before = moments(recorder.score(**ALARMS))
    for file in files:
        file.rename(file.with_name(file.name.replace("gate", "yard")))
    run = recorder.score(**ALARMS)
    assert (moments(run), set(run.videos["camera"].to_pylist()), recorder.clips) == (before, {"yard"}, 0)
    assert (run.events["camera"].to_pylist(), run.info["finished"]) == (["yard"], True)


def test_an_event_ends_by_the_clock_of_its_last_file_and_an_export_among_them_parts_nothing(recorder):
    for start in range(0, 72, 12):
        recorder.record(start, start + 10)
    recorder.record(29, 44, 15)
    run = recorder.score(events__threshold=0.4, timeline__sigma=0, clips__frames=1)
    ends = {event["video"]: f"{event['end_time']:%M:%S}" for event in run.events.to_pylist()}
    assert ends == {name_at(24): "30:46", name_at(29): "30:44"}


def test_a_pattern_that_would_take_a_camera_from_under_its_mask_is_refused(recorder):
    recorder.record(0, 10)
    recorder.score(cameras__masks={"gate": "0,0,1,0.5"})
    with pytest.raises(SettingsError, match="no longer fits its videos"):
        recorder.score(cameras__masks={"gate": "0,0,1,0.5"}, cameras__pattern="{camera}/*_%Y%m%d_%H%M%S")


def test_calibrate_and_evaluate_see_one_recording(tmp_path, configure):
    recorder = Recorder(tmp_path, configure, [(25, 35)])
    recorder.record(0, 200)
    run, (_, expected) = recorder.score("fast"), in_one_file(recorder, 200, "fast")
    ours, theirs = calibrate(run, 20), calibrate(expected, 20)
    assert (ours.threshold, ours.alarms) == (pytest.approx(theirs.threshold), 1)
    labels = f"video,start_seconds,end_seconds\n{name_at(20)},5,10\n{name_at(30)},0,5\n"
    ours = evaluate(run.folder, write(tmp_path / "a.csv", labels), resamples=0)
    labels = f"video,start_seconds,end_seconds\n{name_at(0)},25,35\n"
    theirs = evaluate(expected.folder, write(tmp_path / "b.csv", labels), resamples=0)
    assert (ours["frames"], ours["frame_auc"]) == (3000, pytest.approx(theirs["frame_auc"], abs=1e-3))
    assert ours["frame_auc"] > 0.95


@pytest.fixture
def two_cameras(recorder):
    recorder.record(0, 60)
    recorder.record(0, 20, camera="yard")
    recorder.incidents = [(3605, 3612)]
    recorder.record(3600, 3630, camera="yard")
    return recorder.score(cameras__timezone="Europe/Berlin", events__max_peaks=1)


def test_exports_give_the_time_of_day_and_filter_by_camera_and_period(two_cameras, cli, tmp_path):
    def export(*options):
        result = cli("export", two_cameras.folder, "--format=csv", f"--out={tmp_path}/e.csv", *options)
        rows = csv.DictReader((tmp_path / "e.csv").read_text("utf-8-sig").splitlines())
        return result.err or [(row["camera"], row["start_time"][:16], row["end_time"][-6:]) for row in rows]

    assert export() == [("gate", "2026-01-05T14:30", "+01:00")]
    # The run lists one peak, but a filter chooses among all that were found.
    for options in (["--camera=YARD"], ["--from=2026-01-05 15:00"], ["--camera=yard", "--to=2026-01-05"]):
        assert export(*options) == [("yard", "2026-01-05T15:30", "+01:00")]
    assert export("--to=2026-01-05T13:00Z") == []
    assert "it has gate, yard" in export("--camera=door")
    assert "write a time like" in export("--from=Monday")
    assert (
        "Wrote 3 videos"
        in cli(
            "export",
            two_cameras.folder,
            "--format=probe-vad",
            f"--out={tmp_path}/p",
            "--from=2026-01-05 15:00",
        ).out
    )


def test_the_report_shows_cameras_gaps_and_frames_from_both_sides_of_a_cut(two_cameras, page):
    page.goto(f"file://{write_report(two_cameras)}")
    assert "No footage from Mon 2026-01-05 14:30:20 to Mon 2026-01-05 15:30:00 (59:40)" in page.inner_text(
        ".camera[data-name=yard]"
    )
    assert page.locator(".video").count() == 3
    times = page.locator(".event .strip figcaption").all_inner_texts()
    assert (len(times), times[0] < "14:30:40" <= times[-1]) == (10, True)
    assert page.inner_text(".event .when").startswith("Mon 2026-01-05 14:30:2")
    page.goto(f"file://{write_report(two_cameras, cameras='yard', since=START.replace(hour=15))}")
    assert (page.locator(".video").count(), page.locator("article.camera").count()) == (1, 1)
    assert "yard from Mon 2026-01-05 15:30:00" in page.inner_text("#selection")


def test_a_dry_run_and_the_summary_show_what_was_recognised(recorder, cli, tiny, no_ray):
    recorder.record(0, 20)[0].with_name("other.mp4").write_bytes(b"")
    shutil.copy(recorder.videos / name_at(0), recorder.videos / "plain.mp4")
    command = [
        "probe",
        recorder.videos,
        f"--out={recorder.out}",
        "--config=fast",
        "--config=recorder",
        *flags(model__name=tiny()),
    ]
    lines = [" ".join(line.split()) for line in cli(*command, "--dry-run").out.splitlines()]
    assert "gate 2 0.006 Mon 2026-01-05 14:30:00 Mon 2026-01-05 14:30:20 0" in lines
    assert "(none) 1 0.003 - - 1" in lines
    events = json.loads(cli(*command, "--json").out)["events"]
    assert {(e["camera"], e["start_time"] and e["start_time"][:16]) for e in events} == {
        ("gate", "2026-01-05T14:30"),
        (None, None),
    }
    assert "gate    Mon 2026-01-05 14:30:" in cli(*command).out
