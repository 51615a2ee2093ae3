import itertools
import json
import shutil
from collections import Counter
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SAVED_AS, flags, lit, stamps, write
from teacher_replies import says

from dualvad_ray import build_qa, score_qa
from dualvad_ray.config.schema import QASettings, QuestionType
from dualvad_ray.datasets.annotations import read_annotations
from dualvad_ray.errors import InputError, SettingsError
from dualvad_ray.qa.public_test_sets import OfficialTestVideos
from dualvad_ray.qa.questions import class_question
from dualvad_ray.qa.records import Record, by_input, read_qa
from dualvad_ray.qa.samples import abnormal_threshold, from_annotations
from dualvad_ray.qa.scoring import grade
from dualvad_ray.qa.splits import cameras_in_several_splits, split_videos
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.training.examples import make_examples
from dualvad_ray.video.timing import Timing

OWN = {
    "video": "v.mp4",
    "benchmark": "image",
    "frames": [3],
    "type": "true_false",
    "question": "Dark?",
    "answer": "True",
}


@pytest.fixture(scope="module")
def built(no_ray, tmp_path_factory, footage, cli, tiny):
    folder = tmp_path_factory.mktemp("qa")
    labels = write(folder / "a.csv", "video,start,end,class\nday 1/gate,20,39,<b>Trespass</b>\n")
    held_out = write(folder / "test.txt", "a.b #1=é\n")
    arguments = [
        "build-qa",
        footage,
        f"--annotations={labels}",
        f"--test-list={held_out}",
        *flags(model__name=tiny(), qa__validation_share=0),  # That draw goes by a file's size, which varies.
    ]
    result = cli(*arguments, f"--out={folder / 'set'}")
    assert result.code == 0, result.err
    return folder / "set", arguments


def test_both_benchmarks_have_every_type_and_say_where_they_came_from(built, tiny):
    records = read_qa(built[0]).records
    for benchmark, more in (("image", set()), ("video", {"abnormality_score"})):
        assert {r.type for r in records if r.benchmark == benchmark} == {*get_args(QuestionType), *more}
    assert {(r.labelling, (r.teacher or "").partition("@")[0]) for r in records if not r.reason} == {
        ("model-labelled", tiny()),
        ("from-annotations", ""),
    }
    assert len({r.id for r in records}) == len(records)
    assert json.loads((built[0] / "qa.json").read_text())["summary"]["types"] == Counter(
        r.type for r in records
    )
    assert {r.video: r.split for r in records} == {
        "a.b #1=é.MP4": "test",
        "day 1/gate.mp4": "train",
        "day 2/gate.mp4": "train",
    }


def test_an_abnormal_segment_gives_three_frames_and_a_normal_one_gives_one(built):
    qa = read_qa(built[0])
    shown = [group[0] for group in by_input(qa.records) if group[0].benchmark == "image"]
    for s in qa.segments:
        inside = [r for r in shown if r.video == s.video and s.start_frame <= r.frames[0] < s.end_frame]
        assert [r.abnormal for r in inside] == ([True] * 3 if s.abnormal else [False])
    assert {s.abnormal for s in qa.segments if s.labelling == "model-labelled"} == {True, False}


def test_known_labels_take_precedence(built):
    records = [r for r in read_qa(built[0]).records if r.video == "day 1/gate.mp4"]
    detections = {
        r.frames[0]: r.answer for r in records if (r.type, r.benchmark) == ("anomaly_detection", "image")
    }
    assert detections == {10: "No", 23: "Yes", 30: "Yes", 36: "Yes", 55: "No"}
    assert {r.answer for r in records if r.type == "crime_type"} == {"<b>Trespass</b>"}
    (score,) = (r for r in records if r.type == "abnormality_score")
    assert (score.answer, len(score.frames), sum(20 <= frame < 40 for frame in score.frames)) == (
        "1.0",
        12,
        10,
    )
    assert score.context.startswith("Annotations mark these of the 12 frames as abnormal: 2, 3")


