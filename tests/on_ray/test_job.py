"""What Ray adds to the probe job: pools, and workers that die. Stage logic is tested in the plain loop."""

import os
import sys
import threading
import time
from unittest import mock

import numpy as np
import pytest
import ray
import scanning
from support import Archive, flags, stamps, tables, write
from teacher_replies import with_logprobs

from benchmarks.harness.colours import ColourProber
from benchmarks.harness.stand_in import StandIn, score_with
from dualvad_ray import Run, Scorer, load_settings, probe_dataset
from dualvad_ray.distributed.coordinator import Coordinator
from dualvad_ray.distributed.executor import RayExecutor
from dualvad_ray.distributed.resident import ResidentExecutor
from dualvad_ray.distributed.runtime import connect
from dualvad_ray.errors import StoppedError
from dualvad_ray.store.tables import by_video

ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
ray.cloudpickle.register_pickle_by_value(scanning)

ONE_WORKER = {f"pools__{pool}__max_size": 1 for pool in ("index", "segment", "probe")}


def on_ray(prober, archive, *presets, **overrides):
    """Index in this process, which spares a pool, and leave the rest of the job to Ray."""

    class Stop(StandIn):
        def __init__(self, settings):
            raise KeyboardInterrupt

    settings = archive.settings(*presets, **ONE_WORKER | overrides)
    if not presets:
        with pytest.raises(KeyboardInterrupt):
            score_with(Stop, archive.videos, archive.out, settings)
    with RayExecutor() as executor:
        return score_with(prober, archive.videos, archive.out, settings, executor)


def test_the_job_scores_as_one_process_does_wherever_units_are_cut(footage, tmp_path, cli, tiny, configure):
    text = write(tmp_path / "text.mp4", "not a video")
    chosen = flags(model__name=tiny(), job__unit_clips=3, **ONE_WORKER)
    result = cli("probe", footage, text, f"--out={tmp_path / 'run'}", *chosen)
    assert (result.code, "text.mp4: not a video" in result.out) == (1, True)
    assert "Using the cpu preset" in result.err
    assert "prompt.yes_answers" in result.err  # A worker's warning reaches the terminal.
    run, scorer = Run(tmp_path / "run"), Scorer(configure())
    assert list(by_video(run.timeline)) == ["a.b #1=é.MP4", "day 1/gate.mp4", "day 2/gate.mp4"]
    assert run.info["counts"]["clips_probed"] == run.info["last_job"]["clips"] == 27
    for name, steps in by_video(run.timeline).items():
        alone = scorer.score(footage / name).timeline["raw"]
        assert np.array(steps["raw"]) == pytest.approx(np.array(alone), abs=1e-5)


def test_fast_gives_the_plain_loops_tables_and_spreads_a_long_video(archive, tmp_path, configure):
    for second, levels in (("00", "11188"), ("10", "81112"), ("20", "2299911111")):  # They are joined.
        archive.add(f"gate_20260105_1430{second}.mp4", levels)
    archive.add("short.mp4", "5")
    plain = Archive(tmp_path / "plain", configure)
    chosen = {"allocation__clips_per_minute": 25, "pools__probe__min_size": 2, "pools__probe__max_size": 2}
    chosen["job__unit_clips"] = 2
    with mock.patch.object(RayExecutor, "_stream", autospec=True, side_effect=RayExecutor._stream) as stream:
        run = on_ray(StandIn, archive, "fast", "recorder", pools__probe__cpus=0.1, **chosen)
    left_to_spread = stream.call_args_list[2].args[3]
    assert len({task.video.key for task in left_to_spread}) == 1 and len(left_to_spread) > 2
    assert tables(run) == tables(plain.score("fast", "recorder", sources=archive.videos, **chosen))
    assert run.info["last_job"]["clips"] == len(run.clips) > 8


class Troubled(StandIn):
    def scores(self, video, name, clips):
        if "kills" in name:
            os._exit(1)
        if "hangs" in name:
            time.sleep(600)
        if "raises" in name:
            raise ValueError("odd")
        if "memory" in name:
            raise MemoryError
        return super().scores(video, name, clips)


def add(archive, *names):
    for level, name in enumerate(names):
        archive.add(f"{name}.mp4", str(level))


def test_bad_videos_become_rows_while_the_others_finish(archive, capfd):
    add(archive, "fine", "hangs", "kills", "raises", "well")
    run = on_ray(Troubled, archive, job__stall_seconds=3, job__attempts=1)
    killed = "it killed or hung its worker 1 time"
    assert run.failed == {"hangs.mp4": killed, "kills.mp4": killed, "raises.mp4": "ValueError: odd"}
    assert run.videos["score"].null_count == 3
    assert list(by_video(run.timeline)) == ["fine.mp4", "well.mp4"]
    assert "constructor arguments" not in capfd.readouterr().err  # Ray's notice about restarting actors


