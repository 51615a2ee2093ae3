"""The remote teacher, against a server on loopback."""

import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write
from teacher_replies import (
    A_DAY,
    A_MINUTE,
    BLOCK,
    FLAGGED,
    GOOD,
    INVALID,
    KEY,
    NO_CHOICES,
    NO_MAX_TOKENS,
    PAIR,
    says,
)

from dualvad_ray import load_settings
from dualvad_ray.config.stored import stored_settings
from dualvad_ray.distributed.agreements import RequestSchedule
from dualvad_ray.errors import SettingsError, StoppedError
from dualvad_ray.pipeline.stage import Signals
from dualvad_ray.qa.remote_teacher import WANTED, RemoteTeacher, read_reply, reply_schema
from dualvad_ray.qa.samples import Sample
from dualvad_ray.storage import Location
from dualvad_ray.video.decoding import Video


@pytest.fixture
def ask(endpoint, configure, footage):
    def lesson(*script, signals=Signals(), times=1, **overrides):
        endpoint.script += script
        teacher = RemoteTeacher(
            configure(**endpoint.settings, teacher__backoff_seconds=0.01, teacher__retries=3, **overrides),
            signals,
        )
        sample = Sample("video", (1, 9), True, False, None, "Frame 2 is abnormal.")
        video = Video(Location.of(footage / "day 1/gate.mp4"))
        return [teacher(video, sample, ["true_false"], "seed") for _ in range(times)][-1]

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
        (
            [says(json.dumps({"pairs": {"true_false": {"question": "It is dark.", "answer": "False"}}}))],
            [PAIR],
            [],
            False,
        ),
        # After trouble with a sample, the control request shows that the endpoint works.
        ([FLAGGED, says(GOOD)], [], [], True),
        ([NO_CHOICES, says(GOOD)], [], ["not answered: a reply with no choices"], False),
        ([(413, b"too large"), says(GOOD)], [], ["not answered: HTTP 413"], False),
        ([INVALID, INVALID, says(GOOD)], [], ["not answered: HTTP 400"], False),
        ([*[(500, b"")] * 4, says(GOOD), (500, b"")], [], ["not answered: HTTP 500"], False),
        ([*[(500, b"")] * 4, says(GOOD), says(GOOD)], [PAIR], [], False),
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
        ([(500, {"error": KEY})] * 5, StoppedError, "keeps failing"),
        ([A_MINUTE] * 4, StoppedError, "keeps failing"),
        ([FLAGGED] * 2, SettingsError, "refuses every request .invalid_prompt"),
        ([NO_CHOICES] * 2, SettingsError, "refuses every request .a reply with no choices"),
        ([INVALID] * 4, SettingsError, "refuses every request .HTTP 400.*teacher.fields"),
        ([(401, {"error": {"message": f"Bad key {KEY}"}})], SettingsError, "DUALVAD_TEACHER_KEY"),
    ],
)
def test_what_stops_the_job_never_shows_the_key(ask, endpoint, script, error, message):
    with pytest.raises(error, match=message) as stopped:
        ask(*script)
    assert KEY not in str(stopped.value)
    assert len(endpoint.requests) == len(script)


def test_the_form_that_an_endpoint_takes_is_learned_once(ask, endpoint):
    assert ask(NO_MAX_TOKENS, INVALID, times=2).pairs == [PAIR]
    assert [sorted(request.body.keys() - {"model", "messages"}) for request in endpoint.requests] == [
        ["max_tokens", "response_format"],
        ["max_completion_tokens", "response_format"],
        ["max_completion_tokens"],
        ["max_completion_tokens"],
    ]


def test_one_bad_sample_does_not_cost_the_others_their_schema(ask, endpoint):
    ask(says(GOOD), INVALID, times=3)
    assert ["response_format" in request.body for request in endpoint.requests] == [True] * 4
    control = endpoint.requests[2].body["messages"][0]["content"]
    assert (len(control), "Frame 2" in control[-1]["text"]) == (2, False)


def test_other_fields_reach_the_endpoint_as_json(ask, endpoint, tmp_path):
    file = write(
        tmp_path / "t.yaml", "teacher:\n  fields:\n    extra_body: {google: {budget: 0}}\n    seed: 7\n"
    )
    pairs = ["reasoning_effort=low", "logprobs=false", "response_format=null", "max_completion_tokens=9"]
    settings = load_settings("cpu", file, overrides=[f"teacher.fields.{pair}" for pair in pairs])
    assert stored_settings(settings.model_dump(mode="json"), "") == settings
    ask(teacher__fields=settings.teacher.fields)
    assert endpoint.requests[0].body | {"messages": None} == {
        "model": "mock",
        "messages": None,
        "extra_body": {"google": {"budget": 0}},
        "seed": 7,
        "reasoning_effort": "low",
        "logprobs": False,
        "max_completion_tokens": 9,
    }
    for wrong in (
        ["teacher.fields=low"],
        ["teacher.fields.stream=true"],
        ["teacher.fields.a=1", "teacher.fields.a.b=1"],
    ):
        with pytest.raises(SettingsError, match=r"teacher\.fields: .*field"):
            load_settings("cpu", overrides=wrong)


def test_a_reply_that_follows_the_schema_gives_every_pair():
    def example(schema):
        if schema["type"] == "object":  # OpenAI's strict mode takes no optional or further properties.
            assert (schema["required"], schema["additionalProperties"]) == (list(schema["properties"]), False)
            return {name: example(part) for name, part in schema["properties"].items()}
        return ["one", "two"] if schema["type"] == "array" else schema.get("enum", ["one"])[0]

    jsonschema.validate(reply := example(schema := reply_schema(list(WANTED))), schema)
    lesson = read_reply(says(json.dumps(reply))[1]["choices"][0], list(WANTED), "seed")
    assert [pair["type"] for pair in lesson.pairs] == list(WANTED)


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
    for reply in (value, {"pairs": {"true_false": value}}, [PAIR | {"question": value}]):
        for choice in (reply, says(json.dumps(reply))[1]["choices"][0]):
            lesson = read_reply(choice, ["true_false", "abnormality_score"], "seed")
            assert len(lesson.pairs) + len(lesson.rejects) == 2
