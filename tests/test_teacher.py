"""The remote teacher, against a server on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import flags, write

from dualvad_ray.distributed.ledger import Ledger
from dualvad_ray.errors import SettingsError, StoppedError
from dualvad_ray.io.storage import Location
from dualvad_ray.io.video import Video
from dualvad_ray.probing.stage import Signals
from dualvad_ray.qa.remote_teacher import RemoteTeacher, read_reply
from dualvad_ray.qa.samples import Sample

KEY = "key-that-must-not-leak"
PAIR = {"type": "true_false", "question": "It is dark.", "options": ["True", "False"], "answer": "False"}
GOOD = json.dumps({"pairs": [PAIR]})


def says(content, finish="stop"):
    return 200, {"choices": [{"finish_reason": finish, "message": {"role": "assistant", "content": content}}]}


BLOCK = 200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT", "index": 0}]}
A_MINUTE = 429, [{"error": {"code": 429, "details": [{"quotaId": "GenerateRequestsPerMinutePerProject"}]}}]
A_DAY = 429, [{"error": {"code": 429, "details": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}}]


@pytest.fixture
def endpoint(monkeypatch):
    """It gives the replies in `script`, and then good ones."""
    state = SimpleNamespace(script=[], requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.requests.append(
                SimpleNamespace(body=body, key=self.headers["Authorization"], at=time.monotonic())
            )
            status, reply = state.script.pop(0) if state.script else says(GOOD)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("DUALVAD_TEACHER_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        state.settings = {
            "teacher__base_url": f"http://127.0.0.1:{server.server_port}/v1",
            "teacher__model": "mock",
        }
        yield state
        server.shutdown()


@pytest.fixture
def ask(endpoint, configure, footage):
    def lesson(*script, signals=Signals()):
        endpoint.script += script
        teacher = RemoteTeacher(
            configure(**endpoint.settings, teacher__backoff_seconds=0.01, teacher__retries=3), signals
        )
        sample = Sample("video", (1, 9), True, False, None, "Frame 2 is abnormal.")
        return teacher(Video(Location.of(footage / "day 1/gate.mp4")), sample, ["true_false"], "seed")

    return lesson


@pytest.mark.parametrize(
    ("script", "pairs", "rejects", "blocked"),
    [
        ([says(GOOD)], [PAIR], [], False),
        ([says(f"Here:\n```json\n{GOOD}\n```")], [PAIR], [], False),
        ([A_MINUTE, (503, b"<html>"), (200, b"<html>"), says(GOOD)], [PAIR], [], False),
        ([(200, {"error": "overloaded"}), says(GOOD)], [PAIR], [], False),
        ([says(GOOD[:40], "length")], [], ["reply cut off"], False),
        ([says(None)], [], ["reply not in JSON form"], False),
        (
            [says(GOOD.replace('"answer": "False"', '"answer": "Maybe"'))],
            [],
            ["invalid question or answer"],
            False,
        ),
        ([says('{"pairs": []}')], [], ["type left out"], False),
        ([BLOCK], [], [], True),
    ],
)
def test_each_kind_of_reply(ask, endpoint, script, pairs, rejects, blocked):
    lesson = ask(*script)
    assert (lesson.pairs, lesson.rejects, lesson.blocked) == (pairs, rejects, blocked)
    assert len(endpoint.requests) == len(script)


def test_the_request_has_pictures_the_context_and_only_our_key(ask, endpoint, monkeypatch):
    ask()
    monkeypatch.delenv("DUALVAD_TEACHER_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", "for another service")
    ask()
    *pictures, text = endpoint.requests[0].body["messages"][0]["content"]
    assert [picture["image_url"]["url"][:15] for picture in pictures] == ["data:image/jpeg"] * 2
    assert "Frame 2 is abnormal." in text["text"]
    assert [request.key for request in endpoint.requests] == [f"Bearer {KEY}", "Bearer none"]


@pytest.mark.parametrize(
    ("script", "error", "message"),
    [
        ([A_DAY], StoppedError, "daily quota"),
        ([(500, {"error": KEY})] * 4, StoppedError, "keeps failing"),
        ([(401, {"error": {"message": f"Bad key {KEY}"}})], SettingsError, "DUALVAD_TEACHER_KEY"),
    ],
)
def test_what_stops_the_job_never_shows_the_key(ask, endpoint, script, error, message):
    with pytest.raises(error, match=message) as stopped:
        ask(*script)
    assert KEY not in str(stopped.value)
    assert len(endpoint.requests) == len(script)


def test_retries_count_towards_the_cap_and_slots_are_spaced(ask, endpoint):
    ledger = Ledger()
    with pytest.raises(StoppedError, match="max_requests"):
        ask(A_MINUTE, A_MINUTE, signals=Signals(book_request=lambda: ledger.book_request(0, 2)))
    assert len(endpoint.requests) == 2
    assert [ledger.book_request(100, 9) for _ in range(3)] == pytest.approx([0, 100, 200], abs=5)


anything = st.recursive(
    st.sampled_from([None, 1, 0.44, float("nan"), "x", "true_false", "abnormality_score", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["pairs", *PAIR, "choices"]), inner)
    ),
)


@given(anything)
def test_any_reply_accounts_for_every_type(value):
    for reply in (value, says(json.dumps(value))[1], says(json.dumps([PAIR | {"question": value}]))[1]):
        lesson = read_reply(reply, ["true_false", "abnormality_score"], "seed")
        assert len(lesson.pairs) + len(lesson.rejects) == 2


def test_a_job_stops_on_the_quota_resumes_and_pays_for_nothing_twice(endpoint, cli, footage, tmp_path, tiny):
    from dualvad_ray.distributed.runtime import connect

    labels, out = write(tmp_path / "a.csv", "video,start,end,class\ngate,0,69,Fire\n"), tmp_path / "set"
    pool = {"pools__teacher__min_size": 2, "teacher__requests_per_minute": 60, "qa__types": "true_false"}
    command = ["build-qa", footage / "day 1", f"--out={out}", f"--annotations={labels}"]
    command += flags(model__name=tiny(), **endpoint.settings, **pool)
    endpoint.script += [says(GOOD), BLOCK, A_DAY, A_DAY]
    with connect():
        stopped = cli(*command)
        assert (stopped.code, "daily quota" in stopped.err) == (3, True)
        sent = [request.at for request in endpoint.requests]
        assert sent[-1] - sent[0] > 0.5 * (len(sent) - 1)  # Two workers keep to one limit.
        endpoint.script.clear()
        results = [cli(*command), cli(*command)]
    assert [result.code for result in results] == [0, 0]
    assert len(endpoint.requests) - len(sent) == 2  # of four samples
    summary = json.loads((out / "qa.json").read_text())["summary"]
    assert (summary["safety_blocks"], summary["types"]["true_false"], summary["teacher"]) == (
        {"Fire": 1},
        3,
        "mock",
    )
    assert not any(KEY.encode() in file.read_bytes() for file in out.rglob("*") if file.is_file())
