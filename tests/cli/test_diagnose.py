"""`ogive diagnose` and its Python function, on tables as users have them."""

import re

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit
from typer.testing import CliRunner

from benchmarks.diagnose_worlds import long_table
from ogive.cli.main import app
from ogive.reports.pages.diagnosis import write_diagnosis
from ogive.streams.diagnose import diagnose

FAULTS = {"0": "reversed_key", "1": "no_signal"}


def chances(subjects=400, items=24):
    theta = np.random.default_rng(0).normal(size=(subjects, 1))
    chance = expit(1.5 * theta - np.linspace(-1.5, 1.5, items))
    chance[:, 0], chance[:, 1] = 1 - chance[:, 0], 0.5
    return chance


def exam(chance=None):
    chance = chances() if chance is None else chance
    return long_table(np.random.default_rng(1).binomial(1, chance))


def faults_in(found):
    return dict(found.items.select("item", "flags").drop_nulls().rows())


def run(tmp_path, table, *options):
    table.write_csv(tmp_path / "responses.csv")
    return CliRunner().invoke(
        app, ["diagnose", str(tmp_path / "responses.csv"), "--out", str(tmp_path / "out"), *options]
    )


def read(tmp_path, name):
    return pl.read_csv(tmp_path / "out" / f"{name}.csv", infer_schema=False)


def test_the_command_leads_with_what_to_fix(tmp_path):
    chance = chances()
    chance[::2, 10] = expit(np.log(chance[::2, 10] / (1 - chance[::2, 10])) + 2)
    chance[:, 11], chance[:, 12] = 1, 0.995 + chance[:, 12] / 200
    table = exam(chance).with_columns(
        group=pl.when(pl.col("subject") % 2 == 0).then(pl.lit("even")).otherwise(pl.lit("odd"))
    )
    result = run(tmp_path, pl.concat([table, table.filter(item=5).with_columns(item=pl.lit(99, pl.Int64))]))
    assert result.exit_code == 0
    assert result.stdout.splitlines()[1].startswith(
        "- Check the key of 1 item. Abler subjects score lower on '0'"
    )
    items = read(tmp_path, "items")
    assert (items.select("item", "flags").rows()[:2], items["flags"].count()) == (list(FAULTS.items()), 2)
    assert read(tmp_path, "pairs").select("item", "other").rows() == [("5", "99")]
    biased = read(tmp_path, "dif").filter(biased="true")
    assert biased.select("item", "group", "against").rows() == [("10", "odd", "even")]
    assert float(biased["effect"][0]) < -1
    page = (tmp_path / "out" / "report.html").read_text()
    assert page.index("Check the key") < page.index("One dimension is enough") < page.index("<svg")
    assert all(f'id="{target}"' in page for target in re.findall(r'<a href="#([^"]+)"', page))


def test_the_ranking_is_given_with_and_without_the_flagged_items():
    table = exam()
    subjects = diagnose(table).subjects.sort(pl.col("subject").cast(int))
    for suffix, rows in ("_with_flagged", table), ("", table.filter(pl.col("item") > 1)):
        means = rows.group_by("subject").agg(pl.col("score").mean()).sort("subject")["score"]
        assert subjects["score" + suffix].to_list() == pytest.approx(means.to_list())
        assert subjects["rank" + suffix].to_list() == means.rank("min", descending=True).to_list()


def test_subjects_who_met_harder_items_are_not_ranked_lower_for_it():
    chance = chances(items=60)
    easy = pl.col("subject") % 2 == 0
    table = exam(chance).filter(pl.when(easy).then(pl.col("item") < 40).otherwise(pl.col("item") >= 20))
    sides = diagnose(table).subjects.group_by(pl.col("subject").cast(int) % 2).agg(pl.mean("rank", "score"))
    assert np.ptp(sides["score"].to_numpy()) > 0.1
    assert np.ptp(sides["rank"].to_numpy()) < 30


def graded(random, chance):
    grade = (random.logistic(np.log(chance / (1 - chance)))[..., None] > [-2, -0.7, 0.7, 2]).sum(axis=2)
    return long_table(grade + 1).with_columns(min_score=1, max_score=5)


