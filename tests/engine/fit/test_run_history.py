"""Runs that arrive in a misleading order."""

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import spearmanr

from ogive.models.bank import Bank
from ogive.streams import Engine, Response


def sorted_run(subject, version, day, right, *, right_first):
    scores = np.sort(np.arange(600) < 600 * right)[:: -1 if right_first else 1]
    return [
        Response(subject, float(score), f"q{n}", version=version, time=day * 86_400, skill=f"task-{n // 200}")
        for n, score in enumerate(scores)
    ]


def test_trajectories_follow_the_scores_of_runs_that_are_sorted_by_outcome():
    engine = Engine()
    for subject, shares in {"rising": (0.4, 0.6), "falling": (0.85, 0.5)}.items():
        for day, right in enumerate(shares):
            engine.respond_many(sorted_run(subject, f"v{day}", day, right, right_first=day == 0))
    (low, high), (top, middle) = (
        [p.mean for p in engine.trajectory(name).points] for name in ("rising", "falling")
    )
    assert low < middle < high < top
    versions = engine.subject("falling").versions
    assert (versions["v0"].theta, versions["v1"].theta) == pytest.approx((top, middle), abs=0.15)


def test_a_run_on_a_known_bank_gets_the_ability_that_its_total_implies():
    engine = Engine(Bank.of([f"q{n}" for n in range(600)], b=0.5))
    engine.respond_many(sorted_run("model", "v1", 1, 0.7, right_first=False))
    found = engine.subject("model").versions["v1"]
    assert found.theta == pytest.approx(0.5 + logit(0.7), abs=0.01)
    assert found.se == pytest.approx((600 * 0.7 * 0.3) ** -0.5, rel=0.02)


def test_theta_covers_the_mean_of_skills_that_really_differ():
    random, skills = np.random.default_rng(0), np.arange(90) % 3
    engine = Engine(Bank.of([f"q{n}" for n in range(90)], a=1.5, b=0, skills=[(f"s{k}",) for k in skills]))
    covered = []
    for subject in range(400):
        abilities = random.normal(0, 0.7) + random.normal(0, 0.8, 3)
        scores = random.random(90) < expit(1.5 * abilities[skills])
        last = engine.respond_many(Response(str(subject), float(y), f"q{n}") for n, y in enumerate(scores))[
            -1
        ]
        covered.append(abs(last.theta - abilities.mean()) < 1.96 * last.se)
    assert np.mean(covered[100:]) > 0.87


def test_models_that_arrive_from_weakest_to_strongest_are_ranked_by_their_scores():
    random, engine, totals = np.random.default_rng(1), Engine(), {}
    difficulties = np.sort(random.normal(0, 1.5, 400))
    for number, ability in enumerate(np.linspace(-3, 2, 25) + random.normal(0, 0.5, 25)):
        scores = random.random(400) < expit(ability - difficulties)
        totals[f"model-{number}"] = scores.sum()
        engine.respond_many(
            Response(f"model-{number}", float(y), f"q{n}", skill=f"task-{n // 50}", time=number * 86_400)
            for n, y in enumerate(scores)
        )
    assert spearmanr([engine.subject(name).theta for name in totals], list(totals.values()))[0] > 0.99


@pytest.mark.parametrize("version", ["b", None])
def test_a_skill_is_scored_on_its_whole_run_and_not_on_its_last_block(version):
    def run(subject, version, shares):
        return [
            Response(subject, int(n >= 200 * (1 - share)), f"{skill}{n}", skill=skill, version=version)
            for skill, share in shares.items()
            for n in range(200)
        ]

    engine = Engine(selects=False)
    engine.respond_many(run("model" if version else "other", version and "a", {"x": 0.5, "y": 0.5}))
    engine.respond_many(run("model", version, {"x": 0.3, "y": 0.7}))
    skills = engine.subject("model").skills
    assert skills["x"].theta + 0.8 < engine.subject("model").theta < skills["y"].theta - 0.8
