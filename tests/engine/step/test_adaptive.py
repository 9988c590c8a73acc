"""Selectors and the rules of operational tests, in the engine."""

import numpy as np
import pytest
from scipy.special import expit

from ogive.models.bank import Bank
from ogive.streams import Engine, Response
from tests.sittings import bank_of, chances, sit

THETA = np.random.default_rng(5).normal(size=300)
SELECTORS = [{"selector": name} for name in ("fisher", "random", "kl", "maat")]
BANKS = {
    "2pl": bank_of(70, skills=3),
    "4pl": bank_of(70, guess=0.2, slip=0.05),
    "graded": bank_of(70, thresholds=bank_of(70).b[:, None] + [-1, 0, 1]),
    "unknown": bank_of(70, a=1, b=np.nan),
}


@pytest.mark.parametrize("kind", BANKS)
@pytest.mark.parametrize("settings", [*SELECTORS, {"strata": 3, "max_items": 99}], ids=str)
def test_every_selector_keeps_the_contract(settings, kind):
    """It serves each item once and then says so, repeats itself exactly, and keeps to the candidates."""
    first, again = (sit(Engine(BANKS[kind], **settings), bank_of(70), THETA[:4], 72) for _ in range(2))
    assert (np.sort(first.items[:, :70]) == np.arange(70)).all()
    assert {(each.done, each.reason, each.next_item) for each in first.last} == {(True, "exhausted", None)}
    assert first.items.tolist() == again.items.tolist()

    engine, offered = Engine(BANKS[kind], **settings), ["3", "17", "40"]
    decision, served = engine.next("s", candidates=offered), []
    while not decision.done:
        served.append(decision.next_item)
        decision = engine.respond(Response("s", 1, decision.next_item, candidates=offered))
        assert decision.done or engine.next("s") == engine.next("s")
        assert decision.done or engine.next("s").next_item == decision.next_item
    assert sorted(served) == sorted(offered)


@pytest.mark.parametrize(("guess", "slip"), [(0.0, 0.0), (0.25, 0.0), (0.25, 0.1)])
def test_fisher_finds_what_brute_force_finds(guess, slip):
    bank, rows = bank_of(3000, guess=guess, slip=slip), np.arange(3000)
    bank.a[::50] *= -1
    engine, random, shares = Engine(bank), np.random.default_rng(0), []
    for subject, theta in enumerate(np.linspace(-3, 3, 10)):
        decision, seen = engine.next(str(subject)), []
        for _ in range(60):
            known = expit(bank.a * (decision.theta - bank.b))
            right = chances(bank, rows, decision.theta, guess, slip)
            information = (bank.a * (1 - guess - slip) * known * (1 - known)) ** 2 / (right * (1 - right))
            information[seen] = 0
            seen.append(item := int(decision.next_item))
            shares.append(information[item] / information.max())
            score = random.random() < chances(bank, item, theta, guess, slip)
            decision = engine.respond(Response(str(subject), score, str(item)))
    assert min(shares) > 0.93
    assert np.mean(shares) > 0.995


def test_informed_selectors_beat_chance():
    bank = bank_of(500)
    errors = {
        each["selector"]: np.mean((sit(Engine(bank, **each), bank, THETA, 15).theta - THETA) ** 2)
        for each in SELECTORS
    }
    assert errors.pop("random") > 1.5 * max(errors.values())


def stopped(steps=60, **rules):
    return sit(Engine(bank_of(400), **rules), bank_of(400), THETA, steps)


def test_stopping_by_length():
    sitting = stopped(max_items=7)
    assert set(sitting.lengths) == {7}
    assert {(each.reason, each.next_item) for each in sitting.last} == {("length", None)}


def test_stopping_by_standard_error_or_the_reliability_that_equals_it():
    by_error, by_reliability = stopped(max_se=0.4), stopped(reliability=0.84)
    assert {each.reason for each in by_error.last} == {"standard_error"}
    assert {each.reason for each in by_reliability.last} == {"reliability"}
    assert by_error.se.min() > 0.3
    assert by_error.se.max() <= 0.4
    assert by_error.lengths.tolist() == by_reliability.lengths.tolist()
    assert set(stopped(max_se=0.9, min_items=12).lengths) == {12}


def test_stopping_at_a_cut():
    sitting = stopped(cut=0.3, max_items=30, min_items=3)
    reasons = np.array([each.reason for each in sitting.last])
    assert set(reasons) == {"pass", "fail", "length"}
    assert np.mean(((THETA > 0.3) == (reasons == "pass"))[reasons != "length"]) > 0.95
    assert np.abs(THETA[reasons == "length"] - 0.3).mean() < 0.3


