"""A model behind an endpoint: the probe's questions, and its judgement of a scan's events."""

import base64
import io
import itertools
import json
import math
import threading
from types import SimpleNamespace

import jsonschema
import numpy as np
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scanning import found
from serving import api_of, served
from support import flags, lit, write
from teacher_replies import BLOCK, KEY, NO_MAX_TOKENS, judges, says, with_logprobs
from watching import Guard

from benchmarks.harness.processes import wait_for
from dualvad_ray import Run, Scorer, evaluate, load_settings, probe_dataset, score_qa, train, write_report
from dualvad_ray.errors import SettingsError, StoppedError, VideoError
from dualvad_ray.runs.settings_check import settings_for
from dualvad_ray.scoring.judge import Judge
from dualvad_ray.scoring.judgements import Judgement, judged
from dualvad_ray.serving.service import Service
from dualvad_ray.store.manifest import warn_once
from dualvad_ray.video.footage import Pictures
from dualvad_ray.vlm.logprobs import Position, answer_logprobs
from dualvad_ray.vlm.request_limit import DailyLimit

GREY = [np.full((40, 60, 3), 99, np.uint8)] * 2
DOWN = 503, {"error": "loading"}


def pictures_in(body):
    parts = [part["image_url"]["url"] for part in body["messages"][-1]["content"][:-1]]
    return [np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))) for url in parts]


def by_threshold(body):
    """Say YES with a chance of one less the threshold, in two spellings."""
    no = float(body["messages"][-1]["content"][-1]["text"].split()[-1].rstrip("?")) * 0.9
    return with_logprobs({" Y": 0.3 * (1 - no), "Yes": 0.5 * (1 - no), "NO": 0.8 * no, "The": 0.2 - 1e-9})


def test_probe_reads_the_logprobs_and_keeps_each_clips_questions_together(archive, endpoint, no_ray, caplog):
    archive.add("a.mp4", "159")
    endpoint.reply = by_threshold
    settings = archive.settings(
        **endpoint.as_model, clips__window=3, model__fields={"seed": "7", "user": KEY}
    )
    warn_once.cache_clear()
    for _ in range(2):
        run = probe_dataset(archive.videos, archive.out, settings)
    assert run.timeline["raw"].to_pylist() == pytest.approx([1 - 0.9 * 0.55] * 3, abs=1e-6)
    bodies = [request.body for request in endpoint.requests]
    prefixes = [json.dumps([body["messages"][0], body["messages"][1]["content"][:-1]]) for body in bodies]
    assert [len(list(same)) for _, same in itertools.groupby(prefixes)] == [10] * 3
    expected = {"model": "served", "logprobs": True, "top_logprobs": 20, "max_tokens": 1, "seed": 7}
    assert expected.items() <= bodies[0].items() and endpoint.requests[0].key == f"Bearer {KEY}"
    assert caplog.text.count("leave this machine") == 1
    assert not any(KEY.encode() in file.read_bytes() for file in archive.out.rglob("*") if file.is_file())
    with pytest.raises(SettingsError, match=r"model\.name was 'served'"):
        probe_dataset(archive.videos, archive.out, settings.replace("model", name="other"))


@pytest.mark.parametrize(
    ("script", "error", "words"),
    [
        ([says("Yes")], SettingsError, "gives no log-probabilities"),
        ([(400, {"error": "logprobs is unsupported"}), says("Yes")], SettingsError, "no log-probabilities"),
        ([with_logprobs("<think>")], VideoError, "begins its answer with '<think>'.*enable_thinking"),
        ([BLOCK], VideoError, "safety filter"),
        ([(404, {"error": f"no model for {KEY}"})], SettingsError, r"\[key\].*model\.base_url, model\.name"),
        ([DOWN, DOWN], StoppedError, "endpoint keeps failing"),
    ],
)
def test_probe_says_why_it_cannot_work(configure, endpoint, script, error, words):
    endpoint.script += script
    with pytest.raises(error, match=words):
        Scorer(configure(**endpoint.as_model)).score_clip(GREY)


def test_a_job_stops_at_its_limit_and_resumes(archive, endpoint, no_ray):
    archive.add("a.mp4", "1234")
    endpoint.reply, settings = by_threshold, archive.settings(**endpoint.as_model, model__max_requests=20)
    with pytest.raises(StoppedError, match=r"20 requests.*model\.max_requests"):
        probe_dataset(archive.videos, archive.out, settings)
    assert len(probe_dataset(archive.videos, archive.out, settings).clips) == 4
    assert len(endpoint.requests) == 40


