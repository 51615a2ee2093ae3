"""`status`, `/healthz`, `/metrics`, the heartbeat and the digest."""

import base64
import io
import json
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import requests
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from reviewing import judged, mark, reviewing
from support import write
from watching import Job

from benchmarks.harness.live import PASSWORD, HttpServer, Webhook
from benchmarks.harness.processes import wait_for
from dualvad_ray.watching import digest, incidents, status_reporter

pytestmark = pytest.mark.usefixtures("no_waiting")
KEY = "k" * 24


def test_a_slow_report_does_not_overwrite_the_last(site, guard, cli, monkeypatch):
    def write_slowly(run, status, write=status_reporter.write_status):
        under_way.set()
        time.sleep(0.3 * status.running)
        write(run, status)

    under_way = threading.Event()
    monkeypatch.setattr(status_reporter, "write_status", write_slowly)
    monkeypatch.setattr(status_reporter, "REPORTING_SECONDS", 0.05)
    with guard.job():
        guard.session.reporter.start()
        under_way.wait()
    time.sleep(0.4)
    assert not json.loads(cli("status", site.out, "--json").out)["running"]


def test_the_status_is_the_same_on_the_command_line_and_over_http(site, cli, tmp_path, monkeypatch, caplog):
    def status():
        result = cli("status", site.out, "--json")
        return result.code, json.loads(result.out)

    file = write(tmp_path / "site.yaml", f"watch: {{notify: {{phone: '{Webhook().address}'}}}}")
    with Job(site, monkeypatch, configs=[file]).running(caplog) as job, reviewing(site.out, KEY) as address:
        site.record(0, "..fff...")
        job.has_told(1)
        wait_for(lambda: status()[1]["cameras"] and status()[1]["receivers"][0]["problem"], 30)
        (code, now), words = status(), cli("status", site.out).out
        assert (code, now["running"], [camera["camera"] for camera in now["cameras"]]) == (0, True, ["gate"])
        assert (now["receivers"][0]["receiver"], now["receivers"][0]["waiting"] > 0) == ("phone", True)
        assert ("keeps up" in words, "it refuses the connection" in words, "GB free" in words) == (True,) * 3
        assert [requests.get(f"{address}/{route}").status_code for route in ("healthz", "metrics")] == [
            401
        ] * 2
        health, metrics = (
            requests.get(f"{address}/{route}", headers={"Authorization": f"Bearer {KEY}"})
            for route in ("healthz", "metrics")
        )
        assert (health.status_code, health.json().keys()) == (200, now.keys())
        values = {
            (sample.name, *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(metrics.text)
            for sample in family.samples
        }
        assert (values["dualvad_camera_up", "gate"], values["dualvad_receiver_up", "phone"]) == (1, 0)
        assert PASSWORD not in words + health.text + metrics.text
    assert (status()[0], status()[1]["running"]) == (3, False)
    with reviewing(site.out) as address:
        assert requests.get(f"{address}/healthz").status_code == 503


def test_a_watch_that_was_killed_or_hangs_is_not_well(site, guard, cli, monkeypatch):
    with guard.job():
        guard.settle()
        guard.session.reporter.report()
        stored = json.loads((site.out / "status.json").read_text())
        assert cli("status", site.out).code == 0
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        pass
    for change, words in (
        ({"pid": dead.pid}, "No watch is running"),
        ({"reported": "2026-01-05T12:00Z"}, "hangs"),
    ):
        write(site.out / "status.json", json.dumps(stored | change))
        result = cli("status", site.out)
        assert (result.code, words in result.out) == (3, True)


def test_the_heartbeat_stops_while_the_scan_does(site, guard, monkeypatch):
    monkeypatch.setattr("dualvad_ray.watching.status_reporter.HEARTBEAT_SECONDS", 0)
    beats = []
    with (
        HttpServer(lambda request: (beats.append(request.path), request.reply(200))) as server,
        guard.job(watch__heartbeat=f"http://127.0.0.1:{server.port}/ping"),
    ):
        guard.settle()
        guard.session.reporter.beat()
        guard.session.health.stopped("Ray has gone")
        guard.session.reporter.beat()
    assert beats == ["/ping"]


@pytest.fixture
def at(monkeypatch):
    """Set the clock of the digest and of the alerts to a time in January 2026."""

    def at(day_and_time):
        moment = datetime.fromisoformat(f"2026-01-{day_and_time}Z").timestamp()
        for module in (digest, incidents):
            monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: moment))

    return at


