"""The life of an alert on production traffic: severity, recovery, errors, releases and canaries."""

import time
from collections import Counter

import numpy as np
import pytest

from benchmarks.alert_worlds import alerts_of, falls
from ogive.streams import Bank, Engine, Response


def steady(share, count):
    """Ones and zeros spread evenly, so that chance raises nothing."""
    return np.diff(np.floor(share * np.arange(count + 1))).tolist()


def spell(share, count=1000, subject="m", **fields):
    return [Response(subject, score, **fields) for score in steady(share, count)]


def failing(share, count):
    scores = iter(steady(0.7, count))
    return [
        Response("m", error="timeout") if n else Response("m", next(scores)) for n in steady(share, count)
    ]


def timed(responses, gap, start=None):
    start = time.time() if start is None else start
    for turn, response in enumerate(responses):
        response.time = start + gap * turn
    return responses


def named(responses):
    for turn, response in enumerate(responses):
        response.item = f"p{turn}"
    return responses


def states(alerts):
    return [(alert.kind, alert.severity, alert.status) for alert in alerts]


def test_a_regression_pages_and_its_recovery_resolves_it_without_an_improvement():
    fall = spell(0.8) + spell(0.5)
    assert states(alerts_of(fall)) == [("regression", "critical", "firing")]
    assert states(alerts_of(fall + spell(0.8))) == [("regression", "critical", "resolved")]
    assert states(alerts_of(spell(0.8) + spell(0.3) + spell(0.55))) == [("regression", "critical", "firing")]


