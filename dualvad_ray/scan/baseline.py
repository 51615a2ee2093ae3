"""What a camera usually shows: running means over its earlier footage, which later footage never changes."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_banded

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
        weighted = seconds * np.column_stack([np.ones(len(values)), values - self.typical])
        added = np.vstack([sums or np.zeros(weighted.shape[1]), weighted])
        # Each total is the one before, faded, plus its own row. scipy.signal would take long to import.
        bands = np.repeat([[1], [-np.exp(-seconds / self.fading_seconds)]], len(added), axis=1)
        totals = solve_banded((1, 0), bands, added, check_finite=False)
        return self.typical + totals[:-1, 1:] / (totals[:-1, :1] + self.typical_seconds), totals[-1].tolist()


# The sums of a camera's running means at one moment, by name. A camera with no past has none.
Baseline = dict[str, list[float]]
BASELINE: Output[Baseline] = Output("baseline.json", as_json(dict))
