"""A site that is run from one file: its receivers, edits, updates, links and the footage that it keeps."""

import base64
import contextlib
import io
import json
import time
from datetime import UTC, datetime
from unittest import mock

import pytest
import requests
from PIL import Image
from playwright.sync_api import expect
from reviewing import PAUSE, judged, mark, reviewing
from scanning import watched
from support import write
from watching import Job

from benchmarks.harness.colours import ColourTower, film
from benchmarks.harness.live import PASSWORD, MqttBroker, StreamServer, Webhook
from benchmarks.harness.processes import free_port, wait_for
from benchmarks.harness.stand_in import PlainExecutor
from dualvad_ray import Run
from dualvad_ray.review.server import ReviewServer

pytestmark = pytest.mark.usefixtures("no_waiting")
FIRE = "rules:\n- {name: fire, look_for: fire}\n"


def stored_bytes(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


def test_a_site_runs_through_the_start_of_the_night_and_a_restart(
    site, program, tmp_path, monkeypatch, caplog
):
    program("mediamtx"), program("mosquitto")
    monkeypatch.setattr("dualvad_ray.watching.streams.cutter.FILE_SECONDS", 3)
    night = datetime.fromtimestamp((time.time() + 25) // 60 * 60 + 60, UTC)
    hours_ahead = (22 - night.hour + 11) % 24 - 11  # There, the night starts soon after 22:00.
    file = write(
        tmp_path / "site.yaml",
        f"""
cameras:
  timezone: Etc/GMT{-hours_ahead:+d}
rules:
  - name: fire
    look_for: [fire]
  - name: intruder
    look_for: [something blue]
    cameras: [yard]
    hours: "22:{night:%M}-06:00"
    notify: [phone]
watch:
  sources: ["gate=${{GATE_URL}}", "yard=${{YARD_URL}}"]
  notify:
    phone: ${{PHONE_URL}}
    home: ${{HOME_URL}}
  digest: "22:{night:%M}"
""",
    )
    with StreamServer(tmp_path) as server, MqttBroker(tmp_path) as home, Webhook() as phone:
        addresses = server.address("gate"), server.address("yard"), phone.address, home.address
        for name, address in zip(("GATE", "YARD", "PHONE", "HOME"), addresses, strict=True):
            monkeypatch.setenv(f"{name}_URL", address)
        for camera, letter in (("gate", "f"), ("yard", "w")):
            server.play(camera, film(tmp_path / f"{camera}.mp4", f"....{letter * 3}{PAUSE[:11]}", g="4"))

        def job():
            return Job(site, monkeypatch, configs=[file], sources=[], url="http://nvr:8080").running(caplog)

        def told(kind, **fields):
            return [p for p in phone.received if p["alert_type"] == kind and fields.items() <= p.items()]

        with job():
            wait_for(lambda: told("update", change="ended") and home.on("dualvad/gate/event"), 90)
            assert home.retained()["dualvad/yard/availability"] == b"online"
        assert [home.retained()[f"dualvad/{each}"] for each in ("status", "yard/availability")] == [
            b"offline"
        ] * 2
        with job():
            wait_for(lambda: told("event", rule="intruder") and told("digest"), 150)
            retained = home.retained()
    events = told("event")
    assert {(e["camera"], e["rule"]) for e in events} == {("gate", "fire"), ("yard", "intruder")}
    assert min(datetime.fromisoformat(e["start_time"]) for e in told("event", camera="yard")) >= night
    by_day = [
        v for v in Run(site.out).videos.to_pylist() if v["camera"] == "yard" and v["start_time"] < night
    ]
    assert len(by_day) >= 3
    assert (len({e["id"] for e in events}), len(told("digest"))) == (len(events), 1)
    assert {update["id"] for update in told("update")} <= {e["id"] for e in events}
    # Home Assistant finds each camera's topics, and the intruder was for the phone alone.
    found = json.loads(retained["homeassistant/event/dualvad_gate/config"])
    fires = [json.loads(each) for each in home.on(found["state_topic"])]
    assert {fire["event_type"] for fire in fires} == {"fire"} <= set(found["event_types"])
    assert fires[0]["link"].startswith(f"http://nvr:8080/#event={fires[0]['id']}")
    picture = retained[json.loads(retained["homeassistant/image/dualvad_gate/config"])["image_topic"]]
    assert Image.open(io.BytesIO(picture)).format == "JPEG"
    assert (retained[found["availability"][0]["topic"]], home.on("dualvad/yard/event")) == (b"online", [])
    assert PASSWORD.encode() not in stored_bytes(site.out) + caplog.text.encode()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("watch: {sources: ['gate=${NOT_SET}']}", "needs the environment variable NOT_SET"),
        ("rules: [{name: a, notify: phone}]", "notifies phone, but watch.notify has no receiver"),
        ("watch: {notify: {phone: 'nonsense://me:hunter2@x'}}", "watch.notify.phone is no address"),
        ("watch: {notify: ['json://me:hunter2@x']}", "watch.notify"),
        ("watch: {heartbeat: 'me:hunter2@x'}", "must be an http"),
        ("rules: [{name: a, notify: 'ntfys://hunter2'}]", "and not its address"),
        ("watch: {digest: 7}", "a time of day like 07:00"),
        ("watch:\n  sources: [rtsp://me:hunter2@x/a\n", "site.yaml"),
    ],
)
def test_a_slip_in_the_sites_file_is_named_without_its_secrets(cli, tmp_path, text, message):
    result = cli(
        "watch",
        tmp_path,
        "--out",
        tmp_path / "run",
        "--config=cpu",
        "--config",
        write(tmp_path / "site.yaml", text),
    )
    assert (result.code, message in result.err, "hunter2" in result.err) == (2, True, False), result.err


