"""Rules: what is looked for on which camera, where and when."""

from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reviewing import mark
from scanning import film_a_red_thing, found
from support import SAVED_AS, names, write

from benchmarks.harness.colours import COLOURS, FPS, ColourTower
from dualvad_ray import Run, learn_from_verdicts, load_settings
from dualvad_ray.cameras.periods import period_of
from dualvad_ray.config.hours import DAYS, hours_from
from dualvad_ray.config.rules import Rule
from dualvad_ray.config.schema import CameraSettings
from dualvad_ray.errors import InputError, SettingsError
from dualvad_ray.scan.regions import part_of
from dualvad_ray.video.synthetic import write_video

MONDAY, FRIDAY, SATURDAY, SUNDAY = 0, 4, 5, 6
SITE = """rules:
  - name: fire
    look_for: [fire, explosion]
  - name: intruder
    look_for: [a person]
    cameras: [yard]
    hours: "22:00-06:00"
    zone: 0,0.4,1,1
    threshold: 0.6
"""


def raised(run):
    return sorted((event["camera"], event["rule"], event["label"]) for event in run.events.to_pylist())


@pytest.mark.parametrize(
    ("hours", "day", "time", "holds"),
    [
        ("22:00-06:00", MONDAY, 5.99, True),
        ("22:00-06:00", MONDAY, 6, False),
        ("22:00 \u2013 6:00", SUNDAY, 22, True),
        ("Mon-Fri 18:00-07:00", SATURDAY, 3, True),
        ("Mon-Fri 18:00-07:00", MONDAY, 3, False),
        ("weekends", SUNDAY, 23.99, True),
        ("Sat, Sun", FRIDAY, 23.99, False),
        ("FRI-MON 08:00-24:00", SUNDAY, 23.99, True),
    ],
)
def test_a_night_belongs_to_the_day_on_which_it_starts(hours, day, time, holds):
    assert hours_from(hours).hold_at(day, int(60 * time)) == holds


@given(st.sets(st.integers(0, 6), min_size=1), st.integers(0, 23), st.integers(1, 23))
def test_hours_hold_for_just_as_long_as_they_say(days, start, length):
    hours = hours_from(f"{','.join(DAYS[day] for day in days)} {start}:00-{(start + length) % 24}:00")
    holding = {at for at in range(7 * 24) if hours.hold_at(at // 24, 60 * (at % 24))}
    assert holding == {(24 * day + start + later) % (7 * 24) for day in days for later in range(length)}


@pytest.mark.parametrize("form", ["crlf", "bom", "blank rows"])
def test_a_sites_file_is_read_however_it_was_saved(tmp_path, form):
    clean, saved = (
        write(tmp_path / f"{at}.yaml", text) for at, text in enumerate((SITE, SAVED_AS[form](SITE)))
    )
    rules = load_settings("cpu", "scan", saved).rules
    assert rules == load_settings("cpu", "scan", clean).rules
    assert (rules[1].zone, rules[1].hours) == (((0, 0.4, 1, 1),), ("22:00-06:00",))


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ('"22:00-06:00"', "22-6", "write hours like"),
        ("22:00-", "25:00-", "25:00 is no time of day"),
        ('"22', '"Mondi 22', "mondi is no day"),
        ("cameras:", "camera:", "a rule has no camera, but only"),
        ("0,0.4,1,1", "0,216,960,540", "less than or equal to 1"),
        ("name: intruder", "name: Fire", "two rules are called"),
        ("  - name: intruder", "    name: intruder", "needs a dash"),
        ("0.6", "60", "rules.threshold .entry 2."),
    ],
)
def test_a_slip_in_a_rule_is_named(tmp_path, right, wrong, message):
    with pytest.raises(SettingsError, match=message):
        load_settings("cpu", "scan", write(tmp_path / "site.yaml", SITE.replace(right, wrong)))


def test_each_camera_gets_its_own_rules_and_a_changed_rule_embeds_nothing(site):
    for camera in ("gate", "yard"):
        site.record(0, "..fff" + "." * 14 + "www...", camera)
    rules = [{"name": "fire", "look_for": "fire"}, {"name": "water", "look_for": "flood", "cameras": "yard"}]
    run = site.scan(rules=rules)
    assert raised(run) == [("gate", "fire", "fire"), ("yard", "fire", "fire"), ("yard", "water", "flood")]
    for file in site.videos.iterdir():
        file.chmod(0)
    run = site.scan(rules=[{"name": "blue", "look_for": "something blue", "cameras": "gate"}])
    assert (raised(run), ColourTower.embedded) == ([("gate", "blue", "something blue")], 0)
    assert {rule for _, rule, _ in raised(site.scan(rules=[]))} == {None}


