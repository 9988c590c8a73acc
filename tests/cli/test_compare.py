"""`ogive compare`, from files, logs and a real service to its words and exit code."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from ogive.cli.main import app
from ogive.streams import Response
from tests.formats.test_eval_logs import FAILED, UNSCORED, inspect_json, lm_eval, lm_eval_line
from tests.streams.harness import Service

STEADY = [1] * 160 + [0] * 40


def fallen(count):
    return [0] * count + STEADY[count:]


def table(scores, **columns):
    """None is an error."""
    errors = pl.Series([None if score is not None else "timed out" for score in scores], dtype=pl.String)
    items = [f"q{number}" for number in range(len(scores))]
    scores = pl.Series(list(scores), dtype=pl.Float64)
    return pl.DataFrame({"subject": "m", "item": items, "score": scores, "error": errors} | columns)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(old, new, *options, code):
    names = []
    for name, source in ("old.csv", old), ("new.csv", new):
        if isinstance(source, list | pl.DataFrame):
            (table(source) if isinstance(source, list) else source).write_csv(name)
            source = name
        names.append(str(source))
    result = CliRunner().invoke(app, ["compare", *names, *options])
    assert result.exit_code == code, result.output
    return result


def report(old, new, *options, code):
    return json.loads(run(old, new, *options, "--format", "json", code=code).stdout)


def test_a_drop_fails_with_its_size_and_its_items():
    found = report(STEADY, [*fallen(20)[:-1], 1], code=1)
    overall = found["overall"]
    assert (overall["old"], overall["new"], overall["change"]) == (80, 70.5, -9.5)
    assert overall["low"] < -9.5 < overall["high"] < 0 < overall["smallest_drop"]
    assert [flip["item"] for flip in found["worse"]] == [f"q{number}" for number in range(20)]
    assert found["better"] == [{"item": "q199", "old": 0, "new": 100}]


def test_the_same_scores_a_few_flips_and_an_improvement_pass():
    assert run(STEADY, table(STEADY).reverse(), code=0).stdout.startswith("PASS")
    run(STEADY, fallen(4), code=0)
    assert report(fallen(20), STEADY, code=0)["overall"]["verdict"] == "improvement"


def test_a_margin_forgives_only_drops_that_may_lie_within_it():
    run(STEADY, fallen(20), "--margin", "8", code=0)
    run(STEADY, fallen(20), "--margin", "3", code=1)


@pytest.mark.parametrize("column", ["skill", "tags", "group"])
def test_a_collapse_in_one_part_fails_while_the_average_holds(column):
    labels = {column: ["code"] * 20 + ["rest"] * 180}
    found = report(table(STEADY, **labels), table([0] * 20 + [1] * 160 + [0] * 20, **labels), code=1)
    assert (found["overall"]["change"], found["overall"]["verdict"]) == (0, None)
    assert (found["parts"][0]["name"], found["parts"][0]["verdict"]) == ("code", "regression")


def test_a_tag_that_follows_the_outcome_is_no_part():
    old, new = [1] * 20 + [0] * 20, [0] * 20 + [1] * 20
    old, new = (table(scores, tags=[None if one else "wrong" for one in scores]) for scores in (old, new))
    assert report(old, new, code=0)["parts"] == []


def test_repeated_samples_are_one_item():
    found = report(pl.concat([table(STEADY)] * 30), pl.concat([table(fallen(3))] * 30), code=0)
    assert (found["overall"]["items"], found["new"]["samples"]) == (200, 6000)
    assert found["overall"] == report(STEADY, fallen(3), code=0)["overall"]


def test_lower_is_better_by_flag_setting_or_log(tmp_path, monkeypatch):
    assert report(fallen(20), STEADY, "--lower-is-better", code=1)["overall"]["change"] == 10
    run(STEADY, fallen(20), "--lower-is-better", code=0)
    Path("ogive.toml").write_text("[scales.harm]\nlower_is_better = true\n")
    run(table(fallen(20), scale="harm"), table(STEADY, scale="harm"), "--config", "ogive.toml", code=1)
    run(fallen(20), STEADY, "--config", "ogive.toml", code=0)
    old, new = (
        lm_eval(tmp_path / name, list(enumerate(scores)), higher_is_better={"sums": {"acc": False}})
        for name, scores in (("a", fallen(20)), ("b", STEADY))
    )
    run(old, new, "--metric", "acc", code=1)
    run(old, new, "--metric", "acc", "--higher-is-better", code=0)
    monkeypatch.setenv("OGIVE_DEFAULTS__LOWER_IS_BETTER", "true")
    run(fallen(20), STEADY, code=1)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (STEADY, STEADY[:-1], "NEW lacks 1 of OLD's 200 items"),
        (STEADY[:50], STEADY, "under half"),
        (STEADY, [None] * 8 + STEADY[8:], "errors may hide a regression overall"),
        (STEADY, STEADY[:-20] + [None] * 20, "NEW has no score for 20"),
        ([None] * 100 + STEADY[100:], STEADY, "OLD has no score for 100"),
    ],
)
def test_an_incomplete_run_passes_only_when_allowed(old, new, reason):
    assert reason in run(old, new, code=2).stdout
    assert reason in run(old, new, "--allow-incomplete", code=0).stdout


def test_an_incomplete_run_that_shows_a_regression_is_one():
    assert report(STEADY, fallen(20)[:150], code=1)["incomplete"]


def test_errors_in_one_skill_cannot_hide_in_a_large_run():
    skill = ["code"] * 12 + ["rest"] * 988
    old, new = [1] * 12 + [0, 1] * 494, [None] * 12 + [1, 0] * 494
    assert "in the skill 'code'" in run(table(old, skill=skill), table(new, skill=skill), code=2).stdout


def test_a_few_errors_and_added_items_are_reported_and_pass(tmp_path):
    old = inspect_json(tmp_path / "a", list(enumerate(STEADY)))
    new = inspect_json(tmp_path / "b", list(enumerate([FAILED, UNSCORED, *STEADY[2:], 1])))
    found = report(old, new, code=0)
    assert (found["new"]["errored"], found["new"]["unscored"]) == (["sums/0"], ["sums/1"])
    assert found["old"]["missing"] == ["sums/200"]


@pytest.mark.parametrize("fault", [{"status": "cancelled"}, {"planned": 9}])
def test_a_log_that_did_not_finish_never_passes(tmp_path, fault):
    whole, broken = inspect_json(tmp_path / "a"), inspect_json(tmp_path / "b", **fault)
    assert "NEW did not finish" in run(whole, broken, code=2).stdout
    assert "OLD did not finish" in run(broken, whole, code=2).stdout


def test_logs_scored_by_different_metrics_are_refused(tmp_path):
    old, new = lm_eval(tmp_path / "a"), lm_eval(tmp_path / "b", lines=[lm_eval_line(1, exact_match=1)])
    assert "--metric" in run(old, new, code=2).stderr


def test_runs_are_chosen_from_a_file_that_holds_several():
    runs = [
        ("m", "01", 10, STEADY),
        ("m", "02", 20, fallen(20)),
        ("n", "01", 10, fallen(20)),
        ("n", "02", 20, STEADY),
    ]
    pl.concat(table(scores, subject=who, version=name, step=at) for who, name, at, scores in runs).write_csv(
        "all.csv"
    )
    run("01", "02", "--from", "all.csv", "--subject", "m", code=1)
    run("10", "20", "--from", "all.csv", "--subject", "n", code=0)
    run("n", "m", "--from", "all.csv", "--version", "02", code=1)
    assert "2 subjects ('m', 'n'): choose one with --subject" in run("all.csv", "all.csv", code=2).stderr
    assert "versions '01', '02'" in run("01", "03", "--from", "all.csv", code=2).stderr
    assert "it has 'm', 'n'" in run("01", "02", "--from", "all.csv", "--subject", "x", code=2).stderr


def test_a_table_without_subjects_is_named_by_the_flag():
    run(table(STEADY).drop("subject"), table(fallen(20)).drop("subject"), "--subject", "m", code=1)


def test_a_bank_links_runs_of_different_items():
    b = np.linspace(-2, 2, 600)
    table([0] * 600, b=b).select("item", "b").write_csv("bank.csv")
    luck = np.random.default_rng(0).logistic(size=600)
    steady, worse = (table((luck < theta - b) * 1.0) for theta in (0.5, -0.7))
    assert "--bank" in run(steady[:300], steady[300:], code=2).stderr
    assert report(steady[:300], steady[300:], "--bank", "bank.csv", code=0)["method"] == "bank"
    run(steady[:300], worse[300:], "--bank", "bank.csv", code=1)
    harm = [part.with_columns(score=1 - pl.col("score")) for part in (steady[:300], worse[300:])]
    run(*harm, "--bank", "bank.csv", "--lower-is-better", code=1)
    assert report(steady, steady[:500], "--bank", "bank.csv", code=2)["method"] == "paired"


def test_names_stay_text():
    name = "a`b\n<img src=x> [c](d) @e \\ \x1b[2J"
    old, new = (
        table(one, item=[f"{name}|{n}" for n in range(200)], skill=[name] * 20 + ["@all"] * 180)
        for one in (STEADY, fallen(20))
    )
    assert "\x1b" not in (text := run(old, new, code=1).stdout) and "a`b\\n<img" in text
    markdown = run(old, new, "--format", "markdown", code=1).stdout
    assert not any(active in markdown for active in ("<img", "](", "@e", "a`b", " @all"))
    assert {line.count("|") for line in markdown.splitlines() if "|" in line} == {10}


@pytest.mark.parametrize(
    ("new", "options", "cause"),
    [
        ("absent.csv", [], "no file or folder 'absent.csv'"),
        ([2], [], "outside 0 to 1"),
        ([None] * 200, [], "has no score"),
        (table(STEADY).drop("item", "error"), [], "`item`"),
        (STEADY, ["--margin", "nan"], "margin"),
        (STEADY, ["--false-alarm-rate", "5"], "false-alarm rate"),
    ],
)
def test_bad_input_names_its_cause(new, options, cause):
    assert cause in run(STEADY, new, *options, code=2).stderr


@pytest.mark.parametrize("fault", [KeyError, MemoryError, SystemExit])
def test_a_crash_is_no_verdict(monkeypatch, fault):
    def crash(*_):
        raise fault

    monkeypatch.setattr("ogive.models.evals.gate.judge", crash)
    assert "no verdict" in run(STEADY, STEADY, code=3).stderr


def test_it_starts_without_the_heavy_libraries():
    table(STEADY).write_csv("run.csv")
    command = [sys.executable, "-X", "importtime", "-m", "ogive.cli", "compare", "run.csv", "run.csv"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "polars" in loaded and not loaded & {"numba", "scipy", "torch", "kafka"}


def test_versions_in_a_service_compare_as_their_files_do(tmp_path):
    versions = {"a": STEADY, "b": [None, *fallen(20)[1:]]}
    (config := tmp_path / "ogive.toml").write_text("[scales.harm]\nlower_is_better = true\n")
    with Service(tmp_path, config=config) as served:
        client = served.start().client
        for scale in "default", "harm":
            for version, scores in versions.items():
                client.send_many(
                    Response(**row, scale=scale, version=version) for row in table(scores).to_dicts()
                )
        service = ["--url", client.url, "--subject", "m"]
        live, filed = report("a", "b", *service, code=1), report(*versions.values(), code=1)
        assert live["overall"] == filed["overall"]
        assert live["new"] == filed["new"] | {"name": "b"}
        run("b", "a", *service, "--scale", "harm", "--config", "ogive.toml", code=1)
        assert "turns its scores" in run("a", "b", *service, "--lower-is-better", code=2).stderr
        assert "'c'" in run("a", "c", *service, code=2).stderr
