"""Single files as recorders write them: any rate, gaps, several streams, folders of frames, masks."""

import base64
import io
import re
import shutil

import av
import numpy as np
import pytest
from PIL import Image
from recorder_files import Recorder, ffmpeg, scene, with_a_gap
from support import names, write

from benchmarks.harness.stand_in import score_with
from dualvad_ray import Scorer, drop_videos, write_report
from dualvad_ray.datasets.sources import Sources
from dualvad_ray.evaluation.calibration import calibrate
from dualvad_ray.storage import Location
from dualvad_ray.video.decoding import Video
from dualvad_ray.video.synthetic import write_video

INCIDENT = [(14, 22)]


@pytest.fixture
def recorder(tmp_path, configure):
    (tmp_path / "videos").mkdir()
    return Recorder(tmp_path, configure)


@pytest.fixture
def clean(tmp_path):
    return scene(tmp_path / "clean.mp4", 0, 40, INCIDENT)


def rows(table, *columns):
    return [tuple(row[column] for column in columns) for row in table.to_pylist()]


@pytest.mark.parametrize("preset", ["paper", "fast"])
def test_one_scene_at_any_rate_gives_the_same_events_at_the_same_cost(recorder, preset):
    for fps in (2, 5, 15, 25, 60):
        scene(recorder.videos / f"{fps}.mp4", 0, 40, INCIDENT, fps)
    run = recorder.score(preset, events__threshold=0.3)
    found = np.array(rows(run.events, "start", "end", "peak_time"))
    assert (len(found), np.ptp(found, axis=0).max() < 1.1) == (5, True)
    assert np.ptp(run.clips["video"].value_counts().field("counts")) <= 1


def test_at_30_frames_a_second_the_recorder_preset_shows_the_model_what_paper_does(
    recorder, configure, tmp_path
):
    scene(recorder.videos / "a.mp4", 0, 21.3, INCIDENT, 30)
    assert (
        recorder.score().clips
        == score_with(recorder.prober, recorder.videos, tmp_path / "paper", configure()).clips
    )


def test_without_the_preset_another_rate_keeps_its_frames_and_gets_a_note(recorder, configure, caplog):
    scene(recorder.videos / "slow.mp4", 0, 10, INCIDENT, 5)
    scene(recorder.videos / "usual.mp4", 0, 1, INCIDENT, 25)
    run = score_with(recorder.prober, recorder.videos, recorder.out, configure())
    assert run.clips["frame"].to_pylist() == [0, 16, 32, 48, 0, 16]
    assert "other rates: slow.mp4 (5 fps). The recorder preset" in caplog.text


@pytest.mark.parametrize("preset", ["paper", "fast"])
def test_every_frame_of_a_time_lapse_is_looked_at(recorder, tmp_path, program, preset):
    frames = scene(tmp_path / "frames.mp4", 0, 40 / 15, [])
    ffmpeg(program, "-itsscale", 225, "-i", frames, "-c", "copy", recorder.videos / "lapse.mkv")
    run = recorder.score(preset)
    assert set(run.clips["frame_indices"].combine_chunks().flatten().to_pylist()) == set(range(40))
    assert rows(run.videos, "duration", "gaps") == [(pytest.approx(600, abs=0.1), [])]


@pytest.mark.parametrize("presets", [("fast",), ("fast", "recorder"), ("recorder",)])
def test_a_leap_in_the_timestamps_is_a_gap_and_not_footage(recorder, clean, program, configure, presets):
    with_a_gap(program, clean, recorder.videos / "gate_20260105_143000.mp4", 270, 92300)
    run = score_with(
        recorder.prober,
        recorder.videos,
        recorder.out,
        configure(*presets, events__threshold=0.3, timeline__sigma=32),
    )
    ((duration, fps, (gap,)),) = rows(run.videos, "duration", "fps", "gaps")
    assert (duration, fps, gap["start"], gap["end"]) == pytest.approx((40, 15, 18, 92318), abs=0.01)
    assert recorder.clips <= (76 if presets == ("recorder",) else 9)
    before, after = sorted(rows(run.events, "start", "end", "start_time"))
    assert (before[1], after[0]) == pytest.approx((18, 92318), abs=0.2)
    assert (after[2].day, calibrate(run, 200).hours) == (6, pytest.approx(40 / 3600, rel=1e-3))
    assert b"to Tue 2026-01-06 16:08:38 (25:38:20)" in write_report(run).read()


