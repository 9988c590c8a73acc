"""Workers pool what they learn of a contender, whose level also moves with time."""

import numpy as np
import pytest

from ogive.models.coupled.terms import CONTENDER_PRIOR, ContenderTerms
from ogive.state.scale.parameter_table import ParameterTable


def contender(mean, variance):
    table = ParameterTable(ContenderTerms, CONTENDER_PRIOR)
    table.extend(["model"])
    table.numbers[0] = mean, variance, 10
    return table


def merged(start, end, into, responses=5):
    worker, owner, rows = contender(*start), contender(*into), np.array([0])
    before = worker.numbers[rows]
    worker.numbers[0] = *end, 10 + responses
    owner.absorb(worker.evidence_since(rows, before))
    return owner.numbers[0].tolist()


@pytest.mark.parametrize("end", [(0.9, 0.002), (0.9, 0.008)])
def test_one_workers_move_is_repeated_exactly(end):
    assert merged((1.1, 0.003), end, into=(1.1, 0.003)) == pytest.approx([*end, 15])


def test_a_level_that_time_blurred_stays_sane_after_a_solve_has_found_a_change():
    assert merged((1.1, 0.003), (0.9, 0.008), into=(0.5, 0.01)) == pytest.approx([0.3, 0.015, 15], abs=0.01)


def test_with_no_blurring_workers_pool_as_one_posterior():
    assert merged((0, 1), (2, 0.05), into=(1, 0.1)) == pytest.approx([50 / 29, 1 / 29, 15])


def test_busy_workers_that_all_correct_one_error_do_not_overshoot():
    level = 1.0
    for _ in range(8):
        level, _, _ = merged((1, 0.02), (0.1, 0.02), into=(level, 0.02), responses=500)
    assert abs(level) < 0.1
