"""The remote teacher, against a server on loopback."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from teacher_replies import A_DAY, A_MINUTE, BLOCK, GOOD, KEY, PAIR, says

from dualvad_ray.distributed.agreements import RequestSchedule
from dualvad_ray.errors import SettingsError, StoppedError
from dualvad_ray.io.storage import Location
from dualvad_ray.io.video import Video
from dualvad_ray.pipeline.stage import Signals
from dualvad_ray.qa.remote_teacher import RemoteTeacher, read_reply
from dualvad_ray.qa.samples import Sample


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
    with pytest.raises(StoppedError, match="max_requests"):
        ask(A_MINUTE, A_MINUTE, signals=Signals(book_request=RequestSchedule(per_minute=1e9, most=2).book))
    assert len(endpoint.requests) == 2
    schedule = RequestSchedule(per_minute=0.6, most=9)
    assert [schedule.book() for _ in range(3)] == pytest.approx([0, 100, 200], abs=5)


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
