"""What `watch` does with files as they come: scanning, alerts, falling behind, and tidying up."""

import base64
import itertools
import json
import os
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest import mock

import pytest
from recorder_files import ffmpeg
from reviewing import judged, mark
from scanning import Site, found
from support import names
from watching import Guard

from benchmarks.harness.colours import ColourTower, film, picture
from benchmarks.harness.live import PASSWORD, Webhook
from benchmarks.harness.processes import wait_for
from benchmarks.harness.stand_in import PlainExecutor
from dualvad_ray import Run, learn_from_verdicts
from dualvad_ray.pipeline.stage import IndexStage
from dualvad_ray.runs import open_run
from dualvad_ray.scoring.methods import method_for
from dualvad_ray.scoring.work import work_of
from dualvad_ray.storage import Location
from dualvad_ray.store.shards import TableFile
from dualvad_ray.video.synthetic import write_video
from dualvad_ray.watching import watcher as loop
from dualvad_ray.watching.arrivals import Arrivals
from dualvad_ray.watching.turns import Pace

pytestmark = pytest.mark.usefixtures("no_waiting")


def test_one_incident_gives_one_alert_while_it_goes_on_and_older_footage_gives_none(site, guard, tmp_path):
    site.record(-100, "..www...")
    with guard.job() as watcher:
        site.record(0, ".....fff")
        site.odds = lambda label: (
            pytest.fail("the alert must not wait for the model") if not guard.alerts else 1.0
        )
        watcher.step()
        (alert,) = guard.alerts
        assert [alert[name] for name in ("type", "camera", "label", "open")] == [
            "event",
            "gate",
            "fire",
            True,
        ]
        assert (alert["start_time"][:19], alert["score"] > 0.55) == ("2026-01-05T12:00:04", True)
        for at, seconds in enumerate(("ffffffff", "ff.....f", "f.......", "........", "..ww...."), 1):
            site.record(8 * at, seconds)
            run = guard.settle()
    assert guard.labels == ["fire", "flood"]
    assert alert["id"] in run.events["id"].to_pylist()
    # Each file that shows an incident has one question, which goes to its best frame.
    assert run.clips["video"].to_pylist() == [name for name in names(run) if "120032" not in name]
    assert all("chance of yes" in reason for reason in run.events["reason"].to_pylist()[:3])
    (archive := Site(tmp_path / "archive", site.configure)).videos = site.videos
    assert sorted(found(archive.scan())) == sorted(found(run))
    assert (len(site.scan().events), site.asked, ColourTower.embedded) == (len(run.events), [], 0)


def test_the_models_answer_can_raise_the_alert_that_the_screen_did_not(site, guard):
    site.odds = lambda label: 5.0
    with guard.job(events__threshold=0.8, events__describe=1):
        site.record(0, "..eeee..")
        site.record(8, "........")
        assert guard.settle().events["description"].to_pylist() == ["It looks red."]
    assert guard.labels == ["fire"]


class Killed(BaseException):
    pass


def test_a_job_that_dies_at_any_write_loses_no_alert_and_repeats_none(tmp_path, site, monkeypatch):
    writing = Location.writing
    for fatal in itertools.count(0, 2):
        own = Site(tmp_path / str(fatal), site.configure)
        own.out.parent.mkdir()
        guard, writes = Guard(own), itertools.count()

        def write_or_die(file, fatal=fatal, writes=writes):
            is_step = file.name.endswith((".json", ".draft")) or "plan.json" in file.name
            if is_step and next(writes) in (fatal, fatal + 1 + fatal % 4):
                raise Killed
            return writing(file)

        deaths = 0
        with guard.job():
            own.record(0, "..fff...")
        monkeypatch.setattr(Location, "writing", write_or_die)
        while True:
            try:
                with guard.job():
                    run = guard.settle()
                break
            except Killed:
                deaths += 1
        monkeypatch.setattr(Location, "writing", writing)
        assert (guard.labels, len(run.events), run.info["finished"], len(run.clips)) == (["fire"], 1, True, 1)
        if not deaths:
            assert fatal > 8
            break


