"""The routes and their limits, in one process."""

import asyncio
import io
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from benchmarks.footage import shots
from dualvad_ray.errors import LimitError
from dualvad_ray.io.synthetic import write_video
from dualvad_ray.serving.access import key_digest
from dualvad_ray.serving.api import create_api
from dualvad_ray.serving.service import Service
from dualvad_ray.serving.uploads import decode_frames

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
            serve__upload_seconds=3,
        )
    )


@pytest.fixture
def api(service, monkeypatch):
    async def call(method, *arguments):
        return getattr(service, method)(*arguments, lambda clips: None)

    monkeypatch.setattr(tempfile, "TemporaryFile", None)  # Nothing may be spooled to disk.
    return lambda key=None: create_api(call, service.scorer.settings, {}, key_digest(key))


def picture(size=(32, 24), shade=90):
    Image.new("RGB", size, (shade, 20, 200)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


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
    assert len(decode_frames([picture()] * 2, limits)) == 2
    with pytest.raises(LimitError, match="pixels in all"):
        decode_frames([picture()] * 3, limits)


@pytest.mark.parametrize(("fault", "status"), [(ValueError("odd"), 422), (MemoryError("odd"), 503)])
def test_a_replicas_fault_blames_the_file_or_the_machine(service, fault, status):
    """The deployments' own methods, with a direct call where Serve would put a handle."""
    from dualvad_ray.distributed.serve import Gateway, Model

    with ThreadPoolExecutor(1) as threads:
        replica = SimpleNamespace(service=SimpleNamespace(clip=Mock(side_effect=fault)), threads=threads)
        gateway = SimpleNamespace(model=Mock(**{"call.remote": partial(Model.call, replica)}))
        app = create_api(partial(Gateway._call, gateway), service.scorer.settings, {}, None)
        response = TestClient(app, **LOCAL).post("/v1/clip", files={"frames": picture()})
    assert (response.status_code, "odd" in response.json()["detail"]) == (status, True)


async def upload(app, chunks):
    """Send a body that never ends, as a server would pass it on. Return the status and the bytes read."""
    read, sent = [], []

    async def receive():
        if (chunk := next(chunks, None)) is None:
            await asyncio.Event().wait()
        read.append(chunk)
        return {"type": "http.request", "body": chunk, "more_body": True}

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


def test_a_full_queue_refuses_at_once_and_stalled_uploads_time_out(api):
    async def three(app):
        return await asyncio.gather(*(upload(app, iter([OPENING])) for _ in range(3)))

    assert sorted(asyncio.run(three(api()))) == [(408, len(OPENING))] * 2 + [(503, 0)]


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
