"""Pairs in the engine, against simulated truth."""

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.coupled_worlds import league, measure
from ogive.engine.step import facet_batch


def test_abilities_and_position_bias_are_recovered():
    responses, abilities = league(1, position_bias=0.4)
    engine = measure(responses)
    rows = sorted(engine.leaderboard(), key=lambda row: row.subject)
    assert [row.ability.value for row in rows] == pytest.approx(abilities, abs=0.15)
    ranks = 1 + np.argsort(np.argsort(-abilities))
    assert all(row.best_rank <= rank <= row.worst_rank for row, rank in zip(rows, ranks, strict=True))
    (judge,) = engine.judges()
    assert judge.position_bias.value == pytest.approx(0.4, abs=0.08)
    assert (judge.severity, engine.alerts) == (None, [])


def test_the_one_who_fell_is_named_and_not_its_opponents():
    (alert,) = measure(league(2, fall=0.8)[0]).alerts
    assert (alert.name, alert.kind) == ("p0", "regression")
    assert alert.low < -0.8 < alert.high


def test_groups_that_never_met_are_kept_apart_and_asked_to_meet():
    engine = measure(league(3, games=2000, islands=2)[0])
    groups = {row.subject: row.group for row in engine.leaderboard()}
    assert groups["p0"] == groups["p2"] != groups["p1"] == groups["p3"]
    assert max(row.worst_rank for row in engine.leaderboard()) == 4
    assert (
        groups[engine.respond({"subject": "p0", "opponent": "p2", "score": 1}).next_opponent] == groups["p1"]
    )


def test_the_next_opponent_is_the_least_known():
    engine = measure(league(4, games=2000)[0])
    engine.respond({"subject": "newcomer", "opponent": "p1", "score": 0.5})
    assert engine.respond({"subject": "p0", "opponent": "p1", "score": 1}).next_opponent == "newcomer"


def test_a_knack_for_some_prompts_is_no_change_in_a_file_sorted_by_prompt():
    responses = [
        replace(r, time=None, item=f"q{prompt}") for prompt in range(12) for r in league(prompt, games=400)[0]
    ]
    assert measure(responses).alerts == []


def test_players_past_the_limit_still_get_ratings(monkeypatch):
    monkeypatch.setattr(facet_batch, "MAX_CONTENDERS", 12)
    monkeypatch.setattr(facet_batch, "MAX_GRADED_CONTENDERS", 6)
    responses, abilities = league(5, players=16)
    engine = measure(responses)
    assert (len(engine.leaderboard()), engine.alerts) == (12, [])
    assert np.corrcoef([engine.next(f"p{player}").theta for player in range(16)], abilities)[0, 1] > 0.95
