"""One self-contained page that shows what a run found. It stays small however large the run is."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow.compute as pc

from dualvad_ray.evaluation.evaluate import Evaluation, Options
from dualvad_ray.evaluation.matching import Case, match
from dualvad_ray.evaluation.scores import run_scores
from dualvad_ray.io.annotations import read_annotations
from dualvad_ray.io.lists import read_list
from dualvad_ray.io.run import Run
from dualvad_ray.io.storage import Location, Where
from dualvad_ray.reporting import drawing
from dualvad_ray.reporting.evidence import add_evidence
from dualvad_ray.reporting.pages import render

LISTED = 1000  # the most events, timelines and failures on the page
PICTURED_EVENTS, PICTURE_BYTES = 50, 3_500_000
TIMELINE_POINTS, POINTS_IN_ALL = 300, 150_000  # Many timelines each get fewer points.


def write_report(run: Run | Where, annotations: Where | None = None, only: Where | None = None) -> Location:
    """Write `report.html` into the run and return its location. Videos without labels are still shown."""
    run = run if isinstance(run, Run) else Run(run)
    cases, quality = _evaluate(run, annotations, only) if annotations else ({}, None)
    events, scored = run.events[:LISTED].to_pylist(), run.videos.filter(pc.field("status") != "failed")
    # The videos of listed events go first, so that every event has a timeline to link to.
    has_event = pc.is_in(scored["video"], run.events["video"][:LISTED].combine_chunks())
    ranked = scored.append_column("has_event", has_event).sort_by(
        [("has_event", "descending"), ("score", "descending")]
    )
    videos = ranked[:LISTED].sort_by([("score", "descending")]).to_pylist()
    anchors = {video["video"]: at for at, video in enumerate(videos)}
    for event in events:
        event["anchor"] = anchors[event["video"]]
    add_evidence(run, events[:PICTURED_EVENTS], PICTURE_BYTES)
    low, high = _add_timelines(run, videos, events, cases)
    threshold, failed = run.settings.events.threshold, run.videos.filter(pc.field("status") == "failed")
    page = render(
        "report.html",
        run=run,
        scored=len(scored),
        seconds=pc.sum(scored["duration"], min_count=0).as_py(),
        clips_probed=run.info.get("counts", {}).get("clips_probed"),
        videos=videos,
        events=events,
        pictured=PICTURED_EVENTS,
        failed=len(failed),
        failures=failed[:LISTED].to_pylist(),
        quality=quality,
        low=low,
        high=high,
        threshold_y=drawing.height(np.array(threshold), low, high)
        if threshold and low <= threshold <= high
        else None,
    )
    if not annotations:  # Evaluating has said so already.
        run.warn_if_unfinished()
    file = run.folder / "report.html"
    file.write(page.encode())
    return file


def _add_timelines(
    run: Run, videos: list[dict[str, Any]], events: list[dict[str, Any]], cases: dict[str, Case]
) -> tuple[float, float]:
    """Give each video its drawing, and return the lowest and highest score of the scale that they share."""
    if not videos:
        return 0, 0
    by_name, events_of = {video["video"]: video for video in videos}, defaultdict(list)
    for event in events:
        events_of[event["video"]].append(event)
    low = min(pc.min(steps["score"]).as_py() for _, steps in run.each_video("timeline", ["score"], by_name))
    limits, points = (low, videos[0]["score"]), min(TIMELINE_POINTS, POINTS_IN_ALL // len(videos))
    segments = dict(run.each_video("segments", ["start_frame", "allocated"], by_name))
    for name, steps in run.each_video("timeline", ["frame", "time", "score", "probed"], by_name):
        by_name[name]["plot"] = drawing.timeline_shapes(
            by_name[name], steps, segments.get(name), events_of[name], cases.get(name), limits, points
        )
    return limits


def _evaluate(run: Run, annotations: Where, only: Where | None) -> tuple[dict[str, Case], dict[str, Any]]:
    """Return the labelled videos by name, and the measures and curves of the page's section on quality."""
    scores, settings = run_scores(run), run.settings.evaluation
    truth = read_annotations(annotations, settings.dataset)
    matched = match(scores, truth, read_list(only) if only else None, settings.protocol, allow_missing=True)
    result = Evaluation(scores, truth, matched.cases, Options())
    precision, recall = result.pooled.counts.precision_recall()
    defined = result.measures["frame_auc"].number is not None
    quality = {
        "videos": len(matched.cases),
        "left_out": len(matched.left_out),
        "measures": result.measures,
        "roc": drawing.curve(*result.pooled.counts.roc()) if defined else None,
        "pr": drawing.curve(recall, precision) if defined else None,
        "prevalence": result.pooled.positive_frames / result.pooled.frames,
    }
    return {case.name: case for case in matched.cases}, quality
