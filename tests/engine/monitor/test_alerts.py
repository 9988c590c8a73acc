"""Alerts on a stream of responses, against simulated truth."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.alert_worlds import Traffic, falls, median_delay, share_alerted
from ogive.engine.engine import Bank
from ogive.streams import Engine, Response

NO_FACETS = Traffic(subjects=20, alone=True, mix_sd=None, pool=300)


def first_falls(alerts, onset=1000):
    return [found[0] for own in alerts if (found := falls(own, onset))]


def share(alerts, has):
    return np.mean([has(alert) for alert in alerts])


@pytest.mark.parametrize(("rate", "least", "most"), [(0.01, 0, 0.02), (0.05, 0.005, 0.065), (0.2, 0.06, 0.2)])
def test_the_false_alarm_rate_holds_under_a_moving_mix(rate, least, most):
    alerts = Traffic(subjects=300, seed=11).alerts(false_alarm_rate=rate)
    assert least <= share_alerted(alerts) <= most
    assert share_alerted([[alert for alert in own if alert.severity == "critical"] for own in alerts]) < 0.01


def test_a_busy_subject_is_not_alerted_more_for_being_busy():
    alerts = Traffic(subjects=12, responses=100_000, items="none", mix_sd=None, seed=12).alerts()
    assert sum(len(falls(own, 2000)) for own in alerts) <= 3


@pytest.mark.parametrize(("drop", "delay"), [(0.5, 170), (0.97, 55)])
def test_a_drop_raises_one_prompt_alert_with_its_onset_size_and_items(drop, delay):
    alerts = Traffic(drop=drop, seed=13).alerts()
    firsts = first_falls(alerts)
    assert median_delay(alerts, 1000) <= delay
    assert np.mean([len(falls(own, 1000)) == 1 for own in alerts]) > 0.93
    assert share(firsts, lambda alert: alert.low < -drop < alert.high) > 0.9
    assert share(firsts, lambda alert: alert.status == "firing" and alert.kind == "regression") > 0.92
    assert share(firsts, lambda alert: len(alert.items) == 5) > 0.9
    assert np.median([abs(alert.since_sequence - 1000) for alert in firsts]) < delay / 2


@pytest.mark.parametrize(
    ("traffic", "delay"),
    [
        (Traffic(subjects=100, scores="grade"), 40),
        (Traffic(subjects=100, scores="count"), 20),
        (Traffic(subjects=100, scores="count", items="none", mix_sd=None), 50),
        (Traffic(subjects=150, items="learned", pool=1000, changed=1 / 3), 100),
        (replace(NO_FACETS, items="learned"), 130),
        (replace(NO_FACETS, items="unique"), 130),
        (replace(NO_FACETS, items="none"), 130),
    ],
)
def test_other_scores_and_items_are_quiet_until_a_drop(traffic, delay):
    assert share_alerted(replace(traffic, changed=1, seed=14).alerts()) <= 0.1
    assert median_delay(replace(traffic, drop=0.97, seed=15).alerts(), 1000) <= delay


@pytest.mark.parametrize(
    ("items", "pool", "doubts"), [("bank", 300, 0), ("learned", 40, 0), ("unique", 300, 1), ("none", 300, 1)]
)
def test_the_traffic_is_suspected_only_where_no_item_rules_it_out(items, pool, doubts):
    firsts = first_falls(replace(NO_FACETS, subjects=6, items=items, pool=pool, drop=1.5).alerts())
    assert share(firsts, lambda alert: "traffic may have changed" in alert.message) == doubts


def test_a_collapse_in_one_skill_is_named():
    firsts = first_falls(Traffic(subjects=90, changed=1 / 3, skills=5, one_skill=True, drop=2).alerts())
    assert len(firsts) >= 28
    assert share(firsts, lambda alert: alert.skill == "s0" and "in s0" in alert.message) > 0.85


def test_a_collapse_in_one_skill_is_caught_while_the_average_holds():
    random, engine = np.random.default_rng(0), Engine()
    for turn in range(3000):
        skill = turn % 5
        chance = 0.7 if turn < 2000 else 0.775 if skill else 0.4
        engine.respond(Response("m", float(random.random() < chance), skill=f"s{skill}"))
    assert [alert.skill for alert in falls(engine.alerts, 2000)] == ["s0"]


def test_a_slow_slide_is_mostly_one_alert_that_comes_to_page():
    alerts = Traffic(subjects=40, responses=7000, ramp=6000, drop=1).alerts()
    firsts = first_falls(alerts)
    assert len(firsts) == 40
    assert np.mean([len(falls(own)) for own in alerts]) < 1.3
    assert share(firsts, lambda alert: alert.kind == "drift") > 0.4
    assert share(firsts, lambda alert: alert.severity == "critical") > 0.85


@pytest.mark.parametrize(("skills", "ramp"), [(0, 2000), (5, 300)])
def test_learning_raises_no_regression_and_never_pages(skills, ramp):
    alerts = Traffic(subjects=100, drop=-1.5, onset=0, ramp=ramp, skills=skills).alerts()
    assert share_alerted(alerts) <= 0.03
    assert {alert.severity for own in alerts for alert in own if alert.change > 0} <= {"info"}


def test_a_new_bank_version_raises_no_regression():
    random, b = np.random.default_rng(0), np.random.default_rng(1).normal(size=5000)
    engine = Engine(Bank.of(list(map(str, range(5000))), b=b), selects=False)
    for shift in (0.0, -1.0):  # the second bank takes every item to be easier than it is
        engine.load_bank(Bank.of(list(map(str, range(5000))), b=b + shift))
        items = random.integers(5000, size=50_000).tolist()
        scores = (random.logistic(size=50_000) > b[items]).tolist()
        engine.respond_many(
            Response(f"s{n % 50}", float(score), str(item))
            for n, (item, score) in enumerate(zip(items, scores, strict=True))
        )
    assert len(falls(engine.alerts)) <= 5
    assert not [alert for alert in engine.alerts if alert.role == "item"]


def test_unique_ids_do_not_grow_the_bank_without_limit():
    engine = Engine(max_unrepeated_items=500, selects=False)
    for start in range(0, 5000, 100):
        engine.respond_many(Response("m", n % 2, f"p{n}") for n in range(start, start + 100))
    assert len(engine.bank().items) <= 500
