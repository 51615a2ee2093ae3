"""The review app's player, its timeline, the clips that it saves, and its cameras screen."""

import re
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from playwright.sync_api import expect
from reviewing import PAUSE, in_both_browsers, playing, reviewing, rows, title
from scanning import film_a_red_thing, watched
from support import write

# It holds on to the buffer, and refuses every fifth piece at first, as a full one does.
FULL_BUFFER = """
const add = MediaSource.prototype.addSourceBuffer, appendBytes = SourceBuffer.prototype.appendBuffer;
let appends = 0;
MediaSource.prototype.addSourceBuffer = function (type) { return window.heldBuffer = add.call(this, type); };
SourceBuffer.prototype.appendBuffer = function (bytes) {
  if (++appends % 5 == 2) throw new DOMException("It is full.", "QuotaExceededError");
  appendBytes.call(this, bytes);
};
"""


def place_on(page, selector, across, down=0.5):
    box = page.locator(selector).bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def drag(page, start, end, release=True):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=4)
    if release:
        page.mouse.up()


@in_both_browsers
def test_a_long_event_plays_to_its_end_through_a_full_and_an_evicted_buffer(site, page):
    site.record(0, "..." + "f" * 64 + "...")
    site.scan()
    page.add_init_script(FULL_BUFFER)
    with reviewing(site.out) as address:
        page.goto(address)
        playing(page)
        page.evaluate("player.loop = false, player.playbackRate = 16")
        page.wait_for_function(
            "() => player.currentTime > 22 && !heldBuffer.updating && (heldBuffer.remove(0, 70), true)"
        )
        page.wait_for_function("() => player.ended", timeout=60_000)
        assert page.evaluate("player.currentTime") == pytest.approx(70, abs=1)
        page.evaluate("player.currentTime = 1, player.play()")
        page.wait_for_function("() => player.currentTime > 3 && player.currentTime < 60")


def test_making_room_in_a_full_buffer_spares_the_picture_that_is_shown(site, page):
    site.record(0, "..." + "f" * 12 + "...")
    site.scan()
    with reviewing(site.out) as address:
        page.goto(address)
        playing(page)
        removed = page.evaluate("""async () => {
          player.pause();
          player.currentTime = 3.65;  // The footage's second key frame comes just after this.
          const removed = [], buffer = new EventTarget();
          const finish = () => setTimeout(() => buffer.dispatchEvent(new Event("updateend")));
          buffer.remove = (from, to) => { removed.push([from, to]); finish(); };
          buffer.appendBuffer = () => {
            buffer.appendBuffer = finish;
            throw new DOMException("It is full.", "QuotaExceededError");
          };
          await append(buffer, null, new AbortController().signal);
          return removed;
        }""")
    assert removed == []


def test_the_player_shows_the_region_and_more_like_this_takes_the_peak_while_it_loads(site, page):
    film_a_red_thing(site.videos / "gate_20260105_120000.mp4", left=20)
    (event,) = site.scan().events.to_pylist()
    with reviewing(site.out) as address:
        page.goto(address)
        expect(page.locator("#region")).to_be_visible()
        expect(page.locator("#why")).to_contain_text("The region is like")
        expect(page.locator("#about .reason")).to_be_hidden()
        drawn = [float(page.locator("#region rect").get_attribute(name)) for name in "xy"]
        assert drawn == pytest.approx([320 * event["region"][0], 180 * event["region"][1]])
        page.route("**/api/clip*", lambda route: None)
        with page.expect_request("**/api/clip*"):
            rows(page).first.click()
        page.keyboard.press("m")
        assert float(re.search(r"like_at=([\d.]+)", page.url)[1]) == event["peak_time"]


