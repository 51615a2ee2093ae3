"""A run whose `run.json` is cut off or gone, and one whose footage is on a disk that is away."""

import json
import shutil

import pytest
from support import FIXTURES, flags, names, tables, write

from benchmarks.harness.colours import ColourTower
from dualvad_ray import DualVadError, Run, drop_videos

DAMAGE = {
    "deleted": lambda file: file.unlink(),
    "empty": lambda file: file.write_bytes(b""),
    "cut early": lambda file: file.write_bytes(file.read_bytes()[:2500]),
    "cut late": lambda file: file.write_bytes(file.read_bytes()[:-200]),
    "zeros": lambda file: file.write_bytes(bytes(4096)),
}
MINE = ("--look-for", "something blue", "--set", "events.threshold=0.6")
each_damage = pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)


@each_damage
def test_a_lost_manifest_is_restored_with_its_settings(site, scan, damage):
    site.record(0, "...www..")
    scan(*MINE)
    before, settings = tables(Run(site.out)), Run(site.out).settings
    damage(site.out / "run.json")
    assert tables(Run(site.out)) == before
    ColourTower.embedded = 0
    assert (scan().code, ColourTower.embedded) == (0, 0)
    (site.out / "_backup/run.json").unlink()
    assert (tables(Run(site.out)), Run(site.out).settings) == (before, settings)


@each_damage
@pytest.mark.parametrize("threshold", [0.55, None])
def test_without_a_copy_the_run_is_restored_from_its_tables_and_work(site, damage, threshold, monkeypatch):
    monkeypatch.setattr("dualvad_ray.store.writer.SHARD_VIDEOS", 2)
    for at, seconds in enumerate(("...www..", "........", "..fff...", ".........", ".ww.")):
        gone = site.record(100 * at, seconds)
    site.scan(events__threshold=threshold)
    site.videos = site.videos.rename(site.videos.with_name("moved"))  # A shard's files now have two names.
    before = tables(site.scan(events__threshold=threshold))
    (site.videos / gone.name).unlink()
    (site.out / "_backup/run.json").unlink()
    damage(site.out / "run.json")
    run = site.scan(events__threshold=threshold)
    assert (tables(run), run.info["finished"], ColourTower.embedded, site.asked) == (before, True, 0, [])


def test_a_run_that_has_lost_its_settings_says_what_to_do_and_deletes_no_recording(site, scan, cli, tiny):
    site.record(0, "...www..")
    scan(*MINE)
    before = tables(Run(site.out))
    for name in ("run.json", "_backup/run.json"):
        (site.out / name).unlink()
    refused = cli("drop", site.out, "gate_20260105_120000.mp4")
    assert refused.code == 2 and "To restore the run" in refused.err
    models = flags(model__name=tiny(), screen__model=tiny("siglip"), screen__video_model="null")
    assert "has lost some or all of its settings" in scan(*models, *MINE).err
    assert (tables(Run(site.out)), Run(site.out).settings.watch.keep_days) == (before, None)


@pytest.mark.parametrize("wrong", ["clips.stride=8", "clips.stride=16", "screen.model=/no/such/model"])
def test_restoring_a_scan_with_the_wrong_settings_changes_nothing(site, scan, tiny, wrong):
    gone = site.record(0, "...www..")
    site.record(100, "...www...")
    scan(*MINE, "--set=clips.stride=32")
    before = tables(Run(site.out))
    for file in (gone, site.out / "run.json", site.out / "_backup/run.json"):
        file.unlink()
    models = flags(model__name=tiny(), screen__model=tiny("siglip"), screen__video_model="null")
    assert scan(*models, *MINE, f"--set={wrong}").code == 2
    assert scan(*models, *MINE, "--set=clips.stride=32").code == 0
    assert tables(Run(site.out)) == before


