"""Every table's recipe, with a tiny model in the plain loop. `tests/on_ray` covers the training itself."""

import json
import shutil

import pytest
from support import FIXTURES, ROOT, flags, write

from benchmarks.harness.footage import shots
from dualvad_ray import DualVadError, Run, evaluate, load_settings, probe_dataset, reproduce
from dualvad_ray.evaluation.readouts import read_as
from dualvad_ray.qa.records import read_qa
from dualvad_ray.reproduction.recipe import read_datasets, read_recipe

RECIPES = sorted((ROOT / "configs/tables").glob("*.yaml"))
SMALL = flags(
    model__name=FIXTURES / "v1/model",
    clips__frames=2,
    segments__detector="pyscenedetect",
    segments__scorer="none",
    qa__abnormal_threshold=0,
    qa__types="true_false",
    allocation__video_frames=2,
)


@pytest.fixture(scope="module")
def bench(tmp_path_factory, no_ray, cli, tiny):
    """Give a function that runs a recipe, always into the same folder."""
    folder, trained = tmp_path_factory.mktemp("bench"), []
    for seed, name in enumerate(("fall", "calm", "other")):
        shots(folder / "videos" / f"{name}.mp4", [50], seed=seed)
    write(folder / "labels.csv", "video,start,end\nfall,16,40\ncalm,,\n")
    write(folder / "test.txt", "fall.mp4\ncalm.mp4\n")
    write(folder / "train.txt", "other.mp4\n")
    files = "{videos: videos, annotations: labels.csv, test_list: test.txt, train_list: train.txt}"
    data = write(
        folder / "data.yaml", "".join(f"{name}: {files}\n" for name in ("UCF-Crime", "XD-Violence", "MSAD"))
    )

    def train(qa, out, settings):
        trained.append((out.name, {record.video for record in read_qa(qa).records}))
        return FIXTURES / "v1/adapter"

    def run(recipe, *more):
        options = ["--config=cpu", *SMALL, f"--set=screen.model={tiny('siglip')}", *more]
        result = cli("reproduce", recipe, f"--data={data}", f"--out={folder}/out", *options)
        assert result.code == 0, result.err
        return json.loads(result.out) if "--json" in more else result.out

    run.folder, run.trained = folder, trained
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dualvad_ray.reproduction.shared_work.train", train)
        patch.setattr("dualvad_ray.vlm.prober.CAPTION_TOKENS", 3)
        yield run


def recipe_named(name):
    return ROOT / "configs/tables" / f"{name}.yaml"


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda file: file.stem)
def test_every_recipe_fills_its_table(bench, recipe, tiny, tmp_path):
    if recipe.stem == "probe_vad_backbones":
        shutil.copy(ROOT / "configs/probe_vad.yaml", tmp_path)
        text = recipe.read_text().replace("Qwen/Qwen3-VL-8B-Instruct", tiny("qwen3_vl"))
        recipe = write(tmp_path / "tables" / recipe.name, text)
    table, written = bench(recipe, "--json"), read_recipe(recipe)
    cells = [cell for row in table["rows"] for cell in row["cells"]]
    assert len(cells) == len(written.rows) * len(written.columns)
    assert None not in [cell["value"] for cell in cells]
    assert any(cell["published"] for cell in cells)
    assert all(videos == {"other.mp4"} for _, videos in bench.trained)


def test_a_dry_run_lists_each_piece_of_work_once_until_it_is_done(bench, tmp_path, monkeypatch):
    monkeypatch.setattr("dualvad_ray.runs.trial.MOST_SPANS", 1)
    recipe, out = recipe_named("probe_vad_smoothing"), f"--out={tmp_path}/out"
    left = bench(recipe, out, "--trial", "--json")["left"]
    assert len({each["dataset"] for each in left}) == len(left) > 0 and not (tmp_path / "out").exists()
    assert all(each["seconds"] > 0 and each["work"].startswith("2 videos") for each in left)
    assert "a QA set, and fine-tuning" in bench(recipe_named("dual_vad_benchmarks"), out, "--dry-run")
    bench(recipe)
    assert "All of its work is done" in bench(recipe, "--dry-run")


def test_rows_and_tables_share_their_work(bench):
    def runs(*names):
        rows = (row for name in names for row in bench(recipe_named(name), "--json")["rows"])
        return {cell["run"] for row in rows for cell in row["cells"] if "msad" in cell["run"]}

    assert len(runs("probe_vad_main", "probe_vad_threshold_grids", "probe_vad_smoothing")) == 1
    assert len(runs("probe_vad_scoring")) == 2
    bench.trained.clear()
    bench(recipe_named("dual_vad_benchmarks"))
    bench(recipe_named("dual_vad_video_level"))
    bench(recipe_named("dual_vad_video_level"), "--set=clips.frames=1", "--set=probe.temperature=2")
    assert len({name for name, _ in bench.trained}) == 3


