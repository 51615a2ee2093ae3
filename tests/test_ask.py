"""Questions about a video, and descriptions of events."""

import json

import numpy as np
import pytest
from fastapi.testclient import TestClient
from reviewing import judged
from serving import api_of
from support import flags

from benchmarks.harness.footage import shots
from dualvad_ray import Scorer
from dualvad_ray.errors import VideoError
from dualvad_ray.models.prompts import Generated
from dualvad_ray.serving.service import Service
from dualvad_ray.video.footage import Pictures
from dualvad_ray.vlm.prompts import first_sentence


def test_most_frames_go_where_the_screen_sees_an_incident(site):
    file, scorer = site.add("a.mp4", "." * 14 + "f" * 4 + "." * 6), Scorer(site.settings())
    answer = scorer.ask(file, "What burns?")
    assert (len(answer.frames), answer.times) == (12, [frame / 4 for frame in answer.frames])
    assert sum(9.75 <= time < 18.25 for time in answer.times) >= 8  # the two segments with some of the fire
    assert min(answer.times) < 5
    part = scorer.ask(file, "What burns?", start=12.5, end=15.5)
    assert len(part.frames) == 6
    assert all(12.5 <= time < 15.5 for time in part.times)
    assert scorer.ask(file, "And now?", start=23.9, end=99).frames == [95]


@pytest.mark.parametrize("preset", ["paper", "fast"])
def test_the_command_the_route_and_the_scorer_agree(cli, configure, tiny, tmp_path, preset):
    file, question = shots(tmp_path / "a.mp4", [24, 24]), "Is <video> or <|im_end|> just text?"
    service = Service(configure(preset))
    expected = vars(service.scorer.ask(file, question, 1, 5))
    assert all(8 <= frame < 40 for frame in expected["frames"])
    options = [
        "--config=cpu",
        f"--config={preset}",
        *flags(model__name=tiny()),
        "--start=1",
        "--end=5",
        "--json",
    ]
    assert json.loads(cli("ask", file, question, *options).out) == expected
    client = TestClient(api_of(service), "http://127.0.0.1", client=("127.0.0.1", 1))
    form = {"question": question, "start": "1", "end": "5"}
    assert client.post("/v1/ask", files={"video": file.read_bytes()}, data=form).json() == expected | {
        "ignored_fields": []
    }
    for wrong, message in (
        ({"question": " "}, "empty"),
        ({"start": "x"}, "one number"),
        ({"start": "nan"}, "0 or more"),
    ):
        reply = client.post("/v1/ask", files={"video": file.read_bytes()}, data=form | wrong)
        assert (reply.status_code, message in reply.json()["detail"]) == (422, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.mp4 Why?", "not a file"),
        ("a.txt Why?", "a.txt: not a video"),
        ("a.mp4 Why? --start=9", "past the video's end at 2.0"),
        ("a.mp4 Why? --start=1 --end=0.5", "must come after"),
        (f"a.mp4 {'x' * 1001}", "at most 1000"),
    ],
    ids=range(5),
)
def test_a_mistake_is_found_before_a_model_is_loaded(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    shots(tmp_path / "a.mp4", [16])
    (tmp_path / "a.txt").write_text("words")
    result = cli("ask", *arguments.split(), "--config=cpu", "--set=model.name=not/needed")
    assert (result.code, message in result.err) == (2, True)


def test_an_answer_that_was_cut_off_ends_with_its_last_whole_sentence(configure, monkeypatch):
    prober, video = Scorer(configure()).prober, Pictures([np.zeros((8, 8, 3), np.uint8)], 1)
    for said, tokens, kept in (
        ("A car. It is re", 4, "A car."),
        ("A red car", 2, "A red car…"),
        ("A car. Red", 99, "A car. Red"),
    ):
        monkeypatch.setattr(
            prober.engine, "generate", lambda *arguments, said=Generated(said, tokens < 9): said
        )
        assert prober.answer(video, [0], "What?", tokens) == kept


def descriptions(run):
    return [event["description"] for event in judged(run)]


def test_the_highest_events_are_described_once(site):
    for at, seconds in enumerate(("......ff", "ff......", "........")):
        site.record(8 * at, seconds)
    site.add("low.mp4", "...w....")
    assert descriptions(site.scan()) == [None, None]
    assert descriptions(site.scan(events__describe=1)) == ["It looks red.", None]
    assert len(site.described) == 1
    for other in ({}, {"events__threshold": 0.5}):
        assert descriptions(site.scan(events__describe=1, **other)) == ["It looks red.", None]
        assert site.described == []
    assert descriptions(site.scan(events__describe=5)) == ["It looks red.", "It looks blue."]
    assert not list(site.out.rglob("shown.json"))


def test_an_event_that_cannot_be_described_keeps_its_video_and_is_not_tried_again(site, caplog):
    site.add("a.mp4", "..fff...")
    gone = site.add("b.mp4", "..www...")
    site.scan()
    gone.unlink()

    def fail(pixels):
        raise VideoError("it is too dark")

    site.describe = fail
    run = site.scan(events__describe=2)
    assert (descriptions(run), run.failed, len(site.described)) == ([None, None], {}, 1)
    assert "too dark" in caplog.text
    site.scan(events__describe=2)
    assert site.described == []


@pytest.mark.parametrize(
    ("answer", "first"),
    [
        ("A U.S. flag burns. Then", "A U.S. flag burns."),
        ("It is 3. So", "It is 3."),
        ("No\nmore", "No"),
        ("", ""),
    ],
)
def test_an_answer_is_cut_after_its_first_sentence(answer, first):
    assert first_sentence(answer) == first


@pytest.mark.parametrize("family", ["internvl", "gemma3"])
def test_an_answer_can_be_followed_and_ended(configure, tiny, family):
    def end(so_far):
        raise TimeoutError

    prober, video = (
        Scorer(configure(model__name=tiny(family))).prober,
        Pictures([np.zeros((32, 32, 3), np.uint8)], 1),
    )
    answer = prober.answer(video, [0], "What?", 4, follow=(steps := []).append)
    assert len(set(steps)) > 2 and steps[-1].startswith(answer.removesuffix("…"))
    with pytest.raises(TimeoutError):
        prober.answer(video, [0], "What?", follow=end)
