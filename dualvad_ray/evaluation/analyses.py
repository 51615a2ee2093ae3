"""Probe-VAD's analyses of the severity profile, from a run's stored likelihoods."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dualvad_ray.core import timeline
from dualvad_ray.core.ordinal import ordinal_score, severity_profile
from dualvad_ray.errors import InputError
from dualvad_ray.evaluation.matching import Case
from dualvad_ray.evaluation.measures import ScoredStretches, pooled_counts
from dualvad_ray.io.run import Run
from dualvad_ray.io.tables import preferences

SIGMAS = (0, 16, 40, 80, 160, 320, 640)  # frames


def analyse(
    run: Run | None,
    cases: Sequence[Case],
    frame_scores: Callable[[Case, float], ScoredStretches],
    sigma: float,
) -> dict[str, list[dict[str, Any]]]:
    """Return frame AUC and AP by threshold, by interval, by subset of thresholds and by smoothing width."""
    if run is None or run.settings.probe.scorer != "ordinal":
        raise InputError(
            "--analyses needs a run of the ordinal scorer, which stores each threshold's likelihoods"
        )
    thresholds = np.array(run.settings.probe.thresholds)
    names = {case.name for case in cases}
    clips = {name: rows.sort_by("frame") for name, rows in run.each_video("clips", videos=names)}
    steps = dict(run.each_video("timeline", ["clip"], names))
    for name, rows in steps.items():
        if name not in clips or not np.isin(rows["clip"].drop_null(), clips[name]["frame"]).all():
            raise InputError(
                f"--analyses goes by each file's own clips, and {name} shares some with its neighbours"
            )
    raw = {case.name: preferences(clips[case.name], run.settings.probe) for case in cases}
    profiles = {name: severity_profile(preference) for name, preference in raw.items()}

    def measure(variant: str, of: Callable[[str], np.ndarray] | None, width: float = sigma) -> dict[str, Any]:
        scores = []
        for case in cases:
            if of is not None:
                source_clip = steps[case.name]["clip"].fill_null(-1).to_numpy()
                filled = timeline.fill(source_clip, clips[case.name]["frame"].to_numpy(), of(case.name))
                case = replace(case, scores=replace(case.scores, raw=filled, smoothed=None))
            scores.append(frame_scores(case, width))
        counts = pooled_counts(scores)
        values = {"frame_auc": counts.auc(), "frame_ap": counts.average_precision()}
        return {"variant": variant} | {
            name: float(v) if np.isfinite(v) else None for name, v in values.items()
        }

    def at(k: int) -> dict[str, Any]:
        return measure(f"{thresholds[k]:g}", lambda name: profiles[name][:, k])

    def between(k: int) -> dict[str, Any]:
        variant = f"{thresholds[k]:g} to {thresholds[k + 1]:g}"
        return measure(variant, lambda name: profiles[name][:, k] - profiles[name][:, k + 1])

    def subset(kept: tuple[int, ...]) -> dict[str, Any]:
        chosen = thresholds[list(kept)].tolist()
        return measure(
            ", ".join(f"{t:g}" for t in chosen), lambda name: ordinal_score(raw[name][:, kept], chosen)
        )

    count = len(thresholds)
    even = [
        tuple(sorted({math.ceil(count * k / size) - 1 for k in range(1, size + 1)}))
        for size in (1, 2, 5, count)
    ]
    halves = [tuple(range(count // 2)), tuple(range(count // 2, count))]
    return {
        "thresholds": [at(k) for k in range(count)],
        "intervals": [between(k) for k in range(count - 1)],
        "subsets": [subset(kept) for kept in dict.fromkeys(even + halves) if kept],
        "smoothing": [measure(f"{width} frames", None, width) for width in SIGMAS],
    }