def test_a_key_goes_only_to_the_address_that_it_was_given_for(archive, endpoint, no_ray, cli, monkeypatch):
    endpoint.reply, sent = by_threshold, []
    for number, (key, names_it) in enumerate([("a", True), ("a", False), ("b", False), ("b", True)]):
        monkeypatch.setenv("DUALVAD_MODEL_KEY", key)
        archive.add(f"{number}.mp4", str(number))
        assert (
            cli("probe", archive.videos, "--out", archive.out, *flags(**endpoint.as_model) * names_it).code
            == 0
        )
        sent.append(endpoint.requests[-1].key.removeprefix("Bearer "))
    assert sent == ["a", "a", "none", "b"]


def test_clips_that_are_under_way_together_all_learn_the_endpoints_form(archive, endpoint, no_ray):
    archive.add("a.mp4", "1234")
    together = threading.Barrier(4, timeout=30)
    endpoint.reply = lambda body: (
        (together.wait(), NO_MAX_TOKENS)[1] if "max_tokens" in body else by_threshold(body)
    )
    settings = archive.settings(**endpoint.as_model, model__batch_clips=4, job__unit_clips=4)
    assert not probe_dataset(archive.videos, archive.out, settings).failed


def test_the_limit_holds_for_any_day(monkeypatch):
    limit, hours = DailyLimit(2), iter([0, 10, 23, 25, 26, 35])
    monkeypatch.setattr(
        "dualvad_ray.vlm.request_limit.time", SimpleNamespace(monotonic=lambda: 3600 * next(hours))
    )
    assert [limit.book() is not None for _ in range(6)] == [True, True, False, True, False, True]


def test_ask_gets_past_reasoning_and_a_refused_temperature(configure, endpoint):
    refusal = 400, {"error": "Unsupported value: 'temperature'"}
    endpoint.script += [
        refusal,
        says("<think>Hm", "length"),
        says("<think>Hm.</think> A bar. It mo", "length"),
    ]
    assert (
        Scorer(configure(**endpoint.as_model)).prober.answer(Pictures(GREY, 1), [0, 1], "What?") == "A bar."
    )
    assert ["temperature" in request.body for request in endpoint.requests] == [True, False, False]


def test_what_needs_local_weights_is_refused(configure, endpoint, qa, tmp_path):
    for call in (lambda s: train(qa, tmp_path, s), lambda s: score_qa(qa, "train", s)):
        with pytest.raises(SettingsError, match="own weights"):
            call(configure(**endpoint.as_model))
    for other in ({"model__adapter": "a"}, {"allocation__predict": True}):
        with pytest.raises(SettingsError, match="endpoint"):
            configure(**endpoint.as_model | other)
    with pytest.raises(SettingsError) as refused:
        load_settings(overrides={"model.base_url": "https://me:secret@host/v1"})
    assert "secret" not in str(refused.value)
    with pytest.raises(SettingsError, match="Port"):
        load_settings(overrides={"model.base_url": "http://host:PORT/v1"})


@given(
    st.dictionaries(st.sampled_from(["Y", " Yes", "YES", "N", "No", "Not", "", "You"]), st.floats(1e-6, 0.12))
)
def test_only_tokens_that_begin_an_answer_count_for_it(listed):
    logprobs = answer_logprobs(Position("", list(listed.items())), ("YES", "Yes", "No"))
    yes, no = (sum(listed.get(token, 0) for token in side) for side in (("Y", " Yes", "YES"), ("N", "No")))
    assert (logprobs is None) == (not yes + no)
    if logprobs:
        least = min(listed.values())
        assert yes - 1e-9 <= math.exp(logprobs[0]) + math.exp(logprobs[1]) <= yes + least + 1e-9
        assert math.exp(logprobs[2]) == pytest.approx(no) if no else math.exp(logprobs[2]) < least


# A scan's events


def by_colour(body):
    """Dismiss water, and call a fire a fight."""
    red, _, blue = np.median(pictures_in(body)[1], axis=(0, 1))
    return judges(0.9, "a fight") if red > blue else judges(0.2, "none", "It is a <b>puddle</b>.")


def judgements(run):
    return [(event["label"], event["judgement"]) for event in run.events.to_pylist()]


@pytest.fixture
def two_events(site, endpoint):
    site.add("a.mp4", "....fff......www....")
    endpoint.reply = by_colour
    return site


