"""Excerpts of a run, and the clips that are made of them."""

import io
import subprocess

import av
import numpy as np
import pytest
from recorder_files import ffmpeg
from reviewing import judged, mark
from scanning import watched

from benchmarks.harness.colours import film
from dualvad_ray.errors import InputError
from dualvad_ray.reporting.mp4 import stream_clip
from dualvad_ray.storage import Location
from dualvad_ray.store.excerpts import Excerpt
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.video.decoding import Video


def test_a_clip_crosses_files_and_has_seconds_to_either_side(site, cli, tmp_path):
    for at, seconds in enumerate(("......", "....ff", "ff....", "......")):
        site.record(6 * at, seconds)
    site.add("../videos/-a b/<c>.mp4", "fff.....")
    run = site.scan(cameras__timezone="Europe/Berlin")
    mark(run, judged(run)[1], verdict="real", note="bins")
    result = cli("export", site.out, "--format=clips", f"--out={tmp_path}/clips")
    assert (result.code, result.out) == (0, f"Wrote 2 clips to {tmp_path}/clips\n")
    loose, gate = sorted((tmp_path / "clips").iterdir())
    assert (loose.name, gate.name) == ("a-b-c_0-00.mp4", "gate_2026-01-05_12-00-09.mp4")
    assert (watched(str(loose)), watched(str(gate))[:10]) == ("fff...", "...ffff...")
    assert gate.read_bytes().index(b"moov") < gate.read_bytes().index(b"mdat")
    with av.open(str(gate)) as clip:
        assert (clip.metadata["title"], clip.metadata["comment"]) == ("fire", "real: bins")


def test_a_missing_file_costs_only_the_footage_that_it_held(site, cli, tmp_path):
    before, _, _ = (site.record(6 * at, seconds) for at, seconds in enumerate(("......", "fff...", "......")))
    gone = site.add("gone.mp4", "..fff..")
    site.scan()
    before.unlink()
    gone.unlink()
    result = cli("export", site.out, "--format=clips", f"--out={tmp_path}/clips")
    assert result.code == 1
    assert "gone.mp4 has been moved or deleted" in result.out
    assert [watched(str(file)) for file in (tmp_path / "clips").iterdir()] == ["fff..."]


def test_a_clip_that_holds_only_a_part_of_its_event_is_pointed_out(site, cli, tmp_path):
    site.record(0, "......ff")
    later = site.record(8, "ffff....")
    site.scan()
    later.unlink()
    result = cli("export", site.out, "--format=clips", f"--out={tmp_path}/clips")
    assert (result.code, "Wrote 1 clip" in result.out, "holds only a part" in result.out) == (1, True, True)


def test_events_of_one_name_get_a_clip_each(site, cli, tmp_path):
    site.add("a b.mp4", "..fff..")
    site.add("A-b.mp4", "..fff...")
    site.scan()
    cli("export", site.out, "--format=clips", f"--out={tmp_path}/clips")
    assert len({file.name.lower() for file in (tmp_path / "clips").iterdir()}) == 2


@pytest.mark.parametrize(
    ("name", "options", "size"),
    [
        ("odd.mkv", "-vf scale=97:55,setsar=1 -c:v ffv1 -pix_fmt yuv444p", (96, 56)),
        ("wide.avi", "-vf scale=96:54,setsar=2 -c:v mpeg4", (192, 54)),
        ("large.ts", "-vf scale=1280:720,setsar=1 -c:v mpeg2video", (960, 540)),
    ],
)
def test_any_codec_and_shape_is_streamed_at_its_own_speed(program, tmp_path, name, options, size):
    ffmpeg(program, "-f", "lavfi", "-i", "testsrc=d=2:r=25", *options.split(), tmp_path / name)
    pieces = list(stream_clip(Video(Location.of(tmp_path / name))))
    assert len(pieces) > 3
    with av.open(io.BytesIO(b"".join(pieces))) as clip:
        frames = list(clip.decode(video=0))
    assert (frames[0].width, frames[0].height) == size
    assert (len(frames), frames[-1].time) == (30, pytest.approx(1.95, abs=0.05))


def test_a_margin_ends_at_a_gap_and_a_span_outside_the_footage_is_refused(site, program, tmp_path):
    whole = site.add("../whole.mp4", "......fff...")
    site.videos.mkdir(exist_ok=True)
    ffmpeg(
        program, "-i", whole, "-vf", "setpts='PTS+gte(T,5)*60/TB'", "-fps_mode", "vfr", site.videos / "a.mp4"
    )
    files = RunFiles(site.scan())
    excerpt = Excerpt.of(files, "a.mp4", 66, 69, margin=3)
    assert (excerpt.start, excerpt.end, excerpt.open().video.index.end) == pytest.approx((65, 72, 7))
    for span in (("a.mp4", 80, 90), ("a.mp4", 3, 3), ("a.mp4", 0, np.nan), ("../whole.mp4", 0, 1)):
        with pytest.raises(InputError):
            Excerpt.of(files, *span)


def test_any_span_of_a_camera_is_exported_with_its_sound_and_its_originals(site, cli, program, tmp_path):
    site.videos.mkdir()
    silent, names = (
        film(tmp_path / "silent.mp4", "..ff...."),
        [f"gate_20260105_1200{s}.mp4" for s in ("00", "08")],
    )
    beep = "sine=duration=8,volume=0:enable='not(between(t,6,7))'"
    ffmpeg(program, "-i", silent, "-f", "lavfi", "-i", beep, "-c:v", "copy", site.videos / names[0])
    site.record(8, "ff......")
    site.record(60, "........")
    site.scan()
    period = "--from=2026-01-05 12:00:03", "--to=12:00:11"
    result = cli(
        "export",
        site.out,
        "--format=footage",
        "--camera=gate",
        *period,
        "--originals",
        f"--out={tmp_path}/out",
    )
    assert result.code == 0, result.err
    clip = str(tmp_path / "out/gate_2026-01-05_12-00-03.mp4")
    assert watched(clip) == "f....ff."
    with av.open(clip) as opened:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in opened.decode(audio=0)])
    loud = np.flatnonzero(np.abs(samples) > 0.05) / 48_000
    assert (loud[0], loud[-1], len(samples) / 48_000) == pytest.approx((3, 4, 8), abs=0.1)
    checked = subprocess.run(
        ["sha256sum", "--check", "SHA256SUMS"], cwd=tmp_path / "out", capture_output=True, text=True
    )
    assert checked.stdout.splitlines() == [f"originals/{name}: OK" for name in names]
    assert (tmp_path / "out/originals" / names[0]).read_bytes() == (site.videos / names[0]).read_bytes()
    assert "needs --from and --to" in cli("export", site.out, "--format=footage", f"--out={tmp_path}/out").err
