"""Cameras and times of day, from the paths that recorders write."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write

from dualvad_ray import load_settings
from dualvad_ray.cameras.layouts import origin_of
from dualvad_ray.cameras.reading import reading_of
from dualvad_ray.cameras.recordings import TimedFile, recordings
from dualvad_ray.config.schema import CameraSettings
from dualvad_ray.errors import SettingsError

HALF_PAST_TWO = datetime(2026, 1, 5, 14, 30, tzinfo=UTC).timestamp()
AXIS_RECORDING = "20260105_143000_1A2B_ACCC8E000001/20260105_14"


def read(path, **settings):
    origin = origin_of(f"/mnt/site/{path}", CameraSettings(**settings))
    return origin.camera, origin.start and round(origin.start - HALF_PAST_TWO, 3)


@pytest.mark.parametrize(
    ("path", "camera", "seconds"),
    [
        ("recordings/2026-01-05/14/back_door/30.10.mp4", "back_door", 10),  # Frigate
        ("events/3/26/01/05/14/30/07/812-video.mp4", "3", 7),  # ZoneMinder
        ("events/3/2026-01-05/812/812-video.mp4", "3", None),
        ("events/3/812/812-video.mp4", "3", None),
        ("2026-01-05/192.168.1.64_01_20260105143000250_6.mp4", "192.168.1.64_01", 0.25),  # Hikvision
        ("D01_20260105143000.mp4", "D01", 0),
        ("yard/2026-01-05/002/dav/14/14.30.00-14.45.00[M][0@0][0].dav", "yard_002", 0),  # Dahua
        ("yard/2026-01-05/14.30.00-09.00.00[R][0@0][0].dav", "yard", 0),
        ("NVR_ch1_main_20260105143000_20260105150000.dav", "NVR_ch1", 0),
        (
            "porch/Mp4Record/2026-01-05/RecM02_DST20260105_143000_143120_2B14808_32F1DF.mp4",
            "porch",
            0,
        ),  # Reolink
        ("2026/01/05/Porch_00_20260105143000.mp4", "Porch_00", 0),
        ("Front Door - 1-5-2026, 2.30.12pm.mp4", "Front Door", 12),  # UniFi
        ("Front Door 1-5-2026, 3.30.00pm GMT+1 - 1-5-2026, 3.31.00pm GMT+1.mp4", "Front Door", 0),
        ("FCECDA30AF6E_0_rotating_2026-01-05T07.30.00-07.00.mp4", "FCECDA30AF6E", 0),
        ("Record/20260105_143000_NF.mp4", "front", 0),  # BlackVue
        ("Record/20260105_143000_ER.mp4", "rear", 0),
        ("Movie/2026_0105_143000_017F.MP4", "front", 0),  # Viofo
        ("Normal/NO20260105-143000-000100F.MP4", "front", 0),  # 70mai
        ("Video/260105_143000_001_RH.MP4", "rear", 0),  # Nextbase
        ("SavedClips/2026-01-05_14-35-12/2026-01-05_14-30-00-left_repeater.mp4", "left_repeater", 0),  # Tesla
        ("gate/2026-01-05/14.30.20.mp4", "gate", 20),
        ("2026-01-05/gate/143020.mkv", "gate", 20),
        ("gate/2026/01/05/14/14-30-20.mp4", "gate", 20),
        ("gate_20260105_143020.mp4", "gate", 20),
        ("gate-20260105-143020-0100.mp4", "gate", 20),
        ("gate/20260105T143020Z.ts", "gate", 20),
        ("gate 15.01.2026 14.30.00.avi", "gate", 10 * 86400),
        ("gate_01-15-2026_143000.avi", "gate", 10 * 86400),
        ("gate/2026-01-05 02.30.00 PM.mp4", "gate", 0),
        ("gate/2026-01-05_14-30-00_to_2026-01-05_14-30-10.mp4", "gate", 0),
        ("gate/20260105_143000_motion.mp4", "gate", 0),
        ("20260105_143000_cam 2.mp4", "cam 2", 0),
        ("gate_20260105_143000_R.mp4", "gate", 0),
        ("gate_2026-01-05_14-30.mp4", "gate", 0),
        ("2026-01-05/1/143000.mp4", "1", 0),
        ("gate/2026/01/05/14/30/00.mp4", "gate", 0),
        ("gate/2026-01-05/14/30.00.mp4", "gate", 0),
        ("recordings/2026-01-05/14/gate@sub/30.10.mp4", "gate", 10),
        ("NVR_ch1_sub_20260105143000_20260105150000.dav", "NVR_ch1", 0),
        ("events/3/2026-01-05/812/incomplete.mp4", "3", None),
        ("events/3/26/01/05/14/30/07/incomplete.h264.mp4", "3", 7),
        ("hall/01-20260105143000.mkv", "hall", 0),  # Motion
        ("pool/0-102-20260105143000.mkv", "pool", 0),
        ("cameras/2-01-20260105143000.mkv", "cameras_2", 0),
        ("CAM1_1-07-20260105143000.mkv", "CAM1", 0),
        ("cam-01-20260105143000.mkv", "cam-01", 0),
        (f"axis-AC/20260105/14/{AXIS_RECORDING}/20260105_143004_BEAD.mkv", "axis-AC", 4),
        ("Front Door/2026-01-05/2026-01-05T14-30-00 ring.mp4", "Front Door", 0),  # UniFi's backup
        ("Drive/2026-01-05/2026-01-05T14-30-00 smartDetectZone (person).mp4", "Drive", 0),
        ("cam1/00_20260105143000_20260105143004.mp4", "cam1", 0),  # Xiaomi
        ("cam1/10_20260105143000_20260105143004.mp4", "cam1_10", 0),
        ("cam1/2026010514/30M00S_1767623400.mp4", "cam1", 0),
        ("wyze/record/20260105/14/31.mp4", "wyze", 60),
        ("tapo/videos/1767623400-1767623404.mp4", "tapo", 0),
        ("yi/record/2026Y01M05D14H/30M00S60.mp4", "yi", 0),
        ("Garage/20260105PM/Garage-20260105-143000-1767623400.mp4", "Garage", 0),  # Synology
        ("Abuse/Abuse001_x264.mp4", None, None),
        ("A.Film.2001__#01-12-25_01-13-00_label_A.mp4", None, None),
        ("v=12345678901234__#1_label_B2-0-0.mp4", None, None),
        ("gate_20261345_143000.mp4", None, None),
    ],
)
def test_recorders_paths_give_camera_and_time(path, camera, seconds):
    assert read(path) == (camera, seconds)


@pytest.mark.parametrize(
    "path",
    [
        "gate_05-01-2026_143000.mp4",
        "gate/05.01.2026/14.30.00.mp4",
        "gate_05012026_143000.mp4",
        "gate_260105_143000.mp4",
    ],
)
def test_a_date_that_can_be_read_in_two_ways_is_not_used(path):
    assert read(path) == ("gate", None)
    assert origin_of(path, CameraSettings()).is_date_in_doubt


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("{camera}_%d-%m-%Y_%H%M%S", "gate_05-01-2026_143000.mp4"),
        ("{camera}/%m.%d.%y/* (%I.%M %p).avi", "gate/1.5.26/motion (2.30 PM).AVI"),
        ("%Y/{camera}/%Y%m%d%H%M%z", "2026/gate/202601051530+0100.mp4"),
        ("{camera}-%s", "gate-1767623400.mp4"),
    ],
)
def test_a_pattern_reads_any_other(pattern, path):
    assert read(path, pattern=pattern) == ("gate", 0)


def test_a_name_that_gives_the_end_of_its_clip_is_read_as_that(site):
    site.add("Drive/2026-01-05/2026-01-05T14-30-08 motion.mp4", "........")
    assert site.scan().videos["start_time"].to_pylist() == [datetime(2026, 1, 5, 14, 30, tzinfo=UTC)]


def test_the_time_zone_applies_to_names_that_do_not_have_their_own():
    berlin = {"timezone": "europe/berlin"}
    assert read("gate_20260105_143000.mp4", **berlin) == ("gate", -3600)
    assert read("2026-01-05/14/gate/30.00.mp4", **berlin) == ("gate", 0)  # Frigate writes UTC.
    repeated = origin_of("gate_20261025_023000.mp4", CameraSettings(**berlin))
    assert (repeated.start, repeated.readings[1] - repeated.readings[0]) == (None, 3600)
    assert read(f"axis-AC/20260105/14/{AXIS_RECORDING}/20260105_143000_C3D4.mkv", **berlin) == ("axis-AC", 0)


@given(
    st.datetimes(datetime(2000, 1, 1), datetime(2099, 1, 1)),
    st.sampled_from(["%Y%m%d_%H%M%S", "%Y-%m-%d %H.%M.%S", "%Y%m%d%H%M%S"]),
)
def test_any_moment_is_read_back(moment, form):
    origin = origin_of(f"/a/cam 2_{moment:{form}}.mp4", CameraSettings())
    assert origin[:2] == ("cam 2", moment.replace(microsecond=0, tzinfo=UTC).timestamp())


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("cameras.pattern=%Y%m%d_%Q", "%Q is not one of"),
        ("cameras.pattern={camera}_%H%M", "needs a whole date"),
        ("cameras.timezone=../etc", "such as Europe/Berlin"),
        ("cameras.masks.gate=0,0,640,120", "cameras.masks.gate: Input should be less than or equal to 1"),
        ("cameras.masks.gate=0.5,0,0.1,1", "a mask or a zone is left,top,right,bottom"),
        ("video.fps=0", "video.fps: Input should be greater"),
        ("video.fps.*.264=fast", r"video.fps.\*.264: Input should be a valid number"),
        ("cameras.join=true", "needs clips.by_time"),
    ],
)
def test_bad_camera_settings_are_named(setting, message):
    with pytest.raises(SettingsError, match=message):
        load_settings("cpu", overrides=[setting])


def test_rates_and_masks_go_by_camera_or_path(tmp_path):
    text = """
