"""Every release opens what earlier ones stored. Add fixtures for a new version; never rewrite old ones."""

import json
import shutil

import pytest
from support import FIXTURES, write

from dualvad_ray import Run, Scorer, evaluate, write_report
from dualvad_ray.errors import InputError
from dualvad_ray.io.adapters import adapter_manifest
from dualvad_ray.qa.records import read_qa

V1 = FIXTURES / "v1"


def test_a_version_1_run_opens_whole(tmp_path):
    run = Run(shutil.copytree(V1 / "run", tmp_path / "run"))
    assert run.videos["status"].to_pylist() == ["failed", "ok"]
    assert [len(table) for table in (run.clips, run.timeline, run.segments)] == [3, 6, 2]
    assert (
        evaluate(
            run.folder,
            write(tmp_path / "a.csv", "video,start,end\ngate,40,89\nempty,,\n"),
            allow_missing=True,
        )["frames"]
        == 90
    )
    assert b"gate.mp4" in write_report(run).read()


def test_a_version_1_qa_set_opens_whole():
    qa = read_qa(V1 / "qa")
    assert len(qa.records) == json.loads((V1 / "qa/qa.json").read_text())["summary"]["records"]
    assert [segment.abnormal for segment in qa.segments] == [False, True]


def test_a_version_1_adapter_gives_the_scores_that_it_gave(configure):
    settings = configure("fast", model__name=V1 / "model", model__adapter=V1 / "adapter", clips__grid=1)
    stored = Run(V1 / "run").timeline["raw"].to_pylist()
    assert Scorer(settings).score(V1 / "videos/gate.mp4").timeline["raw"].to_pylist() == pytest.approx(
        stored, abs=1e-4
    )
    without = Scorer(settings.replace("model", adapter=None)).score(V1 / "videos/gate.mp4")
    assert without.timeline["raw"].to_pylist() != pytest.approx(stored, abs=1e-2)


@pytest.mark.parametrize(
    ("manifest", "read"), [("run.json", Run), ("qa.json", read_qa), ("dualvad.json", adapter_manifest)]
)
def test_a_newer_version_is_refused(tmp_path, manifest, read):
    write(tmp_path / manifest, '{"format_version": 2}')
    with pytest.raises(InputError, match=r"format version 2.*upgrade"):
        read(tmp_path)


@pytest.mark.parametrize("settings", [None, {"clips": {"strid": 8}}, 3])
@pytest.mark.parametrize(
    ("manifest", "read"), [("run.json", Run), ("qa.json", read_qa), ("dualvad.json", adapter_manifest)]
)
def test_a_manifest_edited_by_hand_is_named(tmp_path, manifest, read, settings):
    rest = {"finished": True, "base_model": {}, "settings": settings} if settings else {}
    write(tmp_path / manifest, json.dumps({"format_version": 1, **rest}))
    with pytest.raises(InputError, match=f"{manifest} is damaged"):
        read(tmp_path)
