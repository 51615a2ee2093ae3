"""The report's section that holds a run against annotations: its metrics, its curves and its mistakes."""

from operator import itemgetter
from typing import Any

import numpy as np

from dualvad_ray.datasets.annotations import read_annotations
from dualvad_ray.datasets.lists import read_list
from dualvad_ray.evaluation.evaluate import Evaluation, Options
from dualvad_ray.evaluation.matching import Case, match
from dualvad_ray.evaluation.measures import NOT_APPLICABLE
from dualvad_ray.evaluation.scores import run_scores
from dualvad_ray.reporting import drawing
from dualvad_ray.reporting.event_frames import add_evidence
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.storage import Where

SHOWN_MISTAKES = 30  # the most misses on the page, and the most false alarms
PICTURE_SIDE = 240


def measure_quality(
    selection: Selection, annotations: Where, only: Where | None, picture_bytes: int
) -> tuple[dict[str, Case], dict[str, Any]]:
    """Return the videos whose incidents have times, by name, and what the section shows.

    The pictures of the misses may take `picture_bytes`, and those of the false alarms as many.
    """
    scores, settings = run_scores(selection.run), selection.run.settings.evaluation
    truth = read_annotations(annotations, settings.dataset)
    matched = match(scores, truth, read_list(only) if only else None, settings.protocol, allow_missing=True)
    result = Evaluation(scores, truth, matched.cases, Options())
    precision, recall = result.pooled.counts.precision_recall()
    defined = result.measures["frame_auc"].number is not None
    quality = {
        "videos": len(matched.cases),
        "left_out": len(matched.left_out),
        "has_times": truth.has_times,
        "threshold": result.threshold,
        "threshold_from": result.threshold_from,
        "measures": {
            name: measure
            for name, measure in result.measures.items()
            if measure.number is not None or measure.why_undefined not in NOT_APPLICABLE
        },
        "roc": drawing.curve(*result.pooled.counts.roc()) if defined else None,
        "pr": drawing.curve(recall, precision) if defined else None,
        "prevalence": result.pooled.positive_frames / result.pooled.frames,
        "alarm_curve": _alarm_curve(result),
        "by_class": result.outcomes.by_class(),
        "misses": _with_pictures(selection, result.outcomes.misses(), picture_bytes),
        "false_alarms": _with_pictures(selection, result.outcomes.false_alarms(), picture_bytes),
    }
    return {case.name: case for case in matched.cases if truth.has_times}, quality


def _alarm_curve(result: Evaluation) -> dict[str, Any] | None:
    """Draw recall against the number of false alarms, with a mark at the present level."""
    present = {"threshold": result.threshold, **result.outcomes.totals()}
    if present["event_recall"] is None:
        return None
    levels = sorted([present, *result.incidents.curve()], key=itemgetter("threshold"), reverse=True)
    false, recall = (
        np.array([0, *(level[name] for level in levels)]) for name in ("false_alarms", "event_recall")
    )
    # At low levels false alarms run into each other, so that their number falls again.
    false = np.maximum.accumulate(false)
    most, own = max(int(false[-1]), 1), 1 + levels.index(present)
    return {
        "line": drawing.curve(false / most, recall),
        "most": most,
        "mark": (round(100 * false[own] / most, 1), round(100 - 100 * recall[own], 1)),
    }


def _with_pictures(
    selection: Selection, mistakes: list[dict[str, Any]], picture_bytes: int
) -> dict[str, Any]:
    """Return how many of some mistakes lie in the selection's videos, and the first, with their frames."""
    videos = set(selection.videos["video"].to_pylist())
    selected = [mistake for mistake in mistakes if mistake["video"] in videos]
    add_evidence(selection, shown := selected[:SHOWN_MISTAKES], picture_bytes, PICTURE_SIDE)
    return {"count": len(selected), "shown": shown}
