"""A run whose `run.json` is cut off or gone, and one whose footage is on a disk that is away."""

import shutil

import pytest
from scanning import ColourTower
from support import FIXTURES, flags, names, tables

from dualvad_ray import Run, drop_videos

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
    models = flags(model__name=tiny(), screen__model=tiny("siglip"), allocation__clips_per_minute=0)
    assert "has lost some or all of its settings" in scan(*models, *MINE).err
    assert (tables(Run(site.out)), Run(site.out).settings.watch.keep_days) == (before, None)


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
