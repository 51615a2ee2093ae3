"""The screen's maths, its list, and its real model classes."""

import io
import json

import numpy as np
import pytest
import torch
import transformers
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from serving import api_of
from support import SAVED_AS, flags, write

from benchmarks.harness.colours import film
from dualvad_ray import Run, Scorer, load_settings
from dualvad_ray.errors import ModelError, SettingsError
from dualvad_ray.models.encoder import ImageTower, TextTower
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.models.video_encoder import VideoTextTower, VideoTower
from dualvad_ray.qa.records import read_qa
from dualvad_ray.scan.baseline import RunningMean
from dualvad_ray.scan.encoder_scale import SIGLIP_MARGINS, margins_of_nothing
from dualvad_ray.scan.encoders import Encoders
from dualvad_ray.scan.matching import Matcher, image_encoder
from dualvad_ray.scan.verify import Candidate, IncidentQuestions
from dualvad_ray.serving.service import Service
from dualvad_ray.timeline.events import alarms, scan_alarms
from dualvad_ray.video.footage import Pictures
from dualvad_ray.vlm.prober import ClipProber

SHORT_LIST = {"screen__incidents": ["fire", "a flood", "a fight", "a fall"], "screen__calm": ["a street"]}


@given(st.lists(st.floats(-9, 9), min_size=2, max_size=40), st.data())
def test_a_running_mean_rests_on_earlier_values_alone_wherever_they_are_cut(values, data):
    mean, column = RunningMean(1, 3, 10), np.array(values)[:, None]
    cut = data.draw(st.integers(1, len(values) - 1))
    whole, sums = mean.before_each(column, [], 0.5)
    first, between = mean.before_each(column[:cut], [], 0.5)
    second, after = mean.before_each(column[cut:], between, 0.5)
    assert np.concatenate([first, second]) == pytest.approx(whole) and after == pytest.approx(sums)
    weights = 0.5 * np.exp(-0.5 * np.arange(cut)[::-1] / 10)
    assert second[0, 0] == pytest.approx((3 + weights @ column[:cut, 0]) / (3 + weights.sum()))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=60), st.floats(0, 1))
def test_incidents_cover_every_alarm_and_are_never_more(scores, threshold):
    scores = np.array(scores)
    found, covered = scan_alarms(scores, np.arange(len(scores)), threshold), np.zeros(len(scores), int)
    for event in found:
        covered[event.start : event.end] += 1
        assert scores[event.peak] == scores[event.start : event.end].max() >= threshold
    assert covered.max() <= 1
    if threshold:
        assert covered[scores >= threshold].all() and len(found) <= len(alarms(scores, threshold))
    else:
        assert found


def test_a_wavering_score_is_one_incident_which_is_open_until_a_pause_has_passed():
    scores = np.array([0, 6, 4.5, 7, 0, 0, 6, 0, 0, 0, 0, 4.5, 0, 0, 0, 0, 6, 0]) / 10
    first, second = scan_alarms(scores, np.arange(len(scores)), 0.5)
    assert (first[:3], second[:3]) == ((1, 7, 3), (16, 17, 16))
    assert first.rests_on < len(scores) <= second.rests_on


def test_the_look_of_a_camera_is_played_down_and_the_incident_is_not():
    place, look, flames = np.eye(3, dtype=np.float32)
    matcher = Matcher([np.array([place + look + flames])], np.array([place]), np.array([place + look]))
    margin, _ = matcher.match(np.array([place + look, place + flames]) / 10)
    # One frame has only the look, and the other only the flames.
    assert margin[:, 0] == pytest.approx([0.38, 10], abs=0.01)


