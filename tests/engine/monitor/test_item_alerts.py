"""Items that change in a running scale, and subjects that know the exposed ones."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from benchmarks.item_alerts import outcome, verdict
from benchmarks.time_worlds import bank_of, releases, season
from ogive.streams import Engine, Response


def test_leaked_items_are_found_and_abilities_stay_put():
    world = season(20, items=60, subjects=1500)
    found, sound, bias = outcome(world, engine := Engine(world.bank))
    assert found >= 5 / 6 and sound <= 1 and abs(bias) < 0.1
    alert = min(engine.alerts, key=lambda alert: alert.change)
    assert (alert.role, alert.kind, alert.severity) == ("item", "drift", "warning")
    assert alert.high < 0 and "may have leaked" in alert.message
    assert alert.since < alert.time and abs(alert.since_sequence / 22_500 - 1) < 0.2


@pytest.mark.parametrize(("change", "words"), [("random", "no longer follow"), ("reversed", "Check its key")])
def test_a_broken_item_is_named_for_what_it_is(change, words):
    world = season(21, change, items=30, subjects=2000, share=0.1)
    found, sound, _ = outcome(world, engine := Engine(world.bank, selects=False))
    assert found == 1 and sound == 0
    assert any(words in alert.message for alert in engine.alerts)


@pytest.mark.parametrize(
    "design", [{}, {"cohort_rise": 1.0}, {"guess": 0.3}], ids=["plain", "cohort", "guess"]
)
@pytest.mark.parametrize("has_bank", [True, False])
def test_sound_items_raise_nothing(design, has_bank):
    world = season(22, share=0, items=40, subjects=1500, **design)
    assert outcome(world, Engine(world.bank if has_bank else None, selects=False))[1] == 0


@pytest.fixture
def leaked():
    world = season(23, items=12, length=12, subjects=600)
    (engine := Engine(world.bank)).respond_many(world.responses)
    (alert,) = engine.alerts
    assert {alert.name} == world.changed
    return world, engine, alert


def test_a_changed_item_is_neither_served_nor_scored_until_it_is_cleared(leaked):
    _, engine, alert = leaked
    assert engine.next("a", candidates=[alert.name]).reason == "exhausted"
    assert engine.respond(Response("a", 1, alert.name)).theta == pytest.approx(0, abs=1e-3)
    asked = []
    while item := engine.next("b").next_item:
        asked.append(item)
        engine.respond(Response("b", len(asked) % 2, item))
    assert len(asked) == 11 and alert.name not in asked

    assert engine.accept(alert.id).status == "accepted"
    assert engine.next("c", candidates=[alert.name]).next_item == alert.name
    assert 0 < engine.respond(Response("c", 1, alert.name)).theta < 0.2  # it is known to be easy now


def test_new_parameters_clear_an_item_and_the_same_ones_do_not(leaked):
    world, engine, alert = leaked
    engine.load_bank(world.bank)
    assert [each.status for each in engine.alerts] == ["firing"]
    engine.load_bank(
        replace(world.bank, b=np.where(np.array(world.bank.items) == alert.name, -4, world.bank.b))
    )
    assert [each.status for each in engine.alerts] == ["resolved"]
    assert engine.next("d", candidates=[alert.name]).next_item == alert.name


def test_at_most_a_quarter_of_a_bank_is_withheld():
    world = season(24, "reversed", items=20, length=20, subjects=1500, share=0.35)
    (engine := Engine(world.bank, selects=False)).respond_many(world.responses)
    assert len(engine.alerts) > 5 == engine.processor("default").scale.fixed["withheld"].sum()
    assert "still served" in engine.alerts[-1].message


@pytest.mark.parametrize("is_shuffled", [True, False])
def test_a_model_that_memorised_the_public_set_gets_no_credit(is_shuffled):
    flagged, credited, theta = verdict(25, memorised=0.6, is_shuffled=is_shuffled)
    assert flagged and not credited and abs(theta) < 0.35
    flagged, credited, theta = verdict(25, memorised=0, gain=1.0, is_shuffled=is_shuffled)
    assert credited and not flagged and abs(theta - 1) < 0.35


def test_its_trajectory_gets_none_either():
    bank, responses = releases(26, memorised=0.6, is_shuffled=False)
    (engine := Engine(bank)).respond_many(responses)
    assert max(point.mean for point in engine.trajectory("model").points) < 0.45
    assert [alert.status for alert in engine.alerts if alert.kind == "improvement"] == ["resolved"]


def test_a_subject_who_knows_the_popular_items_is_flagged():
    random = np.random.default_rng(27)
    bank = bank_of(2100, random)

    def sit(name, ability, items, knows=False):
        right = (random.random(len(items)) < expit(bank.a[items] * (ability - bank.b[items]))) | (
            knows & (items < 100)
        )
        return [Response(name, int(r), bank.items[item]) for r, item in zip(right, items, strict=True)]

    engine = Engine(bank, selects=False)
    for number in range(100):
        items = random.permutation([*range(100), *random.choice(np.arange(100, 2100), 60, replace=False)])
        engine.respond_many(sit(f"s{number}", random.normal() * (number < 99), items, knows=number == 99))
    assert [(alert.name, alert.basis) for alert in engine.alerts if alert.basis != "stream"] == [
        ("s99", "contamination")
    ]
    assert abs(engine.subject("s99").theta) < 0.6


def test_the_first_item_of_a_fixed_test_is_not_taken_for_broken():
    random = np.random.default_rng(28)
    bank, engine = bank_of(20, random), Engine(selects=False)
    right = random.random((8000, 20)) < expit(bank.a * (random.normal(size=(8000, 1)) - bank.b))
    engine.respond_many(
        Response(f"s{who}", int(r), bank.items[item]) for (who, item), r in np.ndenumerate(right)
    )
    assert engine.alerts == []


def test_a_bank_that_fits_is_trusted_so_a_small_shift_is_found():
    world = season(29, "easier", items=60, subjects=1400)
    found, sound, _ = outcome(world, Engine(world.bank, selects=False))
    assert found >= 5 / 6 and sound == 0


def test_a_rough_bank_raises_nothing_but_items_that_had_leaked_before_it_was_loaded():
    world = season(30, share=0, items=60, subjects=600)
    errors = np.random.default_rng(30).normal(0, 0.2, 60)
    errors[(leaked := np.argsort(np.abs(world.bank.b))[:6])] = 2.0
    (engine := Engine(replace(world.bank, b=world.bank.b + errors), selects=False)).respond_many(
        world.responses
    )
    assert {alert.name for alert in engine.alerts} == {world.bank.items[row] for row in leaked}
    assert all(alert.change < 0 for alert in engine.alerts)


def test_items_that_leaked_early_are_not_learned_as_guessing_on_all():
    world = season(32, items=100, subjects=2400)
    later = world.responses[len(world.responses) // 2 :]
    decisions = {each.subject: each.theta for each in Engine(world.bank, selects=False).respond_many(later)}
    assert abs(np.mean((np.array(list(decisions.values())) - world.truth[1200:])[-800:])) < 0.06
