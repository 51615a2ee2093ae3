"""From a clip's answer likelihoods to its severity profile and its score (Probe-VAD)."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy.special import expit

from dualvad_ray.config.schema import ProbeSettings
from dualvad_ray.vlm.likelihoods import flat_score, matrix


def preferences(yes_logprob: np.ndarray, no_logprob: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """Return the preference for YES over NO at each threshold."""
    return expit((yes_logprob - no_logprob) / temperature)


def severity_profile(preference: np.ndarray) -> np.ndarray:
    """Project each row of (clips, thresholds) onto the non-increasing sequences."""
    # At the top, this import would add a quarter of a second to each worker's start.
    from scipy.optimize import isotonic_regression

    return np.array([isotonic_regression(row, increasing=False).x for row in preference])


def ordinal_score(preference: np.ndarray, thresholds: Sequence[float]) -> np.ndarray:
    """Integrate each clip's severity profile over the thresholds."""
    widths = np.diff(thresholds, prepend=0)
    if np.allclose(widths, widths[0]):  # The projection keeps the sum, so it cannot change the score.
        return (preference * widths).sum(axis=1)
    return (severity_profile(preference) * widths).sum(axis=1)


def generated_score(value_logprob: np.ndarray) -> np.ndarray:
    """Return the value, from 0 to 1, that greedy decoding writes when held to these answers."""
    return value_logprob.argmax(axis=1) / (value_logprob.shape[1] - 1)


def clip_preferences(clips: pa.Table, settings: ProbeSettings) -> np.ndarray:
    """Return each clip's preference for YES at each threshold, averaged with any opposite question's."""
    yes, no = matrix(clips, "yes_logprob"), matrix(clips, "no_logprob")
    each = preferences(yes, no, settings.temperature)
    return each.reshape(len(clips), -1, len(settings.thresholds)).mean(axis=1)


def clip_scores(clips: pa.Table, settings: ProbeSettings) -> np.ndarray:
    """Return each clip's score from 0 to 1, by the rule that `probe.scorer` names."""
    if settings.scorer == "ordinal":
        return ordinal_score(clip_preferences(clips, settings), settings.thresholds)
    digits = matrix(clips, "digit_logprob")
    flat = settings.scorer == "flat"
    return flat_score(digits, settings.temperature) if flat else generated_score(digits)
