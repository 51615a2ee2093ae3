"""The upload page in a browser, on a real HTTP server."""

import re
import threading

import pytest
import requests
from playwright.sync_api import expect
from recorder_files import with_a_gap
from serving import api_of, served
from support import lit, run_with_scores, write

from dualvad_ray import write_report
from dualvad_ray.reporting.drawing import WIDTH
from dualvad_ray.serving.replies import VideoReply
from dualvad_ray.serving.service import Service
from dualvad_ray.serving.upload_page import result_card


def line_heights(page):
    return [int(point.split(",")[1]) for point in page.get_attribute(".timeline polyline", "points").split()]


@pytest.fixture(scope="module")
def service(configure):
    return Service(configure())


def test_each_problem_says_what_to_do_and_the_file_can_be_tried_again(service, footage, page, monkeypatch):
    file, status, go_on, score = (
        footage / "day 2/gate.mp4",
        page.locator("#status"),
        threading.Event(),
        service.video,
    )

    def held_up(data, index, tracker):
        tracker.begin("asking the model", 6)
        tracker.advance(2)
        go_on.wait(60)
        return score(data, index, tracker)

    monkeypatch.setattr(service, "video", held_up)
    expect.set_options(timeout=60_000)
    page.set_viewport_size({"width": 320, "height": 640})
    with served(api_of(service, "sesame")) as url:
        page.goto(url)
        for key, words in (("", "needs an API key"), ("wrong", "key is wrong"), ("ключ", "key is wrong")):
            page.fill("#key", key)
            page.set_input_files("#file", file)
            expect(status).to_contain_text(words)
            assert page.input_value("#file") == ""  # Or choosing the same file would be no change.
        page.fill("#key", "sesame")
        page.press("#key", "Enter")
        expect(status).to_contain_text("gate.mp4: asking the model, 2 of 6")
        assert page.get_attribute("#progress", "value") == "2"
        go_on.set()
        expect(page.locator("#name")).to_have_text("gate.mp4")
        assert len(line_heights(page)) == 7

        dropped = page.evaluate_handle(
            "([bytes, name]) => { const files = new DataTransfer();"
            "files.items.add(new File([new Uint8Array(bytes)], name)); return files }",
            [list(file.read_bytes()), name := "<i>" + "long" * 30],
        )
        page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
        expect(page.locator("#name")).to_have_text(name)
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        page.set_input_files("#file", {"name": "x.mp4", "mimeType": "video/mp4", "buffer": b"words"})
        expect(status).to_contain_text("x.mp4: not a video")
    page.click("#again")
    expect(status).to_contain_text("Check that dualvad serve is still running")


def test_scores_that_hardly_differ_are_a_flat_line_with_a_warning_here_and_in_the_report(
    service, tmp_path, page, monkeypatch
):
    video, settings = lit(tmp_path / "v.mp4", "1591"), service.scorer.settings
    run = run_with_scores(video, tmp_path / "run", settings, lambda name, at: 0.189 + 1e-4 * (at == 32))
    reply = run.videos.to_pylist()[0] | {
        "timeline": run.timeline.to_pylist(),
        "events": run.events.to_pylist(),
    }
    monkeypatch.setattr(service, "video", lambda *_: reply)
    with served(api_of(service)) as url:
        page.goto(url)
        page.set_input_files("#file", video)
        warning, uploaded = page.inner_text("#result .flat"), line_heights(page)
        assert (set(uploaded), page.locator("#events").count()) == ({50}, 0)
    page.goto(f"file://{write_report(run)}")
    assert (page.inner_text(".flat"), line_heights(page)) == (warning, uploaded)


def test_footage_after_a_gap_stays_on_the_plot(service, program, tmp_path):
    video = with_a_gap(program, lit(tmp_path / "whole.mp4", "1234"), tmp_path / "a.mp4", 32, 100)
    with served(api_of(service)) as address:
        reply = requests.post(f"{address}/v1/score", files={"video": video.read_bytes()}).json()
    card = result_card(VideoReply(**reply), service.scorer.settings)
    places = [int(x) for x in re.findall(r"(\d+),\d+", re.search(r'points="([^"]+)"', card)[1])]
    assert places == [round(WIDTH * seconds / 108) for seconds in (0, 2, 104, 106, 108)]


def test_each_of_several_files_is_scanned_and_a_folder_is_named_as_one(site, page, tmp_path):
    files = [
        site.add("fire.mp4", "..fff..."),
        write(tmp_path / "notes.mp4", "words"),
        site.add("calm.mp4", "...."),
    ]
    with served(api_of(Service(site.settings(allocation__clips_per_minute=0)))) as url:
        page.goto(url)
        page.set_input_files("#file", files)
        expect(page.locator("#result")).to_contain_text(re.compile("calm.mp4.*Nothing reached", re.DOTALL))
        expect(page.locator("#earlier > *")).to_contain_text(["notes.mp4: not a video", "fire.mp4"])
        expect(page.locator("#earlier .events td").first).to_have_text("fire")
        drop = {
            "x": 200,
            "y": 200,
            "data": {"items": [], "files": [str(site.videos)], "dragOperationsMask": 1},
        }
        browser = page.context.new_cdp_session(page)
        for kind in ("dragEnter", "dragOver", "drop"):
            browser.send("Input.dispatchDragEvent", drop | {"type": kind})
        expect(page.locator("#status")).to_contain_text("videos is a folder")
