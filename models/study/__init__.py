"""Adaptive tests on many subjects at once, to compare response models, selectors and estimators.

`ncdm` and `bobcat` need torch, so they are imported on their own.

>>> import numpy as np
>>> model = IRT.random(300)
>>> subjects = SimulatedSubjects.draw(model, 200, np.random.default_rng(1))
>>> tests = run_tests(model, subjects, SELECTORS["fisher"], RAT(), length=20)
>>> interval(measure(model, subjects, tests, steps=[1, 20])["mse"]).value.round(1).tolist()
[0.6, 0.1]
"""

from .estimators import (
    RAT,
    AdaBoost,
    Bagging,
    EstimateSet,
    Estimator,
    maximum_likelihood,
    named_estimators,
    posterior_mean,
)
from .loss import Answers
from .measures import Interval, interval, measure
from .procedure import Tests, run_tests
from .response import IRT, ResponseModel, q_matrix_of
from .selectors import SELECTORS
from .situation import Selector, Situation
from .subjects import LoggedSubjects, SimulatedSubjects, Subjects, split_subjects

__all__ = [
    "IRT",
    "RAT",
    "SELECTORS",
    "AdaBoost",
    "Answers",
    "Bagging",
    "EstimateSet",
    "Estimator",
    "Interval",
    "LoggedSubjects",
    "ResponseModel",
    "Selector",
    "SimulatedSubjects",
    "Situation",
    "Subjects",
    "Tests",
    "interval",
    "maximum_likelihood",
    "measure",
    "named_estimators",
    "posterior_mean",
    "q_matrix_of",
    "run_tests",
    "split_subjects",
]
