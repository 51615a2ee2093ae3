"""Let a phrase share in what has been fitted for the built-in incident that says much the same."""

from collections.abc import Callable

import numpy as np

from dualvad_ray.config.loading import BUILT_IN_LIST, read_config
from dualvad_ray.config.schema import Incident
from dualvad_ray.scan.matching import Matcher, SentenceEncoder, sentences_of

# Between these two similarities, a phrase gets from none to all of that. To "traffic accident", "a car" has
# 0.3, and "a car overturns" 0.76.
UNLIKE, ALIKE = 0.45, 0.6


class Resemblance:
    """Knows the nearest built-in incident of each one that is looked for."""

    def __init__(self, encoder: SentenceEncoder, matcher: Matcher) -> None:
        built_in = list(map(Incident.model_validate, read_config(str(BUILT_IN_LIST))["screen.incidents"]))
        similarities = matcher.similarities([encoder.embed(sentences_of(each)) for each in built_in])
        self._nearest = [built_in[at] for at in similarities.argmax(axis=1)]
        self._shares = np.interp(similarities.max(axis=1), (UNLIKE, ALIKE), (0, 1))

    def borrow(self, value_of: Callable[[Incident], float]) -> np.ndarray:
        """Return, for each incident that is looked for, its share of the nearest built-in one's value."""
        return (self._shares * list(map(value_of, self._nearest))).astype(np.float32)
