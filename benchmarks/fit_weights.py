"""Fit the scan's weights and the built-in list's biases to the development videos that are not set aside.

It prints what belongs in `scan/weights.py` and `config/incidents.yaml`. A video with only a class teaches
that its best step should be high, and one with labelled times which of its steps.
"""

import argparse
import contextlib
import math
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1]))

import dualvad_ray  # isort: skip  # It sets up OpenMP, so it goes before torch.
import numpy as np
import torch
from scipy.optimize import brentq, minimize
from scipy.special import logit
from torch.nn.functional import softplus

from benchmarks.harness.alarm_figures import ALLOWED_SHARES, chosen_level, group_of
from benchmarks.harness.scanned_videos import development_scans
from dualvad_ray.datasets.classes import names_family
from dualvad_ray.scan.evidence.prior import share_of_bias
from dualvad_ray.scan.findings import MIDDLE_POINTS, POINTS_A_LOGIT
from dualvad_ray.scan.weights import WEIGHTS

FITTED = [name for name in WEIGHTS if name != "base"]
# Each group of videos weighs 1 if it has incidents, and this much if it is normal.
NORMAL_WEIGHT = 3
DISTANT_WEIGHT = 0.5  # The distant copies are made, not found, so they weigh less.
NORMAL_SHARPNESS = 1.4  # Only the normal videos that score highest matter, so their loss falls off faster.
# Steps in a labelled span should outrank the rest of their video, and those of normal videos.
WITHIN_VIDEO_WEIGHT, ACROSS_VIDEOS_WEIGHT = 2, 1
WEIGHT_PENALTY, BIAS_PENALTY = 0.01, 0.025  # on the squares. With little evidence, a bias stays near 0.
SHARPNESS = 4  # of the soft maximum over a video's steps, views and incidents


class Example(NamedTuple):
    """One video, with a row for each view that one of its steps has."""

    group: str
    measured: torch.Tensor  # (rows, incidents, terms), before weighting
    fixed: torch.Tensor  # (rows, incidents) points of the camera's past
    steps: torch.Tensor
    may_fit: torch.Tensor  # which incidents count for this video
    is_abnormal: bool
    abnormal_steps: np.ndarray | None


class Fit(NamedTuple):
    weights: dict[str, float]
    biases: list[float]

    @contextlib.contextmanager
    def applied(self, settings):
        """Give settings with these biases, and have the scan use these weights meanwhile."""
        incidents = zip(settings.screen.incidents, self.biases, strict=True)
        with mock.patch.dict(WEIGHTS, self.weights):
            yield settings.replace(
                "screen", incidents=tuple(i.model_copy(update={"bias": b}) for i, b in incidents)
            )


def example_of(video, settings):
    with mock.patch.dict(WEIGHTS, dict.fromkeys(FITTED, 1)):
        unweighted = video.findings(settings)
    findings, category, incidents = video.findings(settings), video.known.category, settings.screen.incidents
    exists = np.isfinite(findings.fits[..., 0])

    def rows(term):
        return torch.tensor(
            np.broadcast_to(term.in_three_axes, findings.fits.shape)[exists], dtype=torch.float32
        )

    # The fall set is one room, and its falls would outnumber all other labelled times.
    has_times = video.is_abnormal is not None and video.is_abnormal.any() and video.known.folder != "falls"
    return Example(
        group_of(video.known),
        torch.stack([rows(unweighted.terms[name]) for name in FITTED], dim=2),
        rows(findings.terms["usual"]),
        torch.tensor(np.nonzero(exists)[0]),
        torch.tensor([not category or names_family(each.label, category, incidents) for each in incidents]),
        bool(category),
        video.is_abnormal[findings.frames] if has_times else None,
    )


def _soft_maxima(points, groups):
    """Take (rows, incidents) points, and the number of each row's group."""
    powers = torch.exp(SHARPNESS * points.double()).sum(dim=1)
    return powers.new_zeros(int(groups.max()) + 1).index_add(0, groups, powers).log().float() / SHARPNESS


