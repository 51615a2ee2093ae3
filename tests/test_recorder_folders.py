"""What recorders leave in a folder: second streams, previews, counters and a repeated hour."""

import os
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from recorder_files import ffmpeg
from scanning import found
from support import names, write
from watching import Guard

from dualvad_ray.datasets.sources import Sources
from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location
from dualvad_ray.video.decoding import Video
from dualvad_ray.video.timing import mended_times

BERLIN = {"cameras__timezone": "Europe/Berlin"}
FIRST_TWO_O_CLOCK = datetime(2026, 10, 25, 0, tzinfo=UTC).timestamp()


def test_a_nas_s_previews_and_recycle_bin_are_left_out_and_a_closed_format_is_named(tmp_path, caplog):
    for name in ("a/@eaDir/x.mp4/SYNOPHOTO_FILM_M.mp4", "#recycle/a/x.mp4", "$RECYCLE.BIN/x.mp4", "a/y.BVR"):
        write(tmp_path / name, "footage")
    (tmp_path / "a/z.odd").write_bytes(bytes(2 << 20))
    with pytest.raises(InputError, match=r"no videos found, only files that end in \.bvr, \.odd"):
        Sources(tmp_path).list()
    write(tmp_path / "a/x.mp4", "footage")
    assert [video.name for video in Sources(tmp_path).list().videos] == ["a/x.mp4"]
    assert "end in .bvr are not scanned, since only Blue Iris" in caplog.text


def test_a_sub_stream_is_scanned_only_where_the_main_one_is_missing_and_under_its_masks(site):
    main = [
        site.add(f"2026-01-05/14/gate/30.{second}.mp4", "..fff....." + "." * n)
        for n, second in enumerate(("00", "10"))
    ]
    for second in ("04", "14", "50"):
        site.add(f"2026-01-05/14/gate@sub/30.{second}.mp4", "...www....")
    for stream in "MS":
        site.add(f"porch/Mp4Record/2026-01-05/Rec{stream}02_20260105_143000_143004_6D28900_1.mp4", "....")
    expected = [
        "gate/30.00.mp4",
        "gate/30.10.mp4",
        "gate@sub/30.50.mp4",
        "RecM02_20260105_143000_143004_6D28900_1.mp4",
    ]
    run = site.scan(cameras__masks__gate="0,0,1,1")
    assert [name.endswith(end) for name, end in zip(names(run), expected, strict=True)] == [True] * 4
    assert (set(run.videos["camera"].to_pylist()), found(run)) == ({"gate", "porch"}, [])
    for file in main:  # The recorder keeps its main stream for a shorter time.
        file.unlink()
    assert len(site.scan(cameras__masks__gate="0,0,1,1").videos) == 4


def test_a_watched_sub_stream_waits_for_the_main_one(site, no_waiting, monkeypatch):
    with (guard := Guard(site)).job():
        site.add("2026-01-05/14/gate@sub/30.02.mp4", "..fff...")
        assert len(guard.settle().videos) == 0
        site.add("2026-01-05/14/gate/30.00.mp4", "....fff.")
        site.add("2026-01-05/14/yard@sub/30.00.mp4", "..www...")
        guard.settle()
        monkeypatch.setattr("dualvad_ray.watching.folders.SUB_STREAM_SECONDS", 0)
        assert names(guard.settle()) == ["2026-01-05/14/gate/30.00.mp4", "2026-01-05/14/yard@sub/30.00.mp4"]
    assert [(alert["camera"], alert["label"]) for alert in guard.alerts] == [
        ("gate", "fire"),
        ("yard", "flood"),
    ]


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ("clip{n}_20260105_120{n}00.mp4", "Nearly every file gets a camera of its own"),
        ("gate_20260105_120000_{n:04}.mp4", "start at the same moment"),
        ("cam{n}_20260105_120000.mp4", None),
        ("gate_20260105_120{n}00.mp4", None),
    ],
)
def test_cameras_that_seem_invented_or_merged_are_pointed_out(site, caplog, form, words):
    for n in range(4):
        site.add(form.format(n=n), "..")
    site.scan()
    warnings = [message for message in caplog.messages if "cameras.pattern" in message]
    assert [words in warning for warning in warnings] == [True] * bool(words)


def repeated_hour(site, dates):
    """Write a fire across a cut in each of the two hours. `dates` gives a file's from its number and end."""
    for number, (start, seconds) in enumerate(
        [(1800, "......ff"), (1808, "ff......"), (5403, ".....fff"), (5411, "f.......")]
    ):
        file = site.add(f"gate_20261025_0230{start % 60:02}.mp4", seconds)
        if dates:
            os.utime(file, (0, dates(number, FIRST_TWO_O_CLOCK + start + 8)))
        yield file


def event_starts(run):
    return sorted(
        round(event["start_time"].timestamp() - FIRST_TWO_O_CLOCK) for event in run.events.to_pylist()
    )


@pytest.mark.parametrize(
    "dates",
    [lambda number, end: end, lambda number, end: 1e9 + number, lambda number, end: 1e9],
    ids=["as recorded", "copied in order", "without dates"],
)
@pytest.mark.parametrize("knew_the_zone", [True, False])
def test_the_hour_in_which_the_clocks_go_back_is_told_by_the_files_order(site, dates, knew_the_zone):
    list(repeated_hour(site, dates))
    if not knew_the_zone:
        site.scan()
    assert event_starts(site.scan(**BERLIN)) == event_starts(site.scan(**BERLIN)) == [1806, 5408]


def test_a_fire_in_the_repeated_hour_gives_one_alert(site, no_waiting):
    with (guard := Guard(site)).job(**BERLIN):
        for _ in repeated_hour(site, None):
            run = guard.settle()
    assert event_starts(run) == [1806, 5408]
    assert [alert["start_time"][11:16] + alert["start_time"][-6:] for alert in guard.alerts] == [
        "02:30+02:00",
        "02:30+01:00",
    ]


def test_one_repeated_timestamp_leaves_a_file_its_true_rate(site, program, tmp_path):
    """Its header says 4 frames a second, and its timestamps say 2."""
    stamps = "setts=ts=500*(N-eq(N\\,9)):time_base=1/1000"
    source = ["-f", "lavfi", "-i", "testsrc=s=96x54:r=4:d=10", "-bf", 0, "-bsf:v", stamps]
    ffmpeg(program, *source, file := tmp_path / "a.mkv")
    assert Video(Location.of(file)).index.times == pytest.approx(np.arange(40) / 2)


@given(st.sets(st.integers(1, 38), max_size=8), st.sets(st.integers(0, 39), max_size=8), st.booleans())
def test_timestamps_that_are_repeated_missing_or_start_afresh_are_mended(repeated, missing, start_afresh):
    stamps = np.arange(40) / 5 + 100
    for at in sorted(repeated):
        stamps[at] = stamps[at - 1]
    stamps[list(missing)] = np.nan
    stamps[20:] -= 50 * start_afresh
    times = mended_times(stamps)
    assert (np.diff(times) > 0).all()
    assert times == pytest.approx(np.arange(40) / 5, abs=2 if start_afresh or missing else 1e-6)
