"""Adaptive evals and fixed subsets, against simulated models whose full scores are known."""

import json
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from ogive.cli.main import app
from ogive.models.bank import Bank
from ogive.streams.evals import AdaptiveEval, Benchmark
from ogive.streams.files import format_bank, write_bank
from tests.formats.test_eval_logs import lm_eval
from tests.streams.harness import Service

ITEMS = [f"q{number}" for number in range(200)]
_random = np.random.default_rng(0)
BANK = Bank.of(ITEMS, a=_random.lognormal(0.6, 0.4, 200), b=_random.normal(size=200))
SCORES = (_random.logistic(size=(160, 200)) < BANK.a * (_random.normal(size=(160, 1)) - BANK.b)) * 1.0
EARLIER, LATER = SCORES[:60], SCORES[60:]


class Model:
    def __init__(self, scores=LATER[0], crash_at=None):
        self.scores, self.crash_at, self.asked = dict(zip(ITEMS, scores, strict=True)), crash_at, []

    def __call__(self, items):
        for item in items:
            if len(self.asked) == self.crash_at:
                self.crash_at = None
                raise TimeoutError
            self.asked.append(item)
            yield self.scores[item]


@pytest.fixture
def benchmark():
    return Benchmark.from_bank(BANK)


@pytest.mark.parametrize("batch", [5, 30])
def test_unseen_models_are_estimated_better_than_by_random_items(batch):
    benchmark = Benchmark.from_scores(ITEMS, EARLIER)
    results = [AdaptiveEval(benchmark).run(Model(scores), 30, batch) for scores in LATER]
    truth = 100 * LATER.mean(axis=1)
    error = np.abs([one.score for one in results] - truth).mean()
    assert error < 0.85 * np.abs(100 * LATER[:, :30].mean(axis=1) - truth).mean()
    assert error == pytest.approx(100 * benchmark.accuracy(30, batch).error, rel=0.3)
    assert np.mean([one.low <= full <= one.high for one, full in zip(results, truth, strict=True)]) > 0.88


@pytest.mark.parametrize("batch", [10, 40])
@pytest.mark.parametrize("kind", ["careless", "other difficulties", "far stronger"])
def test_the_interval_holds_for_models_unlike_the_earlier_ones(kind, batch):
    random = np.random.default_rng(7)
    theta = random.normal(2 if kind == "far stronger" else 0.7, 0.5, (60, 1))
    b = 0.7 * BANK.b + random.normal(0, 0.7, (60, 200)) if kind == "other difficulties" else BANK.b
    scores = 1.0 * (random.logistic(size=(60, 200)) < BANK.a * (theta - b))
    if kind == "careless":
        scores *= random.random(scores.shape) > 0.15
    benchmark = Benchmark.from_scores(ITEMS, EARLIER)
    results = [AdaptiveEval(benchmark).run(Model(own), 40, batch) for own in scores]
    assert (
        sum(one.low <= 100 * own.mean() <= one.high for one, own in zip(results, scores, strict=True)) >= 53
    )


def test_logs_give_the_tools_ids_and_their_direction(tmp_path):
    def write(folder, scores, day):
        samples = list(enumerate(1 - scores))
        return lm_eval(tmp_path / folder, samples, day=day, higher_is_better={"sums": {"acc": False}})

    def ogive(*arguments):
        return CliRunner().invoke(app, [*map(str, arguments), "--metric", "acc"]).stdout

    for day, scores in enumerate(EARLIER[:12], 1):
        write("earlier", scores, day)
    item, sample = ogive("subset", tmp_path / "earlier", "--size", 1).split()[1].split(",")
    assert item.replace("hash", "") == sample
    strong = write("new", SCORES[SCORES.mean(axis=1).argmax(), :60], 20)
    found = json.loads(ogive("estimate", strong, "--from", tmp_path / "earlier", "--format", "json"))
    assert found["theta"] > 1
    assert found["low"] <= 100 * (1 - SCORES.mean(axis=1).max()) <= found["high"] < 25


def test_a_run_of_every_item_gives_the_score_itself(benchmark):
    result = AdaptiveEval(benchmark).run(model := Model(), size=999, batch=64)
    assert sorted(model.asked) == sorted(ITEMS)
    assert (result.low, result.score, result.high) == pytest.approx([100 * LATER[0].mean()] * 3)


@pytest.mark.parametrize("score", [0, 1])
def test_a_model_beyond_every_item_stays_finite(benchmark, score):
    result = AdaptiveEval(benchmark).run(lambda items: dict.fromkeys(items, score))
    assert abs(result.score - 100 * score) < 5 and 0 <= result.low <= result.score <= result.high <= 100
    assert 2 < abs(result.theta) < 10


def test_earlier_runs_that_all_agree_give_no_false_certainty():
    estimate = Benchmark.from_scores(ITEMS, np.ones((6, 200))).estimate({"q0": 0, "q1": 1})
    assert estimate.high - estimate.low > 20
    with pytest.raises(ValueError, match="run 0 has 100 on 'q0'"):
        Benchmark.from_scores(ITEMS, np.full((6, 200), 100))