def test_the_towers_give_what_transformers_own_pass_does(tiny):
    folder, frames = tiny("siglip"), np.random.default_rng(0).integers(0, 256, (5, 64, 64, 3), np.uint8)
    images = transformers.SiglipImageProcessor(size={"height": 64, "width": 64})(
        list(frames), return_tensors="pt"
    )
    tokenizer, sentences = transformers.AutoTokenizer.from_pretrained(folder), ["safe activity", "danger"]
    tokens = tokenizer(sentences, padding="max_length", max_length=64, return_tensors="pt")["input_ids"]
    with torch.no_grad():
        expected = transformers.SiglipModel.from_pretrained(folder)(input_ids=tokens, **images)
    found = ImageTower.load(folder, None, "cpu", "float32").embed(frames)
    assert found == pytest.approx(expected.image_embeds.numpy(), abs=1e-5)
    found = TextTower(folder, None, "cpu").embed(["Safe ACTIVITY", "danger", "very long " * 50])
    assert found[:2] == pytest.approx(expected.text_embeds.numpy(), abs=1e-5)


def test_the_video_towers_give_what_transformers_own_pass_does_without_its_prompts(tiny):
    folder, clips = tiny("xclip"), np.random.default_rng(0).integers(0, 256, (5, 4, 64, 64, 3), np.uint8)
    processor = transformers.VideoMAEImageProcessor(
        do_resize=False,
        do_center_crop=False,
        image_mean=[0.485, 0.456, 0.406],
        image_std=[0.229, 0.224, 0.225],
    )
    model, sentences = transformers.XCLIPModel.from_pretrained(folder), ["safe activity", "danger"]
    model.prompts_generator.alpha.data.zero_()
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(sentences, padding=True, return_tensors="pt")
    with torch.no_grad():
        expected = model(
            **tokens, **processor([list(clip.repeat(2, 0)) for clip in clips], return_tensors="pt")
        )
    found = VideoTower.load(folder, None, "cpu", "float32").embed(clips)
    assert found == pytest.approx(expected.video_embeds.numpy(), abs=1e-5)
    found = VideoTextTower(folder, None, "cpu").embed(sentences)
    assert found == pytest.approx(expected.text_embeds[0].numpy(), abs=1e-5)


def test_each_clip_of_a_batch_is_asked_its_own_questions(configure):
    prober = ClipProber(configure("scan", **SHORT_LIST))
    video = Pictures(np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8), 1)

    def answers(*asked):
        clips = [Candidate(frame, (frame,), (0,), incidents) for frame, incidents in asked]
        return prober.probe(video, "", clips, IncidentQuestions(prober.settings), FeatureCache())[
            "yes_logprob"
        ].to_pylist()

    (first,), (second,) = answers((0, (0, 1, 2, 3))), answers((1, (0, 1, 2, 3)))
    together = answers((0, (0, 3)), (1, (1, 2)))
    assert together[0] == pytest.approx([first[0], None, None, first[3]], abs=1e-4)
    assert together[1] == pytest.approx([None, second[1], second[2], None], abs=1e-4)


def test_the_server_scans_an_upload_and_a_clip(configure, tmp_path):
    service = Service(configure("scan", events__threshold=0, **SHORT_LIST))
    api = api_of(service)
    client, file = (
        TestClient(api, "http://127.0.0.1", client=("127.0.0.1", 1)),
        film(tmp_path / "v.mp4", "..ff.."),
    )
    reply, expected = (
        client.post("/v1/score", files={"video": file.read_bytes()}).json(),
        service.scorer.score(file),
    )
    assert [(e["label"], e["reason"]) for e in reply["events"]] == [
        (e["label"], e["reason"]) for e in expected.events.to_pylist()
    ]
    assert reply["events"][0]["label"] in SHORT_LIST["screen__incidents"]
    Image.new("RGB", (30, 20), "red").save(picture := io.BytesIO(), "PNG")
    reply = client.post("/v1/clip", files=[("frames", picture.getvalue())]).json()
    assert 0 < reply["score"] < 1 and reply["profile"] == []


