"""Where `watch` gets its files, and whom it tells: folders, a real RTSP server and a real MQTT broker."""

import contextlib
import errno
import io
import os
import queue
import re
import subprocess
import threading
import time
from types import SimpleNamespace

import av
import numpy as np
import pytest
from paho.mqtt import client as mqtt
from recorder_files import ffmpeg
from support import write

from benchmarks.footage import shots
from benchmarks.live import PASSWORD, StreamServer, listens
from benchmarks.processes import free_port, wait_for
from benchmarks.stand_in import PlainExecutor
from dualvad_ray.cameras.layouts import origin_of
from dualvad_ray.config.schema import CameraSettings
from dualvad_ray.errors import InputError, StoppedError
from dualvad_ray.scoring.methods import pipeline_for
from dualvad_ray.storage import Location
from dualvad_ray.video.decoding import Video
from dualvad_ray.watching import finishing, folders, recorder
from dualvad_ray.watching.outbox import Alert, Outbox, Receiver, printing_to, receivers_for
from dualvad_ray.watching.session import keep_watch
from dualvad_ray.watching.sources import parse_sources


@pytest.mark.parametrize(
    ("source", "camera"),
    [
        ("rtsp://me:pw@10.0.0.5:554/gate", "gate"),
        ("Front door=RTSP://me:p@ss@10.0.0.5/Streaming/Channels/101", "Front door"),
        ("rtsp://10.0.0.5/stream1", r"10\.0\.0\.5-\w{4}"),
        ("rtsps://nvr:7441/Ab3dEf6hIj9kLm2n?enableSrtp", r"nvr-\w{4}"),
        ("rtsp://[::1]/user=admin&password=pw&channel=1", r"1-\w{4}"),
    ],
)
def test_a_camera_is_named_without_a_secret(source, camera):
    ((), (stream,)) = parse_sources([source])
    assert re.fullmatch(camera, stream.camera)
    assert "rtsp" not in repr(stream)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("watch rtsp://me:hunter/2@host/a", "write / as %2F"),
        ("watch rtsp://me:12#hunter@host/a", "write / as %2F"),
        ("watch rtsp:/me:hunter2@host/a", "neither a folder"),
        ("watch http://host/video?pwd=hunter2", "neither a folder"),
        ("watch ../x=rtsp://me:hunter2@host/a", "camera's name"),
        ("watch rtsp://me:hunter2@one/gate rtsp://me:hunter2@two/Gate", "both called gate"),
        ("watch . --notify=nothing://me:hunter2@host", "number 1 is no address"),
        ("watch . --notify=ntfy://me:hunter2@127.0.0.1/a/b", "several recipients"),
        ("watch . --set=events.threshold=0", "threshold above 0"),
        ("scan rtsp://me:hunter2@host/a", "`dualvad watch` takes streams"),
    ],
)
def test_a_mistake_gets_a_message_without_the_password(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = cli(*arguments.split(), "--out=run", "--config=cpu")
    assert (result.code, message in result.err, "hunter" in result.err) == (2, True, False)
    assert not (tmp_path / "run").exists()


class Folder:
    """A watched folder, with a clock that moves only when it is told to."""

    def __init__(self, path, monkeypatch):
        self.now = time.time()
        monkeypatch.setattr(folders, "time", SimpleNamespace(time=lambda: self.now))
        self.watch = folders.FolderWatch(Location.of(path), Location.of(path / "run"), CameraSettings())
        self.old = [file.name for file, _ in self.watch.first_look()]

    def after(self, seconds):
        """Look now and again later, and return the names of the files that are taken."""
        taken = self.watch.look()
        self.now += seconds
        return sorted(file.name for file, _ in taken + self.watch.look())


@pytest.mark.parametrize("options", ["", "-movflags faststart"])
def test_an_mp4_is_taken_once_it_is_whole(tmp_path, monkeypatch, program, options):
    ffmpeg(
        program, "-i", shots(tmp_path / ".a.mp4", [40]), "-c", "copy", *options.split(), tmp_path / ".b.mp4"
    )
    data, folder = (tmp_path / ".b.mp4").read_bytes(), Folder(tmp_path, monkeypatch)
    for size in (0, 20, len(data) // 2, len(data) - 1):
        (tmp_path / "a.mp4").write_bytes(data[:size])
        assert folder.after(100) == []
    (tmp_path / "a.mp4").write_bytes(data)
    assert (folder.after(1), folder.after(1000)) == (["a.mp4"], [])
    (tmp_path / "cut.mp4").write_bytes(data[:100])
    assert folder.after(finishing.CUT_OFF + 1) == ["cut.mp4"]


def test_another_file_is_taken_when_it_is_closed_and_followed_or_long_quiet(tmp_path, monkeypatch):
    folder = Folder(tmp_path, monkeypatch)
    write(tmp_path / "2026-01-05/21/gate/30.00.ts", "some footage")
    write(tmp_path / "run/recordings/a.ts", "some footage")
    (tmp_path / "2026-01-05/loop").symlink_to(tmp_path)
    assert folder.after(10) == []
    time.sleep(0.02)
    write(tmp_path / "2026-01-05/21/yard/30.05.ts", "another camera")
    assert folder.after(5) == []
    write(tmp_path / "2026-01-05/22/gate/00.00.ts", "some footage")
    assert folder.after(5) == ["2026-01-05/21/gate/30.00.ts"]
    with open(tmp_path / "2026-01-05/22/gate/00.00.ts", "a") as still_open:
        can_tell = os.major(os.fstat(still_open.fileno()).st_dev) != 0
        assert len(folder.after(100)) == 2 - can_tell
    assert len(folder.after(1)) == can_tell


def test_a_look_does_not_grow_with_the_archive_and_still_finds_a_file_in_an_old_folder(tmp_path, monkeypatch):
    for hour in range(400):
        write(tmp_path / f"day {hour // 24}/{hour}/a.ts", "some footage")
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, time.time() - 86_400))
    folder, looked_at, stat = Folder(tmp_path, monkeypatch), [], os.stat
    assert len(folder.after(1000)) == 400
    folder.after(1000)
    monkeypatch.setattr(folders.os, "stat", lambda path, **more: looked_at.append(path) or stat(path, **more))
    folder.watch.look()
    assert len(looked_at) <= folders.OTHER_FOLDERS + 2
    write(tmp_path / "day 0/3/late.ts", "some footage")
    assert "day 0/3/late.ts" in [name for _ in range(4) for name in folder.after(100)]


