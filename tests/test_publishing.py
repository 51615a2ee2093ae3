"""What readers see of a run while jobs write to it."""

import itertools
import json
import shutil

import duckdb
import pandas
import pyarrow.parquet as pq
import pytest
from support import Archive, names, stamps, tables, write

from dualvad_ray import Run, evaluate, write_report
from dualvad_ray.errors import InputError, SettingsError
from dualvad_ray.storage import Location


def as_other_tools_read(folder):
    return {table: len(pq.read_table(folder / table)) for table in ("videos", "clips", "timeline", "events")}


def test_a_stopped_job_leaves_the_run_readable(archive, cli, tmp_path):
    archive.add("a.mp4", "181")
    before, counts = tables(archive.score()), as_other_tools_read(archive.out)
    archive.add("b.mp4", "1234")
    archive.interrupt("b.mp4", 32)
    assert (tables(Run(archive.out)), as_other_tools_read(archive.out)) == (before, counts)
    for command in (["report"], ["export", "--format=csv", f"--out={tmp_path / 'e.csv'}"]):
        done = cli(*command, archive.out)
        assert (done.code, "this covers 1 of 2 videos" in done.err) == (0, True)


def test_a_job_publishes_as_it_goes_and_the_report_says_how_far(archive, monkeypatch):
    monkeypatch.setattr("dualvad_ray.runs.scoring_job.PUBLISH_SECONDS", 0)
    monkeypatch.setattr("dualvad_ray.runs.scoring_job.PUBLISH_SHARE", 1e9)
    for level, name in enumerate("abc"):
        archive.add(f"{name}.mp4", f"0{level + 1}")
    seen = []
    archive.before_unit = lambda *_: seen.append(
        (names(Run(archive.out)), write_report(archive.out).read().decode())
    )
    run = archive.score()
    assert [videos for videos, _ in seen] == [[], ["a.mp4"], ["a.mp4", "b.mp4"]]
    assert all(f"covers {done} of 3 videos" in page for done, (_, page) in enumerate(seen))
    assert b"not finished" not in write_report(run).read()


def test_a_reader_keeps_its_state_through_a_publication_and_moves_on_when_that_is_cleared(
    archive, monkeypatch
):
    archive.add("a.mp4", "181")
    before = tables(archive.score())
    early, late = Run(archive.out), Run(archive.out)
    archive.add("b.mp4", "171")
    archive.score(timeline__sigma=16)
    assert tables(early) == before
    assert len(late.videos) == 1
    monkeypatch.setattr("dualvad_ray.store.writer.SPARE_SECONDS", -1)
    now = tables(archive.score(timeline__sigma=16))
    assert (late.timeline.to_pylist(), tables(late), stamps(archive.out / "_spare", "*")) == (now[2], now, {})


def test_a_job_that_dies_at_any_write_leaves_one_whole_state_and_redoes_nothing(
    tmp_path, configure, monkeypatch
):
    """The job renames one video, replaces another and changes the smoothing."""
    start = Archive(tmp_path / "start", configure)
    start.add("a.mp4", "181")
    start.add("b.mp4", "12")
    old = tables(start.score())
    (start.videos / "a.mp4").rename(start.videos / "c.mp4")
    start.add("b.mp4", "1271")

    def resumed(number):
        archive = Archive(tmp_path / str(number), configure)
        archive.videos = start.videos
        shutil.copytree(start.out, archive.out)
        return archive

    def die_at_the_next(method):
        def dying(*arguments):
            if next(writes) == fatal:
                raise KeyboardInterrupt
            return method(*arguments)

        return dying

    new = tables(resumed("clean").score(timeline__sigma=16))
    for method in ("write", "move_to", "delete"):
        monkeypatch.setattr(Location, method, die_at_the_next(getattr(Location, method)))
    states = set()
    for fatal in itertools.count():
        archive, writes = resumed(fatal), itertools.count()
        try:
            archive.score(timeline__sigma=16)
            break
        except KeyboardInterrupt:
            probed, run = archive.probed, Run(archive.out)
        smoothed = run.timeline["score"] != run.timeline["raw"]
        states.add((smoothed, *names(run), len(run.timeline)))
        assert tables(run) == old or smoothed
        assert {row["video"] for table in tables(run) for row in table} == set(names(run))
        assert tables(archive.score(timeline__sigma=16)) == new
        assert len(probed) + len(archive.probed) <= 4 + 2  # at most the unit that was being stored
        assert as_other_tools_read(archive.out) == {
            "videos": 2,
            "clips": 7,
            "timeline": 7,
            "events": len(new[3]),
        }
    assert states == {(False, "a.mp4", "b.mp4", 5), (True, "b.mp4", "c.mp4", 5), (True, "b.mp4", "c.mp4", 7)}


