import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.ndimage import gaussian_filter1d
from sklearn.metrics import roc_auc_score
from support import ROOT, run_with_scores, saved_as, write

from benchmarks.harness.footage import shots
from dualvad_ray import evaluate, load_settings
from dualvad_ray.errors import InputError

NAMES = (
    "positive_frames",
    "frame_auc",
    "frame_ap",
    "frame_pr_auc_trapezoid",
    "abnormal_only_auc",
    "video_auc",
)
RIGHT = {
    "lavad": (84_331, 0.827138, 0.330563, 0.330154, 0.700697, 0.888405),
    "official": (84_338, 0.827116, 0.330551, 0.330152, 0.700645, 0.888405),
}


@pytest.mark.parametrize(
    ("protocol", "annotations", "only"),
    [
        ("lavad", "lavad_urf/Temporal_Anomaly_Annotation_for_Testing_Videos.txt", "lavad_urf/test.txt"),
        ("lavad", "vadtree/Temporal_Anomaly_Annotation_for_Testing_Videos.txt", "vadtree/anomaly_test.txt"),
        ("official", "official/Temporal_Anomaly_Annotation.txt", "official/Anomaly_Test.txt"),
    ],
)
def test_published_scores_give_the_right_answers(data, protocol, annotations, only):
    folder = data / "annotations/ucf_crime"
    scores = data / "scores/ucf_crime_vadtree.parquet"
    result = evaluate(scores, folder / annotations, folder / only, protocol=protocol, resamples=50)
    assert (result["videos"], result["frames"], len(result["per_class"])) == (290, 1_111_808, 13)
    assert tuple(round(result[name], 6) for name in NAMES) == RIGHT[protocol]
    assert result["intervals"]["frame_auc"][0] < result["frame_auc"] < result["intervals"]["frame_auc"][1]


LEAN = """
import json, sys
from benchmarks.harness.processes import peak_megabytes
from dualvad_ray import evaluate
results = [evaluate(*sys.argv[1:], protocol=protocol) for protocol in ("lavad", "official")]
assert not {"torch", "ray"} & sys.modules.keys()
print(json.dumps([[r[name] for r in results] for name in ("videos", "frames", "positive_frames")]))
print(peak_megabytes())
"""


def test_xd_violence_at_full_size_without_torch_or_ray(data, tmp_path):
    folder = data / "annotations/xd_violence"
    rows = [line.split() for line in (folder / "vadtree/anomaly_test.txt").read_text().splitlines()]
    lengths = [int(row[2]) + 1 for row in rows]
    columns = {
        "video": np.repeat([row[0] for row in rows], lengths).tolist(),
        "frame": np.concatenate([np.arange(n) for n in lengths]),
    }
    pq.write_table(
        pa.table(columns | {"score": np.random.default_rng(0).random(sum(lengths))}), tmp_path / "s.parquet"
    )
    files = [tmp_path / "s.parquet", folder / "official/annotations.txt", folder / "vadtree/anomaly_test.txt"]
    counts, megabytes = subprocess.run(
        [sys.executable, "-c", LEAN, *files], cwd=ROOT, check=True, stdout=subprocess.PIPE
    ).stdout.splitlines()
    assert json.loads(counts) == [[800] * 2, [2_335_801] * 2, [539_562, 538_324]]
    assert int(megabytes) < 2000


def test_a_missing_normal_video_of_xd_violence_is_noticed_without_a_list(tmp_path):
    abnormal, normal = [f"{n}_label_G-0-0" for n in range(500)], [f"{n}_label_A" for n in range(299)]
    annotations = write(tmp_path / "annotations.txt", "".join(f"{name} 1 1\n" for name in abnormal))
    scores = write(tmp_path / "scores.csv", table(**dict.fromkeys(abnormal + normal, (0, 1))))
    with pytest.raises(InputError, match="only 299 of XD-Violence's 300 normal"):
        evaluate(scores, annotations)
    assert evaluate(scores, annotations, allow_missing=True)["videos"] == 799


def table(**videos):
    rows = (
        f"{name},{frame},{score}\n" for name, scores in videos.items() for frame, score in enumerate(scores)
    )
    return "video,frame,score\n" + "".join(rows)


