from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from ogive.cli.main import app
from ogive.engine.cold_start import text
from ogive.engine.cold_start.loading import with_priors
from ogive.models.bank import Bank
from ogive.streams import Engine, Response
from ogive.streams.explanatory import predict_items
from ogive.streams.files import format_bank, parse_bank, read_bank, write_bank

KNOWN, ITEMS = 60, 120
NAMES = [f"q{number}" for number in range(ITEMS)]
IS_NEW = np.arange(ITEMS) >= KNOWN
STEPS = np.arange(ITEMS) % 5
TRUTH = 0.7 * STEPS - 1 + np.random.default_rng(0).normal(0, 0.3, ITEMS)


def bank_of(**features):
    return Bank.of(NAMES, b=np.where(IS_NEW, np.nan, TRUTH), features=features or {"steps": STEPS})


def answers(subjects, items, seed=1, b=TRUTH):
    random = np.random.default_rng(seed)
    return [
        Response(f"s{seed}-{subject}", int(random.logistic() < theta - b[item]), NAMES[item])
        for subject, theta in enumerate(random.normal(size=subjects))
        for item in random.permutation(items)
    ]


def test_a_prior_predicts_the_first_answers_better_than_none():
    responses = answers(15, range(ITEMS))
    is_new, right = np.array([(IS_NEW[int(each.item[1:])], each.score) for each in responses], bool).T

    def loss(bank):
        step = Engine(bank).step("default", responses, np.full(len(responses), np.nan))
        expected = step.results.outcomes["expected"]
        return -np.log(np.where(right, expected, 1 - expected))[is_new].mean()

    assert loss(predict_items(bank_of()).bank) < loss(replace(bank_of(), features={})) - 0.015


def test_a_predicted_item_is_still_learned_and_leaves_as_a_prior():
    bank = predict_items(bank_of()).bank
    engine = Engine(bank)
    for name in ("a", "b", "a_sd", "b_sd"):
        assert_allclose(getattr(engine.bank(), name), getattr(bank, name), atol=1e-9)

    harder = TRUTH + 1.5 * (np.arange(ITEMS) == KNOWN)
    engine.respond_many(answers(400, range(KNOWN - 20, KNOWN + 10), b=harder))
    learned = parse_bank(format_bank(engine.bank()))
    assert learned.b[KNOWN] > bank.b[KNOWN] + 0.8 and learned.b_sd[KNOWN] < bank.b_sd[KNOWN] / 2
    assert_allclose(learned.b[:KNOWN], TRUTH[:KNOWN])
    assert learned.is_predicted.tolist() == IS_NEW.tolist()
    reloaded = Engine(learned).bank()
    assert_allclose(
        [reloaded.b, reloaded.b_sd, reloaded.a_sd], [learned.b, learned.b_sd, learned.a_sd], atol=1e-9
    )

    assert_allclose(predict_items(learned).bank.b, learned.b)
    engine.load_bank(bank)
    assert engine.bank().b[KNOWN] == pytest.approx(learned.b[KNOWN])


def test_a_prior_is_net_of_what_the_scale_has_pooled():
    engine = Engine()
    engine.respond_many([Response(f"s{n}", int(n % 8 > 0), f"easy{n % 7}", skill="sums") for n in range(300)])
    engine.load_bank(Bank.of(["new"], a=1.5, b=1.0, b_sd=0.2, skills=[("sums",)]))
    scale = engine.processor("default").scale
    assert scale.pooled_easiness(np.array([scale.items.rows["new"]]))[0] > 1
    assert engine.bank().b[engine.bank().items.index("new")] == pytest.approx(1.0)


def test_loading_predicts_from_the_items_that_the_scale_has_learned():
    engine, bank = Engine(), Bank.of(NAMES, features={"steps": STEPS})
    assert with_priors(bank) is bank
    engine.respond_many(answers(100, range(KNOWN)))
    found = with_priors(bank, engine.processor("default").scale)
    assert found.is_predicted.tolist() == IS_NEW.tolist() and np.isnan(found.b[:KNOWN]).all()
    assert np.corrcoef(found.b[IS_NEW], TRUTH[IS_NEW])[0, 1] > 0.9
    assert 0.2 < found.b_sd[IS_NEW].mean() < 0.55


def test_loading_leaves_a_bank_with_useless_features_as_it_is():
    bank = bank_of(colour=np.random.default_rng(2).choice(["red", "blue", "green"], ITEMS))
    assert with_priors(bank) is bank


