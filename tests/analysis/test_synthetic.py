from functools import cache

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.stats import ks_2samp
from typer.testing import CliRunner

from ogive.cli.main import app
from ogive.models.synthetic import SequenceLog, gaps_between, sample_statistics
from ogive.streams.files import read_table
from ogive.streams.simulate import generate


@cache
def school(gain=0.0, subjects=600, length=30):
    """Everybody meets the items in an order of their own, and gains so many logits on the way."""
    random = np.random.default_rng(0)
    item = random.permuted(np.tile(np.arange(length), (subjects, 1)), axis=1)
    theta = random.normal(size=(subjects, 1)) + gain * np.linspace(-0.5, 0.5, length)
    logits = random.uniform(0.6, 2, length)[item] * (theta - random.normal(size=length)[item])
    score = (random.logistic(size=item.shape) < logits).astype(int)
    subject = np.repeat([f"real-{n}" for n in range(subjects)], length)
    return pl.DataFrame(
        {"subject": subject, "item": item.ravel(), "score": score.ravel(), "group": "private"}
    )


def test_static_subjects_are_as_close_as_real_ones():
    made = generate(school(), "static", subjects=40)
    assert made.gaps.classifier < 0.6
    assert np.all(np.array(made.gaps[:5]) < 1.5 * np.array(made.real_gaps[:5]) + 0.04)
    assert (
        made.responses.columns == ["subject", "item", "score"] and made.responses["subject"].n_unique() == 40
    )
    assert made.responses.equals(generate(school(), "static", subjects=40).responses)
    assert not made.responses.equals(generate(school(), "static", subjects=40, seed=1).responses)


def test_only_changing_subjects_pass_for_learners():
    static, changing = (generate(school(gain=2.5), kind, subjects=1) for kind in ("static", "changing"))
    assert static.gaps.classifier > 0.8 and changing.gaps.classifier < 0.65
    assert (
        changing.gaps.learning_curve < changing.real_gaps.learning_curve + 0.04 < static.gaps.learning_curve
    )


def test_new_subjects_are_no_copies():
    def patterns(table):
        return set(map(tuple, table.group_by("subject").agg("score")["score"].to_list()))

    assert len(patterns(generate(school(), "static", subjects=300).responses) & patterns(school())) < 10


def test_grades_keep_their_levels_and_their_spread():
    random = np.random.default_rng(1)
    grades = np.digitize(random.normal(size=(800, 1)) + random.normal(0, 0.7, (800, 6)), [-1.5, 0, 0.4]) + 1
    subject, item = np.divmod(np.arange(grades.size), 6)
    table = pl.DataFrame(
        {"subject": subject, "item": item, "score": grades.ravel(), "min_score": 1, "max_score": 4}
    )
    made = generate(table, "static", subjects=2000)
    shares = [np.bincount(each["score"]) / len(each) for each in (made.responses, table)]
    assert_allclose(*shares, atol=0.05)
    assert made.gaps.item_correlations < 0.1


def test_a_changing_model_keeps_its_checkpoints():
    random = np.random.default_rng(2)
    subject, step, item = (each.ravel() for each in np.mgrid[:20, 3:-1:-1, :25])
    score = random.logistic(size=len(step)) < step - 1.5
    table = pl.DataFrame({"subject": subject, "step": step, "item": item, "score": score})
    means = (
        generate(table, subjects=30).responses.group_by("step").agg(pl.mean("score")).sort("step")["score"]
    )
    assert means[0] < 0.35 and means[3] > 0.65
    assert "step" not in generate(table, "static", subjects=2).responses


def test_the_statistics_equal_their_plain_forms():
    random = np.random.default_rng(3)
    tables = [(random.random((50, 4)) < chance).astype(float) for chance in (0.4, 0.6)]
    logs = [SequenceLog(*np.divmod(np.arange(200), 4), each.ravel(), np.zeros(4, int)) for each in tables]
    one, other = sample_statistics(logs, logs[0])
    assert_allclose(one.item_means, tables[0].mean(axis=0))
    assert_allclose(one.correlations, np.corrcoef(tables[0].T)[np.triu_indices(4, 1)])
    assert one.streaks[1, 3] == pytest.approx(tables[0].all(axis=1).mean())
    expected = ks_2samp(*(each.mean(axis=1) for each in tables)).statistic
    assert gaps_between(one, other, random).scores == pytest.approx(expected)


def run(tmp_path, table, *options):
    table.write_csv(tmp_path / "log.csv")
    return CliRunner().invoke(app, ["simulate", str(tmp_path / "log.csv"), "--out", str(tmp_path), *options])


def test_the_command_writes_a_response_file_and_a_report(tmp_path):
    result = run(tmp_path, school(), "--generate", "static", "--subjects", "7")
    assert result.exit_code == 0, result.output
    assert "a classifier cannot tell" in result.output
    assert len(read_table(tmp_path / "responses.csv")) == 7 * 30
    assert pl.read_csv(tmp_path / "realism.csv").shape == (6, 3)
    assert (tmp_path / "report.html").read_text().count("<svg") == 5


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (90, [], "needs a log of 10 subjects"),
        (900, ["--length", "5"], "--length is for adaptive tests"),
        (900, ["--subjects", "0"], "`subjects` must be from 1"),
    ],
    ids=["few", "option", "none"],
)
def test_the_command_names_what_is_wrong(tmp_path, rows, options, message):
    result = run(tmp_path, school()[:rows], "--generate", "changing", *options)
    assert result.exit_code == 2 and message in result.output
