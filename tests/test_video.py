import json
import runpy
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, write

from benchmarks.harness.footage import repeated, shots
from dualvad_ray import load_settings
from dualvad_ray.cameras.reading import open_video
from dualvad_ray.config.schema import VideoSettings
from dualvad_ray.errors import LimitError, VideoError
from dualvad_ray.storage import Location
from dualvad_ray.video.decoding import Video
from dualvad_ray.video.synthetic import write_video


@pytest.fixture(scope="module")
def awkward(data, program, tmp_path_factory):
    """Videos in the forms that CCTV comes in. Each frame shows its own number."""
    program("ffmpeg")
    folder, maker = tmp_path_factory.mktemp("awkward"), data.parent / "tools" / "make_videos.py"
    subprocess.run([sys.executable, maker, folder], check=True)
    return (
        folder,
        json.loads((folder / "expected.json").read_text()),
        runpy.run_path(str(maker))["read_index"],
    )


def test_every_awkward_file_is_exact_or_says_what_is_wrong(awkward, subtests):
    folder, expected, read_index = awkward
    for name, facts in expected.items():
        with subtests.test(name):
            if facts["refuse"]:
                with pytest.raises(VideoError):
                    Video(Location.of(folder / name))
                continue
            video = Video(Location.of(folder / name))
            frames = list(video.read(range(video.index.frames)))
            assert bool(video.damage) == facts["damaged"]
            if facts["damaged"]:
                continue
            first, count = facts["first_index"], facts["frames"]
            assert [read_index(frame) for frame in frames] == list(range(first, first + count))
            assert frames[0].shape == (facts["height"], facts["width"], 3)
            assert video.index.duration == pytest.approx(facts["duration"], abs=0.002)
            assert video.index.times == pytest.approx(
                facts.get("timestamps", np.arange(count) / 25), abs=0.002
            )
            for start in range(0, count, 12):  # as a unit that starts mid-file reads
                wanted = list(range(start, count, 61))
                assert [read_index(frame) - first for frame in video.read(wanted)] == wanted


def test_a_real_video_has_its_official_length_and_seeks_exactly(data):
    video = Video(Location.of(data / "videos/ucf_crime/test/Burglary018_x264.mp4"))
    assert video.index.frames == 1125
    assert np.array_equal(list(video.read(range(0, 1001, 20)))[-1], next(video.read([1000])))


@pytest.mark.parametrize("encoding", ["bframes=3:open-gop=1", "bframes=0:intra-refresh=1"])
def test_sparse_frames_are_exact_and_cost_about_one_pass_at_most(tmp_path, encoding):
    texture, packets = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8), []
    frames = (np.roll(texture, number, axis=1) for number in range(600))
    file = Location.of(
        write_video(tmp_path / "v.mp4", frames, 60, **{"x264-params": f"keyint=30:{encoding}"})
    )
    video = Video(file, beat=lambda: packets.append(1))
    every = np.array(list(video.read(range(600))))
    packets.clear()
    assert np.array_equal(list(video.read(range(7, 600, 53))), every[7::53]) and not video.damage
    assert len(packets) < 800


def test_decord_gives_the_same_frames(tmp_path):
    pytest.importorskip("decord")
    file = Location.of(shots(tmp_path / "v.mp4", [40, 40]))
    ours, theirs = (
        np.array(list(open_video(file, load_settings("cpu", overrides={"video.reader": r})).read([3, 70])))
        for r in ("pyav", "decord")
    )
    assert np.abs(ours.astype(int) - theirs).mean() < 2


@pytest.mark.parametrize(
    "script",
    ["ffconcat version 1.0\nfile {}\n", "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"],
)
def test_a_playlist_opens_nothing_else(tmp_path, monkeypatch, script):
    monkeypatch.chdir(tmp_path)
    file = write(tmp_path / "list.mp4", script.format(shots(tmp_path / "other.mp4", [8]).name))
    for source in (Location.of(file), file.read_bytes()):
        with pytest.raises(VideoError, match="not a video"):
            Video(source)


def test_frames_past_the_limit_are_refused(tmp_path):
    with pytest.raises(LimitError, match="64x48"):
        Video(Location.of(shots(tmp_path / "v.mp4", [8])), VideoSettings(max_pixels=3000))


MEMORY = """
import sys
from benchmarks.harness.processes import peak_megabytes
from dualvad_ray.distributed.startup import loading_libraries
with loading_libraries():
    from dualvad_ray import Scorer, load_settings
for preset in ("paper", "fast"):
    overrides = {"model.name": sys.argv[1], "clips.stride": 16, "clips.frames": 2, "probe.thresholds": "0.5"}
    scorer = Scorer(load_settings("cpu", preset, overrides=overrides))
    for video in sys.argv[2:]:
        scorer.score(video)
        print(peak_megabytes())
"""


def test_memory_is_flat_over_ten_times_the_footage(tmp_path, tiny):
    # The 240 sampled frames of the long video would take 200 MB if they were kept.
    short = shots(tmp_path / "short.mp4", [8 * 48], size=(640, 480))
    videos = [short, repeated(short, tmp_path / "long.mp4", 10)]
    printed = subprocess.run(
        [sys.executable, "-c", MEMORY, tiny(), *videos], cwd=ROOT, check=True, capture_output=True
    )
    peaks = list(map(int, printed.stdout.split()))
    print("peak MB:", peaks)
    assert peaks[1] - peaks[0] < 40
    assert peaks[3] - peaks[2] < 40
