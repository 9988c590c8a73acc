"""`ogive simulate` and its Python form, `Study`."""

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from ogive.cli.main import app
from ogive.models.study import IRT, interval
from ogive.streams.simulate import Method, Study


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def log(tmp_path):
    """log.csv, of 300 subjects on 25 items worth 4 points, and the bank.csv that they answered by."""
    random = np.random.default_rng(0)
    a, b, theta = random.uniform(1, 2, 25), random.normal(size=25), random.normal(size=(300, 1))
    right = random.logistic(size=(300, 25)) < a * (theta - b)
    names, skills = [f"q{item}" for item in range(25)], ["sums", "area", "sums;area", "area", None] * 5
    pl.DataFrame({"item": names, "a": a, "b": b, "skill": skills}).write_csv(tmp_path / "bank.csv")
    columns = {"subject": np.repeat(np.arange(300), 25), "item": names * 300, "score": 4 * right.ravel()}
    table = pl.DataFrame({**columns, "max_score": 4})
    table.write_csv(tmp_path / "log.csv")
    return table


def simulate(arguments=""):
    return CliRunner().invoke(app, ["simulate", *arguments.split()])


def steps_of(arguments):
    result = simulate(f"{arguments} --out found")
    assert result.exit_code == 0, result.output
    return pl.read_csv("found/steps.csv"), result.output


def test_the_bare_command_writes_a_table_and_plots(tmp_path):
    result = simulate()
    assert result.exit_code == 0, result.output
    table = pl.read_csv("ogive-simulation/steps.csv")
    assert table["estimator"].unique(maintain_order=True).to_list() == ["rat", "paper", "ml", "eap", "live"]
    assert table["step"].to_list() == list(range(1, 21)) * 5
    assert table.filter(step=20)["mse"].is_between(0.03, 0.06).all()
    assert f"{table['mse'][19]:.3f}" in result.output
    # The error by step, and three subjects' paths for each of the three estimators that have a set.
    assert (tmp_path / "ogive-simulation/report.html").read_text().count("<svg") == 1 + 3 * 3


@pytest.mark.parametrize("selector", ["fisher", "kl", "maat"])
def test_the_study_agrees_with_the_live_engine(selector):
    study = Study.simulated(items=300, subjects=80, earlier=0)
    own, live = (study.run(Method(selector, estimator)).tests for estimator in ("rat", "live"))
    same_so_far = np.cumprod(own.answers.items == live.answers.items, axis=1).T > 0
    assert same_so_far[-1].mean() > 0.8
    assert own.path.members[same_so_far] == pytest.approx(live.path.members[same_so_far], abs=0.01)


def test_noise_hurts_unless_it_is_known_or_learned():
    clean = Study.simulated(items=300, subjects=400, earlier=1000)
    noisy, known = clean.with_noise(0.25, 0.05), clean.with_noise(0.25, 0.05, known=True)
    runs = (clean, "rat"), (noisy, "rat"), (known, "rat"), (noisy, "live")
    outcomes = [study.run(Method(estimator=estimator), [20]) for study, estimator in runs]
    undisturbed, ignored, told, learned = (outcome.figures["mse"] for outcome in outcomes)
    for better, worse in (undisturbed, told), (told, ignored), (learned, ignored):
        assert interval(worse - better).low > 0
    assert outcomes[-1].learned_noise == pytest.approx((0.25, 0.05), abs=0.05)


def test_logged_subjects_are_judged_on_their_meta_sets(log):
    table, output = steps_of("log.csv --selector Fisher,random --estimator rat --estimator live")
    assert "30 logged subjects, tests of 20 from 25 items" in output
    assert table.select("selector", "estimator").n_unique() == 4
    last = table.filter(step=20)
    assert last["auc"].min() > 0.75
    assert last["auc"].max() - last["auc"].min() < 0.01, "after every candidate, all methods know the same"
    assert "60 logged subjects" in steps_of("log.csv --validation --estimator ml --length 3")[1]


