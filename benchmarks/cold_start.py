"""Cold start: how well new items are predicted, and how like real subjects generated ones are.

python -m benchmarks.cold_start DATA [text|answers|coverage|subjects ...]
"""

import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from ogive.analysis.predict_items import calibrated_on
from ogive.models.bank import Bank
from ogive.models.calibration import Responses, calibrate
from ogive.streams import Engine, Response
from ogive.streams.explanatory import predict_items
from ogive.streams.files import read_bank, read_table
from ogive.streams.simulate import generate

FOLDS = 4
EARLY = 5  # an item's first answers
JUDGE = "weighted_alpaca_eval_gpt4_turbo"  # the one with the most grades


@cache
def data(folder: Path, name: str) -> tuple[Bank, pl.DataFrame]:
    """The items, and each subject's first answer to each."""
    log = read_table(folder / name / "responses.csv.gz")
    if "judge" in log:
        log = log.filter(judge=JUDGE).drop("judge", "opponent")
    log = log.unique(["subject", "item"], keep="first", maintain_order=True)
    return read_bank(folder / name / "items.csv.gz", item_table=True), log


def with_only(bank: Bank, columns: list[str]) -> Bank:
    features = {name: bank.features[name] for name in columns}
    return replace(bank, skills=[()] * len(bank), features=features)


def sentences(bank: Bank) -> list[str]:
    return ["sentence " + name.partition("-")[0] for name in bank.items]


def text(folder: Path) -> None:
    for name, columns, by_sentence in [
        ("lkt_cloze", ["text"], False),
        ("lkt_cloze", ["text"], True),
        ("lkt_cloze", ["text", "answer"], False),
        ("lkt_cloze", ["text", "answer"], True),
        ("alpaca_eval", ["text"], False),
    ]:
        bank = with_only(calibrated_on(*data(folder, name), None, []), columns)
        if by_sentence:  # a level that no fitted item has predicts nothing, so the column only groups
            bank = replace(bank, features={**bank.features, "sentence": sentences(bank)})
        found = predict_items(bank, hold_out="sentence" if by_sentence else None).difficulty
        print(name, columns, "by sentence" if by_sentence else "by item", found.features, found.held_out)


def losses(bank: Bank, log: pl.DataFrame) -> np.ndarray:
    responses = [Response(*row) for row in log.select("subject", "score", "item").iter_rows()]
    step = Engine(bank, selects=False).step("default", responses, np.full(len(log), np.nan))
    expected, score = step.results.outcomes["expected"], log["score"].to_numpy()
    return -score * np.log(expected) - (1 - score) * np.log1p(-expected)


def answers(folder: Path) -> None:
    """Half of the subjects calibrate three quarters of the items. The others then meet all the items."""
    for name, columns in (
        ("lkt_cloze", ["text"]),
        ("lkt_cloze", ["text", "answer"]),
        ("alpaca_eval", ["text"]),
    ):
        items, log = data(folder, name)
        random, subjects = np.random.default_rng(0), log["subject"].unique(maintain_order=True)
        is_earlier = pl.col("subject").is_in(
            subjects.gather(random.permutation(len(subjects))[::2]).implode()
        )
        later, folds, rows = log.filter(~is_earlier), random.permutation(len(items)) % FOLDS, []
        for fold in range(FOLDS):
            is_new = pl.col("item").is_in([items.items[row] for row in np.flatnonzero(folds == fold)])
            bank = with_only(calibrated_on(items, log.filter(is_earlier, ~is_new), None, []), columns)
            banks = {"none": with_only(bank, []), "plain": predict_items(with_only(bank, [])).bank}
            banks["features"] = predict_items(bank).bank
            scored = later.with_columns(pl.Series(key, losses(each, later)) for key, each in banks.items())
            rows.append(
                scored.filter(is_new).select(*banks, early=pl.int_range(pl.len()).over("item") < EARLY)
            )
        table = pl.concat(rows)
        for label, part in (f"first {EARLY}", table.filter("early")), ("all", table):
            means = {key: round(part[key].mean(), 4) for key in banks}
            gain = part["none"] - part["features"]
            print(
                name, columns, label, means, f"gain {gain.mean():.4f} ± {gain.std() / len(gain) ** 0.5:.4f}"
            )


def coverage(_: Path) -> None:
    """Against simulated truth: 150 items are calibrated on a complete table, and 400 are predicted."""
    known, count = 150, 550
    for subjects, use in (2000, 1), (100, 1), (30, 1), (2000, 0):
        figures = []
        for seed in range(100, 110):
            random = np.random.default_rng(seed)
            numbers, kind = random.normal(size=(6, count)), random.integers(8, size=count)
            b = use * (0.8 * numbers[0] + random.normal(0, 0.5, 8)[kind]) + random.normal(0, 0.5, count)
            a = np.exp(0.2 * use * numbers[1] + random.normal(0.1, 0.25, count))
            logits = (a * (random.normal(size=(subjects, 1)) - b))[:, :known]
            fit = calibrate(Responses.from_matrix(random.logistic(size=logits.shape) < logits))
            columns = {"a": fit.items.a, "b": fit.items.b, "a_se": fit.errors.a, "b_se": fit.errors.b}
            bank = Bank.of(
                list(map(str, range(count))),
                features={f"x{k}": x for k, x in enumerate(numbers)} | {"kind": [f"k{k}" for k in kind]},
                **{name: np.r_[values, np.full(count - known, np.nan)] for name, values in columns.items()},
            )
            found = predict_items(bank)
            inside = [
                np.abs(found.bank.b - b) < 1.645 * found.bank.b_sd,
                np.abs(found.bank.a - a) < 1.645 * found.bank.a_sd,
            ]
            figures.append([*np.mean(np.array(inside)[:, known:], axis=1), bool(found.difficulty.features)])
        label = f"{subjects} subjects, {'useful' if use else 'useless'} features:"
        print(
            label,
            "b covered {:.0%}, a covered {:.0%}, features used {:.0%}".format(*np.mean(figures, axis=0)),
        )


def subjects(folder: Path) -> None:
    for name, kinds in {
        "ecpe": ["static"],
        "math1": ["static"],
        "swebench_verified": ["static"],
        "lkt_cloze": ["static", "changing"],
        "statics": ["static", "changing"],
        "assist09": ["changing"],
    }.items():
        for kind in kinds:
            made = generate(folder / name / "responses.csv.gz", kind, subjects=1)
            pairs = (f"{gap:.3f} ({real:.3f})" for gap, real in zip(made.gaps, made.real_gaps, strict=True))
            print(f"| `{name}` | {kind} |", " | ".join(pairs), "|")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (text, answers, coverage, subjects)}
    for part in sys.argv[2:] or parts:
        parts[part](Path(sys.argv[1]))
