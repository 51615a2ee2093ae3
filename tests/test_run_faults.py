"""Files, disks and stored parts that fail during a job. Workers that die are in `on_ray/`."""

import errno
import os
import shutil
from unittest import mock

import pytest
from support import Archive, names, stamps, tables, write

from dualvad_ray import Run
from dualvad_ray.distributed.agreements import CrashRecord, FinishedUnits
from dualvad_ray.errors import InputError, StoppedError
from dualvad_ray.storage import Location
from dualvad_ray.store.outputs import JSON, MemoryStore, Output


def once(archive, at_name, action):
    """Do something to the archive while the first unit of one video is with the model."""

    def hook(name, clips):
        if name == at_name:
            archive.before_unit = lambda *_: None
            action()

    archive.before_unit = hook


def clean_tables(archive, tmp_path, *presets):
    clean = Archive(tmp_path / "clean", archive.configure)
    return tables(clean.score(*presets, sources=archive.videos))


@pytest.mark.parametrize("how", ["the folder is gone", "the mount point is empty", "one camera is gone"])
def test_a_lost_mount_stops_the_job_and_blames_no_video(archive, tmp_path, how):
    for level, name in enumerate(["a", "gate/b", "gate/c"]):
        archive.add(f"{name}.mp4", f"12{level}")
    mount = archive.videos / "gate" if how == "one camera is gone" else archive.videos

    def unmount():
        mount.rename(tmp_path / "away")
        if how != "the folder is gone":
            mount.mkdir()

    once(archive, "gate/b.mp4", unmount)
    with pytest.raises(StoppedError, match=r"the videos in .*gate are gone"):
        archive.score()
    assert (Run(archive.out).videos["status"].to_pylist(), stamps(archive.out, "failed.json")) == (["ok"], {})
    (tmp_path / "away").replace(mount)
    assert tables(archive.score()) == clean_tables(archive, tmp_path)


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE, errno.ENOTCONN])
def test_a_disk_that_fails_while_a_file_is_read_blames_no_video(archive, number):
    archive.add("a.mp4", "123")
    open_file = Location.open

    def failing(location):
        if location.name.endswith(".mp4"):
            raise OSError(number, os.strerror(number))
        return open_file(location)

    with (
        mock.patch.object(Location, "open", failing),
        pytest.raises(StoppedError, match="the storage failed"),
    ):
        archive.score()
    assert archive.score().videos["status"].to_pylist() == ["ok"]


def test_a_file_that_may_not_be_read_is_a_failed_row_until_it_is_retried(archive):
    archive.add("a.mp4", "123")
    archive.add("b.mp4", "456")
    open_file = Location.open

    def forbidding(location):
        if location.name == "b.mp4":
            raise PermissionError(errno.EACCES, "Permission denied")
        return open_file(location)

    with mock.patch.object(Location, "open", forbidding):
        assert archive.score().failed == {"b.mp4": "cannot be read: [Errno 13] Permission denied"}
    assert list(archive.score().failed) == ["b.mp4"]
    assert (archive.score(retry_failed=True).failed, {name for name, _ in archive.probed}) == ({}, {"b.mp4"})


def test_a_full_disk_stops_the_job_resumably(archive, tmp_path):
    archive.add("a.mp4", "123")
    archive.add("b.mp4", "456")
    full = mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "No space left on device"))
    once(archive, "b.mp4", full.start)
    with pytest.raises(StoppedError, match=r"cannot write .*No space left"):
        try:
            archive.score()
        finally:
            full.stop()
    assert tables(archive.score()) == clean_tables(archive, tmp_path)
    assert {name for name, _ in archive.probed} == {"b.mp4"}


@pytest.mark.parametrize(
    ("fault", "failed"), [(ValueError("odd"), {"a.mp4": "ValueError: odd"}), (MemoryError(), None)]
)
def test_an_error_in_the_model_blames_the_video_or_the_machine(archive, fault, failed):
    archive.add("a.mp4", "1")
    archive.add("b.mp4", "2")
    once(archive, "a.mp4", mock.Mock(side_effect=fault))
    if failed:
        assert archive.score().failed == failed
        return
    with pytest.raises(StoppedError, match="machine failed"):
        archive.score()
    assert archive.score().failed == {}


@pytest.mark.parametrize("preset", ["paper", "fast"])
@pytest.mark.parametrize("replaced", ["a.mp4", "b.mp4"], ids=["during its unit", "after it was indexed"])
def test_a_file_replaced_during_the_job_is_indexed_again(archive, tmp_path, preset, replaced):
    archive.add("a.mp4", "1234")
    archive.add("b.mp4", "5678")
    once(archive, "a.mp4", lambda: archive.add(replaced, "9182736"))
    assert tables(archive.score(preset)) == clean_tables(archive, tmp_path, preset)
    assert len(list((archive.out / "_work").iterdir())) == 2


def test_a_file_that_is_touched_or_renamed_during_the_job_loses_no_unit(archive):
    archive.add("a.mp4", "1234")
    archive.add("b.mp4", "5678")

    def meddle():
        os.utime(archive.videos / "a.mp4", (1, 1))
        (archive.videos / "b.mp4").rename(archive.videos / "c.mp4")

    once(archive, "a.mp4", meddle)
    assert (names(archive.score()), len(archive.probed)) == (["a.mp4", "c.mp4"], 8)


