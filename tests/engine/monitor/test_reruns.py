"""Checkpoints: reruns of the same items, in the engine."""

import time
from itertools import repeat

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.alert_worlds import (
    RUN_ITEMS,
    alerts_of,
    falls,
    rerun_alerts,
    rerun_scores,
    run_of,
    share_alerted,
)
from ogive.streams import Engine, Response

KNOWN = (np.arange(RUN_ITEMS) < 350).astype(float)  # easy first


def without(items):
    scores = KNOWN.copy()
    scores[items] = 0
    return scores


def runs(*scores, versions="abcdefgh", skills=0):
    return [r for day, run in enumerate(scores) for r in run_of(run, versions[day], day, skills)]


def test_a_four_point_drop_is_caught_at_its_version_and_equal_versions_are_not():
    random = np.random.default_rng(21)
    assert share_alerted([rerun_alerts(rerun_scores(random, [0] * 5), 5) for _ in range(100)]) <= 0.09
    dropped = [falls(rerun_alerts(rerun_scores(random, [0, 0, 0, 0.04])), 1500) for _ in range(100)]
    assert share_alerted(dropped) >= 0.85  # the target, less the noise of so few trials


def test_an_alert_gives_the_run_its_size_and_the_items_that_flipped():
    (alert,) = alerts_of(runs(KNOWN, KNOWN, without(slice(40, 80)), without(slice(40, 80))))
    assert (alert.basis, alert.version, alert.points, alert.status) == ("rerun", "c", -8, "firing")
    assert (alert.since_sequence, alert.sequence) == (1001, 1500)
    assert (alert.since[:19], alert.time[:19]) == ("2023-11-16T22:13:20", "2023-11-16T22:21:39")
    assert alert.low < alert.change < alert.high < 0
    assert {int(item[1:]) // 40 for item in alert.items} == {1}
    assert "from 70.0% to 62.0%" in alert.message


def judged_fall(*judges):
    """Three runs, each with its judge and at one moment, as in an eval log. The last has lost 8 points."""
    order = np.random.default_rng(0).permutation(RUN_ITEMS)
    engine = Engine(selects=False)
    for day, (judge, scores) in enumerate(zip(judges, (KNOWN, KNOWN, without(slice(40, 80))), strict=True)):
        run = run_of(scores, "abc"[day], day)
        engine.respond_many([replace(run[item], judge=judge, time=run[0].time) for item in order])
    engine.finish()
    return engine


def test_a_sole_judge_hides_no_fall():
    (alert,) = judged_fall("llm", "llm", "llm").alerts
    assert (alert.basis, alert.version, alert.points) == ("rerun", "c", -8)
    assert {int(item[1:]) // 40 for item in alert.items} == {1}


@pytest.mark.parametrize("before", [None, "old"])
def test_runs_under_different_judges_are_not_paired(before):
    assert [alert for alert in judged_fall(before, before, "new").alerts if alert.role == "subject"] == []


def test_lower_scores_are_reported_as_they_were_sent():
    (alert,) = alerts_of(runs(without(slice(40)), KNOWN), lower_is_better=True)
    assert alert.kind == "regression"
    assert "from 62.0% to 70.0%" in alert.message


@pytest.mark.parametrize("versions", ["abcd", "abac", [None] * 4])
def test_a_fix_or_a_rollback_resolves_the_alert_and_is_no_improvement(versions):
    (alert,) = alerts_of(runs(KNOWN, without(slice(40)), KNOWN, KNOWN, versions=versions))
    assert (alert.kind, alert.version, alert.status) == ("regression", versions[1], "resolved")


def test_a_skill_that_falls_is_named_while_the_total_holds():
    new = without(slice(0, 200, 5))
    new[351::5], new[352:402:5] = 1, 1
    assert new.sum() == KNOWN.sum()
    assert [alert.skill for alert in falls(alerts_of(runs(KNOWN, new, skills=5)))] == ["s0"]


def test_steps_are_compared_like_versions():
    scores = {100: without(slice(100)), 200: KNOWN, 300: without(slice(50))}
    responses = [
        Response("m", s, f"q{n}", step=step) for step, run in scores.items() for n, s in enumerate(run)
    ]
    assert [(a.kind, a.step) for a in alerts_of(responses)] == [("improvement", 200), ("regression", 300)]


def test_repeated_samples_count_as_one_item():
    once = runs(KNOWN, without(slice(40)))
    (single,), (sampled,) = alerts_of(once), alerts_of([response for response in once for _ in range(5)])
    assert sampled.points == single.points
    assert sampled.low / sampled.high == pytest.approx(single.low / single.high, rel=0.05)
    assert not alerts_of([response for response in runs(KNOWN, without(slice(3))) for _ in range(5)])


@pytest.mark.parametrize("version", ["a", None])
def test_a_rerun_does_not_shrink_the_interval(version):
    scores, engine = np.random.default_rng(0).permutation(KNOWN), Engine(selects=False)
    errors = [engine.respond_many(run_of(scores, version, day / 10))[-1].se for day in range(5)]
    assert errors[-1] == pytest.approx(errors[1])
    assert errors[-1] > 0.85 * errors[0]  # five runs of new items would give 0.45


def sorted_runs(seed, versions, abilities, items=RUN_ITEMS):
    """Of a model that draws each answer afresh, easy first."""
    random = np.random.default_rng(seed)
    b = np.sort(random.normal(0, 1.5, items))
    return runs(*((random.logistic(size=items) < each - b) * 1.0 for each in abilities), versions=versions)


@pytest.mark.parametrize("versions", ["abcd", "aaaa", [None] * 4])
def test_the_order_of_a_run_raises_nothing_and_hides_nothing(versions):
    assert sum(bool(alerts_of(sorted_runs(seed, versions, [1] * 4))) for seed in range(20)) <= 4
    dropped = [falls(alerts_of(sorted_runs(seed, versions, [1, 1, 1, 0])), 1500) for seed in range(10)]
    assert [len(found) for found in dropped] == [1] * 10


def test_a_long_unversioned_first_run_never_pages_and_its_rerun_retracts_it():
    now = time.time()
    for seed in range(5):
        responses = sorted_runs(seed, [None] * 2, [1, 1], items=3000)
        for response in responses:
            response.time += now - 1.7e9
        assert [alert.severity for alert in alerts_of(responses[:3000])] in ([], ["warning"])
        assert not [a for a in alerts_of(responses) if a.basis == "stream" and a.status == "firing"]


def sweep(knacks, *, shuffled=False):
    """Each subject's one pass over tasks of 800 items, with its knack for each task."""
    random, responses = np.random.default_rng(0), []
    for subject, own in enumerate(knacks):
        items = random.permutation(800 * len(own)) if shuffled else np.arange(800 * len(own))
        scores = 1.0 * (random.logistic(size=len(items)) < np.repeat(own, 800))
        responses += map(Response, repeat(f"m{subject}"), scores.tolist(), items.astype(str).tolist())
    return responses


def test_a_benchmark_sorted_by_task_raises_nothing_though_no_version_marks_it():
    knacks = [(1.5, -1.5, 1.5), (-1.5, 1.5, -1.5), (2, -1, -1), (-1, -1, 2)]
    assert alerts_of(sweep(knacks)) == []
    assert len({alert.name for alert in alerts_of(sweep(knacks, shuffled=True))}) >= 3


def test_one_subject_that_falls_where_the_others_do_not_keeps_its_alert():
    alerts = alerts_of(sweep([(1, 1, 1)] * 4 + [(1, 1, -2)]))
    assert [(alert.name, alert.kind) for alert in alerts] == [("m4", "regression")]


def test_a_first_pass_that_is_run_again_leaves_no_alert_of_its_order():
    first = sweep([(1.5, -1.5)])
    assert len(alerts_of(first)) == 1
    assert alerts_of(first + first + first) == []
