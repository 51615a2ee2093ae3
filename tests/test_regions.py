"""Regions: how they are found and cut, and what they mean for events, pictures, the model and search."""

import base64
import csv
import io
import re
from unittest import mock

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scanning import found
from scipy.ndimage import gaussian_filter

from benchmarks.harness.colours import ColourTower, WordTower
from dualvad_ray import search, write_report
from dualvad_ray.cameras.reading import open_video
from dualvad_ray.config.schema import Incident
from dualvad_ray.errors import SettingsError
from dualvad_ray.reporting.export import export_events
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.scan.crops import NO_CLIP, RESTING, CropSizes
from dualvad_ray.scan.decode import decode_unit, screen_units
from dualvad_ray.scan.flow import FLOW_SIDE, USUAL_IRREGULARITY, measure_flow
from dualvad_ray.scan.regions import changed_cells, find_regions, motion_picture, shared_area
from dualvad_ray.scan.verify import CandidateRegions
from dualvad_ray.scan.weights import WEIGHTS
from dualvad_ray.storage import Location
from dualvad_ray.timeline.events import scan_alarms, split_by_kind
from dualvad_ray.video.stills import REGION_COLOUR
from dualvad_ray.video.synthetic import write_video

WIDTH, HEIGHT, FPS = 640, 360, 15
SCENE = (
    gaussian_filter(np.random.default_rng(0).normal(110, 500, (500, 900)), 4).clip(0, 255).astype(np.uint8)
)
RED, GREY = (230, 90, 90), (220, 220, 220)


def scene(*things, shift=(0, 0)):
    """Draw boxes of (left, top, width, height, colour) on a textured scene, as a shifted camera sees it."""
    picture = np.repeat(SCENE[..., None], 3, axis=2)
    for left, top, width, height, colour in things:
        picture[50 + top : 50 + top + height, 50 + left : 50 + left + width] = colour
    return picture[50 + shift[1] :, 50 + shift[0] :][:HEIGHT, :WIDTH]


def scuffle(number, left=480, top=220, colour=(250, 250, 250)):
    return left + 7 * (number % 3), top, 12, 30, colour


def grey(frame):
    return cv2.cvtColor(np.ascontiguousarray(frame), cv2.COLOR_RGB2GRAY)


def regions_in(frames):
    small = [motion_picture(grey(frame)) for frame in frames]
    return find_regions(list(map(changed_cells, small, small[1:])), HEIGHT)


def holds(box, x, y, widest=0.25):
    return box[0] < x / WIDTH < box[2] and box[1] < y / HEIGHT < box[3] and box[2] - box[0] < widest


def test_each_of_two_distant_things_gets_a_small_square():
    first, second = regions_in(scene(scuffle(n), (60 + 10 * (n % 2), 40, 12, 20, GREY)) for n in range(8))
    assert holds(first.box, 490, 235) and holds(second.box, 70, 50)
    assert (first.box[2] - first.box[0]) * WIDTH == pytest.approx((first.box[3] - first.box[1]) * HEIGHT)


def test_a_scuffle_is_not_lost_in_the_trail_of_a_passing_car():
    car, *others = regions_in(scene((20 + 70 * n, 150, 70, 60, GREY), scuffle(n, 300)) for n in range(8))
    assert not holds(car.box, 310, 235) and any(holds(region.box, 310, 235) for region in others)