def test_a_receiver_that_is_down_delays_its_alerts_and_nothing_else(site, guard, caplog):
    webhook = Webhook()
    with guard.job([webhook.address]):
        site.record(0, "..fff...")
        site.record(60, "..www...", camera="yard")
        assert len(guard.settle().events) == len(guard.alerts) == 2
        wait_for(lambda: "takes no alerts" in caplog.text, 30)
    stored = [file.read_bytes() for file in site.out.rglob("*") if file.is_file()]
    assert not any(PASSWORD.encode() in each for each in [*stored, caplog.text.encode()])
    with webhook, guard.job([webhook.address]):
        wait_for(lambda: len(webhook.alerts) == 2, 30)
    fire, flood = webhook.alerts
    assert (fire["title"], flood["title"], len(guard.alerts)) == ("gate: fire", "yard: flood", 2)
    assert fire["message"].startswith("fire on gate at Mon 2026-01-05 12:00:01, with a score of 0.89")
    assert base64.b64decode(fire["attachments"][0]["base64"]).startswith(b"\xff\xd8")


def test_when_it_is_behind_it_says_so_and_the_model_waits(site, guard, caplog, monkeypatch):
    caplog.set_level("INFO")
    with guard.job() as watcher:
        monkeypatch.setattr(loop, "BEHIND_SECONDS", 0)
        site.record(0, "..fff...")
        watcher.step()
        assert (guard.labels, site.asked) == (["fire"], [])
        assert "seconds behind" in caplog.text
        monkeypatch.setattr(loop, "BEHIND_SECONDS", 1e9)
        site.record(8, "........")
        guard.settle()
    assert (len(site.asked), "has caught up" in caplog.text) == (1, True)


def test_bad_and_vanishing_files_do_not_stop_it(site, guard, monkeypatch):
    monkeypatch.setattr("dualvad_ray.watching.finishing.UNKNOWN", 0)
    gone = site.record(-50, "....")
    with guard.job():
        gone.unlink()
        (site.videos / "gate_20260105_115000.mkv").write_text("This is no video.")
        site.add("loose.mp4", "..fff...")
        assert list(guard.settle().failed) == ["gate_20260105_115000.mkv"]
        site.add("loose.mp4", "..fff........www...")  # It grows after all.
        guard.settle()
    assert guard.labels == ["fire", "flood"]


def test_a_new_file_reads_nothing_of_the_shards_that_are_evicted(site, guard, monkeypatch):
    monkeypatch.setattr("dualvad_ray.store.writer.SHARD_VIDEOS", 4)
    monkeypatch.setattr(loop, "TIDYING_SECONDS", 0)
    old = [site.record(-86_400 + 4 * at, "..ff" if at == 7 else "..." + "." * (at % 2)) for at in range(12)]
    before = site.scan()
    opened, source = [], TableFile._source
    monkeypatch.setattr(
        TableFile, "_source", lambda file, *rest, **more: opened.append(file) or source(file, *rest, **more)
    )
    with guard.job(watch__keep_days=None) as watcher:
        guard.settle()
        assert watcher.catalog.loaded_shards == []
        opened.clear()
        site.record(0, "..www.....")
        run = guard.settle()
        assert set(opened).isdisjoint(file for shard in before.tables.shards for file in shard.files.values())
        assert (run.info["counts"]["videos"], str(run.coverage), len(run.events)) == (
            13,
            "13 of 13 videos",
            2,
        )
        # What concerns an old file brings its shard back: the next in its recording, and a new name.
        site.record(-86_400 + 48, ".....")
        old[0].rename(site.videos / "first.mp4")
        names = guard.settle().videos["video"].to_pylist()
    assert (len(names), "first.mp4" in names, guard.labels) == (14, True, ["flood"])


class Impatient(PlainExecutor):
    """Like the resident executor in the background, it does one unit and leaves the rest."""

    def run(self, pipeline, folder, videos, report):
        for video, step in videos:
            if len(step.units) == 1:
                super().run(pipeline, folder, [(video, step)], report)
            else:
                pipeline.prepare(stage := pipeline.stages[step.stage])
                pipeline.run_unit(work_of(folder, video, method_for(pipeline.settings)), stage, step.units[0])


def test_a_long_file_holds_up_no_other_camera_and_gets_its_turns(site, guard, monkeypatch):
    monkeypatch.setattr("dualvad_ray.scan.decode.UNIT_STEPS", 16)
    monkeypatch.setattr(loop, "SHORT_SECONDS", 10)
    guard.executor.in_the_background = lambda should_yield: Impatient()
    with guard.job() as watcher:
        site.record(0, "." * 20 + "fff.", camera="yard")
        for at, expected in enumerate([["flood"], ["flood"], ["flood", "fire"]]):
            site.record(6 * at, "..ww.."[: 6 - at])
            watcher.step()
            assert guard.labels == expected


