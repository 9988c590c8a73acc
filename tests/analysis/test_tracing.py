"""From a table to a ranking: axes, splits, covariates and the winner."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks import tracing_worlds as worlds
from ogive.streams import Engine
from ogive.streams.tracing import prepare, read_subjects, trace


def school(subjects=60, length=20):
    return worlds.walk(np.random.default_rng(0), (subjects, length))


def parts(data):
    return data.table[: data.training], data.table[data.training :]


@pytest.mark.parametrize("world", ["elo", "growth", "walk", "bkt"])
def test_the_generating_model_wins(world):
    table = worlds.WORLDS[world](np.random.default_rng(0), (300, 100))
    found = trace(table, ["elo", "growth", "walk", "changepoint", "bkt"])
    assert found.best == world == found.ranking.filter(log_evidence_rank=1)["model"].item()
    assert found.ranking["log_loss_gap_low"][-1] > 0


def test_growth_depends_on_a_group_and_on_a_table_of_subjects():
    random = np.random.default_rng(0)
    tutored, hours = np.arange(500) % 2, random.normal(10, 3, 500)
    slopes = 1.0 * tutored + 0.5 * (hours - 10) / 3
    table = worlds.answered(random, random.normal(size=(500, 1)) + slopes[:, None] * np.linspace(0, 1, 61))
    table = table.with_columns(group=np.array(["control", "tutored"])[tutored.repeat(61)])
    subjects = pl.DataFrame({"subject": np.arange(500), "hours": hours}).reverse()
    found = trace(table, ["growth"], subjects=subjects).models["growth"].parameters
    assert 60 * (found["growth: group=tutored"] - found["growth: group=control"]) == pytest.approx(1, abs=0.3)
    assert 60 * found["growth: hours"] == pytest.approx(0.5, abs=0.15)
    assert found["level: hours"] == pytest.approx(0, abs=0.2)


def test_the_filter_is_the_engine_with_every_field():
    table = school(5).with_columns(feedback=pl.Series(["true", "false", None, "hint"] * 25), version=None)
    data = prepare(table)
    engine, words = Engine(selects=False), {"true": True, "false": False}
    rows = [row | {"feedback": words.get(row["feedback"], row["feedback"])} for row in data.table.to_dicts()]
    theta = np.array([decision.theta for decision in engine.respond_many(rows)])
    follows = data.log.previous >= 0
    assert data.log.filtered.ability[follows] == pytest.approx(theta[data.log.previous[follows]], abs=1e-3)


def test_subjects_are_split_whole_and_by_the_seed():
    (training, test), (_, other) = (parts(prepare(school(), seed=seed, with_filter=False)) for seed in (0, 1))
    assert test["subject"].n_unique() == 12
    assert not set(test["subject"]) & set(training["subject"])
    assert set(test["subject"]) != set(other["subject"])


def test_checkpoints_are_split_in_time_and_kept_whole():
    data = prepare(school(1, 100).with_columns(step=1000 * (9 - np.arange(100) // 10)), with_filter=False)
    assert data.axis == "step"
    assert parts(data)[1]["step"].to_list() == [8000] * 10 + [9000] * 10


def test_a_split_column_is_obeyed():
    table = school(3, 2).with_columns(split=pl.Series(["Test", "TEST", "train", "valid", "train ", "test"]))
    assert parts(prepare(table, with_filter=False))[1]["row"].to_list() == [0, 1, 5]
    assert "not used" in prepare(table.with_columns(split=pl.lit("main")), with_filter=False).notes[0]


def test_shuffled_rows_give_the_same_ranking_and_keep_their_order():
    table = school().with_columns(
        time=pl.datetime_range(start := datetime(2026, 1, 1), start + timedelta(hours=1199), "1h")
    )
    order = np.random.default_rng(0).permutation(len(table))
    found, shuffled = (trace(each, ["elo", "filter"]) for each in (table, table[order]))
    assert found.data.log.rows.gap.max() == pytest.approx(1 / 24)
    assert_frame_equal(found.ranking, shuffled.ranking)
    assert_frame_equal(found.predictions[order], shuffled.predictions)


def test_a_row_with_no_time_stays_beside_the_one_before():
    data = prepare(
        school(1, 5).with_columns(time=pl.Series([None, 86_400, None, 0, 172_800])), with_filter=False
    )
    assert data.table["row"].to_list() == [3, 0, 1, 2, 4]
    assert data.log.clock.tolist() == [0, 1, 1, 1, 2]
    assert "no `time`" in data.notes[0]


def test_predictions_are_in_the_responses_own_points():
    plain = trace(school(), ["elo"]).predictions["elo"]
    graded = trace(school().with_columns(score=1 + 4 * pl.col("score"), min_score=1, max_score=5), ["elo"])
    assert graded.predictions["elo"].to_numpy() == pytest.approx(1 + 4 * plain.to_numpy())


def test_a_table_of_subjects_is_read_as_people_save_it(tmp_path):
    (file := tmp_path / "class.csv").write_text("Class 4b\n\nUser ID;Age;row\n007;9,5;front\n\n8;NA;back\n")
    assert read_subjects(file).rows(named=True) == [
        {"subject": "007", "Age": 9.5, "row": "front"},
        {"subject": "8", "Age": None, "row": "back"},
    ]


BAD_INPUT = {
    "no model 'dkt'": (school(), {"models": ["dkt"]}),
    "no model was named": (school(), {"models": []}),
    "`time` cannot be the axis": (school().with_columns(time=5), {"axis": "time"}),
    "`time` is 'Monday'": (school().with_columns(time=pl.lit("Monday")), {}),
    "some have 'tset'": (school(1, 2).with_columns(split=pl.Series(["train", "tset"])), {}),
    "'0' has a training response after": (school(1, 2).with_columns(split=pl.Series(["test", "train"])), {}),
    "too few to hold some out": (school(3, 1), {}),
    "lists '1' twice": (school(), {"subjects": pl.DataFrame({"subject": [1, 1], "age": [8, 9]})}),
    "none of those that responded": (school(), {"subjects": pl.DataFrame({"subject": ["x"], "age": [8]})}),
    "'name' has 300": (
        school(300, 2),
        {"subjects": pl.DataFrame({"subject": range(300), "name": map(str, range(300))})},
    ),
}


@pytest.mark.parametrize("message", BAD_INPUT)
def test_bad_input_is_named(message):
    table, options = BAD_INPUT[message]
    with pytest.raises(ValueError, match=message):
        trace(table, **{"models": ["elo"]} | options)