@pytest.mark.parametrize("preset", ["paper", "scan"])
def test_the_screen_scores_segments_for_a_qa_set(no_ray, cli, tiny, tmp_path, preset):
    chosen = flags(
        model__name=tiny(),
        screen__model=tiny("siglip"),
        screen__video_model=tiny("xclip"),
        segments__scorer="screen",
    )
    chosen += flags(screen__incidents="fire,a flood", screen__calm="a street", qa__types="anomaly_detection")
    film(tmp_path / "videos" / "a.mp4", "....ffff")
    film(tmp_path / "videos" / "b.mp4", "..ww")
    labels = write(tmp_path / "labels.csv", "video,start,end\nb.mp4,8,16\n")
    arguments = [tmp_path / "videos", "--out", tmp_path / "qa", "--annotations", labels, "--config", preset]
    assert cli("build-qa", *arguments, *chosen).code == 0
    summary = json.loads((tmp_path / "qa" / "qa.json").read_text())["summary"]
    assert not summary["failed"]
    assert {segment.labelling for segment in read_qa(tmp_path / "qa").segments} == {
        "from-annotations",
        "model-labelled",
    }
    assert len(list(tmp_path.glob("qa/_run/_work/*/screening*"))) == 1  # The labelled video needs no score.


def test_the_screen_can_guide_the_severity_probe(configure, tmp_path):
    settings = configure("fast", "recorder", segments__scorer="screen", segments__max_seconds=4, **SHORT_LIST)
    result = Scorer(settings).score(film(tmp_path / "v.mp4", "....ffff...."))
    assert len(set(result.segments["score"].to_pylist())) == len(result.clips) == 3
    assert len(result.clips["yes_logprob"][0]) == 10 and result.events["label"].null_count == len(
        result.events
    )


def test_another_kind_of_encoder_is_refused_by_name(configure, tiny):
    with pytest.raises(ModelError, match="needs an image-text encoder"):
        Scorer(configure("scan", screen__model=tiny()))
    with pytest.raises(ModelError, match="needs X-CLIP"):
        Scorer(configure("scan", screen__video_model=tiny("siglip")))


def test_a_scan_asks_the_model_by_default_only_on_a_gpu():
    def budget(*configs, **options):
        return load_settings(*configs, **options).allocation.clips_per_minute

    assert (budget("scan", "cpu"), budget("scan", "gpu"), budget("scan", count_gpus=lambda: 1)) == (0, 4, 4)
    assert (budget("scan", "gpu", overrides=["allocation.clips_per_minute=0"]), budget("fast", "gpu")) == (
        0,
        12,
    )


@pytest.mark.parametrize("how", ["clean", "crlf", "bom", "blank rows"])
def test_a_copy_of_the_built_in_list_is_the_built_in_list(cli, tmp_path, how):
    copy = write(tmp_path / "mine.yaml", SAVED_AS[how](cli("incidents").out))
    assert load_settings("scan", copy, "cpu") == load_settings("scan", "cpu")


def test_a_users_list_replaces_the_incidents_and_keeps_the_calm_scenes(tmp_path):
    text = "Screen:\n  Incidents:\n    - a person climbs the fence\n"
    text += "    - Label: No\n      Sentences: an open gate\n"
    screen = load_settings("scan", write(tmp_path / "mine.yaml", text), "cpu").screen
    assert [(i.label, i.sentences) for i in screen.incidents] == [
        ("a person climbs the fence", ()),
        ("No", ("an open gate",)),
    ]
    assert screen.calm == load_settings("scan", "cpu").screen.calm
    assert (
        load_settings("scan", "cpu", look_for="smoke, or steam").screen.incidents[0].label
        == "smoke, or steam"
    )


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ("[fire, Fire]", "'fire' is there twice"),
        ("[fire, {label: flood, sentence: [water]}]", r"sentence \(entry 2\)"),
        ("[{question: 'Fire?'}]", r"\(entry 1\): an incident needs a label"),
        ("[]", "must not be empty"),
        ("\n    - label: fire\n      label: flood", "needs a dash"),
        (f"[{'a' * 201}]", "at most 200 characters"),
        (str(list(range(65))), "at most 64"),
    ],
)
def test_a_bad_list_is_refused_with_the_place(tmp_path, listed, message):
    with pytest.raises(SettingsError, match=message):
        load_settings("scan", write(tmp_path / "mine.yaml", f"screen:\n  incidents: {listed}\n"), "cpu")


