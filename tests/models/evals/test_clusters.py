"""Clustered items and ratios, against simulated truth."""

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import expit
from scipy.stats import binom, norm, t

from ogive.models.bank import Bank
from ogive.models.evals import gate
from ogive.models.evals.ability import Curves
from ogive.models.evals.clusters import components, widening
from ogive.models.evals.ratios import Measured, ratio


def passages(random, sizes):
    """Two equal models, each with its own luck on each passage."""
    clusters = np.repeat(np.arange(len(sizes)), sizes)
    logits = random.normal(0.5, 1, len(sizes)) + random.normal(0, 1.5, (2, len(sizes)))
    return *(random.random((2, len(clusters))) < expit(logits[:, clusters])).astype(float), clusters


@pytest.mark.parametrize("sizes", [[10] * 40, [30] * 8, [100, 50, *[5] * 20]])
def test_the_rate_and_the_interval_hold_on_clusters(sizes):
    random = np.random.default_rng(1)
    worlds = [passages(random, sizes) for _ in range(600)]

    def failures(found):
        return sum(gate.judge(each, [], 0.05, 0)[0].verdict == "regression" for each in found)

    clustered = [gate.paired(*world) for world in worlds]
    assert failures(clustered) < binom.ppf(0.99, 600, 0.05) < failures(gate.paired(*w[:2]) for w in worlds)
    assert np.mean([abs(each.change) < 1.96 * each.se for each in clustered]) > 0.925


def test_runs_linked_by_a_bank_allow_for_clusters_too():
    random = np.random.default_rng(2)
    curves = Curves.of(Bank.of([""] * 400, b=-0.5))
    failures = 0
    for _ in range(200):
        old, new, clusters = passages(random, [10] * 40)
        old[200:], new[:200] = np.nan, np.nan
        failures += (
            gate.judge(gate.linked(curves, old, new, clusters), [], 0.05, 0)[0].verdict == "regression"
        )
    assert failures < binom.ppf(0.99, 200, 0.05)


def test_components_are_scipys():
    item, label = np.random.default_rng(3).integers(300, size=(2, 400))
    expected = connected_components(coo_array((np.ones(400), (item, 300 + label)), (600, 600)))[1][:300]
    found = components(300, item, label)
    assert ((found[:, None] == found) == (expected[:, None] == expected)).all()


@pytest.mark.parametrize("count", [3, 6, 40])
def test_widening_is_students(count):
    expected = t.ppf(0.975, count - 1) / norm.ppf(0.975) * np.sqrt(count / (count - 1))
    assert widening(np.ones(count)) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("percentile", [None, 50, 95])
def test_a_ratio_at_its_limit_seldom_fails_and_its_interval_holds(percentile):
    random = np.random.default_rng(4)
    item = np.arange(300)
    found = []
    for _ in range(100):
        old, new = random.lognormal(0, 1, 300) * random.lognormal(0, 0.5, (2, 300))
        found.append(ratio(Measured(item, old), Measured(item, 1.2 * new), percentile, 1.2))
    assert sum(each.p_value <= 0.05 for each in found) <= binom.ppf(0.99, 100, 0.05)
    assert sum(each.low <= 1.2 <= each.high for each in found) >= 90
    assert np.median([each.high / each.low for each in found]) < 1.8