@pytest.mark.parametrize("width", [1280, 360])
def test_an_event_or_any_span_is_saved_as_a_clip(site, page, width):
    for at, seconds in enumerate(("........", "......ff", "ff......")):
        site.record(8 * at, seconds)
    site.scan(cameras__timezone="Asia/Tokyo")
    page.set_viewport_size({"width": width, "height": 700})

    def saved(**ends):
        page.click("#save")
        expect(page.locator("#saving")).to_be_visible()
        for name, value in ends.items():
            page.fill(f"#saving [name={name}]", f"2026-01-05T12:{value}")
        with page.expect_download() as download:
            page.click("#saving button:text('Save')")
        return download.value.suggested_filename, watched(str(download.value.path()))

    with reviewing(site.out) as address:
        page.goto(address)
        rows(page).first.click()
        assert saved()[1].strip(".") == "ffff"
        assert saved(start="00:02", end="00:17") == ("gate_2026-01-05_12-00-02.mp4", "." * 12 + "fff")
        saved(end="05:01")
        expect(page.locator("#saving")).to_contain_text(
            "holds only a part, since the recording does not reach"
        )
        page.fill("#saving [name=end]", "2026-01-05T14:00")
        page.click("#saving button:text('Save')")
        expect(page.locator("#saving")).to_contain_text("may last 15 minutes")


@in_both_browsers
def test_the_timeline_has_one_scale_that_is_zoomed_moved_and_scrubbed(site, page):
    site.record(0, f"{'.' * 10}www{PAUSE}".ljust(80, ".") + "fff".ljust(20, "."))
    site.record(0, "." * 50 + "fff".ljust(50, "."), camera="yard")
    write(site.videos / "hall_20260105_120000.mp4", "not a video")
    site.scan(cameras__timezone="UTC")
    with reviewing(site.out) as address:
        page.goto(f"{address}/#view=timeline")
        expect(page.locator("#window")).to_have_text("Mon 2026-01-05 12:00:00 to Mon 2026-01-05 12:01:40")
        expect(page.locator("#zone")).to_have_text("Times are in UTC")
        assert page.locator("[data-camera=hall] .unchecked").get_attribute("d")
        page.mouse.click(*place_on(page, "[data-camera=gate] .footage", 0.11))
        expect(title(page)).to_have_text("flood")
        for camera in ("yard", "gate"):  # It is the lowest event, but the first.
            page.click("#skip")
            expect(page.locator("#heading .name")).to_have_text(camera)
        playing(page)
        drag(page, place_on(page, "#scrubber", 0.8), place_on(page, "#scrubber", 0.4), release=False)
        expect(page.locator("#still")).to_have_attribute("src", re.compile("blob:"))
        page.mouse.up()
        expect(page.locator("#heading")).to_contain_text(
            re.compile("moment.*no event.*12:00:(39|40)", re.DOTALL)
        )
        page.wait_for_function("() => Math.abs(parseFloat(now.style.left) - 44) < 6")
        page.mouse.move(*place_on(page, "#track", 0.5))
        page.mouse.wheel(0, -400)
        expect(page.locator("#window")).to_have_text(re.compile("12:00:3. to .* 12:01:0."))
        drag(page, place_on(page, "#track", 0.9), place_on(page, "#track", 0.1))
        expect(page.locator("#window")).to_have_text(moved := re.compile("12:01:0. to .* 12:01:3."))
        page.reload()
        expect(title(page)).to_have_text("moment")
        expect(page.locator("#window")).to_have_text(re.compile(f"{moved.pattern}|12:00:2. to .* 12:00:5."))


def test_two_fingers_zoom_the_timeline(site, page):
    site.record(0, "." * 100)
    site.scan()
    with reviewing(site.out) as address:
        page.goto(f"{address}/#view=timeline")
        expect(page.locator(".lane .footage")).to_be_visible()
        screen = page.context.new_cdp_session(page)
        for kind, shares in (("Start", (0.4, 0.6)), ("Move", (0.3, 0.7)), ("End", ())):
            points = [
                dict(zip("xy", place_on(page, ".lane .footage", share), strict=True)) for share in shares
            ]
            screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        expect(page.locator("#window")).to_have_text(re.compile("12:00:2[45] to .* 12:01:1[45]"))


def test_last_night_and_today_go_by_the_sites_clock(site, page):
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0)
    for hours, letter in ((-12, "f"), (-2, "w"), (12, "f")):
        site.add(f"gate_{today + timedelta(hours=hours):%Y%m%d_%H%M%S}.mp4", f"..{letter * 3}...")
    site.scan()
    with reviewing(site.out) as address:
        page.goto(address)
        for button, label in (("Last night", "flood"), ("Today", "fire")):
            page.get_by_role("button", name=button).click()
            expect(rows(page).locator(".what")).to_have_text([label])
        expect(page.locator("#chips button")).to_have_text(
            [f"{word} {today.date()} ×" for word in ("from", "to")]
        )


