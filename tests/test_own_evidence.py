"""A user's own kind of evidence, and a scan's embeddings and label scores as tables."""

import json
import os
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from scanning import found
from support import write

from benchmarks.harness.colours import LIST, ColourTower
from dualvad_ray import OwnEvidence, Run, Scorer, load_settings, probe_dataset
from dualvad_ray.config.own_evidence import key_of
from dualvad_ray.errors import InputError, SettingsError


class Embers(OwnEvidence):
    def __init__(self, weight=9.0, label="fire"):
        self.weight, self.label = weight, label

    def load(self):
        self.red = 135

    def points(self, frames, times):
        points = [self.weight * (abs(np.median(frame[..., 0]) - self.red) < 9) for frame in frames]
        return {self.label: points} if self.label else points


class Broken(OwnEvidence):
    def __init__(self, value):
        self.value = value

    def points(self, frames, times):
        return self.value or 1 / 0


@pytest.fixture
def settings_with(site, tiny):
    def settings(*evidence):
        values = {name.replace("__", "."): value for name, value in LIST.items()}
        models = {"model.name": tiny(), "screen.model": tiny("siglip")}
        return load_settings("cpu", "scan", overrides=values | models, evidence=evidence)

    return settings


def test_it_joins_an_existing_scan_whose_other_jobs_never_need_its_code(site, settings_with, no_ray, cli):
    video = site.add("a.mp4", "....eee....")
    assert not probe_dataset(site.videos, site.out, settings_with()).events
    ColourTower.embedded, embers = 0, Embers(label="FLOOD")
    for _ in range(2):
        run = probe_dataset(site.videos, site.out, settings_with(embers))
    assert found(run) == [("flood", 4, 7)] and not ColourTower.embedded
    assert "Embers raises the score (+9.0)" in run.events["reason"][0].as_py()
    assert Scorer(settings_with(embers)).score(video).timeline["raw"] == run.timeline["raw"]
    assert __name__ not in (site.out / "run.json").read_text()

    assert cli("scan", site.videos, "--out", site.out, "--set=events.threshold=0.6").code == 0
    assert found(Run(site.out)) == [("flood", 4, 7)] and Run(site.out).label_scores
    assert not probe_dataset(site.videos, site.out, settings_with(Embers(weight=-1))).events
    site.add("b.mp4", "..")
    refused = cli("scan", site.videos, "--out", site.out)
    assert refused.code == 2 and "evidence Embers" in refused.err and not Run(site.out).failed
    assert cli("scan", site.videos, "--out", site.out, "--reset=screen.evidence").code == 0


def test_footage_whose_file_is_gone_keeps_its_events(site, settings_with, no_ray, cli):
    gone = [site.record(0, "..fff..."), site.add("alone.mp4", "...www...")]
    site.record(8, "....eee.")
    before = found(probe_dataset(site.videos, site.out, settings_with()))
    for file in gone:
        file.unlink()
    probe_dataset(site.videos, site.out, settings_with(Embers()))
    cli("scan", site.videos, "--out", site.out, "--set=events.threshold=0.56")
    run = Run(site.out)
    assert set(before) < set(found(run)) and run.coverage == (3, 3) and run.label_scores


@pytest.mark.parametrize("name", ["trap", "trap.Evidence", "trap:Evidence", "trap-0123456789"])
def test_a_name_in_a_run_is_never_imported(site, scan, tmp_path, monkeypatch, name):
    write(tmp_path / "trap.py", "")
    monkeypatch.syspath_prepend(tmp_path)
    site.add("a.mp4", "..")
    scan()
    manifest = json.loads((site.out / "run.json").read_text())
    manifest["settings"]["screen"]["evidence"] = [name]
    write(site.out / "run.json", json.dumps(manifest))
    site.add("b.mp4", "...")
    assert scan().code == 2 and "trap" not in sys.modules


@pytest.mark.parametrize(
    ("evidence", "words"),
    [
        (Broken(None), "Broken failed on a.mp4: ZeroDivisionError"),
        (Broken([1]), "a finite number for each of the 4 frames"),
        (Broken([np.nan] * 4), "a finite number"),
        (Embers(label="fier"), "only to fier"),
        (Embers, "objects of a subclass"),
    ],
)
def test_a_fault_in_it_stops_the_job_and_fails_no_video(site, settings_with, no_ray, evidence, words):
    site.add("a.mp4", "..")
    with pytest.raises(SettingsError, match=words):
        probe_dataset(site.videos, site.out, settings_with(evidence))
    assert Run(probe_dataset(site.videos, site.out, settings_with(Embers(label=None))).folder).coverage == (
        1,
        1,
    )
    assert not Run(site.out).failed


def test_its_key_follows_its_code_and_values():
    def key(body, limit=1):
        names = {"OwnEvidence": OwnEvidence, "LIMIT": limit, "wrapped": torch.no_grad()}
        exec(f"class Mine(OwnEvidence):\n @wrapped\n def points(self, frames, times): return {body}", names)
        return key_of(names["Mine"]())

    bodies = ["[1 for _ in frames]", "[2 for _ in frames]", "times > LIMIT", "[t < LIMIT for t in times]"]
    assert key(bodies[0]) == key(bodies[0]) and key_of(Broken(object())) == key_of(Broken(object()))
    assert len({*map(key, bodies), *(key(bodies[-1], limit) for limit in (2, (1, 2), (1, 3)))}) == 7


def test_embeddings_and_label_scores_have_the_timelines_steps(site, cli, tmp_path):
    site.record(0, "..ff.")
    site.record(5, "ww...")
    site.add("still.mp4", "....", still=True)
    site.odds = lambda label: 2.0
    site.scan()
    run, steps = Run(site.out), ["video", "frame", "time"]
    assert run.embeddings.select(steps) == run.timeline.select(steps)
    scores = np.reshape(run.label_scores["score"], (len(run.timeline), -1))
    assert scores.max(axis=1) == pytest.approx(run.timeline["raw"].to_numpy())
    red = np.array(run.embeddings["embedding"].to_pylist())[:, 0] > 0.05
    assert run.label_scores["label"][0].as_py() == "fire" and scores[red, 0].min() > 0.5 > np.median(
        scores[:, 0]
    )
    assert 0 < run.embeddings["region"].null_count == run.embeddings["region_embedding"].null_count < len(red)
    assert dict(run.each_video("embeddings", ["frame"], "still.mp4"))["still.mp4"].column_names == steps[:2]
    for form, table in (("embeddings", run.embeddings), ("label-scores", run.label_scores)):
        os.utime(write(tmp_path / form / f".{'0' * 32}.tmp", "A killed export has left this."), (0, 0))
        for _ in range(2):
            assert cli("export", site.out, "--format", form, "--out", tmp_path / form).code == 0
        assert pq.read_table(tmp_path / form).sort_by("video") == table
        assert len(list((tmp_path / form).iterdir())) == 1
    assert "other files" in cli("export", site.out, "--format=embeddings", "--out", site.videos).err


def test_a_probe_has_no_embeddings(archive):
    archive.add("a.mp4", "12")
    with pytest.raises(InputError, match="holds no embeddings"):
        len(Run(archive.score().folder).embeddings)
