"""Read the log-likelihoods of the model's answers from a table of clips."""

import numpy as np
import pyarrow as pa
from scipy.special import softmax


def matrix(clips: pa.Table, column: str) -> np.ndarray:
    """Return a column of equally long lists as a (clips, entries) array, in which a null is NaN."""
    return np.asarray(clips[column].combine_chunks().flatten()).reshape(len(clips), -1)


def answer_mass(clips: pa.Table) -> np.ndarray:
    """Return the share of the model's probability that each clip's allowed answers hold."""
    if (digits := matrix(clips, "digit_logprob")).size:
        return np.exp(digits).sum(axis=1)
    return np.nanmean(np.exp(matrix(clips, "yes_logprob")) + np.exp(matrix(clips, "no_logprob")), axis=1)


def flat_score(value_logprob: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """Return the expected value, from 0 to 1, under the likelihoods of evenly spaced answers."""
    values = np.linspace(0, 1, value_logprob.shape[1])
    return (softmax(value_logprob / temperature, axis=1) * values).sum(axis=1)