def test_a_rerun_asks_nothing(built, cli, tmp_path, monkeypatch):
    out = shutil.copytree(built[0], tmp_path / "set")
    lessons = stamps(out, "lesson-*")
    monkeypatch.setattr("support.NoRay.run", None)
    assert cli(*built[1], f"--out={out}").code == 0
    assert (out / "records.jsonl").read_bytes() == (built[0] / "records.jsonl").read_bytes()
    assert stamps(out, "lesson-*") == lessons
    forgetful = cli(*(a for a in built[1] if "--test-list" not in str(a)), f"--out={out}")
    assert (forgetful.code, "built with --test-list" in forgetful.err) == (2, True)


def test_retry_failed_asks_again_where_nothing_came_of_it_but_not_after_a_block(built, cli, tmp_path):
    out = shutil.copytree(built[0], tmp_path / "set")
    rejected, blocked = sorted(out.rglob("lesson-*"))[:2]
    first = rejected.read_text()
    write(rejected, json.dumps(json.loads(first) | {"pairs": []}))
    write(blocked, json.dumps(json.loads(first) | {"pairs": [], "blocked": True}))
    before = stamps(out, "lesson-*")
    assert cli(*built[1], f"--out={out}", "--retry-failed").code == 0
    assert [file for file, _ in before.items() - stamps(out, "lesson-*").items()] == [rejected]
    assert rejected.read_text() == first


def test_the_page_shows_samples_with_their_frames(built, page):
    page.goto((built[0] / "samples.html").as_uri())
    assert page.locator(".sample.video").first.locator("img").count() == 12
    assert page.get_by_text("<b>Trespass</b>").count() > 0


def test_the_teacher_agrees_with_itself_and_another_model_does_not(built, configure, tiny, cli):
    closed = [t for t in score_qa(built[0], "test", configure())["types"] if t["metric"] == "accuracy"]
    assert [t["image"] for t in closed if t["type"] != "crime_type"] == [1] * 8
    other = json.loads(cli("score-qa", built[0], "--json", *flags(model__name=tiny(seed=1))).out)
    assert min(t["value"] for t in other["types"] if t["metric"] == "accuracy") < 1


def test_labels_alone_need_no_model_call(no_ray, footage, tmp_path, configure, monkeypatch):
    monkeypatch.setattr("dualvad_ray.models.engine.Engine.__init__", lambda *_, **__: pytest.fail("loaded"))
    labels = write(tmp_path / "a.csv", "video,start_seconds,end_seconds\ngate,1,2\n")
    settings = configure(qa__types="anomaly_detection", qa__benchmarks="image")
    summary = build_qa(footage / "day 1", tmp_path / "set", settings, annotations=labels)
    assert summary["labelling"] == {"from-annotations": 5}
    assert [(s.start_frame, s.end_frame) for s in read_qa(tmp_path / "set").segments if s.abnormal] == [
        (8, 16)
    ]


@pytest.fixture
def two_gates(tmp_path):
    for day, levels in (("day 1", "1181"), ("day 2", "2222")):
        lit(tmp_path / "videos" / day / "gate.mp4", levels)
    return tmp_path / "videos"


@pytest.fixture
def build(no_ray, tmp_path, configure, endpoint):
    """Build a small set with a teacher whose requests can be counted."""

    def run(sources, label, **options):
        chosen = {"qa__types": "true_false", "qa__benchmarks": "image", "segments__scorer": "none"}
        labels = write(tmp_path / "a.csv", f"video,start,end\n{label},32,47\n")
        settings = configure(**chosen, **endpoint.settings)
        build_qa(sources, tmp_path / "set", settings, annotations=labels, **options)
        return read_qa(tmp_path / "set")

    return run


def labelled(qa):
    return {
        segment.uri.split("videos/")[1] for segment in qa.segments if segment.labelling == "from-annotations"
    }


@pytest.mark.parametrize("label", ["day 1/gate.mp4", "DAY 1\\gate", "videos/day 1/gate.mp4"])
def test_a_labels_path_picks_its_file(build, two_gates, label):
    assert labelled(build(two_gates, label)) == {"day 1/gate.mp4"}