def test_held_out_subjects_are_not_fitted(log):
    """If the answers of one tested subject change, the fit stays as it was."""
    before = Study.logged("log.csv")
    answers = log["score"].to_numpy().reshape(300, 25) // 4
    items, scores, _ = before.subjects.askable
    (subject,) = np.flatnonzero((answers[:, items[0]] == scores[0]).all(axis=1))
    log.with_columns(score=pl.when(subject=subject).then(4 - pl.col("score")).otherwise("score")).write_csv(
        "log.csv"
    )
    after = Study.logged("log.csv")
    assert np.array_equal(after.subjects.askable.scores[0], 1 - scores[0])
    assert np.array_equal(after.model.slopes, before.model.slopes)


def test_a_calibrated_bank_is_used_as_it_is(log):
    bank = pl.read_csv("bank.csv").head(20)
    bank.write_csv("bank.csv")
    output = steps_of("log.csv --bank bank.csv --estimator rat")[1]
    assert "tests of 16 from 20 items" in output
    assert "has not calibrated: 1,500" in output
    assert "tests of 20 from 20 items" in steps_of("--bank bank.csv --subjects 20 --estimator rat")[1]


def test_only_first_attempts_count(log):
    clean = steps_of("log.csv --estimator rat")[0]
    pl.concat([log, log.with_columns(score=4 - pl.col("score"))]).write_csv("log.csv")
    table, output = steps_of("log.csv --estimator rat")
    assert table.equals(clean)
    assert "repeating a subject and item: 7,500" in output


@pytest.mark.parametrize(
    ("arguments", "description"),
    [
        (
            "log.csv --bank bank.csv --model ncdm --selector maat",
            "logged subjects, tests of 4 from 25 items, ncdm in 3",
        ),
        (
            "log.csv --model mirt --synthetic --selector kl",
            "simulated subjects, tests of 4 from 25 items, mirt in 2",
        ),
        ("--bank bank.csv --model mirt", "mirt in 3 dimensions"),
        ("--items 20 --selector bobcat --guess 0.2 --known-noise", "20.0% guesses and 0.0% slips, known"),
    ],
)
def test_models_selectors_and_subjects_combine(log, arguments, description):
    table, output = steps_of(f"{arguments} --length 4 --subjects 30 --estimator bagging,eap")
    assert description in output
    assert len(table) == 8
    assert np.isfinite(table.drop("selector", "estimator").to_numpy()).all()


def test_the_seed_decides_the_result():
    first, again, other = (
        steps_of(f"--subjects 1 --length 1 --earlier 5 --seed {seed}")[0] for seed in (1, 1, 2)
    )
    assert first.equals(again)
    assert not first.equals(other)


def test_few_subjects_come_with_a_warning():
    assert "intervals are too narrow" in steps_of("--subjects 29 --length 1 --estimator ml")[1]
    assert "intervals are too narrow" not in steps_of("--subjects 30 --length 1 --estimator ml")[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--selector best", "the selector 'best' is not one of random, fisher"),
        ("--estimator live --model mirt", "takes the model irt"),
        ("--guess 25", "shares, such as 0.25"),
        ("--items 5 --length 6", "`length` is 6, outside 1 to 5"),
        ("--subjects 0", "`subjects` is 0"),
        ("--subjects 100000 --estimates 100", "test fewer subjects"),
        ("--synthetic", "need files"),
        ("--out log.csv", "log.csv is a file"),
        ("--bank names.csv", "the item 'q1' needs an `a` and a `b`"),
        ("log.csv --model ncdm", "needs skills"),
        ("log.csv --length 21", "the longest possible test has 20"),
        ("few.csv", "at least 10 of them, and there are 4"),
        ("absent.csv", "absent.csv"),
    ],
)
def test_bad_input_is_named(log, tmp_path, arguments, cause):
    log.head(100).write_csv("few.csv")
    (tmp_path / "names.csv").write_text("item,skill\nq1,sums\n")
    result = simulate(arguments)
    assert result.exit_code == 2
    assert cause in result.output
    assert not (tmp_path / "ogive-simulation").exists()


def test_a_model_in_several_dimensions_cannot_be_live():
    with pytest.raises(ValueError, match="takes the model irt"):
        Study.simulated(IRT.random(30, 2)).run(Method(estimator="live"))