def test_workers_that_die_on_one_video_after_another_stop_the_job_and_blame_none(archive):
    add(archive, "fine", "kills 1", "kills 2", "kills 3", "well")
    with pytest.raises(StoppedError, match=r"one video after another \(kills 1.*too little memory") as stop:
        on_ray(Troubled, archive, job__attempts=1)
    assert (stop.value.exit_code, Run(archive.out).videos["video"].to_pylist()) == (3, ["fine.mp4"])
    assert archive.score().videos["status"].to_pylist() == ["ok"] * 5


def test_a_failing_machine_stops_the_job_and_blames_no_video(archive):
    add(archive, "memory")
    with pytest.raises(StoppedError, match="machine failed"):
        on_ray(Troubled, archive)
    assert not stamps(archive.out, "failed.json")


def test_weights_that_never_load_stop_the_job(archive):
    add(archive, "fine")
    with pytest.raises(StoppedError, match="while loading weights"):
        on_ray(lambda settings: time.sleep(600), archive, job__stall_seconds=0.2, job__attempts=1)
    assert not stamps(archive.out, "failed.json")


def test_a_scan_on_ray_gives_what_one_process_gives(tmp_path, configure):
    """The long video's embeddings come from several units, and the camera's files share a baseline."""
    listed = {"screen__incidents": ["fire", "a flood"], "screen__calm": ["a street"], "clips__stride": 2}
    site = scanning.Site(tmp_path, None)
    site.add("long.mp4", "..ff..ww" * 10)
    site.record(0, "..ff")
    site.record(60, "..ww")
    settings = configure("scan", events__threshold=0, allocation__clips_per_minute=4, **listed | ONE_WORKER)
    with RayExecutor() as executor:
        run = score_with(site.prober, site.videos, site.out, settings, executor)
    plain = score_with(site.prober, site.videos, tmp_path / "plain", settings)
    assert np.array(run.timeline["score"]) == pytest.approx(np.array(plain.timeline["score"]), abs=1e-3)
    assert (
        len(list(site.out.rglob("embeddings-*"))) == 5 and run.clips and run.events["label"].null_count == 0
    )


class DiesOnOneVideo(ColourProber):
    def __init__(self, settings):
        super().__init__(settings, lambda label: 0.0)

    def probe(self, video, name, *rest):
        if name == "kills.mp4":
            os._exit(1)
        return super().probe(video, name, *rest)


def test_a_worker_that_runs_two_videos_at_once_blames_only_the_one_that_kills_it(tmp_path, configure, caplog):
    site = scanning.Site(tmp_path, None)
    for length, name in enumerate(("a", "b", "kills", "x", "y")):
        site.add(f"{name}.mp4", "..ff.." + "." * length)
    listed = {"screen__incidents": ["fire", "a flood"], "screen__calm": ["a street"], "job__attempts": 2}
    settings = configure("scan", events__threshold=0, allocation__clips_per_minute=30, **listed)
    with ResidentExecutor() as executor:
        run = score_with(DiesOnOneVideo, site.videos, site.out, settings, executor)
    assert (run.failed, list(by_video(run.clips))) == ({}, ["a.mp4", "b.mp4", "x.mp4", "y.mp4"])
    assert "scores stand for kills.mp4" in caplog.text


def test_no_thread_outlasts_a_job_that_is_interrupted_just_as_it_starts_to_watch_its_workers(cluster):
    before = set(threading.enumerate())
    with connect():
        coordinator = Coordinator()
        (watch := coordinator.watched(lambda counts, ended: None)).__enter__()
        (watcher,) = (each for each in set(threading.enumerate()) - before if "_watch" in each.name)
        coordinator.close()
        assert (watcher.is_alive(), watch.gen.gi_suspended) == (False, True)


def test_a_users_evidence_and_the_limit_on_requests_reach_the_workers(tmp_path, tiny, endpoint, monkeypatch):
    """The workers cannot import the evidence's module."""
    source = "class Pid(dualvad_ray.OwnEvidence):\n def points(self, frames, times):"
    source += " return 0 * times + 30 * (os.getpid() != {})"
    write(tmp_path / "code/mine.py", "import os, dualvad_ray\n" + source.format(os.getpid()))
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path / "code")
        import mine
    (tmp_path / "code/mine.py").unlink()
    video = scanning.film(tmp_path / "videos/a.mp4", "...")
    models = {"model.name": tiny(), "screen.model": tiny("siglip"), "screen.video_model": None}
    settings = load_settings("cpu", "scan", overrides=models, look_for="fire", evidence=mine.Pid())
    run = probe_dataset(video, tmp_path / "run", settings)
    assert "Pid raises the score (+30.0)" in run.events["reason"][0].as_py()

    endpoint.reply = lambda body: with_logprobs({"Yes": 0.6, "No": 0.4})
    remote = endpoint.as_model | {"model__max_requests": 3, "job__unit_clips": 1}
    remote |= {"probe__thresholds": [1], "clips__stride": 1, "pools__probe__min_size": 2}
    settings = load_settings(
        "cpu", overrides={key.replace("__", "."): value for key, value in remote.items()}
    )
    with pytest.raises(StoppedError, match="3 requests were sent"):
        probe_dataset(video, tmp_path / "probed", settings)
    assert len(endpoint.requests) == 3
