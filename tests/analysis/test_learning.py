"""Gains and changes against simulated truth."""

import polars as pl
import pytest

from benchmarks.learning_worlds import CLASS, World, against_truth, simulate
from ogive.models.learning import rules
from ogive.streams.learning import learning

CLASSES = 6


@pytest.fixture(scope="module")
def found():
    return pl.concat(against_truth(CLASS, [3, seed]) for seed in range(CLASSES))


@pytest.mark.parametrize(
    ("table", "names", "tolerance"),
    [("feedback", 2, 0.015), ("skills", 4, 0.015), ("groups", 2, 0.15), ("change", 1, 0.15)],
)
def test_each_effect_is_recovered_over_the_classes(found, table, names, tolerance):
    means = found.filter(table=table).group_by("name").agg(pl.col("value", "truth").mean())
    assert len(means) == names
    assert means["value"].to_list() == pytest.approx(means["truth"].to_list(), abs=tolerance)


@pytest.mark.parametrize(
    ("table", "least_held", "widest"),
    [
        ("feedback", 0.7, 0.08),
        ("skills", 0.7, 0.08),
        ("groups", 0.7, 0.6),
        ("change", 0.6, 0.5),
        ("changes", 0.9, 2.4),
    ],
)
def test_intervals_hold_the_truth_without_being_wide(found, table, least_held, widest):
    rows = found.filter(table=table)
    assert rows["holds"].mean() >= least_held
    assert (rows["high"] - rows["low"]).mean() < widest


def test_a_subjects_change_follows_its_true_one(found):
    assert found.filter(table="changes").select(pl.corr("value", "truth")).item() > 0.5


def test_an_item_fit_that_is_cut_short_says_so(monkeypatch):
    table = simulate(World(subjects=100, items=100), 0)[0]
    assert learning(table).notes == []
    monkeypatch.setattr(rules, "_MOST_ROUNDS", 1)
    assert "did not settle" in learning(table).notes[0]