@pytest.mark.parametrize(
    "camera",
    [
        pytest.param(lambda n, things: scene(*things, shift=(6 * n - 24, 0)), id="pans"),
        pytest.param(lambda n, things: scene(*things, shift=(5 * (n % 3), -4 * (n % 2))), id="shakes"),
        pytest.param(lambda n, things: cv2.add(scene(*things), (15 * (n % 2),) * 3), id="flickers"),
        pytest.param(lambda n, things: scene(*things) // 5, id="is dark"),
        pytest.param(
            lambda n, things: np.where(
                np.random.default_rng(n).random((HEIGHT, WIDTH, 1)) < 0.002, 255, scene(*things)
            ),
            id="sees drizzle",
        ),
    ],
)
def test_what_the_camera_or_the_weather_does_is_no_region(camera):
    assert regions_in(camera(n, ()) for n in range(8)) == []
    assert holds(regions_in(camera(n, [scuffle(n)]) for n in range(8))[0].box, 490, 235, widest=0.3)


def test_leaves_that_sway_are_no_region():
    frames = [scene() for _ in range(8)]
    for frame in frames[::2]:
        frame[:150, :200] = scene(shift=(1, 0))[:150, :200]
    assert regions_in(frames) == []


def test_a_thing_that_stops_is_slowing():
    stops, starts = (
        [scene((100 + 20 * min(n, 3), 100, 30, 30, GREY)) for n in range(8)][::way] for way in (1, -1)
    )
    assert regions_in(stops)[0].slowing > 1 > -1 > regions_in(starts)[0].slowing


def patches(*paths):
    """Return crops in which textured patches move: each path gives one's left and top in a frame."""
    crops = np.full((len(paths[0]), FLOW_SIDE, FLOW_SIDE), 30, np.uint8)
    for path in paths:
        for picture, (left, top) in zip(crops, path, strict=True):
            picture[top : top + 36, left : left + 36] = SCENE[:36, :36]
    return list(crops)


def test_a_motion_is_irregular_if_it_turns_and_not_if_frames_are_dropped():
    steady = measure_flow(patches([(4 * n, 30) for n in range(12)])).irregularity
    uneven = measure_flow(patches([(3 * (n + n // 2), 30) for n in range(12)])).irregularity
    to_and_fro = measure_flow(
        patches([(30 + 4 * (n % 2), 30 + 4 * (n // 2 % 2)) for n in range(12)])
    ).irregularity
    assert max(steady, uneven) < USUAL_IRREGULARITY < USUAL_IRREGULARITY + 0.8 < to_and_fro
    assert np.isnan(measure_flow(patches([(30, 30)] * 12))).all()


def test_the_descent_is_the_downward_speed():
    down = patches([(30, 3 * n) for n in range(12)])
    assert [measure_flow(each).descent for each in (down, down[::-1])] == pytest.approx([3, -3], abs=0.5)


@pytest.mark.parametrize(("fps", "is_measured"), [(2, False), (5, True), (30, True)])
def test_irregularity_is_measured_only_in_footage_that_is_fast_enough(tmp_path, configure, fps, is_measured):
    frames = (scene((100 + 60 * number // fps, 100, 30, 30, GREY)) for number in range(4 * fps))
    crops, _ = crops_of(write_video(tmp_path / "v.mp4", frames, fps), configure("scan"))
    assert {bool(np.isfinite(crop.flow.irregularity)) for crop in crops.regions} == {is_measured}


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 7), st.floats(0, 1), st.integers(0, 99))
def test_regions_of_any_changes_lie_in_the_picture_and_differ(height, width, count, share, seed):
    changes = (np.random.default_rng(seed).random((count, height, width)) < share).astype(np.float32)
    boxes = [region.box for region in find_regions(list(changes), 16 * min(height, width))]
    assert len(boxes) <= 3 and all(0 <= a < c <= 1 and 0 <= b < d <= 1 for a, b, c, d in boxes)
    assert all(shared_area(box, other)[1] < 0.5 for at, box in enumerate(boxes) for other in boxes[:at])


def crops_of(file, settings):
    video = open_video(Location.of(file), settings)
    with mock.patch.object(video, "read", wraps=video.read) as reading:
        unit = decode_unit(video, screen_units(video.index, settings)[0], CropSizes(32, 24, 4), settings)
    return unit.crops, [
        n for call in reading.call_args_list if call.args[1:] == ((WIDTH, HEIGHT),) for n in call.args[0]
    ]


def test_what_has_fallen_keeps_its_region_and_only_motion_is_read_at_full_size(tmp_path, configure):
    def frames():
        for number in range(14 * FPS):
            yield scene(
                *[(200 + 3 * min(number - 4 * FPS, FPS), 200, 60, 30, GREY)] * (4 * FPS <= number < 11 * FPS)
            )

    crops, read = crops_of(write_video(tmp_path / "v.mp4", frames(), FPS), configure("scan"))
    resting = next(crop for crop in crops.regions if crop.rank == RESTING)
    assert all(holds(resting.region.box, x, 215) for x in (250, 300)) and resting.picture.shape == (32, 32, 3)
    assert np.multiply([resting.steps.start, resting.steps.stop], 16 / 30) == pytest.approx([6, 11], abs=0.7)
    assert read == sorted(set(read)) and not [n for n in read if n < 2 * FPS or 8 * FPS < n < 9 * FPS]


def test_a_region_that_stays_is_filmed_in_every_second_window(tmp_path, configure):
    frames = (scene(scuffle(number // 4)) for number in range(96))
    crops, _ = crops_of(write_video(tmp_path / "v.mp4", frames, FPS), configure("scan"))
    assert [crop.clip for crop in crops.regions] == [0, 0, 1, 1, 2, 2]
    assert {clip.shape for clip in crops.clips} == {(4, 24, 24, 3)}


@pytest.mark.parametrize("count", [1, 2, 9, 17])
def test_a_video_shorter_than_a_window_is_cut_too(tmp_path, configure, count):
    frames = (scene((100 + 8 * number, 100, 30, 30, GREY)) for number in range(count))
    crops, _ = crops_of(write_video(tmp_path / "v.mp4", frames, FPS), configure("scan"))
    assert bool(crops.regions) == (count > 8)


def small_fire(site, turn=0):
    """A red patch in the lower right flickers from second 4 to 9. The whole picture stays calm."""

    def frames():
        for number in range(13 * FPS):
            flames = [(460, 200, 70, 70, RED), scuffle(number // 4)] * (4 * FPS <= number < 9 * FPS)
            yield np.ascontiguousarray(np.rot90(scene(*flames), turn))

    write_video(site.videos / "yard.mp4", frames(), FPS)


def is_drawn(jpeg, region):
    pixels = np.array(Image.open(io.BytesIO(jpeg)), float)
    top = pixels[round(region[1] * len(pixels)) + 1, round((region[0] + region[2]) / 2 * pixels.shape[1])]
    return np.abs(top - REGION_COLOUR).max() < 90


def test_a_small_incident_is_found_placed_drawn_exported_and_searched(site, tmp_path):
    small_fire(site)
    run = site.scan()
    ((label, start, end),), region = found(run), run.events["region"][0].as_py()
    assert (label, start, end) == ("fire", pytest.approx(4, abs=1), pytest.approx(9, abs=1))
    assert holds(region, 490, 235) and "The region is like" in run.events["reason"][0].as_py()
    pictures = re.findall(rb"data:image/jpeg;base64,([^\"]+)", write_report(run).read())
    assert sum(is_drawn(base64.b64decode(picture), region) for picture in pictures) == 1
    export_events(Selection.of(run, (), None, None), Location.of(file := tmp_path / "events.csv"))
    assert next(csv.DictReader(file.open(encoding="utf-8-sig")))["region"] == ",".join(map(str, region))
    (hit,) = search(run, "flames", top=1)
    assert 4 <= hit["time"] <= 9 and holds(hit["region"], 490, 235)


def test_the_model_is_shown_several_frames_of_the_region(site):
    small_fire(site)
    run = site.scan()
    (asked,) = site.asked
    shown = CandidateRegions(open_video(Location.of(site.videos / "yard.mp4"), run.settings), [asked])
    assert len(asked.frames) == 3 and ColourTower().embed(list(shown.read(asked.frames)))[1, 0] > 0.1


def test_what_fills_the_picture_has_no_region(site):
    site.add("burning.mp4", "f" * 8, still=True)
    assert site.scan().events["region"].to_pylist() == [None]


def test_the_video_encoder_finds_what_no_single_frame_shows(site, tiny, monkeypatch):
    class SeesMotion(ColourTower):
        def embed(self, clips):
            return np.array([[0.2 * (np.ptp(clip, axis=0).max() > 80), 0, 0, 0] for clip in clips])

    monkeypatch.setattr("dualvad_ray.models.video_encoder.VideoTower", SeesMotion)
    monkeypatch.setattr("dualvad_ray.models.video_encoder.VideoTextTower", WordTower)
    monkeypatch.setitem(WEIGHTS, "action", 0.5)
    frames = (scene(*[scuffle(n // 4)] * (4 * FPS <= n < 9 * FPS)) for n in range(13 * FPS))
    write_video(site.videos / "yard.mp4", frames, FPS)
    run = site.scan(screen__video_model=tiny("xclip"))
    assert found(run) == [("fire", pytest.approx(4, abs=1), pytest.approx(9, abs=1))]
    assert "Its action is like “fire” (+10.0)." in run.events["reason"][0].as_py()


@pytest.mark.parametrize(("turn", "degrees"), [(1, 90), (2, 180), (3, -90)])
def test_a_camera_on_its_side_is_turned_upright_before_its_mask_applies(site, turn, degrees):
    small_fire(site, turn)
    assert not holds(site.scan().events["region"][0].as_py(), 490, 235, widest=1)
    upright = {"cameras__rotate": {"yard.mp4": degrees}}
    assert holds(site.scan(**upright).events["region"][0].as_py(), 490, 235)
    assert not site.scan(**upright, cameras__masks={"yard.mp4": "0.6,0.5,1,1"}).events


def test_only_quarter_turns_are_taken(configure):
    with pytest.raises(SettingsError, match="90, 180 or 270"):
        configure(cameras__rotate={"gate": 45})


def test_one_incident_straight_after_another_is_a_second_event(site):
    site.add("day.mp4", "....ffffffwwwwww....")
    assert sorted(found(site.scan())) == [("fire", 4, 10), ("flood", 10, 16)]


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 1)), min_size=1, max_size=40))
def test_the_parts_of_a_split_alarm_cover_it_and_each_reaches_the_level(steps):
    scores, kinds = (np.repeat(column, 2) for column in zip(*steps, strict=True))
    for event in scan_alarms(scores, times := np.arange(len(scores)), 0.5):
        parts = split_by_kind(event, scores, times, kinds, 0.5)
        assert [event.start, *(part.end for part in parts)] == [*(part.start for part in parts), event.end]
        assert all(part.start <= part.peak < part.end and scores[part.peak] >= 0.5 for part in parts)


@pytest.mark.parametrize(("bias", "label"), [(0, "heat"), (3, "blaze")])
def test_kinds_that_cannot_be_told_apart_get_their_familys_name(site, bias, label):
    site.add("day.mp4", "....ffff....")
    kinds = [{"label": name, "sentences": "flames", "family": "heat"} for name in ("fire", "blaze")]
    (event,) = site.scan(
        screen__incidents=[kinds[0], kinds[1] | {"bias": bias}, "a flood"]
    ).events.to_pylist()
    assert event["label"] == label
    assert ("The likeliest kinds are fire and blaze." in event["reason"]) == (label == "heat")


@pytest.fixture
def borrowing(site, monkeypatch):
    """The built-in list has only a fall, which looks red, with a bias of 2."""
    fall = Incident(label="fall", sentences=["red"], bias=2)
    monkeypatch.setattr("dualvad_ray.scan.resemblance.built_in_incidents", lambda: [fall])
    monkeypatch.setattr("dualvad_ray.scan.resemblance.SIMILARITIES", (0.8, 0.9))
    monkeypatch.setattr("dualvad_ray.scan.resemblance.BORROWED_SHARES", (0, 1))
    return site


@pytest.mark.parametrize(
    ("incident", "points"),
    [("something red", "+2.0"), ({"label": "something red", "bias": -1}, "-1.0"), ("something blue", "+0.8")],
)
def test_a_phrase_gets_the_bias_of_the_incident_that_it_resembles_or_else_a_head_start(
    borrowing, monkeypatch, incident, points
):
    monkeypatch.setattr("dualvad_ray.scan.evidence.prior.HEAD_START", 0.3)
    borrowing.add("day.mp4", "....ffff....wwww....")
    (reason,) = borrowing.scan(screen__incidents=[incident]).events["reason"].to_pylist()
    assert re.search(r"to need \w+ evidence \((.*?)\)", reason)[1] == points


def test_a_bias_does_not_raise_footage_that_looks_calm(site):
    site.add("calm.mp4", "......", still=True)
    assert not site.scan(screen__incidents=[{"label": "something red", "bias": 50}]).events


@pytest.mark.parametrize(("phrase", "way", "count"), [("red", 1, 1), ("red", -1, 0), ("blue", 1, 0)])
def test_a_descent_counts_only_for_a_kind_of_fall(borrowing, monkeypatch, phrase, way, count):
    monkeypatch.setitem(WEIGHTS, "descent", 3)
    frames = [scene((300, 20 + 4 * number, 40, 40, GREY)) for number in range(4 * FPS)]
    write_video(borrowing.videos / "yard.mp4", frames[::way], FPS)
    assert len(borrowing.scan(screen__incidents=[phrase]).events) == count


def test_of_the_other_regions_only_those_that_move_irregularly_are_kept(tmp_path, configure):
    def frames():
        for n in range(2 * FPS):
            walker, fighter = (
                (40 + 3 * n, 290, 40, 40, SCENE[:80:2, :80:2, None]),
                (480 + 7 * (n // 2 % 3), 250, 12, 30, GREY),
            )
            yield scene((20 + 8 * n, 20, 110, 80, GREY), walker, fighter)

    crops, _ = crops_of(write_video(tmp_path / "v.mp4", frames(), FPS), configure("scan"))
    others = [crop for crop in crops.regions if crop.rank > 0]
    assert holds(others[0].region.box, 490, 265) and others[0].clip != NO_CLIP
    assert not any(holds(crop.region.box, 100, 310) for crop in others)
