"""The item response curve on NumPy arrays:

    P(right) = guess + (1 - guess - slip) σ(z),   σ(z) = 1 / (1 + exp(-z))

z is the logit, such as a (θ - b). Arguments broadcast against each other. `likelihood` has the same curve
for the single values that kernels work on. This module loads neither Numba nor SciPy, so that commands
which compile nothing start at once.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Rate = NDArray[Any] | float


def logistic(z: ArrayLike, out: NDArray[Any] | None = None) -> NDArray[Any]:
    """σ(z). With `out=z` it needs no further memory.

    >>> logistic([-1000, 0, 1000]).tolist()
    [0.0, 0.5, 1.0]
    """
    values = np.asarray(np.multiply(z, -1.0, out=out))
    with np.errstate(over="ignore"):  # infinite odds against give exactly 0
        np.exp(values, out=values)
    values += 1
    np.reciprocal(values, out=values)
    return values


def success(z: ArrayLike, guess: Rate, slip: Rate) -> NDArray[Any]:
    """P(right) at the logit z.

    >>> success([-40, 0, 40], guess=0.25, slip=0.05).round(2).tolist()
    [0.25, 0.6, 0.95]
    """
    return success_given(logistic(z), guess, slip)


def success_given(known: NDArray[Any], guess: Rate, slip: Rate) -> NDArray[Any]:
    """P(right), where `known` is σ(z): the chance of knowing the answer."""
    return np.asarray(guess + (1 - guess - slip) * known)


def success_slope(known: NDArray[Any], guess: Rate, slip: Rate) -> NDArray[Any]:
    """The derivative of P(right) in z, where `known` is σ(z)."""
    return np.asarray((1 - guess - slip) * known * (1 - known))