@in_both_browsers
def test_a_zone_is_drawn_tried_and_given_as_lines_that_do_what_was_shown(site, page):
    for camera, left in (("gate", 20), ("yard", 210)):
        film_a_red_thing(site.videos / f"{camera}_20260105_120000.mp4", left)
    write(site.videos / "yard_20260105_120016.mp4", "not a video")
    site.scan(rules=[{"name": "fire", "look_for": "fire"}])
    with reviewing(site.out) as address:
        page.goto(f"{address}/#view=cameras")
        cards = page.locator("#cameras button")
        expect(cards.locator("img")).to_have_count(2)
        expect(cards.last).to_contain_text("Its latest footage was not checked")
        cards.first.click()
        expect(page.locator("#canvas img")).to_be_visible()
        drag(page, place_on(page, "#canvas svg", 0.6, 0.1), place_on(page, "#canvas svg", 0.9, 0.8))
        page.click("#try")
        expect(page.locator("#tried")).to_contain_text("added 0 events, removed 1 and kept 0")
        page.select_option("#edited-part", "new")
        page.fill("#editor [name=look_for]", "something red")
        page.fill("#editor [name=hours]", "soon")
        expect(page.locator("#tried")).to_contain_text("write hours like")
        page.fill("#editor [name=hours]", "11:00-13:00")
        page.click("#try")
        expect(page.locator("#tried")).to_contain_text("added 1 event, removed 1")
        page.select_option("#edited-part", "masks")
        page.locator("#canvas").scroll_into_view_if_needed()
        for corner in ((0.1, 0.1), (0.3, 0.1), (0.2, 0.2), (0.1, 0.1)):
            page.mouse.click(*place_on(page, "#canvas svg", *corner))
        expect(page.locator("#lines pre")).to_contain_text("gate: 0.1,0.1,0.3,0.1,0.2,0.2")
        lines = page.inner_text("#lines pre")
    assert yaml.safe_load(lines)["rules"][0] == {
        "name": "fire",
        "look_for": ["fire"],
        "zone": "0.6,0.1,0.9,0.8",
    }
    settings = site.settings(write(site.out.with_name("site.yaml"), lines))
    events = site.scan(rules=settings.rules, cameras__masks=settings.cameras.masks).events.to_pylist()
    assert sorted((e["camera"], e["label"]) for e in events) == [("gate", "something red"), ("yard", "fire")]


def test_the_lines_for_a_camera_leave_its_namesake_at_another_site_alone(site, page):
    for place, left in (("north", 20), ("south", 210)):  # The first keeps the plain name.
        film_a_red_thing(site.videos / place / "gate_20260105_120000.mp4", left)
        run = site.scan(**({"cameras__masks": {"North/Gate": "0,0,0.1,0.1"}} if place == "south" else {}))
    assert run.videos["camera"].to_pylist() == ["gate", "south/gate"]
    with reviewing(site.out) as address:
        page.goto(f"{address}/#view=cameras")
        page.locator("#cameras button").first.click()
        page.select_option("#edited-part", "new")
        page.select_option("#edited-part", "masks")
        expect(page.locator("#editor [name=zone]")).to_have_value("0,0,0.1,0.1")
        page.fill("#editor [name=zone]", "0,0,0.2,0.2")
        expect(page.locator("#lines pre")).to_contain_text("North/Gate: 0,0,0.2,0.2")
        assert yaml.safe_load(page.inner_text("#lines pre"))["rules"][-1]["cameras"] == ["North/Gate"]


def test_the_cameras_screen_says_which_camera_is_not_seen_and_when_watch_is_down(site, guard, page):
    with guard.job(streams=["dock=rtsp://127.0.0.1:9/dock"]):
        site.record(0, "....")
        guard.settle()
        guard.session.reporter.report()
        with reviewing(site.out) as address:
            page.goto(f"{address}/#view=cameras")
            expect(page.locator("#cameras .badge")).to_have_text(["not seen", "live"])
    with reviewing(site.out) as address:
        page.goto(f"{address}/#view=cameras")
        expect(page.locator("#watch")).to_contain_text("is not running, so no alerts are sent")