def test_a_pile_of_old_files_stands_back_for_every_cameras_present_and_still_alerts(site, guard):
    with guard.job() as watcher:
        for at in range(30):
            site.record(-9000 + 100 * at, ".ff." if at == 20 else "..")
        site.record(0, "..www...", camera="yard")
        watcher.step()
        assert (guard.labels, len(Run(site.out).videos) <= 3) == (["flood"], True)
        site.record(0, "..www....")
        watcher.step()
        assert [alert["camera"] for alert in guard.alerts] == ["yard", "gate"]
        assert len(guard.settle().videos) == 32
    assert guard.labels == ["flood", "flood", "fire"]


class OneAtATime(PlainExecutor):
    def run(self, pipeline, folder, videos, report):
        super().run(pipeline, folder, videos if pipeline.kinds == (IndexStage,) else videos[:1], report)


def test_old_files_whose_turns_are_cut_short_are_published_together(site, guard, monkeypatch):
    monkeypatch.setattr("dualvad_ray.runs.scoring_job.PUBLISH_SECONDS", 1e9)
    monkeypatch.setattr("dualvad_ray.watching.arrivals.Arrivals.has_news", with_more_to_come)
    monkeypatch.setattr(loop, "Pace", lambda: SimpleNamespace(count=4, took=lambda count, seconds: None))
    guard.executor.in_the_background = lambda should_yield: OneAtATime()
    with guard.job(allocation__clips_per_minute=0) as watcher:
        for at in range(5):
            site.record(100 * at, "." * (2 + at))
        counts = [watcher.step() and len(Run(site.out).videos) for _ in range(4)]
    assert counts == [1, 1, 1, 5]


def test_the_video_before_a_pile_of_old_files_is_scored_for_their_baselines_only_once(
    site, guard, monkeypatch
):
    monkeypatch.setattr(loop, "Pace", lambda: SimpleNamespace(count=1, took=lambda count, seconds: None))
    with guard.job(allocation__clips_per_minute=0):
        site.record(-9000, "." * 20)
        guard.settle()
        for at in range(5):
            site.record(100 * at, "." * (2 + at))
        with mock.patch.object(open_run, "score_steps", wraps=open_run.score_steps) as scoring:
            assert len(guard.settle().videos) == 6
    assert scoring.call_count == 1


def with_more_to_come(arrivals, has_news=Arrivals.has_news):
    return has_news(arrivals) or True


@pytest.mark.parametrize(
    ("once", "each", "least", "most"), [(0, 0.1, 29, 30), (5, 0.1, 45, 52), (0, 5, 2, 2), (0, 0, 200, 200)]
)
def test_side_work_takes_so_many_items_that_its_fixed_cost_is_worth_it(once, each, least, most):
    pace = Pace()
    for _ in range(30):
        pace.took(pace.count, once + each * pace.count)
    assert least <= pace.count <= most


def test_what_came_during_an_outage_does_not_wait_behind_an_old_archive(site, guard):
    with guard.job() as watcher:
        for at in range(30):
            site.record(-9000 + 100 * at, "." * (2 + at % 3))
        site.record(-200, "..fff...")
        site.record(0, ".....")
        watcher.step()
        assert guard.labels == ["fire"]


@pytest.mark.parametrize(
    ("files", "labels"),
    [
        (["..ffffff", "fffffffw", "wwww...."], ["fire", "flood"]),
        (["..ffffff", "ffffffff", "ffbbbbff", "ff......"], ["fire", "flood"]),
        (["..bbbbbb", "bbbbbb.."], ["fire"]),
        (["..eeeeee", "eeeeeeee", "eeeeffff", "ffff...."], ["fire", "fire"]),
    ],
    ids=["straight after", "at the same time", "one that looks like both", "a leap"],
)
def test_a_second_incident_during_an_alarm_gets_its_own_alert(site, guard, files, labels):
    with guard.job(events__threshold=0.33):
        for at, seconds in enumerate(files):
            site.record(8 * at, seconds)
            run = guard.settle()
    assert guard.labels == labels
    assert {alert["id"] for alert in guard.alerts} == set(run.events["id"].to_pylist())


