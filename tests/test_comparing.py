"""Scores mean the same as a run, as its timeline and as its export."""

import json

import numpy as np
import pandas
import pytest
from support import write

from dualvad_ray import compare, evaluate
from dualvad_ray.errors import InputError

SAME = ("frames", "positive_frames", "frame_auc", "frame_ap", "video_auc")


@pytest.fixture(params=["scan", "probe"])
def scored(request, site, archive, tmp_path):
    """The scan has joined files and steps that are unevenly spaced. No video ends on a whole stride."""
    if request.param == "scan":
        names = [site.record(0, "...ff").name, site.record(5, "f..e.").name, site.add("c.mp4", ".e.").name]
        run = site.scan()
    else:
        names = [archive.add(f"{name}.mp4", name).name for name in ("1283", "5911", "26")]
        run = archive.score(timeline__sigma=9, clips__stride=7)
    rows = f"{names[0]},3,5\n{names[1]},0,1\n{names[2]},,"
    return run, write(tmp_path / "truth.csv", f"video,start_seconds,end_seconds\n{rows}")


def test_a_timeline_and_an_export_give_the_runs_figures(scored, cli, tmp_path):
    run, truth = scored
    for _ in range(2):
        assert cli("export", run.folder, "--format=probe-vad", "--out", tmp_path / "export").code == 0
    run.timeline.to_pandas().to_csv(tmp_path / "timeline.csv", index=False)
    tables = (run.timeline, run.timeline.to_pandas(), run.folder / "timeline", tmp_path / "timeline.csv")
    expected = evaluate(run, truth)
    for scores in (*tables, tmp_path / "export"):
        result = evaluate(scores, truth)
        assert [result[name] for name in SAME] == pytest.approx([expected[name] for name in SAME])
    for sigma in (None, 40):
        own, exported = compare([run, tmp_path / "export"], truth, sigma=sigma)["results"]
        assert own["sigma"] == exported["sigma"] == (sigma or run.settings.timeline.sigma)
        assert all(exported["difference"][name] == 0 for name in ("frame_auc", "event_recall"))


def test_an_edited_export_is_read_as_it_is_now(scored, cli, tmp_path):
    run, truth = scored
    cli("export", run.folder, "--format=probe-vad", "--out", tmp_path / "export")
    for file in (tmp_path / "export").glob("*.json"):
        write(file, json.dumps(dict.fromkeys(json.loads(file.read_text()), 0.0)))
    assert evaluate(tmp_path / "export", truth)["frame_auc"] == 0.5


@pytest.fixture
def table(tmp_path):
    frames = np.arange(300)
    scores = ((frames >= 90) & (frames < 180)) + np.random.default_rng(0).normal(0, 1, 300)
    pandas.DataFrame({"video": "a", "frame": frames, "score": scores}).to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


def test_compare_shows_and_sets_each_sides_smoothing(table, cli, tmp_path):
    truth = write(tmp_path / "truth.csv", "video,start,end\na,90,179")
    folder = write(tmp_path / "theirs/a.json", json.dumps({16 * step: step for step in range(19)})).parent

    def compared(*flags):
        return cli("compare", table, folder, "--annotations", truth, *flags)

    assert "smoothed differently" in compared().err and "sigma in frames" in compared().out
    for flags, sigmas in (([], [0, 160]), (["--sigma=8"], [8, 8]), (["--sigma=8", "--sigma=own"], [8, 160])):
        results = json.loads(compared(*flags, "--json").out)["results"]
        assert [result["sigma"] for result in results] == sigmas
        assert results[0]["frame_auc"] == evaluate(table, truth, sigma=sigmas[0])["frame_auc"]
    assert [compared(*flags).code for flags in (["--sigma=1"] * 3, ["--sigma=wide"])] == [2, 2]


def test_seconds_need_a_frame_rate_and_whole_ones_get_a_warning(table, tmp_path, caplog):
    truth = write(tmp_path / "truth.csv", "video,label,start,end\na.mp4,fall,3.0,6.0")
    with pytest.raises(InputError, match=r"is in seconds.*--fps"):
        evaluate(table, truth)
    assert evaluate(table, truth, fps=30)["positive_frames"] == 90
    evaluate(table, write(truth, "video,start,end\na,90,179"))
    assert "may be seconds" not in caplog.text
    evaluate(table, write(truth, "video,start,end\na,3,6"))
    assert "may be seconds" in caplog.text
