import numpy as np
import pytest
from scipy.stats import false_discovery_control

from ogive.models.dynamics import item_review
from ogive.models.dynamics.detector import SHIFTS, SIZES
from ogive.models.dynamics.item_change import CommonEffects, ItemDetector


def test_items_stand_out_as_benjamini_and_hochberg_find_on_the_inverse_odds():
    detectors = ItemDetector.zeros(200)
    detectors["readings"] = 1
    odds = np.exp(np.random.default_rng(0).uniform(0, 8, 200))
    expected = false_discovery_control(1 / odds) <= 0.05
    assert 0 < expected.sum() < 200
    assert item_review.stand_out(detectors, odds, 0.05).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("change", "cause", "size"),
    [
        (2, item_review.SHIFTED, -SIZES[2]),
        (len(SIZES) + 3, item_review.SHIFTED, SIZES[3]),
        (SHIFTS, item_review.RANDOM, 0),
        (SHIFTS + 1, item_review.REVERSED, 0),
    ],
)
def test_the_only_change_with_any_odds_is_named(change, cause, size):
    (detector,) = ItemDetector.zeros(1)
    detector["changes"][change] = 1e4
    detector["ages"][change] = 40
    found_cause, found = item_review.likeliest_change(detector, CommonEffects.zeros(1)[0])
    assert (found_cause, found.size, found.age) == pytest.approx((cause, size, 40))
