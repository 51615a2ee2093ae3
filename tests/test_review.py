"""The review app, in a browser and by its routes."""

import re
import shutil
import threading
import time
from types import SimpleNamespace

import pytest
import requests
from playwright.sync_api import expect
from recorder_files import with_a_gap
from reviewing import HOSTILE, PAUSE, in_both_browsers, judged, playing, reviewing, rows, title, verdicts
from support import FIXTURES, write

from benchmarks.harness.colours import film
from dualvad_ray import Run
from dualvad_ray.review.state import Review
from dualvad_ray.scan.naming import short_reason
from dualvad_ray.searching.index import ShardIndex

A_SECOND_BETWEEN_KEYS = """void Object.defineProperty(KeyboardEvent.prototype, "timeStamp", {
    get() { return this.at ??= window.lastKey = (window.lastKey ?? 0) + 1000; }
})"""
PHONE = {"width": 360, "height": 640}


@in_both_browsers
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
        page.wait_for_timeout(500)
        page.keyboard.type("runfor a car\n")  # The keys after the undo wait for it.
        expect(page.locator("#toast")).to_contain_text("flood on gate at 12:00:17 has its note")
        page.keyboard.type(" f")
        expect(rows(page).locator(".badge")).to_have_text(["real", "false alarm"])
        said = [(e["verdict"], e["corrected_label"], e["note"]) for e in judged(run) if e["camera"] == "gate"]
        assert said == [("real", "arson", HOSTILE), ("false_alarm", None, "for a car")]

        page.select_option("[name=verdict]", "none")
        expect(page.locator("#empty")).to_have_text("Nothing here is left to review.")
        page.click("[type=reset]")
        page.select_option("[name=label]", "arson")
        expect(title(page)).to_have_text("arson")
        page.reload()
        expect(rows(page)).to_have_count(1)
        expect(page.locator("#note")).to_have_value(HOSTILE)
        page.keyboard.type(f"a{HOSTILE}?\n")
        expect(page.locator("#answers")).to_contain_text("It saw 12 frames", timeout=60_000)
        expect(page.locator("#answers b")).to_have_text(f"{HOSTILE}?")

        page.click("[type=reset]")
        page.fill("[name=since_date]", "2026-01-06")  # A date needs no time.
        expect(rows(page)).to_have_text([re.compile("yard")])
        page.get_by_text("from 2026-01-06").click()
        expect(rows(page)).to_have_count(4)
        page.keyboard.type("/something blue\n")
        expect(page.locator("#list-title")).to_contain_text("for “something blue”")
        assert {row.inner_text() for row in page.locator(".where").all()[:2]} == {"gate", "yard"}
        first = page.locator(".where").first.inner_text()
        expect(rows(page).first).to_contain_text(
            re.compile("“something blue”.*search hit, in the event “flood”", re.DOTALL)
        )
        expect(page.locator("#list .score")).to_have_count(0)
        playing(page)
        page.keyboard.press("m")
        expect(page.locator("#list-title")).to_contain_text("like that one")
        assert page.locator(".where").first.inner_text() == ({"gate", "yard"} - {first}).pop()
        page.keyboard.press("Escape")

        page.click("#show-timeline")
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
        page.evaluate(A_SECOND_BETWEEN_KEYS)
        page.keyboard.type("j" + "rf" * 50)
        for tab in (page, other):
            expect(tab.locator("#counts")).to_have_text(
                "0 to review · 50 real · 50 false alarms", timeout=180_000
            )
        expect(page.locator("#empty")).to_have_text("Nothing here is left to review.")
    expect(page.locator("#problem")).to_contain_text("The server does not answer")
    other.keyboard.press("f")
    expect(other.locator("#problem")).to_contain_text("is not saved yet")


def test_on_a_phone_with_a_key_and_a_video_that_is_gone(site, page):
    site.add("a" * 80 + ".mp4", "..fff...")
    gone = site.add("gone.mp4", "..w.....")
    run = site.scan()
    gone.unlink()
    page.set_viewport_size(PHONE)
    with reviewing(site.out, key="secret") as address:
        page.goto(address)
        for key, is_wrong in (("guess", True), ("secret", False)):
            page.check("#keep-key")
            page.fill("#key", key)
            page.keyboard.press("Enter")
            expect(page.locator("#wrong-key")).to_be_visible(visible=is_wrong)
        page.evaluate("sessionStorage.clear()")  # A link opens a new tab.
        page.reload()
        expect(rows(page).last).to_contain_text("No video")
        rows(page).first.click()
        playing(page)
        assert page.evaluate("Math.max(document.body.scrollWidth, detail.scrollWidth)") <= PHONE["width"]
        page.click("#real")
        expect(page.locator("#stage-words")).to_contain_text("gone.mp4 has been moved or deleted")
        page.wait_for_timeout(500)
        page.click("#false_alarm")
        expect(rows(page).locator(".badge")).to_have_text(["real", "false alarm"])
        page.click("#show-timeline")
        page.locator("#video-timelines .top").first.click()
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
        for route in (
            "state",
            "events",
            "clip",
            "picture",
            "search",
            "timelines",
            "lanes",
            "still",
            "download",
            "cameras",
            "lesson",
        ):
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
        page.click("#show-timeline")
        box = (plot := page.locator("[data-video] .plot")).bounding_box()
        with page.expect_response("**/api/moment*") as reply:
            plot.click(position={"x": 0.75 * box["width"], "y": box["height"] / 2})
        assert reply.value.json()["start"] == pytest.approx(115, abs=0.2)


