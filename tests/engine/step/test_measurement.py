"""The filter in the engine: against the exact posterior, against simulated truth, and at the extremes."""

import itertools

import msgspec
import numpy as np
import pytest
from scipy.special import expit

from ogive.models.bank import Bank
from ogive.models.dynamics.prior import DAY
from ogive.state.scale.banking import as_bank
from ogive.streams import Engine, Response
from ogive.streams.files import format_bank, parse_bank
from tests.sittings import GRID, bank_of, chances, coverage, moments, random_log, sit


def abilities(count, seed=0):
    return np.random.default_rng([seed, 7]).normal(size=count)


def last_estimates(decisions, length):
    return np.array([(each.theta, each.se) for each in decisions[length - 1 :: length]]).T


def noise_of(engine):
    return engine.processor("default").scale.fitted["noise"][0].item()


def test_the_filter_follows_the_exact_posterior():
    bank, engine = bank_of(200), Engine(bank_of(200))
    log = random_log(bank, abilities(30), 30)
    engine.respond_many(log)
    for slot, (mean, variance) in enumerate(engine.subjects.records.heads["terms"]["level"][:30].tolist()):
        own = log[30 * slot : 30 * slot + 30]
        right = chances(bank, [int(each.item) for each in own], GRID[:, None])
        likelihood = np.where([each.score for each in own], right, 1 - right)
        exact_mean, exact_sd = moments(np.log(likelihood).sum(axis=1) - GRID**2 / 2)
        assert mean == pytest.approx(exact_mean, abs=0.4 * exact_sd)
        assert np.sqrt(variance) == pytest.approx(exact_sd, rel=0.2)


def test_an_adaptive_test_is_accurate_and_clean_data_teaches_no_noise():
    bank, theta = bank_of(500), abilities(1500) + 0.5
    sitting = sit(engine := Engine(bank), bank, theta, 20)
    assert np.mean((sitting.theta - theta) ** 2) < 0.065
    assert 0.93 < coverage(sitting.theta, sitting.se, theta) < 0.97
    assert noise_of(engine) == (0, 0)


@pytest.mark.parametrize("spread", [0.0, 0.4, 0.8])
def test_intervals_hold_each_skill_and_their_mean(spread):
    bank, random = bank_of(600, skills=6), np.random.default_rng(1)
    engine = Engine(bank)
    for cohort in range(3):
        theta, offsets = random.normal(size=200), random.normal(0, spread, (200, 6))
        sitting = sit(engine, bank, theta, 48, cohort, offsets=offsets)
    summaries = [engine.subject(name) for name in sitting.names]
    skills = [
        (skill.theta, skill.se, theta[row] + offsets[row, int(name[1:])])
        for row, summary in enumerate(summaries)
        for name, skill in summary.skills.items()
    ]
    assert coverage(*np.array(skills).T) > 0.93
    as_asked = np.take_along_axis(offsets, sitting.items % 6, axis=1).mean(axis=1)
    assert coverage(sitting.theta, sitting.se, theta + as_asked) > 0.9
    assert noise_of(engine) == (0, 0), "a weak skill is no slip"


