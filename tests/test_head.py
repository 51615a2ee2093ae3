"""What is done with a scan's stored embeddings: the trained head, and VERA's retrieval."""

import numpy as np
import pytest
from scanning import found
from scipy.special import softmax
from support import saved_as, write

from benchmarks.harness.colours import ColourTower
from dualvad_ray import DualVadError, evaluate, load_settings, train_head
from dualvad_ray.datasets.video_labels import read_video_labels
from dualvad_ray.scan.head import LabelledFrames, fit_head
from dualvad_ray.store.embeddings import embeddings_of
from dualvad_ray.timeline.scores import vera_retrieval

TIMES = "video,start_seconds,end_seconds\n" + "".join(f"fire{at}.mp4,4,8\n" for at in range(3))
LABELS = "video,label\n" + "".join(f"fire{at}.mp4,fire\npool{at}.mp4,normal\n" for at in range(3))


@pytest.fixture
def site(wide_site):
    return wide_site


@pytest.fixture
def pools(site):
    """Three fires, and three swimming pools that the sentences take for floods."""
    for at in range(3):
        site.add(f"fire{at}.mp4", "....ffff...." + "." * at)
        site.add(f"pool{at}.mp4", "....wwww...." + "." * at)
    return site


@pytest.mark.parametrize(("flag", "text"), [("annotations", TIMES), ("labels", LABELS)])
def test_a_head_stops_false_alarms_in_new_footage_with_no_frame_embedded_again(
    pools, cli, tmp_path, flag, text
):
    assert [label for label, *_ in found(pools.scan())].count("flood") == 3
    result = cli(
        "train-head", pools.out, f"--{flag}={write(tmp_path / 'a.csv', text)}", f"--out={tmp_path}/head.yaml"
    )
    assert "of 6 videos, 3 with an incident" in result.out
    head = load_settings("cpu", tmp_path / "head.yaml").screen.head
    assert {label for label, *_ in found(pools.scan(screen__head=head))} == {"fire"}
    assert ColourTower.embedded == 0
    pools.add("new.mp4", "..wwww......ffff....")
    events = [e for e in pools.scan(screen__head=head).events.to_pylist() if e["video"] == "new.mp4"]
    assert [(event["label"], round(event["start"])) for event in events] == [("fire", 12)]

    first = (tmp_path / "head.yaml").read_text()  # A head in the run does not change what is learnt.
    train_head(
        pools.out,
        tmp_path / "head.yaml",
        only=write(
            tmp_path / "l.txt", "\n".join(f"{k}{at}.mp4" for k in ("fire", "pool") for at in range(3))
        ),
        **{flag: tmp_path / "a.csv"},
    )
    assert (tmp_path / "head.yaml").read_text() == first
    assert [label for label, *_ in found(pools.scan())].count("flood") == 4


def test_what_cannot_be_learnt_from_is_refused(pools, tmp_path):
    run, out = pools.scan(), tmp_path / "head.yaml"
    for message, given in {
        "either": {},
        "normal footage too": {"labels": write(tmp_path / "a.csv", "video,label\nfire0,fire\n")},
        "no incident": {"labels": write(tmp_path / "b.csv", "video,label\npool0,0\nother,1\n")},
        "both normal and abnormal": {"labels": write(tmp_path / "c.csv", "video,label\na,0\na,1\n")},
    }.items():
        with pytest.raises(DualVadError, match=message):
            train_head(run, out, **given)
    assert not out.exists()
    with pytest.raises(DualVadError, match="another encoder"):
        pools.scan(screen__head=[1, 2])


@saved_as
def test_labels_as_people_save_them(tmp_path, save):
    labels = read_video_labels(
        write(tmp_path / "l.csv", save("video,label\na.mp4,Normal\nb.mp4,fall\nc.mp4,0\n"))
    )
    assert list(labels.values()) == [False, True, False]


