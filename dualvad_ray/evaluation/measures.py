"""The metrics of a set of scored videos, each with its values on resampled videos."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dualvad_ray.core.events import runs
from dualvad_ray.core.metrics import Counts, CountsByVideo, interval, ratio
from dualvad_ray.evaluation.matching import Case

FALSE_POSITIVE_RATE = 0.01
POOLED: dict[str, Callable[[Counts], np.ndarray]] = {
    "frame_auc": Counts.auc,
    "frame_ap": Counts.average_precision,
    "frame_pr_auc_trapezoid": Counts.trapezoid_pr_area,
    "best_f1": Counts.best_f1,
    "recall_at_1pct_fpr": lambda counts: counts.recall_at(FALSE_POSITIVE_RATE),
}


@dataclass(frozen=True)
class Measure:
    value: float  # NaN if undefined
    samples: np.ndarray
    why_undefined: str

    @property
    def number(self) -> float | None:
        return self.value if np.isfinite(self.value) else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.number is None else interval(self.samples)

    def minus(self, other: "Measure") -> "Measure":
        """The paired difference: both must have been resampled with the same weights."""
        return Measure(self.value - other.value, self.samples - other.samples, self.why_undefined)


class Pooled:
    """The frames of all videos in one row, with their scores and labels."""

    def __init__(self, cases: Sequence[Case], scores: Sequence[np.ndarray], weights: np.ndarray) -> None:
        self.cases, self.by_case, self.weights = cases, scores, weights
        self.case_labels = [case.labels for case in cases]
        self.scores, self.labels = np.concatenate(scores), np.concatenate(self.case_labels)
        self.video = np.repeat(np.arange(len(cases)), [case.frames for case in cases])
        self.abnormal = np.array([bool(case.spans) for case in cases])
        self.counts = Counts.of(self.scores, self.labels)
        self._resampler = CountsByVideo(self.scores, self.labels, self.video, len(cases))
        # The videos that hold abnormal frames, and those that hold normal ones.
        self._holders = np.array([(labels.any(), not labels.all()) for labels in self.case_labels]).T
        self._one_sided = "every frame is abnormal" if self.labels.any() else "no frame is abnormal"

    def frame_measures(self) -> dict[str, Measure]:
        resampled = self._resampler.weighted(self._weights_given(*self._holders))
        measures = {
            n: Measure(float(of(self.counts)), of(resampled), self._one_sided) for n, of in POOLED.items()
        }
        aucs = self.video_aucs()
        mixed = np.isfinite(aucs)
        return measures | {
            "abnormal_only_auc": self.auc_within(self.abnormal),
            "per_video_auc": self._share(np.where(mixed, aucs, 0), mixed, "no video has both kinds of frame"),
        }

    def video_aucs(self) -> np.ndarray:
        return np.array([Counts.of(*pair).auc() for pair in zip(self.by_case, self.case_labels, strict=True)])

    def auc_within(self, chosen: np.ndarray) -> Measure:
        frames = chosen[self.video]
        value = Counts.of(self.scores[frames], self.labels[frames]).auc() if frames.any() else np.nan
        why = "these videos have no normal frame" if frames.any() else "no video is abnormal"
        weights = self._weights_given(*(self._holders & chosen)) * chosen
        return Measure(float(value), self._resampler.weighted(weights).auc(), why)

    def class_aucs(self) -> dict[str, Measure]:
        """Return the frame AUC within each class's videos."""
        categories = np.array([case.category or "" for case in self.cases])
        return {str(name): self.auc_within(categories == name) for name in sorted(set(categories) - {""})}

    def video_auc(self, video_scores: np.ndarray) -> Measure:
        videos = len(self.cases)
        resampled = CountsByVideo(video_scores, self.abnormal, np.arange(videos), videos).weighted(
            self._weights_given(self.abnormal, ~self.abnormal)
        )
        why = "every video is abnormal" if self.abnormal.any() else "no video is abnormal"
        return Measure(float(Counts.of(video_scores, self.abnormal).auc()), resampled.auc(), why)

    def threshold_at_false_rate(self) -> float:
        """Return the lowest score that flags at most 1% of normal frames; above all scores if none does."""
        levels = np.unique(self.scores)[::-1]
        flagged = self.counts.threshold_level(FALSE_POSITIVE_RATE)
        return float(levels[flagged - 1] if flagged else np.nextafter(levels[0], np.inf))

    def event_measures(self, threshold: float, hours: np.ndarray | None) -> dict[str, Measure]:
        """An event is found if an alarm overlaps it. An alarm is false if it overlaps no event."""
        found, events, false = np.zeros((3, len(self.cases)))
        for at, (case, scores, labels) in enumerate(
            zip(self.cases, self.by_case, self.case_labels, strict=True)
        ):
            flagged, abnormal_before = scores >= threshold, np.append(0, labels.cumsum())
            found[at] = sum(flagged[start:end].any() for start, end in case.spans)
            events[at] = len(case.spans)
            false[at] = (np.diff(abnormal_before[runs(flagged)]) == 0).sum()
        unknown = "the frame rate is unknown: give --fps"
        return {
            "event_recall": self._share(found, events, "there are no events"),
            "false_alarms_per_hour": self._share(false, np.nan * false if hours is None else hours, unknown),
        }

    def _share(self, above: np.ndarray, below: np.ndarray, why: str) -> Measure:
        weights = self._weights_given(below > 0)
        return Measure(float(ratio(above.sum(), below.sum())), ratio(weights @ above, weights @ below), why)

    def _weights_given(self, *groups: np.ndarray) -> np.ndarray:
        """Return the resamples, emptied unless each group that a metric rests on has two videos.

        A lone video is the same in every resample, which would look like certainty.
        """
        return self.weights * all(group.sum() > 1 for group in groups)
