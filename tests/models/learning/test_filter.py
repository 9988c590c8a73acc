"""The filter of models/learning against slow, obvious forms."""

import numpy as np
import pytest
from scipy.special import expit

from ogive.models.bank import Bank
from ogive.models.learning.filter import LEVEL, KnownPart, LearningDynamics, PracticeRows, run_filter
from ogive.models.learning.log import PROBE, PracticeLog

SESSIONS, LENGTH, ITEMS, SKILLS = 3, 8, 10, 3
ROWS = SESSIONS * LENGTH
NOISE = LearningDynamics(start=1.0, rate=0.01, process_variance=0.03, session_variance=0.2, jitter=0.005)
OFFSETS = NOISE._replace(skill=0.3, skill_jitter=0.01, item=0.2)
RULES = {
    "gradient": NOISE._replace(step=0.3),
    "bayesian": NOISE._replace(step=0.8, slowing=1.0),
    "momentum": NOISE._replace(step=0.15, momentum=0.6),
}


def random_log(subjects, random):
    """Everyone meets the same items, with the same breaks and probes."""
    item, opens = random.integers(ITEMS, size=ROWS), np.arange(ROWS) % LENGTH == 0
    gap = opens * (np.arange(ROWS) > 0) * random.uniform(1, 5, ROWS)
    kind = np.where(random.random(ROWS) < 0.3, PROBE, 0)
    item, kind, opens, gap = (np.tile(each, subjects) for each in (item, kind, opens, gap))
    a, b = random.uniform(0.7, 1.3, ITEMS), random.normal(size=ITEMS)
    return PracticeLog(
        subject=np.arange(subjects).repeat(ROWS),
        item=item,
        score=1.0 * (random.random(len(item)) < 0.6),
        kind=kind,
        opens=opens,
        gap=gap,
        tag_row=np.arange(len(item)),
        tag_skill=item % SKILLS,
        bank=Bank.of(list(map(str, range(ITEMS))), a=a, b=b),
    )


def easiness(log):
    return KnownPart(-log.bank.b[log.item], np.zeros(len(log)))


def dense_logits(log, rows, dynamics, *, forgets_correlations):
    """One subject's filter with a full covariance over level, rate, session effect and every offset."""
    own = [dynamics.skill] * SKILLS + [dynamics.item] * ITEMS
    mean, covariance = np.zeros(3 + len(own)), np.diag([dynamics.start, dynamics.rate, 0, *own])
    kept = np.eye(len(mean))
    kept[:3, :3] = 1
    for row in rows:
        if log.opens[row]:
            move = np.eye(len(mean))
            move[0, 1], move[2, 2] = log.gap[row], 0
            mean, covariance = move @ mean, move @ covariance @ move.T
            covariance[[0, 2], [0, 2]] += dynamics.process_variance * log.gap[row], dynamics.session_variance
        item, skill, loading = log.item[row], 3 + log.tag_skill[row], np.zeros(len(mean))
        loading[[0, 2, skill, 3 + SKILLS + item]] = 1
        a, reach = log.bank.a[item], covariance @ loading
        slope = a / np.sqrt(1 + np.pi / 8 * a**2 * (loading @ reach))
        yield (logit := slope * (loading @ mean - log.bank.b[item]))
        chance = expit(logit)
        mean = mean + reach * slope * (log.score[row] - chance)
        covariance = covariance - np.outer(reach, reach) * slope**2 * chance * (1 - chance)
        covariance[[0, skill], [0, skill]] += dynamics.jitter, dynamics.skill_jitter
        covariance *= kept if forgets_correlations else 1


@pytest.mark.parametrize(
    ("dynamics", "forgets"), [(NOISE, False), (OFFSETS, True)], ids=["level, rate and session", "offsets"]
)
def test_without_steps_it_is_a_dense_kalman_filter(dynamics, forgets):
    log = random_log(3, np.random.default_rng(0))
    slow = [
        list(dense_logits(log, rows, dynamics, forgets_correlations=forgets))
        for rows in np.arange(len(log)).reshape(3, ROWS)
    ]
    assert run_filter(PracticeRows.of(log), dynamics, easiness(log)).logit == pytest.approx(
        np.ravel(slow), abs=1e-8
    )


def particle_levels(log, dynamics, random, particles=60_000):
    """The last level's posterior mean and sd, by weighting paths that are drawn from the model itself."""
    level, rate = random.normal(0, np.sqrt([[dynamics.start], [dynamics.rate]]), (2, particles))
    weight, learned = np.ones(particles), 0.0
    for row in range(len(log)):
        if log.opens[row]:
            level += rate * log.gap[row] + random.normal(
                0, (dynamics.process_variance * log.gap[row]) ** 0.5, particles
            )
            session, velocity = random.normal(0, dynamics.session_variance**0.5, particles), 0.0
        a, b = log.bank.a[log.item[row]], log.bank.b[log.item[row]]
        chance = expit(a * (level + session - b))
        weight *= chance if log.score[row] else 1 - chance
        if log.teaches[row]:
            learned += a**2 * chance * (1 - chance)
            step = dynamics.step / (1 + dynamics.slowing * dynamics.step * learned)
            velocity = dynamics.momentum * velocity + step * a * (log.score[row] - chance)
            level += velocity
        level += random.normal(0, dynamics.jitter**0.5, particles)
    mean = np.average(level, weights=weight)
    return mean, np.average((level - mean) ** 2, weights=weight) ** 0.5


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_ends_where_sampled_paths_do(rule):
    random = np.random.default_rng(1)
    for _ in range(4):
        log = random_log(1, random)
        mean, variance = run_filter(PracticeRows.of(log), RULES[rule], easiness(log)).terms[0, LEVEL]
        sampled_mean, sampled_sd = particle_levels(log, RULES[rule], random)
        assert mean == pytest.approx(sampled_mean, abs=0.1)
        assert variance**0.5 == pytest.approx(sampled_sd, rel=0.1)


def test_slopes_follow_the_derivatives_of_the_logits():
    """They leave out how a column changes the filter's gains, so they are close and not equal."""
    random = np.random.default_rng(2)
    log = random_log(20, random)
    rows, known, dynamics = PracticeRows.of(log), easiness(log), OFFSETS._replace(step=0.15, momentum=0.6)
    columns = np.column_stack([np.ones(len(log)), log.position, random.normal(size=len(log))])
    found = run_filter(rows, dynamics, known, columns.astype(np.float32))
    for column, slopes in zip(columns.T, found.slopes.T, strict=True):
        nudged = run_filter(rows, dynamics, known._replace(mean=known.mean + 1e-6 * column))
        differences = (nudged.logit - found.logit) / 1e-6
        assert np.linalg.norm(slopes - differences) < 0.2 * np.linalg.norm(differences)