def test_each_event_is_seen_once_and_a_dismissed_one_stays_visible(
    two_events, endpoint, scan, page, tmp_path
):
    site, listed = two_events, ["--look-for=flames", "--look-for=a flood", "--look-for=a fight"]
    assert scan(*listed).code == 0 and not endpoint.requests
    before = Run(site.out).events
    printed = scan(*flags(**endpoint.as_model))
    assert scan().code == 0 and len(endpoint.requests) == 2
    run = Run(site.out)
    assert judgements(run) == [("a fight", "renamed"), ("a flood", "dismissed")]
    assert run.events["judgement_score"].to_pylist() == pytest.approx([0.9, 0.2])
    kept = ["id", "start", "end", "peak_score"]
    assert run.events.select(kept) == before.select(kept) and "dismissed" in printed.out
    assert run.events["reason"][0].as_py().startswith("The scan first labelled it “flames”.")
    page.goto(f"file://{write_report(run)}")
    assert page.locator(".badge.dismissed").is_visible() and "<b>puddle</b>" in page.inner_text("body")
    truth = write(tmp_path / "truth.csv", "video,start_seconds,end_seconds\na.mp4,4,7")
    assert evaluate(run, truth)["false_alarms"] == []

    scan("--set=model.base_url=null", *flags(model__name=site.settings().model.name))
    assert Run(site.out).events == before and len(evaluate(site.out, truth)["false_alarms"]) == 1
    scan(*flags(**endpoint.as_model))
    assert Run(site.out).events == run.events and len(endpoint.requests) == 2
    scan("--set=model.name=larger")
    assert len(endpoint.requests) == 4
    local = settings_for(run.folder, load_settings("cpu", overrides={"model.base_url": None}))
    assert local.model.name == load_settings("cpu").model.name


def test_the_request_shows_the_region_and_a_scorer_judges_like_a_job(two_events, endpoint):
    settings = two_events.settings(**endpoint.as_model)
    run, result = two_events.scan(**endpoint.as_model), Scorer(settings).score(two_events.videos / "a.mp4")
    assert judgements(result) == judgements(run) and not two_events.asked
    event = {"start": 0, "peak_time": 1, "end": 2, "region": [0.5, 0, 1, 1]}
    halves = np.zeros((90, 160, 3), np.uint8)
    halves[:, 80:] = 200
    request = Judge(settings).request(Pictures([halves] * 12, 0.25), event)
    shown = pictures_in({"messages": request.messages})
    assert [picture.shape[1] > picture.shape[0] for picture in shown] == [True] * 3 + [False] * 4
    assert shown[-1].min() > 190 and shown[0][45, 80, 2] < 150 < shown[0][45, 80, 0]
    jsonschema.validate({"answer": "No", "incident": "none", "reason": "Calm."}, request.schema)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ([judges(0.7)], (True, "fire", pytest.approx(0.7), "Flames fill the yard.")),
        (
            [says('```json\n{"answer": "no", "incident": "none", "reason": "A\nfox."}```')],
            (False, None, None, "A fox."),
        ),
        (
            [(400, "top_logprobs"), says('{"answer": "Yes", "incident": "FLOOD", "rea')],
            (True, "flood", None, None),
        ),
        (
            [(400, "response_format"), with_logprobs({"No": 0.6, "Yes": 0.2}, ", a fox.")],
            (False, None, 0.25, "a fox."),
        ),
        (
            [
                with_logprobs(
                    '<think>"answer": "', "No", '</think>{"answer": "', {"Yes": 0.6, "No": 0.4}, '"}'
                )
            ],
            (True, None, pytest.approx(0.6), None),
        ),
        ([says('{"answer": "Yes", "incident": "aliens"}')], (True, None, None, None)),
        ([with_logprobs({"NO": 0.9, "Yes": 0.1})], (False, None, 0.1, None)),
        ([says("No frames came through.")], (None,) * 4),
        ([says(None)], (None,) * 4),
        ([BLOCK], (None,) * 4),
    ],
)
def test_replies(site, endpoint, script, expected):
    endpoint.script += script
    judge, event = (
        Judge(site.settings(**endpoint.as_model)),
        {"start": 0, "peak_time": 0, "end": 1, "region": None},
    )
    assert judge.ask(judge.request(Pictures(GREY, 1), event), Judgement(0, 1, ""))[3:] == pytest.approx(
        expected
    )


