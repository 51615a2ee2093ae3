"""Two cameras of one name at two sites are two cameras, for all that goes by a camera."""

import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from reviewing import judged, mark, verdicts
from support import write
from watching import Guard

from dualvad_ray import DualVadError, Run, drop_videos, learn_from_verdicts, write_report
from dualvad_ray.cameras.names import CameraNames
from dualvad_ray.cameras.sites import camera_path
from dualvad_ray.config.schema import CameraSettings
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.store.tables import by_video

NOON = "2026-01-05/12/gate/00.00.mp4"


@pytest.fixture
def gates(wide_site):
    """The same fire at the same moment on two cameras. That on the north gate is marked a false alarm."""
    wide_site.add(f"north/{NOON}", "...fff......")
    wide_site.add(f"south/{NOON}", "...fff.......")
    mark(run := wide_site.scan(), judged(run)[0], verdict="false_alarm")
    return wide_site


def cameras(run):
    return [event["camera"] for event in judged(run)]


def test_a_verdict_and_what_is_learnt_from_it_stay_with_their_camera(gates):
    run = Run(gates.out)
    assert (cameras(run), verdicts(run)) == (["north/gate", "south/gate"], ["false_alarm", None])
    assert learn_from_verdicts(run)["cameras"] == [{"camera": "north/gate", "real": 0, "false_alarms": 1}]
    assert cameras(Run(gates.out)) == ["south/gate"]


def test_a_verdict_whose_video_is_gone_passes_to_no_other_site(gates, tmp_path):
    drop_videos(gates.out, "north")
    assert verdicts(Run(gates.out)) == [None]
    # In another run, the same cameras lie elsewhere and their footage is in other files.
    earlier, gates.out, gates.videos = gates.out, tmp_path / "other", tmp_path / "exports"
    gates.add("north/gate_20260105_120000.mp4", "...fff....")
    gates.add("south/gate_20260105_120000.mp4", "...fff.....")
    run = gates.scan()
    shutil.copytree(earlier / "verdicts", gates.out / "verdicts")
    assert verdicts(run) == ["false_alarm", None]


def test_a_camera_keeps_its_name_and_its_head_when_another_comes_and_when_it_moves(wide_site):
    site = wide_site
    site.add(f"north/{NOON}", "...fff......")
    mark(run := site.scan(), judged(run)[0], verdict="false_alarm")
    learn_from_verdicts(run)
    site.add(f"south/{NOON}", "...fff.......")
    assert cameras(site.scan()) == ["south/gate"]
    site.videos = site.videos.rename(site.videos.with_name("moved"))
    site.add("north/2026-01-06/12/gate/00.00.mp4", "..fff......")
    run = site.scan()
    assert (run.videos["camera"].to_pylist(), cameras(run)) == (
        ["gate", "gate", "south/gate"],
        ["south/gate"],
    )


def test_a_mask_and_a_selection_take_a_camera_with_its_site(gates, caplog):
    run = gates.scan(**{"cameras__masks__north/gate": "0,0,1,1"})
    assert cameras(run) == ["south/gate"]
    assert Selection.of(run, "gate").cameras == ["north/gate", "south/gate"]
    assert Selection.of(run, "South/Gate").cameras == ["south/gate"]
    gates.scan(cameras__masks__gate="0,0,1,0.01")
    assert "applies to several cameras: north/gate, south/gate" in caplog.text


def test_each_site_has_its_own_baseline(site):
    site.add(f"north/{NOON}", "e" * 200)
    site.add("south/2026-01-05/12/gate/10.00.mp4", "e" * 20)
    site.add("north/2026-01-05/12/gate/10.00.mp4", "e" * 21)
    first, later, other = (
        rows["raw"][5].as_py() for _, rows in sorted(by_video(site.scan().timeline).items())
    )
    assert other == pytest.approx(first) and later < first - 0.04


@pytest.mark.parametrize(
    "folders",
    [
        ("gate/20260105AM", "gate/20260105PM"),
        ("car/Event", "car/Normal"),
        ("backup 2026-01-05", "backup 06.01.2026"),
        ("site/2026/01/05", "site/gate/2026-01-06"),
        ("2026-01-05/gate/08", "2026-01-05/gate/09"),
        ("2026/1/5", "2026/Jan/06", "2026-01/07", "2026-1-8", "05-01-26", "2025/December"),
        ("January", "5 Feb 2026", "Monday", "2026-01-05/PM"),
        ("TeslaCam/SentryClips/2026-01-05_12-10-00", "TeslaCam/SavedClips/2026-01-06_12-10-00"),
    ],
)
def test_folders_that_sort_footage_by_date_or_kind_are_no_sites(folders):
    names = CameraNames(CameraSettings())
    assert {names.of(f"/data/{folder}/gate_20260105_120000.mp4") for folder in folders} == {"gate"}


@pytest.mark.parametrize("sites", [("2001", "2002"), ("01", "02"), ("main", "annex"), ("Marlow", "Mayfair")])
def test_folders_with_numbers_or_common_words_are_sites(sites):
    names = CameraNames(CameraSettings())
    names.add(camera_path(f"/stores/{site}/{NOON}", names.settings) for site in sites)
    assert set(names.by_path.values()) == {f"{site}/gate" for site in sites}


