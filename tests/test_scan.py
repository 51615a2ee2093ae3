"""The scan, from files to named events, with stand-ins for its two models."""

import csv
import json
from unittest import mock

import numpy as np
import pytest
from scanning import Site, found
from support import tables

from benchmarks.harness.colours import ColourTower, WordTower
from benchmarks.harness.stand_in import PlainExecutor
from dualvad_ray import Run, drop_videos, write_report
from dualvad_ray.datasets.sources import Sources
from dualvad_ray.errors import SettingsError
from dualvad_ray.evaluation.calibration import calibrate
from dualvad_ray.reporting.export import export_events
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.runs.dry_run import dry_run
from dualvad_ray.runs.outcomes import Outcomes
from dualvad_ray.storage import Location
from dualvad_ray.store.tables import by_video

FIRE_THEN_FLOOD = "." * 10 + "f" * 6 + "." * 34 + "w" * 4 + "." * 10


def other_site(site, name="other"):
    return Site(site.out.parent / name, site.configure)


def scores(run):
    return {name: rows["raw"].to_pylist() for name, rows in by_video(run.timeline).items()}


def assert_near(events, expected):
    assert sorted(label for label, *_ in events) == sorted(label for label, *_ in expected)
    assert np.abs(np.subtract(*([bounds for _, *bounds in sorted(e)] for e in (events, expected)))).max() <= 1


def test_incidents_are_found_named_and_explained_and_quiet_footage_gives_none(site):
    site.add("day.mp4", FIRE_THEN_FLOOD)
    site.add("quiet.mp4", "." * 30)
    run = site.scan()
    assert_near(found(run), [("fire", 10, 16), ("flood", 50, 54)])
    assert set(run.events["video"].to_pylist()) == {"day.mp4"}
    fire = next(event for event in run.events.to_pylist() if event["label"] == "fire")
    assert fire["kind"] == "alarm" and not fire["open"] and fire["description"] is None
    assert "“flames” (+" in fire["reason"] and "or nearby, is: fire 50%, flood 50%" in fire["reason"]


