"""Verdicts in the review app: slips, failures, other tabs, many at once, and learning from them."""

import pytest
import requests
from playwright.sync_api import expect
from reviewing import PAUSE, in_both_browsers, judged, mark, playing, reviewing, rows, title, verdicts

from dualvad_ray import Run
from dualvad_ray.errors import StoppedError
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.verdicts.log import VerdictLog
from dualvad_ray.verdicts.verdicts import Verdicts

SPAN = ("video", "start", "end", "peak_time", "id")


@pytest.fixture
def run(site):
    """Its three events are in order of time in `#order=oldest`."""
    site.record(0, f"..fff{PAUSE}www{PAUSE}fff...")
    return site.scan()


def post(address, moment, **fields):
    return requests.post(f"{address}/api/verdicts", json={name: moment[name] for name in SPAN} | fields)


def spans_marked(run):
    return [
        (round(s.start), round(s.end), s.verdict)
        for own in Verdicts(RunFiles(run)).by_video().values()
        for s in own
    ]


@in_both_browsers
def test_a_double_tap_is_one_verdict_and_moving_on_skips_what_is_reviewed(run, page):
    mark(run, judged(run)[1], verdict="false_alarm")
    with reviewing(run.folder.path) as address:
        page.goto(f"{address}/#order=oldest")
        playing(page)
        page.evaluate("real.click(), new Promise(done => setTimeout(() => done(real.click()), 100))")
        expect(rows(page).last).to_have_attribute("aria-current", "true")
        page.wait_for_timeout(500)
        assert verdicts(run) == ["real", "false_alarm", None]
        rows(page).first.click()
        page.click("#clear")
        expect(rows(page).locator(".badge")).to_have_text(["false alarm"])


def test_many_are_marked_at_once_and_undone_at_once(run, page):
    with reviewing(run.folder.path) as address:
        page.goto(f"{address}/#order=oldest")
        rows(page).nth(1).locator("input").click()
        rows(page).nth(2).locator("input").click(modifiers=["Shift"])
        page.click("#picked [data-verdict=false_alarm]")
        expect(page.locator("#toast")).to_contain_text("2 events")
        assert verdicts(run) == [None, "false_alarm", "false_alarm"]
        page.click("#pick-all")
        page.click("#picked [data-verdict=real]")
        expect(rows(page).locator(".badge")).to_have_text(["real"] * 3)
        page.click("#undo")
        expect(rows(page).locator(".badge")).to_have_text(["false alarm"] * 2)


def test_a_save_that_fails_stays_and_is_tried_again_and_undo_spares_the_verdict_before(
    run, page, monkeypatch
):
    def full(*arguments):
        raise StoppedError("the disk is full")

    with reviewing(run.folder.path) as address:
        page.goto(f"{address}/#order=oldest")
        playing(page)
        page.keyboard.press("r")
        expect(title(page)).to_have_text("flood")
        with monkeypatch.context() as disk:
            disk.setattr(VerdictLog, "add", full)
            page.wait_for_timeout(500)
            page.keyboard.press("f")
            expect(page.locator("#problem")).to_contain_text(
                "flood on gate at 12:00:18 is not saved yet. The disk is full"
            )
            page.keyboard.press("u")
            expect(page.locator("#toast")).to_contain_text("was never saved")
            assert (verdicts(run), title(page).inner_text()) == (["real", None, None], "flood")
            page.keyboard.press("r")
            expect(page.locator("#problem")).to_be_visible()
        expect(page.locator("#problem")).to_be_hidden()
        assert (verdicts(run), title(page).inner_text()) == (["real", "real", None], "flood")


def test_a_change_whose_reply_is_lost_is_stored_once_and_can_be_undone(run):
    with reviewing(run.folder.path) as address:
        replies = [
            post(address, judged(run)[0], verdict="real", seen="", token="a" * 32).json() for _ in range(2)
        ]
        assert (replies[0], len(VerdictLog(run.folder).changes)) == (replies[1], 1)
        for token in ("b" * 32, "a" * 32):
            assert verdicts(run)[0] == "real"
            requests.delete(f"{address}/api/verdicts/{token}").raise_for_status()
        assert verdicts(run)[0] is None