def test_a_failure_loses_no_score(benchmark):
    evaluation, model = AdaptiveEval(benchmark), Model(crash_at=13)
    with pytest.raises(TimeoutError):
        evaluation.run(model, 20)
    assert list(evaluation.scores) == model.asked
    assert evaluation.run(model, 20).items == len(model.asked) == len(set(model.asked)) == 20


def test_a_new_process_goes_on_from_the_log(benchmark, tmp_path):
    model, log = Model(crash_at=13), tmp_path / "run.jsonl"
    with pytest.raises(TimeoutError):
        AdaptiveEval(benchmark, subject="m", version="1", log=log).run(model, 20)
    assert AdaptiveEval(benchmark, subject="m", version="1", log=log).run(model, 20).items == 20
    assert len(model.asked) == 20
    assert AdaptiveEval(benchmark, subject="m", version="2", log=log).scores == {}


def test_items_that_err_are_replaced_and_reported(benchmark):
    first = benchmark.subset(2)
    result = AdaptiveEval(benchmark).run(lambda items: [None if one in first else 1 for one in items], 20)
    assert (result.items, result.errors) == (20, first)
    broken = AdaptiveEval(benchmark)
    with pytest.raises(RuntimeError, match="20 items gave no score"):
        broken.run(lambda items: [np.nan] * len(items), 20)
    assert broken.run(Model(), 20).errors == []


@pytest.mark.parametrize(("scores", "kept"), [([1, 7, 0, "x", 1], 3), ([1, 0], 0), (None, 0)])
def test_bad_scores_are_refused_and_good_ones_kept(benchmark, scores, kept):
    evaluation = AdaptiveEval(benchmark)
    with pytest.raises(ValueError, match=r"is 7|need 5 scores"):
        evaluation.run(lambda _: scores)
    assert len(evaluation.scores) == kept


def test_what_a_service_missed_is_sent_again(benchmark):
    sent, model = [], Model()

    def send_many(responses):
        sent.append([response.id for response in responses])
        if len(sent) == 1:
            raise ConnectionError

    evaluation = AdaptiveEval(benchmark, subject="m", client=Mock(send_many=send_many))
    with pytest.raises(ConnectionError):
        evaluation.run(model, 10)
    assert evaluation.run(model, 10).items == len(model.asked) == 10
    assert len(sent) == 3 and sent[0] == sent[1] != sent[2]


def test_a_service_gives_the_bank_and_gets_each_score_once(benchmark, tmp_path):
    with Service(tmp_path) as service:
        client = service.start().client
        client.load_bank(format_bank(BANK))
        served, model = Benchmark.from_service(client), Model(crash_at=12)
        options = {"subject": "m", "version": "1", "client": client, "log": tmp_path / "run.jsonl"}
        with pytest.raises(TimeoutError):
            AdaptiveEval(served, **options).run(model, 30)
        result = AdaptiveEval(served, **options).run(model, 30)
        assert client.subject("m").responses == 30
        stored = {one.item: one.score for one in client.results("m", version="1")}
    assert result.score == pytest.approx(benchmark.estimate(stored).score, abs=0.01)


@pytest.mark.parametrize("source", ["earlier", "bank"])
def test_a_subset_is_picked_run_and_turned_into_a_full_score(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_bank(BANK, "bank.csv")
    pl.DataFrame(EARLIER, ITEMS).with_row_index("subject").write_csv("earlier.csv")
    known = ["--bank", "bank.csv"] if source == "bank" else ["--from", "earlier.csv"]
    picked = CliRunner().invoke(app, ["subset", *known[source != "bank" :], "-k", "30", "--out", "few.csv"])
    assert ("held-out" in picked.stderr) == (source == "earlier")
    few = pl.read_csv("few.csv")
    assert few["item"].n_unique() == 30
    few.with_columns(subject=pl.lit("m"), score=pl.Series(Model()(few["item"]))).write_csv("run.csv")
    result = json.loads(CliRunner().invoke(app, ["estimate", "run.csv", *known, "--format", "json"]).stdout)
    assert result["low"] < 100 * LATER[0].mean() < result["high"]
    assert result["high"] - result["low"] < 2 * 196 * LATER[0].std() / 30**0.5  # that of random items


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["subset"], "either earlier runs or --bank"),
        (["subset", "--bank", "bank.csv", "-k", "201"], "from 1 to the 200 items"),
        (["subset", "--bank", "bank.csv", "--out", "bank.csv"], "already an input"),
        (["subset", "--bank", "blank.csv"], "no difficulty for 'q0'"),
        (["subset", "run.csv"], "too few"),
        (["estimate", "run.csv", "--bank", "bank.csv"], "not in the benchmark: 'other'"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_bank(BANK, "bank.csv")
    write_bank(Bank.of(ITEMS), "blank.csv")
    (tmp_path / "run.csv").write_text("subject,item,score\nm,other,1\n")
    result = CliRunner().invoke(app, arguments)
    assert (result.exit_code, cause in result.stderr) == (2, True), result.output
