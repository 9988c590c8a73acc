"""Whole tables resolve their ids as the engine does."""

import random

import polars as pl
import pytest

from ogive.analysis.resent import as_corrected
from ogive.streams import Engine
from ogive.streams.calibrate import calibrate
from ogive.streams.files import read_table
from ogive.streams.leaderboard import leaderboard


def resent_rows(seed):
    chance = random.Random(seed)
    rows = [{"subject": subject, "id": None, "score": 1, "item": "first"} for subject in "ab"]
    for _ in range(60):
        row = {"subject": chance.choice("ab"), "id": str(chance.randrange(12))}
        row |= {"void": True} if chance.random() < 0.1 else {"score": chance.randrange(2)}
        row |= {"item": f"q{row['id']}", "revision": chance.choice([None, None, None, 1, 2])}
        rows.append(row)
    return rows


@pytest.mark.parametrize("seed", range(8))
def test_the_rows_that_stand_are_those_that_the_engine_keeps(seed):
    rows = resent_rows(seed)
    engine = Engine()
    engine.respond_many(rows)
    table = as_corrected(read_table(pl.DataFrame(rows, infer_schema_length=None)))
    for subject in "ab":
        kept = [(each.id, each.score) for each in engine.responses(subject).responses]
        assert table.filter(subject=subject).select("id", "score").rows() == kept


def test_calibration_follows_regrades_and_voids_and_lets_subjects_share_ids():
    chance = random.Random(1)
    clean = [
        {"subject": f"s{subject}", "item": f"q{item}", "id": str(item), "score": int(chance.random() < 0.6)}
        for subject in range(40)
        for item in range(5)
    ]
    miskeyed = [row | {"score": 1 - row["score"]} if row["item"] == "q2" else row for row in clean]
    copied = {"subject": "s0", "item": "q9", "id": "copied"}
    sent = [*miskeyed, copied | {"score": 1}, *clean, copied | {"void": True}]
    expected = calibrate(pl.DataFrame(clean).drop("id")).bank
    found = calibrate(pl.DataFrame(sent, infer_schema_length=None)).bank
    assert found.items == expected.items
    assert found.b == pytest.approx(expected.b)


def test_a_game_that_is_logged_from_both_sides_under_one_id_counts_once():
    games = pl.DataFrame({"subject": "a", "opponent": "b", "score": [1, 1, 0], "id": ["1", "2", "3"]})
    other_side = games.with_columns(subject="opponent", opponent="subject", score=1 - pl.col("score"))
    assert leaderboard(pl.concat([games, other_side])).standings.equals(leaderboard(games).standings)
