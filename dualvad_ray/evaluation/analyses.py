"""Probe-VAD's analyses of the severity profile, from a run's stored likelihoods."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from dualvad_ray.errors import InputError
from dualvad_ray.evaluation.matching import Case
from dualvad_ray.evaluation.measures import ScoredFrames, mean_scores, pooled_counts
from dualvad_ray.evaluation.readouts import Readout, StoredClips
from dualvad_ray.store.run import Run

SIGMAS = (0, 16, 40, 80, 160, 320, 640)  # frames


def analyse(
    run: Run | None,
    cases: Sequence[Case],
    frame_scores: Callable[[Case, float], ScoredFrames],
    sigma: float,
) -> dict[str, list[dict[str, Any]]]:
    """Return frame AUC and AP by threshold, by interval, by subset of thresholds and by smoothing width."""
    if run is None or run.settings.probe.scorer != "ordinal":
        raise InputError(
            "--analyses needs a run of the ordinal scorer, which stores each threshold's likelihoods"
        )
    thresholds, clips = run.settings.probe.thresholds, StoredClips(run, {case.name for case in cases})

    def measure(variant: str, readout: Readout | None, width: float = sigma) -> dict[str, Any]:
        read = [replace(c, scores=clips.read(c.name, c.scores, readout)) for c in cases] if readout else cases
        counts = pooled_counts([frame_scores(case, width) for case in read])
        values = {"frame_auc": counts.auc(), "frame_ap": counts.average_precision()}
        defined = {name: float(value) if np.isfinite(value) else None for name, value in values.items()}
        return {"variant": variant} | defined | mean_scores(read)

    def subset(kept: tuple[float, ...]) -> dict[str, Any]:
        return measure(", ".join(f"{threshold:g}" for threshold in kept), Readout(thresholds=kept))

    count = len(thresholds)
    even = [
        tuple(sorted({thresholds[math.ceil(count * k / size) - 1] for k in range(1, size + 1)}))
        for size in (1, 2, 5, count)
    ]
    halves = [thresholds[: count // 2], thresholds[count // 2 :]]
    return {
        "thresholds": [measure(f"{threshold:g}", Readout(at=threshold)) for threshold in thresholds],
        "intervals": [
            measure(f"{low:g} to {high:g}", Readout(drop_after=low)) for low, high in pairwise(thresholds)
        ],
        "subsets": [subset(kept) for kept in dict.fromkeys(even + halves) if kept],
        "smoothing": [measure(f"{width} frames", None, width) for width in SIGMAS],
    }
