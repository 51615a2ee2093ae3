"""Folders, lists and annotations as people have them."""

import itertools
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from support import saved_as, write

from dualvad_ray.datasets.annotations import read_annotations
from dualvad_ray.datasets.lists import read_list
from dualvad_ray.datasets.segment_table import SegmentTable
from dualvad_ray.datasets.sources import Sources
from dualvad_ray.errors import InputError, StoppedError
from dualvad_ray.storage import Location
from dualvad_ray.store.lock import claim
from dualvad_ray.video.names import Names, _fit, stem


def events_in(file):
    return {stem(name): label.intervals for name, label in read_annotations(file).labels.items()}


@saved_as
@pytest.mark.parametrize(
    "text",
    [
        "video,start,end\nFire_7.mp4,10,20\nFire_7.mp4,40,50\n",
        "name,scenario,total frames,starting frame of anomaly,ending frame of anomaly\n"
        "Fire_7,shop,99,10,20\nFire_7,shop,99,40,50\n",
        "Fire_7.mp4 Fire 10 20 40 50 -1 -1\n",
        "Fire_7 10 20 40 50\n",
        "name class start end start end\nFire_7.mp4 Fire 10 20 40 50\n",
        "video,start_frame,end_frame\nFire_7.mp4,10,20\nFire_7.mp4,40,50\n",
        "video,start,end\nFire_7,1e+01,20.0\nFire_7,40,50\n",
        "old clips/Fire_7.mp4 Fire,Car_accident 10 20 40 50\n",
    ],
)
def test_annotations(tmp_path, text, save):
    assert events_in(write(tmp_path / "a.txt", save(text))) == {"fire_7": [(10, 20), (40, 50)]}


@saved_as
@pytest.mark.parametrize(
    "text", ["A/x_1.mp4\ny.z#1.mp4\n", "x_1 0 99 1\ny.z#1 0 9 0\n", "/f/x_1_i3d.npy\n/f/y.z#1_i3d.npy\n"]
)
def test_lists(tmp_path, text, save):
    assert [stem(name) for name in read_list(write(tmp_path / "l.txt", save(text)))] == ["x_1", "y.z#1"]


@saved_as
def test_segment_tables(tmp_path, save):
    table = SegmentTable(
        write(tmp_path / "t.csv", save("video,start_frame,end_frame,score\nv,0,10,0.25\nv,10,30,0.5\n"))
    )
    assert table.scores("day/v.mp4", [(0, 10), (5, 20)]) == [0.25, 0.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.mp4 1 2\nb.mp4 1 x\n", "line 2"),
        ("a.mp4 1 2\n\nA.mp4 3 4\n", "line 3.*already annotated on line 1"),
        ("video,start,end\na,9,3\n", "line 2.*from 9 to 3"),
        ("video,start_frame,end_frame\na,1.5,3\n", "line 2.*whole number"),
        ("video,start,end\na,1,2,3\n", "line 2.*4 cells"),
        ("video,start_time,end_time\na,1,2\n", "line 1.*start_seconds,end_seconds"),
        ("Video;Start (ms);End (ms)\na;1;2\n", "line 1.*not a known one"),
        ("video;start;end\na;1.000;2.500\n", "line 2.*whole number"),
        ("video start duration\na 1 2\n", "line 1.*not a known one"),
        ("name,scenario,total frames,ending frame of anomaly\na,shop,1,2\n", "line 1.*MSAD's columns"),
        ("", "no annotations"),
    ],
)
def test_a_bad_line_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"a\.txt.*{message}"):
        read_annotations(write(tmp_path / "a.txt", text))


def test_a_class_with_no_times_is_warned_of(tmp_path, caplog):
    text = "video,start,end,class\na,,,fall\nb,,,Normal\nc,,,\nd,1,2,fall\n"
    assert events_in(write(tmp_path / "a.csv", text)) == {"a": [], "b": [], "c": [], "d": [(1, 2)]}
    assert caplog.messages[-1].endswith("count as normal: a")