def test_a_passing_fault_loses_no_file_and_one_that_is_rewritten_is_found(tmp_path, monkeypatch):
    folder, stat = Folder(tmp_path, monkeypatch), os.stat
    write(tmp_path / "a.ts", "some footage")

    def stale(path, **more):
        if str(path).endswith("a.ts"):
            raise OSError(errno.ESTALE, "Stale file handle")
        return stat(path, **more)

    for _ in range(2):  # when it is listed, and when it is followed
        monkeypatch.setattr(folders.os, "stat", stale)
        assert folder.after(5) == []
        monkeypatch.setattr(folders.os, "stat", stat)
        assert folder.after(0) == []
    assert (folder.after(40), folder.after(200), folder.after(400)) == (["a.ts"], [], [])
    write(tmp_path / "a.ts", "other footage")
    os.utime(tmp_path / "a.ts", (folder.now, folder.now))
    assert folder.after(400) + folder.after(40) == ["a.ts"]


def test_an_alert_that_is_always_refused_does_not_hold_up_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr("dualvad_ray.watching.outbox.FIRST_WAIT", 0.001)
    taken = []
    receiver = Receiver("r", "it", lambda alert: alert.title != "bad" and not taken.append(alert.title))
    outbox = Outbox(Location.of(tmp_path), [receiver])
    for number, title in enumerate(("bad", "one", "two")):
        outbox.prepare(str(number), Alert(title, "", {}))
    outbox.release(lambda name: True)
    outbox.start()
    wait_for(lambda: len(taken) == 2, 30)
    outbox.close()
    assert (taken, [file.name for file in tmp_path.glob("alerts/r/*")]) == (
        ["one", "two"],
        ["0.json.refused"],
    )