def test_a_pattern_makes_one_camera_of_any_folders():
    names = CameraNames(CameraSettings(pattern="*/{camera}_%Y%m%d_%H%M%S"))
    assert {names.of(f"/data/{disk}/gate_20260105_120000.mp4") for disk in ("old", "new")} == {"gate"}


def test_sites_whose_files_pass_through_one_inbox_stay_apart(site):
    for at, folder in enumerate(("north", "south", "north")):
        file = site.add(f"inbox/gate_20260105_12{at}000.mp4", "...fff" + "." * at)
        site.scan()
        (site.videos / folder).mkdir(exist_ok=True)
        file.rename(site.videos / folder / file.name)
        run = site.scan()
    assert run.videos["camera"].to_pylist() == ["gate", "gate", "south/gate"]


def test_an_empty_file_at_each_site_is_no_sign_of_a_move(site):
    site.add(f"north/{NOON}", "...fff..")
    empty = write(site.videos / "north/2026-01-05/11/gate/00.00.mp4", "")
    site.scan()
    empty.unlink()
    site.add(f"south/{NOON}", "...fff...")
    write(site.videos / "south/2026-01-05/11/gate/00.00.mp4", "")
    assert sorted(cameras(site.scan())) == ["gate", "south/gate"]


def test_verdicts_that_are_copied_to_a_run_of_the_other_site_do_not_apply(gates, tmp_path):
    earlier, gates.out, gates.videos = gates.out, tmp_path / "south", gates.videos / "south"
    run = gates.scan()
    shutil.copytree(earlier / "verdicts", gates.out / "verdicts")
    assert verdicts(run) == [None]


def test_a_cameras_mask_does_not_spread_to_a_site_that_comes_later(site, scan):
    site.add(f"north/{NOON}", "...www..")
    scan("--set=cameras.masks.gate=0,0,1,1")
    site.add(f"south/{NOON}", "...www...")
    refused = scan()
    assert refused.code == 2 and "cameras.masks.north/gate instead" in refused.err
    assert "added 1 video" in scan("--set=cameras.masks.north/gate=0,0,1,1", "--reset=cameras.masks.gate").out
    assert cameras(Run(site.out)) == ["south/gate"]


def test_a_camera_does_not_lose_its_mask_when_its_site_is_renamed(gates):
    gates.scan(**{"cameras__masks__north/gate": "0,0,1,1"})
    (gates.videos / "north").rename(gates.videos / "old")
    with pytest.raises(DualVadError, match=r"files have moved\. Give its value to cameras\.masks\.old/gate"):
        gates.scan(**{"cameras__masks__north/gate": "0,0,1,1"})
    assert cameras(gates.scan(**{"cameras__masks__old/gate": "0,0,1,1"})) == ["south/gate"]


def test_watch_knows_a_moved_camera_by_any_of_its_files(site):
    os.utime(site.add(NOON, "...fff.."), (1.5e9, 1.5e9))
    site.scan()
    guard, site.videos = Guard(site), site.videos.rename(site.videos.with_name("moved"))
    os.utime(site.add("2026-01-04/12/gate/00.00.mp4", "....."), (1e9, 1e9))
    with guard.job():
        assert set(guard.settle().videos["camera"].to_pylist()) == {"gate"}


def test_cameras_keep_their_sites_when_the_manifest_and_its_copy_are_lost(gates):
    (gates.out / "_backup/run.json").unlink()
    write(gates.out / "run.json", (gates.out / "run.json").read_text()[:-200])
    assert cameras(Run(gates.out)) == cameras(gates.scan()) == ["north/gate", "south/gate"]


@given(
    st.lists(
        st.lists(st.lists(st.sampled_from("abA"), min_size=1, max_size=3).map("/".join), max_size=4),
        max_size=4,
    )
)
def test_every_camera_gets_a_name_of_its_own_and_keeps_it(batches):
    names = CameraNames(CameraSettings())
    for batch in batches:
        before = dict(names.by_path)
        names.add(f"/{path}" for path in batch)
        assert before.items() <= names.by_path.items()
    assert len(set(names.by_path.values())) == len({path for batch in batches for path in batch})
    assert all(path.endswith(name) for path, name in names.by_path.items())


def test_a_report_on_a_part_leaves_the_whole_runs_in_place(gates, cli, tmp_path):
    whole = write_report(gates.out).read()
    printed = cli("report", gates.out, "--camera", "south/gate", "--from", "2026-01-05 11:00").out
    assert printed.strip() == str(gates.out / "report-south-gate-from-20260105-110000.html")
    assert cli("report", gates.out, "--camera", "north/gate", "--out", tmp_path / "north.html").code == 0
    assert "north/gate" in (page := (tmp_path / "north.html").read_text()) and "south/gate" not in page
    assert cli("report", gates.out, "--out", gates.out / "run.json").code == 2
    assert (gates.out / "report.html").read_bytes() == whole