def test_a_second_fall_is_a_second_alert():
    assert [alert.sequence // 1000 for alert in alerts_of(spell(0.9) + spell(0.7) + spell(0.2))] == [1, 2]


def test_improvements_backfill_and_small_drops_do_not_page():
    fall = spell(0.8) + spell(0.5)
    assert states(alerts_of(spell(0.5) + spell(0.8))) == [("improvement", "info", "firing")]
    assert states(alerts_of(fall, page_points=50)) == [("regression", "warning", "firing")]
    (old,) = alerts_of(timed(fall, 60, start=1.7e9))
    assert old.severity == "warning"
    assert "2023-11-15T13:30" < old.since < "2023-11-15T15:30" < old.time  # it fell at 14:53


def test_among_many_subjects_a_regression_pages_once_it_stands_out():
    engine = Engine(selects=False)
    engine.respond_many([Response(f"other{n}", 1) for n in range(2000)] + spell(0.8))
    seen = []
    for response in spell(0.6):
        engine.respond(response)
        seen += [(alert.id, alert.severity) for alert in engine.alerts]
    (alert,) = engine.alerts
    assert list(dict.fromkeys(seen)) == [(alert.id, "warning"), (alert.id, "critical")]
    assert alert.points == pytest.approx(-20, abs=5)
    assert f"{alert.points:+.1f} points" in alert.message


def test_a_drop_that_starts_too_small_to_matter_pages_when_it_has_grown():
    slide = [response for share in np.linspace(0.8, 0.5, 30) for response in spell(share, 1000)]
    (alert,) = alerts_of(spell(0.8, 5000) + slide, page_points=15)
    assert (alert.kind, alert.severity) == ("drift", "critical")
    assert alert.points <= -15


def test_lower_scores_can_be_better():
    (alert,) = alerts_of(spell(0.2) + spell(0.5), lower_is_better=True)
    assert (alert.kind, alert.points < 0) == ("regression", True)
    assert f"+{-alert.points:.1f} points of expected score (lower is better)" in alert.message


@pytest.mark.parametrize(("before", "after"), [(0.01, 0.1), (0, 0.3), (0, 1)])
def test_a_rise_in_errors_pages_and_resolves(before, after):
    rise = failing(before, 1500) + failing(after, 500)
    (alert,) = alerts_of(rise)
    assert (alert.basis, alert.severity, alert.status) == ("errors", "critical", "firing")
    assert 1500 < alert.sequence < 1700
    assert [alert.status for alert in alerts_of(rise + failing(before, 3000))] == ["resolved"]


def test_an_outage_of_a_subject_that_never_failed_pages_with_its_true_size():
    (alert,) = alerts_of(failing(0, 90_000) + failing(1, 200))
    assert (alert.severity, alert.sequence < 90_010) == ("critical", True)
    assert alert.points < -30


@pytest.mark.parametrize("judge", [None, "llm"])
@pytest.mark.parametrize("error", ["grader failed: 429", "unscored: no value"])
def test_a_graders_outage_is_not_the_subjects_and_hides_none_of_its_own(error, judge):
    steady = [Response("m", n % 2, judge=judge) for n in range(500)]
    outage = [Response("m", error=error, judge=judge)] * 200
    assert alerts_of(steady + outage + steady) == []
    (alert,) = alerts_of(steady + outage + [Response("m", error="timeout", judge=judge)] * 50)
    assert (alert.basis, 700 < alert.sequence < 720) == ("errors", True)


def test_a_steady_rate_of_errors_raises_nothing():
    random = np.random.default_rng(0)
    responses = [
        Response(f"m{n % 50}", error="timeout") if fails else Response(f"m{n % 50}", n // 50 % 2)
        for n, fails in enumerate(random.random(100_000) < 0.03)
    ]
    assert len(alerts_of(responses)) <= 1


def test_a_worse_release_on_unique_ids_is_caught_at_once():
    (alert,) = alerts_of(timed(named(spell(0.8, version="a") + spell(0.55, version="b")), 1))
    assert (alert.kind, alert.version, alert.sequence < 1150) == ("regression", "b", True)
    assert "traffic may have changed" in alert.message


def test_a_rollback_resolves_the_alert_and_is_no_new_model():
    engine = Engine(selects=False)
    engine.respond_many(spell(0.8, version="a"))
    before = engine.subject("m")
    engine.respond_many(spell(0.4, 500, version="b") + spell(0.8, 1, version="a"))
    assert engine.subject("m").theta == pytest.approx(before.theta, abs=0.1)
    assert engine.subject("m").se < 1.5 * before.se
    engine.respond_many(spell(0.8, version="a"))
    assert [(alert.version, alert.status) for alert in engine.alerts] == [("b", "resolved")]


def side_by_side(old, new, count=2000):
    olds, news = iter(spell(old, count, version="old")), iter(spell(new, count, version="new"))
    return [next(news if turn % 4 == 3 else olds) for turn in range(count)]


@pytest.mark.parametrize(
    ("then", "status"), [(spell(0.8, version="old"), "resolved"), (spell(0.6, version="new"), "firing")]
)
def test_a_bad_canary_raises_one_alert_whether_withdrawn_or_promoted(then, status):
    engine = Engine(selects=False)
    engine.respond_many(spell(0.8, version="old") + side_by_side(0.8, 0.6))
    versions = engine.subject("m").versions
    assert versions["old"].theta - versions["new"].theta == pytest.approx(1, abs=0.3)
    engine.respond_many(then)
    (alert,) = engine.alerts
    assert (alert.basis, alert.version, alert.severity, alert.status) == ("canary", "new", "critical", status)
    assert "version old" in alert.message
    assert "may have changed" not in alert.message


def test_a_canary_is_not_blamed_for_harder_traffic():
    alerts = alerts_of(spell(0.8, version="old") + side_by_side(0.5, 0.5))
    assert [(alert.basis, alert.version) for alert in alerts] == [("stream", "old")]


@pytest.mark.parametrize("versions", ["aaa", "abb", [None] * 3])
def test_a_pool_of_prompts_gives_one_alert_for_one_change(versions):
    outcomes = Counter()
    for seed in range(12):
        random = np.random.default_rng(seed)
        b, responses = random.normal(0, 1.2, 200), []
        for version, ability in zip(versions, (1, 0, 1), strict=True):
            for item in random.integers(200, size=1500).tolist():
                score = float(random.logistic() < ability - b[item])
                responses.append(Response("m", score, f"q{item}", version=version))
        found = falls(alerts_of(timed(responses, 60)), 1500)
        outcomes[tuple(alert.status for alert in found)] += 1
    assert outcomes["resolved",] >= 10


def test_an_outage_that_fells_every_model_is_raised_for_the_last_as_for_the_first():
    random, engine = np.random.default_rng(0), Engine(selects=False)
    for model in range(40):
        right = random.random(600) < np.repeat([0.85, 0.2], [400, 200])
        engine.respond_many([Response(f"m{model}", int(score)) for score in right])
    assert len({alert.name for alert in engine.alerts if alert.kind == "regression"}) == 40


def from_pool(random, abilities, versions, pool=1000):
    b, items = random.normal(0, 1.2, pool), random.integers(pool, size=len(abilities))
    scores = 1.0 * (random.logistic(size=len(items)) < abilities - b[items])
    rows = zip(scores.tolist(), items.tolist(), versions, strict=True)
    return [Response("m", score, f"q{item}", version=version) for score, item, version in rows]


def test_traffic_from_a_pool_is_monitored_under_its_first_version():
    responses = from_pool(np.random.default_rng(0), np.repeat([1.0, -1.0], 1000), ["a"] * 2000, pool=2000)
    (alert,) = alerts_of(responses)
    assert (alert.kind, alert.basis, 1000 < alert.sequence < 1400) == ("regression", "stream", True)


@pytest.mark.parametrize(("then", "status"), [("old", "resolved"), ("new", "firing")])
def test_a_canary_on_a_pool_of_prompts_raises_one_alert(then, status):
    versions = np.array(["old"] * 2000 + ["old", "old", "new"] * 1000 + [then] * 2000)
    responses = from_pool(np.random.default_rng(1), 1.0 - (versions == "new"), versions.tolist(), pool=500)
    assert [(each.basis, each.version, each.status) for each in alerts_of(responses)] == [
        ("canary", "new", status)
    ]


def grades(random, logits):
    """On ten levels, whose mean is flatter in the logit than a right answer's chance."""
    return np.digitize(logits + random.logistic(size=len(logits)), np.linspace(-2.6, 2.6, 9)) / 9


def test_grades_that_are_flatter_than_their_bank_keep_the_false_alarm_rate():
    random = np.random.default_rng(2)
    bank = Bank.of([f"q{item}" for item in range(2000)], b=random.normal(0, 1.2, 2000))
    items = random.integers(2000, size=40 * 2000)
    rows = enumerate(zip(grades(random, 0.5 - bank.b[items]).tolist(), items.tolist(), strict=True))
    engine = Engine(bank, selects=False)
    engine.respond_many([Response(f"m{n % 40}", score, f"q{item}") for n, (score, item) in rows])
    assert len({alert.name for alert in engine.alerts if alert.role == "subject"}) <= 8


def test_a_steep_slide_is_one_alert():
    random, abilities = np.random.default_rng(4), np.append(np.zeros(1000), np.linspace(0, -2, 2000))
    slides = 1.0 * (random.logistic(size=(30, 3000)) < 1 + abilities)
    counts = [len(falls(alerts_of([Response("m", y) for y in scores.tolist()]), 1000)) for scores in slides]
    assert counts.count(1) >= 27
