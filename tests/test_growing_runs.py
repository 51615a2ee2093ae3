"""A run over an archive that grows, and gets copied, moved and renamed."""

import json
import os
import shutil
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import Archive, flags, lit, names, stamps, tables, write

from dualvad_ray import Run, drop_videos, evaluate
from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.video.fingerprint import fingerprint


def events(run, *columns):
    return [tuple(event[column] for column in columns) for event in run.events.to_pylist()]


@pytest.mark.parametrize("preset", ["paper", "fast"])
@pytest.mark.parametrize("original", ["kept", "deleted"])
def test_a_copy_of_the_archive_redoes_nothing(archive, tmp_path, preset, original):
    archive.add("a.mp4", "11811")
    archive.add("day 2/a.mp4", "2272")
    before, timeline = tables(archive.score(preset)), stamps(archive.out / "timeline", "*.parquet")
    copy = shutil.copytree(archive.videos, tmp_path / "copy", copy_function=shutil.copyfile)
    if original == "deleted":
        shutil.rmtree(archive.videos)
    run = archive.score(preset, sources=copy)
    assert (archive.probed, tables(run)[1:]) == ([], before[1:])
    assert run.videos["uri"].to_pylist() == [f"{copy}/a.mp4", f"{copy}/day 2/a.mp4"]
    assert stamps(archive.out / "timeline", "*.parquet") == timeline  # Only the addresses were rewritten.


def test_an_unfinished_run_goes_on_with_a_copy_while_the_original_is_still_there(archive, tmp_path):
    archive.add("a.mp4", "1234")
    archive.interrupt("a.mp4", 32)
    run = archive.score(sources=shutil.copytree(archive.videos, tmp_path / "copy"))
    assert (run.videos["uri"].to_pylist(), len(archive.probed)) == ([f"{tmp_path}/copy/a.mp4"], 2)


def test_a_new_date_alone_redoes_nothing_and_the_file_is_read_once(archive, monkeypatch):
    file = archive.add("a.mp4", "181")
    before = tables(archive.score())
    os.utime(file, (1, 1))
    assert (tables(archive.score()), archive.probed) == (before, [])
    monkeypatch.setattr("dualvad_ray.runs.contents.fingerprint", None)
    assert tables(archive.score()) == before