def test_each_command_that_rests_on_the_small_models_severity_says_so_once(
    archive, cli, no_ray, tiny, tmp_path
):
    small = tmp_path / "SmolVLM2-500M"
    small.symlink_to(tiny("smolvlm"))
    archive.add("a.mp4", "0190")
    labels = write(tmp_path / "labels.csv", "video,start,end\na.mp4,32,48\n")
    chosen = flags(model__name=small, clips__frames=1, qa__types="anomaly_detection")
    for command in (
        ["probe", archive.videos, "--out", archive.out, *chosen],
        ["build-qa", archive.videos, "--out", tmp_path / "qa", *chosen],
        ["report", archive.out, "--annotations", labels],
        ["evaluate", archive.out, "--annotations", labels],
        ["export", archive.out, "--format", "csv", "--out", tmp_path / "events.csv"],
        ["calibrate", archive.out, "--false-alarms-per-hour", 900, "--out", tmp_path / "alarm.yaml"],
    ):
        assert cli(*command).err.count("severity scores are unreliable") == 1, command
    assert "dualvad scan" in (archive.out / "report.html").read_text()
    other = cli(
        "probe", archive.videos, "--out", tmp_path / "other", *flags(model__name=tiny(), clips__frames=1)
    )
    assert "unreliable" not in other.err


def test_other_encoders_are_put_on_the_scale_that_the_real_siglip_has(configure, tiny):
    def loaded(settings):
        (encoders := Encoders(settings.replace("screen", video_model=None))).load_matchers()
        return encoders.image_matcher, margins_of_nothing(image_encoder(settings), encoders.image_matcher)

    siglip, margins = loaded(load_settings("cpu", "scan"))
    assert siglip.scale == 1 and not siglip.offsets.any()
    assert margins == pytest.approx(list(SIGLIP_MARGINS.values()), abs=0.06)
    other, theirs = loaded(configure("scan", screen__model=tiny("clip")))
    assert other.scale == pytest.approx(1 / 0.07 / 117.3, rel=1e-3)  # An untrained CLIP has that temperature.
    assert theirs - margins == pytest.approx(0.3 * (theirs - other.offsets - margins), abs=0.06)


def test_the_demo_shows_its_staged_event_first_with_the_real_encoder(no_ray, cli, tmp_path):
    assert cli("demo", "--out", tmp_path / "demo").code == 0
    (event,) = Run(tmp_path / "demo").events.to_pylist()
    assert event["label"] in ("fire", "explosion", "fire or explosion") and 8 <= event["start"] <= 10.5
    assert (tmp_path / "demo" / "report.html").exists()


def test_the_real_encoder_tells_people_from_vehicles_in_their_zones(data, no_ray, cli, tmp_path):
    rules = """rules:
- {name: person, look_for: anyone}
- {name: vehicle, look_for: a car}
- {name: person in the sky, look_for: a person, zone: "0,0,1,0.03"}
"""
    videos = [data / "videos" / name for name in ("falls/adl-02.mp4", "normal/autostrade_1.mp4")]
    options = "--config", write(tmp_path / "site.yaml", rules), "--set=screen.video_model=null"
    assert cli("scan", *videos, "--out", tmp_path / "run", *options).code == 0
    assert {(e["video"], e["rule"], e["label"]) for e in Run(tmp_path / "run").events.to_pylist()} == {
        ("adl-02.mp4", "person", "anyone"),
        ("autostrade_1.mp4", "vehicle", "a car"),
    }