@pytest.mark.parametrize(("right", "wrong"), [("fast", "paper"), ("paper", "fast")])
def test_restoring_a_probe_with_the_wrong_preset_changes_nothing(archive, right, wrong):
    gone = archive.add("a.mp4", "1811181")
    archive.add("b.mp4", "171")
    before = tables(archive.score(right))
    for file in (gone, archive.out / "run.json", archive.out / "_backup/run.json"):
        file.unlink()
    with pytest.raises(DualVadError, match="so nothing was changed"):
        archive.score(wrong)
    assert tables(archive.score(right)) == before


def test_a_key_that_an_earlier_release_stored_is_gone_after_any_command_that_writes(tmp_path):
    run = shutil.copytree(FIXTURES / "v2/sites/run", tmp_path / "run")
    manifest = json.loads((run / "run.json").read_text())
    manifest["settings"]["teacher"]["fields"] = {"api_key": "hunter2"}
    write(run / "run.json", json.dumps(manifest))
    drop_videos(run, names(Run(run))[-1])
    assert not [file for file in run.rglob("*.json") if b"hunter2" in file.read_bytes()]


@pytest.mark.parametrize("stored", ["v2/run", "v2/sites/run"])
def test_an_earlier_releases_run_is_read_whole_when_its_manifest_is_cut_after_the_settings(stored, tmp_path):
    folder = shutil.copytree(FIXTURES / stored, tmp_path / "run")
    before = tables(Run(folder))
    DAMAGE["cut late"](folder / "run.json")
    assert tables(Run(folder)) == before


@pytest.mark.parametrize("as_two_sources", [True, False])
@pytest.mark.parametrize("leaves_its_mount_point", [True, False])
def test_drop_missing_leaves_a_disk_that_is_away_alone(
    archive, caplog, as_two_sources, leaves_its_mount_point
):
    for at, name in enumerate(
        (
            "one/2026-01-04/10/gate/00.00.mp4",
            "one/2026-01-05/10/gate/00.00.mp4",
            "one/loose.mp4",
            "two/2026-01-05/11/yard/00.00.mp4",
            "two/sub/a.mp4",
        )
    ):
        archive.add(name, f"1{at}1")
    one, two = archive.videos / "one", archive.videos / "two"
    before = names(archive.score(sources=[one, two] if as_two_sources else None))
    two.rename(archive.videos.with_name("away"))
    if leaves_its_mount_point:
        two.mkdir()
    shutil.rmtree(one / "2026-01-04")  # The recorder has deleted a day, and someone a file.
    (one / "loose.mp4").unlink()
    dropped = drop_videos(archive.out, missing=True)
    assert [name.removeprefix("one/") for name in dropped] == ["2026-01-04/10/gate/00.00.mp4", "loose.mp4"]
    assert f"{two} is gone or holds no video" in caplog.text
    assert len(drop_videos(archive.out, two)) == 2 and len(names(Run(archive.out))) == len(before) - 4


@pytest.mark.parametrize("disk", ["disk-2025-12", "2025", "backup_202512"])
@pytest.mark.parametrize("as_two_sources", [True, False])
def test_drop_missing_leaves_a_disk_alone_whose_name_is_like_a_date(archive, disk, as_two_sources):
    archive.add("live/12/gate/a.mp4", "181")
    archive.add(f"{disk}/12/gate/a.mp4", "171")
    archive.score(sources=[archive.videos / "live", archive.videos / disk] if as_two_sources else None)
    (archive.videos / disk).rename(archive.videos.with_name("away"))
    (archive.videos / disk).mkdir()
    assert drop_videos(archive.out, missing=True) == []


@pytest.mark.parametrize("linked", ["2026-01-04", "2026-01-04/10/gate/00.00.mp4"])
def test_drop_missing_leaves_what_is_linked_to_a_disk_that_is_away(archive, tmp_path, linked):
    archive.add("2026-01-05/10/gate/00.00.mp4", "181")
    archive.add("2026-01-04/10/gate/00.00.mp4", "171")
    target = (archive.videos / linked).rename(tmp_path / "on another disk")
    (archive.videos / linked).symlink_to(target)
    assert len(names(archive.score())) == 2
    target.rename(tmp_path / "away")
    assert drop_videos(archive.out, missing=True) == []
