"""Learning and drift against simulated truth, and the study of 3 x 30 against 6 x 15 items.

python -m benchmarks.learning recovery [--seeds N] [--subjects N]
python -m benchmarks.learning coverage [--seeds N]
python -m benchmarks.learning schedules
"""

import argparse

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.learning_worlds import CLASS, RULES, World, against_truth, simulate
from ogive.streams.learning import learning


def recovery(seeds, subjects):
    """Each estimate's mean error, spread between logs and stated standard error, as shares of the truth."""
    print(
        "| Rule | Won | Gain: bias | spread | stated | Drift: bias | spread | stated |\n" + "|---" * 8 + "|"
    )
    for number, (rule, settings) in enumerate(RULES.items()):
        world = World(subjects=subjects, **settings)
        results = [learning(simulate(world, [number, seed])[0]) for seed in range(seeds)]
        cells = [rule, f"{sum(result.rule == rule for result in results)} of {seeds}"]
        for name, truth in ("gain", world.gains["true"]), ("drift", world.drift):
            values, variances = np.array(
                [(r.effects[name].value, r.effects[name].variance) for r in results]
            ).T
            figures = values.mean() - truth, values.std(ddof=1), variances.mean() ** 0.5
            shares = figures[0] / (truth or 1), *(each / abs(truth or 1) for each in figures[1:])
            cells += [f"{share:z.1%}" if truth else "-" for share in shares]
        print("|", " | ".join(cells), "|", flush=True)


def coverage(seeds):
    rows = pl.concat(against_truth(CLASS, [9, seed]) for seed in range(seeds))
    print("| Estimate | Intervals | Hold the truth | RMSE |\n|---|---|---|---|")
    error = pl.col("value") - pl.col("truth")
    figures = pl.len(), pl.col("holds").mean(), (error**2).mean().sqrt()
    for name, count, held, rmse in rows.group_by("table", maintain_order=True).agg(figures).rows():
        print(f"| {name} | {count:,} | {held:.0%} | {rmse:.3f} |")


def schedules(subjects=2000):
    """Trajectories from a Gaussian process, Rasch answers, and the posterior mode under the true prior."""
    random, times = np.random.default_rng(0), np.linspace(0, 1, 31)
    prior = np.exp(-(np.subtract.outer(times, times) ** 2) / (2 * 0.3**2))
    truth = random.multivariate_normal(np.zeros(len(times)), prior, subjects)
    for sittings, items in (3, 30), (6, 15):
        at = np.linspace(0, 30, sittings).astype(int)
        b = random.normal(size=(subjects, sittings, items))
        scores = random.random(b.shape) < expit(truth[:, at, None] - b)
        precision, mode = np.linalg.inv(prior[np.ix_(at, at)]), np.zeros((subjects, sittings))
        for _ in range(15):
            chance = expit(mode[..., None] - b)
            curvature = precision + (chance * (1 - chance)).sum(axis=2)[..., None] * np.eye(sittings)
            gradient = (scores - chance).sum(axis=2) - mode @ precision
            mode += np.linalg.solve(curvature, gradient[..., None])[..., 0]
        found = mode @ precision @ prior[at]
        error = np.sqrt(np.mean((found - truth) ** 2))
        rates = np.corrcoef(*(np.polyfit(times, each.T, 1)[0] for each in (found, truth)))[0, 1]
        print(f"{sittings} x {items}: trajectory RMSE {error:.3f}, correlation of learning rates {rates:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["recovery", "coverage", "schedules"])
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--subjects", type=int, default=1000, help="for recovery")
    arguments = parser.parse_args()
    if arguments.study == "recovery":
        recovery(arguments.seeds, arguments.subjects)
    elif arguments.study == "coverage":
        coverage(arguments.seeds)
    else:
        schedules()