def test_dropped_avi_frames_keep_their_time(clean, program, tmp_path):
    dropping = ["-vf", "select='gte(t,12)+not(mod(n,3))'", "-fps_mode", "passthrough"]
    for codec in ("mjpeg", "mpeg4"):
        ffmpeg(program, "-i", clean, *dropping, "-c:v", codec, tmp_path / "dropped.avi")
        index = Video(Location.of(tmp_path / "dropped.avi")).index
        assert (index.frames, index.times[120], index.duration) == pytest.approx((480, 16, 40))


def test_a_raw_streams_rate_gets_a_note_and_can_be_put_right_in_the_same_run(
    recorder, clean, program, caplog
):
    wrong_rate = ["-bsf:v", "h264_mp4toannexb,h264_metadata=tick_rate=50", "-f", "h264"]
    ffmpeg(program, "-i", clean, "-c", "copy", *wrong_rate, recorder.videos / "raw.264")
    shutil.copy(clean, recorder.videos)
    assert recorder.score().videos["duration"].to_pylist() == pytest.approx([40, 24])
    assert "unreliable, and times and lengths rest on it: raw.264 (25 fps)" in caplog.text
    run = recorder.score(video__fps={"*.264": 15, "*.265": 10})
    assert (run.videos["duration"].to_pylist(), recorder.clips) == (pytest.approx([40, 40]), 75)
    assert "no camera or path of this run fits *.265" in caplog.text
    assert recorder.score(video__fps={"*.264": None}).videos["duration"].to_pylist() == pytest.approx(
        [40, 24]
    )


def test_every_video_stream_of_a_file_is_scored(recorder, clean, program, tmp_path, configure, caplog):
    blank = ["-f", "lavfi", "-i", "color=black:s=16x16:r=15:d=40"]
    file = recorder.videos / "two.mkv"
    ffmpeg(program, *blank, "-i", clean, "-map", 0, "-map", 1, "-qp", 0, file)
    run = recorder.score(events__threshold=0.3)
    assert (names(run), run.events["video"].to_pylist()) == (["two.mkv", "two.mkv#2"], ["two.mkv#2"])
    assert b"data:image/jpeg" in write_report(run).read()
    scorer = Scorer(configure("fast"))
    assert scorer.score(file).score != scorer.score(file, stream=1).score
    assert caplog.text.count("Only the first of several video streams") == 1

    recorder.videos = recorder.videos.rename(tmp_path / "moved")
    file = (recorder.videos / "two.mkv").rename(recorder.videos / "both.mkv")
    run = recorder.score(events__threshold=0.3)
    assert (rows(run.videos, "video", "uri"), recorder.clips) == (
        [("both.mkv", str(file)), ("both.mkv#2", str(file))],
        0,
    )
    ffmpeg(program, "-i", clean, "-c", "copy", file)
    run = recorder.score(events__threshold=0.3)
    assert (names(run), run.info["finished"], drop_videos(run.folder, "both.mkv")) == (
        ["both.mkv"],
        True,
        ["both.mkv"],
    )


def pictures(folder, file_names):
    folder.mkdir(parents=True, exist_ok=True)
    for level, name in enumerate(file_names):
        Image.new("L", (16, 16), 8 * level).save(folder / name)


def test_folders_of_numbered_frames_are_videos_and_other_pictures_are_not(recorder, clean, caplog):
    root, frames = recorder.videos, [f"{number}.jpg" for number in range(1, 31)]
    pictures(root / "testing/frames/01_0014", frames)
    pictures(root / "Test001", [f"{number:03}.tif" for number in range(1, 13)])
    pictures(root / "Test001_gt", [f"{number:03}.bmp" for number in range(1, 13)])
    pictures(root / "stills", [f"gate_20260105_1430{second:02}.jpg" for second in range(0, 60, 5)])
    pictures(root / "few", frames[:3])
    pictures(
        root / "snapshots", [f"gate_20260105_14{minute:02}{minute * 7 % 60:02}.jpg" for minute in range(20)]
    )
    for video, folder in (("a/01.mp4", "a/01"), ("b/videos/01.mp4", "b/frames/01"), ("c/7-video.mp4", "c")):
        pictures(root / folder, frames)
        (root / video).parent.mkdir(exist_ok=True)
        shutil.copy(clean, root / video)
    found = {video.name for video in Sources(root).list().videos}
    assert found == {"testing/frames/01_0014", "Test001", "a/01.mp4", "b/videos/01.mp4", "c/7-video.mp4"}

    recorder.videos = root / "testing/frames/01_0014"
    run = recorder.score(clips__stride=1, clips__frames=1)
    assert rows(run.videos, "video", "frames", "fps") == [("01_0014", 30, 30)]
    assert (np.diff(run.timeline["raw"]) > 0).all()  # 2.jpg comes before 10.jpg.
    assert ("at 30 frames a second" in caplog.text, b"data:image/jpeg" in write_report(run).read()) == (
        True,
        True,
    )
    write(recorder.videos / "5.jpg", "cut off")
    run = recorder.score(clips__stride=1, clips__frames=1, video__fps=10)
    assert rows(run.videos, "duration", "status") == [(3, "damaged")]