def test_any_spelling_of_zero_is_normal_and_the_other_labels_are_listed(tmp_path, caplog):
    normal, others = ["0.00", "0,0", "0.000e+00", "Normal.", "None", "N"], ["0.5", "10", "nromal"]
    rows = "".join(f"{at}.mp4;{label}\n" for at, label in enumerate(normal + others))
    with caplog.at_level("INFO", "dualvad_ray"):
        labels = read_video_labels(write(tmp_path / "l.csv", f"video;label\n{rows}"))
    assert list(labels.values()) == [False] * len(normal) + [True] * len(others)
    assert caplog.messages[-1].endswith("count as incidents: 0.5, 10, nromal")


def test_the_fit_equals_scikit_learns():
    from sklearn.linear_model import LogisticRegression

    from dualvad_ray.scan import head

    vectors, abnormal = np.random.default_rng(0).normal(size=(40, 5)) / 4, np.arange(40) % 2 == 0
    vectors[abnormal, 0] += 0.3
    videos = [
        LabelledFrames(vectors[[at]], np.array([head.MIDDLE_POINTS]), abnormal[[at]]) for at in range(40)
    ]
    expected = LogisticRegression(C=head.PRIOR_DEVIATION**2, tol=1e-8).fit(vectors, abnormal)
    assert fit_head(videos) / head.POINTS_A_LOGIT == pytest.approx(
        [*expected.coef_[0], *expected.intercept_], abs=0.02
    )


def test_each_of_a_cameras_joined_files_gets_its_own_embeddings(site):
    names = [site.record(6 * at, seconds).name for at, seconds in enumerate(("......", "..ff..", "ww...."))]
    stored = dict(embeddings_of(site.scan(), names))
    colours = [stored[name].at(np.array([2, 12]))[:, :2].round(1).tolist() for name in names]
    assert np.allclose(colours, [[[0, 0], [0, 0]], [[0, 0], [0.1, 0]], [[0, 0.1], [0, 0]]], atol=0.01)


def test_retrieval_is_the_weighted_mean_of_the_most_similar_clips():
    random = np.random.default_rng(0)
    scores, vectors = random.random(300), random.normal(size=(300, 8))
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = np.argsort(-unit @ unit.T, axis=1)[:, :45]
    expected = [
        softmax(10 * unit[near] @ own) @ scores[near] for own, near in zip(unit, nearest, strict=True)
    ]
    assert vera_retrieval(scores, vectors) == pytest.approx(expected, abs=1e-5)
    assert vera_retrieval(scores[:1], vectors[:1]) == pytest.approx(scores[:1])


def test_retrieval_lends_a_score_to_the_clips_that_look_alike(site, tmp_path):
    site.add("v.mp4", "....ffff....ffff....", still=True)
    scan, labels = (
        site.scan(clips__stride=7),
        write(tmp_path / "a.csv", "video,start,end\nv,16,31\nv,48,63\n"),
    )
    rows = "".join(f"v,{frame},{int(16 <= frame < 32)}\n" for frame in range(0, 80, 4))
    scores = write(tmp_path / "s.csv", f"video,frame,score\n{rows}")  # They miss the second fire.
    assert evaluate(scores, labels)["frame_auc"] == 0.75
    result = evaluate(scores, labels, vera_retrieval=True, embeddings=site.out)
    assert (result["vera_steps"], result["frame_auc"]) == (["retrieval"], 1)
    assert evaluate(scan, labels, vera_retrieval=True)["vera_steps"] == ["retrieval"]
    with pytest.raises(DualVadError, match="give --embeddings"):
        evaluate(scores, labels, vera_retrieval=True)


@pytest.mark.parametrize(
    ("flag", "text"), [("annotations", TIMES), ("labels", LABELS)], ids=["times", "labels"]
)
def test_a_misspelt_name_is_pointed_out(pools, tmp_path, caplog, flag, text):
    given = {flag: write(tmp_path / "a.csv", text.replace("fire1", "fire_1"))}
    train_head(pools.scan(), tmp_path / "head.yaml", **given)
    assert "a.csv: fire_1.mp4. Check their spelling" in caplog.text
    with pytest.raises(DualVadError, match="overwrite"):
        train_head(pools.out, given[flag], **given)