@given(st.lists(st.sampled_from([*'a1 ,;"\n\t-.\0é', "video,start,end\n", ".mp4", " 0 9 1"]), max_size=25))
def test_any_text_is_read_or_refused_clearly(tmp_path_factory, pieces):
    file = write(tmp_path_factory.getbasetemp() / "any.txt", "".join(pieces))
    for read in (read_list, events_in):
        try:
            assert read(file)
        except InputError as error:
            assert "any.txt" in str(error)


def test_all_forms_of_the_real_annotations_agree(data):
    ucf = [events_in(file) for file in (data / "annotations/ucf_crime").glob("*/Temporal*")]
    assert len(ucf) == 3
    assert ucf[0] == ucf[1] == ucf[2]
    assert len(ucf[0]) == 290
    official = events_in(data / "annotations/xd_violence/official/annotations.txt")
    repackaged = events_in(
        data / "annotations/xd_violence/vadtree/temporal_anomaly_annotation_for_testing_videos.txt"
    )
    assert len(official) == 500
    assert {name: events for name, events in repackaged.items() if events} == official


def test_an_untidy_folder(tmp_path):
    for name in ("a.MP4", "sub/b.avi", "notes.txt", ".hidden.mp4", "sub/._b.avi"):
        write(tmp_path / name, "x")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    (tmp_path / "gone.mp4").symlink_to(tmp_path / "nowhere")
    (tmp_path / "itself.mp4").symlink_to(tmp_path / "itself.mp4")
    os.mkfifo(tmp_path / "pipe.mp4")
    listing = Sources(tmp_path).list()
    assert [video.name for video in listing.videos] == ["a.MP4", "sub/b.avi"]
    assert listing.skipped.total() == 7


def test_deep_nesting_is_refused(tmp_path):
    write(tmp_path.joinpath(*"d" * 40, "v.mp4"), "x")
    with pytest.raises(InputError, match="nested more than 32"):
        Sources(tmp_path).list()


def test_a_listed_video_that_the_dataset_ships_twice_counts_once(tmp_path):
    for folder in ("Testing_Normal_Videos_Anomaly", "Normal_Videos_for_Event_Recognition"):
        write(tmp_path / "ucf" / folder / "Normal_Videos_003_x264.mp4", "same")
    write(tmp_path / "ucf" / "Anomaly-Videos-Part-1" / "Abuse" / "Abuse001_x264.mp4", "other")
    listed = write(tmp_path / "list.txt", "Testing_Normal/Normal_Videos_003_x264.mp4\n")
    assert len(Sources(tmp_path / "ucf", listed).list().videos) == 1


def test_a_folder_has_one_writer_and_other_peoples_files_are_safe(tmp_path):
    with claim(Location.of(tmp_path), "run.json"), pytest.raises(InputError, match="another job"):
        claim(Location.of(tmp_path), "run.json").__enter__()
    write(tmp_path / "thesis.tex", "x")
    with pytest.raises(InputError, match="holds other files"):
        claim(Location.of(tmp_path), "run.json").__enter__()


def test_a_failed_write_leaves_the_old_file(tmp_path):
    file = Location.of(write(tmp_path / "f", "old"))
    with pytest.raises(StoppedError, match="No space left"), file.writing() as stream:
        stream.write(b"new")
        raise OSError(28, "No space left on device")
    assert [(f.name, f.read_text()) for f in tmp_path.iterdir()] == [("f", "old")]


def test_the_next_job_clears_what_a_killed_one_left_half_written(tmp_path):
    abandoned, in_use, other = (
        write(tmp_path / f".{name}.tmp", "x") for name in ("a" * 32, "b" * 32, "mine")
    )
    for file in (abandoned, other):
        os.utime(file, (0, 0))
    with claim(Location.of(tmp_path), "run.json"):
        assert set(tmp_path.glob(".*.tmp")) == {in_use, other}


PATHS = st.lists(st.sampled_from(["a", "A", "b", "v.mp4", "v.avi", "v"]), min_size=1, max_size=4).map(
    "/".join
)


