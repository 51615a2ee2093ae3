"""Whatever keeps `watch` from seeing or telling is an alert, and so is its end."""

import contextlib
import os
import threading
import time
from datetime import datetime
from unittest import mock

import pytest
from watching import Job

from benchmarks.harness.live import Webhook
from benchmarks.harness.processes import wait_for
from benchmarks.harness.stand_in import PlainExecutor
from dualvad_ray.errors import InputError, StoppedError
from dualvad_ray.store import lock
from dualvad_ray.watching.alert import Alert
from dualvad_ray.watching.folders import FolderWatch


@pytest.fixture
def wait(guard, monkeypatch):
    """Put the clock forward, and let the job work."""
    now = time.time

    def wait(minutes):
        later = time.time() - now() + 60 * minutes
        monkeypatch.setattr("time.time", lambda: now() + later)
        guard.settle()
        guard.session.alerts.save()  # A running job does so every few seconds.

    return wait


def told(guard):
    return [(alert["type"], alert.get("camera")) for alert in guard.alerts]


def test_a_silent_camera_is_one_alert_and_its_return_another(site, guard, wait):
    with guard.job():
        site.record(-4, "....")
        site.record(0, "....")
        for number in range(4):  # A counter is no camera.
            site.add(f"clip{number}_20260105_120{number}00.mp4", "...")
        guard.settle()
        wait(9)
        assert guard.labels == []
        wait(2)
        wait(30)
    with guard.job():
        wait(30)
        assert told(guard) == [("silence", "gate")]
        site.record(4, ".....")
        guard.settle()
        wait(11)
    assert guard.labels == ["silence", "recovery", "silence"]
    assert guard.alerts[1]["start_time"] == guard.alerts[0]["start_time"]


def test_a_camera_that_was_dead_before_the_first_start_is_reported(site, guard, wait, monkeypatch):
    site.record(0, "....", camera="yard")
    monkeypatch.setattr("time.time", lambda now=time.time: now() + 86_400)
    with guard.job():
        site.record(0, ".....")
        guard.settle()
        wait(2)
        assert told(guard) == [("silence", "yard")]
        site.record(100, "......", camera="yard")
        guard.settle()
    assert told(guard)[1:] == [("recovery", "yard")]


def test_a_disk_that_is_away_when_the_scan_starts_again_is_known_to_be_away(site, guard, wait):
    site.record(0, "....")
    with guard.job(watch__silence_seconds=None) as watcher:
        wait(60)
        site.videos.rename(site.videos.with_name("away"))
        site.videos.mkdir()
        assert list(watcher.arrivals.everything()) == []
        wait(0.1)
        assert told(guard) == []
        wait(2)
    assert told(guard) == [("silence", "videos")]
    assert time.time() - datetime.fromisoformat(guard.alerts[0]["start_time"]).timestamp() < 300


def test_a_scan_that_keeps_stopping_is_one_outage_though_it_runs_in_between(site, guard, wait):
    with guard.job() as watcher:
        for at in range(6):
            watcher.health.stopped("No space left on device")
            guard.session.outages.check()
            site.record(10 * at, "." * (4 + at))
            wait(0.3)
        assert guard.labels == ["stop"]
        wait(1)
    assert guard.labels == ["stop", "recovery"]


@pytest.mark.parametrize("leaves_a_mount_point", [False, True])
def test_a_disk_that_was_away_is_watched_again_and_one_that_stays_away_is_an_alert(
    site, guard, wait, leaves_a_mount_point
):
    @contextlib.contextmanager
    def away():
        disk = site.videos.rename(site.videos.with_name("away"))
        if leaves_a_mount_point:
            site.videos.mkdir()
        yield
        disk.replace(site.videos)

    site.add("2026-01-05/14/gate/30.00.mp4", "....")
    with guard.job(watch__silence_seconds=None) as watcher:
        guard.settle()
        site.add("2026-01-05/14/gate/31.00.mp4", "..www...")
        assert watcher.arrivals.has_news()
        with away():
            wait(0.1)
        site.add("2026-01-05/14/gate/32.00.mp4", "..fff...")
        assert (guard.settle().failed, guard.labels) == ({}, ["flood", "fire"])
        with away():
            wait(0.1)
            wait(2)
            assert told(guard)[2:] == [("silence", "videos")]
        guard.settle()
    assert guard.labels[3:] == ["recovery"]