def test_an_edit_takes_effect_without_new_workers_and_a_bad_one_is_an_alert(
    site, cli, tmp_path, monkeypatch, caplog
):
    file, starts = write(tmp_path / "site.yaml", FIRE), []

    def start_workers(pipeline, folder):
        starts.append(pipeline)
        return contextlib.nullcontext(PlainExecutor())

    with Job(site, monkeypatch, start_workers, [file]).running(caplog) as job:
        site.record(0, f"..www{PAUSE}fff...")
        job.has_told(1)
        write(file, FIRE + "- {name: water, look_for: flood}")
        wait_for(lambda: len(Run(site.out).events) == 2, 60)
        write(file, FIRE + "- {name: water, hours: at night}")
        assert "write hours like" in job.has_told(2)[1]["reason"]
        site.record(100, "..www...")
        assert [alert.get("rule", alert["type"]) for alert in job.has_told(3)] == [
            "fire",
            "settings",
            "water",
        ]
        wait_for(lambda: "write hours like" in cli("status", site.out).out, 60)
        write(file, FIRE + "- {name: water, look_for: flood}")
        wait_for(lambda: "edit" not in cli("status", site.out).out, 60)
    assert (len(starts), "connects to the cameras anew" in caplog.text) == (1, False)


def test_a_new_phrase_is_looked_for_in_old_and_new_footage_and_embeds_nothing_again(
    site, tmp_path, monkeypatch, caplog
):
    file = write(tmp_path / "site.yaml", FIRE)
    with Job(site, monkeypatch, configs=[file]).running(caplog) as job:
        site.record(0, f"..www{PAUSE}fff...")
        job.has_told(1)
        ColourTower.embedded = 0
        write(file, "rules: [{name: blue, look_for: something blue}]")
        wait_for(lambda: Run(site.out).events["rule"].to_pylist() == ["blue"], 60)
        assert ColourTower.embedded == 0
        site.record(100, "..www...")
        assert [alert["start_time"][11:16] for alert in job.has_told(2)] == ["12:00", "12:01"]


def test_a_rule_that_is_taken_out_of_the_file_while_watch_is_down_goes(site, guard, tmp_path):
    file = write(tmp_path / "site.yaml", FIRE)
    with guard.job(configs=[file]):
        pass
    write(file, "cameras: {timezone: UTC}")
    with guard.job(configs=[file]):
        site.record(0, "..www...")
        guard.settle()
    assert guard.labels == ["flood"]


def test_an_incident_from_before_the_rules_gets_no_second_alert_under_them(site, guard):
    with guard.job():
        site.record(0, "..fff...")
        guard.settle()
    assert site.scan(rules=[{"name": "fire", "look_for": "fire"}]).events["rule"].to_pylist() == ["fire"]
    with guard.job():
        guard.settle()
    assert guard.labels == ["fire"]


def test_the_footage_of_an_alert_in_version_1_of_the_state_is_kept(site, guard):
    with guard.job():
        pass
    site.record(0, "..fff...")
    (event,) = site.scan().events.to_pylist()
    times = {"start": event["start_time"].timestamp(), "end": event["end_time"].timestamp()}
    incident = times | {"alert": "0a", "track": "gate", "label": "fire", "last_seen": time.time()}
    write(site.out / "watch.json", json.dumps({"format_version": 1, "alerted": [incident]}))
    with guard.job():
        guard.settle()
        assert len(wait_for(lambda: list(site.out.glob("evidence/[!.]*")), 30)) == 1


