"""The release gate's false alarms, power and speed, and the errors of cheaper evals on real leaderboards.

python -m benchmarks.evals gate [--trials 4000]
python -m benchmarks.evals linked [--trials 1000]
python -m benchmarks.evals clusters [--trials 2000]
python -m benchmarks.evals ratios [--trials 300]
python -m benchmarks.evals best [--trials 200]
python -m benchmarks.evals leaderboard [--trials 200]
python -m benchmarks.evals speed
python -m benchmarks.evals cheaper FOLDER [--splits 5] [--size 50] [--batches 5 50] [--bank-only]

FOLDER has responses.csv.gz, every subject on every item. One batch of the whole size is a fixed subset.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit
from scipy.stats import binom, kendalltau, norm
from scipy.stats import t as student

from ogive.models.bank import Bank
from ogive.models.evals import gate
from ogive.models.evals.ability import Curves
from ogive.models.evals.ratios import Measured, ratio
from ogive.models.pairs import Games, fit_standings
from ogive.streams.evals import AdaptiveEval, Benchmark, best_checkpoint
from ogive.streams.files import read_table
from ogive.streams.leaderboard import leaderboard

RATE = 0.05


def reruns(random, items, flips, drop=0.0, samples=(1, 1)):
    """Unsteady items are coin tosses in each run. The drop turns steady right answers wrong."""
    before = random.choice([0.5, 1.0, 0.0], items, p=[2 * flips, 0.7 - flips, 0.3 - flips])
    after = np.where((before == 1) & (random.random(items) < drop / (0.7 - flips)), 0.0, before)
    return [
        random.binomial(count, chance) / count for count, chance in zip(samples, (before, after), strict=True)
    ]


def mcnemar_fails(old, new):
    """Exact, and one-sided like the gate."""
    return binom.cdf((new > old).sum(), (new != old).sum(), 0.5) <= RATE


def measure_gate(trials):
    print("items skills flips samples drop first_skill margin | gate McNemar covered could_show")
    for items, skills, flips, samples, drop, collapse, margin in [
        (50, 0, 0.06, (1, 1), 0, 0, 0),
        (500, 0, 0.06, (1, 1), 0, 0, 0),
        (500, 10, 0.06, (1, 1), 0, 0, 0),
        (5000, 50, 0.2, (1, 1), 0, 0, 0),
        (500, 10, 0.06, (8, 1), 0, 0, 0),
        (500, 10, 0.06, (1, 1), 0.02, 0.02, 0.02),
        (500, 0, 0.06, (1, 1), 0.02, 0.02, 0),
        (500, 0, 0.06, (1, 1), 0.04, 0.04, 0),
        (500, 10, 0.06, (1, 1), 0.04, 0.04, 0),
        (500, 0, 0.06, (1, 1), 0.034, 0.034, 0),
        (2000, 40, 0.06, (1, 1), 0, 0.4, 0),
    ]:
        random, outcomes = np.random.default_rng(1), []
        drops = np.full(items, float(drop))
        drops[: items // max(skills, 1)] = collapse
        parts = np.array_split(np.arange(items), skills) if skills else []
        for _ in range(trials):
            old, new = reruns(random, items, flips, drops, samples)
            evidence = [gate.paired(old[rows], new[rows]) for rows in parts]
            findings = gate.judge(overall := gate.paired(old, new), evidence, RATE, margin)
            failed = any(finding.verdict == "regression" for finding in findings)
            covered = abs(overall.change + drops.mean()) <= 1.96 * overall.se
            peer = mcnemar_fails(old, new) if samples == (1, 1) and not margin else np.nan
            outcomes.append((failed, peer, covered, findings[0].smallest_drop or np.nan))
        shares = " ".join(f"{100 * share:5.1f}" for share in np.mean(outcomes, axis=0))
        print(items, skills, flips, samples, drop, collapse, margin, "|", shares)


def measure_linked(trials):
    """NEW gets harder items. On shared ones it repeats OLD's luck."""
    print("shared drop_in_logits | gate covered")
    for shared, drop in (0, 0.0), (150, 0.0), (0, 0.5), (150, 0.5):
        random, outcomes = np.random.default_rng(2), []
        for _ in range(trials):
            count = 600 - shared
            a, b = random.lognormal(0, 0.3, count), np.sort(random.normal(size=count))
            chances = expit(a * (random.normal() - np.array([[0], [drop]]) - b))
            old, new = (random.random(count) < chances).astype(float)
            old[300:], new[:-300] = np.nan, np.nan
            found = gate.linked(Curves.of(Bank.of([""] * count, a=a, b=b)), old, new)
            failed = gate.judge(found, [], RATE, 0)[0].verdict == "regression"
            outcomes.append((failed, abs(found.change - np.diff(chances, axis=0).mean()) <= 1.96 * found.se))
        print(shared, drop, "|", (100 * np.mean(outcomes, axis=0)).round(1))


