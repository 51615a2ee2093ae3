"""The interface of a kind of evidence, and the one place in which the scan's score is worked out."""

import re

import numpy as np
import pytest
from scanning import found
from support import ROOT

from benchmarks.harness.stand_in import PlainExecutor
from dualvad_ray.scan.evidence import EVIDENCE
from dualvad_ray.scan.evidence.model_answers import ModelAnswers
from dualvad_ray.store.tables import by_video
from dualvad_ray.timeline.scores import at_frames
from dualvad_ray.video.synthetic import write_video


@pytest.fixture
def documented():
    """Add the kind of evidence that the architecture page shows."""
    (source,) = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/architecture.md").read_text())
    exec(source, names := {})
    EVIDENCE.insert(place := EVIDENCE.index(ModelAnswers), names["Glare"])
    yield
    del EVIDENCE[place]


def test_the_documented_kind_of_evidence_raises_and_explains_an_event(site, documented):
    levels = [255 if 180 <= frame < 270 else 90 for frame in range(450)]
    write_video(site.videos / "a.mp4", (np.full((90, 160, 3), level, np.uint8) for level in levels), 30)
    run = site.scan(allocation__clips_per_minute=0)
    ((_, start, end),) = found(run)
    assert (start, end) == pytest.approx((6, 9), abs=1)
    assert "The camera is blinded (+" in run.events["reason"][0].as_py()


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