def test_a_rule_does_not_change_the_scores_of_another(site):
    site.record(0, "..fff...")
    fire = {"name": "fire", "look_for": "fire"}
    alone = site.scan(rules=[fire]).events["peak_score"].to_pylist()
    both = site.scan(
        rules=[fire, {"name": "red", "look_for": ["something red", "a kite"]}]
    ).events.to_pylist()
    assert [event["peak_score"] for event in both if event["rule"] == "fire"] == alone


def test_hours_go_by_the_sites_zone_and_cut_an_event_at_their_edge(site):
    site.add("2026-01-05/20/yard/59.50.mp4", "..ww" + "w" * 12 + "....")  # Frigate's paths are in UTC.
    site.add("2026-01-05/12/yard/00.00.mp4", "..www...")
    site.add("untimed.mp4", "..www....")
    run = site.scan(rules=[{"name": "night", "hours": "22:00-06:00"}], cameras__timezone="Europe/Berlin")
    starts = {event["video"]: event["start_time"] for event in run.events.to_pylist()}
    first_step_of_the_night = datetime(2026, 1, 5, 21, 0, 0, 250_000, UTC)
    assert starts == {"2026-01-05/20/yard/59.50.mp4": first_step_of_the_night, "untimed.mp4": None}


def test_a_zone_takes_only_what_happens_in_it(site):
    film_a_red_thing(site.videos / "gate_20260105_120000.mp4", left=20)
    film_a_red_thing(site.videos / "yard_20260105_120000.mp4", left=210)
    zones = {"left": "0,0,0.5,1", "right": "0.5,0,1,0,1,1,0.5,1", "sky": "0,0,1,0.2"}
    run = site.scan(rules=[{"name": name, "look_for": "fire", "zone": zone} for name, zone in zones.items()])
    assert raised(run) == [("gate", "left", "fire"), ("yard", "right", "fire")]


def test_a_rule_has_its_own_level_and_least_duration(site):
    site.record(0, "..fff" + "." * 14 + "f" * 9 + "...")
    rules = [{"name": "long", "min_seconds": 8}, {"name": "sure", "threshold": 0.999}]
    assert [(label, start > 10) for label, start, _ in found(site.scan(rules=rules))] == [("fire", True)]


def test_a_rule_that_fits_no_camera_and_a_camera_without_a_rule_get_warnings(site, caplog):
    site.record(0, "..fff...")
    assert found(site.scan(rules=[{"name": "fire", "cameras": "gaet"}])) == []
    assert "The rule fire fits no camera called gaet. So far the run has gate." in caplog.text
    assert "nothing is looked for on them: gate." in caplog.text


def test_a_covered_lens_is_an_event_whatever_the_rules(site):
    site.record(0, "." * 20 + "x" * 40)
    run = site.scan(rules=[{"name": "night", "look_for": "fire", "hours": "22:00-23:00"}])
    assert raised(run) == [("gate", None, "camera shows nothing")]


@pytest.mark.parametrize(
    ("since", "until", "start", "end"),
    [
        ("yesterday", "yesterday", "01-05 00:00", "01-06 00:00"),
        ("22:00", "06:00", "01-05 22:00", "01-06 06:00"),
        ("7:00", "now", "01-06 07:00", "01-06 08:30"),
        ("12h", "90 min", "01-05 20:30", "01-06 07:00"),
        ("Yesterday 06:00", "today", "01-05 06:00", "01-07 00:00"),
        ("2026-01-02 23:00", "01:00", "01-02 23:00", "01-03 01:00"),
    ],
)
def test_a_period_is_written_as_people_say_it(since, until, start, end):
    now = datetime.fromisoformat("2026-01-06 08:30+01:00")
    expected = tuple(datetime.fromisoformat(f"2026-{each}+01:00") for each in (start, end))
    assert period_of(since, until, CameraSettings(timezone="Europe/Berlin"), now) == expected


@pytest.mark.parametrize("written", ["25:00", "last night", "", "9" * 30 + "d", "05.01.2026"])
def test_a_time_that_cannot_be_read_is_refused(written):
    with pytest.raises(InputError, match="write a time like"):
        period_of(written, None, CameraSettings())


