"""Workers pool what they learn of a contender, whose level also moves with time."""

import numpy as np
import pytest

from ogive.models.coupled.terms import CONTENDER_PRIOR, ContenderTerms
from ogive.state.roster import Roster


def contender(mean, variance):
    roster = Roster(ContenderTerms, CONTENDER_PRIOR)
    roster.extend(["model"])
    roster.numbers[0] = mean, variance, 10
    return roster


def merged(start, end, into):
    worker, owner, rows = contender(*start), contender(*into), np.array([0])
    before = worker.numbers[rows]
    worker.numbers[0] = *end, 15
    owner.absorb(worker.evidence_since(rows, before))
    return owner.numbers[0].tolist()


@pytest.mark.parametrize("end", [(0.9, 0.002), (0.9, 0.008)])
def test_one_workers_move_is_repeated_exactly(end):
    assert merged((1.1, 0.003), end, into=(1.1, 0.003)) == pytest.approx([*end, 15])


def test_a_level_that_time_blurred_stays_sane_after_a_solve_has_found_a_change():
    assert merged((1.1, 0.003), (0.9, 0.008), into=(0.5, 0.01)) == pytest.approx([0.3, 0.015, 15])


def test_two_workers_that_learn_the_same_do_not_move_it_twice():
    mean, variance, _ = merged((0, 1), (2, 0.05), into=(2, 0.05))
    assert (mean, variance) == pytest.approx((2.1, 1 / 39))