@in_both_browsers
def test_back_and_reload_lead_to_each_event_search_and_moment(site, page):
    site.record(0, f"..fff{PAUSE}www...")
    site.scan()
    with reviewing(site.out) as address:
        page.goto(address)
        expect(title(page)).to_have_text("fire")
        rows(page).last.click()
        page.keyboard.type("/something red\n")
        expect(title(page)).to_have_text("“something red”")
        hit = page.locator("#heading .head > :last-child").inner_text()
        page.reload()
        expect(page.locator("#list-title")).to_contain_text("for “something red”")
        expect(page.locator("#heading")).to_contain_text(hit)
        page.go_back()
        expect(page.locator("#list-title")).to_have_text("2 events")
        expect(title(page)).to_have_text("flood")
        page.reload()
        expect(page.locator("#list li[aria-current=true]")).to_contain_text("flood")
        page.go_back()
        expect(title(page)).to_have_text("fire")


def test_the_reason_is_one_sentence_of_what_speaks_most_for_an_event():
    reason = (
        "The likeliest kinds are fire and explosion. The region is like “Mr. X burns” (+1.4). "
        "It has much motion (+0.3). Its motion picks up (-0.4). "
        "Its action is like “fire” (+1.9). Its motion is irregular (+0.8)."
    )
    assert (
        short_reason(reason)
        == "The region is like “Mr. X burns”, its action is like “fire”, and its motion is irregular."
    )
    assert (short_reason("The picture lost its detail."), short_reason(None)) == (
        "The picture lost its detail.",
        "",
    )


def test_a_search_shows_its_progress_and_leaves_the_list_in_use(site, page, monkeypatch):
    site.record(0, f"..fff{PAUSE}www...")
    site.scan()
    go_on, build = threading.Event(), ShardIndex.build
    monkeypatch.setattr(ShardIndex, "build", lambda index: go_on.wait(60) and build(index))
    with reviewing(site.out) as address:
        page.goto(address)
        playing(page)
        page.keyboard.type("/something red\n")
        expect(page.locator("#searching")).to_contain_text("Indexing for search")
        page.click("#real")
        expect(title(page)).to_have_text("flood")
        page.click("#searching button")
        expect(page.locator("#back-to-events")).to_be_hidden()
        go_on.set()
        page.keyboard.type("/something red\n")
        expect(rows(page).first).to_contain_text("in the event “fire”")


def test_an_answer_shows_as_it_comes_and_ends_when_it_is_cancelled(site, page, monkeypatch):
    def answer(video, frames, question, follow):
        try:
            while True:
                follow("A red")
                time.sleep(0.02)
        finally:
            has_ended.set()

    site.record(0, "..fff...")
    site.scan()
    has_ended = threading.Event()
    monkeypatch.setattr(Review, "prober", lambda review: SimpleNamespace(answer=answer))
    with reviewing(site.out) as address:
        page.goto(address)
        page.click("#ask button")
        expect(page.locator("#answers")).to_contain_text("A red…")
        page.click("#answers button")
        assert has_ended.wait(30)
        expect(page.locator("#answers")).to_have_text("")


def test_a_file_that_comes_back_gets_its_picture(site, page):
    file = site.record(0, "..fff...")
    site.scan()
    away = file.rename(file.with_suffix(".away"))
    with reviewing(site.out) as address:
        page.goto(address)
        expect(rows(page)).to_contain_text("No video")
        away.rename(file)
        expect(rows(page).locator("img")).to_be_visible()


@pytest.mark.parametrize("size", [(360, 640), (740, 360)], ids=["upright", "sideways"])
def test_nothing_is_cut_off_on_a_phone(site, page, size):
    def cut_off():
        return page.evaluate(
            """() => [...document.querySelectorAll("button, input, select, video, h2, .what, .axis span")]
            .filter(each => each.checkVisibility() && each.type != "range").filter(each => {
                const { left, right, width } = each.getBoundingClientRect();
                const least = { date: 140, time: 100 }[each.type] ?? 0;
                const overflows = !each.matches("input, select") && each.scrollWidth > each.clientWidth + 1;
                return left < 0 || right > innerWidth || width < least || overflows;
            }).map(each => each.outerHTML)"""
        )

    site.record(0, "..fff...", camera="the_long_corridor_of_the_east_wing")
    site.scan(screen__incidents=["something red that is described at great length, as people do"])
    page.set_viewport_size(dict(zip(PHONE, size, strict=True)))
    with reviewing(site.out) as address:
        page.goto(address)
        page.click("#show-filters")
        expect(rows(page)).to_have_count(1)
        assert cut_off() == []
        page.click("#show-filters")
        rows(page).first.click()
        playing(page)
        for part in ("#player", "#real"):
            expect(page.locator(part)).to_be_in_viewport(ratio=1)
        assert cut_off() == []
        page.go_back()
        for view, shown in (("timeline", ".lane .footage"), ("cameras", "#cameras img")):
            page.click(f"#show-{view}")
            expect(page.locator(shown)).to_be_visible()
            assert cut_off() == []
        page.click("#cameras button")
        assert cut_off() == []
