"""Set the alarm threshold from a run over normal footage."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaincinv

from dualvad_ray.core.events import alarm_threshold
from dualvad_ray.errors import InputError
from dualvad_ray.io.run import Run

# With no alarm in H hours, the rate is below 3 / H with 95% confidence.
ALARMS_FOR_CONFIDENCE = 3


@dataclass(frozen=True)
class Calibration:
    """An alarm threshold, and the evidence for it."""

    threshold: float
    rate: float  # asked for, per hour
    hours: float
    alarms: int  # that the threshold raises on this footage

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
    """Find the lowest threshold that keeps to the rate on the run's footage, which must all be normal."""
    if not 0 < false_alarms_per_hour < math.inf:
        raise InputError("the rate of false alarms must be above 0")
    run.warn_if_unfinished()
    hours = run.videos["duration"].drop_null().to_numpy().sum().item() / 3600
    allowed = math.floor(false_alarms_per_hour * hours + 1e-9)
    if allowed < 1:
        raise InputError(
            f"the footage is too short for {false_alarms_per_hour:g} false alarms an hour: "
            f"it lasts {hours:.3g} hours, and that rate needs at least {1 / false_alarms_per_hour:.3g} "
            f"({ALARMS_FOR_CONFIDENCE / false_alarms_per_hour:.3g} to be confident)"
        )
    steps = np.ceil(run.videos["frames"].drop_null().to_numpy() / run.settings.clips.stride).sum()
    timelines = (rows["score"].to_numpy() for _, rows in run.each_video("timeline", ["score"]))
    threshold, raised = alarm_threshold(timelines, int(steps), allowed)
    if threshold > 1:
        raise InputError("normal footage already gets the highest score, so no threshold can meet that rate")
    return Calibration(threshold, false_alarms_per_hour, hours, raised)
