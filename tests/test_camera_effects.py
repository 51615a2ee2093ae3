"""A burnt-in clock, sensor noise and a switch to infrared are no change. What happens under them still is."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from recorder_files import Recorder

from dualvad_ray.video.synthetic import draw_car, street, write_video

FPS, SECONDS, SIZE = 2, 40, (320, 240)


def clock(picture, second, corner=(4, 2), size=18):
    image = Image.fromarray(picture)
    minute, second = divmod(int(second) + 50, 60)
    for place, letter in enumerate(f"2026-01-05 14:{30 + minute}:{second:02}"):
        at = corner[0] + 0.55 * size * place, corner[1]
        ImageDraw.Draw(image).text(at, letter, "white", font_size=size, stroke_width=1, stroke_fill="black")
    return np.array(image)


def noise(picture, second):
    return (
        (picture + np.random.default_rng(int(FPS * second)).normal(0, 25, (*SIZE[::-1], 1)))
        .clip(0, 255)
        .astype(np.uint8)
    )


def infrared(picture, second):
    if second < 12.5:
        return picture
    grey = picture @ np.array([0.6, 0.35, 0.05]) * 0.8 + 150 * (second < 13.5)  # The flash is sampled.
    return grey.clip(0, 255).astype(np.uint8)[..., None].repeat(3, axis=2)


EFFECTS = {
    "a clock": clock,
    "a small clock below": lambda picture, second: clock(picture, second, (190, 222), 11),
    "noise": noise,
    "to infrared": infrared,
    "to colour": lambda picture, second: infrared(picture, 26 - second),
    "all": lambda picture, second: clock(infrared(picture, second), second),
}


def scored(tmp_path, configure, effect, happens=lambda image, second: None, **overrides):
    def frames():
        for second in np.arange(FPS * SECONDS) / FPS:
            happens(image := street(), second)
            yield effect(np.array(image.resize(SIZE)), second)

    recorder = Recorder(tmp_path, configure)
    write_video(recorder.videos / "a.mp4", frames(), FPS, preset="ultrafast", crf="12")
    return recorder.score("fast", **overrides)


@pytest.mark.parametrize("effect", EFFECTS.values(), ids=EFFECTS)
def test_a_still_scene_costs_one_clip_and_raises_no_event(tmp_path, configure, effect):
    run = scored(tmp_path / "a", configure, effect)
    assert (len(run.clips), len(run.events)) == (1, 0)
    assert len(scored(tmp_path / "b", configure, effect, segments__ignore_camera_effects=False).clips) > 1


def shown_between(run, start, end):
    seconds = run.clips["frame_indices"].combine_chunks().flatten().to_numpy() / FPS
    return ((start <= seconds) & (seconds < end)).any()


@pytest.mark.parametrize("effect", EFFECTS.values(), ids=EFFECTS)
def test_a_car_that_comes_at_the_switch_and_a_small_figure_near_the_edge_are_seen(
    tmp_path, configure, effect
):
    def happens(image, second):
        if second >= 12.5:
            draw_car(image, 200, 320, "#ffffff")
        if 29 <= second < 33:
            ImageDraw.Draw(image).rectangle((380, 8, 395, 40), "black")

    run = scored(tmp_path, configure, effect, happens)
    assert (shown_between(run, 12.5, 16), shown_between(run, 29, 33)) == (True, True)


def test_a_flash_with_no_switch_is_a_change(tmp_path, configure):
    run = scored(
        tmp_path, configure, lambda picture, second: picture.clip(230 if 12.5 <= second < 13.5 else 0)
    )
    assert shown_between(run, 12.5, 13.5)
