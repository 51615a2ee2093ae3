"""Misses, false alarms and labels, from annotations with times or with one class a video."""

import json
from types import SimpleNamespace

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write

from benchmarks.harness.alarm_figures import Top, chosen_level
from benchmarks.harness.development_set import DevelopmentVideo
from dualvad_ray import DualVadError, compare, evaluate, load_settings, write_report
from dualvad_ray.datasets.annotations import read_annotations
from dualvad_ray.datasets.classes import names_class, names_family
from dualvad_ray.datasets.video_labels import read_video_labels
from dualvad_ray.evaluation.alarms import Alarms
from dualvad_ray.evaluation.outcomes import Outcomes
from dualvad_ray.timeline.events import runs

CLASSES = "video,class\nfire.mp4,Arson\nfight.mp4,fight\ntheft.mp4,<theft>\nlamp.mp4,normal\ncalm.mp4,\n"


@pytest.fixture
def street(site):
    """A fire, a fight that looks like a flood, a theft that shows nothing, and two normal videos."""
    footage = {
        "fire": "...fff...",
        "fight": "...www....",
        "theft": "........",
        "lamp": "...ff.ff..........fff.........",
        "calm": "......",
    }
    for name, seconds in footage.items():
        site.add(f"{name}.mp4", seconds)
    return site.scan()


def test_one_class_a_video_gives_the_misses_the_false_alarms_and_the_labels(street, tmp_path):
    result = evaluate(street, write(tmp_path / "classes.csv", CLASSES))
    assert [(miss["video"], miss["class"]) for miss in result["misses"]] == [("theft.mp4", "<theft>")]
    assert [(each["class"], each["label"]) for each in result["wrong_labels"]] == [("fight", "flood")]
    own = [event for event in street.events.to_pylist() if event["video"] == "lamp.mp4"]
    shared = ("video", "start", "end", "peak_frame", "peak_score", "label", "id")
    assert len(own) == 2  # Its first alarm has a pause in it.
    assert [[alarm[name] for name in shared] for alarm in result["false_alarms"]] == [
        [event[name] for name in shared] for event in own
    ]
    figures = ("event_recall", "label_accuracy", "normal_videos_with_alarm", "false_alarms_per_hour")
    assert [result[name] for name in figures] == pytest.approx([2 / 3, 1 / 2, 1 / 2, 2 / (36 / 3600)])
    assert result["alarms_by_class"]["Arson"] == {"incidents": 1, "found": 1, "named_rightly": 1}
    assert (result["frame_auc"], result["positive_frames"], result["baselines"]) == (None, None, {})


def test_another_level_gives_the_alarms_that_a_scan_would_raise_at_it(site, street, tmp_path):
    classes = write(tmp_path / "classes.csv", CLASSES)
    curve = evaluate(street, classes)["alarm_curve"]
    assert [point["event_recall"] for point in curve][-1] == 1
    for point in curve:
        given = evaluate(site.scan(), classes, threshold=point["threshold"])
        raised = evaluate(site.scan(events__threshold=point["threshold"]), classes)
        assert (given["counts_own_alarms"], given["label_accuracy"], raised["counts_own_alarms"]) == (
            False,
            None,
            True,
        )
        assert [alarm | {"label": None, "id": None} for alarm in raised["false_alarms"]] == given[
            "false_alarms"
        ]
        assert (point["false_alarms"], point["event_recall"]) == (
            len(raised["false_alarms"]),
            raised["event_recall"],
        )


@pytest.mark.parametrize("options", [{}, {"threshold": 0.56}])
def test_an_alarm_across_a_cut_is_one_alarm_of_both_files(site, tmp_path, options):
    first, second = site.record(0, "......ff").name, site.record(8, "fff.....").name
    site.record(4, "........", camera="door")
    run = site.scan()

    def outcome(**classes):
        table = pandas.DataFrame({"video": [first, second], "class": [classes.get("a"), classes.get("b")]})
        listed = write(tmp_path / "list.txt", "\n".join(classes.get("only", (first, second))))
        result = evaluate(run, table, listed, **options)
        return result["event_recall"], [
            (a["video"], round(a["start"]), round(a["end"])) for a in result["false_alarms"]
        ]

    assert outcome() == (None, [(first, 6, 11)])
    assert outcome(b="fire") == outcome(a="fire") == outcome(a="fire", b="fire") == (1, [])
    assert outcome(only=[second]) == (None, [(second, 0, 3)])