FORMS = {
    "sparse": lambda random, chance: exam(chance).sample(fraction=0.7, seed=0),
    "grades": graded,
    "fractions": lambda random, chance: long_table(random.beta(8 * chance, 8 * (1 - chance))),
    "close ratings": lambda random, chance: long_table(random.normal(0.7 + chance / 10, 0.02)),
    "counts": lambda random, chance: long_table(random.binomial(200, chance)).with_columns(max_score=200),
    "repeats": lambda random, chance: pl.concat([long_table(random.binomial(1, chance)) for _ in range(3)]),
    "checkpoints": lambda random, chance: exam(chance).with_columns(
        subject=pl.col("subject") // 20, step=pl.col("subject") % 20
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_score_shows_the_same_faults(form):
    assert faults_in(diagnose(FORMS[form](np.random.default_rng(2), chances()))) == FAULTS


def test_wide_and_shuffled_files_give_the_same_items(tmp_path):
    table = exam().with_columns(item="q" + pl.col("item").cast(str))
    table.pivot("item", index="subject").write_csv(tmp_path / "wide.csv", separator=";")
    table.sample(fraction=1, shuffle=True, seed=0).write_ndjson(tmp_path / "long.jsonl")
    for name in "wide.csv", "long.jsonl":
        assert_frame_equal(diagnose(tmp_path / name).items, diagnose(table).items, abs_tol=1e-3)


def test_a_mapping_in_the_settings_is_used_beside_a_facet(tmp_path):
    (tmp_path / "ogive.toml").write_text('[mapping]\nsubject = "who"\n')
    table = conditions().rename({"subject": "who"})
    assert run(tmp_path, table, "--config", str(tmp_path / "ogive.toml"), "--facet", "format").exit_code == 0
    sources = read(tmp_path, "variance")["source"]
    assert ("subject × format" in sources, sources.str.contains("temperature").any()) == (True, False)


def test_scales_are_judged_apart_and_one_without_scores_is_named(tmp_path):
    sound = exam().filter(pl.col("item") > 1).with_columns(item=pl.col("item") - 2, scale=pl.lit("a"))
    failed = sound.head(1).with_columns(scale=pl.lit("c"), error=pl.lit("timeout"))
    table = pl.concat([sound, exam().with_columns(scale=pl.lit("b")), failed], how="diagonal")
    result = run(tmp_path, table)
    assert read(tmp_path, "items").drop_nulls("flags").select("scale", "item").rows() == [
        ("b", "0"),
        ("b", "1"),
    ]
    assert "the scale 'c' was left out" in result.stdout
    assert list(diagnose(table, scale="a").scales) == ["a"]


def conditions():
    """Subjects differ by judge and by format, and not by temperature."""
    random = np.random.default_rng(0)
    subject, item, judge, form, heat = np.indices((60, 8, 3, 2, 2)).reshape(5, -1)
    score = random.normal(0, 2, 60)[subject] + random.normal(size=len(subject))
    score += random.normal(size=(60, 3))[subject, judge] + random.normal(size=(60, 2))[subject, form]
    columns = {"format": np.array(["short", "long"])[form], "temperature": np.array(["cold", "hot"])[heat]}
    return pl.DataFrame(
        {"subject": subject, "item": item, "judge": judge, "score": 0.5 + score / 40, **columns}
    )


@pytest.mark.parametrize(
    ("columns", "facet"),
    [
        ({"format": pl.col("format"), "temperature": pl.col("temperature")}, "format"),
        ({"tags": pl.format("format={};temperature:{}", "format", "temperature")}, "format"),
        ({"tags": pl.format("{};{}", "format", "temperature")}, "long/short"),
        ({"group": pl.col("format"), "session": pl.col("temperature")}, "group"),
        ({"session": pl.col("format")}, "occasion"),
    ],
    ids=["columns", "named tags", "plain tags", "group", "session"],
)
def test_conditions_become_facets_however_they_are_written(tmp_path, columns, facet):
    conditions().select("subject", "item", "judge", "score", **columns).write_csv(tmp_path / "rated.csv")
    variance = diagnose(tmp_path / "rated.csv").variance.filter(pl.col("share") > 0.03)
    found = dict(variance.select(pl.col("source").str.replace(".*residual", "residual"), "variance").rows())
    expected = {"subject": 4, "subject × judge": 1, f"subject × {facet}": 1, "residual": 1}
    assert {source: value * 40**2 for source, value in found.items()} == pytest.approx(expected, rel=0.5)


def test_the_report_says_how_many_judges_a_reliability_takes(tmp_path):
    table = conditions().filter(format="short", temperature="hot")
    needed = diagnose(table).scales["default"].study.needed("judge", 0.97)
    assert 5 <= needed <= 15  # 5 / (5 + 1 / n + 1 / 8n) is 0.97 at n = 7.3
    assert f"It takes {needed} judges in place of 3." in run(tmp_path, table, "--reliability", "0.97").stdout


def test_a_column_that_may_be_an_outcome_is_a_facet_only_if_named(tmp_path):
    exam().with_columns(hints=pl.int_range(pl.len()) % 5).write_csv(file := tmp_path / "exam.csv")
    unasked = diagnose(file).scales["default"]
    assert "hints" not in unasked.study.sizes
    assert "'hints' may be an outcome" in unasked.notes[0]
    assert "hints" in diagnose(file, facets=["hints"]).scales["default"].study.sizes


def test_a_test_of_pure_noise_is_said_to_tell_nobody_apart(tmp_path):
    assert "does not tell these subjects apart" in run(tmp_path, exam(np.full((2000, 24), 0.5))).stdout


def test_lower_is_better_turns_the_ranking_around():
    table = exam()
    turned = diagnose(table.with_columns(score=1 - pl.col("score")), lower_is_better=True)
    assert_frame_equal(turned.subjects, diagnose(table).subjects)


def test_sets_of_subjects_that_share_no_item_are_named_as_not_comparable():
    table = exam().filter(pl.col("subject") % 2 == pl.col("item") % 2)
    assert any("2 sets that share no item" in note for note in diagnose(table).scales["default"].notes)


SCANT = {
    "one row": lambda: exam().head(1),
    "one subject": lambda: exam().filter(subject=0),
    "one item": lambda: exam().filter(item=3),
    "three subjects": lambda: exam().filter(pl.col("subject") < 3),
    "all right": lambda: exam().with_columns(score=1),
    "own items": lambda: exam().head(200).with_columns(item=pl.int_range(pl.len())),
}


@pytest.mark.parametrize("case", SCANT)
def test_too_little_data_is_said_and_the_rest_runs(tmp_path, case):
    table = SCANT[case]()
    result = run(tmp_path, table)
    assert result.exit_code == 0
    assert "too little data to judge the items" in result.stdout
    items = read(tmp_path, "items")
    assert (len(items), items["flags"].count()) == (table["item"].n_unique(), 0)
    assert len(read(tmp_path, "subjects")) == table["subject"].n_unique()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(12))
def test_any_small_table_gets_a_report(tmp_path, seed):
    random = np.random.default_rng(seed)
    rows = int(random.choice([6, 60, 600]))
    names = "subject", "item", "judge", "group", "version", "opponent"
    columns = {name: random.integers(random.choice([1, 3, 14]), size=rows) for name in names[: 2 + seed % 5]}
    table = pl.DataFrame(columns).cast(pl.String)
    found = diagnose(table.with_columns(score=random.choice([0, 1, 0.5][: 2 + seed % 2], rows) * 1.0))
    write_diagnosis(tmp_path / "report.html", found, "responses", 0.9)
    assert not re.search(r"\b(nan|None)\b", (tmp_path / "report.html").read_text())


def test_names_stay_text(tmp_path):
    named = {name: pl.format("=<script>{}", name) for name in ("subject", "item")}
    assert run(tmp_path, exam().with_columns(**named)).exit_code == 0
    assert "<script>" not in (tmp_path / "out" / "report.html").read_text()
    assert read(tmp_path, "items")["item"][0] == "'=<script>0"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--reliability", "90"], "--reliability is 90, and must be between 0 and 1"),
        (["--false-discovery-rate", "0"], "the false discovery rate is 0"),
        (["--facet", "format"], "has no `format` column"),
        (["--scale", "maths"], "no response is on the scale 'maths'"),
        (["--max-score", "0.5"], "responses.csv"),
    ],
    ids=["reliability", "rate", "facet", "scale", "score"],
)
def test_bad_input_is_named_and_nothing_is_written(tmp_path, options, message):
    result = run(tmp_path, exam().head(50), *options)
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert not (tmp_path / "out").exists()


def test_an_input_is_not_overwritten(tmp_path):
    exam().write_csv(source := tmp_path / "items.csv")
    result = CliRunner().invoke(app, ["diagnose", str(source), "--out", str(tmp_path)])
    assert (result.exit_code, len(pl.read_csv(source))) == (2, len(exam()))