def test_a_column_that_only_calibrated_items_have_is_no_feature():
    found = predict_items(bank_of(share_right=np.where(IS_NEW, np.nan, -TRUTH), steps=["?", *STEPS[1:]]))
    assert found.difficulty.features == ["steps"]
    assert "'share_right' is not used" in found.notes[0] and "such as '?': 1" in found.notes[1]


def test_text_without_the_extra_loads_and_says_what_is_missing(monkeypatch, caplog):
    monkeypatch.setattr(text, "find_spec", lambda name: None)
    bank = bank_of(text=[f"Question {number}" for number in range(ITEMS)], steps=STEPS)
    assert with_priors(bank).is_predicted.sum() == ITEMS - KNOWN
    assert "pip install 'ogive[text]'" in caplog.text
    with pytest.raises(ValueError, match=r"pip install 'ogive\[text\]'"):
        predict_items(bank)
    assert predict_items(bank, text_model=None).difficulty.features == ["steps"]


def test_loading_downloads_only_a_model_that_the_settings_name():
    assert not text.TextModel.of_setting(None).may_download
    assert text.TextModel.of_setting("some/model")[:2] == ("some/model", True)


def test_the_real_model_tells_hard_topics_from_easy_ones():
    easy = "dog cat horse cow sheep pig goat duck hen mouse rabbit frog lion tiger bear fox wolf deer"
    hard = "integral matrix tensor vector limit theorem series lemma prime sine graph norm axiom"
    words = [*easy.split(), *hard.split(), "zebra", "equation"]
    b = np.r_[np.repeat([-1.0, 1.0], [18, 13]) + np.random.default_rng(0).normal(0, 0.3, 31), np.nan, np.nan]
    texts = [f"What is a {word}?".ljust(30, ".") for word in words]
    found = predict_items(Bank.of(words, b=b, features={"text": texts}))
    assert found.difficulty.features == ["text"] and found.difficulty.held_out.correlation > 0.7
    assert found.bank.b[-2] < -0.3 and found.bank.b[-1] > 0.3


def run(*arguments):
    return CliRunner().invoke(app, ["predict-items", *map(str, arguments)])


def test_the_command_takes_responses_and_a_table_of_items(tmp_path):
    items, log, target = (tmp_path / name for name in ("items.csv", "log.csv", "bank.csv"))
    pl.DataFrame({"item": NAMES, "Level": ["ABCDE"[step] for step in STEPS]}).write_csv(items)
    rows = [(each.subject, each.item, each.score) for each in answers(300, range(KNOWN))]
    pl.DataFrame(rows, ["subject", "item", "score"], orient="row").write_csv(log)
    result = run(items, log, "--out", target)
    assert result.exit_code == 0, result.output
    assert "60 new items predicted from 60 calibrated ones" in result.output
    assert "difficulty: from Level" in result.output and "in 90% interval" in result.output
    bank = read_bank(target)
    assert bank.is_predicted.tolist() == IS_NEW.tolist() and list(bank.features) == ["Level"]
    assert np.mean(np.abs(bank.b - TRUTH)[IS_NEW] < 2 * bank.b_sd[IS_NEW]) > 0.85


@pytest.mark.parametrize(
    ("known", "options", "message"),
    [(9, [], "needs 10 items with a `b`"), (KNOWN, ["--hold-out", "topic"], "no column 'topic'")],
    ids=["few", "column"],
)
def test_the_command_names_what_is_wrong(tmp_path, known, options, message):
    write_bank(Bank.of(NAMES, b=np.where(np.arange(ITEMS) < known, TRUTH, np.nan)), tmp_path / "items.csv")
    result = run(tmp_path / "items.csv", "--out", tmp_path / "bank.csv", *options)
    assert result.exit_code == 2 and message in result.output


def test_a_judged_answer_meets_the_same_prior():
    engine = Engine(Bank.of(["new"], b=3.0, b_sd=0.2, a_sd=0.1))
    step = engine.step("default", [Response("s", 0, "new", judge="j")], np.array([np.nan]))
    assert step.results.outcomes["expected"][0] < 0.25


def test_an_engine_predicts_new_items_as_it_loads_a_bank():
    assert Engine(bank_of()).bank().is_predicted.tolist() == IS_NEW.tolist()
    engine = Engine()
    engine.respond_many(answers(100, range(KNOWN)))
    engine.load_bank(Bank.of(NAMES, features={"steps": STEPS}))
    assert engine.bank().is_predicted.sum() == ITEMS - KNOWN