def test_each_incident_of_a_video_has_its_own_class(site, tmp_path):
    site.add("a.mp4", "...fff........www.......")
    rows = "video,start_seconds,end_seconds,class\na.mp4,3,6,fire\na.mp4,14,17,flood\na.mp4,21,23,theft"
    result = evaluate(site.scan(), write(tmp_path / "times.csv", rows))
    assert (result["label_accuracy"], result["false_alarms"]) == (1, [])
    assert [(miss["class"], miss["start"], miss["end"]) for miss in result["misses"]] == [("theft", 21, 23)]


SPANS = st.lists(st.tuples(st.integers(0, 7), st.integers(0, 3)), max_size=3, unique=True)


@given(
    st.lists(st.tuples(st.lists(st.integers(0, 3), min_size=12, max_size=12), SPANS), min_size=1, max_size=4)
)
def test_misses_and_false_alarms_are_those_of_a_count_frame_by_frame(videos):
    scores, truth, missed, false = [], [], [], []
    for number, (values, spans) in enumerate(videos):
        name, is_high, is_abnormal = f"v{number}.mp4", np.array(values) >= 2, np.zeros(12, bool)
        scores += [(name, frame, value) for frame, value in enumerate(values)]
        truth += [(name, str(start), str(start + length)) for start, length in spans] or [(name, "", "")]
        for start, length in spans:
            is_abnormal[start : start + length + 1] = True
            missed += [] if is_high[start : start + length + 1].any() else [(name, start)]
        false += [(name, start) for start, end in runs(is_high) if not is_abnormal[start:end].any()]
    result = evaluate(
        pandas.DataFrame(scores, columns=["video", "frame", "score"]),
        pandas.DataFrame(truth, columns=["video", "start", "end"]),
        threshold=2,
        resamples=0,
    )
    for name, expected in (("misses", missed), ("false_alarms", false)):
        assert sorted((each["video"], each["start_frame"]) for each in result[name]) == sorted(expected)


@pytest.mark.parametrize(
    "text",
    [
        "video,class\na.mp4,fight\nb.mp4,normal\na.mp4,Fight\n",
        "\ufeffMy clips\r\n\r\nVideo; Class\r\na.mp4; fight\r\n;\r\nb.mp4; NONE\r\n",
        "class\tcamera\tvideo\tlabelled_by\nfight\t7\ta.mp4\tauthors\n\t8\tb.mp4\tauthors\n",
    ],
)
def test_a_table_of_classes_is_read_as_people_save_it(tmp_path, text):
    file = write(tmp_path / "classes.csv", text)
    labels = read_annotations(file).labels
    assert {name: label.category for name, label in labels.items()} == {"a.mp4": "fight", "b.mp4": None}
    assert read_video_labels(file) == {"a.mp4": True, "b.mp4": False}
    assert not read_annotations(file).has_times


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,class\na.mp4,fight\na.mp4,normal\n", "line 3: a.mp4 already has the class fight"),
        ("video,class\n,fight\n", "line 2: the video cell is empty"),
        ("video,class,start_time,end_time\na.mp4,fight,1,2\n", "is not a known one"),
    ],
)
def test_an_unclear_table_of_classes_is_refused(tmp_path, text, message):
    with pytest.raises(DualVadError, match=message):
        read_annotations(write(tmp_path / "classes.csv", text))


def test_frames_after_a_class_are_still_times(tmp_path):
    file = write(tmp_path / "lines.csv", "video,class,s1,e1\na.mp4,fight,3,9\n")
    assert read_annotations(file).labels["a.mp4"].intervals == [(3, 9)]


def test_a_label_names_the_datasets_spellings_of_its_class():
    assert all(
        names_class("traffic accident", name) for name in ("RoadAccidents", "Traffic_accident", "CarAccident")
    )
    assert not names_class("fall", "Object_falling") and not names_class("fight", "Assault")