def test_a_shared_run_keeps_the_common_smoothing_and_serves_any_temperature(bench):
    def cell(*more):
        return bench(recipe_named("probe_vad_smoothing"), "--row=Sigma of 0 clips", "--json", *more)["rows"][
            0
        ]["cells"][0]

    run = Run(cell("--set=probe.temperature=2")["run"])
    assert (run.settings.timeline.sigma, run.settings.probe.temperature) == (160, 2)
    assert cell()["run"] == str(run.folder)


@pytest.mark.parametrize(
    ("recipe", "row", "setting"),
    [
        ("probe_vad_threshold_grids", "Mostly low", "probe.thresholds=0.1,0.2,0.3,0.6,1"),
        ("probe_vad_scoring", "Generated score", "probe.scorer=generated"),
    ],
)
def test_a_row_read_from_stored_likelihoods_equals_a_run_of_its_own(bench, tmp_path, recipe, row, setting):
    cell = bench(recipe_named(recipe), f"--row={row.upper()}", "--json")["rows"][0]["cells"][-2]
    overrides = [*(flag.removeprefix("--set=") for flag in SMALL), setting]
    settings = load_settings(ROOT / "configs/probe_vad.yaml", "cpu", overrides=overrides)
    own = probe_dataset(bench.folder / "videos", tmp_path / "run", settings, only=bench.folder / "test.txt")
    (readout,) = (each.read for each in read_recipe(recipe_named(recipe)).rows if each.name == row)
    read = read_as(Run(cell["run"]), readout).load(["fall.mp4"])["fall.mp4"].raw
    assert read == pytest.approx(dict(own.each_video("timeline"))["fall.mp4"]["raw"].to_numpy(), abs=1e-5)
    assert cell["value"] == pytest.approx(100 * evaluate(own, bench.folder / "labels.csv")["frame_auc"])


def test_the_table_is_printed_with_the_published_figures(bench):
    lines = bench(recipe_named("probe_vad_threshold_count")).splitlines()
    assert lines[0].startswith("Probe-VAD, Table VIII")
    assert [line.split()[-1] for line in lines if "2 thresholds" in line] == ["87.15", "77.51"]


@pytest.mark.parametrize(
    ("recipe", "data", "message"),
    [
        ("probe_vad_answers", "ucf_crime: {videos: v, annotations: a}", "needs msad"),
        ("probe_vad_answers", "msad: {videos: v}", "msad, annotations: Field required"),
        ("probe_vad_answers", "msad: {videos: v, annotations: a}", "no such file"),
        ("probe_vad_answers", "msad: {videos: v, annotations: classes.csv}", "needs the incidents' times"),
        ("dual_vad_sampling", "ucf_crime: {videos: v, annotations: a.csv}", "needs a train_list"),
        ("probe_vad_threshold_count", "msad: {videos: v, annotations: a.csv}", "0.2 among probe.thresholds"),
    ],
)
def test_a_mistake_is_refused_before_any_work(tmp_path, recipe, data, message):
    write(tmp_path / "a.csv", "video,start,end\nv,1,2\n")
    write(tmp_path / "classes.csv", "video,class\nv,fire\n")
    with pytest.raises(DualVadError, match=message):
        reproduce(
            recipe_named(recipe),
            write(tmp_path / "d.yaml", data),
            tmp_path / "out",
            configs=["cpu"],
            overrides=["probe.thresholds=0.5,1"] * ("count" in recipe),
        )
    assert not (tmp_path / "out").exists()


def test_the_example_names_every_dataset():
    datasets = read_datasets(ROOT / "configs/datasets.example.yaml")
    assert datasets.keys() == {column.dataset for file in RECIPES for column in read_recipe(file).columns}


def test_an_incomplete_test_set_is_refused_before_any_work_or_named_in_the_table(bench, cli, tmp_path):
    write(tmp_path / "test.txt", "fall.mp4\ncalm.mp4\nlost.mp4\n")
    write(tmp_path / "labels.csv", "video,start,end\nfall,16,40\ncalm,,\nlost,,\n")
    files = f"videos: {bench.folder}/videos, annotations: labels.csv, test_list: test.txt"
    data = write(tmp_path / "data.yaml", f"ucf_crime: {{{files}}}")
    command = ["reproduce", recipe_named("probe_vad_main"), f"--data={data}", f"--out={tmp_path}/out", *SMALL]
    assert ("only 2 of the 3 videos" in cli(*command).err, (tmp_path / "out").exists()) == (True, False)
    assert "Ours leaves out 1 video of the test set." in cli(*command, "--allow-missing").out
