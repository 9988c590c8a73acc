"""Both forms of the item curve against SciPy's logistic function."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.special import expit

from ogive.models import item_curve, likelihood

LOGITS = np.linspace(-40, 40, 161)


@pytest.mark.parametrize(("guess", "slip"), [(0.0, 0.0), (0.25, 0.0), (0.2, 0.08)])
def test_both_forms_are_the_four_parameter_curve(guess, slip):
    right = pytest.approx(guess * expit(-LOGITS) + (1 - slip) * expit(LOGITS), rel=1e-12, abs=0)
    assert item_curve.success(LOGITS, guess, slip) == right
    assert [likelihood.success(z, guess, slip) for z in LOGITS] == right


def test_both_slopes_are_the_derivative():
    above = item_curve.success(LOGITS + 1e-5, 0.2, 0.08)
    below = item_curve.success(LOGITS - 1e-5, 0.2, 0.08)
    derivative = pytest.approx((above - below) / 2e-5, abs=1e-9)
    assert item_curve.success_slope(expit(LOGITS), 0.2, 0.08) == derivative
    assert [likelihood.success_slope(known, 0.2, 0.08) for known in expit(LOGITS)] == derivative


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extreme_logits_give_no_warning_and_keep_their_type(dtype):
    logits = np.array([-np.inf, -1e4, np.nan, 1e4, np.inf], dtype)
    found = item_curve.logistic(logits)
    np.testing.assert_array_equal(found, np.array([0, 0, np.nan, 1, 1], dtype), strict=True)
    assert logits[1] == -1e4
    assert item_curve.logistic(logits, out=logits) is logits


def test_the_array_form_loads_neither_numba_nor_scipy():
    program = "import sys, ogive.models.item_curve; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert {"numba", "scipy"}.isdisjoint(loaded.stdout.split())
