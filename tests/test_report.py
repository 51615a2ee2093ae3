import re

from playwright.sync_api import expect
from support import run_with_scores, write

from benchmarks.harness.footage import shots
from benchmarks.harness.generated_run import write_archive, write_run
from dualvad_ray import Run, write_report
from dualvad_ray.errors import VideoError
from dualvad_ray.reporting.times import clock, clock_span

HOSTILE = '<img src=x onerror="throw 1"> & {{ 7*7 }}.mp4'


def test_the_page_shows_events_truth_curves_and_failures(tmp_path, configure, cli, page):
    for seed, name in enumerate((HOSTILE, "quiet.mp4")):
        shots(tmp_path / "videos" / name, [640], seed=seed)
    shots(tmp_path / "videos" / "broken.mp4", [8])

    def score(name, at):
        if name == "broken.mp4":
            raise VideoError("the file is <b>empty</b>")
        return 0.7 if (name, at) == (HOSTILE, 320) else 0.55

    run_with_scores(tmp_path / "videos", tmp_path / "run", configure(timeline__sigma=16), score)
    labels = write(tmp_path / "a.csv", 'video,start,end\n"{}",300,350\n'.format(HOSTILE.replace('"', '""')))
    assert cli("report", tmp_path / "run", "--annotations", labels).code == 0

    page.goto((tmp_path / "run" / "report.html").as_uri())
    event = page.locator("article.event").first
    assert event.locator(".name").inner_text() == HOSTILE
    assert "peak at 0:40" in event.inner_text()
    assert page.locator("h2").first.inner_text() == "Highest-ranked peaks"
    assert event.locator("img").first.evaluate("image => image.decode().then(() => image.naturalWidth)") == 64
    assert [page.locator(shape).count() for shape in (".profile rect", "rect.truth", "#roc", "#pr")] == [
        10,
        1,
        1,
        1,
    ]
    assert "the file is <b>empty</b>" in page.locator(".failure").inner_text()
    assert "nearest the peak" in event.locator(".peak").inner_text()
    assert page.get_by_text("the probability of YES as a share").count() == 1
    event.locator(".peak button").click()
    page.keyboard.press("ArrowRight")
    assert page.locator("#enlarged img").bounding_box()["width"] > 1000
    assert page.locator("#enlarged span").inner_text() == event.locator(".peak + figure").inner_text().strip()
    page.keyboard.press("Escape")
    timeline = page.locator("article.video").first
    assert timeline.locator(".axis i").all_inner_texts() == ["0:00", "0:15", "0:30", "0:45", "1:00"]
    timeline.locator(".top").click()
    assert page.locator("article.event:target").count() == 1
    page.fill("#filter", " QUIET ")
    assert (page.locator("article:visible").count(), page.is_visible("#no-matches")) == (1, False)
    page.fill("#filter", "absent")
    assert page.is_visible("#no-matches")


def test_damaged_videos_are_counted_apart_and_no_event_lasts_no_time(archive):
    data = bytearray((file := shots(archive.videos / "a.mp4", [640])).read_bytes())
    data[len(data) // 3 : len(data) // 2] = bytes(len(data) // 2 - len(data) // 3)
    file.write_bytes(data)
    page = write_report(archive.score()).read().decode()
    assert "0 scored, 1 damaged, 0 failed" in page
    assert "1 video is damaged" in page
    assert [clock_span(*span) for span in ((0, 0.5), (59.2, 59.9), (1, 3))] == [
        ("0:00", "0:01"),
        ("0:59", "1:00"),
        ("0:01", "0:03"),
    ]


def test_a_large_run_makes_a_small_page_that_works(tmp_path, configure, page, monkeypatch):
    monkeypatch.setattr("dualvad_ray.reporting.report.PICTURE_BYTES", 300_000)
    write_run(tmp_path / "run", write_archive(tmp_path / "videos", 1500), configure("fast"))
    file = write_report(run := Run(tmp_path / "run"))
    assert file.info().size < 4_000_000
    page.goto(f"file://{file}")
    assert page.locator("article.video").count() == 1000
    assert page.get_by_text("holds as many pictures as it may").count() > 40
    page.locator("article.event a").first.click()
    assert page.locator("article.video:target .name").text_content() == run.events["video"][0].as_py()


def test_a_run_copied_without_its_catalog_gets_a_page_without_frames(tmp_path, configure):
    shots(tmp_path / "videos" / "a.mp4", [640])
    run = run_with_scores(tmp_path / "videos", tmp_path / "run", configure(), lambda _, at: 0.5 + at / 2000)
    (run.folder / "_work").delete()
    assert b"data:image/jpeg" in write_report(run).read()
    (run.folder / "_catalog").delete()
    assert b"No frames: the run has no _catalog folder" in write_report(run).read()


def test_a_still_peak_shows_the_clip_that_gave_its_score(archive):
    """The nearest probed clip may be of another picture: a still scene is probed at its middle only."""
    archive.add("a.mp4", "1" * 5 + "9" * 40)
    run = archive.score("fast", clips__frames=1, clips__window=0.1, events__threshold=0.85)
    (peak_frame,) = run.events["peak_frame"].to_pylist()
    nearest, source = sorted(run.clips.to_pylist(), key=lambda clip: abs(clip["frame"] - peak_frame))
    assert nearest["frame_indices"][0] < 80 <= source["frame_indices"][0]
    shown = re.findall(r'alt="Frame at ([\d:]+)"', write_report(run).read().decode())
    assert shown == [clock(source["frame_indices"][0] / 8)]


def test_footage_that_was_not_checked_is_as_plain_as_an_event(site, page):
    site.record(0, "." * 20 + "x" * 10)
    for second in (10, 20):
        write(site.videos / f"yard_20260105_1200{second}.mp4", f"not a video {second}")
    page.goto(f"file://{write_report(site.scan(), since='2026-01-05 12:00:10')}")
    expect(page.locator("#unchecked")).to_contain_text("2 videos were not checked")
    expect(page.locator("article.camera .badge")).to_have_text(["partly not checked", "not checked"])
    expect(page.locator("article.camera").last).to_contain_text("Not checked from Mon 2026-01-05 12:00:10")


def test_on_a_phone_nothing_is_cut_off_or_hidden_and_links_outlast_the_filter(site, page):
    label = "something red that is described at length"
    site.record(0, "." * 17 + "fff")
    page.set_viewport_size({"width": 360, "height": 400})
    page.goto(f"file://{write_report(site.scan(screen__incidents=[label]))}")
    page.locator("article.video").scroll_into_view_if_needed()
    cut_off = """() => [...document.querySelectorAll(".axis span, .top span")].filter(each =>
        each.scrollWidth > each.clientWidth + 1
        || each.getBoundingClientRect().right > each.closest(".axis, .plot").getBoundingClientRect().right + 1
    ).map(each => each.textContent)"""
    assert page.evaluate(cut_off) == []
    page.click("nav [href='#events']")
    bar = page.locator("nav").bounding_box()
    assert page.locator("#events").bounding_box()["y"] >= bar["y"] + bar["height"]
    page.evaluate("document.querySelector('article.video').dataset.name = 'gate'")
    page.fill("#filter", "red")
    expect(page.locator("article.video")).to_be_hidden()
    page.click("article.event a.name")
    expect(page.locator("article.video")).to_be_in_viewport()
    page.goto("data:,elsewhere")
    page.go_back()
    expect(page.locator("#filter")).to_have_value("red")
    expect(page.locator("article.camera")).to_be_hidden()
