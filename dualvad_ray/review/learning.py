"""Fit a head for each camera to the verdicts on it, and score the run again. No model is loaded."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.cameras.rules import rules_for
from dualvad_ray.errors import BusyError, DamagedFileError, InputError
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.runs.preview import compared
from dualvad_ray.runs.publish import republishing
from dualvad_ray.scan.camera_heads import HEADS, Heads, write_heads
from dualvad_ray.scan.head import CameraHead, LabelledFrames, fit_camera_head
from dualvad_ray.scoring.methods import method_for, pipeline_for
from dualvad_ray.scoring.results import StoredScores
from dualvad_ray.scoring.work import joined_entry, work_of
from dualvad_ray.storage import Where
from dualvad_ray.store.embeddings import embeddings_of, require_embeddings
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.store.tables import Event, scored_rows
from dualvad_ray.timeline.scores import at_frames, steps_between
from dualvad_ray.verdicts.log import REAL
from dualvad_ray.verdicts.verdicts import Verdicts, VerdictSpan
from dualvad_ray.video.clips import spread
from dualvad_ray.wording import some

log = logging.getLogger(__name__)
SPAN_FRAMES = 32  # the most that are taken from a span in one file
OTHER_VIDEOS, OTHER_FRAMES = 200, 20  # of a camera's footage without a verdict, and of each such video


def learn_from_verdicts(run: Run | Where, forget: bool = False) -> dict[str, Any]:
    """Store a head for each camera that has verdicts, or with `forget` none, and apply that to the run.

    Return each camera's counts of verdicts, and the run's number of events before and after. The latter is
    None if a job holds the run.
    """
    run = Run(run.folder if isinstance(run, Run) else run)
    _require_a_scan(run)
    summary: dict[str, Any] = {"cameras": [], "events_before": len(run.events), "events_after": None}
    if forget:
        if (run.folder / HEADS).exists() and len(run.scored_by_this_release()) < len(scored_rows(run.videos)):
            log.warning("Footage with an older scoring keeps what was learnt until you use `scan --rescore`.")
        (run.folder / HEADS).delete()
    else:
        heads, summary["cameras"] = _fitted(run)
        write_heads(run.folder, run.settings, heads)
    try:
        with republishing(run.folder):
            pass  # Publishing applies the heads.
    except BusyError:
        return summary
    return summary | {"events_after": len(Run(run.folder).events)}


def events_that_would_go(files: RunFiles) -> list[Event]:
    """Return the events that `learn_from_verdicts` would take away. This changes nothing."""
    _require_a_scan(run := files.run)
    heads, removed = _fitted(run)[0], list[Event]()
    for camera in heads:
        selection = Selection.of(files, [camera] if camera else [])
        selection.videos = run.videos[:0]  # Only the footage of events is scored again.
        removed += (
            event
            for event in compared(selection, run.settings, heads).removed
            if (event["camera"] or "") == camera
        )
    return removed


def _require_a_scan(run: Run) -> None:
    run.require_valid_settings()
    require_embeddings(run)
    if not run.settings.scans:
        raise InputError(
            f"{run.folder} is no scan: export its verdicts as annotations for `dualvad train-head`"
        )


def _fitted(run: Run) -> tuple[Heads, list[dict[str, Any]]]:
    """Return a head for each camera that has verdicts, and how many of each kind it has."""
    heads, counts = defaultdict[str, CameraHead](CameraHead), Counter[tuple[str, bool]]()
    verdicts, scored = Verdicts(RunFiles(run)), run.scored_by_this_release()
    for of_objects in (False, True):
        for camera, judged, others in _examples(run, scored, verdicts, of_objects):
            fitted = fit_camera_head(judged, others)
            heads[camera] = replace(heads[camera], objects=fitted.head) if of_objects else fitted
            counts.update((camera, bool(np.any(example.abnormal))) for example in judged)
    older = set(scored_rows(run.videos)["video"].to_pylist()) - set(scored["video"].to_pylist())
    if left_out := older & verdicts.by_video(verdicts.pieces_on_incidents()).keys():
        reason = (
            f"verdicts on {some(left_out)} cannot be learnt from until `scan --rescore` has scored "
            "that footage again, since an earlier release scored it differently"
        )
        if not heads:
            raise InputError(f"the {reason}")
        log.warning("The %s.", reason)
    if not heads:
        raise InputError(f"{run.folder} has no verdicts to learn from: mark some in `dualvad review`")
    return dict(heads), [
        {"camera": camera or None, "real": counts[camera, True], "false_alarms": counts[camera, False]}
        for camera in sorted(heads)
    ]


def _examples(
    run: Run, scored: pa.Table, verdicts: Verdicts, of_objects: bool
) -> Iterator[tuple[str, list[LabelledFrames], np.ndarray]]:
    """Yield each camera with verdicts on objects or else incidents, their frames, and some other frames."""
    pieces = verdicts.pieces_on_incidents()
    spans = verdicts.by_video(piece for piece in pieces if verdicts.is_on_an_object(piece) == of_objects)
    cameras = scored["camera"].fill_null("")
    for camera in sorted(
        cameras.filter(pc.is_in(scored["video"], pa.array(spans, pa.string()))).unique().to_pylist()
    ):
        names = scored["video"].filter(pc.equal(cameras, camera)).to_pylist()
        wanted = {names[at] for at in spread(OTHER_VIDEOS, len(names))} | spans.keys() & set(names)
        by_verdict, others = defaultdict(list), []
        for own, vectors, points, times in _steps(run, wanted, spans, of_objects):
            is_other = np.ones(len(times), bool)
            for span in own:
                inside = steps_between(times, span.start, span.end)
                is_other[inside] = False
                kept = np.array(inside)[spread(SPAN_FRAMES, len(inside))]
                by_verdict[span.piece, span.verdict].append((vectors[kept], points[kept]))
            rest = np.flatnonzero(is_other)
            others.append(vectors[rest[spread(OTHER_FRAMES, len(rest))]])
        judged = []
        for (_, verdict), parts in sorted(by_verdict.items()):
            vectors, points = map(np.concatenate, zip(*parts, strict=True))
            judged.append(LabelledFrames(vectors, points, np.full(len(points), verdict == REAL)))
        if judged:
            yield camera, judged, np.concatenate(others)


def _steps(
    run: Run, names: set[str], spans: Mapping[str, Sequence[VerdictSpan]], of_objects: bool
) -> Iterator[tuple[Sequence[VerdictSpan], np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each video's verdicts, and its steps' embeddings, points before any learning, and times."""
    entries, pipeline = run.entries(names), pipeline_for(run.settings)
    steps = dict(run.each_video("timeline", ["frame", "time"], names))
    for name, stored in embeddings_of(run, names):
        frames, times = (steps[name][column].to_numpy() for column in ("frame", "time"))
        points = np.zeros(len(frames))
        if name in spans:
            try:
                work = work_of(
                    run.folder, joined_entry(entries[name], run.settings), method_for(run.settings)
                )
                scores = StoredScores(pipeline, work)
            except DamagedFileError as error:
                raise InputError(
                    f"{name} has not been scanned to the end: run the scan again first"
                ) from error
            assert scores.findings is not None
            entry = entries[name]
            rules = rules_for(
                run.settings, run.tables.cameras.of(entry.uri, entry.stream), entry.uri, entry.stream
            )
            by_rule = [scores.under(rule).highest_points(of_objects) for rule in rules]
            highest = np.max(by_rule or [scores.findings.points], axis=0)
            points = at_frames(highest, scores.steps - stored.first_frame, frames)
        yield spans.get(name, ()), stored.for_heads(frames), points, times