@pytest.fixture
def small(tmp_path):
    scores = write(tmp_path / "s.csv", table(b=[0.1, 0.8, 0.1, 0.1], a=[0.2, 0.9, 0.7, 0.3]))
    return scores, write(tmp_path / "a.csv", "video,start,end\na.mp4,1,2\nb.mp4,,\n")


@saved_as
def test_figures_by_hand_from_tables_as_people_save_them(small, save):
    write(small[0], save(small[0].read_text()))
    result = evaluate(*small, threshold=0.75, fps=8 / 3600)
    assert [result[name] for name in ("frame_auc", "frame_ap", "video_auc")] == pytest.approx(
        [11 / 12, 5 / 6, 1]
    )
    assert (result["event_recall"], result["false_alarms_per_hour"]) == pytest.approx((1, 1))
    assert result["baselines"]["constant"] == {
        "frame_auc": 0.5,
        "frame_ap": 0.25,
        "frame_pr_auc_trapezoid": 0.625,
        "abnormal_only_auc": 0.5,
    }


@pytest.mark.parametrize(("protocol", "positive"), [("lavad", 3), ("official", 4), ("vera", 3)])
def test_msad_under_each_protocol(tmp_path, protocol, positive):
    scores = write(tmp_path / "s.csv", table(Fire_7=[0.5] * 6, MSAD_normal_testing_12=[0.1] * 6))
    header = "name,scenario,total frames,starting frame of anomaly,ending frame of anomaly"
    result = evaluate(scores, write(tmp_path / "a.csv", f"{header}\nFire_7,shop,6,3,6\n"), protocol=protocol)
    assert (result["dataset"], result["videos"], result["positive_frames"]) == ("msad", 2, positive)


@pytest.mark.parametrize(
    ("videos", "reason"),
    [({}, "missing: c"), ({"x/c": [1], "y/c": [1]}, "doubled: c"), ({"c": [1] * 40}, "another length: c")],
)
def test_unusable_videos_are_refused_by_name_or_counted(small, tmp_path, videos, reason):
    write(small[0], table(a=[0.2, 0.9, 0.7, 0.3], b=[0.1] * 4, **videos))
    only = write(tmp_path / "l.txt", "a 0 3 1\nb 0 3 0\nc 0 3 0\n")
    with pytest.raises(InputError, match=reason):
        evaluate(*small, only)
    assert evaluate(*small, only, allow_missing=True)["videos_left_out"] == 1


def test_an_undefined_metric_says_why(small, cli):
    write(small[1], "video,start,end\na,,\nb,,\n")
    assert "no frame is abnormal" in cli("evaluate", small[0], "--annotations", small[1]).out
    assert json.loads(cli("evaluate", small[0], "--annotations", small[1], "--json").out)["frame_auc"] is None


def add_an_abnormal_video(small):
    write(small[0], table(a=[0.2, 0.9, 0.7, 0.3], b=[0.1, 0.8, 0.1, 0.1], c=[0.6, 0.5, 0.1, 0.1]))
    write(small[1], small[1].read_text() + "c.mp4,1,1\n")


def test_a_metric_that_rests_on_one_video_has_no_interval(small):
    result = evaluate(*small, fps=1)
    assert list(result["undefined"]) == ["label_accuracy", "family_accuracy"]
    assert [name for name, bounds in result["intervals"].items() if bounds] == ["false_alarms_per_hour"]
    add_an_abnormal_video(small)
    intervals = evaluate(*small, fps=1)["intervals"]
    without = [name for name, bounds in intervals.items() if not bounds]
    assert without == ["video_auc", "normal_videos_with_alarm", "label_accuracy", "family_accuracy"]


def test_a_comparison_is_paired(small, cli):
    add_an_abnormal_video(small)
    difference = evaluate(*small, compare=small[0])["comparison"]["difference"]
    assert (difference["frame_auc"], difference["intervals"]["frame_auc"]) == (0, (0, 0))
    assert (
        "paired 95% interval"
        in cli("evaluate", small[0], "--annotations", small[1], "--compare", small[0]).out
    )