def measure_clusters(trials):
    """Each model has its own luck on each passage. The peer is a paired t test of the passages' means."""
    print("sizes drop_in_logits | gate unclustered t_test covered")
    for name, sizes, drop in [
        ("40x10", [10] * 40, 0),
        ("8x30", [30] * 8, 0),
        ("100,50,20x5", [100, 50, *[5] * 20], 0),
        ("40x10", [10] * 40, 1),
    ]:
        random, outcomes = np.random.default_rng(11), []
        clusters = np.repeat(np.arange(len(sizes)), sizes)
        for _ in range(trials):
            logits = random.normal(0.5, 1, len(sizes)) + random.normal([[0], [-drop]], 1.5, (2, len(sizes)))
            old, new = 1.0 * (random.random((2, len(clusters))) < expit(logits[:, clusters]))
            found = gate.paired(old, new, clusters)
            moves = np.bincount(clusters, new - old) / sizes
            peer = student.cdf(moves.mean() / moves.std(ddof=1) * len(moves) ** 0.5, len(moves) - 1) <= RATE
            covered = np.nan if drop else abs(found.change) <= 1.96 * found.se
            outcomes.append((_fails(found), _fails(gate.paired(old, new)), peer, covered))
        print(name, drop, "|", (100 * np.mean(outcomes, axis=0)).round(1))


def _fails(evidence):
    return gate.judge(evidence, [], RATE, 0)[0].verdict == "regression"


def measure_ratios(trials):
    """500 items with log-normal latencies, and a limit of 1.2."""
    print("percentile true_ratio | fails covered")
    item = np.arange(500)
    for percentile, factor in itertools.product((None, 50, 95), (1.2, 1.5)):
        random, outcomes = np.random.default_rng(12), []
        for _ in range(trials):
            old, new = random.lognormal(0, 1, 500) * random.lognormal(0, 0.5, (2, 500))
            found = ratio(Measured(item, old), Measured(item, factor * new), percentile, 1.2)
            outcomes.append((found.p_value <= RATE, found.low <= factor <= found.high))
        print(percentile or "mean", factor, "|", (100 * np.mean(outcomes, axis=0)).round(1))