def test_a_scan_can_be_narrowed_to_cameras_and_a_period(site, scan):
    for start in (0, 8, 60, 120):
        site.record(start, "." * (8 + start // 60))
    site.record(60, "....", camera="yard")
    assert scan("--camera=gate", "--from=2026-01-05 12:00:10", "--to=12:02").code == 0
    assert names(Run(site.out)) == ["gate_20260105_120008.mp4", "gate_20260105_120100.mp4"]
    assert "no video is from a camera called hall" in scan("--camera=hall").err
    assert "no video lies in that period" in scan("--from=2026-02-01").err


def test_a_passing_object_lies_in_its_region_at_the_peak(site, monkeypatch):
    def picture(number):
        pixels = np.full((120, 640, 3), COLOURS["."], np.uint8)
        pixels[:, max(40 * (number - 2 * FPS), 0) : max(40 * (number - 2 * FPS) + 110, 0)] = COLOURS["f"]
        return pixels

    monkeypatch.setattr("benchmarks.harness.colours.RED_WORDS", ("person", "pedestrian", "walking"))
    write_video(site.videos / "a.mp4", map(picture, range(8 * FPS)), FPS, qp="0")
    (event,) = site.scan(rules=[{"name": "anyone", "look_for": "anyone"}]).events.to_pylist()
    assert np.median(part_of(picture(event["peak_frame"]), event["region"])[..., 0]) == COLOURS["f"][0]


@pytest.mark.parametrize(("marked", "left"), [("fire", "anyone"), ("anyone", "fire")])
def test_a_false_incident_hides_no_intruder_and_a_false_intruder_no_incident(
    wide_site, monkeypatch, marked, left
):
    monkeypatch.setattr(
        "benchmarks.harness.colours.RED_WORDS", ("flames", "burning", "person", "pedestrian", "walking")
    )
    film_a_red_thing(wide_site.videos / "a.mp4", 40)
    run = wide_site.scan(rules=[{"name": name, "look_for": name} for name in (marked, left)])
    events = {event["rule"]: event for event in run.events.to_pylist()}
    mark(run, events[marked], verdict="false_alarm")
    learn_from_verdicts(run)
    after = {event["rule"]: event["peak_score"] for event in Run(run.folder).events.to_pylist()}
    assert after[left] == events[left]["peak_score"] and after.get(marked, 0) < events[marked]["peak_score"]


def test_commas_part_short_names_and_carry_the_days():
    rule = Rule(
        name="a",
        look_for="a person, fire",
        hours="Mon-Fri 8:00-12:00, 14:00-18:00, Sat 9:00-10:00; 1:00-2:00",
    )
    assert rule.look_for == ("a person", "fire")
    assert rule.hours == ("Mon-Fri 8:00-12:00", "Mon-Fri 14:00-18:00", "Sat 9:00-10:00", "1:00-2:00")
    assert len(Rule(name="a", look_for="a man lies on the floor, face down").look_for) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rules: [{name: a}]\nrules: [{name: b}]", "line 2.*rules is given a second time"),
        ("watch: {sources: a}\nwatch: {sources: b}", "watch.sources is given a second time"),
        ("rules: [{name: a, hours: '22:00-06:00, Mon-Fri'}]", "days before their hours"),
        ("rules: [{name: a, hours: [Mon-Fri, 22:00-06:00]}]", "quotes around each period"),
        ("rules: [{name: a, hours: [Sat,Sun 22:00-06:00]}]", "quotes around each period"),
        ("rules: [{name: a, hours: [Mon 08:00-12:00, 13:00-17:00]}]", "quotes around each period"),
        ("watch: {notify: ['json://me:hunter2@x']}", "with no dash"),
    ],
)
def test_what_could_be_read_in_two_ways_is_refused(tmp_path, text, message):
    with pytest.raises(SettingsError, match=message) as refusal:
        load_settings("scan", "cpu", write(tmp_path / "site.yaml", text))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("things", ["[\u201cfall\u201d, \u201efire\u201c]", "fall; fire", "fall, fire,"])
def test_a_site_is_read_as_people_type_it(tmp_path, things):
    text = f"rules:\n- name: a\n  look_for: {things}\nwatch:\n  sources:\n  - gate: rtsp://x\n"
    settings = load_settings("scan", "cpu", write(tmp_path / "site.yaml", text))
    assert (settings.rules[0].look_for, settings.watch.sources) == (("fall", "fire"), ("gate=rtsp://x",))
