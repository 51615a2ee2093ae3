"""What the screen leaves out: quiet footage that it does not decode, and steps that it does not embed."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter

from dualvad_ray.cameras.reading import open_video
from dualvad_ray.scan.crops import CropSizes
from dualvad_ray.scan.decode import decode_unit, screen_units
from dualvad_ray.scan.evidence.picture import NewFrames, Picture
from dualvad_ray.storage import Location
from dualvad_ray.store.joined import Member, joined_index
from dualvad_ray.video.packets import quiet_groups
from dualvad_ray.video.synthetic import write_video

FPS, GROUP, SECONDS = 10, 40, 48  # A key frame comes every four seconds.
TEXTURE = gaussian_filter(np.random.default_rng(0).normal(110, 120, (216, 384, 3)), (2, 2, 0)).astype(
    np.uint8
)
PADDED = {"b": "900k", "maxrate": "900k", "bufsize": "2M", "qmin": "24", "x264-params": "nal-hrd=cbr"}


def camera(file, event=(0, 0), speed=0, noise=0, **options):
    """A still scene with a clock. During the event a figure of a thousandth of the picture is in it."""
    random, font = np.random.default_rng(1), ImageFont.load_default(15)

    def frames():
        for number in range(FPS * SECONDS):
            draw = ImageDraw.Draw(picture := Image.fromarray(TEXTURE))
            draw.rectangle((0, 0, 80, 20), "black")
            draw.text((4, 2), f"12:00:{number // FPS:02}", "white", font=font)
            if event[0] <= number / FPS < event[1]:
                left = 40 + speed * (number - FPS * event[0]) % 300
                draw.rectangle((left, 120, left + 6, 132), "white")
            grain = random.integers(0, noise + 1, (216, 384, 1), np.uint8) if noise else 0
            yield np.array(picture) + grain

    return Location.of(
        write_video(file, frames(), FPS, threads="1", g=str(GROUP), sc_threshold="0", **options)
    )


def read(file, settings):
    """Return the seconds of the pictures that the encoder would get, and how many frames were read small."""
    video = open_video(file, settings)
    with mock.patch.object(video, "read", wraps=video.read) as reading:
        unit = decode_unit(video, screen_units(video.index, settings)[0], CropSizes(224), settings)
    return unit.frames[unit.new] / FPS, sum(
        len(call.args[0]) for call in reading.call_args_list if call.args[1:] == ((224, 224),)
    )


@pytest.mark.parametrize(
    ("event", "speed", "options"),
    [
        pytest.param((21, 23), 3, {"bf": "0"}, id="walks between two key frames"),
        pytest.param((21, 23), 0, {"bf": "3"}, id="stands between two key frames"),
        pytest.param((20, 24), 0, {}, id="is there from one key frame to the next"),
        pytest.param((23, 99), 0, {}, id="comes and stays"),
        pytest.param((21, 23), 3, PADDED, id="walks in a stream with filler"),
    ],
)
def test_quiet_footage_is_not_decoded_and_a_small_event_in_it_is_seen(
    tmp_path, configure, event, speed, options
):
    file = camera(tmp_path / "v.mp4", event, speed, **options)
    (sparing, few), (whole, every) = (
        read(file, configure("scan", screen__skip_quiet=s)) for s in (True, False)
    )
    assert sparing.tolist() == whole.tolist()
    assert sparing[1] == pytest.approx(event[0], abs=0.54)  # The clock is no change.
    assert (every, few < 0.5 * every) == (90, True)


@pytest.mark.parametrize(
    "footage",
    [
        pytest.param({"event": (0, 99), "speed": 3}, id="something always moves"),
        pytest.param(
            {"event": (21, 23), "noise": 12, "b": "900k", "maxrate": "900k", "bufsize": "900k"}, id="noise"
        ),
    ],
)
def test_packets_that_could_hide_an_event_are_not_believed(tmp_path, configure, footage):
    seconds, frames_read = read(camera(tmp_path / "v.mp4", **footage), configure("scan"))
    assert frames_read >= 90 and ((seconds >= 21) & (seconds < 23)).any()


@given(st.lists(st.integers(1, 90), min_size=4, max_size=20), st.data())
def test_a_group_with_a_large_packet_is_never_quiet(lengths, data):
    bounds = np.cumsum([0, *lengths])
    sizes = np.full(bounds[-1], 30)
    sizes[loud := data.draw(st.integers(0, bounds[-1] - 1))] = 2000
    sizes[bounds[:-1]] = 50_000
    quiet = quiet_groups(sizes, bounds, 25)
    assert all(loud not in group[1:] for group in quiet)
    assert all(group.start in bounds and group.stop in bounds for group in quiet)


def test_all_groups_but_the_one_with_a_large_packet_are_quiet():
    bounds, sizes = np.arange(0, 301, 50), np.full(300, 30)
    sizes[bounds[:-1]], sizes[120] = 50_000, 2000
    assert sorted(group.start for group in quiet_groups(sizes, bounds, 25)) == [0, 50, 150, 200, 250]


def test_joined_files_keep_their_key_frames_and_packet_sizes(tmp_path, configure):
    index = open_video(camera(tmp_path / "v.mp4"), configure("scan")).index
    joined = joined_index([Member(None, 430, 480, False), Member(None, 0, 480, True)], [index, index])
    assert joined.keyframes[:3].tolist() == [10, 50, 90]
    assert joined.sizes.tolist() == [*index.sizes[430:], *index.sizes]


def embedded_steps(settings, angles, steps=None, thumbnails=None):
    """Return the places of the frames that the encoder sees, and the angle that each frame gets."""
    seen, steps = [], np.arange(len(angles)) if steps is None else np.array(steps)

    def embed(places):
        seen.extend(places)
        return np.column_stack([np.cos(np.take(angles, places)), np.sin(np.take(angles, places))])

    picture = Picture(settings, SimpleNamespace(image_tower=SimpleNamespace(batch=2, embed=embed)))
    frames = NewFrames(
        range(len(angles)), steps, np.zeros((len(angles), 9, 16)) if thumbnails is None else thumbnails
    )
    vectors = picture.measure(frames, lambda steps: None)["vectors"]
    return sorted(seen), np.arctan2(vectors[:, 1], vectors[:, 0])


def test_steps_between_two_alike_are_interpolated_and_a_change_is_tracked_down(configure):
    angles = [*np.linspace(0, 0.4, 9), *[0.4] * 2, *[1.4] * 6]
    seen, found = embedded_steps(configure("scan"), angles)
    assert (seen, found) == ([0, 8, 10, 11, 12, 16], pytest.approx(angles, abs=2e-3))
    assert embedded_steps(configure("scan", screen__interpolate_above=None), angles)[0] == list(range(17))


def test_a_picture_that_stays_is_embedded_itself(configure):
    assert embedded_steps(configure("scan"), [0] * 6, steps=[0, 1, 2, 40, 41, 42])[0] == [0, 2, 3]


@pytest.mark.parametrize(("changed_rows", "expected"), [(0, [0]), (3, [0, 3])])
def test_a_short_clip_is_embedded_once_unless_its_picture_changes(configure, changed_rows, expected):
    thumbnails = np.zeros((4, 9, 16))
    thumbnails[3, :changed_rows] = 150
    seen, found = embedded_steps(configure("scan"), [0.5] * 4, thumbnails=thumbnails)
    assert (seen, found) == (expected, pytest.approx([0.5] * 4, abs=2e-3))


@pytest.mark.parametrize("step", range(1, 8))
def test_a_flash_of_one_step_is_never_taken_from_its_neighbours(configure, step):
    thumbnails = np.zeros((9, 9, 16))
    thumbnails[step, :3] = 150
    assert step in embedded_steps(configure("scan"), [0] * 9, thumbnails=thumbnails)[0]


@pytest.mark.parametrize("preset", ["paper", "fast"])
def test_the_papers_presets_approximate_nothing(configure, preset):
    screen = (settings := configure(preset)).screen
    assert not (settings.model.int8 or screen.int8 or screen.interpolate_above or screen.skip_quiet)
