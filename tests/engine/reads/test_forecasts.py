"""Forecasts, learned dynamics and late events, against simulated truth."""

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.special import expit

from benchmarks.forecasts import covered, departure
from benchmarks.time_worlds import DAY, START, bank_of, course
from benchmarks.trajectories import DESIGNS, following
from ogive.models.dynamics.prior import DEFAULT_DYNAMICS, ORDER, Dynamics, move_between
from ogive.streams import Engine, Response


def measured(world, **settings):
    (engine := Engine(world.bank, selects=False, **settings)).respond_many(world.responses)
    return engine


@pytest.fixture(scope="module")
def growing():
    world = course(11, subjects=200, process_variance=0.005, growth=0.15, growth_sd=0.03)
    return world, measured(world)


@pytest.mark.parametrize(
    ("design", "has_bank"),
    [
        ({}, True),
        ({"growth": 0.1, "growth_sd": 0.08, "gap": 100 * DAY}, True),
        ({"growth": 0.1, "growth_sd": 0.05, "skills": 6}, False),
    ],
    ids=["walk", "growth", "skills and no bank"],
)
def test_intervals_cover_the_truth_at_their_rate(design, has_bank):
    world = course(10, subjects=400, **design)
    share, error, carried = covered(world, Engine(world.bank if has_bank else None, selects=False))
    assert 0.84 < share < 0.95
    assert error < (0.96 if design else 1.03) * carried


def test_the_expected_score_is_that_of_the_bank(growing):
    world, engine = growing
    now = engine.forecast("s0").now
    abilities = np.random.default_rng(0).normal(now.mean, now.sd, (4000, 1))
    assert now.score == pytest.approx(expit(world.bank.a * (abilities - world.bank.b)).mean(), abs=0.02)
    assert now.score_low < now.score < now.score_high


def test_a_goal_is_reached_about_when_the_mean_crosses_it(growing):
    _, engine = growing
    ahead = engine.forecast("s1", ahead=["5w"]).points[0]
    goal = engine.forecast("s1", goal=ahead.mean).goal
    assert goal.earliest < goal.time < goal.latest
    assert -14 * DAY < goal.time - ahead.time < 3 * DAY  # a path touches a level before its mean does
    assert engine.forecast("s1", goal_score=ahead.score).goal.ability == pytest.approx(ahead.mean, abs=0.15)
    far = engine.forecast("s1", goal=30).goal
    assert (far.chance, far.time) == (0, None)
    later = engine.forecast("s1", goal=30, ahead="9y")
    assert far.horizon < later.goal.horizon == later.points[0].time


def test_times_and_distances_are_read_as_people_write_them(growing):
    _, engine = growing
    found = engine.forecast("s2", at=["2030-01-01", 1893456000], ahead=["36h", "1.5 d", 129_600])
    assert found.points[0] == found.points[1] and found.points[2] == found.points[3] == found.points[4]
    assert engine.forecast("s2", ahead="129600").points == engine.forecast("s2", ahead=129_600).points
    for question, message in [
        ({"at": [START]}, "not after the last time"),
        ({"at": ["soon"]}, "must be ISO 8601"),
        ({"ahead": ["3 fortnights"]}, "must be a number with one of"),
        ({"goal_score": 1.5}, "a share that the items allow"),
    ]:
        with pytest.raises(ValueError, match=message):
            engine.forecast("s2", **question)


def test_a_plan_spends_the_budget_and_lowers_the_error(growing):
    plan = growing[1].plan("s3", budget=60, ahead="10w")
    assert sum(sitting.items for sitting in plan.sittings) == 60
    assert plan.error < 0.9 * plan.unmeasured_error


def test_a_training_curve_that_flattens_is_forecast_to_flatten():
    random, engine = np.random.default_rng(0), Engine(bank := bank_of(500, np.random.default_rng(0)))
    luck = random.random(500)

    def ability(step):
        return 1.5 - 3 * (step / 1000) ** -0.5

    for step in range(2000, 42_000, 4000):
        right = luck < expit(bank.a * (ability(step) - bank.b))
        engine.respond_many(
            Response("m", int(r), item, step=step) for r, item in zip(right, bank.items, strict=True)
        )
    found = engine.forecast("m", at=[100_000])
    assert found.axis == "step" and found.points[0].low < ability(100_000) < found.points[0].high
    assert found.points[0].high - found.points[0].low < 1.5


