"""The review app, in a browser and by its routes."""

import re
import shutil

import pytest
import requests
from playwright.sync_api import expect
from recorder_files import with_a_gap
from reviewing import judged, reviewing, verdicts
from support import FIXTURES, write

from benchmarks.colours import film
from dualvad_ray import Run

HOSTILE = "<img src=x onerror=throw(1)>"
PHONE = {"width": 375, "height": 700}


def playing(page):
    page.wait_for_function("() => player.currentTime > 0 && !player.error")


def rows(page):
    return page.locator("#list li")


def test_an_operator_watches_marks_asks_and_searches(site, page):
    for at, seconds in enumerate(("......ff", "ff......", "..ww....")):
        site.record(8 * at, seconds)
    site.record(86_400, "..ww....", camera="yard")
    site.add(f"{HOSTILE}.mp4", "..fffff...")
    site.describe = lambda pixels: HOSTILE
    run = site.scan(events__describe=9)
    with reviewing(site.out) as address:
        page.goto(address)
        expect(rows(page).locator("img")).to_have_count(4)
        playing(page)
        expect(page.locator("#about q")).to_have_text(HOSTILE)
        expect(page.locator("#list")).to_contain_text(f"{HOSTILE}.mp4")

        page.select_option("[name=camera]", "gate")
        expect(rows(page)).to_have_count(2)
        page.wait_for_function(
            "() => player.duration > 10 && player.buffered.length && player.buffered.end(0) > 10"
        )
        expect(page.locator("#curve .axis")).to_contain_text("12:00:")
        page.keyboard.type(f"larson\nn{HOSTILE}\nr")
        expect(page.locator("#heading h2")).to_have_text("flood")
        page.keyboard.type("runfor a car\n")  # The keys after the undo wait for it.
        expect(page.locator("#toast")).to_contain_text("The note is saved")
        page.keyboard.press("k")
        page.click("#real")
        page.keyboard.type(" f")
        expect(rows(page).locator(".badge")).to_have_text(["real", "false alarm"])
        said = [(e["verdict"], e["corrected_label"], e["note"]) for e in judged(run) if e["camera"] == "gate"]
        assert said == [("real", "arson", HOSTILE), ("false_alarm", None, "for a car")]

        page.select_option("[name=verdict]", "none")
        expect(page.locator("#empty")).to_have_text("Nothing here is left to review.")
        page.click("[type=reset]")
        page.select_option("[name=label]", "arson")
        page.reload()
        expect(rows(page)).to_have_count(1)
        expect(page.locator("#note")).to_have_value(HOSTILE)
        page.keyboard.type(f"a{HOSTILE}?\n")
        expect(page.locator("#answers")).to_contain_text("It saw 12 frames", timeout=60_000)
        expect(page.locator("#answers b")).to_have_text(f"{HOSTILE}?")

        page.click("[type=reset]")
        page.fill("[name=since]", "2026-01-06T00:00")
        expect(rows(page)).to_have_text([re.compile("yard")])
        page.click("[type=reset]")
        expect(rows(page)).to_have_count(4)
        page.keyboard.type("/something blue\n")
        expect(page.locator("#list-title")).to_contain_text("for “something blue”")
        assert {row.inner_text() for row in page.locator(".where").all()[:2]} == {"gate", "yard"}
        first = page.locator(".where").first.inner_text()
        playing(page)
        page.keyboard.press("m")
        expect(page.locator("#list-title")).to_contain_text("like that one")
        assert page.locator(".where").first.inner_text() == ({"gate", "yard"} - {first}).pop()
        page.keyboard.press("Escape")

        page.click("#show-timelines")
        expect(page.locator(".day h2")).to_have_text(["Tuesday 2026-01-06", "Monday 2026-01-05"])
        strip = page.locator("[data-camera=gate] .footage")
        for share, title in ((8 / 24, "arson"), (14 / 24, "moment")):
            strip.click(position={"x": share * strip.bounding_box()["width"], "y": 5})
            expect(page.locator("#heading h2")).to_have_text(title)
            playing(page)
        expect(page.locator("[data-video] .name")).to_have_text(f"{HOSTILE}.mp4")


def test_a_hundred_events_are_cleared_by_keys_while_a_job_adds_more_and_another_tab_looks_on(site, page):
    site.add("calm.mp4", "....")
    site.scan()
    with reviewing(site.out) as address:
        page.goto(f"{address}/#verdict=none")
        expect(page.locator("#empty")).to_contain_text("This run has no events.")
        for number in range(25):
            site.add(f"{number}.mp4", "." * number + ".ff....." * 4)
        assert len(site.scan().events) == 100
        expect(page.locator("#list-title")).to_have_text("100 events", timeout=15_000)
        (other := page.context.browser.new_page()).goto(address)
        page.keyboard.type("j" + "rf" * 50)
        for tab in (page, other):
            expect(tab.locator("#counts")).to_have_text(
                "0 to review · 50 real · 50 false alarms", timeout=60_000
            )
        expect(page.locator("#empty")).to_have_text("Nothing here is left to review.")
    expect(page.locator("#problem")).to_contain_text("The server does not answer")
    other.keyboard.press("f")
    expect(other.locator("#problem")).to_contain_text("That was not saved")


