"""What a camera usually shows: running means over its earlier footage, which later footage never changes."""

from dataclasses import dataclass

import numpy as np

from dualvad_ray.store.outputs import Output, as_json


@dataclass(frozen=True)
class RunningMean:
    """A mean that starts at a typical camera's value, and in which old footage fades."""

    typical: float
    typical_seconds: float  # The typical value weighs as much as this much footage.
    fading_seconds: float  # Footage this far back weighs 1/e.

    def before_each(
        self, values: np.ndarray, sums: list[float], seconds: float
    ) -> tuple[np.ndarray, list[float]]:
        """Return the mean before each row of `values`, which are `seconds` apart, and the sums after all.

        `sums` has earlier footage's weight and then its weighted sum for each column, or is empty.
        """
        from scipy.signal import lfilter  # It is slow to import, and only a scan needs it.

        kept = np.exp(-seconds / self.fading_seconds)
        weighted = seconds * np.column_stack([np.ones(len(values)), values - self.typical])
        start = np.array([sums]) if sums else np.zeros((1, weighted.shape[1]))
        before, after = lfilter([0, 1], [1, -kept], weighted, axis=0, zi=start)
        return self.typical + before[:, 1:] / (before[:, :1] + self.typical_seconds), after[0].tolist()


# The sums of a camera's running means at one moment, by name. A camera with no past has none.
Baseline = dict[str, list[float]]
BASELINE: Output[Baseline] = Output("baseline.json", as_json(dict))