def test_a_kind_confirms_its_family(configure):
    event = {"kind": "alarm", "label": "violence", "description": None, "reason": ""}
    rows = [
        judged(event, Judgement(0, 1, "", True, kind), configure("scan")) for kind in ("fight", "fall", None)
    ]
    expected = [("fight", "confirmed"), ("fall", "renamed"), ("violence", "confirmed")]
    assert [(row["label"], row["judgement"]) for row in rows] == expected


def test_a_dismissal_does_not_cover_what_the_model_has_not_seen():
    seen = Judgement(10, 4, "key", False)
    assert seen.is_about(10.5, 6, "key")
    assert not (seen.is_about(13, 4, "key") or seen.is_about(10, 30, "key") or seen.is_about(10, 4, "other"))


@pytest.mark.parametrize(
    "trouble",
    [
        {"reply": lambda body: DOWN},
        {"reply": lambda body: (401, {})},
        {"limit": 0},
        {"reply": lambda body: (400, "one image at most") if len(pictures_in(body)) > 1 else says("No")},
    ],
)
def test_events_stand_while_the_endpoint_fails_and_are_judged_later(two_events, endpoint, caplog, trouble):
    endpoint.reply = trouble.get("reply")
    run = two_events.scan(**endpoint.as_model, model__max_requests=trouble.get("limit", 9))
    assert judgements(run) == [("fire", None), ("flood", None)] and "not judged 2 events" in caplog.text
    endpoint.reply = by_colour
    assert [judgement for _, judgement in judgements(two_events.scan(**endpoint.as_model))] == [
        "renamed",
        "dismissed",
    ]


def test_a_refused_event_stands_and_is_sent_again_only_on_request(site, endpoint, scan):
    site.add("a.mp4", "....fff....")
    endpoint.script, endpoint.reply = [BLOCK], lambda body: judges(0.9, "flames")
    scan("--look-for=flames")
    for _ in range(2):
        scan(*flags(**endpoint.as_model))
    assert judgements(Run(site.out)) == [("flames", None)] and len(endpoint.requests) == 1
    scan("--retry-failed")
    assert judgements(Run(site.out)) == [("flames", "confirmed")]


def test_watch_alerts_while_the_endpoint_hangs_or_fails_and_judges_afterwards(site, endpoint, monkeypatch):
    for name in ("LOOK_SECONDS", "RETRY_SECONDS"):
        monkeypatch.setattr(f"dualvad_ray.watching.judging.{name}", 0)
    guard, released = Guard(site), threading.Event()
    endpoint.reply = lambda body: released.wait(60) and DOWN
    with guard.job(**endpoint.as_model, events__describe=5):
        site.record(0, "....fff....")
        wait_for(lambda: guard.settle() and endpoint.requests, 30)
        site.record(0, "....www....", camera="yard")
        wait_for(lambda: len(found(guard.settle())) == 2, 30)
        assert guard.labels == ["fire", "flood"] and len(endpoint.requests) == 1
        endpoint.script.append(DOWN)
        endpoint.reply = by_colour
        released.set()
        wait_for(lambda: guard.settle().events["judgement"].null_count == 0, 30)
    assert judgements(Run(site.out)) == [("a fight", "renamed"), ("flood", "dismissed")]
    assert guard.labels == ["fire", "flood"]


def test_watch_judges_what_waits_in_the_older_part_of_a_run(site, endpoint, monkeypatch):
    monkeypatch.setattr("dualvad_ray.watching.judging.LOOK_SECONDS", 0)
    monkeypatch.setattr("dualvad_ray.store.writer.SHARD_STEPS", 8)
    site.record(0, "....fff....")
    site.scan()
    guard, endpoint.reply = Guard(site), by_colour
    with guard.job(**endpoint.as_model) as watcher:
        watcher.run.writer.evict_large_shards()
        assert not watcher.catalog.last_commit().events
        wait_for(lambda: guard.settle().events["judgement"].null_count == 0, 30)
    assert len(endpoint.requests) == 1


def test_a_server_hides_its_endpoint_and_says_to_try_again(configure, endpoint, tmp_path):
    endpoint.reply, video = lambda body: (401, {"error": "inner words"}), lit(tmp_path / "a.mp4", "1")
    with served(api_of(Service(configure(**endpoint.as_model, model__fields={"user": KEY})))) as url:
        reply = requests.post(f"{url}/v1/score", files={"video": video.read_bytes()}, timeout=30)
        info = requests.get(f"{url}/v1/model", timeout=30)
    assert (reply.status_code, info.status_code) == (503, 200) and "inner" not in reply.text
    assert KEY not in info.text and "127.0.0.1" not in info.text