video:
  fps:
    "*.264": 15
    Lapse: 0.1
cameras:
  masks:
    Gate: [0, 0, 0.5, 0.25]
    yard/old.mp4:
      - 0,0,1,0,0,1
      - [0.5, 0.5, 1, 1]
"""
    settings = load_settings("cpu", write(tmp_path / "c.yaml", text), overrides=["video.fps.b.264=12"])
    assert [
        reading_of(f"/x/{path}", settings).fps for path in ("a.264", "b.264", "lapse/c.mp4", "c.mp4")
    ] == [15, 12, 0.1, None]
    assert reading_of("/x/gate_20260105_143000.mp4", settings).masks == ((0, 0, 0.5, 0.25),)
    assert reading_of("/x/gate_20260105_143000.mp4", settings, stream=1).masks == ()
    assert reading_of("/x/yard/old.mp4", settings).masks == ((0, 0, 1, 0, 0, 1), (0.5, 0.5, 1, 1))


def test_only_files_of_one_camera_at_one_site_that_follow_each_other_are_a_recording():
    def file(site, start, span=10.0):
        return TimedFile(f"{site}{start}", f"/{site}/gate_20260105_1430{start:02}.mp4", "gate", start, span)

    files = [
        file("a", 0),
        file("a", 11),
        file("a", 20),
        file("a", 40),
        file("b", 10),
        file("c", 0, 30),
        file("c", 10),
        file("c", 20),
    ]
    found = [[file.name for file in recording] for recording in recordings(files, CameraSettings())]
    assert found == [["a0", "a11", "a20"], ["a40"], ["b10"], ["c0"], ["c10", "c20"]]
