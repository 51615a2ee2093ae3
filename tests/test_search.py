import json
import shutil
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dualvad_ray import DualVadError, search
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.searching.moments import moments
from dualvad_ray.searching.search import Searcher


def places(hits):
    """Return the camera and the second after noon, or the video and the second in it, of each good hit."""
    good = [hit for hit in hits if hit["score"] > 0.07]
    return sorted(
        (h["camera"] or h["video"], h["time_of_day"].second if h["camera"] else int(h["time"])) for h in good
    )


def within(hits, *spans):
    return len(hits) == len(spans) and all(
        name == wanted and start <= second < end
        for (name, second), (wanted, start, end) in zip(hits, spans, strict=True)
    )


@pytest.fixture
def cameras(site):
    for at, seconds in enumerate((".....fff", "fff.....", "........", "..fff.ww")):
        site.record(8 * at, seconds)
    site.record(0, "..ffff...", camera="yard")
    site.add("loose.mp4", "......" + "f" * 20, still=True)
    (site.videos / "broken.mp4").write_text("no video")
    site.scan()
    return site


@pytest.mark.parametrize("plain_frames", [4096, 20], ids=["kept as they are", "quantised"])
def test_each_moment_gives_one_hit_and_filters_narrow_them(cameras, monkeypatch, plain_frames):
    monkeypatch.setattr("dualvad_ray.searching.index.PLAIN_FRAMES", plain_frames)
    hits = search(cameras.out, "something red")
    assert [hit["score"] for hit in hits] == sorted((hit["score"] for hit in hits), reverse=True)
    assert within(places(hits), ("gate", 5, 11), ("gate", 26, 29), ("loose.mp4", 6, 8), ("yard", 2, 6))
    assert within(places(search(cameras.out, "red", cameras="YARD")), ("yard", 2, 6))
    period = {"since": "2026-01-05 12:00:09", "until": "2026-01-05 12:00:20"}
    assert within(places(search(cameras.out, "red", **period)), ("gate", 9, 11))
    assert search(cameras.out, "red", since="2027-01-01") == []


def test_a_search_follows_a_run_that_grows_and_needs_no_video(cameras, cli, tmp_path):
    assert within(places(search(cameras.out, "blue")), ("gate", 30, 32))
    cameras.add("pool.mp4", "...ww...")
    cameras.scan()
    shutil.rmtree(cameras.videos)
    hits = json.loads(cli("search", cameras.out, "blue", "--top=2", "--json").out)
    assert {hit["video"] for hit in hits} == {"pool.mp4", "gate_20260105_120024.mp4"}
    assert all(isinstance(hit[name], float) for hit in hits for name in ("time", "score"))
    for file in (tmp_path / "cache").rglob("*.faiss"):
        file.write_bytes(file.read_bytes()[:50])
    assert "pool.mp4" in cli("search", cameras.out, "blue").out


def test_more_like_this_leaves_out_the_moment_itself(cameras):
    run = cameras.scan()
    hits = Searcher(run).like("yard_20260105_120000.mp4", 3, 3, Selection.of(run))
    assert within(places(hits), ("gate", 5, 11), ("gate", 26, 29), ("loose.mp4", 6, 8))


def test_one_long_moment_does_not_crowd_out_the_others(cameras, monkeypatch):
    monkeypatch.setattr("dualvad_ray.searching.search.CANDIDATES", 2)
    assert len(places(search(cameras.out, "red", top=4))) == 4


@pytest.mark.parametrize(
    ("text", "top", "message"),
    [(" ", 5, "empty"), ("a" * 201, 5, "at most 200"), ("red", 0, "1 to 1000"), ("\udce9", 5, "UTF-8")],
)
def test_what_cannot_be_searched_for_is_refused(site, text, top, message):
    site.add("a.mp4", "..")
    with pytest.raises(DualVadError, match=message):
        search(site.scan(), text, top)


def test_only_a_scan_can_be_searched(archive):
    archive.add("a.mp4", "1")
    with pytest.raises(DualVadError, match="holds no embeddings"):
        search(archive.score(), "red")


@given(
    st.lists(
        st.tuples(st.integers(0, 1), st.integers(0, 40), st.floats(0, 1)),
        max_size=30,
        unique_by=lambda f: f[:2],
    )
)
def test_moments_share_no_frame_and_the_best_comes_first(frames):
    tracks, starts, scores = np.reshape(frames, (-1, 3)).T
    groups = list(moments(tracks.astype(int), starts, starts + 1, scores, 0.2))
    members, bests = [at for group in groups for at in group], [scores[group].max() for group in groups]
    assert len(members) == len(set(members))
    assert bests == sorted(bests, reverse=True)
    assert bests[:1] == sorted(scores)[-1:]
    assert all(len(set(tracks[group])) == 1 and np.ptp(scores[group]) <= 0.2 + 1e-9 for group in groups)


def test_faiss_is_never_loaded_beside_torch(site):
    site.add("a.mp4", "..ff..")
    assert search(site.scan(), "flames") and "faiss" not in sys.modules