def test_a_folder_within_that_was_away_is_watched_again(site, guard):
    site.add("gate/20260105_120000.mp4", "....")
    with guard.job() as watcher:
        guard.settle()
        dates = os.stat(site.videos)
        (site.videos / "gate").rename(site.out.with_name("away"))
        watcher.arrivals._watched[0].watch._folders[""].next_listing = time.time() + 0.5
        guard.settle()
        site.out.with_name("away").rename(site.videos / "gate")
        os.utime(site.videos, ns=(dates.st_atime_ns, dates.st_mtime_ns))
        site.add("gate/20260105_120100.mp4", "..fff...")
        wait_for(lambda: guard.settle().events, 30)
    assert guard.labels == ["fire"]


def test_a_disk_that_hangs_is_an_alert_and_the_loop_goes_on(site, guard, wait, monkeypatch):
    monkeypatch.setattr("dualvad_ray.watching.arrivals.LOOKING_SECONDS", 0.01)
    answers = threading.Event()
    with guard.job():
        monkeypatch.setattr(FolderWatch, "look", lambda watch: answers.wait() and [])
        wait(0)
        wait(2)
        answers.set()
    assert [alert["reason"] for alert in guard.alerts] == ["its folder does not answer"]


def leave_files_waiting(site, watcher, count):
    """Record more files at once than the one step that follows can scan."""
    watcher.step()
    for at in range(count):
        site.record(100 * at, "." * (2 + at))
    watcher.step()


def test_a_scan_that_hangs_or_falls_behind_is_an_alert(site, guard, monkeypatch):
    with guard.job() as watcher:
        leave_files_waiting(site, watcher, 5)
        monkeypatch.setattr("time.time", lambda now=time.time: now() + 700)
        guard.session.outages.check()
        watcher.health.stepped()
        guard.session.outages.check()
        guard.settle()
    assert [(a["type"], a.get("of")) for a in guard.alerts if not a.get("camera")] == [
        *(("stop", None), ("recovery", "stop"), ("behind", None), ("recovery", "behind"))
    ]


def test_neither_a_restart_nor_a_missing_disk_counts_as_catching_up(site, guard, wait, monkeypatch):
    with guard.job() as watcher:
        leave_files_waiting(site, watcher, 8)
        with monkeypatch.context() as later:
            later.setattr("time.time", lambda now=time.time: now() + 700)
            watcher.health.stepped()
            guard.session.outages.check()
    with guard.job() as watcher:
        watcher.step()
        guard.session.outages.check()
        disk = site.videos.rename(site.videos.with_name("away"))
        guard.watcher = guard.session.watcher(guard.session.open_run(), guard.executor)
        guard.settle()
        wait(2)
        disk.rename(site.videos)
        guard.watcher.step()
        guard.session.outages.check()
        assert "behind" not in [alert.get("of") for alert in guard.alerts]
        guard.settle()
        wait(1)
    assert "behind" in [alert.get("of") for alert in guard.alerts]


def test_a_camera_whose_files_cannot_be_scanned_is_an_alert(site, guard, wait, monkeypatch):
    monkeypatch.setattr("dualvad_ray.watching.finishing.UNKNOWN", 0)
    with guard.job():
        (site.videos / "gate_20260105_120000.mkv").write_text("This is no video.")
        guard.settle()
        wait(2)
        site.record(10, "....")
        guard.settle()
    assert told(guard) == [("silence", "gate"), ("recovery", "gate")]
    assert "its files cannot be scanned (not a video" in guard.alerts[0]["reason"]


def test_a_receiver_that_stays_down_is_an_alert_for_the_others(site, guard, wait):
    webhook = Webhook()
    with guard.job([webhook.address]):
        site.record(0, "..fff...")
        guard.settle()
        wait_for(lambda: guard.session.alerts.outbox.senders[1].problem, 30)
        wait(2)
        with webhook:
            wait_for(lambda: guard.settle() and len(webhook.alerts) == 3, 30)
    assert guard.labels == ["fire", "undelivered", "recovery"]
    assert guard.alerts[1]["reason"] == "it refuses the connection"