def _minimised(examples):
    """Return the weights, the biases and the intercept that give the least loss."""
    measured, fixed = (torch.cat([getattr(e, name) for e in examples]) for name in ("measured", "fixed"))
    video = torch.cat([torch.full((len(each.steps),), at) for at, each in enumerate(examples)])
    firsts = np.cumsum([0, *(int(each.steps[-1]) + 1 for each in examples)])
    step = torch.cat([each.steps + first for each, first in zip(examples, firsts, strict=False)])
    may_fit = torch.stack([each.may_fit for each in examples])[video]
    sizes = Counter(each.group for each in examples)
    shares = torch.tensor([(1 if e.is_abnormal else NORMAL_WEIGHT) / sizes[e.group] for e in examples])
    shares *= torch.tensor([DISTANT_WEIGHT if "distant" in each.group else 1 for each in examples])
    slopes = torch.tensor([-1 if each.is_abnormal else NORMAL_SHARPNESS for each in examples])
    normal_steps = step[torch.tensor([each.group == "normal" for each in examples])[video]].unique()[::5]
    timed = [
        (first + np.flatnonzero(each.abnormal_steps), first + np.flatnonzero(~each.abnormal_steps))
        for each, first in zip(examples, firsts, strict=False)
        if each.abnormal_steps is not None
    ]

    def loss_and_gradient(values):
        values = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        weights, biases, intercept = values.split([len(FITTED), fixed.shape[1], 1])
        evidence = measured @ weights
        points = evidence + biases * share_of_bias(evidence) + fixed + intercept
        loss = shares @ softplus(slopes * _soft_maxima(points.masked_fill(~may_fit, -99), video))
        steps = _soft_maxima(points, step)
        for inside, outside in timed:
            for weight, lower in ((WITHIN_VIDEO_WEIGHT, outside), (ACROSS_VIDEOS_WEIGHT, normal_steps)):
                loss += weight / len(timed) * softplus(steps[lower, None] - steps[inside]).mean()
        loss += WEIGHT_PENALTY * weights.square().sum() + BIAS_PENALTY * biases.square().sum()
        loss.backward()
        return loss.item(), values.grad.double().numpy()

    start = np.array([0.3] * len(FITTED) + [0] * fixed.shape[1] + [-3])
    bounds = [(0, 3)] * len(FITTED) + [(-5, 5)] * fixed.shape[1] + [(-30, 30)]
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-5).x
    return found[: len(FITTED)], found[len(FITTED) : -1], found[-1]


def _lowered_no_further_than_needed(found, examples, settings):
    """Raise each negative bias until one more normal video would reach the level.

    The loss lowers an incident that has few videos here even where it raises no false alarm.
    """
    level = MIDDLE_POINTS + POINTS_A_LOGIT * logit(settings.events.threshold) - found.weights["base"]
    weights = torch.tensor([found.weights[name] for name in FITTED])
    normal = [(each.measured @ weights, each.fixed) for each in examples if not each.is_abnormal]

    def alarms(at, bias):
        return sum(
            bool((e[:, at] + bias * share_of_bias(e[:, at]) + past[:, at]).max() >= level)
            for e, past in normal
        )

    biases = list(found.biases)
    for at, bias in enumerate(biases):
        while biases[at] < 0 and alarms(at, biases[at] + 0.1) == alarms(at, bias):
            biases[at] = round(biases[at] + 0.1, 1) + 0
    return found._replace(biases=biases)


def fit(videos, examples, settings):
    """Fit on some videos, and set the base so that the default level is the one that is chosen on them."""
    weights, biases, intercept = _minimised(examples)
    fitted = dict(zip(FITTED, weights.round(2).tolist(), strict=True))
    normal = [video for video in videos if group_of(video.known) in ALLOWED_SHARES]

    def with_base(base):
        return Fit(fitted | {"base": base}, (biases.round(1) + 0).tolist())

    def level_is_off_by(base):
        with with_base(base).applied(settings) as changed:
            return chosen_level([v.top(v.findings(changed)) for v in normal]) - settings.events.threshold

    near = intercept + MIDDLE_POINTS
    base = math.floor(100 * brentq(level_is_off_by, near - 4, near + 4, xtol=0.005) - 1) / 100
    return _lowered_no_further_than_needed(with_base(base), examples, settings)


def tops_left_out(videos, settings, fold_of):
    """Score each fold of the videos with weights, biases and a level that come from the other folds."""
    examples, tops = [example_of(video, settings) for video in videos], []
    for fold in sorted({fold_of(video.known) for video in videos}):
        others = [pair for pair in zip(videos, examples, strict=True) if fold_of(pair[0].known) != fold]
        with fit(*zip(*others, strict=True), settings).applied(settings) as changed:
            tops += [video.top(video.findings(changed)) for video in videos if fold_of(video.known) == fold]
    return tops


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with videos/ and annotations/")
    parser.add_argument("--out", required=True, help="the run that `accuracy.py` has made")
    options, settings = parser.parse_args(), dualvad_ray.load_settings("scan", "cpu")
    videos = development_scans(options.data, options.out, settings)
    found = fit(videos, [example_of(video, settings) for video in videos], settings)
    print("WEIGHTS =", found.weights)
    for incident, bias in zip(settings.screen.incidents, found.biases, strict=True):
        print(f"{incident.label}: {bias}")
