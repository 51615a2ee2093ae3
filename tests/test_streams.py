"""Cameras as they are: addresses, protocols, passwords, key frames and clocks. The server is MediaMTX."""

import contextlib
import queue
import re
import socket
import socketserver
import threading
import time

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from recorder_files import ffmpeg
from watching import Guard

from benchmarks.harness.colours import picture
from benchmarks.harness.footage import shots
from benchmarks.harness.live import PASSWORD, HttpServer, StreamServer, send_mjpeg
from benchmarks.harness.processes import wait_for
from dualvad_ray.cameras.layouts import origin_of
from dualvad_ray.config.schema import CameraSettings
from dualvad_ray.storage import Location
from dualvad_ray.video.decoding import Video
from dualvad_ray.video.synthetic import write_video
from dualvad_ray.watching.site import parse_sources
from dualvad_ray.watching.streams import cutter, recorder
from dualvad_ray.watching.streams.clock import ArrivalClock, Timestamps
from dualvad_ray.watching.streams.folder import StreamFolder


@pytest.mark.parametrize(
    ("source", "camera"),
    [
        ("rtsp://me:pw@10.0.0.5:554/gate", "gate"),
        ("Front door=RTSP://me:p@ss@10.0.0.5/Streaming/Channels/101", "Front door"),
        ("porch=http://10.0.0.5/flv?user=me&password=p@ss", "porch"),
        ("rtsp://me:a[b]c@10.0.0.5/gate", "gate"),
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
        ("watch ftp://host/video?pwd=hunter2", "neither a folder"),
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


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Start recording an address in files of a second. Its recorder's `files` is a queue of them."""
    for name, value in {
        "cutter.FILE_SECONDS": 0.9,
        "recorder.FIRST_WAIT": 0.2,
        "recorder.LONGEST_WAIT": 0.5,
    }.items():
        monkeypatch.setattr(f"dualvad_ray.watching.streams.{name}", value)
    started = []

    def record(address, login=None):
        (stream,), files = parse_sources([f"gate={address}"])[1], queue.SimpleQueue()
        started.append(
            thread := recorder.Recorder(
                stream, StreamFolder(Location.of(tmp_path)), files.put, login or recorder.Login()
            )
        )
        thread.files = files
        thread.start()
        return thread

    yield record
    for thread in started:
        thread.stopping.set()
        thread.join()


def counting(file, frames=100, key_frames=5, **x264):
    """Write ten frames a second, each as bright as twice its number."""
    pictures = (np.full((64, 96, 3), 20 + 2 * number, np.uint8) for number in range(frames))
    return write_video(file, pictures, 10, g=str(key_frames), sc_threshold="0", crf="8", **{"bf": "0"} | x264)


def numbers_in(*files):
    videos = [Video(Location.of(file)) for file in files]
    return [round((p.mean() - 19.5) / 2) for video in videos for p in video.read(range(video.index.frames))]


def is_unbroken(numbers):
    """Colour conversion may round one brightness to its neighbour's."""
    return len(numbers) > 0 and np.abs(np.array(numbers) - numbers[0] - np.arange(len(numbers))).max() <= 1


def payloads(file):
    """Return the end of each packet, which the way through RTP leaves as it is."""
    with av.open(str(file)) as container:
        return [bytes(packet)[-12:] for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize(
    "codec", ["libx264 -bf 2", "libx265 -x265-params log-level=none:open-gop=0"], ids=["H.264", "H.265"]
)
def test_a_stream_is_copied_into_short_files_and_leaves_a_gap_where_it_drops(
    tmp_path, program, record, caplog, data, codec
):
    program("mediamtx")
    source = tmp_path / "a.mp4"
    real = data / "videos/ucf_crime/test/RoadAccidents017_x264.mp4"
    ffmpeg(program, "-i", real, "-an", "-g", 15, "-preset", "ultrafast", "-c:v", *codec.split(), source)
    with StreamServer(tmp_path) as server:
        thread = record(server.address("gate"))
        server.play("gate", source)
        before = [thread.files.get(timeout=30) for _ in range(2)]
        server.kill()
        dropped = time.time()
        wait_for(lambda: "Connection refused" in caplog.text, 30)
        server.start().play("gate", source)
        wait_for(lambda: thread.heard > dropped + 2.5, 30)
        thread.stopping.set()
        thread.join()
    origins = [origin_of(file.uri, CameraSettings()) for file in thread.recordings.files()]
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
        StreamFolder(Location.of(tmp_path)),
        shots(tmp_path / "a.mkv", [200]).read_bytes(),
    )
    recordings.draft("Front door", 1767614400.25).write_bytes(data[: len(data) // 2])
    recordings.draft("Front door", 1767614500).write_bytes(data[:40])
    recordings.keep_leftovers()
    assert [file.name for file in recordings.files()] == ["2026-01-05/12/Front door/00.00.250.mkv"]
    assert not list(recordings.drafts.iterdir())


@contextlib.contextmanager
def relay(port, change=lambda data: data):
    """Pass connections on to a server, and change what it sends. Give the relay's port."""

    def pass_on(source, target, change):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(change(data))
            target.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server:
                threading.Thread(target=pass_on, args=(self.request, server, bytes), daemon=True).start()
                pass_on(server, self.request, change)

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    yield server.server_address[1]
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("kind", ["only UDP", "RTMP", "no SPS", "a[b]c", "Top%41x", "escaped"])
def test_a_camera_is_recorded_as_it_is(tmp_path, program, record, kind):
    program("mediamtx")
    password = {"a[b]c": kind, "Top%41x": kind, "escaped": "a/b#c"}.get(kind, PASSWORD)
    source = counting(tmp_path / "a.ts", key_frames=25 if kind == "no SPS" else 5)

    def without_sps(data):
        return re.sub(rb"sprop-parameter-sets=[^;\r]*", lambda found: b"x=".ljust(len(found[0]), b"0"), data)

    with (
        StreamServer(tmp_path, "udp" if kind == "only UDP" else "tcp", password) as server,
        relay(server.port, without_sps) as port,
    ):
        server.play("gate", source)
        address = {
            "RTMP": server.rtmp_address("gate"),
            "no SPS": server.address("gate").replace(str(server.port), str(port)),
            **dict.fromkeys(("a[b]c", "Top%41x"), f"rtsp://viewer:{kind}@127.0.0.1:{server.port}/gate"),
        }.get(kind, server.address("gate"))
        thread = record(address)
        assert is_unbroken(numbers_in(*(thread.files.get(timeout=30).uri for _ in range(2))))


def test_a_wrong_password_is_tried_twice_for_all_of_a_recorders_streams_and_is_an_alert_at_once(
    site, no_waiting
):
    tries = []

    def refuse(request):
        tries.extend([request.path] if request.headers["Authorization"] else [])
        request.reply(401, WWW_Authenticate='Basic realm="camera"')

    with HttpServer(refuse) as server:
        sources = [f"cam{n}=http://me:hunter2@127.0.0.1:{server.port}/{n}" for n in range(6)]
        with (guard := Guard(site)).job(streams=sources):
            wait_for(lambda: guard.settle() and len(guard.alerts) == 2, 30)
            time.sleep(2.5)  # Any other fault would have been tried again by now.
    assert (len(tries), {alert["reason"] for alert in guard.alerts}) == (
        2,
        {"it refuses the user or the password (401)"},
    )


def test_a_refusal_over_rtsp_says_how_to_relay_a_camera_that_wants_sha_256(tmp_path, program, record, caplog):
    program("mediamtx")
    with StreamServer(tmp_path) as server:
        thread = record(server.address("gate").replace(PASSWORD, "hunter2"))
        wait_for(lambda: "relay it with go2rtc" in caplog.text, 30)
    assert (thread.is_refused, "again in 5 minutes" in caplog.text, "hunter2" in caplog.text) == (
        True,
        True,
        False,
    )


def test_a_draft_never_takes_the_name_of_one_that_waits(tmp_path):
    folder = StreamFolder(Location.of(tmp_path))
    for _ in range(3):
        folder.draft("gate", 1000.0).touch()
    assert len(list(folder.drafts.iterdir())) == 3


@pytest.mark.parametrize("kind", ["MJPEG", "FLV"])
def test_a_camera_is_recorded_over_http_from_its_first_frame_at_its_true_pace(tmp_path, record, kind):
    flv = counting(tmp_path / "a.flv", 30).read_bytes()

    def paced():
        for number in range(30):
            yield np.full((64, 96, 3), 20 + 2 * number, np.uint8)
            time.sleep(0.1)

    def answer(request):
        if "SHA-256" not in request.headers.get("Authorization", ""):
            request.reply(401, WWW_Authenticate='Digest realm="c", nonce="1", algorithm=SHA-256, qop="auth"')
        elif kind == "MJPEG":
            send_mjpeg(request, paced())
        else:
            request.reply(200)
            for number, _ in enumerate(paced()):
                request.wfile.write(flv[number * len(flv) // 30 : (number + 1) * len(flv) // 30])

    with HttpServer(answer) as server:
        thread = record(f"http://me:{PASSWORD}@127.0.0.1:{server.port}/video")
        files = [thread.files.get(timeout=30).uri for _ in range(2)]
    assert (is_unbroken(numbers := numbers_in(*files)), numbers[0]) == (True, 0), numbers
    assert 5 <= Video(Location.of(files[1])).index.fps <= 20


@pytest.mark.parametrize(
    "body",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{other}/a.ts\n#EXTINF:9,\nfile://{file}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile {file}\n",
        "redirect",
    ],
    ids=["HLS", "concat", "redirect"],
)
def test_an_address_opens_no_local_file_and_no_other_host(tmp_path, record, body):
    asked, file = [], counting(tmp_path / "a.ts")

    def answer(request):
        if body == "redirect":
            request.reply(302, Location=f"http://localhost:{other.port}/a.ts")
        else:
            request.reply(200)
            request.wfile.write(body.format(other=f"http://127.0.0.1:{other.port}", file=file).encode())

    with HttpServer(asked.append) as other, HttpServer(answer) as server:
        thread = record(f"http://127.0.0.1:{server.port}/list.m3u8")
        wait_for(lambda: re.search("Relay a playlist|redirects to another host", thread.problem), 30)
    assert (asked, thread.files.empty()) == ([], True)


@pytest.mark.parametrize("b_frames", ["0", "2"])
@pytest.mark.parametrize("container", ["ts", "mp4"])
def test_rare_key_frames_leave_the_files_short_and_lose_no_frame(tmp_path, monkeypatch, b_frames, container):
    monkeypatch.setattr(cutter, "FILE_SECONDS", 1.5)
    monkeypatch.setattr(cutter, "LONGEST_FILE_SECONDS", 2.0)
    with av.open(str(counting(tmp_path / f"a.{container}", key_frames=60, bf=b_frames))) as source:
        video, stamps = source.streams.video[0], Timestamps(may_reorder=True)
        cutting = cutter.Cutter(video, lambda seconds: tmp_path / f"{seconds}.mkv")
        for packet in (packet for packet in source.demux(video) if packet.size):
            seconds = stamps.seconds(float(packet.pts * packet.time_base), 0)
            cutting.add(bytes(packet), seconds, packet.is_keyframe)
            assert seconds - (cutting.finished[-1].end if cutting.finished else 0) < 2.6
        cutting.close()
    numbers = numbers_in(*(cut.draft for cut in cutting.finished))
    assert (len(numbers), is_unbroken(numbers), cutting.key_interval) == (100, True, pytest.approx(6))
    assert [cut.start for cut in cutting.finished[1:]] == pytest.approx(
        [cut.end for cut in cutting.finished[:-1]]
    )


@given(st.dictionaries(st.integers(1, 49), st.sampled_from(["none", "again", 1000, -1000, -3]), max_size=6))
def test_timestamps_that_are_missing_repeated_or_leap_give_way_to_the_arrivals(faults):
    stamps, shift, seconds = Timestamps(may_reorder=False), 0, []
    for number in range(50):  # Over RTSP, the first packet has none.
        fault = faults.get(number) if number else "none"
        shift += {"again": -0.2, "none": 0, None: 0}.get(fault, fault)
        seconds.append(stamps.seconds(None if fault == "none" else number / 5 + shift, 500 + number / 5))
    assert seconds == pytest.approx(np.arange(50) / 5, abs=0.21 * len(faults) + 1e-6)
    assert (np.diff(seconds) > 0).all()


@pytest.mark.parametrize(
    ("pace", "stall"), [(1, None), (0.7, None), (1.3, None), (1, 13), (1, 15.9), (0.7, 20)]
)
def test_files_get_the_times_at_which_they_were_filmed(pace, stall):
    """During a stall of nine seconds the network holds all packets, and then gives them at once."""
    clock, waiting, placed = ArrivalClock(), [], []
    for number in range(600):
        filmed = number / 10 / pace
        is_held = stall and stall <= filmed < stall + 9
        clock.hear(number / 10, 1000 + (stall + 9 + number / 1e5 if is_held else filmed + number % 3 / 50))
        waiting += [number / 10] if number and number % 80 == 0 else []
        while waiting and clock.is_settled(waiting[0]):
            placed.append(clock.place(waiting[0] - 8, waiting.pop(0)))
    starts, stretches = np.transpose(placed)
    assert starts == pytest.approx(1000 + 8 * np.arange(7) / pace, abs=0.6 if pace == 1 or not stall else 4)
    assert starts[1:] == pytest.approx(starts[:-1] + 8 * stretches[:-1])
    assert pace != 1 or set(stretches) == {1}


def test_a_slow_clocks_file_is_stretched_to_its_true_length(tmp_path):
    cutter.stretch(file := counting(tmp_path / "a.mkv", 20, bf="2"), 1.5)
    assert (Video(Location.of(file)).index.end, is_unbroken(numbers_in(file))) == (pytest.approx(3), True)


def test_a_stream_that_never_worked_is_reported_soon_and_again_when_it_does(site, no_waiting, monkeypatch):
    monkeypatch.setattr("dualvad_ray.watching.outages.FAULT_SECONDS", 0.2)
    camera = HttpServer(
        lambda request: send_mjpeg(request, (time.sleep(0.1) or picture(".", n) for n in range(99)))
    )
    with (guard := Guard(site)).job(
        streams=[f"gate=http://127.0.0.1:{camera.port}/"], watch__silence_seconds=None
    ):
        wait_for(lambda: guard.settle() and guard.alerts, 30)
        with camera:
            wait_for(lambda: guard.settle() and len(guard.alerts) == 2, 30)
    assert [(alert["type"], alert["camera"]) for alert in guard.alerts] == [
        ("silence", "gate"),
        ("recovery", "gate"),
    ]
    monkeypatch.setattr("time.time", lambda now=time.time: now() + 3600)
    with guard.job(streams=[f"gate=http://127.0.0.1:{camera.port}/"]):
        assert (guard.alerts[2]["type"], guard.alerts[2]["of"]) == ("recovery", "stop")
