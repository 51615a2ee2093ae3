"""A camera that is covered, turned away or without a signal is an event. A change of light is not."""

import av
import numpy as np
import pytest
from reviewing import mark
from scanning import found
from watching import Guard

from dualvad_ray import learn_from_verdicts
from dualvad_ray.errors import InputError
from dualvad_ray.video.synthetic import write_video

FPS = 4
NOTHING, TURNED = "camera shows nothing", "camera turned away"


@pytest.fixture(scope="module")
def scenes(data):
    """Twelve seconds of two real cameras, in grey so that no colour is an incident."""

    def read(number):
        with av.open(str(data / f"videos/ucf_crime/test/Normal_Videos_{number}_x264.mp4")) as file:
            frames = [
                frame.to_ndarray(format="gray", width=160, height=120) for frame in file.decode(video=0)
            ]
        return np.repeat(np.stack(frames[::7][: 12 * FPS])[..., None], 3, axis=3).astype(float)

    return read("831"), read("015")


def no_signal(pixels, other, share):
    pixels = np.full_like(pixels, (0, 0, 192))
    pixels[55:65, 40:120:4] = 255
    return pixels


CHANGES = {
    "covered": (lambda pixels, other, share: 0 * pixels + 16, NOTHING),
    "painted white": (lambda pixels, other, share: 0 * pixels + np.linspace(200, 230, 160)[:, None], NOTHING),
    "no signal": (no_signal, NOTHING),
    "turned": (lambda pixels, other, share: other * pixels.mean() / other.mean(), TURNED),
    "knocked": (lambda pixels, other, share: np.roll(pixels, 6, axis=1), None),
    "light off": (lambda pixels, other, share: pixels * 0.1, None),
    "only the lamps are left": (lambda pixels, other, share: pixels - 130, None),
    "nightfall": (lambda pixels, other, share: pixels * max(1 - 2.5 * share, 0), None),
    "half hidden": (lambda pixels, other, share: np.where(np.arange(160)[:, None] < 80, 30, pixels), None),
}


def changed(scenes, change):
    """Change the scene from its fifth second on, and add a sensor's noise."""
    noise = np.random.default_rng(0)
    for number, (pixels, other) in enumerate(zip(*scenes, strict=True)):
        share = (number - 5 * FPS) / (7 * FPS)
        shown = change(pixels, other, share) if share >= 0 else pixels
        yield (shown + noise.normal(0, 2, (120, 160, 1))).clip(0, 255).astype(np.uint8)


def tampering(run):
    return [(e["label"], round(e["start"])) for e in run.events.to_pylist() if e["kind"] == "tampering"]


@pytest.mark.parametrize("name", CHANGES)
def test_only_the_loss_of_the_scene_is_an_event(site, scenes, name):
    change, label = CHANGES[name]
    write_video(site.videos / "yard.mp4", changed(scenes, change), FPS)
    run = site.scan()
    assert tampering(run) == [(label, 5)] * bool(label)
    assert [round(span["end"]) for span in run.videos["blank"][0].as_py()] == [12] * (label == NOTHING)


def test_a_mask_does_not_hide_that_the_lens_is_covered(site, scenes):
    write_video(site.videos / "yard.mp4", changed(scenes, CHANGES["covered"][0]), FPS)
    assert tampering(site.scan(cameras__masks={"yard.mp4": "0.3,0.3,0.6,0.7"})) == [(NOTHING, 5)]


def test_footage_that_keeps_cutting_between_scenes_raises_at_most_one(site, scenes):
    frames = (scenes[n // (6 * FPS) % 2][n % (6 * FPS)].astype(np.uint8) for n in range(48 * FPS))
    write_video(site.videos / "film.mp4", frames, FPS)
    assert len(tampering(site.scan())) <= 1


def test_a_covered_lens_is_one_alert_across_files_and_its_end_another(site, no_waiting):
    with (guard := Guard(site)).job():
        for at, seconds in enumerate(["......xx", *["xxxxxxxx"] * 10, "xx......", "..fff..."]):
            site.record(8 * at, seconds)
            run = guard.settle()
            assert at == 0 or guard.labels[0] == NOTHING
    assert guard.labels == [NOTHING, "recovery", "fire"]
    assert [(label, start, end) for label, start, end in found(run) if label == NOTHING] == [(NOTHING, 6, 67)]
    assert sum(span["end"] - span["start"] for own in run.videos["blank"].to_pylist() for span in own) > 80


def test_a_verdict_on_a_covered_lens_teaches_nothing(wide_site):
    wide_site.record(0, "......xxxxxx")
    mark(run := wide_site.scan(), run.events.to_pylist()[0], verdict="real")
    with pytest.raises(InputError, match="no verdicts to learn from"):
        learn_from_verdicts(run)