def test_a_label_does_not_fall_to_a_namesake_of_its_file(build, two_gates):
    assert labelled(build(two_gates / "day 2", "day 1/gate.mp4")) == set()


def test_a_label_that_fits_two_files_is_refused_with_both_shown(build, two_gates, endpoint):
    with pytest.raises(InputError, match=r"gate\.mp4 in .* could be any of day 1/gate\.mp4, day 2/gate\.mp4"):
        build(two_gates, "gate.mp4")
    assert endpoint.requests == []


def test_a_renamed_video_and_a_cut_off_lesson_cost_one_request(build, two_gates, endpoint, tmp_path, caplog):
    before, asked = build(two_gates, "day 1/gate"), len(endpoint.requests)
    (two_gates / "day 1").rename(two_gates / "monday")
    write(next((tmp_path / "set").rglob("lesson-*")), '{"pai')
    after = build(two_gates, "monday/gate")
    assert (len(endpoint.requests) - asked, "is damaged" in caplog.text) == (1, True)
    assert sorted((r.video.replace("day 1", "monday"), r.frames, r.split) for r in before.records) == sorted(
        (r.video, r.frames, r.split) for r in after.records
    )


def test_a_list_says_which_videos_the_set_holds(build, two_gates, endpoint, tmp_path):
    build(two_gates, "day 1/gate")
    asked, qa = (
        len(endpoint.requests),
        build(two_gates, "day 1/gate", only=write(tmp_path / "l", "day 1/gate")),
    )
    assert ({record.video for record in qa.records}, len(endpoint.requests)) == ({"day 1/gate.mp4"}, asked)


def test_grades():
    assert grade(Record(**OWN | {"answer": "A man runs."}), "a dog runs off") == (
        "word_f1",
        pytest.approx(4 / 7),
    )
    score = Record(**OWN | {"type": "abnormality_score", "answer": 0.9})
    assert grade(score, "0.6") == ("mean_absolute_error", pytest.approx(0.3))


def test_the_threshold_is_steads_or_calibrated_or_a_rank(configure):
    scores = [np.linspace(0.53, 0.71, 100)]
    assert (scores[0] >= abnormal_threshold(scores, configure())[0]).sum() == 20
    assert abnormal_threshold([np.full(9, 0.6)], configure())[0] > 0.6
    assert abnormal_threshold(scores, configure(events__threshold=0.7))[0] == 0.7
    assert (
        abnormal_threshold(scores, configure(segments__scorer="stead", segments__stead_weights="w"))[0] == 0.5
    )


def test_a_threshold_calibrated_at_another_temperature_is_refused(configure):
    with pytest.raises(SettingsError, match=r"probe\.temperature 1"):
        abnormal_threshold([np.ones(3)], configure(events__threshold=0.7, probe__temperature=2))


def test_events_cut_segments():
    labels = from_annotations(np.array([[0, 50], [50, 100]]), [(40, 60), (55, 70)], None)
    assert labels.segments[labels.abnormal].tolist() == [[40, 50], [50, 55], [55, 60], [60, 70]]


def split(names, test_list=(), earlier=None, size=lambda name: 1, **settings):
    videos = [CatalogEntry(name, name, size(name), 0, "", name, name) for name in names]
    return split_videos(videos, test_list, earlier or {}, QASettings(**settings))


@given(st.sets(st.integers(0, 99), min_size=1), st.sets(st.integers(0, 99), min_size=1), st.integers(0, 9))
def test_no_copy_of_a_listed_test_video_reaches_training(videos, listed, seed):
    names = [f"{folder}/V{number}_x264.mp4" for number in videos for folder in "ab"]
    splits = split(
        names, [f"a/v{number}_x264" for number in listed], dict.fromkeys(names[:2], "train"), seed=seed
    )
    for number in videos:
        assert splits[f"a/V{number}_x264.mp4"] == splits[f"b/V{number}_x264.mp4"]
        assert (splits[f"a/V{number}_x264.mp4"] == "test") == (number in listed)


