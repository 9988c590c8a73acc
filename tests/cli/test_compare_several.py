"""`ogive compare` on clustered items and on several checks at once, and `ogive best`."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from ogive.cli.main import app
from tests.cli.test_compare import STEADY, fallen, in_a_folder, report, run, table  # noqa: F401
from tests.formats.test_eval_logs import lm_eval, promptfoo, promptfoo_results

TENS = [str(number // 10) for number in range(200)]


@pytest.mark.parametrize("column", ["cluster", "session", "output"])
def test_a_drop_counts_by_its_clusters(column):
    labels = {column: TENS}
    assert report(table(STEADY, **labels), table(fallen(30), **labels), code=0)["clusters"] == 20
    run(STEADY, table(fallen(30), **labels), code=0)
    run(table(STEADY, **labels), table(fallen(60), **labels), code=1)


def test_one_session_for_a_whole_run_is_no_cluster_and_two_are_too_few():
    run(table(STEADY, session="a"), table(fallen(30), session="b"), code=1)
    halves = ["a", "b"] * 100
    assert "only 2 clusters" in run(STEADY, table([0] * 200, cluster=halves), code=2).stdout


def test_an_id_is_corrected_or_withdrawn():
    ids = [f"r{number}" for number in range(200)]
    wrong, right = table(fallen(30), id=ids), table(STEADY, id=ids)
    assert report(STEADY, pl.concat([wrong, right, wrong]), code=0)["overall"]["change"] == 0
    withdrawn = pl.DataFrame({"subject": "m", "id": ["r0"], "void": True})
    assert report(STEADY, pl.concat([right, withdrawn], how="diagonal"), code=2)["new"]["missing"] == ["q0"]


def scales(facts, style):
    return pl.concat([table(facts, scale="facts"), table(style, scale="style")])


def test_scales_share_one_rate_and_each_has_its_margin_and_direction():
    old = scales(STEADY, STEADY)
    run(STEADY, fallen(5), code=1)
    run(old, scales(fallen(5), STEADY), code=0)
    found = report(old, scales(STEADY, fallen(20)), code=1)["comparisons"]
    assert {name: each["verdict"] for name, each in found.items()} == {"facts": "pass", "style": "regression"}
    run(old, scales(STEADY, fallen(20)), "--margin", "style=8", code=0)
    run(old, scales(STEADY, fallen(20)), "--margin", "8", "--margin", "style=0", code=1)
    run(old, scales(STEADY, fallen(20)), "--minimize", "style", code=0)
    run(old, scales(STEADY, fallen(20)), "--scale", "facts", code=0)
    assert "'stile' is no metric or scale" in run(old, old, "--margin", "stile=8", code=2).stderr
    assert "scale 'style'" in run(old, table(STEADY, scale="facts"), code=2).stdout


def test_several_metrics_of_a_log_or_columns_of_a_table(tmp_path):
    old, new = (lm_eval(tmp_path / n, list(enumerate(s))) for n, s in (("a", fallen(20)), ("b", STEADY)))
    run(old, new, code=0)
    text = run(old, new, "--metric", "acc", "--metric", "other", "--format", "markdown", code=1).stdout
    assert text.startswith("**Regression:** 2 checks at one false-alarm rate of 5%. It regressed in `other`.")
    old, new = (table(STEADY, tone=tone).rename({"score": "facts"}) for tone in (STEADY, fallen(20)))
    run(old, new, "--metric", "facts", code=0)
    run(old, new, "--metric", "facts", "--metric", "tone", code=1)


@pytest.mark.parametrize("empty", ["", "NaN", "null"])
def test_an_empty_score_is_an_unscored_sample(empty):
    new = table(STEADY).with_columns(score=pl.Series([empty] * 2 + list(map(str, STEADY[2:]))))
    assert report(STEADY, new.drop("error"), code=0)["new"]["unscored"] == ["q0", "q1"]
    rows = [f'{{"subject": "m", "item": "q{n}", "score": {empty or "null"}}}' for n in range(160, 200)]
    rows += [json.dumps(row) for row in table(STEADY[:160]).to_dicts()]
    Path("new.jsonl").write_text("\n".join(rows))
    assert "no score for 40 of its 200" in run(STEADY, "new.jsonl", code=2).stdout


def test_a_table_of_ragas_needs_no_mapping():
    def ragas(noise):
        questions = [f"{'Why? ' * 60}{number}" for number in range(200)]
        return pl.DataFrame(
            {"user_input": questions, "response": "x", "faithfulness": STEADY, "noise_sensitivity": noise}
        )

    found = report(ragas(fallen(20)), ragas(STEADY), code=1)["comparisons"]
    assert [(name, each["verdict"]) for name, each in found.items()] == [
        ("faithfulness", "pass"),
        ("noise_sensitivity", "regression"),
    ]


def test_a_slower_tail_fails_its_percentile_and_not_the_median():
    random = np.random.default_rng(0)
    usual, again = random.lognormal(0, 0.2, (2, 200))
    slow_tail = np.where(np.arange(200) % 5 == 0, 4 * again, again)
    old, new = table(STEADY, seconds=usual, cost=1e-6), table(STEADY, seconds=slow_tail, cost=1.05e-6)
    run(old, new, "--ratio", "seconds:median=1.2", "--ratio", "cost=1.1", code=0)
    run(old, new, "--ratio", "cost=1.01", code=1)
    found = report(old, new, "--ratio", "seconds:p95=1.2", code=1)["ratios"]["seconds:p95"]
    assert found["ratio"] == pytest.approx(np.sort(slow_tail)[189] / np.sort(usual)[189])
    assert 1.2 < found["low"] < found["ratio"] < found["high"]
    assert "too few to show any rise" in run(old, new, "--ratio", "seconds:p99.9=1.2", code=2).stdout


def test_a_logs_latency_and_cost_are_gated(tmp_path):
    def write(day, milliseconds):
        results = promptfoo_results(list(enumerate(STEADY)))
        return promptfoo(
            tmp_path, day=day, results=[r | {"latencyMs": milliseconds, "cost": 1} for r in results]
        )

    found = report(write(1, 500), write(2, 900), "--ratio", "latency=1.5", "--ratio", "cost", code=1)[
        "ratios"
    ]
    assert [(each["verdict"], each["new"]) for each in found.values()] == [
        ("regression", pytest.approx(0.9)),
        ("pass", 1),
    ]


@pytest.mark.parametrize(
    ("ratio", "cause"),
    [("price=2", "`price`"), ("cost:p100=2", "percentile"), ("cost=0", "factor"), ("cost=2", "'free'")],
)
def test_a_bad_ratio_names_its_cause(ratio, cause):
    assert cause in run(table(STEADY, cost=1), table(STEADY, cost="free"), "--ratio", ratio, code=2).stderr


def best(*options, code=0):
    result = CliRunner().invoke(app, ["best", *map(str, options)])
    assert result.exit_code == code, result.output
    return result.output


def test_the_best_checkpoint_and_those_tied_with_it():
    steps = {100: fallen(60), 200: STEADY, 300: fallen(3), 400: fallen(20), 500: [1] * 30}
    pl.concat(table(scores, step=step) for step, scores in steps.items()).write_csv("run.csv")
    found = json.loads(best("run.csv", "--format", "json"))
    assert (found["best"], set(found["tied"])) == ("step 200", {"step 300", "step 500"})
    by_step = {each["step"]: each for each in found["checkpoints"]}
    assert (by_step[400]["standing"], by_step[400]["gap"]) == ("worse", -10)
    assert by_step[500]["standing"] == "incomplete"
    assert best("run.csv", "--lower-is-better").startswith("BEST: step 100;")
    table(STEADY).write_csv("one.csv")
    assert "two runs or more" in best("one.csv", code=2)


def test_the_best_checkpoint_in_a_folder_of_logs(tmp_path):
    for day, lost in enumerate([40, 0, 20], 1):
        config = {"model_args": f"pretrained=out/checkpoint-{day}"}
        lm_eval(tmp_path, list(enumerate(fallen(lost))), day=day, config=config)
    assert best(tmp_path).startswith("BEST: step 2; every other is worse.")