@pytest.mark.parametrize("start", range(8))
@pytest.mark.parametrize("letters", ["fw", "wf"])
def test_two_incidents_in_a_row_both_alert_wherever_the_files_are_cut(site, guard, start, letters):
    seconds = ("." * start + letters[0] * 6 + letters[1] * 6).ljust(24, ".")
    with guard.job(allocation__clips_per_minute=0):
        for at in range(0, 24, 8):
            write_video(
                site.videos / f"gate_20260105_1200{at:02}.mp4",
                (picture(seconds[at + n // 5], n) for n in range(40)),
                5,
            )
            run = guard.settle()
    assert sorted(guard.labels) == sorted(run.events["label"].to_pylist()) == ["fire", "flood"]


def test_a_video_keeps_its_event_when_the_model_fails_on_it(site, guard, caplog):
    site.odds = lambda label: 1 / 0
    with guard.job():
        site.record(0, "..fff...")
        site.record(8, "fff.....")
        run = guard.settle()
    assert (guard.labels, run.failed, len(run.events), run.info["finished"]) == (["fire"], {}, 1, True)
    assert "The screen's scores stand for" in caplog.text
    site.record(100, "..www...")
    assert len(site.scan().events) == 2


def test_the_rows_of_deleted_files_age_out_but_for_events_and_a_disk_that_is_away(site, guard, monkeypatch):
    monkeypatch.setattr(loop, "TIDYING_SECONDS", 0)
    old = [site.record(100 * at, "..ff" if at == 1 else "." * (2 + at)) for at in range(4)]
    young = site.add(f"gate_{datetime.now(UTC):%Y%m%d_%H%M%S}.mp4", "......")
    with guard.job():
        guard.settle()
        work = len(list((site.out / "_work").iterdir()))
        site.videos.rename(away := site.videos.with_name("away"))
        assert [len(guard.settle().videos) for _ in range(2)] == [5, 5]
        away.rename(site.videos)
        for file in (*old[:3], young):
            file.unlink()
        guard.settle()
        run = guard.settle()
    assert (names(run), len(run.events)) == ([old[1].name, old[3].name, young.name], 1)
    assert len(list((site.out / "_work").iterdir())) == work - 2


def test_old_footage_under_a_new_name_raises_no_alert(site, guard):
    site.add("gate/20260105_120000.mp4", "..fff...")
    with guard.job():
        guard.settle()
        (site.videos / "gate").rename(site.videos / "front")
        assert guard.settle().events["camera"].to_pylist() == ["front"]
    assert guard.labels == []


def test_two_sites_a_second_stream_and_a_reused_name_each_get_their_alert(site, guard, program, tmp_path):
    with guard.job():
        for place, seconds in (("shop", "..fff..."), ("depot", "..fff....")):
            site.add(f"{place}/cam_20260105_120000.mp4", seconds)
        site.add("latest.mp4", "..www...")
        guard.settle()
        site.add("latest.mp4", "e.www..")
        streams = [
            part for name in ("....", ".ff.") for part in ("-i", film(tmp_path / f"{name}x.mp4", name))
        ]
        ffmpeg(program, *streams, "-map", 0, "-map", 1, "-c", "copy", site.videos / "two.mp4")
        guard.settle()
    assert sorted(guard.labels) == ["fire", "fire", "fire", "flood", "flood"]


def test_an_incident_that_outlasts_its_first_shards_stays_one_event(site, guard, monkeypatch):
    monkeypatch.setattr("dualvad_ray.store.writer.SHARD_VIDEOS", 4)
    monkeypatch.setattr("dualvad_ray.store.catalog.NEIGHBOURHOOD_SECONDS", 12)
    for name, value in {"TIDYING_SECONDS": 0, "REFINING_SECONDS": 0}.items():
        monkeypatch.setattr(loop, name, value)
    with guard.job():
        for at in range(12):
            site.record(8 * at, "f" * 8)
            run = guard.settle()
    assert (found(run), guard.labels) == ([("fire", 0, 96)], ["fire"])


def test_what_is_learnt_meanwhile_holds_for_new_footage(wide_site, monkeypatch):
    monkeypatch.setattr(loop, "TIDYING_SECONDS", 0)
    with (guard := Guard(wide_site)).job():
        wide_site.record(0, "....www.......")
        mark(run := guard.settle(), judged(run)[0], verdict="false_alarm")
        learn_from_verdicts(run)
        wide_site.record(100, ".....www......")
        wide_site.record(200, ".....fff......")
        guard.settle()
    assert guard.labels == ["flood", "fire"]


def own_recordings(site, days_ago, letters):
    """Write six-second files where `watch` records."""
    start, files = datetime.now(UTC).replace(microsecond=0) - timedelta(days=days_ago), []
    for at, letter in enumerate(letters):
        name = f"{start + timedelta(seconds=6 * at):%Y-%m-%d/%H/gate/%M.%S}.000.mkv"
        files.append(film(site.out / "recordings" / name, f"..{letter * 3}."))
    return files


def files_with_work(site):
    """The other folders belong to stretches of several files."""
    return sum(not (folder / "members.json").exists() for folder in (site.out / "_work").iterdir())


@pytest.mark.parametrize("limit", [{"watch__keep_days": 2}, {"watch__keep_gigabytes": 11.5 * 72e-6}])
def test_its_own_recordings_are_kept_within_limits_but_for_events_and_verdicts(
    site, guard, monkeypatch, limit
):
    users = site.record(0, "....")
    with guard.job():
        pass
    old, young = own_recordings(site, 3, "....f......."), own_recordings(site, 1, ".....")
    (stranger := old[0].with_name("mine.mkv")).write_bytes(old[0].read_bytes())
    with guard.job():
        run = guard.settle()
    name = os.path.relpath(old[-1], site.out / "recordings")
    mark(run, {"video": name, "start": 1, "end": 2}, verdict="real")
    events, work = run.events.select(["id", "start", "end"]), files_with_work(site)
    (site.out / "watch.json").write_text(
        json.dumps(json.loads((site.out / "watch.json").read_text()) | {"recent": {}})
    )
    with guard.job(**limit):
        run = guard.settle()
    assert "".join("x" if file.exists() else "." for file in old) == "..xxxxx....x"
    assert all(file.exists() for file in (*young, users, stranger))
    assert (len(run.videos), run.events.select(["id", "start", "end"])) == (12, events)
    assert files_with_work(site) == work - 6
    assert Run(site.out).info["finished"]


def test_a_warning_is_not_repeated_for_each_new_file(site, guard, caplog, monkeypatch):
    monkeypatch.setattr(loop, "TIDYING_SECONDS", 0)
    with guard.job():
        (site.out / "heads.json").write_text("{")
        for minute in range(3):
            site.add(f"gate_05-01-2026_120{minute}00.mp4", "..")
            assert len(guard.settle().videos) == minute + 1
    assert [caplog.text.count(words) for words in ("read in two ways", "heads.json is damaged")] == [1, 1]


def test_what_is_learnt_and_then_forgotten_during_one_watch_comes_back(wide_site, monkeypatch):
    monkeypatch.setattr(loop, "TIDYING_SECONDS", 0)
    monkeypatch.setattr("dualvad_ray.store.writer.SHARD_VIDEOS", 1)  # Every shard is evicted.
    site, guard = wide_site, Guard(wide_site)
    with guard.job():
        site.record(0, "....www.......")
        mark(run := guard.settle(), run.events.to_pylist()[0], verdict="false_alarm")
        learn_from_verdicts(run)
        site.record(7200, ".....www......")
        assert found(guard.settle()) == []
        learn_from_verdicts(run, forget=True)
        assert [label for label, *_ in found(guard.settle())] == ["flood"] * 2


def test_a_new_recording_with_the_bytes_of_a_deleted_one_has_its_own_alert(site, guard):
    with guard.job():
        first = site.record(-600, "..fff...")
        guard.settle()
        content = first.read_bytes()
        first.unlink()
        assert site.record(0, "..fff...").read_bytes() == content
        assert len(guard.settle().events) == 2
    assert guard.labels == ["fire", "fire"]


def test_a_watched_folder_that_has_moved_keeps_its_cameras_names(site, guard):
    site.record(-100, ".....")
    site.scan()
    site.videos = site.videos.rename(site.videos.with_name("moved"))
    with guard.job():
        site.record(0, "..fff...")
        assert set(guard.settle().videos["camera"].to_pylist()) == {"gate"}
