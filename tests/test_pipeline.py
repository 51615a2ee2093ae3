"""The list of stages, and what follows from what a stage declares."""

import ast
import dataclasses

import pytest
import torch
from support import ROOT, stamps

from benchmarks.harness.footage import shots
from benchmarks.harness.stand_in import PlainExecutor, StandIn
from dualvad_ray import Scorer, probe_dataset
from dualvad_ray.datasets.sources import Sources
from dualvad_ray.errors import SettingsError
from dualvad_ray.pipeline import feature_cache
from dualvad_ray.pipeline.clip_stage import CLIPS
from dualvad_ray.pipeline.pipeline import Pipeline
from dualvad_ray.pipeline.stage import Stage
from dualvad_ray.probe.dense import DenseProbeStage
from dualvad_ray.runs.scoring_job import score_videos
from dualvad_ray.scoring.methods import Probe, pipeline_for
from dualvad_ray.storage import Location
from dualvad_ray.store.outputs import Output, as_json


@dataclasses.dataclass
class Tally:
    clips: int


class TallyStage(Stage):
    pool, reads, depends_on = "allocate", (CLIPS,), ("qa.seed",)
    writes = Output("tally.json", as_json(Tally))

    def run(self, work, unit):
        units = DenseProbeStage(self.settings).units(work)
        return Tally(sum(len(work.outputs.read(CLIPS.of(each)).rows) for each in units))


def test_a_new_stage_needs_only_its_class_and_a_place_in_the_list(archive):
    archive.add("a.mp4", "12345")

    def score(**overrides):
        sources, pipeline = (
            Sources(archive.videos),
            Pipeline(archive.settings(**overrides), (*Probe.stages, TallyStage), StandIn),
        )
        score_videos(sources, sources.list(), Location.of(archive.out), pipeline, PlainExecutor(), False)
        return stamps(archive.out, "tally.json"), stamps(archive.out, "clips-*.parquet")

    tally, clips = score()
    assert [file.read_text() for file in tally] == ['{"clips": 5}']
    assert score() == (tally, clips)
    redone, kept = score(qa__seed=1)
    assert (redone.keys(), kept) == (tally.keys(), clips)
    assert redone != tally
    with pytest.raises(SettingsError, match=r"clips\.stride"):
        score(qa__seed=1, clips__stride=8)


@pytest.mark.parametrize(
    ("changed", "stale"),
    [
        ("timeline.sigma", ""),
        ("allocation.seed", "ClipAllocation DenseProbe WholeVideo"),
        ("prompt.system", "CoarseProbe SegmentScore ClipAllocation DenseProbe WholeVideo"),
        ("segments.max_seconds", "Segment CoarseProbe SegmentScore ClipAllocation DenseProbe WholeVideo"),
    ],
)
def test_a_setting_makes_stale_the_stages_that_rest_on_it(configure, changed, stale):
    stages = pipeline_for(configure("fast")).stale_stages([changed])
    assert [type(stage).__name__.removesuffix("Stage") for stage in stages] == stale.split()


def test_a_fast_job_equals_the_scorer_and_encodes_each_frame_once(no_ray, footage, tmp_path, configure):
    settings = configure("fast", clips__stride=4, job__unit_clips=2, allocation__clips_per_minute=30)
    run = probe_dataset(footage / "day 2", tmp_path / "run", settings)
    scorer = Scorer(settings.replace("job", unit_clips=32))
    alone = scorer.score(footage / "day 2/gate.mp4")
    assert run.timeline["raw"].to_pylist() == pytest.approx(alone.timeline["raw"].to_pylist(), abs=1e-5)
    assert (run.timeline["probed"], run.segments["end_frame"].to_pylist()) == (
        alone.timeline["probed"],
        [40, 90],
    )
    assert run.videos["allocated_score"].to_pylist() == [pytest.approx(alone.allocated_score, abs=1e-5)]
    assert run.info["counts"]["frames_encoded"] == scorer.frames_encoded
    assert not (tmp_path / "run" / feature_cache.FEATURES).exists()


def test_features_on_disk_are_bounded_and_go_when_their_video_is_done(
    no_ray, tmp_path, configure, monkeypatch
):
    for seed in range(2):
        shots(tmp_path / "videos" / f"{seed}.mp4", [200, 200], seed=seed)
    monkeypatch.setattr(feature_cache, "FRAMES_ON_DISK", 5)
    save, held = feature_cache.FolderFeatureStore.save, []

    def counting(feature_store, key, tensor):
        save(feature_store, key, tensor)
        held.append(len(stamps(tmp_path / "run", "*.pt")))

    monkeypatch.setattr(feature_cache.FolderFeatureStore, "save", counting)
    probe_dataset(tmp_path / "videos", tmp_path / "run", configure("fast", segments__still_threshold=0))
    assert (max(held), held.count(1), len(held) > 10) == (5, 2, True)


def test_features_in_memory_are_bounded():
    feature_store = feature_cache.MemoryFeatureStore()
    for frame in range(2 * feature_cache.FRAMES_IN_MEMORY):
        feature_store.save((frame,), torch.zeros(1))
    assert (
        sum(feature_store.load((frame,)) is not None for frame in range(2000))
        == feature_cache.FRAMES_IN_MEMORY
    )


def test_every_class_says_what_it_is_for():
    silent = [
        f"{file.relative_to(ROOT)}: {node.name}"
        for file in (ROOT / "dualvad_ray").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ClassDef) and not ast.get_docstring(node)
    ]
    assert silent == []
