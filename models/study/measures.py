"""How good the tests were, with 95% intervals from resampling subjects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ogive.models.compiled import Array
from ogive.models.scoring import area_under_roc

from .estimators import EstimateSet
from .procedure import AdministeredTests
from .response import ResponseModel
from .subjects import SimulatedSubjects, Subjects

_RESAMPLES = 400


class Interval(NamedTuple):
    value: Array
    low: Array
    high: Array


def interval(figures: Array) -> Interval:
    """Gives a figure its 95% bootstrap interval.

    Args:
        figures: An entry of `measure`, or the difference of two, which is a paired comparison.

    Returns:
        `value`, `low` and `high`, each with an entry for each step.

    >>> import numpy as np
    >>> from ogive.models.study import interval
    >>> figures = np.r_[0.5, np.linspace(0, 1, 401)][:, None]
    >>> [part.round(3).item() for part in interval(figures)]
    [0.5, 0.025, 0.975]
    """
    # A resample without a right or without a wrong answer has no AUC.
    resamples = np.where(np.isnan(figures[1:]), figures[0], figures[1:])
    low, high = np.quantile(resamples, [0.025, 0.975], axis=0)
    return Interval(figures[0], low, high)


def measure(
    model: ResponseModel, subjects: Subjects, tests: AdministeredTests, steps: Sequence[int] | None = None
) -> dict[str, Array]:
    """Says how good the tests were, in the real sample of subjects and in 400 resamples of it.

    Args:
        model: The items, to predict the held-out answers of logged subjects with.
        subjects: Those who took the tests.
        tests: What `run_tests` returned.
        steps: After how many items to measure, from 1; by default after each.

    Returns:
        Figures by name, each (1 + resamples) x steps, for `interval`. Simulated subjects give the mean
        squared error `mse`, which equals `accuracy_term` - `diversity_term`. Logged ones have no true
        ability, and give `acc` and `auc` on their held-out answers, with `diversity_term`.

    Raises:
        IndexError: A step is beyond the length of the tests.

    >>> import numpy as np
    >>> from ogive.models.study import IRT, RAT, SELECTORS, SimulatedSubjects, measure, run_tests
    >>> model = IRT.random(50)
    >>> subjects = SimulatedSubjects.draw(model, 10, np.random.default_rng(0))
    >>> tests = run_tests(model, subjects, SELECTORS["fisher"], RAT(), length=5)
    >>> measure(model, subjects, tests, steps=[1, 5])["mse"].shape
    (401, 2)
    """
    path = tests.path if steps is None else EstimateSet(*(part[np.subtract(steps, 1)] for part in tests.path))
    theta = path.mean
    counts = _resamples(len(subjects))

    def averaged(totals: Array, sizes: Array | None = None) -> Array:
        return np.asarray(counts @ totals.T / (len(subjects) if sizes is None else counts @ sizes[:, None]))

    diversity = averaged(path.spread_around(theta))
    if isinstance(subjects, SimulatedSubjects):
        return {
            "mse": averaged(((theta - subjects.theta) ** 2).sum(axis=-1)),
            "accuracy_term": averaged(path.spread_around(subjects.theta)),
            "diversity_term": diversity,
        }
    items, scores, weights = subjects.meta
    owners, places = np.nonzero(weights)
    hits = []
    areas = []
    for estimate in theta:
        chances = model.chances(estimate[owners], items[owners, places, None])[:, 0]
        hits.append(np.bincount(owners, (chances > 0.5) == scores[owners, places], len(subjects)))
        areas.append(_areas_under_roc(chances, scores[owners, places], owners, counts))
    accuracy = averaged(np.array(hits), weights.sum(axis=1))
    return {"acc": accuracy, "auc": np.transpose(areas), "diversity_term": diversity}


def _resamples(subjects: int) -> Array:
    """How often each subject is in each resample. They are the same on every call, so that figures pair."""
    random = np.random.default_rng(subjects)
    counts = np.ones((1 + _RESAMPLES, subjects))
    for row in counts[1:]:
        row[:] = np.bincount(random.integers(subjects, size=subjects), minlength=subjects)
    return counts


def _areas_under_roc(chances: Array, scores: Array, owners: Array, counts: Array) -> Array:
    """For each resample, in which an answer counts as often as its owner."""
    distinct, ranks = np.unique(chances, return_inverse=True)
    cells = scores.astype(np.intp) * len(distinct) + ranks
    totals = (np.bincount(cells, own[owners], 2 * len(distinct)).reshape(2, -1) for own in counts)
    return np.array([area_under_roc(wrong, right) for wrong, right in totals])
