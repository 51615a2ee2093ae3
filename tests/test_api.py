"""The routes and their limits, in one process."""

import asyncio
import io
import json
import tempfile
import threading
import time
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from serving import api_of

from benchmarks.harness.footage import shots
from dualvad_ray.errors import LimitError
from dualvad_ray.serving import uploads
from dualvad_ray.serving.service import Service
from dualvad_ray.serving.uploads import decode_frames
from dualvad_ray.video.synthetic import write_video

LOCAL = {"base_url": "http://127.0.0.1", "client": ("127.0.0.1", 1)}
FORM = {"content-type": "multipart/form-data; boundary=b"}
OPENING = b'--b\r\nContent-Disposition: form-data; name="video"; filename="v"\r\n\r\n'


@pytest.fixture(scope="module")
def service(configure):
    return Service(
        configure(
            serve__max_bytes=4_000_000,
            serve__max_seconds=20,
            serve__max_pixels=10_000,
            serve__max_queue=2,
        )
    )


@pytest.fixture
def api(service, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", None)  # Nothing may be spooled to disk.
    return partial(api_of, service)


def picture(size=(32, 24), shade=90):
    Image.new("RGB", size, (shade, 20, 200)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def lines(response):
    return [json.loads(line) for line in response.text.splitlines()]


def test_a_clip_gets_its_severity_profile(api, service):
    files = [("frames", picture(shade=shade)) for shade in (10, 250)]
    reply = TestClient(api(), **LOCAL).post("/v1/clip", files=files, data={"times": "4,5.5"}).json()
    expected = service.scorer.score_clip(
        [np.array(Image.open(io.BytesIO(file))) for _, file in files], [0, 1.5]
    )
    assert (reply["score"], reply["profile"]) == (expected.score, expected.profile)
    assert reply["profile"] == sorted(reply["profile"], reverse=True)


def test_bad_requests_get_a_reason_in_json(api, tmp_path, subtests):
    client, video = TestClient(api(), **LOCAL), shots(tmp_path / "v.mp4", [8]).read_bytes()
    for route, request, status, reason in [
        ("score", {"json": {"url": "file:///etc/passwd"}}, 422, "not accepted"),
        ("score", {"files": {"video": (None, str(tmp_path / "v.mp4"))}}, 422, "not a video"),
        (
            "score",
            {"files": {"video": f"ffconcat version 1.0\nfile {tmp_path}/v.mp4\n".encode()}},
            422,
            "not a video",
        ),
        ("score", {"files": {"video": b""}}, 422, "empty"),
        ("score", {"files": {"film": video}}, 422, "field named video"),
        ("score", {"files": [("video", video)] * 2}, 422, "one file"),
        ("score", {"files": [("x", b"")] * 99}, 422, "64 parts"),
        ("score", {"files": {"video": bytes(4_000_001)}}, 413, "4000000 bytes"),
        ("score", {"files": {"video": shots(tmp_path / "l.mp4", [170]).read_bytes()}}, 422, "limit is 20"),
        (
            "score",
            {"files": {"video": shots(tmp_path / "w.mp4", [2], size=(128, 96)).read_bytes()}},
            422,
            "10000 pixels",
        ),
        ("score", {"content": OPENING + video, "headers": FORM}, 422, "cut off"),
        ("score", {"content": b"--b\r\n\0\0", "headers": FORM}, 422, "malformed"),
        (
            "score",
            {"content": b"", "headers": {"content-type": "multipart/form-data; boundary=" + "b" * 999}},
            422,
            "form",
        ),
        ("clip", {"files": {"frames": video}}, 422, "frame 1 is not"),
        ("clip", {"files": {"frames": picture()[:60]}}, 422, "frame 1 is not"),
        ("clip", {"files": {"frames": picture((200, 200))}}, 422, "10000 pixels"),
        ("clip", {"files": [("frames", picture())] * 33}, 422, "1 to 32"),
        ("clip", {"files": {"frames": picture()}, "data": {"times": "nan"}}, 422, "times"),
    ]:
        with subtests.test(reason):
            response = client.post(f"/v1/{route}", **request)
            assert (response.status_code, reason in response.json()["detail"]) == (status, True)
    assert client.get("/healthz").json() == {"status": "ok", "queued": 0}


def test_small_pictures_cannot_add_up_to_more_than_the_limit(configure):
    limits = configure(serve__max_bytes=3 * 32 * 24 * 2).serve
    assert len(decode_frames([picture()] * 2, limits, Mock())) == 2
    with pytest.raises(LimitError, match="pixels in all"):
        decode_frames([picture()] * 3, limits, Mock())


@pytest.mark.parametrize(("fault", "status"), [(ValueError("odd"), 422), (MemoryError("odd"), 503)])
def test_a_replicas_fault_blames_the_file_or_the_machine(service, footage, fault, status):
    app = api_of(Mock(scorer=service.scorer, **{"clip.side_effect": fault, "video.side_effect": fault}))
    client, video = TestClient(app, **LOCAL), (footage / "day 1/gate.mp4").read_bytes()
    assert lines(client.post("/v1/score?progress=true", files={"video": video}))[-1]["status"] == status
    response = client.post("/v1/clip", files={"frames": picture()})
    assert (response.status_code, "odd" in response.json()["detail"]) == (status, True)


async def upload(app, chunks, pause=0):
    """Send a body, which only an empty chunk ends, as a server would. Return the status and bytes read."""
    read, sent = [], []

    async def receive():
        if (chunk := next(chunks, None)) is None:
            await asyncio.Event().wait()
        await asyncio.sleep(pause)
        read.append(chunk)
        return {"type": "http.request", "body": chunk, "more_body": bool(chunk)}

    async def send(message):
        sent.append(message)

    scope = {
        "type": "http",
        "method": "POST",
        "path": "/v1/score",
        "query_string": b"",
        "client": ("::1", 1),
        "server": ("::1", 2),
    }
    await app(scope | {"headers": [(b"content-type", FORM["content-type"].encode())]}, receive, send)
    return sent[0]["status"], sum(map(len, read))


def test_limits_hold_while_the_upload_streams(api, tmp_path):
    status, read = asyncio.run(upload(api(), iter([OPENING, *[bytes(100_000)] * 999])))
    assert (status, read < 4_200_000) == (413, True)
    noise = np.random.default_rng(0).integers(0, 256, (30, 240, 320, 3), np.uint8)
    data = write_video(tmp_path / "wide.mkv", noise, 8, qp="0").read_bytes()
    status, read = asyncio.run(
        upload(api(), iter([OPENING, *(data[at : at + 100_000] for at in range(0, len(data), 100_000))]))
    )
    assert (status, read < 1_200_000 < len(data)) == (422, True)


def test_a_full_queue_refuses_at_once_and_stalled_uploads_lose_their_place(api, monkeypatch):
    monkeypatch.setattr(uploads, "STALL_SECONDS", 0.5)

    async def three(app):
        return await asyncio.gather(*(upload(app, iter([OPENING])) for _ in range(3)))

    assert sorted(asyncio.run(three(api()))) == [(408, len(OPENING))] * 2 + [(503, 0)]


def test_an_upload_that_only_trickles_keeps_its_place_until_its_time_is_up(api, monkeypatch):
    monkeypatch.setattr(uploads, "STALL_SECONDS", 2)  # A busy test process can stand still for a second.
    status, read = asyncio.run(upload(api(upload_seconds=3), iter([OPENING, *[b"x"] * 999]), pause=0.02))
    assert (status, 5 < read - len(OPENING) < 200) == (408, True)


@pytest.mark.parametrize("slow_part", ["indexing", "scoring"])
def test_decoding_stops_when_the_client_has_gone(api, footage, monkeypatch, slow_part):
    started, stopped, packets = threading.Event(), threading.Event(), uploads.Video.__init__

    def endless(video, data, settings, index=None, beat=lambda: None, **options):
        if (index is None) == (slow_part == "indexing"):
            started.set()
            try:
                for _ in range(3000):
                    beat()
                    time.sleep(0.01)
            except Exception:
                stopped.set()
                raise
        packets(video, data, settings, index, beat, **options)

    async def go_away():
        body = [OPENING + (footage / "day 1/gate.mp4").read_bytes() + b"\r\n--b--\r\n", b""]
        request = asyncio.create_task(upload(api(), iter(body)))
        await asyncio.to_thread(started.wait, 30)
        request.cancel()  # as Serve does
        return await asyncio.to_thread(stopped.wait, 10)

    monkeypatch.setattr(uploads.Video, "__init__", endless)
    assert asyncio.run(go_away())


def test_unknown_fields_are_accepted_and_named(api, footage):
    client, data = TestClient(api(), **LOCAL), {"threshold": "0.5", "times": "0"}
    video = (footage / "day 1/gate.mp4").read_bytes()
    assert client.post("/v1/score", files={"video": video}, data=data).json()["ignored_fields"] == sorted(
        data
    )
    assert client.post("/v1/clip", files={"frames": picture()}, data=data).json()["ignored_fields"] == [
        "threshold"
    ]


def test_progress_comes_in_lines_before_the_same_result(api, footage, monkeypatch):
    monkeypatch.setattr("dualvad_ray.distributed.serve.PROGRESS_SECONDS", 0.001)
    client, files = TestClient(api(), **LOCAL), {"video": (footage / "day 1/gate.mp4").read_bytes()}
    *updates, last = lines(client.post("/v1/score?progress=true", files=files))
    assert last == {"result": client.post("/v1/score", files=files).json()}
    probing = [line["progress"] for line in updates if line["progress"]["stage"] == "asking the model"]
    assert {update["total"] for update in probing} == {len(last["result"]["timeline"])}
    assert max(update["done"] for update in probing) > 0
    assert client.post("/v1/score?progress=true", files={"video": b"words"}).status_code == 422


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "LocalHost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "video.example.org", "Origin": "https://video.example.org"}, 200),
        ({"Origin": "https://video.example.org:8443"}, 200),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:3000"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_without_a_key_pages_of_other_sites_are_refused(api, configure, headers, status):
    """The names are only labels: nothing is sent."""
    allowed = configure(serve__allowed_hosts="https://Video.Example.org/, b.example").serve.allowed_hosts
    client = TestClient(api(allowed_hosts=allowed), **LOCAL)
    for route in ("/v1/model", "/", "/docs"):
        response = client.get(route, headers=headers)
        assert (response.status_code, "setting serve.allowed_hosts" in response.text) == (
            status,
            status == 403,
        )
    assert (
        TestClient(api("k"), **LOCAL)
        .get("/v1/model", headers=headers | {"Authorization": "Bearer k"})
        .is_success
    )


def test_other_machines_need_the_key(api):
    remote = {"base_url": "http://192.0.2.1", "client": ("192.0.2.2", 1)}  # Only labels: nothing is sent.
    assert TestClient(api(), **remote).get("/v1/model").status_code == 403
    client = TestClient(api("sesame"), **remote)
    tries = [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer sesame"}]
    assert [client.get("/v1/model", headers=headers).status_code for headers in tries] == [401, 401, 200]
    assert client.get("/healthz").status_code == 200


def test_the_openapi_description_has_the_upload_field(api):
    route = TestClient(api(), **LOCAL).get("/openapi.json").json()["paths"]["/v1/score"]["post"]
    assert route["requestBody"]["content"]["multipart/form-data"]["schema"]["required"] == ["video"]