def test_splits_have_their_shares_and_hold_as_the_set_grows():
    names, splits = [f"camera {n}/video.mp4" for n in range(2000)], {}
    for count in (5, 6, 40, 2000):
        splits, earlier = split(names[:count], earlier=splits, size=names.index), splits
        assert earlier.items() <= splits.items()
        assert set(splits.values()) == {"train", "validation", "test"}
    assert [Counter(splits.values())[name] for name in ("test", "validation")] == pytest.approx(
        [200, 200], abs=40
    )


def split_by_camera(cameras, test_list=(), earlier=None, **settings):
    videos = [CatalogEntry(name, name, 1, 0, "", name, name) for name in cameras]
    return split_videos(videos, test_list, earlier or {}, QASettings(**settings), cameras=cameras)


@given(st.lists(st.integers(2, 6), min_size=2, max_size=12), st.integers(0, 99), st.booleans())
def test_a_camera_stays_on_one_side_as_the_set_grows(sizes, seed, has_list):
    cameras = {f"{camera}-{n}.mp4": str(camera) for camera, size in enumerate(sizes) for n in range(size)}
    first = {name: camera for name, camera in cameras.items() if name.endswith(("-0.mp4", "-1.mp4"))}
    listed = ["0-0.mp4"] * has_list
    earlier = split_by_camera(first, listed, seed=seed)
    splits = split_by_camera(cameras, listed, earlier, seed=seed)
    assert earlier.items() <= splits.items() and not cameras_in_several_splits(splits, cameras)
    assert "train" in splits.values() and len(set(splits.values())) > 1


@pytest.mark.parametrize("sizes", [(100, 1, 1, 1), (100, 5, 5), (100, 1), (50, 50, 1)])
def test_a_large_camera_does_not_empty_the_training_split(sizes):
    cameras = {
        f"{at}-{n}.mp4": str(at) if size > 1 else None for at, size in enumerate(sizes) for n in range(size)
    }
    for seed, listed in itertools.product(range(40), ([], ["0-0.mp4", "1-0.mp4"])):
        assert Counter(split_by_camera(cameras, listed, seed=seed).values())["train"] >= 0.45 * sum(sizes)


def test_a_table_of_classes_is_no_official_test_set(tmp_path):
    names = [f"Abuse00{n}_x264.mp4" for n in range(3)]
    truth = read_annotations(write(tmp_path / "a.csv", f"video,class\n{names[0]},Abuse"))
    videos = [CatalogEntry(name, name, 1, 0, "", name, name) for name in names]
    assert not OfficialTestVideos(videos, truth, has_list=False).to_hold_out


def test_too_few_cameras_are_split_by_video():
    assert len(set(split_by_camera({f"{n}.mp4": "gate" for n in range(9)}).values())) == 3
    cameras = {f"{camera}{day}.mp4": camera for camera in "ab" for day in range(3)}
    splits = split_by_camera(cameras, ["a2.mp4", "b2.mp4"], validation_share=0)
    assert [name for name in splits if splits[name] == "test"] == ["a2.mp4", "b2.mp4"]


