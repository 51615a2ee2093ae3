"""The scores that a table of clips stands for."""

import numpy as np
import pyarrow as pa

from dualvad_ray.config.schema import ProbeSettings
from dualvad_ray.core import ordinal


def matrix(clips: pa.Table, column: str) -> np.ndarray:
    """Return a column of equally long lists as a (clips, entries) array, in which a null is NaN."""
    return np.asarray(clips[column].combine_chunks().flatten()).reshape(len(clips), -1)


def clip_preferences(clips: pa.Table, settings: ProbeSettings) -> np.ndarray:
    """Return each clip's preference for YES at each threshold, averaged with any opposite question's."""
    yes, no = matrix(clips, "yes_logprob"), matrix(clips, "no_logprob")
    each = ordinal.preferences(yes, no, settings.temperature)
    return each.reshape(len(clips), -1, len(settings.thresholds)).mean(axis=1)


def clip_scores(clips: pa.Table, settings: ProbeSettings) -> np.ndarray:
    """Return each clip's score from 0 to 1, by the rule that `probe.scorer` names."""
    if settings.scorer == "ordinal":
        return ordinal.ordinal_score(clip_preferences(clips, settings), settings.thresholds)
    digits = matrix(clips, "digit_logprob")
    flat = settings.scorer == "flat"
    return ordinal.flat_score(digits, settings.temperature) if flat else ordinal.generated_score(digits)


def answer_mass(clips: pa.Table, settings: ProbeSettings) -> np.ndarray:
    """Return the share of the model's probability that each clip's allowed answers hold."""
    if settings.scorer in ("ordinal", "questions"):
        return np.nanmean(np.exp(matrix(clips, "yes_logprob")) + np.exp(matrix(clips, "no_logprob")), axis=1)
    return np.exp(matrix(clips, "digit_logprob")).sum(axis=1)
