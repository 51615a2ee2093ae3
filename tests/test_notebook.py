"""The package as a researcher uses it in a notebook, and the commands that only print."""

import ast
import json

import matplotlib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from support import ROOT, write

import dualvad_ray
from dualvad_ray import DualVadError, Scorer, compare, evaluate, load_settings

matplotlib.use("agg")

LABELS = pd.DataFrame({"Video": ["a", "b", "c", "d"], "start": [2, 1, None, None], "end": [3, 2, None, None]})


def scores(seed):
    values = np.random.default_rng(seed).random(20)
    return pd.DataFrame({"video": np.repeat(list("abcd"), 5), "frame": [*range(5)] * 4, "Score": values})


def test_the_public_names_are_listed_and_typed():
    stub = ast.parse((ROOT / "dualvad_ray/__init__.pyi").read_text())
    typed = {name.asname for line in stub.body if isinstance(line, ast.ImportFrom) for name in line.names}
    assert typed == set(dir(dualvad_ray)) - {"__version__"} == set(dualvad_ray.__all__)
    assert all(callable(getattr(dualvad_ray, name)) for name in typed)
    assert (ROOT / "dualvad_ray/py.typed").exists()


def test_tables_in_memory_evaluate_as_their_files(tmp_path):
    scores(0).to_csv(tmp_path / "s.csv")
    LABELS.to_csv(tmp_path / "a.csv", index=False)
    expected = evaluate(tmp_path / "s.csv", tmp_path / "a.csv")
    assert evaluate(scores(0), LABELS) == expected
    assert evaluate(pa.table(scores(0).astype({"video": "category"})), pa.table(LABELS)) == expected
    with pytest.raises(DualVadError, match="the given table needs one column score"):
        evaluate(scores(0).drop(columns="Score"), LABELS)


@pytest.mark.parametrize(
    ("written", "name"),
    [("UCF-Crime", "ucf_crime"), ("ucf", "ucf_crime"), ("XD Violence", "xd_violence"), ("MSAD", "msad")],
)
def test_datasets_go_by_their_usual_names(written, name):
    assert evaluate(scores(0), LABELS, dataset=written)["dataset"] == name
    assert load_settings("cpu", overrides={"evaluation.dataset": written}).evaluation.dataset == name


def test_many_sets_of_scores_are_compared_in_pairs_with_the_first(cli, tmp_path):
    result = compare({"x": scores(0), "y": scores(1), "z": scores(2)}, LABELS)
    pair = evaluate(scores(2), LABELS, compare=scores(0))
    assert [each["scores"] for each in result["results"]] == ["x", "y", "z"]
    assert result["results"][2]["difference"] == pair["comparison"]["difference"]

    files = [write(tmp_path / f"{at}.csv", scores(at)[: 20 - 5 * (at == 2)].to_csv()) for at in range(3)]
    labels = f"--annotations={write(tmp_path / 'a.csv', LABELS.to_csv(index=False))}"
    assert "1 missing: d" in cli("compare", *files, labels).err
    printed = cli("compare", *files, labels, "--allow-missing", "--dataset=Custom").out
    assert "On the 3 videos" in printed
    assert printed.count("2.csv") == 5
    assert "two or more" in cli("compare", files[0], labels).err
    assert "must be one of" in cli("evaluate", files[0], labels, "--dataset=kinetics").err


def test_pil_images_score_as_their_pixels(configure):
    scorer, pixels = Scorer(configure()), np.random.default_rng(0).integers(0, 256, (2, 40, 60, 3), np.uint8)
    result = scorer.score_clip([Image.fromarray(frame).convert("RGBA") for frame in pixels])
    assert result == scorer.score_clip(pixels) == scorer.score_clip(pixels.astype(np.float32))
    assert f"score {result.score:.3f}" in repr(result)
    assert result.plot().lines[0].get_ydata().tolist() == result.profile
    with pytest.raises(DualVadError, match="multiply them by 255"):
        scorer.score_clip(pixels / 255)


def test_results_say_what_they_are_and_plot(configure, footage, archive):
    result = Scorer(configure(events__threshold=0.0)).score(footage / "day 1/gate.mp4")
    assert repr(result).startswith(
        f"<Result of 'gate.mp4': {result.duration:.1f} s, score {result.score:.3f}, 1 event"
    )
    assert result.plot().lines[1].get_ydata().tolist() == result.timeline["score"].to_pylist()
    assert repr(load_settings("fast", count_gpus=None)).startswith(
        "Settings(clips.grid=4, segments.enabled=True"
    )

    archive.add("$a^$.mp4", "0190")
    archive.add("b.mp4", "0110")
    run = archive.score()
    assert [run.plot().get_title(), run.plot("b").get_title()] == ["$a^$.mp4", "b.mp4"]
    run.plot().figure.canvas.draw()
    with pytest.raises(DualVadError, match="name one of"):
        run.plot("c")


@pytest.mark.parametrize("changed", [[], ["--changed"]])
def test_the_settings_in_force_are_printed_as_a_config(cli, tmp_path, changed):
    given = ["prompt.yes_answers=YES", "cameras.masks.gate=0,0,0.5,0.5", "video.fps.a b=5"]
    printed = cli(
        "settings", "--config=scan", "--config=gpu", *(f"--set={each}" for each in given), *changed
    ).out
    again = load_settings(write(tmp_path / "c.yaml", printed), count_gpus=None)
    assert again == load_settings("scan", "gpu", overrides=given)


def test_a_runs_settings_are_printed(cli, archive):
    archive.add("a.mp4", "01")
    archive.score()
    assert json.loads(cli("settings", archive.out, "--json").out)["job"]["unit_clips"] == 2