def test_ability_counts_what_practice_has_taught():
    bank, random = bank_of(300, skills=3), np.random.default_rng(2)
    engine, rows, errors = Engine(bank), np.arange(60), []
    for subject, start in enumerate(abilities(400)):
        theta = start + 0.4 * np.log1p(rows // 3)
        items = 3 * random.choice(100, 60, replace=False) + rows % 3
        scores = random.random(60) < chances(bank, items, theta)
        answers = zip(scores.tolist(), map(str, items), strict=True)
        decisions = engine.respond_many([Response(f"s{subject}", *answer) for answer in answers])
        errors.append(decisions[-1].theta - theta[-1])
    assert abs(np.mean(errors[200:])) < 0.1


def test_items_are_learned_as_they_come_from_sparse_rows():
    truth, theta = bank_of(150, skills=5), abilities(2000)
    engine, log = Engine(), random_log(truth, theta, 25)
    decisions = [
        each for start in range(0, len(log), 2500) for each in engine.respond_many(log[start:][:2500])
    ]
    learned = engine.bank()
    rows = np.array(learned.items, int)
    assert np.corrcoef(learned.b, truth.b[rows])[0, 1] > 0.96
    assert np.corrcoef(learned.a, truth.a[rows])[0, 1] > 0.7
    assert learned.skills == [truth.skills[row] for row in rows]
    estimates, se = last_estimates(decisions, 25)[:, 1000:]
    assert np.corrcoef(estimates, theta[1000:])[0, 1] > 0.9
    assert coverage(estimates, se, theta[1000:]) > 0.88
    assert noise_of(engine) == (0, 0)


@pytest.mark.parametrize("skills", [0, 4])
def test_guess_and_slip_are_learned_beside_a_fixed_bank(skills):
    bank = bank_of(500, skills=skills)
    engine = Engine(bank)
    for cohort in range(8):
        theta = abilities(250, cohort)
        sitting = sit(engine, bank, theta, 20, cohort, noise=(0.25, 0.05))
    assert noise_of(engine) == pytest.approx((0.25, 0.05), abs=0.06)
    assert np.mean((sitting.theta - theta) ** 2) < 0.17
    assert engine.bank().b == pytest.approx(bank.b)


def test_guess_and_slip_are_learned_beside_learned_items():
    truth = bank_of(60, a=2.0)
    engine, log = Engine(), random_log(truth, abilities(4000), 30, noise=(0.3, 0.05))
    for start in range(0, len(log), 3000):
        engine.respond_many(log[start : start + 3000])
    assert noise_of(engine) == pytest.approx((0.3, 0.05), abs=0.1)
    assert engine.bank().guess == pytest.approx(noise_of(engine)[0], abs=1e-5)


def test_stated_rates_stay_fixed():
    bank = bank_of(300, guess=0.1, slip=0.0)
    sit(engine := Engine(bank), bank, abilities(400), 20, noise=(0.4, 0.1))
    assert set(engine.bank().guess) == {0.1}
    assert set(engine.bank().slip) == {0.0}


def after(bank=None, settings=None, **fields):
    decision = Engine(bank, **settings or {}).respond({"subject": "s", "item": "q", **fields})
    return pytest.approx((decision.theta, decision.se), abs=1e-4)


def test_points_are_one_observation_and_grades_may_start_at_one():
    plain = Bank.of(["q"], b=0.2)
    assert after(plain, score=4, max_score=4).expected == after(plain, score=1)
    assert after(plain, score=1, min_score=1, max_score=5).expected == after(plain, score=0)
    assert after(plain, score=3, max_score=4).expected == after(plain, score=0.75, score_type="fraction")


def test_a_count_is_many_observations_wherever_its_type_is_stated():
    plain, counted = Bank.of(["q"], b=0.2), Bank.of(["q"], b=0.2, score_types=["count"])
    count = after(plain, score=30, max_score=40, score_type="count")
    assert after(counted, score=30, max_score=40).expected == count
    assert after(plain, {"score_type": "count"}, score=30, max_score=40).expected == count
    assert count.expected[1] < 0.75 * after(plain, score=30, max_score=40).expected[1]
    assert after(counted, score=30, max_score=40, score_type="grade").expected == after(plain, score=0.75)


@pytest.mark.parametrize("kind", ["grade", "fraction", "count"])
def test_every_score_type_recovers_ability(kind):
    random, theta, cuts = np.random.default_rng(3), abilities(300), np.array([-1.2, -0.3, 0.4, 1.3])
    plain = bank_of(12)
    bank = bank_of(12, thresholds=plain.b[:, None] + cuts) if kind == "grade" else plain
    logits = plain.a * (theta[:, None] - plain.b)
    if kind == "grade":
        noisy = (logits + random.logistic(size=logits.shape)) / plain.a
        scores, bounds = 1 + (noisy[..., None] > cuts).sum(axis=-1), {"min_score": 1, "max_score": 5}
    else:
        scores, bounds = random.binomial(10, expit(logits)), {"max_score": 10}
    log = [
        Response(f"s{subject}", score, str(item), score_type=kind, **bounds)
        for (subject, item), score in np.ndenumerate(scores)
    ]
    estimates, se = last_estimates(Engine(bank).respond_many(log), 12)
    assert np.mean((estimates - theta) ** 2) < 0.16
    assert coverage(estimates, se, theta) > 0.92


def test_lower_is_better_turns_the_scores_around():
    log = random_log(bank_of(30), abilities(5), 20)
    losses = [
        msgspec.structs.replace(each, score=5 - 4 * each.score, min_score=1, max_score=5) for each in log
    ]
    assert Engine(lower_is_better=True).respond_many(losses) == Engine().respond_many(log)


def test_an_error_is_counted_and_never_scored():
    engine = Engine(bank_of(10))
    before = engine.respond({"subject": "s", "item": "0", "score": 1})
    decision = engine.respond({"subject": "s", "item": before.next_item, "error": "timeout", "score": 0})
    assert (decision.theta, decision.se) == pytest.approx((before.theta, before.se), abs=1e-3)
    assert decision.next_item != before.next_item
    assert (engine.subject("s").responses, engine.subject("s").errors) == (2, 1)


def test_the_error_keeps_shrinking_over_1400_answers():
    bank = bank_of(1400)
    decisions = Engine(bank).respond_many(random_log(bank, [0.8], 1400))
    errors = [decisions[count - 1].se for count in (20, 100, 400, 1400)]
    assert all(0 < later < 0.85 * earlier for earlier, later in itertools.pairwise(errors))
    assert decisions[-1].theta == pytest.approx(0.8, abs=2.5 * errors[-1])


def test_two_answers_on_two_skills_leave_both_finite_and_wide():
    engine = Engine(bank_of(2, skills=2))
    engine.respond_many([Response("s", 1, "0"), Response("s", 0, "1")])
    skills = engine.subject("s").skills
    assert 1 > skills["k0"].theta > skills["k1"].theta > -1
    assert min(skill.se for skill in skills.values()) > 0.6


def test_a_reversed_key_is_flagged_and_the_ranking_holds():
    truth, theta = bank_of(30), abilities(800)
    truth.a[0], truth.b[0] = -1.5, 0.0
    engine = Engine()
    estimates, _ = last_estimates(engine.respond_many(random_log(truth, theta, 30)), 30)
    bank, columns = as_bank(engine.processor("default").scale)
    flagged = {item: flag for item, flag in zip(bank.items, columns["flags"], strict=True) if flag}
    assert flagged == {"0": "reversed_key"}
    assert np.corrcoef(estimates, theta)[0, 1] > 0.9


@pytest.mark.parametrize("a", [0, 1e-9, -3, 100])
@pytest.mark.parametrize("b", [0, 1000, -50, np.nan])
def test_extreme_items_and_scores_stay_finite(a, b):
    for guess, top, share, rat in itertools.product([0, 0.4], [1, 1e9], [1, 0.3], ["posterior", "paper"]):
        engine = Engine(bank_of(40, a=a, b=b, guess=guess, skills=2), rat=rat, score_type="count")
        log = [Response("s", share * top, str(n % 40), max_score=top, time=n * DAY) for n in range(80)]
        decisions = engine.respond_many(log)
        assert np.isfinite([each.estimates for each in decisions]).all()
        assert all(0 < each.se < 9 for each in decisions)
    assert np.isfinite([(point.mean, point.sd) for point in engine.trajectory("s").points]).all()
    assert np.isfinite(engine.bank().b).all()


@pytest.mark.parametrize("bank", [None, bank_of(3000)], ids=["one-off prompts", "bank"])
def test_a_long_run_of_right_answers_rises_and_stays_finite(bank):
    log = [Response("s", 1, str(n) if bank else None) for n in range(3000)]
    decisions = Engine(bank).respond_many(log)
    assert decisions[30].theta < decisions[300].theta < decisions[-1].theta < 12
    assert 0.05 < decisions[-1].se < 1


def test_a_learned_slope_near_zero_still_gives_a_bank_that_loads():
    engine = Engine()
    engine.respond_many([Response(f"s{n}", 1, "q") for n in range(20)])
    engine.processor("default").scale.items.terms["slope"]["mean"][1] = -1e-7
    assert parse_bank(format_bank(engine.bank())).items == ["q"]


def test_unique_item_ids_do_not_grow_the_bank_without_limit():
    engine = Engine(max_unrepeated_items=50)
    engine.respond_many([Response(f"s{n}", n % 2, "shared") for n in range(5)])
    for n in range(600):
        decision = engine.respond(Response(f"s{n % 7}", n % 2, f"once-{n}"))
        assert decision.done == (decision.next_item is None)
        assert len(engine.processor("default").scale.items) <= 53
    assert {"shared", "once-599"} <= set(engine.bank().items)


def test_a_refit_may_come_straight_after_items_were_forgotten():
    engine = Engine(max_unrepeated_items=1000, selects=False)
    engine.respond_many({"subject": f"s{n % 5}", "item": f"u{n}", "score": n % 3 > 0} for n in range(1200))
    assert engine.processor("default").scale.prune(1000)
    engine.refit("default", "guess_and_slip")
    assert engine.scale().items == 500