def test_a_pause_holds_back_alerts_but_no_events_also_across_a_restart(site, guard):
    rules = [{"name": "all", "pause_seconds": 100}]
    with guard.job(rules=rules):
        site.record(0, "..fff...")
        site.record(30, "..fff...", camera="yard")
        guard.settle()
    with guard.job():
        site.record(60, "..fff...")
        site.record(120, "..fff...")
        assert len(guard.settle().events) == 4
    assert [(a["camera"], a["start_time"][14:16]) for a in guard.alerts] == [
        ("gate", "00"),
        ("yard", "00"),
        ("gate", "02"),
    ]


@pytest.mark.parametrize(("odds", "change"), [(5.0, "confirmed"), (-50.0, "dismissed")])
def test_programs_hear_of_the_models_answer_and_of_the_end_under_the_same_id(site, guard, odds, change):
    site.odds = lambda label: odds
    with guard.job(events__threshold=0.8):
        site.record(0, ".....fff")
        guard.settle()
        site.record(8, "." * 20)
        guard.settle()
    (alert,) = guard.alerts
    assert [(update["id"], update["change"]) for update in guard.updates] == [
        (alert["id"], change),
        (alert["id"], "ended"),
    ]


def test_an_alerts_link_opens_its_event_whatever_the_list_starts_with(site, guard, page):
    with Webhook() as webhook, guard.job([webhook.address], watch__url="http://nvr.local:8080/"):
        site.record(0, "..fff...")
        site.record(0, "..www...", camera="yard")
        guard.settle()
        wait_for(lambda: len(webhook.alerts) == 2, 30)
    with reviewing(site.out) as address:
        for alert in webhook.alerts[::-1]:
            assert base64.b64decode(alert["attachments"][0]["base64"]).startswith(b"\xff\xd8")
            page.goto(alert["link"].replace("http://nvr.local:8080", address))
            expect(page.locator("#heading h2")).to_have_text(alert["label"])
        page.goto(alert["link"].replace("http://nvr.local:8080", address).replace(alert["id"], "gone"))
        expect(page.locator("#heading")).to_contain_text("12:00:01")


def test_alerted_and_confirmed_footage_outlasts_the_recorders_own(site, guard, cli, tmp_path):
    old = [site.record(-200, "..www...", camera="yard"), site.record(-100, "...www..", camera="yard")]
    with guard.job() as watcher:
        files = [site.record(8 * at, seconds) for at, seconds in enumerate(("......ff", "ff......"))]
        files.append(site.record(100, "........"))
        mark(run := guard.settle(), judged(run)[1], verdict="real")
        watcher.kept_footage.keep_what_is_real()
        wait_for(lambda: len(list(site.out.glob("evidence/*.mp4"))) == 3, 30)
    originals = {file.name: file.read_bytes() for file in files[:2]}
    for file in (*old, *files):
        file.unlink()
    result = cli("export", site.out, "--format=clips", "--originals", f"--out={tmp_path}/clips")
    assert ("Wrote 2 clips" in result.out, result.code) == (True, 1)
    assert watched(str(next(tmp_path.glob("clips/gate*"))))[:10] == "...ffff..."
    assert {file.name: file.read_bytes() for file in tmp_path.glob("clips/originals/gate*")} == originals


def test_past_the_disk_limit_the_oldest_copy_goes_that_is_not_marked_real(site, guard):
    size = film(site.videos.with_name("sample.mp4"), "..fff...").stat().st_size
    with guard.job(watch__keep_gigabytes=2.6 * size / 1e9) as watcher:
        files = []
        for at, seconds in enumerate(("..fff...", "...fff..", ".fff....")):
            files.append(site.record(100 * at, seconds))
            run = guard.settle()
            if not at:
                mark(run, judged(run)[0], verdict="real")
                watcher.kept_footage.keep_what_is_real()
            wait_for(lambda: files[-1].read_bytes() in stored_bytes(site.out / "evidence"), 30)
    assert [file.read_bytes() in stored_bytes(site.out / "evidence") for file in files] == [True, False, True]


def test_a_copy_that_has_made_room_for_others_is_made_again_when_it_is_marked_real(site, guard):
    size = film(site.videos.with_name("sample.mp4"), "..fff...").stat().st_size
    with guard.job(watch__keep_gigabytes=1.6 * size / 1e9) as watcher:
        files = []
        for at, seconds in enumerate(("..fff...", "...fff..")):
            files.append(site.record(100 * at, seconds))
            run = guard.settle()
            wait_for(lambda: files[-1].read_bytes() in stored_bytes(site.out / "evidence"), 30)
        mark(run, judged(run)[0], verdict="real")
        watcher.kept_footage.keep_what_is_real()
        assert wait_for(lambda: files[0].read_bytes() in stored_bytes(site.out / "evidence"), 30)