@pytest.mark.parametrize("gap", [None, 0, 2, 4 * 365 * DAY], ids=["no times", "equal", "seconds", "years"])
def test_any_clock_gives_a_trajectory_and_a_forecast(gap):
    bank, engine = bank_of(400, random := np.random.default_rng(1)), None
    right = random.random(400) < expit(bank.a * (1 - bank.b))
    responses = [
        Response("s", int(r), item, time=None if gap is None else 1e8 + gap * (n // 40))
        for n, (r, item) in enumerate(zip(right, bank.items, strict=True))
    ]
    (engine := Engine(bank)).step("default", responses, np.full(400, np.nan))
    found = engine.forecast("s")
    assert abs(engine.trajectory("s").points[-1].mean - 1) < 0.6
    assert all(point.low < 1 < point.high < 5 for point in (found.now, *found.points))


def test_the_filter_learns_the_process_variance_of_its_subjects():
    slow, fast = (
        measured(course(12, process_variance=process_variance))
        .processor("default")
        .scale.fitted["dynamics"]["process_variance_per_day"][0]
        for process_variance in (0.0, 0.14)
    )
    assert slow <= 0.002 and 0.01 < fast < 0.04  # the truth is 0 and 0.02


@pytest.mark.parametrize(
    ("subjects", "has_times", "least"),
    [(200, True, 0.7), (25, True, 0.55), (200, False, 0.45)],
    ids=["a school", "a class", "no times"],
)
def test_growth_is_not_hidden_in_form_when_items_are_learned(subjects, has_times, least):
    """Items that are learned while everyone grows take up some of it."""
    world, engine = course(14, subjects=subjects, later=0, growth=0.15), Engine(selects=False)
    responses = [each if has_times else replace(each, time=None) for each in world.responses]
    for _ in engine.steps("default", responses, np.nan):
        pass
    curves = [engine.trajectory(f"s{n}", with_torch=False).points for n in range(subjects)]
    rise = np.mean([points[-1].mean - points[0].mean for points in curves])
    assert least < rise / np.mean(world.truth[:, -1] - world.truth[:, 0]) < 1.2


def test_a_shared_drift_keeps_decisions_from_lagging(growing):
    world, engine = growing
    drift = engine.processor("default").scale.fitted["dynamics"]["drift_per_day"][0]
    assert drift == pytest.approx(0.15 / 7, rel=0.2)
    assert abs(np.mean([engine.subject(f"s{n}").theta for n in range(200)] - world.truth[:, 9])) < 0.12


@pytest.mark.parametrize(("rise", "gain"), [(1.5, 0.0), (0.0, 0.6)], ids=["growth", "memory"])
def test_growth_is_told_from_practice_on_the_same_items(rise, gain):
    bank, responses = bank_of(300, random := np.random.default_rng(3)), []
    attempts = np.zeros((8, len(bank)))
    for turn in range(1000):
        for subject, item in enumerate(random.integers(len(bank), size=8)):
            logit = bank.a[item] * (rise * (turn / 1000 - 0.5) - bank.b[item])
            right = random.logistic() < logit + gain * np.log1p(attempts[subject, item])
            responses.append(Response(f"s{subject}", int(right), bank.items[item], time=START + 3600 * turn))
            attempts[subject, item] += 1
    (engine := Engine(bank, selects=False)).respond_many(responses)
    curves = [engine.trajectory(f"s{n}", with_torch=False).points for n in range(8)]
    assert np.mean([points[-1].mean - points[0].mean for points in curves]) == pytest.approx(rise, abs=0.55)


def test_decisions_do_not_run_on_when_growth_flattens():
    found = following(DESIGNS["growth that flattens"], seed=1)
    assert found.last_error < 0.45 and found.last_covered > 0.9


def test_a_backfill_in_seconds_teaches_nothing_of_days():
    world, engine = course(15, subjects=40, later=0, growth=0.15, gap=1.0), Engine(selects=False)
    engine.respond_many(world.responses)
    before = engine.subject("s0")
    later = engine.respond(Response("s0", 0.5, time=START + 3600))
    assert later.theta == pytest.approx(before.theta, abs=0.25) and later.se < 1.1 * before.se


def test_a_drift_with_each_response_ends_where_the_histories_did():
    dynamics = np.array([DEFAULT_DYNAMICS], Dynamics.dtype).view(np.recarray)[0]
    dynamics.drift_per_response, dynamics.drift_responses = 0.01, 150
    assert move_between(dynamics, ORDER, 0, 0, 100, 100_000).mean == pytest.approx(0.5)
    assert move_between(dynamics, ORDER, 0, 0, 200, 201).mean == 0


def drill(forgetting, seed=0):
    """Each skill is practised after gaps of a minute to a month, and what lapses is `forgetting` a year."""
    random = np.random.default_rng(seed)
    bank, responses = bank_of(300, random, skills=3), []
    for subject in range(400):
        ability, gaps = random.normal(), np.exp(random.uniform(np.log(60), np.log(30 * DAY), 40))
        items = random.choice(100, 40, replace=False) * 3
        lapse = np.log1p(gaps / 60) / np.log1p(365 * DAY / 60) * (np.arange(40) > 0)
        right = random.random(40) < expit(bank.a[items] * (ability - forgetting * lapse - bank.b[items]))
        responses += map(Response, [f"s{subject}"] * 40, right * 1.0, np.array(bank.items)[items].tolist())
        for response, time in zip(responses[-40:], START + gaps.cumsum(), strict=True):
            response.time = time
    (engine := Engine(bank, selects=False)).respond_many(responses)
    return engine.processor("default").scale.own.terms["skill_forgetting"]["mean"][0]


def test_forgetting_is_learned():
    assert drill(0.0) == pytest.approx(0.0, abs=0.2)
    assert 0.7 < drill(1.5) < 1.8  # 16,000 responses leave it short of the truth


@pytest.mark.parametrize(("lasts", "sign"), [(3, 1), (150, -1)])
def test_the_time_scale_of_form_is_learned(lasts, sign):
    random, engine = np.random.default_rng(lasts), Engine(selects=False)
    b, kept = random.normal(size=150), np.exp(-1 / lasts)
    for subject in range(200):
        transient = np.zeros(150)
        for n in range(150):
            transient[n] = (
                kept * transient[n - 1] + np.sqrt(1 - kept**2) * random.normal() if n else random.normal()
            )
        items = random.permutation(150)
        right = random.random(150) < expit(random.normal(0, 0.5) + transient - b[items])
        responses = [
            Response(f"s{subject}", int(r), f"q{item}") for r, item in zip(right, items, strict=True)
        ]
        engine.step("default", responses, np.full(150, np.nan))
    assert sign * engine.processor("default").scale.own.terms["fading_by_responses"]["mean"][0] > 0.5


@pytest.mark.parametrize("order", ["shuffled", "reversed"])
def test_late_events_give_the_trajectory_of_the_sorted_ones(order):
    world = course(13, subjects=25, later=0, growth=0.08)
    rows = np.arange(len(world.responses))
    typical, high, at_the_end = departure(
        world, rows[::-1] if order == "reversed" else np.random.default_rng(0).permutation(rows)
    )
    assert typical < 0.1 and high < 0.25 and at_the_end < 0.15


def test_an_old_sitting_that_arrives_late_does_not_pull_the_present_down():
    bank, random = bank_of(400, np.random.default_rng(0)), np.random.default_rng(1)
    right = random.random(400) < expit(bank.a * (np.repeat([1.5, -1.5], 200) - bank.b))
    times = np.repeat([START + 700 * DAY, START], 200)
    decisions = Engine(bank).respond_many(
        Response("s", int(r), item, time=at) for r, item, at in zip(right, bank.items, times, strict=True)
    )
    assert decisions[-1].theta == pytest.approx(decisions[199].theta, abs=0.2)


def test_one_clock_far_ahead_does_not_make_the_rest_late():
    engine = Engine(bank := bank_of(900, random := np.random.default_rng(2)))
    engine.respond(Response("s", 1, time="2099-01-01"))
    right = random.random(900) < expit(bank.a * (np.repeat([1.0, -1.0], 450) - bank.b))
    last = engine.respond_many(
        Response("s", int(r), item) for r, item in zip(right, bank.items, strict=True)
    )[-1]
    assert [alert.kind for alert in engine.alerts] == ["regression"] and last.theta < -0.5


def test_a_large_process_variance_is_found_in_histories_of_hours():
    engine = measured(course(14, process_variance=0.2, gap=DAY / 8))
    assert (
        0.8 < engine.processor("default").scale.fitted["dynamics"]["process_variance_per_day"][0] < 2.4
    )  # of 1.6


def test_a_forecast_starts_near_theta_when_practice_lapses():
    """Each skill is drilled and then left, so the practice that `theta` counts never shows in full."""
    random = np.random.default_rng(3)
    bank, attempts = bank_of(300, random, skills=5), np.tile(np.arange(12), 5)
    engine, late = Engine(bank, selects=False), []
    for subject in range(200):
        items = 5 * random.choice(60, 60, replace=False) + np.arange(5).repeat(12)
        chance = expit(bank.a[items] * (random.normal() + 0.8 * np.log1p(attempts) - 1 - bank.b[items]))
        rights = (random.random(60) < chance).tolist()
        engine.respond_many(
            Response(f"s{subject}", int(right), bank.items[item], time=START + 3600.0 * place)
            for place, (right, item) in enumerate(zip(rights, items, strict=True))
        )
        late += [(f"s{subject}", chance.mean())] * (subject >= 150)
    starts = [(engine.forecast(name).now, engine.subject(name).theta, share) for name, share in late]
    assert np.mean([now.mean - theta for now, theta, _ in starts]) == pytest.approx(0, abs=0.25)
    assert np.mean([now.score - share for now, _, share in starts]) == pytest.approx(0, abs=0.05)


def test_one_sitting_with_no_times_is_as_long_as_its_responses():
    random, engine = np.random.default_rng(4), Engine(selects=False)
    for subject in "abc":
        run = [Response(subject, int(right), f"q{n}") for n, right in enumerate(random.random(600) < 0.6)]
        engine.step("default", run, np.full(600, np.nan))
    assert engine.forecast("a").points[-1].time == pytest.approx(1200)
