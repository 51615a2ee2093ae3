"""Set the alarm threshold from a run over normal footage."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc
from scipy.ndimage import grey_closing
from scipy.special import gammaincinv

from dualvad_ray.cameras.recordings import Timetable, recordings
from dualvad_ray.errors import InputError
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.store.tables import scored_rows
from dualvad_ray.timeline.events import PAUSE_SECONDS, alarm_threshold
from dualvad_ray.timeline.scores import steps_between
from dualvad_ray.verdicts.log import REAL
from dualvad_ray.verdicts.verdicts import Verdicts, VerdictSpan
from dualvad_ray.video.timing import NOMINAL_FPS, unbroken
from dualvad_ray.wording import counted

log = logging.getLogger(__name__)
# With no alarm in H hours, the rate is below 3 / H with 95% confidence.
ALARMS_FOR_CONFIDENCE = 3


@dataclass(frozen=True)
class Calibration:
    """An alarm threshold, and the evidence for it."""

    threshold: float
    rate: float  # asked for, per hour
    hours: float
    alarms: int  # that the threshold raises on this footage. A scan may join some of them.
    # For each verdict, how many spans have it, and how many of those reach the threshold.
    judged: Mapping[str, tuple[int, int]]

    @property
    def upper_rate(self) -> float:
        """The one-sided 95% bound on the true rate, for alarms that come independently."""
        return float(gammaincinv(self.alarms + 1, 0.95)) / self.hours

    @property
    def hours_for_confidence(self) -> float:
        return ALARMS_FOR_CONFIDENCE / self.rate

    def as_config(self) -> str:
        return (
            f"# For {self.rate:g} false alarms an hour. "
            f"It raised {self.alarms} in {self.hours:.3g} hours of normal footage,\n"
            "# and holds only for the model, prompt, sampling and smoothing of that run.\n"
            f"events:\n  threshold: {self.threshold!r}\n"
        )


def calibrate(run: Run, false_alarms_per_hour: float) -> Calibration:
    """Find the lowest threshold that keeps to the rate. All footage that is not marked real is normal."""
    if not 0 < false_alarms_per_hour < math.inf:
        raise InputError("the rate of false alarms must be above 0")
    run.require_valid_settings()
    run.warn_if_unfinished()
    videos = run.scored_by_this_release()
    if older := len(scored_rows(run.videos)) - len(videos):
        log.warning(
            "This leaves out %s that an earlier release scored differently: see --rescore.",
            counted(older, "video"),
        )
    names = set(videos["video"].to_pylist())
    spans = {name: own for name, own in Verdicts(RunFiles(run)).by_video().items() if name in names}
    real_seconds = sum(
        span.end - span.start for own in spans.values() for span in own if span.verdict == REAL
    )
    hours = max(videos["duration"].to_numpy().sum().item() - real_seconds, 0) / 3600
    allowed = math.floor(false_alarms_per_hour * hours + 1e-9)
    if allowed < 1:
        raise InputError(
            f"the footage is too short for a rate of {false_alarms_per_hour:g} an hour: it lasts "
            f"{hours:.3g} hours, and that rate needs at least {1 / false_alarms_per_hour:.3g} h, "
            f"or {ALARMS_FOR_CONFIDENCE / false_alarms_per_hour:.3g} h to be confirmed"
        )
    steps = (
        sum(len(rows) for _, rows in run.each_video("timeline", ["frame"], names))
        if older
        else run.tables.steps
    )
    ends: dict[str, tuple[float, float]] = {}
    peaks: dict[tuple[str, int], float] = {}
    threshold, raised = alarm_threshold(
        _timelines(run, names if older else None, spans, ends, peaks), steps, allowed, _joints(run, ends)
    )
    if threshold > 1:
        raise InputError("normal footage already gets the highest score, so no threshold can meet that rate")
    reaching = {
        kind: [peak >= threshold for (own, _), peak in peaks.items() if own == kind]
        for kind in {kind for kind, _ in peaks}
    }
    judged = {kind: (len(each), sum(each)) for kind, each in reaching.items()}
    return Calibration(threshold, false_alarms_per_hour, hours, raised, judged)


def _timelines(
    run: Run,
    names: set[str] | None,
    spans: Mapping[str, list[VerdictSpan]],
    ends: dict[str, tuple[float, float]],
    peaks: dict[tuple[str, int], float],
) -> Iterator[np.ndarray]:
    """Yield the scores between gaps, with 0 for what is marked real.

    Where files are joined, note each one's first and last in `ends`. Note each verdict's highest in `peaks`.
    """
    with_gaps = run.videos.filter(pc.list_value_length(pc.field("gaps")) > 0).to_pylist()
    gaps = {row["video"]: np.array([(gap["start"], gap["end"]) for gap in row["gaps"]]) for row in with_gaps}
    for name, rows in run.each_video("timeline", ["score", "time"] if gaps or spans else ["score"], names):
        scores = rows["score"].to_numpy()
        if name in spans:
            scores = _without_real_events(scores, rows["time"].to_numpy(), spans[name], peaks)
        if run.settings.scans:  # A short pause does not make two alarms of one.
            scores = grey_closing(scores, 1 + int(PAUSE_SECONDS * NOMINAL_FPS / run.settings.clips.stride))
        if run.settings.cameras.join:
            ends[name] = float(scores[0]), float(scores[-1])
        if name in gaps:
            yield from (scores[steps] for steps in unbroken(rows["time"].to_numpy(), gaps[name]))
        else:
            yield scores


def _without_real_events(
    scores: np.ndarray, times: np.ndarray, spans: list[VerdictSpan], peaks: dict[tuple[str, int], float]
) -> np.ndarray:
    normal = scores.copy()
    for start, end, verdict, piece in spans:
        steps = steps_between(times, start, end)
        first, stop = steps.start, steps.stop
        peaks[verdict, piece] = max(peaks.get((verdict, piece), 0), float(scores[first:stop].max()))
        if verdict == REAL:  # At a lower threshold, its slopes would be part of it.
            falling_before = np.diff(scores[: first + 1], prepend=np.inf) > 0
            falling_after = np.diff(scores[stop - 1 :], append=np.inf) < 0
            normal[first - falling_before[::-1].argmin() : stop + falling_after.argmin()] = 0
    return normal


def _joints(run: Run, ends: dict[str, tuple[float, float]]) -> Iterator[np.ndarray]:
    """Yield the lower score at each cut in a recording, so that an alarm across the cut counts once."""
    timetable = Timetable.of_videos(run.videos, run.settings.cameras)
    for camera in timetable.cameras if ends else ():
        for files in recordings(
            (file for file in timetable.between(camera) if file.name in ends), run.settings.cameras
        ):
            yield np.array([min(ends[a.name][1], ends[b.name][0]) for a, b in pairwise(files)])