def test_the_model_sees_only_candidates_within_the_budget_and_the_likeliest_incidents(site):
    site.add("day.mp4", FIRE_THEN_FLOOD)
    site.add("quiet.mp4", "." * 30, still=True)
    run = site.scan(allocation__clips_per_minute=2.5)
    assert len(site.asked) == len(run.clips) == sum(run.segments["allocated"].to_pylist()) == 3
    for clip, answers in zip(site.asked, run.clips["yes_logprob"].to_pylist(), strict=True):
        shown = max(FIRE_THEN_FLOOD[frame // 4] for frame in clip.frames)
        assert (
            np.abs(np.subtract(clip.frames, clip.centre)).max() <= 3 and "fw".index(shown) in clip.incidents
        )
        assert [at for at, answer in enumerate(answers) if answer is not None] == list(clip.incidents)
        assert len(clip.incidents) == 3


def test_each_spell_of_change_on_a_still_camera_earns_a_question(site):
    site.add("v.mp4", ("." * 28 + "fe") * 3 + "." * 5, still=True)
    site.scan()
    assert [clip.centre // (4 * 31) for clip in site.asked] == [0, 1, 2]


def test_with_no_budget_the_model_is_never_loaded(site):
    site.add("day.mp4", FIRE_THEN_FLOOD)
    site.prober = None
    assert_near(found(site.scan(allocation__clips_per_minute=0)), [("fire", 10, 16), ("flood", 50, 54)])


@pytest.mark.parametrize(
    ("footage", "odds", "labels"),
    [
        ("f", lambda label: -1, ["fire"]),  # A model that hesitates does no harm,
        ("f", lambda label: -9, []),  # and one that is sure takes an alarm back,
        ("e", lambda label: 0, []),
        ("e", lambda label: 9 if label == "fire" else -9, ["fire"]),  # or raises one,
        ("e", lambda label: 9 if label == "flood" else -9, ["flood"]),  # or names another incident.
    ],
)
def test_a_weak_model_does_no_harm_and_a_strong_one_overrules(site, footage, odds, labels):
    site.add("day.mp4", "." * 10 + footage * 30 + "." * 10)
    site.odds = odds
    events = found(site.scan(events__threshold=0.65))
    assert [label for label, *_ in events] == labels
    assert all(start >= 9 and end <= 41 for _, start, end in events)


@pytest.mark.parametrize("still", [False, True])
@pytest.mark.parametrize("threshold", [0.55, 0])
def test_an_incident_may_fill_its_whole_file(site, still, threshold):
    site.add("burning.mp4", "f" * 12, still)
    events = found(site.scan(events__threshold=threshold))
    assert events[0][0] == "fire" and (not threshold or events == [("fire", 0, 12)])


def test_a_still_scene_is_embedded_once_and_scores_the_same_throughout(site):
    site.add("still.mp4", "." * 60, still=True)
    assert np.ptp(site.scan().timeline["raw"].to_numpy()) == 0
    assert ColourTower.embedded == 1


def test_a_threshold_of_0_lists_every_candidate_with_no_model(site):
    site.add("day.mp4", "." * 10 + "e" * 4 + "." * 30 + "f" * 4 + "." * 10)
    assert len(site.scan(events__threshold=0.7).events) == 1
    run = site.scan(events__threshold=0)
    assert_near(found(run)[:2], [("fire", 10, 14), ("fire", 44, 48)])
    assert set(run.events["kind"].to_pylist()) == {"peak"} and not site.asked and not ColourTower.embedded


def test_a_new_list_costs_no_embedding_and_an_earlier_one_costs_nothing(site):
    site.add("day.mp4", FIRE_THEN_FLOOD)
    site.record(0, "." * 10)
    site.record(10, "..ww......")
    first, phrase = tables(site.scan())[:3], {"screen__incidents": ["something blue"]}
    planned = dry_run(Sources(site.videos), Location.of(site.out), site.settings(**phrase))
    assert (planned.left.videos, planned.left.clips) == (3, 0)
    assert_near(found(site.scan(**phrase)), [("something blue", 50, 54), ("something blue", 2, 4)])
    assert (ColourTower.embedded, WordTower.embedded) == (0, 3) and site.asked
    assert tables(site.scan())[:3] == first
    assert (ColourTower.embedded, WordTower.embedded, site.asked) == (0, 0, [])


def test_the_old_rows_stand_until_a_new_list_is_through(site):
    site.add("day.mp4", FIRE_THEN_FLOOD)
    before, site.odds = found(site.scan()), mock.Mock(side_effect=KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        site.scan(screen__incidents=["something blue"], events__threshold=0)
    assert found(Run(site.out)) == before and not Run(site.out).info["finished"]
    assert found(site.scan()) == before


@pytest.mark.parametrize("change", ["clips__stride", "screen__model", "segments__still_threshold"])
def test_settings_that_would_discard_embeddings_are_refused(site, tiny, change):
    site.add("day.mp4", "..ff..")
    site.scan()
    with pytest.raises(SettingsError, match=change.replace("__", ".")):
        site.scan(**{change: tiny("siglip", 1) if change == "screen__model" else 8})


def test_a_damaged_part_or_cached_sentence_is_made_again(site, tmp_path):
    site.record(0, "..ff......")
    site.record(10, "....ww....")
    expected = found(site.scan())
    for sigma, pattern in enumerate(["embeddings-*", "screening*", "baseline*", "clips-*"], 12):
        for file in [*site.out.rglob(pattern), *site.out.rglob("screening*"), *tmp_path.glob("cache/*/*/*")]:
            file.write_bytes(file.read_bytes()[:20])
        assert_near(found(run := site.scan(timeline__sigma=sigma)), expected)
        assert run.info["finished"] and WordTower.embedded


def test_a_cameras_files_score_as_one_file_does(site):
    for start in range(0, 64, 8):
        site.record(start, FIRE_THEN_FLOOD[start : start + 8])
    (whole := other_site(site)).record(0, FIRE_THEN_FLOOD)
    run, expected = site.scan(), whole.scan()
    assert run.timeline["score"].to_pylist() == pytest.approx(expected.timeline["score"].to_pylist())
    for column in ("label", "reason", "start_time", "end_time"):
        assert run.events[column] == expected.events[column]


def glowing_gate(site, files):
    """Record a scene that always looks like embers, in files with a break after each."""
    for number in files:
        site.record(300 * number, "e" * (60 + number))


def test_what_a_camera_always_shows_counts_less_and_only_earlier_footage_has_a_say(site):
    glowing_gate(site, [1, 2, 3])
    site.record(0, "e" * 59, camera="yard")
    before = scores(site.scan())
    *gate, yard = (np.median(before[name][:50]) for name in sorted(before))
    assert yard == pytest.approx(gate[0]) and gate[0] > gate[1] + 0.02 > gate[2] + 0.04

    glowing_gate(site, [0, 4])  # One arrives late, and one is new.
    after = scores(site.scan(timeline__sigma=20))
    assert {name: after[name] for name in before} == before
    assert np.median(after["gate_20260105_122000.mp4"][:50]) < gate[2]
    drop_videos(site.out, ["gate_20260105_120500.mp4"])
    assert scores(Run(site.out)).items() < after.items()


def test_baselines_are_the_same_in_whatever_order_videos_end(site, monkeypatch):
    class Backwards(PlainExecutor):
        def run(self, pipeline, folder, videos, report):
            super().run(pipeline, folder, videos[::-1], report)

    monkeypatch.setattr("dualvad_ray.runs.scoring_job.PUBLISH_SECONDS", 0)
    monkeypatch.setattr("dualvad_ray.runs.scoring_job.PUBLISH_SHARE", np.inf)
    daily = other_site(site)
    for number in range(3):
        glowing_gate(site, [number])
        glowing_gate(daily, [number])
        expected = scores(daily.scan())
    (site.videos / "gate_20260105_120700.mp4").write_text("not a video")
    assert scores(site.scan(Backwards())) == expected


def test_calibrating_refines_the_alarm_level(site):
    site.add("normal.mp4", ("." * 12 + "eee") * 4)
    assert len(site.scan(events__threshold=0.4).events) == 4
    threshold = calibrate(Run(site.out), 120).threshold
    assert 0 < len(site.scan(events__threshold=threshold).events) <= 2


def test_the_report_and_the_csv_show_a_label_as_text_with_frames_and_the_reason(site, page, tmp_path):
    site.record(0, "......ffff")
    site.record(10, "fff.......")
    phrase = "=<b>red</b> & {braces}"
    run = site.scan(screen__incidents=[phrase])
    page.goto(f"file://{write_report(run)}")
    assert page.inner_text(".event .label") == phrase and phrase in page.inner_text(".event .reason")
    assert (page.locator(".event img").count(), page.locator(".event .peak").count()) == (6, 1)
    assert page.inner_text(".event figcaption") < "12:00:06" and not page.locator("#unreliable").count()
    export_events(Selection.of(run, (), None, None), Location.of(file := tmp_path / "events.csv"))
    assert [row["label"] for row in csv.DictReader(file.open(encoding="utf-8-sig"))] == [f"'{phrase}"]


def test_the_command_prints_labels_and_writes_the_report(site, no_ray, cli, tiny):
    site.add("day.mp4", "." * 10 + "w" * 6 + "." * 10)
    models = [
        f"--set=model.name={tiny()}",
        f"--set=screen.model={tiny('siglip')}",
        "--set=screen.video_model=null",
    ]
    command = ["scan", site.videos, "--out", site.out, "--set=allocation.clips_per_minute=0", *models]
    assert "1 video, 0.007 hours, 49 frames" in cli(*command, "--dry-run").out
    printed = cli(*command)
    assert printed.code == 0 and "flood" in printed.out and "49 frames, and 1 new event" in printed.out
    summary = json.loads(cli(*command, "--look-for", "a blue thing", "--look-for", "a red one", "--json").out)
    assert [event["label"] for event in summary["events"]] == ["a blue thing"]
    assert "a blue thing" in (site.out / "report.html").read_text() and summary["report"].endswith(
        "report.html"
    )
    assert "events.threshold=0 lists every candidate" in cli(*command, "--look-for", "a red one").out
    assert cli(*command, "--look-for", " ").code == 2


@pytest.mark.parametrize("between", ["......", ""])
@pytest.mark.parametrize("truthful", [True, False])
def test_an_answer_says_nothing_about_another_incident_near_by(site, between, truthful):
    site.add("day.mp4", f"..www{between}fff.")

    def odds(label):
        shown = "flood" if site.asked[0].centre < 5 * 4 else "fire"
        return 9 if truthful and label == shown else -9

    site.odds = odds
    run = site.scan()
    asked_about, other = (3.5, 6.5 + len(between))[:: 1 if site.asked[0].centre < 5 * 4 else -1]
    at = dict(
        zip(
            (asked_about, other),
            np.interp([asked_about, other], run.timeline["time"], run.timeline["raw"]),
            strict=True,
        )
    )
    assert len(site.asked) == 1 and 0.7 < at[other] < 0.95
    assert at[asked_about] > 0.95 if truthful else at[asked_about] < 0.3


@pytest.mark.parametrize("odds", [-0.5, -4])
def test_a_no_gives_the_label_to_no_incident_that_was_not_asked_about(site, odds):
    site.add("day.mp4", "..fff...")
    site.odds, phrases = lambda label: odds, [f"red {thing}" for thing in ("car", "van", "bus", "hat")]
    assert found(site.scan(screen__incidents=phrases, events__threshold=0))[0][0] == "red car"


def test_a_blaze_that_passes_for_a_switch_from_infrared_is_still_seen(site):
    site.add("night.mp4", "." * 5 + "f" * 20 + "." * 5, still=True)
    assert_near(found(site.scan()), [("fire", 5, 25)])
    assert ColourTower.embedded == 3


def test_adding_a_short_file_reads_only_its_neighbours_however_long_the_recording_is(site):
    for at in range(60):
        site.record(2 * at, "..")
    site.scan(allocation__clips_per_minute=0)
    site.record(120, "ff")
    with mock.patch.object(Outcomes, "_result", autospec=True, side_effect=Outcomes._result) as reading:
        assert len(site.scan(allocation__clips_per_minute=0).events) == 1
    assert len({video for (_, video), _ in reading.call_args_list}) < 15


def test_an_alarm_through_many_short_files_is_one_event_in_whatever_order_they_come(site):
    files = [".."] * 12 + ["ff", ".."] * 15 + [".."] * 12
    for part in (range(30), range(42, 54), range(31, 42), [30]):
        for at in part:
            site.record(2 * at, files[at])
        run = site.scan(allocation__clips_per_minute=0)
    grown = found(run)
    assert (grown, len(grown)) == (
        found(site.scan(allocation__clips_per_minute=0, cameras__timezone="UTC")),
        1,
    )


def test_a_new_list_reaches_videos_whose_files_are_gone(site):
    gone = [site.add("day.mp4", "...www...."), site.record(0, "...www..f.")]
    site.record(10, "...www....")
    site.add("kept.mp4", "...")
    before = tables(site.scan())[:3]
    for file in gone:
        file.unlink()
    run = site.scan(screen__incidents=["something blue"], events__threshold=0.6)
    assert_near(found(run), [("something blue", 3, 6)] * 3)
    assert run.info["finished"] and run.info["new_events"] == 3 and not ColourTower.embedded
    assert set(run.clips["video"].to_pylist()) == {"gate_20260105_120010.mp4"}
    assert tables(site.scan())[:3] == before