def test_a_file_that_keeps_growing_waits_and_is_not_failed(archive, caplog):
    archive.add("a.mp4", "1")
    archive.add("b.mp4", "2")
    archive.before_unit = lambda name, _: (
        name == "a.mp4" and archive.add(name, "1" * (len(archive.probed) + 2))
    )
    run = archive.score()
    assert (names(run), str(run.coverage)) == (["b.mp4"], "1 of 2 videos")
    assert "keep changing, so they wait for the next job: a.mp4" in caplog.text


def test_one_file_deleted_during_the_job_is_a_failed_row_until_it_returns(archive, tmp_path):
    archive.add("a.mp4", "12")
    file = archive.add("b.mp4", "34")
    once(archive, "a.mp4", lambda: file.rename(tmp_path / "away"))
    assert archive.score().failed == {"b.mp4": "the file was removed before it had been scored"}
    (tmp_path / "away").rename(file)
    assert tables(archive.score()) == clean_tables(archive, tmp_path)


def cut_off(file, keep=0.5):
    file.write_bytes(file.read_bytes()[: int(keep * file.stat().st_size)])


@pytest.mark.parametrize("preset", ["paper", "fast"])
def test_whichever_file_of_a_run_is_cut_off_only_its_unit_is_redone(
    archive, tmp_path, caplog, subtests, preset
):
    archive.add("a.mp4", "1827364")
    archive.score(preset, allocation__clips_per_minute=25, timeline__sigma=16)
    shutil.rmtree(archive.out / "_spare", ignore_errors=True)
    finished = archive.out.rename(tmp_path / "finished")
    shutil.copytree(finished, archive.out)
    expected = tables(archive.score(preset, allocation__clips_per_minute=25))
    files = [file for file in finished.rglob("*.*") if file.name not in ("run.json", ".lock")]
    assert {file.suffix for file in files} >= {".npz", ".parquet"}
    for number, file in enumerate(sorted(files)):
        with subtests.test(str(file.relative_to(finished))):
            archive.out = shutil.copytree(finished, tmp_path / str(number))
            cut_off(archive.out / file.relative_to(finished), keep=number % 3 / 3)
            caplog.clear()
            run = archive.score(preset, allocation__clips_per_minute=25)
            assert (tables(run), run.info["finished"]) == (expected, True)
            # Segment scores are not read again once there is a plan.
            assert (file.name in caplog.text and "is damaged" in caplog.text) or file.name.startswith(
                "scores-"
            )
            holds_answers = file.name.startswith(("clips-", "coarse-", "whole"))
            assert 0 < len(archive.probed) <= 2 if holds_answers else not archive.probed


def test_an_unfinished_run_whose_parts_are_all_cut_off_is_finished(archive, tmp_path):
    archive.add("a.mp4", "1827364556473829")
    archive.interrupt("a.mp4", 16 * 14)
    for file in [*archive.out.rglob("*.parquet"), *archive.out.rglob("*.npz")]:
        cut_off(file)
    assert tables(archive.score()) == clean_tables(archive, tmp_path)


@pytest.mark.parametrize("table", ["timeline", "_catalog/published"])
def test_a_damaged_table_is_rebuilt_also_for_videos_that_have_gone(archive, table):
    gone = archive.add("a.mp4", "181")
    archive.add("b.mp4", "171")
    before = tables(archive.score())
    gone.unlink()
    cut_off(next((archive.out / table).iterdir()))
    if table == "timeline":
        with pytest.raises(InputError, match="command again to rebuild it"):
            Run(archive.out).table("timeline")
    assert (tables(archive.score()), archive.probed) == (before, [])


def test_a_table_that_was_overwritten_in_place_is_rebuilt_when_it_is_next_added_to(archive, tmp_path):
    archive.add("a.mp4", "181")
    archive.score()
    file = next((archive.out / "clips").iterdir())
    write(file, "x" * file.stat().st_size)
    archive.add("b.mp4", "171")
    assert tables(archive.score()) == clean_tables(archive, tmp_path)


def play(story):
    """Each letter is a video that kills its workers, and each + one that comes through."""
    record = CrashRecord(attempts=2)
    for video in story:
        if video == "+":
            record.came_through("probe")
            continue
        assert [record.begin(video) for _ in range(3)] == [True, True, False]
        if record.suspect("probe", video, video):
            return f"stopped at {video}"
    verdict = record.videos_to_blame()
    return "stopped at the end" if isinstance(verdict, StoppedError) else "".join(sorted(verdict))


@pytest.mark.parametrize(
    ("story", "outcome"),
    [
        ("a", "a"),
        ("+a+", "a"),
        ("ab+", "ab"),
        ("+ab", "ab"),
        ("ab+cd+e", "abcde"),
        ("ab", "stopped at the end"),
        ("abc+", "stopped at c"),
        ("+a+bcd", "stopped at d"),
    ],
)
def test_deaths_blame_a_video_only_where_others_come_through(story, outcome):
    assert play(story) == outcome


def test_a_restarted_worker_is_told_the_same_about_being_last():
    arrivals = FinishedUnits()
    told = [arrivals.is_last("probe", "video", unit, 3) for unit in (2, 0, 2, 1, 1, 0)]
    assert told == [False, False, False, True, True, False]


def test_a_damaged_output_takes_no_whole_one_with_it():
    store = MemoryStore()
    for name, value in {"list.json": [[1.0, "a"]], "text.json": "a", "fields.json": {"a": 1}}.items():
        store.write(Output(name, JSON), value)
    store.save("cut.json", b"[[1.0,")
    store.discard_damaged("index.npz", "a.mp4")
    assert store.names() == {"list.json", "text.json", "fields.json"}
