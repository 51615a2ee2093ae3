"""The probe job on a real Ray."""

import errno
import functools
import os
import shutil
import sys
import time
from unittest import mock

import duckdb
import numpy as np
import pandas
import pytest
import ray
from support import flags, stamps, tables, write

from benchmarks.footage import shots
from benchmarks.stand_in import StandIn
from dualvad_ray import Run, Scorer, probe_dataset
from dualvad_ray.distributed.runner import POOLS
from dualvad_ray.errors import SettingsError, StoppedError
from dualvad_ray.io.tables import by_video

pytestmark = pytest.mark.usefixtures("embedded_ray")
ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture(scope="module")
def finished(embedded_ray, tmp_path_factory, footage, cli, tiny):
    folder = tmp_path_factory.mktemp("job")
    shutil.copytree(footage, folder / "videos")
    write(folder / "videos" / "text.mp4", "not a video")
    result = cli(
        "probe", folder / "videos", f"--out={folder / 'run'}", *flags(model__name=tiny(), job__unit_clips=3)
    )
    return folder, result


def assert_same_as_one_process(run, folder, settings):
    scorer = Scorer(settings)
    for name, steps in by_video(run.timeline).items():
        alone = scorer.score(folder / name)
        assert np.array(steps["raw"]) == pytest.approx(np.array(alone.timeline["raw"]), abs=1e-5)
        assert steps["probed"] == alone.timeline["probed"]


def test_the_job_scores_as_one_process_does_wherever_units_are_cut(finished, configure):
    folder, result = finished
    run = Run(folder / "run")
    assert result.code == 1
    assert "text.mp4: not a video" in result.out
    assert "Using the cpu preset" in result.err
    assert "prompt.yes_answers" in result.err  # A worker's warning reaches the terminal.
    assert list(by_video(run.timeline)) == ["a.b #1=é.MP4", "day 1/gate.mp4", "day 2/gate.mp4"]
    assert run.info["counts"]["clips_probed"] == 27
    assert_same_as_one_process(run, folder / "videos", configure())


def test_other_tools_open_the_tables(finished):
    folder = finished[0] / "run"
    assert duckdb.sql(
        f"select count(*), max(len(yes_logprob)) from '{folder}/clips/*.parquet'"
    ).fetchall() == [(27, 10)]
    assert pandas.read_parquet(folder / "videos")["status"].tolist() == ["ok", "ok", "ok", "failed"]


def test_a_rerun_needs_no_workers_and_refuses_only_what_changes_the_model(
    finished, configure, tiny, monkeypatch, tmp_path
):
    videos, out = finished[0] / "videos", shutil.copytree(finished[0] / "run", tmp_path / "run")
    monkeypatch.setattr("dualvad_ray.distributed.pipeline.run_pipeline", None)
    before, settings = tables(Run(out)), functools.partial(configure, job__unit_clips=3)
    assert tables(probe_dataset(videos, out, settings())) == before
    changed = probe_dataset(videos, out, settings(timeline__sigma=0, events__threshold=0))
    assert changed.timeline["score"] == changed.timeline["raw"]
    assert changed.events["kind"].to_pylist() == ["alarm"] * 3
    with pytest.raises(SettingsError, match=r"clips\.stride was 16 and is now 8"):
        probe_dataset(videos, out, settings(clips__stride=8))
    with pytest.raises(SettingsError, match=r"other content for model\.name"):
        probe_dataset(videos, out, settings(model__name=tiny(seed=1)))


def test_fast_runs_through_all_pools(footage, tmp_path, configure):
    settings = configure("fast", clips__stride=4, job__unit_clips=2, allocation__clips_per_minute=30)
    run = probe_dataset(footage, tmp_path / "run", settings)
    assert_same_as_one_process(run, footage, settings)
    assert by_video(run.segments)["day 2/gate.mp4"]["end_frame"].to_pylist() == [40, 90]
    assert run.videos["allocated_score"].null_count == 0


class Troubled(StandIn):
    def run(self, unit):
        if unit.video.name == "kills.mp4":
            os._exit(1)
        if unit.video.name == "hangs.mp4":
            time.sleep(600)
        if unit.video.name == "raises.mp4":
            raise ValueError("odd")
        super().run(unit)


def test_bad_videos_become_rows_while_the_others_finish(tmp_path, configure, monkeypatch):
    monkeypatch.setitem(POOLS, "probe", [Troubled])
    for name in ("fine", "hangs", "kills", "raises", "well"):
        shots(tmp_path / "videos" / f"{name}.mp4", [20])
    run = probe_dataset(
        tmp_path / "videos", tmp_path / "run", configure(job__stall_seconds=4, job__attempts=2)
    )
    killed = "it killed or hung its worker 2 times"
    assert run.failed == {"hangs.mp4": killed, "kills.mp4": killed, "raises.mp4": "ValueError: odd"}
    assert run.videos["score"].null_count == 3
    assert list(by_video(run.timeline)) == ["fine.mp4", "well.mp4"]


def test_a_failing_machine_stops_the_job_and_blames_no_video(tmp_path, configure, monkeypatch):
    class Broken(StandIn):
        def run(self, unit):
            raise MemoryError

    monkeypatch.setitem(POOLS, "probe", [Broken])
    with pytest.raises(StoppedError, match="machine failed"):
        probe_dataset(shots(tmp_path / "v.mp4", [8]), tmp_path / "run", configure())
    assert not stamps(tmp_path, "failed.json")


def test_weights_that_never_load_stop_the_job(tmp_path, configure, monkeypatch):
    class Stuck(StandIn):
        def prepare(self):
            time.sleep(600)

    monkeypatch.setitem(POOLS, "probe", [Stuck])
    settings = configure(job__stall_seconds=4, job__attempts=1)
    with pytest.raises(StoppedError, match="while loading weights"):
        probe_dataset(shots(tmp_path / "v.mp4", [8]), tmp_path / "run", settings)
    assert not stamps(tmp_path, "failed.json")


class FullDisk(StandIn):
    def commit_clips(self, unit, video, clips, file):
        full = OSError(errno.ENOSPC, "No space left on device")
        with mock.patch("os.fsync", side_effect=full if unit.video.name == "b.mp4" else None):
            super().commit_clips(unit, video, clips, file)


def test_a_full_disk_stops_resumably_and_changed_videos_are_picked_up(tmp_path, configure, monkeypatch):
    videos, out = tmp_path / "videos", tmp_path / "run"
    for name in "ab":
        shots(videos / f"{name}.mp4", [20])
    monkeypatch.setitem(POOLS, "probe", [FullDisk])
    with pytest.raises(StoppedError, match=r"cannot write .*No space left"):
        probe_dataset(videos, out, configure())
    committed = stamps(out / "clips", "*.parquet")
    monkeypatch.setitem(POOLS, "probe", [StandIn])
    shots(videos / "b.mp4", [40])
    shots(videos / "c.mp4", [10])
    run = probe_dataset(videos, out, configure())
    assert run.videos["frames"].to_pylist() == [20, 40, 10]
    assert run.clips["video"].to_pylist() == ["a.mp4"] * 2 + ["b.mp4"] * 3 + ["c.mp4"]
    assert committed.items() <= stamps(out / "clips", "*.parquet").items()
