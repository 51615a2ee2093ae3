"""The interface of a kind of evidence, and the one place in which the scan's score is worked out."""

import re
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from scanning import found
from support import ROOT

from benchmarks.stand_in import PlainExecutor
from dualvad_ray.cameras.reading import open_video
from dualvad_ray.scan.decode import FrameRuns, decode_unit
from dualvad_ray.scan.evidence import EVIDENCE
from dualvad_ray.scan.evidence.model_answers import ModelAnswers
from dualvad_ray.storage import Location
from dualvad_ray.store.tables import by_video
from dualvad_ray.timeline.scores import at_frames
from dualvad_ray.video.decoding import Video
from dualvad_ray.video.synthetic import write_video


@pytest.fixture
def documented():
    """Add the kind of evidence that the architecture page shows."""
    (source,) = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/architecture.md").read_text())
    exec(source, names := {})
    EVIDENCE.insert(place := EVIDENCE.index(ModelAnswers), names["Flicker"])
    yield
    del EVIDENCE[place]


def flickering(file):
    """The picture is the same at every step, and between seconds 6 and 9 brighter between the steps."""
    levels = [200 if 180 <= frame < 270 and frame % 16 >= 8 else 90 for frame in range(450)]
    return write_video(file, (np.full((360, 640, 3), level, np.uint8) for level in levels), 30)


def test_the_documented_kind_of_evidence_raises_and_explains_an_event(site, documented):
    flickering(site.videos / "a.mp4")
    decoded, decode = Counter(), Video.decode

    def counting(video, frames, size):
        decoded.update(frames)
        return decode(video, frames, size)

    with mock.patch.object(Video, "decode", counting):
        run = site.scan(allocation__clips_per_minute=0, screen__skip_quiet=False)
    ((_, start, end),) = found(run)
    assert (start, end) == pytest.approx((6, 9), abs=1)
    assert "The light flickers (+" in run.events["reason"][0].as_py()
    assert max(decoded.values()) == 1


def test_runs_of_frames_have_the_requested_size_and_end_with_the_video(tmp_path, configure):
    frames = (np.full((180, 320, 3), 4 * frame, np.uint8) for frame in range(60))
    settings, request = configure("scan"), FrameRuns(frames=4, steps=2, side=160)
    video = open_video(Location.of(write_video(tmp_path / "v.mp4", frames, 30, qp="0")), settings)
    unit = decode_unit(video, range(4), 32, settings, [request])
    assert {frame.shape for frame in unit.run(0, request)} == {(90, 160, 3)}
    shown = [[round(frame.mean() / 4) for frame in unit.run(step, request)] for step in (0, 3)]
    assert shown == [[0, 8, 16, 24], [48, 54, 59, 59]]


class Backwards(PlainExecutor):
    def run(self, pipeline, folder, videos, report):
        super().run(pipeline, folder, videos[::-1], report)


@pytest.mark.parametrize("executor", [PlainExecutor, Backwards])
def test_candidates_are_chosen_on_the_scores_that_are_published(site, executor):
    site.record(0, "e" * 600)
    site.record(700, "e" * 20 + "ww" + "e" * 20)
    run = site.scan(executor())  # The model's answers are all even, so they add nothing.
    steps, segments = (by_video(table)["gate_20260105_121140.mp4"] for table in (run.timeline, run.segments))
    frames, raw = steps["frame"].to_numpy(), steps["raw"].to_numpy()
    spans = (range(row["start_frame"], row["end_frame"]) for row in segments.to_pylist())
    best = [at_frames(raw, frames, np.array(span)).max() for span in spans]
    assert segments["score"].to_pylist() == pytest.approx(best)
    assert raw[5] < by_video(run.timeline)["gate_20260105_120000.mp4"]["raw"][5].as_py() - 0.05