@pytest.mark.parametrize("workers", [1, 6])
def test_no_item_is_shown_to_more_than_the_cap(workers):
    bank, theta = bank_of(300), np.tile(THETA, 4)
    parts = enumerate(np.split(theta, workers))
    items = np.concatenate([sit(Engine(bank, exposure_cap=0.2), bank, own, 15, n).items for n, own in parts])
    assert items.min() >= 0
    assert 0.15 < np.bincount(items.ravel()).max() / len(theta) <= 0.2


def test_a_stratification_saves_the_steep_items():
    bank = bank_of(400)
    slopes = bank.a[stopped(12, strata=3, max_items=12).items].reshape(-1, 3, 4)
    assert slopes[:, 0].max() <= slopes[:, 1].min()
    assert slopes[:, 1].max() <= slopes[:, 2].min()


def test_content_follows_the_shares():
    bank = bank_of(400, skills=4)
    engine = Engine(bank, skill_shares={"k0": 5, "k1": 3, "k2": 2})
    for items in sit(engine, bank, THETA[:20], 20).items:
        assert np.bincount(items % 4, minlength=4).tolist() == [10, 6, 4, 0]


@pytest.mark.parametrize("target", [0.6, 0.85])
def test_practice_meets_its_success_rate_and_spaces_its_repeats(target):
    bank = bank_of(200, b=np.linspace(-5, 4, 200))
    sitting = sit(Engine(bank, target_success=target), bank, THETA[:100], 80)
    assert sitting.scores[:, 20:].mean() == pytest.approx(target, abs=0.04)
    assert len(set(sitting.items[0])) < 80
    assert all((sitting.items[:, gap:] != sitting.items[:, :-gap]).all() for gap in range(1, 10))


def test_practice_never_runs_out():
    for size in (1, 2, 5):
        assert sit(Engine(bank_of(size), target_success=0.7), bank_of(size), THETA[:1], 30).lengths == [30]


def test_a_retest_starts_from_what_is_known_and_avoids_seen_items():
    bank = bank_of(300)
    engine = Engine(bank, max_items=10)
    first = sit(engine, bank, THETA[:50], 11, session="spring")
    assert engine.next(first.names[0], session="spring").done
    assert engine.next(first.names[0], session="autumn").theta == first.theta[0]
    second = sit(engine, bank, THETA[:50], 11, 1, names=first.names, session="autumn")
    assert set(second.lengths) == {10}
    assert all(len({*old[:10], *new[:10]}) == 20 for old, new in zip(first.items, second.items, strict=True))
    assert second.se.mean() < 0.8 * first.se.mean()


def test_a_long_gap_starts_a_new_test():
    engine = Engine(bank_of(20), max_items=2, session_gap_minutes=30)
    log = [Response("s", 1, str(n), time=60 * minute) for n, minute in enumerate([0, 29, 60, 61])]
    assert [each.done for each in engine.respond_many(log)] == [False, True, False, True]


def test_new_items_are_slipped_in_at_a_bounded_rate_and_calibrated():
    truth, is_new = bank_of(220), np.arange(220) >= 200
    engine = Engine(
        Bank.of(truth.items, a=np.where(is_new, 1, truth.a), b=np.where(is_new, np.nan, truth.b)),
        new_item_share=0.25,
    )
    random = np.random.default_rng(0)
    sittings = [sit(engine, truth, random.normal(size=200), 20, cohort) for cohort in range(10)]
    assert set(is_new[sittings[0].items].sum(axis=1)) == {5}
    learned = engine.bank()
    assert np.sqrt(np.mean((learned.b - truth.b)[is_new] ** 2)) < 0.25
    assert np.corrcoef(learned.a[is_new], truth.a[is_new])[0, 1] > 0.8
    assert learned.b[~is_new] == pytest.approx(truth.b[~is_new])
    assert learned.a[~is_new] == pytest.approx(truth.a[~is_new])


def test_a_bank_is_replaced_in_the_middle_of_a_test():
    engine = Engine(Bank.of(["old-1", "old-2", "kept"], b=[0.0, 0.5, 3.0]))
    before = engine.respond(Response("s", 1, "old-1"))
    engine.load_bank(Bank.of(["new", "kept"], b=[-3.0, 0.4]))
    now = engine.next("s")
    assert (before.next_item, before.bank_version) == ("old-2", 1)
    assert (now.next_item, now.bank_version, now.theta) == ("kept", 2, before.theta)
    assert engine.respond(Response("s", 1, "old-2")).theta > before.theta
    assert engine.bank().items == ["kept", "new"]


def test_without_a_bank_what_others_answered_is_served_and_a_one_off_chooses_nothing():
    engine = Engine()
    assert engine.next("s").reason == "exhausted"
    engine.respond(Response("other", 1, "q"))
    assert engine.next("s").next_item == "q"
    one_off = engine.respond(Response("s", 1))
    assert (one_off.next_item, one_off.done) == (None, False)