def payloads(file):
    """Return the end of each packet, which the way through RTP leaves as it is."""
    with av.open(str(file)) as container:
        return [bytes(packet)[-12:] for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize(
    "codec", ["libx264 -bf 2", "libx265 -x265-params log-level=none:open-gop=0"], ids=["H.264", "H.265"]
)
def test_a_stream_is_copied_into_short_files_and_leaves_a_gap_where_it_drops(
    tmp_path, program, monkeypatch, caplog, data, codec
):
    program("mediamtx")
    monkeypatch.setattr(recorder, "FILE_SECONDS", 0.9)
    monkeypatch.setattr(recorder, "LONGEST_WAIT", 0.5)
    monkeypatch.setattr(recorder, "FIRST_WAIT", 0.2)
    source, files = tmp_path / "a.mp4", queue.SimpleQueue()
    real = data / "videos/ucf_crime/test/RoadAccidents017_x264.mp4"
    ffmpeg(program, "-i", real, "-an", "-g", 15, "-preset", "ultrafast", "-c:v", *codec.split(), source)
    with StreamServer(tmp_path) as server:
        (stream,), recordings = (
            parse_sources([server.address("gate")])[1],
            recorder.StreamFolder(Location.of(tmp_path)),
        )
        (thread := recorder.StreamCopier(stream, recordings, files.put)).start()
        server.play("gate", source)
        before = [files.get(timeout=30) for _ in range(2)]
        server.kill()
        dropped = time.time()
        wait_for(lambda: "Connection refused" in caplog.text, 30)
        server.start().play("gate", source)
        wait_for(lambda: thread.last_packet > dropped + 1.5, 30)
        thread.stopping.set()
        thread.join()
    origins = [origin_of(file.uri, CameraSettings()) for file in recordings.files()]
    assert {origin.camera for origin in origins} == {"gate"}
    assert origins[1].start - origins[0].start == pytest.approx(1, abs=0.9)
    assert origins[0].start < dropped < origins[-1].start
    copied, sent = [each for file in before for each in payloads(file.uri)], payloads(source) * 2
    assert len(copied) == 60
    assert copied == sent[(first := sent.index(copied[0])) : first + 60]
    video = Video(Location.of(before[1].uri))
    assert (np.stack(list(video.read(range(30)))).shape, video.damage) == ((30, 240, 320, 3), "")
    assert PASSWORD not in caplog.text


def test_a_file_that_was_being_recorded_in_a_crash_is_kept(tmp_path):
    recordings, data = (
        recorder.StreamFolder(Location.of(tmp_path)),
        shots(tmp_path / "a.mkv", [200]).read_bytes(),
    )
    recordings.draft("Front door", 1767614400.25).write_bytes(data[: len(data) // 2])
    recordings.draft("Front door", 1767614500).write_bytes(data[:40])
    recordings.keep_leftovers()
    assert [file.name for file in recordings.files()] == ["2026-01-05/12/Front door/00.00.250.mkv"]
    assert not list(recordings.drafts.iterdir())


def test_late_packets_do_not_move_a_recordings_time_but_a_clock_that_is_set_does(monkeypatch):
    clock, starts = recorder._Clock(), []
    for second, arrives in ((0, 1000.3), (8, 1008.1), (16, 1040), (24, 1024.1), (32, 4632.1)):
        monkeypatch.setattr(recorder, "time", SimpleNamespace(time=lambda at=arrives: at))
        clock.hear(second)
        starts.append(round(clock.unix_time(second)))
        clock = clock.next_file()
    assert starts == [1000, 1008, 1016, 1024, 4632]


def test_an_alert_waits_for_an_mqtt_broker_and_arrives_once(tmp_path, program, monkeypatch, caplog):
    monkeypatch.setattr("dualvad_ray.watching.outbox.FIRST_WAIT", 0.1)
    port, messages = free_port(), []
    config = write(tmp_path / "broker.conf", f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    outbox = Outbox(Location.of(tmp_path), receivers_for([f"mqtt://127.0.0.1:{port}/alarms?retain=yes"]))
    outbox.prepare("1", Alert("gate: fire", "fire on gate", {}, picture="AAAA"))
    outbox.release(lambda name: True)
    outbox.start()
    wait_for(lambda: "takes no alerts" in caplog.text, 30)
    with subprocess.Popen([program("mosquitto"), "-c", config], stderr=subprocess.DEVNULL) as broker:
        try:
            wait_for(lambda: listens(port) and not list(tmp_path.glob("alerts/*/*.json")), 30)
            client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
            client.on_message = lambda client, data, message: messages.append(message.payload.decode())
            client.connect("127.0.0.1", port)
            client.subscribe("alarms")
            wait_for(lambda: client.loop(0.1) or messages, 30)
        finally:
            outbox.close()
            broker.terminate()
    assert [message.split() for message in messages] == [["gate:", "fire", "fire", "on", "gate"]]


def test_after_a_fault_the_scan_starts_again_by_itself(site, monkeypatch, caplog):
    monkeypatch.setattr("dualvad_ray.watching.session.RETRY_SECONDS", 0)
    site.videos.mkdir()
    lines, stop, starts = io.StringIO(), threading.Event(), []

    class Failing(PlainExecutor):
        def run(self, *arguments):
            raise StoppedError("the disk is full")

    def start_workers(pipeline):
        if not starts:
            site.record(0, "..fff...")
        starts.append(PlainExecutor() if starts else Failing())
        if len(starts) == 2:
            raise InputError("cannot attach to Ray")
        return contextlib.nullcontext(starts[-1])

    pipeline, places = (
        pipeline_for(site.settings(watch__silence_seconds=1e-3), site.prober),
        ([Location.of(site.videos)], [], Location.of(site.out)),
    )
    job = threading.Thread(
        target=keep_watch, args=(*places, pipeline, [printing_to(lines)], start_workers, stop)
    )
    job.start()
    try:
        wait_for(lambda: "fire" in lines.getvalue() or not job.is_alive(), 60)
    finally:
        stop.set()
        job.join()
    assert (len(starts), lines.getvalue().count('"label": "fire"')) == (3, 1)
    assert lines.getvalue().count('{"type": "stop", "reason": "the disk is full"}') == 1
    assert "starts again in 0 seconds: the disk is full" in caplog.text