@pytest.fixture(scope="module")
def stored(tmp_path_factory, configure):
    folder, random = tmp_path_factory.mktemp("stored"), np.random.default_rng(0)
    raw = {name: 0.55 + 0.1 * random.random(100) for name in ("=1+1.mp4", "quiet.mp4")}
    raw["=1+1.mp4"][40:50] += 0.05
    for seed, name in enumerate(raw):
        shots(folder / "videos" / name, [1590], size=(16, 16), seed=seed)
    run = run_with_scores(
        folder / "videos", folder / "run", configure(), lambda name, centre: raw[name][centre // 16]
    )
    return run, write(folder / "a.csv", "video,start,end\n=1+1,600,799\nquiet,,\n"), raw


def test_a_run_and_its_export_are_smoothed_as_the_paper_does(stored, cli, tmp_path):
    run, annotations, raw = stored
    scores = np.concatenate([gaussian_filter1d(line, 10).repeat(16)[:1590] for line in raw.values()])
    expected = roc_auc_score(np.isin(np.arange(3180), range(600, 800)), scores)
    assert cli("export", run.folder, "--format=probe-vad", f"--out={tmp_path / 'json'}").code == 0
    only = write(tmp_path / "l.txt", "=1+1 0 1589 1\nquiet 0 1589 0\n")
    for source in (run.folder, tmp_path / "json"):
        assert evaluate(source, annotations, only)["frame_auc"] == pytest.approx(expected, abs=1e-9)


def test_veras_steps(stored):
    run, annotations, raw = stored
    taps, middle = np.exp(-(np.arange(-7, 8) ** 2) / 200), np.exp(-0.5 * ((np.arange(1590) - 795) / 795) ** 2)
    lines = [
        np.convolve(line, taps / taps.sum(), "same").round(1).repeat(16)[:1590] * middle
        for line in raw.values()
    ]
    steps = dict.fromkeys(("vera_smoothing", "vera_rounding", "vera_position_weights"), True)
    expected = roc_auc_score(np.isin(np.arange(3180), range(600, 799)), np.concatenate(lines))
    assert evaluate(run.folder, annotations, protocol="vera", **steps)["frame_auc"] == pytest.approx(expected)


def test_analyses_need_only_the_run(stored):
    result = evaluate(stored[0].folder, stored[1], analyses=True)
    found = result["analyses"]
    assert [len(found[name]) for name in ("thresholds", "intervals")] == [10, 9]
    for kind in ("mean_normal", "mean_abnormal"):  # A score is the mean of its profile.
        assert np.mean([row[kind] for row in found["thresholds"]]) == pytest.approx(result[kind])
    assert result["mean_gap"] == result["mean_abnormal"] - result["mean_normal"] > 0
    assert {row["variant"]: row["frame_auc"] for row in found["smoothing"]}["160 frames"] == result[
        "frame_auc"
    ]
    assert found["thresholds"][3]["frame_auc"] == pytest.approx(result["frame_auc"])


def test_the_csv_is_safe_in_a_spreadsheet(stored, cli, tmp_path):
    cli("export", stored[0].folder, "--format=csv", f"--out={tmp_path / 'e.csv'}")
    assert (tmp_path / "e.csv").read_text("utf-8-sig").splitlines()[1].startswith('"\'=1+1.mp4",')


def test_calibration(stored, cli, tmp_path, configure):
    run, _, raw = stored
    assert set(run.events["kind"].to_pylist()) == {"peak"}
    refused = cli("calibrate", run.folder, "--false-alarms-per-hour=1", f"--out={tmp_path / 'c.yaml'}")
    assert (refused.code, "too short" in refused.err, (tmp_path / "c.yaml").exists()) == (2, True, False)
    done = cli("calibrate", run.folder, "--false-alarms-per-hour=10", f"--out={tmp_path / 'c.yaml'}")
    assert "too short to confirm" in done.err
    settings = configure(events__threshold=load_settings("cpu", tmp_path / "c.yaml").events.threshold)
    again = run_with_scores(
        run.folder.parent / "videos", tmp_path / "run", settings, lambda n, c: raw[n][c // 16]
    )
    assert again.events["kind"].to_pylist() == ["alarm"]


@pytest.mark.parametrize("annotated", ["a_label_G 1 2\n", "video,start,end\na_label_G,1,2\n"])
@pytest.mark.parametrize("dataset", ["xd_violence", "custom"])
def test_a_comparison_pairs_unannotated_videos_however_they_are_spelled(tmp_path, annotated, dataset):
    abnormal, normal = [0.2, 0.9, 0.7, 0.3], [0.1, 0.8, 0.1, 0.1]
    first = write(tmp_path / "1.csv", table(**{"x/a_label_G.mp4": abnormal, "x/b_label_A.mp4": normal}))
    second = write(tmp_path / "2.csv", table(a_label_g=abnormal, b_label_a=normal))
    result = evaluate(first, write(tmp_path / "a.txt", annotated), compare=second, dataset=dataset)
    assert (result["videos"], result["comparison"]["difference"]["frame_auc"]) == (2, 0)


def test_a_video_of_one_row_has_its_tables_stride(small):
    write(small[0], "video,frame,score\na,0,0.9\na,32,0.2\nb,0,0.1\n")
    assert evaluate(*small)["frames"] == 64 + 32


@pytest.mark.parametrize("stride", [1, 4, 32])
def test_veras_smoothing_has_one_width_at_any_stride(small, stride):
    def scores(step):
        rows = (f"a,{frame},{(frame // 32 * 7) % 10 / 10}\n" for frame in range(0, 1280, step))
        return write(small[0], "video,frame,score\n" + "".join(rows))

    labels = write(small[1], "video,start,end\na,300,700\n")
    found, expected = (evaluate(scores(step), labels, vera_smoothing=True) for step in (stride, 16))
    assert found["frame_auc"] == expected["frame_auc"]


def test_the_scores_of_a_video_named_run_are_no_run(small, tmp_path):
    write(tmp_path / "json/run.json", '{"0": 0.9, "16": 0.1}')
    labels = write(small[1], "video,start,end\nrun.mp4,0,15\n")
    assert evaluate(tmp_path / "json", labels, sigma=0)["frame_auc"] == 1


@pytest.mark.parametrize(
    "option",
    [
        *({name: np.nan} for name in ("sigma", "threshold", "fps")),
        *({name: "other"} for name in ("dataset", "protocol", "video_score")),
        *({name: -1} for name in ("fps", "resamples")),
    ],
    ids=str,
)
def test_a_meaningless_option_is_named(small, option):
    with pytest.raises(InputError, match=next(iter(option))):
        evaluate(*small, **option)


def test_a_setting_that_evaluate_does_not_read_is_warned_of(small, cli):
    done = cli("evaluate", small[0], "--annotations", small[1], "--set=probe.temperature=2")
    assert (done.code, "probe.temperature" in done.err) == (0, True)
    assert cli("evaluate", small[0], "--annotations", small[1], "--set=Timeline.sigma=2").err == ""


def test_json_nested_too_deeply_is_refused(small, tmp_path):
    write(tmp_path / "json/a.json", "[" * 100_000)
    with pytest.raises(InputError, match=r"a\.json is not valid JSON"):
        evaluate(tmp_path / "json", small[1])


@pytest.mark.parametrize("digits", [19, 400, 5000])
@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("json/a.json", '{"0": 0.5, "HUGE": 0.5}'),
        ("json/a.json", '{"0": 0.5, "-HUGE": 0.5}'),
        ("s.csv", "video,frame,score\na,0,0.5\na,HUGE,0.5\n"),
        ("a.csv", "video,start,end\na,0,HUGE\n"),
        ("a.csv", "a.mp4 0 HUGE\n"),
        ("l.txt", "a 0 HUGE 1\n"),
    ],
)
def test_a_huge_frame_number_is_refused_with_its_file(small, tmp_path, file, text, digits):
    only = write(tmp_path / "l.txt", "a\n")
    write(tmp_path / file, text.replace("HUGE", "9" * digits))
    with pytest.raises(InputError, match=file):
        evaluate(tmp_path / "json" if file.endswith(".json") else small[0], small[1], only)
