"""Anderson's acceleration of a fixed-point iteration."""

from collections import deque

import numpy as np

from ogive.models.compiled import Array


class Anderson:
    """Proposes the mix of recent updates whose residuals cancel best.

    >>> mixer, x = Anderson(), np.zeros(1)
    >>> for _ in range(2):
    ...     x = mixer.propose(x, 0.99 * x + 1, np.ones(1))
    >>> x.round(3)
    array([100.])
    """

    def __init__(self, memory: int = 8) -> None:
        self._updates: deque[Array] = deque(maxlen=memory + 1)
        self._residuals: deque[Array] = deque(maxlen=memory + 1)

    def propose(self, point: Array, update: Array, weight: Array) -> Array:
        self._updates.append(update)
        self._residuals.append(update - point)
        changes = np.diff(self._residuals, axis=0) * weight
        gram = changes @ changes.T
        gram += np.diag(1e-8 * gram.diagonal() + 1e-300)
        mix = np.linalg.solve(gram, changes @ (self._residuals[-1] * weight))
        return np.asarray(update - mix @ np.diff(self._updates, axis=0))

    def forget(self) -> None:
        self._updates.clear()
        self._residuals.clear()