def test_a_masked_zone_is_seen_by_nothing(recorder, configure):
    def frames():
        for number in range(600):
            picture = np.full((32, 32, 3), 40, np.uint8)
            picture[:14, :14] = 255 * (200 <= number < 400) or 50 * (number // 15 % 3)
            yield picture

    write_video(recorder.videos / "gate_20260105_143000.mp4", frames(), 15, qp="0")
    assert len(recorder.score("fast").events) > 0
    run = recorder.score("fast", cameras__masks={"gate": "0,0,0.5,0.5"})
    assert (len(run.events), recorder.clips) == (0, 1)


def test_wide_pixels_are_shown_wide_and_an_unwritten_file_is_called_blank(recorder, clean, program):
    ffmpeg(program, "-i", clean, "-vf", "scale=176:120,setsar=40/33", recorder.videos / "wide.mp4")
    for name, byte in (("reserved.mp4", b"\0"), ("erased.dav", b"\xff")):
        (recorder.videos / name).write_bytes(byte * 2**20)
    run = recorder.score("fast")
    assert [reason[:17] for reason in run.failed.values()] == ["the file is blank"] * 2
    picture = re.search(rb"data:image/jpeg;base64,([^\"]+)", write_report(run).read())[1]
    assert Image.open(io.BytesIO(base64.b64decode(picture))).size == (213, 120)


def test_the_containers_time_stands_in_where_the_path_has_none(recorder, clean, program):
    (folder := recorder.videos / "3/2026-01-05/812").mkdir(parents=True)
    created = ["-t", 2, "-metadata", "creation_time=2026-01-05T14:30:00Z"]
    ffmpeg(program, "-i", clean, *created, folder / "812-video.mp4")
    found = [
        (camera, f"{time:%d %H:%M}") for camera, time in rows(recorder.score().videos, "camera", "start_time")
    ]
    assert found == [("3", "05 14:30")]


@pytest.mark.parametrize("form", ["h264.avi", "mpeg4.avi", "raw.264", "restarted.ts"])
def test_a_late_frame_of_a_file_without_timestamps_is_right_and_near(tmp_path, program, form, monkeypatch):
    monkeypatch.setattr("dualvad_ray.video.container.HEAD_BYTES", 1)  # One buffer is read even so.
    noise = np.random.default_rng(0).integers(0, 256, (300, 96, 96, 3), np.uint8)
    source, file = write_video(tmp_path / "source.mp4", noise, 15, g="15", bf="2"), tmp_path / form
    ffmpeg(
        program,
        "-i",
        source,
        *(
            ["-c:v", "mpeg4", "-bf", 2, "-g", 15]
            if "mpeg4" in form
            else ["-c", "copy", "-bsf:v", "h264_mp4toannexb"]
        ),
        file,
    )
    if form == "restarted.ts":
        file.write_bytes(2 * file.read_bytes())
    with av.open(str(file)) as container:
        expected = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    index, packets = Video(Location.of(file)).index, []
    assert (index.frames, index.seekable) == (len(expected), False)
    for frame in range(5, index.frames, 37):
        packets.clear()
        assert np.array_equal(
            next(Video(Location.of(file), index=index, beat=lambda: packets.append(1)).read([frame])),
            expected[frame],
        )
        assert len(packets) < 40
    index.key_packets[:, 0] += 1  # Where a packet is not found again, the packets are counted.
    assert np.array_equal(next(Video(Location.of(file), index=index).read([290])), expected[290])