def test_after_any_fault_the_scan_starts_again_by_itself(site, monkeypatch, caplog, no_waiting):
    faults = [StoppedError("Ray has gone"), InputError("cannot attach to Ray"), KeyError("a bug")]

    class Failing(PlainExecutor):
        def run(self, *arguments):
            if faults:
                time.sleep(0.2)
                raise faults.pop(0)
            super().run(*arguments)

    with Job(site, monkeypatch, lambda *_: contextlib.nullcontext(Failing())).running(caplog) as job:
        site.record(0, "..fff...")
        assert sorted(alert["type"] for alert in job.has_told(3)) == ["event", "recovery", "stop"]
    assert "seconds: Ray has gone" in caplog.text


def test_on_a_full_disk_the_stop_alert_is_sent_all_the_same(site, monkeypatch, caplog, no_waiting):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    with Job(site, monkeypatch).running(caplog) as job:
        with monkeypatch.context() as disk:
            disk.setattr(os, "fsync", full)
            site.record(0, "..fff...")
            (stop,) = job.has_told(1)
        assert (stop["type"], "No space left" in stop["reason"]) == ("stop", True)
        assert sorted(alert["type"] for alert in job.has_told(3)) == ["event", "recovery", "stop"]


def test_when_its_own_disk_is_unmounted_it_stops_and_says_so_and_does_not_start_there_again(
    site, monkeypatch, caplog, no_waiting
):
    (disk := site.out.with_name("disk")).mkdir()
    site.out, mounted = disk / "run", {str(disk)}
    monkeypatch.setattr(lock, "_mount_points", lambda: mounted)
    start_workers = mock.Mock(return_value=contextlib.nullcontext(PlainExecutor()))
    with Job(site, monkeypatch, start_workers).running(caplog) as job:
        disk.rename(disk.with_name("away"))
        disk.mkdir()
        mounted.clear()
        _, folder_of_the_workers = start_workers.call_args.args
        with pytest.raises(StoppedError, match="unmounted"):
            (folder_of_the_workers / "_work/key/output").write(b"")
        site.record(0, "..fff...")
        job.join(60)
    assert [alert["reason"] for alert in job.has_told(1)] == [f"watch has ended, since {job.error}"]
    with pytest.raises(StoppedError, match="which is not mounted"):
        site.scan()
    assert ("unmounted" in str(job.error), list(disk.iterdir())) == (True, [])


@pytest.mark.parametrize("comes_back", [True, False])
def test_the_end_waits_for_a_receiver_that_is_down_if_its_alert_is_stored_nowhere(
    site, guard, monkeypatch, caplog, comes_back
):
    monkeypatch.setattr("dualvad_ray.watching.outbox.LAST_CHANCE_SECONDS", 30 if comes_back else 0.2)
    webhook = Webhook()
    with contextlib.ExitStack() as stack:
        with guard.job([webhook.address]):
            monkeypatch.setattr("dualvad_ray.storage.Location.write", mock.Mock(side_effect=OSError))
            guard.session.alerts.outbox.send_unstored(
                {"1": Alert("Stopped", "The disk is gone.", {"type": "stop"})}
            )
            wait_for(lambda: guard.session.alerts.outbox.senders[1].problem, 30)
            if comes_back:
                threading.Timer(1, stack.enter_context, [webhook]).start()
        assert (len(webhook.alerts), "are lost" in caplog.text) == (comes_back, not comes_back)


def test_each_sites_camera_has_its_own_alerts_and_its_own_silence(site, guard, wait):
    def record(place, start, seconds):
        site.add(f"{place}/gate_20260105_12{start:02}00.mp4", seconds)

    with guard.job():
        for number, place in enumerate(("north", "south")):
            record(place, 0, "..fff..." + "." * number)
        guard.settle()
        assert sorted(alert["camera"] for alert in guard.alerts) == ["north/gate", "south/gate"]
        wait(6)
        record("north", 1, ".....")
        guard.settle()
        wait(6)
    assert told(guard)[2:] == [("silence", "south/gate")]