def test_cameras_come_from_paths_and_annotations_and_a_class_needs_no_times(site, no_ray, tmp_path):
    for at, camera in itertools.product(range(3), ("gate", "yard")):
        site.record(60 * at, "." * (2 + at + 3 * (camera == "yard")), camera)
    site.add("short.mp4", "ff")
    site.add("long.mp4", "." * 10 + "f" * 5 + "." * 5)
    normal = "".join(f"{file.name},normal,\n" for file in site.videos.glob("*_*"))
    truth = write(tmp_path / "truth.csv", f"video,class,camera\n{normal}short.mp4,fire,a\nlong.mp4,fire,a")
    build_qa(site.videos, tmp_path / "qa", site.settings(qa__types="anomaly_detection"), annotations=truth)
    records = read_qa(tmp_path / "qa").records
    sides = {(record.video[:4] if "_" in record.video else "a", record.split) for record in records}
    assert len(sides) == len({split for _, split in sides}) == 3
    images = {
        name: [
            (r.frames[0] // 4, r.answer, r.labelling)
            for r in records
            if (r.video, r.benchmark) == (name, "image")
        ]
        for name in ("short.mp4", "long.mp4")
    }
    assert {image[1:] for image in images["short.mp4"]} == {("Yes", "from-annotations")}
    assert {image[1:] for image in images["long.mp4"]} == {("Yes", "model-labelled")}
    assert 10 <= np.median([second for second, *_ in images["long.mp4"]]) < 15


def test_a_test_list_that_protects_nothing_is_not_silent(no_ray, configure, tmp_path, caplog):
    with pytest.raises(InputError, match="is it annotations"):
        split(["Abuse028_x264.mp4"], ["Abuse028_x264.mp4  Abuse  165  240  -1  -1"])
    settings = configure(qa__benchmarks="image", qa__types="true_false", segments__scorer="none")
    video, held_out = lit(tmp_path / "a.mp4", "0"), write(tmp_path / "test.txt", "b.mp4")
    assert build_qa(video, tmp_path / "qa", settings, test_list=held_out)["splits"] == {"train": 1}
    assert "no test split" in caplog.text


def test_the_options_do_not_give_the_class_away():
    classes = ["CarAccident", "Riot", "Shooting"]
    assert [sorted(class_question(answer, classes, "seed").options) for answer in classes] == [classes] * 3


@pytest.mark.parametrize("how", ["crlf", "bom", "blank rows", "upper case"])
def test_ones_own_records_as_people_save_them(tmp_path, how):
    (record,) = read_qa(write(tmp_path / "mine.jsonl", SAVED_AS[how](json.dumps(OWN) + "\n"))).records
    assert (record.uri.lower(), record.split, record.labelling) == (
        str(tmp_path / "v.mp4").lower(),
        "train",
        "user-supplied",
    )


def test_a_fixed_word_may_be_typed_loosely(tmp_path):
    loose = OWN | {"split": " Test ", "labelling": "Model-labelled"}
    (record,) = read_qa(write(tmp_path / "mine.jsonl", json.dumps(loose))).records
    assert (record.split, record.labelling) == ("test", "model-labelled")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"options": ["Yes", "No"]}, "line 2: the answer is not one of the options"),
        ({"frames": [5, 2]}, "line 2: frames must rise"),
        ({"type": "riddle"}, "line 2: type"),
        ({"answer": " "}, "line 2: answer"),
        ({"spilt": "test"}, "line 2: spilt"),
        ({"type": "abnormality_score", "answer": "high"}, "line 2: an abnormality score"),
        ({"format_version": 2}, "line 2.*upgrade"),
        ({"split": "test"}, "splits are by video"),
    ],
)
def test_a_bad_record_is_named(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read_qa(write(tmp_path / "mine.jsonl", f"{json.dumps(OWN)}\n{json.dumps(OWN | change)}\n"))


def test_a_reason_is_kept_where_the_teacher_agrees_with_the_annotations(
    no_ray, endpoint, configure, tmp_path
):
    verdict = {"type": "anomaly_detection", "question": "Odd?", "answer": "Yes", "reason": "A man climbs in."}
    endpoint.script += [says(json.dumps({"pairs": [verdict]}))] * 20
    lit(tmp_path / "videos/v.mp4", "0099")
    labels = write(tmp_path / "a.csv", "video,start,end\nv,32,63\n")
    settings = configure(
        qa__benchmarks="image",
        qa__types="anomaly_detection,true_false",
        teacher__requests_per_minute=1e6,
        **endpoint.settings,
    )
    build_qa(tmp_path / "videos", tmp_path / "qa", settings, annotations=labels)
    assert "reason" in json.dumps(endpoint.requests[0].body["response_format"])
    records = read_qa(tmp_path / "qa").records
    assert {(r.answer, r.reason, r.labelling, r.teacher) for r in records} == {
        ("Yes", "A man climbs in.", "from-annotations", "mock"),
        ("No", None, "from-annotations", None),
    }
    assert (tmp_path / "qa/records.jsonl").read_text().count('"reason"') == 3

    (example,) = make_examples(records[-1:], Timing(times=np.arange(64) / 8, end=8), settings)
    assert example.questions[1].endswith("The answer is Yes. In one sentence, say why.")
    assert example.answers == (("Yes",), ("A man climbs in.",))
    result = score_qa(tmp_path / "qa", "train", settings)
    assert [(t["type"], t["metric"]) for t in result["types"]] == [
        ("anomaly_detection", "accuracy"),
        ("reason", "word_f1"),
    ]
    verdicts = [each for each in result["predictions"] if each["type"] == "anomaly_detection"]
    assert [each["id"] for each in verdicts] == [record.id for record in records]
    assert np.mean([each["prediction"] == each["answer"] for each in verdicts]) == result["types"][0]["value"]


def test_the_local_teacher_says_why(built):
    explained = [record for record in read_qa(built[0]).records if record.reason]
    assert {(record.type, bool(record.teacher)) for record in explained} == {("anomaly_detection", True)}


@pytest.mark.parametrize(
    ("names", "annotated", "tested", "warning"),
    [
        ("Abuse028_x264 Abuse001_x264 Abuse002_x264", True, {"Abuse028_x264"}, "MAY BE TRAINED ON"),
        (
            "Testing_Normal_Videos_Anomaly/n MSAD_normal_testing_3 a",
            False,
            {"n", "MSAD_normal_testing_3"},
            None,
        ),
        ("Abuse028_x264", True, set(), "ARE NOT HELD OUT: Abuse028_x264.mp4"),
        ("Abuse028_x264 Normal_Videos001_x264", True, set(), "ARE NOT HELD OUT"),
        ("Abuse028_x264 Abuse001_x264", "own", set(), "MAY BE TRAINED ON"),
        ("gate yard", False, set(), None),
    ],
)
def test_official_test_videos_stay_out_of_training(
    no_ray, configure, tmp_path, caplog, names, annotated, tested, warning
):
    for at, name in enumerate(names.split()):
        lit(tmp_path / "videos" / f"{name}.mp4", f"{at}")
    text = (
        "video,start,end\nAbuse028_x264,2,9\n"
        if annotated == "own"
        else "Abuse028_x264.mp4 Abuse 2 9 -1 -1\n"
    )
    labels = write(tmp_path / "a.txt", text) if annotated else None
    settings = configure(qa__benchmarks="image", qa__types="true_false", segments__scorer="none")
    build_qa(tmp_path / "videos", tmp_path / "qa", settings, annotations=labels)
    records = read_qa(tmp_path / "qa").records
    assert {r.video.rpartition("/")[2][:-4] for r in records if r.split == "test"} == tested
    warnings = [message for message in caplog.messages if "--test-list" in message]
    assert [warning in message for message in warnings] == [True] * bool(warning)


def test_ucf_crimes_own_training_list_gets_no_warning_of_a_leak(no_ray, configure, tmp_path, caplog, data):
    lit(tmp_path / "videos" / "Abuse001_x264.mp4", "1")
    official = data / "annotations/ucf_crime/official/Temporal_Anomaly_Annotation.txt"
    settings = configure(qa__benchmarks="image", qa__types="true_false", segments__scorer="none")
    assert build_qa(tmp_path / "videos", tmp_path / "qa", settings, annotations=official)["records"]
    assert "--test-list" not in caplog.text


def test_a_teacher_that_always_answers_alike_gets_a_warning(no_ray, configure, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("dualvad_ray.qa.answering.Answerer.answer", lambda *_: ["No"])
    table = write(tmp_path / "s.csv", "video,start_frame,end_frame,score\na,0,16,0.9\nb,0,16,0.1\n")
    for name, levels in (("a", "1"), ("b", "2")):
        lit(tmp_path / "videos" / f"{name}.mp4", levels)
    only_verdicts = {
        "qa__benchmarks": "image",
        "qa__types": "anomaly_detection",
        "qa__abnormal_threshold": 0.5,
    }
    settings = configure(segments__scorer="table", segments__table=table, **only_verdicts)
    build_qa(tmp_path / "videos", tmp_path / "qa", settings)
    assert "answered all 4 anomaly_detection questions with 'No'" in caplog.text
