"""Control of the false discovery rate over many tests."""

import numpy as np

from ogive.models.compiled import Array


def q_values(p_values: Array, tests: int | None = None) -> Array:
    """Benjamini and Hochberg's adjustment. NaN is no test; `tests` also counts those too dull to be given.

    >>> q_values(np.array([0.01, np.nan, 0.04, 0.03])).round(3).tolist()
    [0.03, nan, 0.04, 0.04]
    """
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    scaled = p_values[order] * (tests or len(order)) / np.arange(1, len(order) + 1)
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum(np.minimum.accumulate(scaled[::-1])[::-1], 1)
    return adjusted
