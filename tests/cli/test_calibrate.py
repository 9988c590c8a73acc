"""`ogive calibrate`, from files as users have them to a bank that can be read back."""

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from ogive.cli.main import app
from ogive.models.calibration import Responses
from ogive.models.calibration import calibrate as calibrate_arrays
from ogive.streams.calibrate import calibrate
from ogive.streams.files import read_bank

ITEMS = [f"q{number}" for number in range(8)]
DIFFICULTY = np.linspace(-1, 1, 8)


def scores_of(cuts=(0.0,), subjects=300, seed=0, mean=0.0):
    random = np.random.default_rng(seed)
    noisy = 1.4 * (random.normal(mean, size=(subjects, 1)) - DIFFICULTY) + random.logistic(size=(subjects, 8))
    return (noisy[:, :, None] > cuts).sum(axis=2)


def wide(scores):
    return pl.DataFrame(scores, ITEMS).insert_column(
        0, pl.Series("subject", [f"s{n}" for n in range(len(scores))])
    )


def long(scores, **constants):
    table = wide(scores).unpivot(index="subject", variable_name="item", value_name="score")
    return table.with_columns(**{name: pl.lit(value) for name, value in constants.items()})


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command on a table. Returns what it printed and, if it succeeded, the bank."""
    monkeypatch.chdir(tmp_path)

    def run(table, *options, code=0, out="bank.csv"):
        table.write_csv("responses.csv")
        result = CliRunner().invoke(app, ["calibrate", "responses.csv", "--out", out, *options])
        assert result.exit_code == code, result.output
        return result.output if code else (result.output, read_bank(out))

    return run


def assert_same(bank, other):
    rows = [other.items.index(item) for item in bank.items]
    for name in ("a", "b", "thresholds"):
        np.testing.assert_allclose(getattr(bank, name), getattr(other, name)[rows], atol=1e-3)


def test_long_shuffled_and_wide_tables_give_the_fit_of_the_arrays(run):
    scores = scores_of()
    fit = calibrate_arrays(Responses.from_matrix(scores), prior=False)
    for table in wide(scores), long(scores).sample(fraction=1, shuffle=True, seed=1):
        printed, bank = run(table, "--no-prior")
        assert_same(bank, fit.bank(ITEMS))
        assert f"log-likelihood: {fit.log_likelihood:.3f}" in printed
    written = pl.read_csv("bank.csv").sort("item")
    assert written.columns == ["item", "a", "b", "a_se", "b_se", "flags"]
    np.testing.assert_allclose(written["b_se"], fit.errors.b, rtol=1e-3)


@pytest.mark.parametrize("model", ["2pl", "graded", "4PL"])
def test_an_item_worth_0_or_4_points_is_one_observation(run, model):
    _, plain = run(long(scores_of()), "--model", model)
    _, points = run(long(4 * scores_of(), max_score=4), "--model", model)
    assert_same(points, plain)
    assert points.thresholds.size == 0


def test_grades_may_start_at_1(run):
    grades = scores_of([-1, 0, 1])
    _, from_0 = run(long(grades, max_score=3), "--model", "graded")
    assert from_0.thresholds.shape == (8, 3)
    assert_same(run(long(grades + 1, min_score=1, max_score=4), "--model", "graded")[1], from_0)
    assert_same(run(wide(grades + 1), "--model", "graded", "--min-score", "1")[1], from_0)


@pytest.mark.parametrize("prior", ["--prior", "--no-prior"])
@pytest.mark.parametrize(("step", "most", "thresholds"), [(2, 4, 4), (1, 5, 5), (0.5, 2, 4), (25, 100, 4)])
def test_every_level_of_the_range_has_a_threshold(run, prior, step, most, thresholds):
    _, bank = run(long(step * scores_of([-1, 1]), max_score=most), "--model", "graded", prior)
    assert np.isfinite(bank.thresholds).sum(axis=1).tolist() == [thresholds] * 8


def test_partial_credit_fractions_and_counts(run):
    points = scores_of([-1, 0, 1])
    printed, partial = run(long(points, max_score=3))
    assert "items with partial credit, taken as a share of one answer: 8" in printed
    _, fractions = run(long(points / 3, score_type="fraction"), "--model", "graded")
    assert_same(fractions, partial)
    _, counts = run(long(points, max_score=3), "--score-type", "count")
    assert counts.score_types == ["count"] * 8
    one_by_one = pl.concat(long((points > trial).astype(int)) for trial in range(3))
    assert_same(run(one_by_one, "--repeats", "all")[1], counts)
    assert_same(run(one_by_one)[1], partial)


def test_first_attempts_go_by_time(run):
    attempts = pl.concat([long(scores_of(seed=1), time=2000), long(scores_of(), time=1000)])
    printed, bank = run(attempts, "--repeats", "first")
    assert "rows that repeat a subject and item: 2,400" in printed
    assert_same(bank, run(long(scores_of()))[1])


def test_errors_retries_and_one_off_prompts_are_counted_and_left_out(run):
    table = long(scores_of()).with_row_index("id")
    strays = pl.DataFrame(
        {"subject": ["s0", "s1"], "item": ["q0", None], "score": [None, 1], "error": ["timeout", None]}
    )
    printed, bank = run(pl.concat([table, table.head(3), strays], how="diagonal"))
    for reason in ("a repeated `id`: 3", "an `error`: 1", "no `item`: 1"):
        assert f"rows left out for {reason}" in printed
    assert_same(bank, run(table)[1])


def test_each_version_and_step_has_its_own_ability(run):
    number = pl.col("subject").str.strip_prefix("s").cast(int)
    table = long(scores_of()).with_columns(subject=pl.lit("model"), version=number % 2, step=number // 2)
    _, bank = run(table, "--abilities", "abilities.csv")
    assert_same(bank, run(long(scores_of()))[1])
    abilities = pl.read_csv("abilities.csv")
    assert abilities.columns == ["subject", "version", "step", "theta", "se"]
    assert np.corrcoef(abilities["theta"], scores_of().sum(axis=1))[0, 1] > 0.98


def test_one_of_several_scales_must_be_chosen(run):
    table = pl.concat([long(scores_of(), scale="maths"), long(scores_of(seed=1), scale="verbal")])
    assert "2 scales ('maths', 'verbal'): choose one with --scale" in run(table, code=2)
    assert "no response is on the scale 'art'" in run(table, "--scale", "art", code=2)
    assert_same(run(table, "--scale", "verbal")[1], run(long(scores_of(seed=1)))[1])


@pytest.mark.parametrize("model", ["rasch", "2pl", "graded"])
def test_a_reversed_key_is_named(run, model):
    scores = scores_of([-0.5, 0.5])
    scores[:, 3] = 2 - scores[:, 3]
    printed, bank = run(wide(scores), "--model", model)
    assert "check the key): 'q3'\n" in printed
    assert np.flatnonzero(bank.a < 0).tolist() == [3]
    assert pl.read_csv("bank.csv")["flags"].to_list() == [None] * 3 + ["reversed_key"] + [None] * 4


@pytest.mark.parametrize(("model", "cuts"), [("2pl", [0]), ("graded", [-1, 1])])
def test_anchors_carry_the_scale_to_abler_subjects(run, model, cuts):
    _, old = run(wide(scores_of(cuts, 3000)), "--model", model, out="old.csv")
    table = wide(scores_of(cuts, 3000, seed=1, mean=0.8)).rename(
        {item: f"new {item}" for item in ITEMS[1::2]}
    )
    printed, new = run(table, "--model", model, "--anchor-bank", "old.csv")
    assert (new.b[::2] == old.b[::2]).all() and (new.thresholds[::2] == old.thresholds[::2]).all()
    np.testing.assert_allclose(new.b, old.b, atol=0.2)
    assert float(printed.split("abilities: mean ")[1].split(",")[0]) == pytest.approx(0.8, abs=0.1)


def test_skills_are_kept_and_can_be_dimensions(run):
    scores = np.hstack([scores_of()[:, :4], scores_of(seed=1)[:, 4:]])
    skill = pl.when(pl.col("item") < "q4").then(pl.lit("algebra")).otherwise(pl.lit("geometry"))
    table = long(scores).with_columns(skill=skill)
    printed, bank = run(table, "--by-skill")
    assert bank.skills == [("algebra",)] * 4 + [("geometry",)] * 4
    assert abs(float(printed.split("with 'algebra' ")[1].split()[0])) < 0.25
    assert (pl.read_csv("bank.csv")["slope:geometry"] > 0).to_list() == [False] * 4 + [True] * 4
    table.select("item", "skill").unique().write_csv("items.csv")
    assert_same(run(long(scores), "--by-skill", "--item-table", "items.csv")[1], bank)
    assert "have no `skill`" in run(long(scores), "--by-skill", code=2)
    assert (run(long(scores), "--dimensions", "2")[1].a > 0.3).all()


def test_refusals(run):
    table = long(scores_of())
    assert "already an input" in run(table, out="responses.csv", code=2)
    assert "there is no folder" in run(table, out="absent/bank.csv", code=2)
    assert "responses.csv:2" in run(long(scores_of() + 2), code=2)
    assert "no response has both" in run(long(scores_of(), error="down"), code=2)
    assert "several opponents" in run(table.with_columns(opponent=pl.col("subject").reverse()), code=2)


def test_a_table_in_memory(run):
    table = long(scores_of())
    assert_same(calibrate(table).bank, run(table)[1])
    with pytest.raises(ValueError, match="row 0 of the table"):
        calibrate(table.with_columns(score=float("nan")))


def test_a_scale_where_lower_is_better_gets_the_bank_of_the_turned_scores():
    scores = scores_of()
    turned, plain = calibrate(long(1 - scores), lower_is_better=True), calibrate(long(scores))
    np.testing.assert_allclose(turned.bank.b, plain.bank.b)


def test_grades_that_seem_to_start_at_one_are_pointed_out(run):
    table = long(scores_of(cuts=(-1, 0, 1)) + 1, max_score=4)
    assert "see --min-score" in run(table, "--model", "graded")[0]
    assert "see --min-score" not in run(table, "--model", "graded", "--min-score", "1")[0]