def measure_best(trials):
    """Eight checkpoints of 500 items. The last is truly the best."""
    print("rise_in_logits_a_step | best_is_kept mean_size_of_set")
    steps, items = np.indices((8, 500)).reshape(2, -1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.csv")
        for rise in 0.0, 0.15:
            random, outcomes = np.random.default_rng(13), []
            for _ in range(trials):
                right = random.random(len(steps)) < expit(random.normal(0, 2, 500)[items] + rise * steps)
                pl.DataFrame({"subject": "m", "step": steps, "item": items, "score": 1 * right}).write_csv(
                    path
                )
                found = best_checkpoint(path)
                outcomes.append((100 * ("step 7" in (found.best, *found.tied)), 1 + len(found.tied)))
            print(rise, "|", np.mean(outcomes, axis=0).round(1))


def prompted_games(random, prompts, games, spread, subjects=8):
    """Each subject does better on some prompts than on others. Also gives the abilities over all prompts."""
    ability = random.normal(0, 0.7, subjects)
    first = random.integers(subjects, size=games)
    second = (first + random.integers(1, subjects, games)) % subjects
    prompt = random.integers(prompts, size=games)
    own = ability[:, None] + random.normal(0, spread, (subjects, prompts))
    won = random.random(games) < expit(own[first, prompt] - own[second, prompt])
    table = pl.DataFrame({"subject": first, "opponent": second, "item": prompt, "score": 1.0 * won})

    left, right = np.triu_indices(subjects, 1)
    luck = norm.ppf((np.arange(400) + 0.5) / 400) * spread * 2**0.5
    chances = expit((ability[left] - ability[right])[:, None] + luck).mean(axis=1)
    return table, fit_standings(Games(subjects, left, right, chances), prior=False).ability


def measure_leaderboard(trials):
    print("prompts games sd_by_prompt | covered covered_without_item widening")
    for prompts, games, spread in (8, 2000, 1), (20, 2000, 1), (200, 2000, 1), (20, 200, 1), (20, 2000, 0):
        random, outcomes = np.random.default_rng(14), []
        for _ in range(trials):
            table, truth = prompted_games(random, prompts, games, spread)
            boards = [
                leaderboard(each, biases=False).standings.sort("subject")
                for each in (table, table.drop("item"))
            ]
            covered = [
                100 * np.mean((each["low"].to_numpy() <= truth) & (truth <= each["high"].to_numpy()))
                for each in boards
            ]
            outcomes.append((*covered, (boards[0]["se"] / boards[1]["se"]).mean()))
        print(prompts, games, spread, "|", np.mean(outcomes, axis=0).round(2))


def measure_speed():
    with tempfile.TemporaryDirectory() as folder:
        for items in 500, 100_000, 1_000_000:
            paths = [str(Path(folder, name)) for name in ("old.csv", "new.csv")]
            for path, scores in zip(paths, reruns(np.random.default_rng(3), items, 0.06), strict=True):
                numbers = np.arange(items)
                pl.DataFrame(
                    {"subject": "m", "item": numbers, "score": scores, "skill": numbers % 50}
                ).write_csv(path)
            seconds = []
            for _ in range(3):
                start = os.times()
                done = subprocess.run(
                    [sys.executable, "-m", "ogive.cli", "compare", *paths], capture_output=True
                )
                spent = np.subtract(os.times(), start)
                seconds.append((spent[4], spent[2] + spent[3]))
                assert done.returncode in (0, 1), done.stderr
            elapsed, processor = np.median(seconds, axis=0)
            print(f"{items:,} items a run: {elapsed:.2f} s, and {processor:.2f} s of processor time")


def measure_cheaper(folder, splits, size, batches, bank_only):
    table = read_table(folder / "responses.csv.gz")
    key = [name for name in ("time", "subject", "step") if name in table]
    wide = table.pivot("item", index=key, values="score", aggregate_function="mean").sort(key).drop(key)
    wide = wide.drop_nulls()
    items, scores = wide.columns, wide.to_numpy()
    runs = np.arange(len(scores))
    designs = {
        "five folds": [
            np.array_split(np.random.default_rng(100 + n).permutation(runs), 5) for n in range(splits)
        ]
    }
    fifth = round(len(runs) / 5)
    by_score = np.argsort(scores.mean(axis=1))
    designs |= {"weakest fifth": [[by_score[:fifth]]], "strongest fifth": [[by_score[-fifth:]]]}
    if "time" in table:
        designs |= {"oldest fifth": [[runs[:fifth]]], "newest fifth": [[runs[-fifth:]]]}
    print(f"{len(scores)} runs, {len(items):,} items; error (range over splits), bias, tau, coverage, width")
    for design, repeats in designs.items():
        found = {}
        for folds in repeats:
            rows = {}
            for fold in folds:
                benchmark = Benchmark.from_scores(items, np.delete(scores, fold, axis=0))
                if bank_only:
                    curves = benchmark.predictor.curves._replace(known_range=(-np.inf, np.inf))
                    benchmark = Benchmark(items, type(benchmark.predictor)(curves))
                for run in fold:
                    for method, estimate in _estimates(benchmark, scores[run], size, batches):
                        rows.setdefault(method, []).append((100 * scores[run].mean(), *estimate))
            for method, own in rows.items():
                found.setdefault(method, []).append(_summary(*np.transpose(own)))
        for method, summaries in found.items():
            errors, (error, bias, tau, covered, width) = np.array(summaries)[:, 0], np.mean(summaries, axis=0)
            print(
                f"{design}, {method}: {error:.2f} ({errors.min():.2f} to {errors.max():.2f}),"
                f" {bias:+.2f}, {tau:.3f}, {covered:.1%}, ±{width:.1f}"
            )


_sampler = np.random.default_rng(4)


def _estimates(benchmark, truth, size, batches):
    known = dict(zip(benchmark.items, truth, strict=True))
    for batch in batches:
        result = AdaptiveEval(benchmark).run(lambda items: [known[item] for item in items], size, batch)
        yield f"batches of {batch}", (result.score, result.low, result.high)
    for _ in range(20):
        sample = 100 * _sampler.choice(truth, size, replace=False)
        reach = 1.96 * sample.std(ddof=1) * np.sqrt(1 / size - 1 / len(truth))
        yield "random items", (sample.mean(), sample.mean() - reach, sample.mean() + reach)


def _summary(truth, score, low, high):
    covered = np.mean((low <= truth + 1e-9) & (truth - 1e-9 <= high))
    errors = score - truth
    return (
        np.abs(errors).mean(),
        errors.mean(),
        kendalltau(truth, score).statistic,
        covered,
        np.mean(high - low) / 2,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    jobs = parser.add_subparsers(required=True)
    for name, job, trials in [
        ("gate", measure_gate, 4000),
        ("linked", measure_linked, 1000),
        ("clusters", measure_clusters, 2000),
        ("ratios", measure_ratios, 300),
        ("best", measure_best, 200),
        ("leaderboard", measure_leaderboard, 200),
    ]:
        command = jobs.add_parser(name)
        command.add_argument("--trials", type=int, default=trials)
        command.set_defaults(job=job)
    jobs.add_parser("speed").set_defaults(job=measure_speed)
    cheaper = jobs.add_parser("cheaper")
    cheaper.add_argument("folder", type=Path)
    cheaper.add_argument("--splits", type=int, default=5)
    cheaper.add_argument("--size", type=int, default=50)
    cheaper.add_argument("--batches", type=int, nargs="+", default=[5, 50])
    cheaper.add_argument(
        "--bank-only", action="store_true", help="forget the earlier runs once they are fitted"
    )
    cheaper.set_defaults(job=measure_cheaper)
    options = vars(parser.parse_args())
    options.pop("job")(**options)


if __name__ == "__main__":
    main()