@pytest.mark.parametrize("place", ["verdict=none&order=oldest", "text=something+red"])
def test_a_tab_follows_what_another_marks(run, page, place):
    with reviewing(run.folder.path) as address:
        page.goto(f"{address}/#{place}")
        playing(page)
        for event in judged(run):
            post(address, event, verdict="false_alarm")
        expect(page.locator("#heading .badge")).to_have_text("false alarm")
        expect(rows(page).first.locator(".badge")).to_have_text("false alarm")
        late = post(address, judged(run)[0], verdict="real", seen="")
        assert (late.status_code, verdicts(run)[0]) == (409, "false_alarm")


def test_marking_a_spot_changes_no_event(run):
    first, second, _ = judged(run)
    mark(run, second, verdict="real")
    before = spans_marked(run)
    with reviewing(run.folder.path) as address:
        at = second["start_time"].timestamp() - 4
        spot = requests.get(f"{address}/api/spot", {"on": "gate", "at": at, "reach": 0}).json()
        post(address, spot, verdict="false_alarm").raise_for_status()
        assert spans_marked(run) == [(round(spot["start"]), before[0][0], "false_alarm"), *before]
        # A span that is given by hand, or a hit, may lie over events.
        post(address, first | {"id": None, "start": 0, "end": 30}, verdict="false_alarm").raise_for_status()
    assert verdicts(run) == [None, "real", None]
    assert [span for span in spans_marked(run) if span[2] == "real"] == before


@pytest.mark.parametrize("order", [1, -1])
def test_two_events_at_once_each_keep_their_own_verdict(site, order):
    site.record(0, "..bbbb...")
    run = site.scan(rules=[{"name": "fire", "look_for": "fire"}, {"name": "water", "look_for": "flood"}])

    def by_rule():
        return {event["rule"]: event for event in judged(run)}

    with reviewing(site.out) as address:
        for rule, verdict in [("fire", "real"), ("water", "false_alarm")][::order]:
            assert by_rule()[rule]["verdict"] is None
            post(address, by_rule()[rule], verdict=verdict, note=rule).raise_for_status()
        said = {rule: (event["verdict"], event["note"]) for rule, event in by_rule().items()}
        assert said == {"fire": ("real", "fire"), "water": ("false_alarm", "water")}
        fire = by_rule()["fire"]
        assert (round(fire["start"]), round(fire["end"]), "real") in spans_marked(run)
        site.scan(rules=[{"name": "blaze", "look_for": "fire"}])
        assert verdicts(Run(site.out)) == ["real"]
        run = site.scan(rules=run.settings.rules)
        post(address, fire, verdict="").raise_for_status()
    assert [by_rule()[rule]["verdict"] for rule in ("fire", "water")] == [None, "false_alarm"]
    assert {verdict for *_, verdict in spans_marked(run)} == {"false_alarm"}


def test_learning_shows_what_would_go_before_it_goes(wide_site, page):
    wide_site.record(0, f"..www{PAUSE}fff{PAUSE}www{PAUSE}")
    run = wide_site.scan()
    for event, verdict in zip(judged(run), ("false_alarm", "real"), strict=False):
        mark(run, event, verdict=verdict)
    with reviewing(wide_site.out) as address:
        page.goto(address)
        page.click("#show-lesson")
        expect(page.locator("#lesson")).to_contain_text("2 events would go")
        expect(page.locator("#lesson li")).to_contain_text(["flood on gate"] * 2)
        assert len(Run(wide_site.out).events) == 3
        page.click("#learn")
        expect(page.locator("#toast")).to_contain_text("had 3 events, and now has 1")
        expect(page.locator("#list-title")).to_have_text("1 event")
