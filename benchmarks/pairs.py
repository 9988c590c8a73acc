"""The leaderboard beside evalica and kickscore, on simulated truth and on public data.

python -m benchmarks.pairs static
python -m benchmarks.pairs tune [--players N]        kickscore's best kernel, on a tenth of the league
python -m benchmarks.pairs ratings [--players N] [--kernel CONSTANT VARIANCE LENGTH]
python -m benchmarks.pairs coverage
python -m benchmarks.pairs biases DATA               the folder that holds llmfao/ and alpaca_eval/

Set OMP_NUM_THREADS=1 and POLARS_MAX_THREADS=1. Times are the process's CPU time.
"""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

from ogive.models.pairs import Games, fit_ratings, fit_standings
from ogive.models.scoring import log_losses
from ogive.streams.files import read_table
from ogive.streams.leaderboard import leaderboard

GAMES = 100_000


def timed(job, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = job()
        times.append(time.process_time() - start)
    return result, float(np.median(times))


def meetings(random, players, games):
    first = random.integers(players, size=games)
    return first, (first + random.integers(1, players, size=games)) % players


def outcomes(random, logit, ties=0.2):
    """Wins, ties and losses with the mean logistic(logit). `ties` is their share in an even game."""
    mean = expit(logit)
    half, draw = 2 * ties * mean * (1 - mean), random.random(len(logit))
    return ((draw < mean - half).astype(float) + (draw < mean + half)) / 2


def static(arguments):
    import evalica
    import pandas as pd

    random = np.random.default_rng(arguments.seed)
    first, second = meetings(random, 200, arguments.pairs)
    truth = random.normal(size=200)
    score = outcomes(random, truth[first] - truth[second])
    names = np.array([f"model-{number:03}" for number in range(200)])
    table = pl.DataFrame({"subject": names[first], "opponent": names[second], "score": score})
    winners = [(evalica.Winner.Y, evalica.Winner.Draw, evalica.Winner.X)[int(2 * each)] for each in score]
    sides = [names.astype(object)[side].tolist() for side in (first, second)]  # shared strings hash once
    forms = {"lists": sides, "Series": [pd.Series(side) for side in sides]}
    for form, columns in forms.items():
        theirs, seconds = timed(lambda columns=columns: evalica.bradley_terry(*columns, winners), 5)
        print(f"evalica from {form}, no intervals: {seconds:.3f} s")
    board, seconds = timed(lambda: leaderboard(table, prior=False), 5)
    print(f"ogive from a frame, with intervals: {seconds:.3f} s")
    logs = np.log(theirs.scores[board.standings["subject"].to_list()].to_numpy())
    print(
        f"largest difference: {np.abs(logs - logs.mean() - board.standings['ability'].to_numpy()).max():.1e}"
    )


def league(seed, players, games):
    """Players who stay level, learn along an S-curve, jump once or follow a wave: neither side's prior."""
    random = np.random.default_rng(seed)
    level, size, onset, period = (
        random.normal(size=players),
        random.normal(size=players),
        random.random(players),
        random.uniform(0.3, 1.5, players),
    )

    def truth(who, when):
        since = when - onset[who]
        shapes = [
            0 * since,
            2 * expit(10 * since) - 1,
            np.sign(since) / 2,
            np.sin(2 * np.pi * since / period[who]) / 2,
        ]
        return level[who] + size[who] * np.choose(who % 4, shapes)

    def play(when):
        first, second = meetings(random, players, len(when))
        return first, second, outcomes(random, truth(first, when) - truth(second, when), ties=0), when

    held_out = {
        "within": play(random.random(games // 4)),
        "ahead": play(1 + 0.05 * random.random(games // 4)),
    }
    return play(np.sort(random.random(games))), held_out, truth


def log_loss(score, mean, variance):
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    chance = expit(mean[:, None] + np.sqrt(variance)[:, None] * nodes) @ weights / weights.sum()
    return log_losses(chance, 1.0 * score)


def losses(at, held_out):
    found = {}
    for name, (first, second, score, when) in held_out.items():
        (mean, sd), (rival, rival_sd) = at(first, when), at(second, when)
        found[name] = log_loss(score, mean - rival, sd**2 + rival_sd**2)
    return found


def with_kickscore(players, played, kernel):
    import kickscore

    model = kickscore.BinaryModel("logit")
    for player in range(players):
        model.add_item(player, kickscore.kernel.Constant(kernel[0]) + kickscore.kernel.Matern32(*kernel[1:]))
    for first, second, score, when in zip(*(column.tolist() for column in played), strict=True):
        model.observe(*(([first], [second]) if score else ([second], [first])), t=when)
    _, seconds = timed(model.fit)

    def at(who, when):
        mean, variance = np.empty((2, len(who)))
        for player in range(players):
            mean[who == player], variance[who == player] = model.item[player].predict(when[who == player])
        return mean, np.sqrt(variance)

    return at, seconds


def with_ogive(players, played):
    games = Games(players, *played[:3])
    return timed(lambda: fit_ratings(games, played[3], fit_standings(games)))


def tune(arguments):
    players = arguments.players // 10
    played, held_out, _ = league(arguments.seed + 1, players, GAMES // 10)
    for kernel in itertools.product([1.0], [0.1, 0.3], [0.15, 0.3, 0.6]):
        at, _ = with_kickscore(players, played, kernel)
        print(kernel, f"{losses(at, {'within': held_out['within']})['within'].mean():.5f}", flush=True)


def ratings(arguments):
    small = league(0, 4, 100)[0]  # both sides load their compiled code
    with_ogive(4, small), with_kickscore(4, small, arguments.kernel)
    played, held_out, truth = league(arguments.seed, arguments.players, GAMES)
    fit, seconds = with_ogive(arguments.players, played)
    ours = losses(fit.at, held_out)
    print(f"ogive, learning its kernel: {seconds:.2f} s, {fit.hyperparameters}, {fit.converged=}", flush=True)
    error = fit.mean - truth(fit.party, fit.time)
    # Games cannot show what all players share, so the truth is taken from the league's mean at that time.
    everyone = np.arange(arguments.players)
    error += np.array([truth(everyone, when).mean() for when in np.unique(fit.time)])[
        np.unique(fit.time, return_inverse=True)[1]
    ]
    print(f"95% bands cover {np.mean(np.abs(error) < 1.96 * fit.sd):.1%}", flush=True)
    at, seconds = with_kickscore(arguments.players, played, arguments.kernel)
    print(f"kickscore, given its kernel: {seconds:.2f} s")
    for name, theirs in losses(at, held_out).items():
        gap = ours[name] - theirs
        margin = 1.96 * gap.std() / np.sqrt(len(gap))
        both = f"{ours[name].mean():.5f} against {theirs.mean():.5f}"
        print(f"log loss {name}: {both}, {gap.mean():+.5f} ± {margin:.5f}")


def coverage(arguments):
    random = np.random.default_rng(arguments.seed)
    for games, ties, copies in [(60, 0, 1), (600, 0, 1), (6000, 0, 1), (6000, 0.4, 1), (600, 0.2, 3)]:
        covered = []
        for _ in range(200):
            truth, (first, second) = random.normal(size=12), meetings(random, 12, games)
            columns = first, second, outcomes(random, truth[first] - truth[second], ties)
            link = np.tile(np.arange(games), copies)
            fit = fit_standings(Games(12, *(np.tile(column, copies) for column in columns), link=link))
            covered += list(
                np.abs(fit.ability - truth + truth.mean()) < 1.96 * np.sqrt(np.diag(fit.covariance))
            )
        print(f"{games} games, {ties:.0%} ties, each graded {copies} times: {np.mean(covered):.1%}")


def biases(arguments):
    text = {"item": pl.String}
    lengths = pl.read_csv(arguments.data / "llmfao/lengths.csv", schema_overrides=text)
    llmfao = read_table(arguments.data / "llmfao/responses.csv.gz").join(
        lengths.rename({"subject": "opponent", "length": "opponent_length"}), ["opponent", "item"], "left"
    )
    lengths = pl.read_csv(arguments.data / "alpaca_eval/lengths.csv.gz", schema_overrides=text)
    alpaca = read_table(arguments.data / "alpaca_eval/responses.csv.gz").join(
        lengths, ["subject", "judge", "item"], "left", validate="m:1"
    )
    pl.Config(tbl_rows=30, float_precision=2, fmt_str_lengths=40, tbl_hide_dataframe_shape=True)
    for name, table in {"llmfao": llmfao, "alpaca_eval": alpaca}.items():
        board, raw = leaderboard(table), leaderboard(table, biases=False)
        print(
            name,
            *board.notes,
            board.biases.filter(pl.col("grades") > 1000),
            board.standings.head(5),
            sep="\n",
        )
        clear = (pl.col("low") > 0) | (pl.col("high") < 0)
        print(
            board.biases.drop_nulls("judge").group_by("kind").agg(judges=pl.len(), clear_of_zero=clear.sum())
        )
        both = board.standings.join(raw.standings, "subject", suffix="_raw")
        moved = (both["rank"] - both["rank_raw"]).abs()
        print(f"the correction moves a rank by {moved.mean():.1f} on average, and by up to {moved.max()}")
    published = pl.read_csv(arguments.data / "alpaca_eval/subjects.csv").drop_nulls(
        "length_controlled_winrate"
    )
    both = both.join(published.filter(pl.col("judge").str.starts_with("weighted")), "subject")
    for column in ("ability", "ability_raw"):
        agreement = both.select(pl.corr(column, "length_controlled_winrate", method="spearman")).item()
        print(f"Spearman of {column} with {len(both)} published length-controlled win rates: {agreement:.3f}")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (static, tune, ratings, coverage, biases)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pairs", type=int, default=1_000_000)
    parser.add_argument("--players", type=int, default=200)
    parser.add_argument("--kernel", type=float, nargs=3, default=[1.0, 0.3, 0.6])
    arguments = parser.parse_args()
    jobs[arguments.job](arguments)
