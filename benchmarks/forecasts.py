"""Next-answer prediction, forecasts and late events, on simulated truth and on real logs.

Usage: python -m benchmarks.forecasts DATA_FOLDER [prediction] [coverage] [checkpoints] [late]
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.time_worlds import DAY, Course, course
from ogive.models.scoring import PredictionScore, bin_of, calibration_error
from ogive.streams import Engine, Response

COURSES: dict[str, tuple[dict, bool]] = {
    "a random walk": ({}, True),
    "a slow walk": ({"process_variance": 0.003}, True),
    "a fast walk, in hours": ({"process_variance": 0.2, "gap": DAY / 8}, True),
    "constant ability": ({"process_variance": 0.0}, True),
    "steady growth": ({"process_variance": 0.0, "growth": 0.1, "growth_sd": 0.08}, True),
    "growth and a walk, over years": ({"growth": 0.15, "growth_sd": 0.05, "gap": 200 * DAY}, True),
    "forgetting, with skills": ({"growth": -0.08, "skills": 6}, True),
    "a random walk, no bank": ({}, False),
    "growth, with skills and no bank": ({"growth": 0.1, "growth_sd": 0.05, "skills": 6}, False),
}


def responses_in(table: pl.DataFrame, **fields: object) -> list[Response]:
    names = [name for name in ("subject", "item", "skill") if name in table]
    numbers = [name for name in ("score", "time", "step", "max_score") if name in table]
    rows = table.select(pl.col(names).cast(pl.String), *numbers).to_dicts()
    return [Response(**row, **fields) for row in rows]


def read(folder: Path, name: str) -> pl.DataFrame:
    return pl.read_csv(folder / name / "responses.csv.gz", infer_schema_length=None)


def prediction(folder: Path) -> None:
    print("| Data | AUC | Log loss | Calibration error | Item alerts |\n|---|---|---|---|---|")
    logs = {name: read(folder, name) for name in ("assist09", "statics", "lkt_cloze", "algebra05_part")}
    for name in ("assist09", "statics"):
        logs[f"{name}, training students first"] = logs[name].sort(
            "split", descending=True, maintain_order=True
        )
    for name, table in sorted(logs.items()):
        engine, expected = Engine(selects=False), []
        responses = responses_in(table)
        while (done := sum(map(len, expected))) < len(responses):
            batch = responses[done : done + 2048]
            expected.append(
                engine.step("default", batch, np.full(len(batch), np.nan)).results.outcomes["expected"]
            )
        is_test = (table["split"] == "test").to_numpy() if "split" in table else np.ones(len(table), bool)
        chance, right = np.concatenate(expected)[is_test], table["score"].to_numpy()[is_test] > 0
        (score := PredictionScore()).add(chance, right)
        error = calibration_error(np.bincount(bin_of(chance, 10), chance - right), len(right))
        items = sum(alert.role == "item" for alert in engine.alerts)
        print(f"| {name} | {score.auc:.4f} | {score.log_loss:.4f} | {error:.3f} | {items} |")


def covered(world: Course, engine: Engine, sittings: int = 10) -> tuple[float, float, float]:
    """The share of 90% intervals that hold the truth, the error, and that of the last value."""
    engine.respond_many(world.responses)
    found = [engine.forecast(f"s{n}", at=times[sittings:].tolist()) for n, times in enumerate(world.times)]
    mean, low, high = np.array([[(p.mean, p.low, p.high) for p in each.points] for each in found]).T
    last = np.array([engine.subject(each.subject).theta for each in found])
    truth = world.truth[:, sittings:].T
    if not engine.processor("default").scale.bank_version:  # a learned scale has its own zero and unit
        learned = engine.bank()
        rows = [world.bank.items.index(item) for item in learned.items]
        unit = np.mean(world.bank.a[rows]) / np.mean(learned.a)
        truth = (truth - np.median(world.bank.b[rows])) * unit + np.median(learned.b)
    errors = (float(np.sqrt(np.mean((each - truth) ** 2))) for each in (mean, last))
    return float(np.mean((low <= truth) & (truth <= high))), *errors


def coverage(_: Path, seeds: int = 8) -> None:
    print("| Truth | Covered by 90% | Error | Last value's |\n|---|---|---|---|")
    for name, (design, has_bank) in COURSES.items():
        found = []
        for seed in range(seeds):
            world = course(seed, **design)
            found.append(covered(world, Engine(world.bank if has_bank else None, selects=False)))
        share, error, last = np.mean(found, axis=0)
        spread = " to ".join(f"{100 * pick(np.array(found)[:, 0]):.0f}" for pick in (min, max))
        print(f"| {name} | {share:.1%} ({spread}) | {error:.2f} | {last:.2f} |")


def checkpoints(folder: Path) -> None:
    """From each cut, the mean score of every later checkpoint. Only earlier ones have been sent."""
    print("| Data | Checkpoints seen | Error, in points | Last value's | Covered |\n|---|---|---|---|---|")
    for name, cuts, fields in (
        ("olmo_digit_matrices", (3, 5, 7), {}),
        ("pythia_tasks", (13, 15, 18, 22), {"score_type": "count"}),
    ):
        table = read(folder, name).filter(pl.col("step").is_not_null()).sort("step", maintain_order=True)
        share = pl.col("score") / (pl.col("max_score") if "max_score" in table else 1)
        scores = table.group_by("subject", "step", maintain_order=True).agg(share=share.mean())
        steps, engine, sent = table["step"].unique().sort(), Engine(selects=False), -1
        for cut in cuts:
            engine.respond_many(
                responses_in(table.filter(pl.col("step").is_between(sent, steps[cut - 1], "right")), **fields)
            )
            sent, rows = steps[cut - 1], []
            for (subject,), own in scores.group_by("subject", maintain_order=True):
                later, last = (
                    own.filter(pl.col("step") > sent),
                    own.filter(pl.col("step") <= sent)["share"][-1],
                )
                points = engine.forecast(subject, at=later["step"].to_list()).points if len(later) else []
                rows += [
                    (abs(p.score - true), abs(last - true), p.score_low <= true <= p.score_high)
                    for p, true in zip(points, later["share"], strict=True)
                ]
            error, last, inside = np.mean(rows, axis=0)
            print(f"| {name} | {cut} of {len(steps)} | {100 * error:.2f} | {100 * last:.2f} | {inside:.0%} |")


def departure(world: Course, order: np.ndarray) -> tuple[float, float, float]:
    """How far trajectories lie from those of the sorted events: on average, at most for 95%, and now."""
    curves = []
    for responses in (world.responses, [world.responses[row] for row in order]):
        (engine := Engine(world.bank, selects=False)).respond_many(responses)
        engine.finish()
        for n, times in enumerate(world.times):
            at, mean = np.array([(p.time, p.mean) for p in engine.trajectory(f"s{n}").points]).T
            curves.append([*np.interp(times, at, mean), engine.subject(f"s{n}").theta])
    gaps = np.abs(np.subtract(*np.split(np.array(curves), 2)))
    return gaps[:, :-1].mean(), np.quantile(gaps[:, :-1], 0.95), gaps[:, -1].mean()


def late(_: Path) -> None:
    print("| Order | Mean gap | 95th percentile | In the last `theta` |\n|---|---|---|---|")
    world, random = course(0, subjects=100, later=0, growth=0.15), np.random.default_rng(0)
    rows = np.arange(len(world.responses))
    for name, order in {
        "a tenth up to a month late": np.argsort(
            rows + (random.random(len(rows)) < 0.1) * random.random(len(rows)) * len(rows) / 2.5
        ),
        "shuffled": random.permutation(rows),
        "reversed": rows[::-1],
    }.items():
        print(f"| {name} |", " | ".join(f"{gap:.3f}" for gap in departure(world, order)), "|")


def main() -> None:
    parts = {part.__name__: part for part in (prediction, coverage, checkpoints, late)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.data)
        print()


if __name__ == "__main__":
    main()
