"""Adaptive tests on many subjects at once, to compare response models, selectors and estimators.

`SELECTORS` has the selectors by name: "random", "fisher" (most information), "kl" (Kullback-Leibler index)
and "maat" (expected model change, then skill coverage). `run_tests` says how to write your own.

`ncdm` and `bobcat` need torch, so they are imported on their own.

>>> import numpy as np
>>> model = IRT.random(300)
>>> subjects = SimulatedSubjects.draw(model, 200, np.random.default_rng(1))
>>> tests = run_tests(model, subjects, SELECTORS["fisher"], RAT(), length=20)
>>> interval(measure(model, subjects, tests, steps=[1, 20])["mse"]).value.round(1).tolist()
[0.6, 0.1]
"""

from .estimators import RAT, maximum_likelihood, posterior_mean
from .measures import interval, measure
from .procedure import run_tests
from .response import IRT
from .selectors import SELECTORS
from .subjects import SimulatedSubjects

__all__ = [
    "IRT",
    "RAT",
    "SELECTORS",
    "SimulatedSubjects",
    "interval",
    "maximum_likelihood",
    "measure",
    "posterior_mean",
    "run_tests",
]
