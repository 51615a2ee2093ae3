"""Let a phrase share in what has been chosen and fitted for the built-in incident that says much the same."""

from collections.abc import Callable, Sequence

import numpy as np

from dualvad_ray.config.loading import built_in_incidents
from dualvad_ray.config.schema import Incident
from dualvad_ray.scan.matching import Matcher, SentenceEncoder, sentences_of

# Between these two similarities, a phrase's share goes from none to all. To "traffic accident", "a car" has
# 0.3, and "a car overturns" 0.76.
SIMILARITIES, BORROWED_SHARES = (0.45, 0.6), (0, 1)
LENT_WEIGHT = 0.5  # At a full share, the built-in sentences weigh this much beside the phrase.


class Resemblance:
    """Knows the nearest built-in incident of each one that is looked for."""

    def __init__(self, incidents: Sequence[Incident], encoder: SentenceEncoder, matcher: Matcher) -> None:
        built_in = built_in_incidents()
        similarities = matcher.similarities([encoder.embed(sentences_of(each)) for each in built_in])
        self.shares = np.interp(similarities.max(axis=1), SIMILARITIES, BORROWED_SHARES).astype(np.float32)
        self._nearest = [built_in[at] for at in similarities.argmax(axis=1)]
        self._is_a_phrase = np.array([not each.sentences for each in incidents])

    def lend_sentences(self, encoder: SentenceEncoder, matcher: Matcher) -> None:
        """Move each phrase towards its built-in incident. One wording alone raises more false alarms."""
        built_in = np.stack([encoder.embed(sentences_of(each)).mean(axis=0) for each in self._nearest])
        matcher.means += LENT_WEIGHT * (self.shares * self._is_a_phrase)[:, None] * (built_in - matcher.means)

    def borrow(self, value_of: Callable[[Incident], float]) -> np.ndarray:
        """Return, for each incident that is looked for, its share of the nearest built-in one's value."""
        return self.shares * np.array(list(map(value_of, self._nearest)), np.float32)