def test_footage_written_into_a_reserved_file_is_found_wherever_it_lands(archive, tmp_path):
    def record(steps):
        file.write_bytes(footage[: len(footage) * steps // 12].ljust(2_000_000, b"\0"))
        return fingerprint(Location.of(file))

    footage = (file := archive.add("a.ts", "1" * 12)).read_bytes()
    before, (frames,) = record(6), archive.score().videos["frames"].to_pylist()
    assert record(12) == before
    longer = tables(run := archive.score())
    assert run.videos["frames"].to_pylist() == [16 * 12] != [frames]
    assert RunFiles(run).locate(run.entries(["a.ts"])["a.ts"]) == Location.of(file)
    os.utime(file, (1, 1))
    assert (tables(archive.score()), archive.probed) == (longer, [])


def test_a_transport_stream_is_read_on_after_a_stretch_of_zeros(archive):
    footage = (file := archive.add("a.ts", "1181")).read_bytes()
    middle = len(footage) // 188 // 2 * 188
    file.write_bytes(footage[:middle] + bytes(188 * 2000) + footage[middle:])
    assert archive.score().videos["frames"].to_pylist() == [64]


def test_a_renamed_video_keeps_its_scores_and_its_events_ids(archive):
    archive.add("a.mp4", "11811")
    before = archive.score()
    ids, raw = events(before, "id"), before.timeline["raw"]
    (archive.videos / "old").mkdir()
    (archive.videos / "a.mp4").rename(archive.videos / "old" / "b.mp4")
    run = archive.score()
    assert (archive.probed, run.info["new_events"], events(run, "id"), run.timeline["raw"]) == (
        [],
        0,
        ids,
        raw,
    )
    assert {row["video"] for table in tables(run) for row in table} == {"old/b.mp4"}


def test_identical_files_each_get_a_row_and_share_the_work(archive):
    shutil.copy(archive.add("a.mp4", "181"), archive.videos / "b.mp4")
    archive.score()
    assert len(archive.probed) == 3
    shutil.copy(archive.videos / "a.mp4", archive.videos / "c.mp4")
    run = archive.score()
    assert (archive.probed, names(run), run.info["counts"]["clips_probed"]) == (
        [],
        ["a.mp4", "b.mp4", "c.mp4"],
        3,
    )
    assert run.clips["video"].to_pylist() == [name for name in names(run) for _ in range(3)]
    assert len(set(events(run, "id"))) == 3


def test_equal_names_in_different_sources_stay_apart_also_after_a_move(archive, tmp_path):
    archive.add("north/v.mp4", "1")
    archive.add("south/v.mp4", "22")
    assert names(archive.score(sources=list(archive.videos.iterdir()))) == ["north/v.mp4", "south/v.mp4"]
    moved = archive.videos.rename(tmp_path / "moved")
    assert (names(archive.score(sources=list(moved.iterdir()))), archive.probed) == (
        ["north/v.mp4", "south/v.mp4"],
        [],
    )
    archive.score(sources=lit(tmp_path / "east" / "w.mp4", "3"))
    run = archive.score(sources=lit(tmp_path / "west" / "w.mp4", "4"))
    assert names(run) == ["north/v.mp4", "south/v.mp4", "w.mp4", "west/w.mp4"]


@pytest.fixture(scope="module")
def contents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contents")
    return [lit(folder / f"{n}.mp4", f"1{n + 3}1" + "1" * n).read_bytes() for n in range(4)]


@settings(max_examples=25, suppress_health_check=[HealthCheck.too_slow])
@given(
    st.lists(
        st.dictionaries(st.sampled_from(["a", "b", "c", "x/a"]), st.integers(0, 3), min_size=1),
        min_size=2,
        max_size=4,
    )
)
def test_however_files_are_shuffled_each_has_its_own_scores_and_none_is_redone(
    tmp_path_factory, configure, contents, states
):
    archive, held = Archive(tmp_path_factory.mktemp("shuffled"), configure), set()
    for day, state in enumerate(states):
        shutil.rmtree(archive.videos, ignore_errors=True)
        for name, content in state.items():
            write(file := archive.videos / f"{name}.mp4", "").write_bytes(contents[content])
            os.utime(file, (day, day))
        run = archive.score()
        rows = {row["uri"]: row for row in run.videos.to_pylist()}
        assert len(rows) == len(set(names(run))) == len(run.videos) == len(set(events(run, "id")))
        for name, content in state.items():
            assert rows[f"{archive.videos}/{name}.mp4"]["frames"] == 16 * (3 + content)
        assert len(archive.probed) == sum(3 + content for content in set(state.values()) - held)
        held = {row["frames"] // 16 - 3 for row in rows.values()}
        # Nothing is kept that no video uses.
        assert len(list((archive.out / "_work").iterdir())) == len(held)


def test_a_fingerprint_reads_little_and_sees_the_start_the_end_and_the_size(tmp_path):
    data = bytes(3_000_000)
    versions = [data, b"x" + data[1:], data[:-1] + b"x", data + b"\0", data[:100_000] + b"x" + data[100_001:]]
    found = []
    for version in versions:
        (tmp_path / "f").write_bytes(version)
        found.append(fingerprint(Location.of(tmp_path / "f")))
    assert len(set(found)) == 4
    assert found[0] == found[4]  # The stated limit: a change between the samples is not seen.


def test_a_replaced_file_keeps_its_old_scores_until_it_has_new_ones(archive):
    archive.add("a.mp4", "1181")
    before = tables(archive.score())
    archive.add("a.mp4", "1171")
    archive.interrupt("a.mp4", 32)
    assert tables(Run(archive.out)) == before
    assert str(Run(archive.out).coverage) == "0 of 1 video"
    run = archive.score()
    assert archive.probed == [("a.mp4", 32), ("a.mp4", 48)]
    assert (run.info["new_events"], len(list((archive.out / "_work").iterdir()))) == (1, 1)
    assert events(run, "id") != [(before[3][0]["id"],)]  # It is other footage, and so another event.


def test_a_file_that_is_put_back_costs_nothing(archive):
    data = archive.add("a.mp4", "1181").read_bytes()
    before = tables(archive.score())
    archive.add("a.mp4", "2272")
    archive.interrupt("a.mp4", 32)
    (archive.videos / "a.mp4").write_bytes(data)
    assert (tables(archive.score()), archive.probed) == (before, [])


@pytest.mark.parametrize("threshold", [None, 0.45])
def test_other_footage_changes_no_event(archive, threshold):
    archive.add("a.mp4", "1136631145411")
    before = archive.score(events__threshold=threshold).events.to_pylist()
    assert [(event["start"], event["end"]) for event in before] == [(6, 10), (16, 22)]
    for name in ("b.mp4", "0.mp4"):
        archive.add(name, "8" * 30 + "98" + name[0].replace("b", "1"))
    run = archive.score(events__threshold=threshold)
    assert [event for event in run.events.to_pylist() if event["video"] == "a.mp4"] == before
    assert run.info["new_events"] == len(run.events) - 2 == 2


def test_only_max_peaks_drops_an_event_and_it_comes_back(archive):
    archive.add("a.mp4", "131")
    low = events(archive.score(events__max_peaks=1), "id", "video")
    archive.add("b.mp4", "181")
    assert events(archive.score(events__max_peaks=1), "video") == [("b.mp4",)]
    assert events(archive.score(events__max_peaks=2), "id", "video")[1:] == low
    archive.score(events__max_peaks=1)
    drop_videos(archive.out, "b.mp4")
    assert events(Run(archive.out), "id", "video") == low


@pytest.mark.parametrize("threshold", [None, 0.4])
def test_an_event_at_the_end_is_open_and_keeps_its_id_as_the_recording_grows(archive, threshold):
    archive.add("a.mp4", "1711145")
    (closed, growing) = archive.score(events__threshold=threshold).events.to_pylist()
    assert (closed["open"], growing["open"], growing["start"]) == (False, True, 10)
    archive.add("a.mp4", "17111459911611")
    run = archive.score(events__threshold=threshold)
    assert (run.events.to_pylist()[1], run.info["new_events"]) == (closed, 1)
    # A peak that has risen higher starts later, and is still the same event.
    assert events(run, "id", "start", "end", "open")[0] == (growing["id"], 10 if threshold else 14, 18, False)


@given(st.text("0369", min_size=1, max_size=24), st.text("0369", min_size=1, max_size=8))
@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_an_event_that_is_not_open_is_final(tmp_path_factory, configure, levels, later):
    archive = Archive(tmp_path_factory.mktemp("growing"), configure)
    archive.add("a.mp4", levels)
    closed = [event for event in archive.score(timeline__sigma=16).events.to_pylist() if not event["open"]]
    archive.add("a.mp4", levels + later)
    after = archive.score(timeline__sigma=16).events.to_pylist()
    assert [event for event in closed if event not in after] == []


def test_ids_outlast_a_file_that_is_half_copied_and_a_rebuild_that_is_interrupted(archive):
    file = archive.add("a.mp4", "11119")
    ids = events(archive.score(), "id")
    file.write_bytes(b"half a file")
    assert list(archive.score().failed) == ["a.mp4"]
    archive.add("a.mp4", "1111991")
    run = archive.score()
    assert (events(run, "id"), run.info["new_events"], len(list((archive.out / "_work").iterdir()))) == (
        ids,
        0,
        1,
    )
    archive.add("a.mp4", "11119911111")
    archive.interrupt("a.mp4")
    archive.interrupt("a.mp4", timeline__sigma=8)
    assert (events(Run(archive.out), "id"), len(Run(archive.out).timeline)) == (ids, 7)
    assert events(archive.score(timeline__sigma=8), "id") == ids


def test_other_footage_under_the_same_name_has_new_events_even_if_it_is_longer(archive):
    archive.add("a.mp4", "11911")
    ids = events(archive.score(), "id")
    archive.add("a.mp4", "33733333")
    run = archive.score()
    assert (events(run, "id") != ids, run.info["new_events"]) == (True, 1)


def test_a_file_that_grew_while_the_archive_moved_takes_its_old_row(archive, tmp_path):
    archive.add("old.mp4", "131")
    archive.add("current.mp4", "119")
    ids = events(archive.score(), "id", "video")
    archive.videos = archive.videos.rename(tmp_path / "moved")
    archive.add("current.mp4", "11991")
    run = archive.score()
    assert (names(run), events(run, "id", "video")) == (["current.mp4", "old.mp4"], ids)


def test_a_copy_that_is_given_by_a_folder_further_up_redoes_nothing(archive, tmp_path):
    archive.add("day 1/a.mp4", "131")
    ids = events(archive.score(sources=archive.videos / "day 1"), "id")
    run = archive.score(sources=shutil.copytree(archive.videos, tmp_path / "copy"))
    assert (names(run), events(run, "id"), archive.probed) == (["day 1/a.mp4"], ids, [])


def test_a_moved_archive_that_could_not_be_read_at_first_is_still_known(archive, tmp_path):
    archive.add("day 1/a.mp4", "131")
    ids = events(archive.score(), "id", "video")
    archive.videos, open_file = archive.videos.rename(tmp_path / "moved"), Location.open

    def forbidding(location):
        if location.name == "a.mp4":
            raise PermissionError
        return open_file(location)

    with mock.patch.object(Location, "open", forbidding):
        assert len(archive.score().failed) == 1
    run = archive.score()
    assert (names(run), events(run, "id", "video"), archive.probed) == (["day 1/a.mp4"], ids, [])


def test_the_labels_of_a_video_that_still_waits_go_to_no_other(archive, tmp_path):
    archive.add("north/gate.mp4", "19")
    archive.score()
    archive.add("south/gate.mp4", "91")
    archive.interrupt("south/gate.mp4")
    with pytest.raises(InputError, match="1 missing: south/gate"):
        evaluate(archive.out, write(tmp_path / "labels.csv", "video,start,end\nsouth/gate.mp4,0,15\n"))


def test_dropping_leaves_the_settings_of_another_release_as_they_are(archive):
    archive.add("a.mp4", "1")
    archive.add("b.mp4", "2")
    manifest = archive.score().info
    manifest["settings"]["probe"] |= {"unknown": 1}
    write(archive.out / "run.json", json.dumps(manifest))
    assert drop_videos(archive.out, [archive.videos / "a.mp4"]) == ["a.mp4"]
    assert Run(archive.out).info["settings"] == manifest["settings"]


def test_events_keep_their_ids_under_a_new_threshold_or_smoothing(archive):
    archive.add("a.mp4", "111158851111111166611111")
    ids = events(archive.score(), "id")
    for change in ({"events__threshold": 0.6}, {"timeline__sigma": 16}, {"probe__temperature": 2}):
        run = archive.score(**change)
        assert (events(run, "id"), archive.probed, run.info["new_events"]) == (ids, [], 0)


def test_a_list_limits_the_work_on_an_existing_run(archive, tmp_path):
    for level, name in enumerate("abcd"):
        archive.add(f"{name}.mp4", str(level))
    archive.interrupt("b.mp4")
    archive.add("e.mp4", "5")
    run = archive.score(only=write(tmp_path / "list.txt", "c\n"))
    assert (archive.probed, names(run), str(run.coverage)) == (
        [("c.mp4", 0)],
        ["a.mp4", "c.mp4"],
        "2 of 4 videos",
    )


def test_a_job_on_another_source_finishes_what_was_left_waiting(archive, tmp_path, caplog):
    for level, name in enumerate("ab"):
        archive.add(f"{name}.mp4", str(level))
    archive.interrupt("a.mp4")
    (archive.videos / "b.mp4").unlink()
    run = archive.score(sources=lit(tmp_path / "more" / "c.mp4", "7"))
    assert (names(run), run.info["finished"]) == (["a.mp4", "c.mp4"], False)
    assert "their files are gone: b.mp4" in caplog.text
    assert drop_videos(archive.out, missing=True) == ["b.mp4"]
    assert Run(archive.out).info["finished"]


def test_videos_are_dropped_by_name_folder_or_list(archive, cli, tmp_path):
    for level, name in enumerate(["a", "b", "day 1/gate", "day 2/gate", "day 2/yard", "z"]):
        archive.add(f"{name}.mp4", f"0{level + 1}")
    shutil.copy(archive.videos / "z.mp4", archive.videos / "copy of z.mp4")
    before = tables(archive.score())
    for arguments, message in (
        (["a.mp4", "gate"], "day 1/gate.mp4, day 2/gate.mp4"),
        (["a.mp4", "day 3/yard.mp4"], "no video or folder day 3/yard.mp4"),
        (["1/gate.mp4"], "no video or folder 1/gate.mp4"),
        (["yard.mp4"], "Did you mean day 2/yard.mp4"),
        (["a.avi"], "no video or folder a.avi"),
        ([], "say which"),
    ):
        refused = cli("drop", archive.out, *arguments)
        assert (refused.code, message in refused.err, tables(Run(archive.out))) == (2, True, before)
    done = cli(
        "drop",
        archive.out,
        "a.mp4",
        "day 2/",
        "copy of z.mp4",
        "--list",
        write(tmp_path / "l.txt", "B.MP4\r\n"),
    )
    assert done.out == "Dropped 5 videos: a.mp4, b.mp4, copy of z.mp4, day 2/gate.mp4, day 2/yard.mp4\n"
    kept = {"day 1/gate.mp4", "z.mp4"}
    assert tables(Run(archive.out)) == [[row for row in table if row["video"] in kept] for table in before]
    assert (len(list((archive.out / "_work").iterdir())), len(stamps(archive.videos, "*.mp4"))) == (2, 7)


def test_the_next_job_deletes_the_work_that_an_interrupted_drop_left(archive, monkeypatch):
    archive.add("a.mp4", "1")
    archive.add("b.mp4", "2")
    work, delete = archive.score().folder / "_work", Location.delete

    def interrupted(location):
        if location.parent == work:
            raise KeyboardInterrupt
        delete(location)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Location, "delete", interrupted)
        drop_videos(archive.out, "a.mp4")
    assert (names(Run(archive.out)), len(work.folders())) == (["b.mp4"], 2)
    with pytest.raises(InputError, match="no video or folder"):
        drop_videos(archive.out, "a.mp4")
    assert work.folders() == [Run(archive.out).entries({"b.mp4"})["b.mp4"].key]
    assert names(archive.score()) == ["a.mp4", "b.mp4"]


def test_an_edited_manifest_deletes_nothing_outside_the_work_folder(archive):
    archive.add("a.mp4", "1")
    run = archive.score()
    (run.folder / "run.json").write_json(run.info | {"unused_work": ["", "..", str(archive.videos)]})
    before = stamps(archive.out / "_work", "*")
    assert (names(archive.score()), stamps(archive.out / "_work", "*")) == (["a.mp4"], before)


def test_dropping_what_is_missing_is_refused_when_everything_is(archive):
    archive.add("a.mp4", "1")
    archive.score()
    shutil.rmtree(archive.videos)
    with pytest.raises(InputError, match="is its disk mounted"):
        drop_videos(archive.out, missing=True)


@pytest.mark.parametrize(("preset", "clips"), [("paper", "9 clips"), ("fast", "about 6 clips")])
def test_a_dry_run_the_bar_and_the_summary_count_the_same_work(archive, cli, tiny, no_ray, preset, clips):
    archive.add("a.mp4", "1234")
    archive.add("b.mp4", "12345678")
    archive.interrupt("b.mp4", 32 if preset == "paper" else 0, preset)
    shutil.copy(archive.add("c.mp4", "987"), archive.videos / "d.mp4")
    command = ["probe", archive.videos, f"--out={archive.out}", f"--config={preset}"]
    command += flags(model__name=tiny(), job__unit_clips=2, timeline__sigma=0)
    files = stamps(archive.out, "*")
    dry = cli(*command, "--dry-run")
    assert stamps(archive.out, "*") == files
    assert dry.out.splitlines()[:2] == [
        f"3 videos, 0.008 hours, {clips}",
        "That is what is left. The run has 1 video of these sources already.",
    ]
    done = cli(*command)
    probed = Run(archive.out).info["last_job"]["clips"]
    assert f"Probing: {clips.removeprefix('about ')}\n" in done.err
    assert f"Probing: {probed}/{probed} clips" in done.err
    assert f"This job added 3 videos, 0.008 hours, {probed} clips, and " in done.out
    assert probed == 9 if preset == "paper" else 3 <= probed <= 6
    assert cli(*command, "--dry-run").out.startswith("0 videos, 0.000 hours, 0 clips\n")


def test_a_dry_run_gives_a_time_from_the_measured_rate(archive, cli, tiny):
    archive.add("a.mp4", "1234")
    command = ["probe", archive.videos, f"--out={archive.out}", "--dry-run"]
    command += flags(model__name=tiny(), job__unit_clips=2)
    assert json.loads(cli(*command, "--json").out)["seconds"] is None
    manifest = archive.score().info
    assert manifest["rate"]["clips"] == 4
    assert 0 < manifest["rate"]["seconds"] < manifest["timings"]["wall_seconds"]
    write(archive.out / "run.json", json.dumps(manifest | {"rate": {"clips": 4, "seconds": 100}}))
    archive.add("b.mp4", "123")
    assert "that takes about 0:01:15." in cli(*command).out
    assert "clips.stride was 16 and is now 8" in cli(*command, "--set=clips.stride=8").err


def test_probe_prints_json(archive, cli, tiny, no_ray):
    archive.add("a.mp4", "1234")
    write(archive.videos / "b.mp4", "words")
    done = cli(
        "probe",
        archive.videos,
        f"--out={archive.out}",
        "--json",
        *flags(model__name=tiny(), events__threshold=0),
    )
    result = json.loads(done.out)
    assert (done.code, result.pop("events")) == (1, Run(archive.out).events.to_pylist())
    assert result == {
        "run": str(archive.out),
        "videos": 2,
        "scored": 1,
        "waiting": 0,
        "clips": 4,
        "added": {"videos": 1, "hours": pytest.approx(8 / 3600), "clips": 4},
        "event_count": 1,
        "new_events": 1,
        "damaged": {},
        "failed": {"b.mp4": "not a video in a supported format, or cut off before its index"},
    }