def test_the_commands_list_the_mistakes_and_leave_out_what_needs_times(street, cli, tmp_path):
    classes = f"--annotations={write(tmp_path / 'classes.csv', CLASSES)}"
    printed = cli("evaluate", street.folder, classes).out
    assert "frame_auc" not in printed and "theft.mp4" in printed.partition("Misses")[2].partition("False")[0]
    assert json.loads(cli("evaluate", street.folder, classes, "--json").out)["label_accuracy"] == 0.5
    assert "event_recall:" in cli("compare", street.folder, street.folder, classes).out
    assert (
        compare([street, street], tmp_path / "classes.csv")["results"][1]["difference"]["event_recall"] == 0
    )
    assert cli("evaluate", street.folder, classes, "--analyses").code == 2


def test_the_report_shows_the_mistakes_with_their_pictures(street, tmp_path):
    page = write_report(street, write(tmp_path / "classes.csv", CLASSES)).read().decode()
    misses, _, rest = page.partition('<h2 id="misses">')[2].partition('<h2 id="false-alarms">')
    false_alarms = rest.partition('<h2 id="timelines">')[0]
    assert (misses.count("<article"), misses.count("<img"), false_alarms.count("<article")) == (1, 6, 2)
    assert "&lt;theft&gt;" in misses and "<theft>" not in page and "lamp.mp4" in false_alarms
    assert 'id="alarm-curve"' in page and 'id="roc"' not in page and 'class="truth"' not in page


def test_the_benchmarks_level_lets_only_the_allowed_share_of_each_kind_of_normal_video_alarm():
    def normal(folder, scores):
        return [Top(DevelopmentVideo(f"{folder}/{score}.mp4", None, "a"), score, "") for score in scores]

    videos, clips = normal("normal", np.arange(100) / 200), normal("fights", np.arange(100) / 100)
    assert sum(top.score >= chosen_level(videos) for top in videos) == 2
    assert sum(top.score >= chosen_level(videos + clips) for top in clips) == 5


@pytest.mark.parametrize(
    ("label", "category", "is_right"),
    [
        ("violence", "Fighting", True),
        ("assault", "fight", True),
        ("fall", "People_falling", True),
        ("violence", "Stealing", False),
        ("fall", "flood", False),
    ],
)
def test_a_label_of_the_right_family(label, category, is_right):
    assert names_family(label, category, load_settings("scan", "cpu").screen.incidents) == is_right


SPANS = st.lists(st.tuples(st.integers(0, 30), st.integers(1, 20)), max_size=5)


@given(SPANS, SPANS)
def test_an_alarm_is_false_unless_it_overlaps_an_incident_however_alarms_nest(alarmed, annotated):
    (starts, ends), (firsts, stops) = (
        np.array(sorted(spans), int).reshape(-1, 2).cumsum(axis=1).T for spans in (alarmed, annotated)
    )
    overlaps = (starts[:, None] < stops) & (firsts < ends[:, None])
    incidents = SimpleNamespace(starts=firsts[::-1], ends=stops[::-1], footage=None)
    outcomes = Outcomes(incidents, Alarms(starts, ends, starts, np.ones(len(starts))))
    assert outcomes.is_false.tolist() == (~overlaps.any(axis=1)).tolist()
    assert outcomes.is_found.tolist() == overlaps.any(axis=0)[::-1].tolist()


@pytest.mark.parametrize("normal", ["normal", "", "-", "NA", "nan", "OK", "Normal Videos"])
def test_a_table_of_classes_may_have_columns_of_numbers_and_any_sign_for_no_class(tmp_path, normal):
    text = f"video,class,camera,fps\na.mp4,fall,1,25\nb.mp4,{normal},2,25\n"
    labels = read_annotations(write(tmp_path / "a.csv", text)).labels.values()
    assert [(label.category, label.intervals) for label in labels] == [("fall", []), (None, [])]


def test_a_normal_span_is_no_incident_and_an_instant_is_one(tmp_path):
    rows = ("a,0,2,normal", "a,2,2,fall", "b,0,5,Normal", "c,1,2,NA", "d,1,2,0")
    truth = read_annotations(write(tmp_path / "a.csv", "\n".join(["video,start_s,end_s,class", *rows])))
    found = [truth.incidents(label, "lavad", 50, np.arange(50) / 10) for label in truth.labels.values()]
    assert found == [[(20, 21, "fall")], [], [(10, 20, None)], [(10, 20, "0")]]
