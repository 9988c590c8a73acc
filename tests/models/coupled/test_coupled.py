"""The joint solver, against dense forms and cells of known truth."""

import numpy as np
import pytest

from ogive.models.coupled.cells import MAX_BINS, Cell, compact
from ogive.models.coupled.design import Cast, design_of
from ogive.models.coupled.frame import JointSystem
from ogive.models.coupled.joint import JointFit
from ogive.models.coupled.lessons import revise_lessons
from ogive.models.coupled.solution import solve
from ogive.models.coupled.terms import TUTOR_PRIOR, TutorTerms
from ogive.models.coupled.verdicts import JUDGE, SUBJECT, JointPoint

SUBJECTS, JUDGES = np.arange(10, 16), np.arange(20, 23)
ABILITIES, SEVERITIES = np.linspace(-1, 1.5, 6), np.array([-0.4, 0.1, 0.3])
FOUNDED = Cast(founders=JUDGES.tolist())


def readings(seed, count=6000, noise=1.0, slopes=(1, 1, 1), pivot=0.0, interactions=0.0, fall=0.0):
    """Each claims a variance of 1. The first subject falls halfway."""
    random, cells = np.random.default_rng(seed), Cell.zeros(count)
    subject, judge, position = (
        random.integers(6, size=count),
        random.integers(3, size=count),
        np.arange(count),
    )
    cells["subject"], cells["judge"] = SUBJECTS[subject], JUDGES[judge]
    cells["start"] = cells["link_start"] = cells["positions"] = position
    cells["weight"] = cells["responses"] = 1
    ability = ABILITIES[subject] - fall * (subject == 0) * (position >= count / 2)
    means = pivot + np.array(slopes)[judge] * (ability - pivot) - SEVERITIES[judge]
    cells["moment"] = random.normal(means + random.normal(0, interactions, (6, 3))[subject, judge], noise)
    return cells


def binned(cells):
    return compact(cells, len(cells), 2)[0]


def frame_of(cells, cast=FOUNDED):
    return JointSystem(design_of(binned(cells), cast), cast)


def test_cells_do_not_depend_on_how_readings_were_batched():
    cells, running = readings(0), Cell.zeros(0)
    for part in np.array_split(cells, 7):
        running, finest = compact(np.concatenate([running, part]), part["start"].max(), 4)
    at_once, same_finest = compact(cells[::-1], cells["start"].max(), 4)
    assert finest == same_finest
    assert len(np.unique(running["start"])) <= MAX_BINS
    for name in Cell.dtype.names:
        assert running[name] == pytest.approx(at_once[name])


def test_the_posterior_and_the_evidence_equal_a_dense_regression():
    cells = binned(readings(1, noise=0.5, fall=0.5))
    cells = cells[cells["judge"] == JUDGES[0]]
    frame = JointSystem(design_of(cells, FOUNDED), FOUNDED)
    shape = 1.0 * (frame.design.starts >= 3000)
    step = (cells["subject"] == SUBJECTS[0]) & (cells["start"] >= 3000)
    rows = np.c_[cells["subject"][:, None] == SUBJECTS, -np.ones(len(cells))]
    values, weights = cells["moment"] / cells["weight"], cells["weight"]
    covariance = rows @ np.linalg.inv(frame.level_precision) @ rows.T + np.diag(1 / weights)

    fit = JointFit(frame, [])
    means = np.linalg.solve(frame.level_precision, rows.T @ np.linalg.solve(covariance, values))
    assert fit.means == pytest.approx(means, abs=1e-6)
    (score,), (information,) = np.multiply(fit.evidence(np.array([0]), shape[:, None]), fit.dispersions[0])
    assert score == pytest.approx(step @ np.linalg.solve(covariance, values))
    assert information == pytest.approx(step @ np.linalg.solve(covariance, 1.0 * step))


def test_slopes_apply_to_all_readings_so_far():
    slopes = (0.5, 1.0, 1.5)
    cast = Cast(
        founders=JUDGES.tolist(), slopes={int(j): (s, 0.7) for j, s in zip(JUDGES, slopes, strict=True)}
    )
    parties = solve(binned(readings(2, noise=0.05, slopes=slopes, pivot=0.7)), cast, 0.05)
    for role, truth in ((SUBJECT, ABILITIES), (JUDGE, SEVERITIES)):
        assert [p.trajectory["mean"][-1] for p in parties if p.role == role] == pytest.approx(truth, abs=0.02)


@pytest.mark.parametrize(("interactions", "low", "high"), [(0.0, 0, 0.01), (0.5, 0.1, 0.6)])
def test_the_spread_of_interactions_is_learned(interactions, low, high):
    assert low < frame_of(readings(3, interactions=interactions)).interaction_variance < high


def test_readings_noisier_than_they_claim_widen_the_intervals_and_raise_nothing():
    cells = readings(4, noise=3)
    assert JointFit(frame_of(cells), []).dispersions[:9] == pytest.approx(9, rel=0.25)
    assert not any(e.is_sure for party in solve(binned(cells), FOUNDED, 0.05) for e in party.episodes)


def test_one_erratic_subject_is_discounted_and_the_others_are_not():
    cells = readings(6)
    is_erratic = cells["subject"] == SUBJECTS[0]
    cells["moment"][is_erratic] += np.random.default_rng(6).normal(0, 2, is_erratic.sum())
    erratic, *others = JointFit(frame_of(cells), []).dispersions[:6]
    assert erratic > 1.7 * max(others)


def test_a_fall_is_found_with_its_size_and_onset():
    parties = solve(binned(readings(5, fall=0.6)), FOUNDED, 0.05)
    ((key, episode),) = [(party.key, e) for party in parties for e in party.episodes if e.is_sure]
    assert key == SUBJECTS[0]
    assert episode.size == pytest.approx(-0.6, abs=2.5 * episode.sd)
    assert episode.since == pytest.approx(3000, abs=600)


def test_help_that_rose_unseen_comes_off_the_pace_and_the_levels():
    tutor = np.array([TUTOR_PRIOR], TutorTerms.dtype)[0]
    tutor["pace"], tutor["usual_leverage"] = (1.0, 0.0), (0.5, 0.0)  # 200 lessons each
    before = JointPoint.zeros(50)
    before["position"], before["responses"] = np.arange(50), 10
    after = before.copy()
    after["mean"] = np.linspace(0, 1, 50)
    revise_lessons(tutor, before, after, staying=1)
    assert tutor["correction"]["mean"] == pytest.approx(-0.9 * 0.5)
    assert tutor["pace"]["mean"] == pytest.approx(1 - 0.9 / 2, abs=0.01)