@pytest.mark.parametrize("threshold", [None, 0.3])
def test_a_run_in_many_shards_equals_one_made_at_once(archive, tmp_path, configure, monkeypatch, threshold):
    chosen = {"events__threshold": threshold, "events__max_peaks": 3}
    with monkeypatch.context() as patch:
        patch.setattr("dualvad_ray.store.writer.SHARD_STEPS", 10)
        for number in (5, 2, 8, 1, 9, 3, 7, 4):
            archive.add(f"{number}.mp4", f"0{number}0")
            full = stamps(archive.out / "timeline", "*.parquet")
            run = archive.score(**chosen)
    assert sorted(shard.steps for shard in run.tables.shards) == [0, 6, 9, 9]
    assert len(full.items() & stamps(archive.out / "timeline", "*.parquet").items()) == 2  # Full ones stay.
    at_once = Archive(tmp_path / "other", configure)
    at_once.videos = archive.videos
    assert tables(run) == tables(at_once.score(**chosen))
    assert [name for name, _ in run.each_video("clips", ["frame"], ["9.mp4", "x.mp4"])] == ["9.mp4"]
    assert duckdb.sql(
        f"select count(*), max(len(yes_logprob)) from '{archive.out}/clips/*.parquet'"
    ).fetchall() == [(24, 10)]
    assert sorted(pandas.read_parquet(archive.out / "videos")["video"]) == names(run)


def test_a_video_whose_rows_span_batches_is_read_whole(archive, monkeypatch):
    archive.add("a.mp4", "1234567")
    archive.add("b.mp4", "12")
    monkeypatch.setattr("dualvad_ray.store.published.BATCH_ROWS", 3)
    assert [(name, len(rows)) for name, rows in archive.score().each_video("timeline")] == [
        ("a.mp4", 7),
        ("b.mp4", 2),
    ]


def test_only_what_changes_a_models_answers_is_refused(archive, tiny):
    archive.add("a.mp4", "1811")
    before = tables(archive.score())
    for change, message in (
        ({"clips__stride": 8}, r"clips\.stride was 16 and is now 8"),
        ({"segments__enabled": True}, r"segments\.enabled was False"),
        ({"model__name": tiny(seed=1)}, r"other content for model\.name"),
        ({"model__name": "some/other"}, r"model\.name was .* and is now 'some/other'"),
    ):
        with pytest.raises(SettingsError, match=message):
            archive.score(**change)
    # No stage of `paper` depends on these.
    unrelated = {"allocation__seed": 3, "segments__min_seconds": 1, "model__batch_clips": 9, "qa__seed": 1}
    assert (tables(archive.score(**unrelated)), archive.probed) == (before, [])
    changed = archive.score(timeline__sigma=16, events__threshold=0)
    assert (archive.probed, changed.events["kind"].to_pylist()) == ([], ["alarm"])
    assert (
        changed.timeline["raw"].to_pylist()
        == [row["raw"] for row in before[2]]
        != changed.timeline["score"].to_pylist()
    )


def test_before_any_answer_a_new_setting_redoes_only_the_stages_that_rest_on_it(archive):
    archive.add("a.mp4", "1" * 10)
    archive.interrupt("a.mp4", 0, "fast")
    index = stamps(archive.out, "index.npz")
    run = archive.score("fast", segments__max_seconds=5)
    assert (stamps(archive.out, "index.npz"), run.segments["end_frame"].to_pylist()) == (
        index,
        [40, 80, 120, 160],
    )


def test_a_setting_of_another_release_stops_nothing(archive, tmp_path, caplog):
    archive.add("a.mp4", "181")
    run = archive.score()
    before, manifest = tables(run), run.info | {"weather": "fine"}
    manifest["settings"] |= {"sound": {"model": "x"}, "events": {"colour": 3}, "qa": {"types": ["riddle"]}}
    del manifest["settings"]["serve"]
    write(archive.out / "run.json", json.dumps(manifest))
    assert (tables(Run(archive.out)), Run(archive.out).settings.job.unit_clips) == (before, 2)
    assert "qa.types that is not valid here" in caplog.text
    assert evaluate(archive.out, write(tmp_path / "a.csv", "video,start,end\na,16,31\n"))["frame_auc"] == 1
    assert tables(archive.score()) == before
    assert "does not know, and ignores: events.colour, sound.model" in caplog.text


def test_a_stored_value_that_is_not_valid_here_is_never_added_to(archive):
    archive.add("a.mp4", "181")
    manifest = archive.score().info
    manifest["settings"]["probe"]["scorer"] = "caption"
    write(archive.out / "run.json", json.dumps(manifest))
    assert names(Run(archive.out)) == ["a.mp4"]
    with pytest.raises(SettingsError, match=r"probe\.scorer was 'caption'"):
        archive.score()


def test_tables_are_not_given_up_when_the_work_behind_them_is_missing(archive):
    archive.add("a.mp4", "181")
    before = tables(archive.score())
    shutil.rmtree(archive.out / "_work")
    with pytest.raises(InputError, match="no _work folder"):
        archive.score(timeline__sigma=16)
    assert tables(archive.score()) == before