def test_the_digest_comes_once_a_day_with_pictures_and_also_when_nothing_happened(
    site, guard, at, monkeypatch
):
    def digests(*times):
        for each in times:
            at(each)
            guard.session.digest.send_if_due()
        wait_for(lambda: not any(sender.waiting() for sender in guard.session.alerts.outbox.senders), 30)
        return [post for post in webhook.alerts if post["alert_type"] == "digest"]

    at("05 09:00")
    with Webhook() as webhook:
        with guard.job([webhook.address], watch__digest="7:00", cameras__timezone="Europe/Berlin"):
            site.record(0, "..fff...")
            site.record(60, "..www...", camera="yard")
            site.record(120, "..www...")
            mark(run := guard.settle(), judged(run)[1], verdict="false_alarm")
            later = time.time() + 660
            monkeypatch.setattr("time.time", lambda: later)
            guard.settle()
            assert digests("06 05:59") == []
            (first,) = digests("06 06:00", "06 06:01")
        with guard.job([webhook.address]):  # It was down at seven.
            guard.settle()
            _, second = digests("07 11:00", "07 11:01")
    assert first["title"] == "Digest: 2 events, 2 outages"
    lines = first["message"].splitlines()
    assert lines[0].startswith("2 events since Mon 2026-01-05 10:00")  # That is when it was first started.
    assert lines[1:4] == [
        "1. fire on gate at Mon 2026-01-05 12:00:01",
        "2. flood on yard at Mon 2026-01-05 12:01:02",
        "2 events left to review.",
    ]
    assert lines[4].startswith("gate has been out since")
    sheet = Image.open(io.BytesIO(base64.b64decode(first["attachments"][0]["base64"])))
    (red, _, _), (_, _, blue) = sheet.getpixel((200, 200)), sheet.getpixel((600, 200))
    assert min(red, blue) > 170
    assert second["message"].startswith("No events since Tue 2026-01-06 07:00")


def test_a_digest_lists_an_alert_whose_footage_is_from_before_its_period(site, guard, at):
    at("20 09:00")
    with guard.job(watch__digest="7:00"):
        at("20 10:00")
        site.record(0, "..fff...")
        guard.settle()
        at("21 07:01")
        guard.session.digest.send_if_due()
        guard.settle()
    assert guard.alerts[-1]["event_count"] == 1


def test_a_digest_waits_for_the_footage_that_came_meanwhile_and_comes_once_when_the_clocks_go_forward(
    site, guard, monkeypatch
):
    def digests_at(moment):
        now = datetime.fromisoformat(f"2026-03-{moment}Z").timestamp()
        monkeypatch.setattr(digest, "time", SimpleNamespace(time=lambda: now))
        guard.session.digest.send_if_due()
        return [alert["event_count"] for alert in guard.alerts if alert["type"] == "digest"]

    with guard.job(watch__digest="02:30", cameras__timezone="Europe/Berlin", allocation__clips_per_minute=0):
        guard.session.alerts.state.last_digest = datetime(2026, 3, 28, 2, tzinfo=UTC).timestamp()
        site.add("gate_20260329_010000.mp4", "..fff...")
        site.add("no time.mp4", "..www...")
        assert digests_at("29 01:05") == digests_at("29 01:31") == []
        guard.settle()
        assert digests_at("29 01:32") == digests_at("29 01:33") == [2]


def test_the_outage_of_a_receiver_ends_when_its_address_is_no_longer_given(site, guard, monkeypatch):
    monkeypatch.setattr("dualvad_ray.watching.outages.FAULT_SECONDS", 0.1)
    with guard.job([Webhook().address]):
        site.record(0, "..fff...")
        wait_for(lambda: guard.settle() and "undelivered" in guard.labels, 30)
    with guard.job():
        state = guard.session.alerts.state
        assert (state.outages, [outage.type for outage in state.past_outages]) == ({}, ["undelivered"])