def test_the_app_beside_a_watch_follows_an_edit_of_its_address(site):
    site.record(0, "....")
    run, port = site.scan(), free_port()
    with ReviewServer("127.0.0.1", port) as server:
        for name in ("old.example", "new.example"):
            server.start_beside(run, run.settings.replace("watch", url=f"https://{name}/"))
        answers = [requests.get(server.url, headers={"Host": f"{n}.example"}) for n in ("old", "new")]
    assert [answer.status_code for answer in answers] == [403, 200]


def test_footage_is_kept_after_a_restart_if_the_job_died_right_after_the_alert(site, guard, monkeypatch):
    with monkeypatch.context() as dying, guard.job():
        dying.setattr("dualvad_ray.watching.kept_footage.in_background", lambda work: None)
        file = site.record(0, "..fff...")
        guard.settle()
    later = time.time() + 3600
    monkeypatch.setattr("time.time", lambda: later)
    with guard.job():
        wait_for(lambda: file.read_bytes() in stored_bytes(site.out / "evidence"), 30)


def test_a_restart_keeps_the_copy_of_what_is_marked_real(site, guard):
    size = film(site.videos.with_name("sample.mp4"), "..fff...").stat().st_size
    with guard.job(watch__keep_gigabytes=1.6 * size / 1e9):
        real = site.record(0, "..fff...").read_bytes()
        mark(run := guard.settle(), judged(run)[0], verdict="real")
        wait_for(lambda: real in stored_bytes(site.out / "evidence"), 30)
    with guard.job(), mock.patch("dualvad_ray.watching.kept_footage.in_background", lambda work: work()):
        site.record(100, "...fff..")
        guard.settle()
    assert stored_bytes(site.out / "evidence") == real


def test_an_edit_that_the_run_refuses_stops_nothing_and_a_new_level_raises_no_old_alerts(
    site, tmp_path, monkeypatch, caplog
):
    file = write(tmp_path / "site.yaml", "events: {threshold: 0.999}")
    with Job(site, monkeypatch, configs=[file]).running(caplog) as job:
        for count, place in enumerate(("north", "south"), 1):
            site.add(f"{place}/gate_20260105_1{count}0000.mp4", "..fff...")
            wait_for(lambda count=count: len(Run(site.out).videos) == count, 60)
        write(file, "events: {threshold: 0.6}")
        wait_for(lambda: len(Run(site.out).events) == 2, 60)
        write(
            file, "events: {threshold: 0.6}\nwatch: {keep_days: 9}\ncameras: {masks: {gate: '0,0,0.1,0.1'}}"
        )
        assert "it would apply to south/gate as well" in job.has_told(1)[0]["reason"]
        site.add("south/gate_20260105_140000.mp4", "..www...")
        assert [alert.get("label") for alert in job.has_told(2)] == [None, "flood"]
    assert "Rebuilding the tables" not in caplog.text  # That would hold the live files up.


def test_an_incident_that_outlasts_a_pause_gets_its_alert_and_a_dismissed_one_starts_no_pause(site, guard):
    site.odds = lambda label: -50 if label == "flood" else 0
    with guard.job(rules=[{"name": "all", "pause_seconds": 60}], events__threshold=0.8):
        counts = []
        for start, seconds in (
            (0, "..www..."),
            (25, "..fff..."),
            (60, "f" * 20),
            (80, "f" * 20),
            (100, "f" * 20),
        ):
            site.record(start, seconds)
            guard.settle()
            counts.append(len(guard.alerts))
    assert counts == [1, 2, 2, 3, 3]


def test_only_what_the_model_has_raised_is_confirmed(site, guard):
    site.odds = lambda label: -50
    with guard.job(events__threshold=0.8, allocation__clips_per_minute=1):
        site.record(0, f"..fff{PAUSE}www{PAUSE}fff......")
        guard.settle()
    assert [update["change"] for update in guard.updates] == ["dismissed"]


def test_an_end_is_waited_for_as_long_as_the_next_file_takes_and_told_again_if_it_was_none(
    site, guard, monkeypatch
):
    def ends_after(seconds):
        later = time.time() + seconds
        monkeypatch.setattr("time.time", lambda: later)
        watcher._tidy()
        return [round(update["end"]) for update in guard.updates]

    with guard.job(allocation__clips_per_minute=0) as watcher:
        site.record(0, "." * 56 + "ffff")
        guard.settle()
        assert (ends_after(150), ends_after(60)) == ([], [60])
        site.record(60, f"ffff{PAUSE}")
        guard.settle()
        assert ends_after(0) == [60, 64]
