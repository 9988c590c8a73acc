"""Trajectories against sampling on the real likelihood, against the filter, and by both smoothers."""

import numpy as np
import pytest
from scipy.special import log_expit, logsumexp

from ogive.models.dynamics import gp, kalman
from ogive.models.dynamics.prior import DAY, DEFAULT_DYNAMICS, Dynamics
from ogive.models.dynamics.sites import MAX_SITES, Site, look_back
from ogive.streams import Engine, Response
from tests.sittings import bank_of, chances

START = 1.7e9


def sittings(abilities, each, seed, days_apart=30):
    """One sitting of `each` new items at every ability."""
    bank = bank_of(len(abilities) * each, seed)
    rows = np.arange(len(bank))
    right = np.random.default_rng([seed, 1]).random(len(bank)) < chances(bank, rows, abilities[rows // each])
    times = START + rows // each * days_apart * DAY
    answers = zip(right.tolist(), bank.items, times.tolist(), strict=True)
    return bank, [Response("s", int(score), item, time=time) for score, item, time in answers]


def curve(bank, responses):
    engine = Engine(bank, false_alarm_rate=1e-12)  # a detected change would add a break to the prior
    decision = engine.respond_many(responses)[-1]
    points = engine.trajectory("s").points
    return decision, *np.array([(point.time, point.mean, point.sd) for point in points]).T


def elliptical_slice_samples(covariances, log_likelihood, random, chains=200, sweeps=250):
    """Murray, Adams and MacKay (2010), in many chains at once, with a Gibbs draw among the paces' priors."""
    roots, precisions = np.linalg.cholesky(covariances), np.linalg.inv(covariances)
    log_prior = np.log(kalman.EXTRA_VARIANCE.probabilities) - np.linalg.slogdet(covariances)[1] / 2
    state, samples = random.normal(size=(chains, roots.shape[1])) @ roots[1].T, []
    for _ in range(sweeps):
        logs = log_prior - np.einsum("ci,pij,cj->cp", state, precisions, state) / 2
        pace = np.argmax(logs - logsumexp(logs, axis=1)[:, None] + random.gumbel(size=logs.shape), axis=1)
        other = np.einsum("cij,cj->ci", roots[pace], random.normal(size=state.shape))
        floor = log_likelihood(state) - random.exponential(size=chains)
        angle, left = random.uniform(0, 2 * np.pi, chains), np.arange(chains)
        low, high = angle - 2 * np.pi, angle.copy()
        while len(left):
            tried = state[left] * np.cos(angle[left, None]) + other[left] * np.sin(angle[left, None])
            taken = log_likelihood(tried) > floor[left]
            state[left[taken]], left = tried[taken], left[~taken]
            low, high = np.where(angle < 0, angle, low), np.where(angle < 0, high, angle)
            angle = random.uniform(low, high)
        samples.append(state.copy())
    return np.concatenate(samples[sweeps // 2 :])


@pytest.mark.parametrize("abilities", [[0.5] * 6, [-1, -0.6, 0, 0.4, 0.9, 1.2]], ids=["steady", "growing"])
def test_the_posterior_is_that_of_elliptical_slice_sampling(abilities):
    each, sitting = 15, np.arange(6)
    bank, responses = sittings(np.array(abilities), each, seed=1)
    _, _, mean, sd = curve(bank, responses)

    middle, signs = (sitting + 0.5) * each, np.array([2 * response.score - 1 for response in responses])
    clock = 1 + 0.002 * 30 * sitting + 0.01 * np.log1p(middle / 20)
    clocks = [clock + pace * middle / len(bank) for pace in kalman.EXTRA_VARIANCE.variances]
    samples = elliptical_slice_samples(
        np.array([np.minimum.outer(own, own) for own in clocks]),
        lambda levels: log_expit(signs * bank.a * (np.repeat(levels, each, axis=1) - bank.b)).sum(axis=1),
        np.random.default_rng(0),
    )
    assert np.abs((mean - samples.mean(axis=0)) / samples.std(axis=0)).max() < 0.4
    assert sd == pytest.approx(samples.std(axis=0), rel=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_a_steady_trajectory_ends_where_the_filter_stands(seed):
    decision, _, mean, sd = curve(*sittings(np.full(10, 0.7), 20, seed, days_apart=7))
    assert mean[-1] == pytest.approx(decision.theta, abs=decision.se / 2)
    assert sd[-1] == pytest.approx(decision.se, rel=0.2)


def test_events_out_of_order_give_the_trajectory_of_the_sorted_ones():
    bank, responses = sittings(np.linspace(-1, 1, 8), 25, seed=2)
    shuffled = [responses[row] for row in np.random.default_rng(0).permutation(len(responses))]
    (_, times, mean, sd), (_, other_times, other_mean, _) = curve(bank, responses), curve(bank, shuffled)
    assert other_times.tolist() == times.tolist()
    assert (np.abs(other_mean - mean) < sd).all()


def test_a_long_history_keeps_its_shape_in_a_bounded_list():
    abilities = np.sin(np.linspace(0, 2 * np.pi, 300))
    _, times, mean, sd = curve(*sittings(abilities, 10, seed=3, days_apart=1))
    assert len(times) <= MAX_SITES
    assert np.mean(np.abs(mean - abilities[((times - START) / DAY).astype(int)]) < 2 * sd) > 0.8


def test_a_forecast_starts_where_the_trajectory_ends_and_widens():
    bank, responses = sittings(np.zeros(3), 20, seed=4)
    engine, end = Engine(bank), responses[-1].time
    engine.respond_many(responses)
    found = engine.trajectory("s", forecast=[end, end + 10 * DAY, end + 100 * DAY])
    assert found.forecast[0].mean == pytest.approx(found.points[-1].mean, abs=0.1)
    assert found.forecast[0].sd == pytest.approx(found.points[-1].sd, rel=0.3)
    assert found.forecast[0].sd < found.forecast[1].sd < found.forecast[2].sd
    with pytest.raises(ValueError, match="not after the last time"):
        engine.trajectory("s", forecast=[START])


def test_the_recursion_equals_the_gaussian_process():
    random, shape = np.random.default_rng(0), (30, 12)
    clock = 1 + np.cumsum(random.exponential(0.05, shape) * (random.random(shape) < 0.7), axis=1)
    share, precision = np.sort(random.random(shape), axis=1), 10 ** random.uniform(-3, 3, shape)
    shift = precision * random.normal(0, 0.3, shape).cumsum(axis=1)
    sites = clock, share, precision, shift
    for recursive, dense in zip(kalman.smooth(*sites), gp.smooth(*sites), strict=True):
        assert recursive == pytest.approx(dense, abs=1e-6)


def test_looking_back_is_the_smoother_at_that_time_also_under_a_drift():
    random, dynamics = np.random.default_rng(0), np.array([DEFAULT_DYNAMICS], Dynamics.dtype)
    dynamics["drift_per_day"], dynamics["drift_seconds"] = 0.02, 1000 * DAY
    sites = Site.zeros(6)
    sites["position"], sites["responses"] = DAY * random.uniform(5, 30, 6).cumsum(), 10
    sites["precision"], sites["shift"] = 2.0, random.normal(size=6)
    days = (sites["position"] - sites["position"][0]) / DAY
    clock = 1 + 0.002 * days + 0.01 * np.log1p((10 * np.arange(6) + 5) / 20)
    covariance = np.linalg.inv(np.linalg.inv(np.minimum.outer(clock, clock)) + 2 * np.eye(6))
    mean = 0.02 * days + covariance @ (sites["shift"] - 2 * 0.02 * days)
    for place in range(5):
        found = look_back(sites.view(np.recarray), sites["position"][place], dynamics.view(np.recarray)[0])
        assert found.level == pytest.approx((mean[place], covariance[place, place]), abs=0.015)
