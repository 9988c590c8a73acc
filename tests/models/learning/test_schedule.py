from itertools import combinations

import numpy as np
import pytest

from ogive.models.learning.schedule import TrajectoryPrior, recommend

WALK = TrajectoryPrior.walk(60, variance=1, process_variance=0.01, rate_variance=1e-4)


def errors_by_conditioning(prior, times, items, information, session_variance):
    covariance = prior.covariance
    for time, count in zip(times, items, strict=True):
        at = list(prior.times).index(time)
        noise = session_variance + 1 / (count * information)
        covariance = covariance - np.outer(covariance[at], covariance[at]) / (covariance[at, at] + noise)
    change = covariance[0, 0] + covariance[-1, -1] - 2 * covariance[0, -1]
    return {
        "trajectory": np.sqrt(np.diag(covariance).mean()),
        "final": np.sqrt(covariance[-1, -1]),
        "rate": np.sqrt(change) / prior.times[-1],
    }


@pytest.mark.parametrize("goal", ["trajectory", "final", "rate"])
def test_the_error_is_that_of_conditioning_on_each_sitting_in_turn(goal):
    advice = recommend(WALK, 90, 0.2, goal=goal, session_variance=0.05, sittings=6)
    for plan in advice.best, *advice.alternatives.values():
        assert sum(plan.items) == 90
        assert plan.error == pytest.approx(
            errors_by_conditioning(WALK, plan.times, plan.items, 0.2, 0.05)[goal]
        )
        assert advice.best.error - 1e-9 <= plan.error <= advice.unmeasured


@pytest.mark.parametrize("goal", ["trajectory", "final", "rate"])
def test_the_search_finds_what_trying_every_schedule_finds(goal):
    prior = TrajectoryPrior.walk(6, variance=0.3, process_variance=0.2, points=7)
    least = min(
        errors_by_conditioning(prior, times, np.diff([0, *cuts, 9]), 0.5, 0.1)[goal]
        for count in (1, 2, 3)
        for times in combinations(prior.times, count)
        for cuts in combinations(range(1, 9), count - 1)
    )
    found = recommend(prior, 9, 0.5, goal=goal, session_variance=0.1, sittings=3).best
    assert found.error == pytest.approx(least, rel=0.005)


def test_a_steady_ability_needs_one_sitting():
    best = recommend(TrajectoryPrior.walk(10, variance=1, process_variance=0), 15, 0.2).best
    assert best.items == [15]
    assert best.error == pytest.approx(0.5)


def test_the_final_ability_is_measured_at_the_end_unless_days_differ():
    assert recommend(WALK, 90, 0.2, goal="final").best.times == [60]
    assert len(recommend(WALK, 90, 0.2, goal="final", session_variance=0.3).best.times) > 1


def test_six_sittings_follow_a_walk_better_than_three():
    simple = recommend(WALK, 90, 0.2).alternatives
    assert simple["6 even sittings"].error < simple["3 even sittings"].error


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"budget": 0}, "budget"),
        ({"information": float("nan")}, "information"),
        ({"sittings": 13}, "sittings"),
        ({"goal": "speed"}, "goal"),
        ({"prior": TrajectoryPrior(np.arange(2.0), np.array([[1.0, 2], [2, 1]]))}, "semi-definite"),
    ],
    ids=["budget", "information", "sittings", "goal", "covariance"],
)
def test_bad_input_names_its_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        recommend(**{"prior": WALK, "budget": 10, "information": 0.2} | change)