def test_on_a_phone_with_a_key_and_a_video_that_is_gone(site, page):
    site.add("a" * 80 + ".mp4", "..fff...")
    gone = site.add("gone.mp4", "..w.....")
    run = site.scan()
    gone.unlink()
    page.set_viewport_size(PHONE)
    with reviewing(site.out, key="secret") as address:
        page.goto(address)
        for key, is_wrong in (("guess", True), ("secret", False)):
            page.fill("#key", key)
            page.keyboard.press("Enter")
            expect(page.locator("#wrong-key")).to_be_visible(visible=is_wrong)
        expect(rows(page).last).to_contain_text("No video")
        rows(page).first.click()
        playing(page)
        assert page.evaluate("Math.max(document.body.scrollWidth, detail.scrollWidth)") <= PHONE["width"]
        page.click("#real")
        expect(page.locator("#stage-words")).to_contain_text("gone.mp4 has been moved or deleted")
        page.click("#false_alarm")
        expect(rows(page).locator(".badge")).to_have_text(["real", "false alarm"])
        page.click("#show-timelines")
        page.locator("#timelines .top").first.click()
        expect(page.locator("#heading h2")).to_have_text("fire")
    assert verdicts(run) == ["real", "false_alarm"]


def test_only_the_user_may_use_it_and_only_on_the_runs_files(site, tmp_path):
    file = site.add("a.mp4", "..fff...")
    site.scan()
    other = shutil.copy(file, site.videos / "other.mp4")
    span = {"video": "a.mp4", "start": 2, "end": 5, "peak_time": 3}
    with reviewing(site.out) as address:
        for header in ({"Host": "evil.example"}, {"Origin": "http://evil.example"}, {"Origin": "null"}):
            assert requests.get(address, headers=header).status_code == 403
            marking = span | {"verdict": "real"}
            assert requests.post(f"{address}/api/verdicts", json=marking, headers=header).status_code == 403
        for video in (other, "other.mp4", "../videos/a.mp4", "../run/run.json"):
            reply = requests.get(f"{address}/api/clip", span | {"video": video})
            assert (reply.status_code, "no scored video" in reply.text) == (422, True)
        for wrong in (
            {"verdict": "maybe"},
            {"note": "x" * 2001},
            {"note": "\ud800"},
            {"end": 1},
            {"video": "\ud800"},
            {"start": -1e300},
        ):
            assert requests.post(f"{address}/api/verdicts", json=span | wrong).status_code == 422
        notes = write(site.out / "verdicts" / "notes.txt", "mine")
        assert (requests.delete(f"{address}/api/verdicts/notes.txt").status_code, notes.exists()) == (
            422,
            True,
        )
        assert requests.delete(f"{address}/api/verdicts/..%2Frun.json").status_code == 404
        assert requests.get(f"{address}/api/events", {"since": "soon"}).status_code == 422
    assert verdicts(Run(site.out)) == [None]
    with reviewing(site.out, key="secret") as address:
        assert "a.mp4" not in requests.get(address).text
        for route in ("state", "events", "clip", "picture", "search", "timelines"):
            assert requests.get(f"{address}/api/{route}", span).status_code == 401


def test_two_servers_lose_none_of_each_others_remarks(site):
    site.add("a.mp4", "..fff...")
    (event,) = judged(run := site.scan())
    span = {name: event[name] for name in ("video", "start", "end", "peak_time", "id")}
    with reviewing(site.out) as one, reviewing(site.out) as other:
        for address, remark in ((one, {"note": "smoke"}), (other, {"verdict": "real"})):
            requests.post(f"{address}/api/verdicts", json=span | remark).raise_for_status()
    assert [(e["verdict"], e["note"]) for e in judged(run)] == [("real", "smoke")]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_run_that_is_no_scan_can_be_reviewed(version, tmp_path):
    run = Run(shutil.copytree(FIXTURES / version / "run", tmp_path / "run"))
    with reviewing(run.folder) as address:
        item = requests.get(f"{address}/api/events").json()["items"][0]
        span = {name: item[name] for name in ("video", "start", "end", "peak_time", "id")}
        requests.post(f"{address}/api/verdicts", json=span | {"verdict": "real"}).raise_for_status()
        assert "polyline" in requests.get(f"{address}/api/timelines").text
        assert "holds no embeddings" in requests.get(f"{address}/api/search?text=a").text
    assert "real" in verdicts(run)


def test_another_address_needs_a_key(site, cli):
    site.add("a.mp4", "..")
    site.scan()
    assert "set an API key" in cli("review", site.out, "--host=0.0.0.0").err


def test_a_click_on_a_timeline_plays_the_right_second_after_a_gap(site, page, program, tmp_path):
    site.videos.mkdir()
    with_a_gap(program, film(tmp_path / "whole.mp4", "." * 20), site.videos / "a.mp4", 40, 100)
    site.scan()
    with reviewing(site.out) as address:
        page.goto(address)
        page.click("#show-timelines")
        box = (plot := page.locator("[data-video] .plot")).bounding_box()
        with page.expect_response("**/api/moment*") as reply:
            plot.click(position={"x": 0.75 * box["width"], "y": box["height"] / 2})
        assert reply.value.json()["start"] == pytest.approx(115, abs=0.2)