@given(st.lists(PATHS, unique=True, max_size=30), PATHS)
def test_a_name_finds_those_that_share_most_of_its_path(known, wanted):
    fits = {name: _fit(wanted, name) for name in known if stem(name) == stem(wanted)}
    assert Names(known).find(wanted) == [name for name, fit in fits.items() if fit == max(fits.values())]


def test_among_thousands_of_files_of_one_name_a_path_is_compared_with_one(monkeypatch):
    known, compared = [f"{day}/{hour}/gate/30.10.mp4" for day in range(100) for hour in range(24)], []
    monkeypatch.setattr("dualvad_ray.video.names._fit", lambda *pair: compared.append(pair) or _fit(*pair))
    names = Names(known)
    assert [names.find(name) for name in known] == [[name] for name in known]
    assert len(compared) == len(known)


def test_a_path_never_finds_the_file_of_another_day():
    names = Names(["day 2/gate.mp4", "Part-1/Abuse/a.mp4"])
    assert [names.find(name) for name in ("day 1/gate.mp4", "Abuse/a", "features/a")] == [
        [],
        *[["Part-1/Abuse/a.mp4"]] * 2,
    ]


def test_masks_of_shanghaitech_and_avenue(tmp_path):
    marks = np.isin(np.arange(9), [0, 1, 5, 8])
    pictures = marks[:, None, None] * np.eye(3, dtype=np.uint8)
    for folder in ("npy", "mat"):
        write(tmp_path / folder / "._01.npy", "")
    np.save(tmp_path / "npy/01.npy", marks.astype(np.uint8))
    np.save(tmp_path / "npy/02.npy", 255 * pictures)
    cells = np.empty((1, 9), object)
    cells[0] = list(pictures)
    for number in (1, 2):
        savemat(tmp_path / f"mat/{number}_label.mat", {"volLabel": cells}, do_compression=True)
    events = np.array([[1, 6, 9], [2, 6, 9]], np.uint16)
    cells = np.empty((1, 2), object)
    cells[0, 0] = cells[0, 1] = events
    savemat(tmp_path / "avenue.mat", {"gt": cells})
    for source, protocol in itertools.product(("npy", "mat", "avenue.mat"), ("lavad", "official", "vera")):
        truth = read_annotations(tmp_path / source)
        spans = {name: truth.spans(label, protocol, 9, None) for name, label in truth.labels.items()}
        assert spans == {name: [(0, 2), (5, 6), (8, 9)] for name in ("01", "02")}


@pytest.mark.parametrize(
    "content", [np.zeros((1, 9)), np.array([0.2, 0.9]), np.array([{}], object), np.empty(0), b"text", None]
)
def test_what_is_no_mask_is_refused_with_the_forms_that_are(tmp_path, content):
    if isinstance(content, bytes):
        (tmp_path / "a.mat").write_bytes(content)
    elif content is not None:
        np.save(tmp_path / "a.npy", content)
    with pytest.raises(InputError, match="test_frame_mask"):
        read_annotations(tmp_path)


@saved_as
@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("video,label,start,end\na.mp4,fall,3.0,6.0\n", (3, 6)),
        ("video,start,end\na.mp4,30,61.5\n", (30, 61.5)),
        ("video,start,end\na.mp4,1:05,1:00:07.5\n", (65, 3607.5)),
        ("Video,Start (s),End (s)\na.mp4,3,6\n", (3, 6)),
        ("video,start,end\na.mp4,90.0,180.0\nb.mp4,,\n", None),
        ("video,start_frame,end_frame\na.mp4,3.0,6.0\n", None),
    ],
)
def test_seconds_are_not_taken_for_frames(tmp_path, caplog, text, seconds, save):
    truth = read_annotations(write(tmp_path / "a.csv", save(text)))
    assert truth.in_seconds == bool(seconds) and (
        not seconds or next(iter(truth.labels.values())).intervals == [seconds]
    )
    assert ("read as seconds" in caplog.text) == (bool(seconds) and "(s)" not in text)
