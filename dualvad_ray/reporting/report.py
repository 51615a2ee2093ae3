"""One self-contained page that shows what a run found."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.core.clips import nearest
from dualvad_ray.core.ordinal import severity_profile
from dualvad_ray.errors import VideoError, counted
from dualvad_ray.evaluation.evaluate import Evaluation, Options
from dualvad_ray.evaluation.matching import Case, match
from dualvad_ray.evaluation.scores import run_scores
from dualvad_ray.io.annotations import read_annotations
from dualvad_ray.io.lists import read_list
from dualvad_ray.io.readers import open_video
from dualvad_ray.io.run import Run
from dualvad_ray.io.storage import Location, Where
from dualvad_ray.io.tables import by_video, preferences
from dualvad_ray.io.video import VideoIndex
from dualvad_ray.io.work import WORK, VideoWork, read_arrays, read_videos
from dualvad_ray.reporting.pages import jpeg_address, render

# These keep the page small however long and many the videos are.
PICTURED_EVENTS, LISTED_EVENTS, TIMELINE_POINTS, TIMELINE_MARKS, CURVE_POINTS = 50, 1000, 300, 100, 400
WIDTH, HEIGHT = 1000, 100  # of a timeline's drawing


def write_report(run: Run | Where, annotations: Where | None = None, only: Where | None = None) -> Location:
    """Write `report.html` into the run and return its location. Videos without labels are still shown."""
    run = run if isinstance(run, Run) else Run(run)
    cases, quality = _evaluate(run, annotations, only) if annotations else ({}, None)
    steps, segments = by_video(run.timeline), by_video(run.segments)
    rows = [row for row in run.videos.to_pylist() if row["status"] != "failed"]
    rows.sort(key=lambda row: -row["score"])
    events = run.events.slice(0, LISTED_EVENTS).to_pylist()
    events_of, anchors = defaultdict(list), {row["video"]: at for at, row in enumerate(rows)}
    for event in events:
        events_of[event["video"]].append(event)
        event["anchor"] = anchors[event["video"]]
    _add_evidence(run, steps, events[:PICTURED_EVENTS])

    limits = pc.min_max(run.timeline["score"]).as_py()
    low, high = limits["min"] or 0, limits["max"] or 0
    for row in rows:
        name = row["video"]
        row["plot"] = _plot(row, steps[name], segments.get(name), events_of[name], cases.get(name), low, high)
    threshold = run.settings.events.threshold
    page = render(
        "report.html",
        run=run,
        videos=rows,
        events=events,
        pictured=PICTURED_EVENTS,
        quality=quality,
        low=low,
        high=high,
        threshold_y=_height(np.array(threshold), low, high)
        if threshold and low <= threshold <= high
        else None,
        seconds=sum(row["duration"] for row in rows),
    )
    file = run.folder / "report.html"
    file.write(page.encode())
    return file


def _evaluate(run: Run, annotations: Where, only: Where | None) -> tuple[dict[str, Case], dict[str, Any]]:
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
        "roc": _curve(*result.pooled.counts.roc()) if defined else None,
        "pr": _curve(recall, precision) if defined else None,
        "prevalence": float(result.pooled.labels.mean()),
    }
    return {case.name: case for case in matched.cases}, quality


def _curve(x: np.ndarray, y: np.ndarray) -> str:
    travelled = np.append(0, np.hypot(np.diff(x), np.diff(y)).cumsum())
    kept = np.unique(nearest(travelled, np.linspace(0, travelled[-1], CURVE_POINTS)))
    return " ".join(f"{100 * x[at]:.1f},{100 - 100 * y[at]:.1f}" for at in kept)


def _add_evidence(run: Run, steps: dict[str, pa.Table], events: list[dict[str, Any]]) -> None:
    """Give each event the frames and the severity profile of the clip that answers for its peak."""
    files = {video.name: video for video in read_videos(run.folder)}
    clips = by_video(run.clips) if events else {}
    for event in events:
        file, probed = files.get(event["video"]), clips[event["video"]]
        # A still stretch is probed at its middle, which may be far off. An interpolated step has no clip.
        known = steps[event["video"]].drop_null()
        centre = known["clip"][nearest(known["frame"].to_numpy(), np.array([event["peak_frame"]]))[0]]
        clip = probed.filter(pc.field("frame") == centre)
        ordinal = run.settings.probe.scorer == "ordinal"
        event["profile"] = (
            severity_profile(preferences(clip, run.settings.probe))[0].tolist() if ordinal else []
        )
        frames = sorted(set(clip["frame_indices"][0].as_py()))
        try:
            if file is None:
                raise VideoError(f"the run has no {WORK} folder")
            if file.location.info().size != file.size:
                raise VideoError("the file has moved or changed since it was scored")
            index = read_arrays(VideoWork(run.folder, file) / "index.npz", VideoIndex)
            pixels = open_video(file.location, run.settings.video, index=index).read(frames)
            event["frames"] = [
                (index.times[n], jpeg_address(p, 240)) for n, p in zip(frames, pixels, strict=True)
            ]
        except (VideoError, OSError) as error:
            event["frames"], event["no_frames"] = [], str(error)


def _height(scores: np.ndarray, low: float, high: float) -> np.ndarray:
    return HEIGHT - 4 - (HEIGHT - 8) * (scores - low) / max(high - low, 1e-9)


def _plot(
    video: dict[str, Any],
    steps: pa.Table,
    segments: pa.Table | None,
    events: list[dict[str, Any]],
    case: Case | None,
    low: float,
    high: float,
) -> dict[str, Any]:
    """Return a timeline's shapes in drawing units."""
    scale, scores = WIDTH / video["duration"], steps["score"].to_numpy()
    frames = np.append(steps["frame"].to_numpy(), video["frames"])
    x = np.append(steps["time"].to_numpy(), video["duration"]) * scale

    def boxes(spans: Any) -> list[tuple[float, float]]:
        return [
            (a, max(b - a, 1.5))
            for a, b in np.interp(np.reshape(spans, (-1, 2)), frames, x).round(1).tolist()
        ]

    # Each point of a long video is the highest of its stretch, so that no peak is lost.
    starts = np.unique(np.linspace(0, len(scores), TIMELINE_POINTS, endpoint=False).astype(int))
    y = _height(np.maximum.reduceat(scores, starts), low, high)
    plot = {
        "line": " ".join(f"{a:.0f},{b:.0f}" for a, b in zip([*x[starts], WIDTH], [*y, y[-1]], strict=True)),
        "truth": boxes(case.spans) if case else [],
        "events": [(e["start"] * scale, max((e["end"] - e["start"]) * scale, 1.5)) for e in events],
        "budget": "",
    }
    if segments is not None:
        # Neighbouring segments are drawn as one where there are too many to tell apart.
        firsts = np.unique(np.linspace(0, len(segments), TIMELINE_MARKS, endpoint=False).astype(int))
        bounds = np.append(segments["start_frame"].to_numpy()[firsts], video["frames"])
        clips = np.add.reduceat(segments["allocated"].to_numpy(), firsts)
        density = clips / np.diff(bounds)
        bars = zip(
            boxes(np.column_stack([bounds[:-1], bounds[1:]])), 2 + 18 * density / density.max(), strict=True
        )
        plot["budget"] = "".join(f"M{a + 1:.0f} 20v-{h:.0f}h{max(w - 2, 1):.0f}V20z" for (a, w), h in bars)
        plot["probed"] = "".join(
            f"M{a} 0v5" for a in np.unique(x[:-1][steps["probed"].to_numpy()] // 4 * 4).astype(int)
        )
        plot["spent"] = f"{clips.sum()} of {len(steps)} clips probed in {counted(len(segments), 'segment')}"
    return plot
