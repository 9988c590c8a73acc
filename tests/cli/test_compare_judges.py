"""`ogive compare` when the judge changed between the runs."""

import numpy as np
import polars as pl
import pytest

from ogive.streams.evals import compare, read_run
from tests.cli.test_compare import in_a_folder, report, run  # noqa: F401

ITEMS = 600


def world(seed=0, drop=0.0, harsher=1.0, links=200, items=ITEMS):
    """OLD by judge a, NEW by judge b, and b's grades of OLD's first outputs. One skill is far easier."""
    random = np.random.default_rng(seed)
    is_easy = np.arange(items) % 2 == 0
    easiness = random.normal(0, 1.5, items) + 3 * is_easy
    old, new = easiness + random.normal(0, 0.5, (2, items))

    def graded(quality, version, judge):
        return pl.DataFrame(
            {"subject": "m", "version": version, "judge": judge}
            | {"item": [f"q{n}" for n in range(items)], "output": [f"{version}-{n}" for n in range(items)]}
            | {"skill": np.where(is_easy, "easy", "hard"), "score": 1.0 * (random.normal(quality, 0.5) > 0)}
        )

    return graded(old, "v1", "a"), graded(new - drop, "v2", "b"), graded(old - harsher, "v1", "b")[:links]


def changed(harsher=1.0, drop=0.0, **how):
    old, new, again = world(drop=drop + harsher, harsher=harsher, **how)
    return pl.concat([old, again]), new


def test_a_harsher_judge_is_not_the_models_fault():
    old, new = changed()
    run(old.drop("judge"), new.drop("judge"), code=1)
    found = report(old, new, code=0)
    assert found["overall"]["low"] < 0 < found["overall"]["high"]
    judges = found["judges"]
    assert (judges["old"], judges["new"], judges["links"]) == (["a", "b"], ["b"], 200)
    assert judges["low"] < judges["shift"] < judges["high"] < 0
    assert (found["old"]["samples"], found["new"]["samples"]) == (ITEMS, ITEMS)
    assert "which is taken out" in run(old, new, code=0).stdout


def test_a_kinder_judge_hides_no_regression():
    old, new = changed(harsher=-1.3, drop=1.0)
    run(old.filter(judge="a").drop("judge"), new.drop("judge"), code=0)
    found = report(old, new, code=1)
    turned = (each.with_columns(score=1 - pl.col("score")) for each in (old, new))
    mirrored = report(*turned, "--lower-is-better", code=1)
    assert mirrored["overall"]["change"] == pytest.approx(-found["overall"]["change"])
    assert mirrored["judges"]["shift"] == pytest.approx(-found["judges"]["shift"])


def test_with_all_of_old_graded_again_the_old_judge_drops_out():
    old, new, again = world(drop=1.3, links=ITEMS)
    linked, direct = (report(each, new, code=1)["overall"] for each in (pl.concat([old, again]), again))
    assert linked["change"] == pytest.approx(direct["change"])
    assert linked["low"] == pytest.approx(direct["low"], abs=0.2)


@pytest.mark.parametrize(("harsher", "links"), [(1.0, 0), (0.0, 0), (1.0, 10)])
def test_too_few_links_give_no_verdict_and_name_what_to_grade_again(harsher, links):
    old, new = changed(harsher, links=links)
    found = report(old, new, "--allow-incomplete", code=2)
    assert found["verdict"] == "ambiguous"
    assert not any(part["verdict"] for part in [found["overall"], *found["parts"]])
    assert "cannot tell" in run(old, new, code=2).stdout
    asked = found["judges"]["regrade"]
    again = world(drop=harsher, harsher=harsher, links=ITEMS)[2][links:].filter(pl.col("output").is_in(asked))
    assert len(again) == 100
    assert 35 <= len(again.filter(skill="easy")) <= 65
    pl.concat([old, again]).write_csv("old.csv")
    settled = compare("old.csv", "new.csv")
    assert settled.verdict != "ambiguous"
    assert (settled.judges.high < 0) == (harsher > 0)


def test_a_link_counts_wherever_it_is_kept():
    old, new, again = world(drop=1.0)
    both = pl.concat([old, again])
    expected = report(both, new, code=0)["overall"]
    versions = (
        each.rename({"judge": "judge_version"}).with_columns(judge=pl.lit("j")) for each in (both, new)
    )
    assert report(*versions, code=0)["overall"] == expected
    assert report(both.drop("output"), new.drop("output"), code=0)["overall"] == expected
    in_new = report(old.drop("version"), pl.concat([new, again]).drop("version"), code=0)["overall"]
    assert in_new["change"] == pytest.approx(expected["change"])

    third = pl.concat([old[:200], again]).drop("output").with_columns(version=pl.lit("v0"))
    pl.concat([old, new, third], how="diagonal").write_csv("all.csv")
    assert report("v1", "v2", "--from", "all.csv", code=0)["overall"]["change"] == pytest.approx(
        expected["change"]
    )


def test_output_ids_that_both_runs_use_do_not_explain_a_drop_away():
    old, new, _ = (each.with_columns(output="item") for each in world(drop=2.0))
    assert "only their judges were compared" in run(old, new, code=2).stdout


def test_more_grades_of_the_same_outputs_are_no_more_evidence():
    old, new, _ = (each.with_columns(judge=pl.lit("a")) for each in world(drop=0.6))
    thrice = ([each.with_columns(judge=pl.lit(name)) for name in "abc"] for each in (old, new))
    one, three = report(old, new, code=1), report(*map(pl.concat, thrice), code=1)
    assert (three["overall"], three["new"]) == (one["overall"], one["new"])


def test_an_unchanged_model_seldom_fails_and_its_interval_holds_zero():
    def read(frame):
        frame.write_csv("run.csv")
        return read_run("run.csv")

    found = [compare(*map(read, changed(seed=seed, links=80, items=300))) for seed in range(100)]
    assert sum(not each.passed for each in found) <= 10
    assert 89 <= sum(each.overall.low < 0 < each.overall.high for each in found) <= 99


def test_runs_of_different_items_are_net_of_their_judges_too():
    pl.DataFrame({"item": [f"q{n}" for n in range(ITEMS)], "b": [-2.5, 0.0] * (ITEMS // 2)}).write_csv(
        "bank.csv"
    )
    old, new, again = world(drop=1.5, harsher=1.5, links=400)
    run(old[:400].drop("judge"), new[200:].drop("judge"), "--bank", "bank.csv", code=1)
    found = report(pl.concat([old[:400], again]), new[200:], "--bank", "bank.csv", code=0)
    assert found["method"] == "bank"
    assert found["overall"]["low"] < 0 < found["overall"]["high"]
