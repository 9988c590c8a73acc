"""`ogive diagnose` against simulated truth, beside mirt, and on real data.

python -m benchmarks.diagnose faults [--seeds N]
python -m benchmarks.diagnose peer
python -m benchmarks.diagnose real DATA [NAME...]

Times are CPU seconds; set OMP_NUM_THREADS, POLARS_MAX_THREADS and RAYON_NUM_THREADS to 1.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from operator import itemgetter
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.diagnose_worlds import WORLDS, World, long_table
from ogive.models.diagnostics import classical, fit
from ogive.models.diagnostics.curves import FittedCurves
from ogive.models.diagnostics.dependence import q3_blocks
from ogive.models.diagnostics.fairness import MantelHaenszel, strata_of
from ogive.models.diagnostics.faults import FaultPosterior, fault_posterior
from ogive.models.diagnostics.precision import information_at
from ogive.models.diagnostics.scores import Scores
from ogive.streams.diagnose import diagnose

REAL = ["sat12", "swebench_verified", "psn_12llm", "summeval", "ecpe", "olmo_digit_matrices", "assist09"]


def flags_of(answers):
    scores = Scores.from_matrix(answers)
    return fault_posterior(scores, FittedCurves.fit(scores).theta_from_the_rest(scores)).flagged()


def faults(seeds):
    print("world | precision | recall | runs that meet both | the same, knowing all | most flagged if sound")
    for name, world in WORLDS.items():
        runs, sound = [], []
        for seed in range(1000, 1000 + seeds):
            answers, broken, theta = world.answers(seed)
            best = FaultPosterior(world.best_log_odds(answers, theta), None, None).flagged()
            runs.append([(broken[flags].mean(), flags[broken].mean()) for flags in (flags_of(answers), best)])
            sound.append(flags_of(world.answers(seed, faulty=0)[0]).mean())
        (precision, recall), best = np.mean(runs, axis=0)
        met = (np.array(runs) >= [0.9, 0.85]).all(axis=2).mean(axis=0)
        print(
            f"{name} | {precision:.1%} | {recall:.1%} | {met[0]:.0%}"
            f" | {best[0]:.1%}, {best[1]:.1%}, {met[1]:.0%} | {max(sound):.2%}"
        )


def timed(job, repeats=5):
    """The result, and the least CPU time after a first run."""
    result, times = job(), []
    for _ in range(repeats):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return result, min(times)


def jobs(answers, group, model, theta):
    """Each statistic as ours and as mirt's, from the same parameters and abilities."""
    import mirt
    from mirt.diagnostics.itemfit import compute_itemfit
    from mirt.diagnostics.ld import compute_q3
    from mirt.diagnostics.personfit import compute_personfit
    from mirt.utils.empirical import mantel_haenszel

    scores, items, column = Scores.from_matrix(answers), np.arange(answers.shape[1]), theta[:, None]
    a, b = model.parameters["discrimination"], model.parameters["difficulty"]
    curves, upper = FittedCurves(a, -a * b, theta, theta * 0), np.triu_indices(len(items), 1)

    def our_odds():
        sums = MantelHaenszel.of(scores, group, strata_of(theta, 5))
        return [sums.excess**2 / sums.variance, sums.discordant / sums.concordant]

    def our_q3():
        """mirt standardises the residuals first, where Yen's Q3 and our report do not."""
        p = curves.expected(scores, np.float32)
        residual = np.subtract(scores.score, p, dtype=np.float32)
        residual /= np.sqrt(p - p * p)
        return [next(q3_blocks(scores, residual, items))[1][upper]]

    def their_classics():
        found = mirt.traditional(answers)
        return [found.discrimination, found.alpha]

    return {
        "item-total, alpha": (
            lambda: [classical.item_total(scores), classical.alpha(scores)],
            their_classics,
        ),
        "item infit, outfit": (
            lambda: fit.item_fit(scores, curves),
            lambda: itemgetter("infit", "outfit")(compute_itemfit(model, answers, theta=column)),
        ),
        "subject infit, outfit, lz": (
            lambda: fit.subject_fit(scores, curves)[:3],
            lambda: itemgetter("infit", "outfit", "Zh")(compute_personfit(model, answers, column)),
        ),
        "Q3": (
            our_q3,
            lambda: [compute_q3(model, answers, column)[upper]],
        ),
        "Mantel-Haenszel": (
            our_odds,
            lambda: np.array([mantel_haenszel(answers, group, theta, at, correct=False) for at in items]).T[
                ::2
            ],
        ),
        "information": (
            lambda: [information_at(theta, curves, np.ones(len(items)))],
            lambda: [model.information(column).sum(axis=1)],
        ),
    }


def compared(ours, theirs):
    return f"{ours * 1e3:.2f} | {theirs * 1e3:.2f} | {theirs / ours:.1f}"


def peer():
    import mirt

    for subjects, items in (100, 400), (5000, 100):
        answers, _, theta = World().answers(0, faulty=0, subjects=subjects, items=items)
        group = np.arange(subjects) % 2

        def their_fit(answers=answers):
            fitted = mirt.fit_mirt(answers, "2PL", n_quadpts=61, compute_standard_errors=False)
            return fitted.model, mirt.fscores(fitted, answers).theta

        (model, _), theirs_in_all = timed(their_fit, 1)
        print(f"{subjects:,} x {items} | largest difference | ours, ms | mirt, ms | ratio")
        for name, sides in jobs(answers, group, model, theta).items():
            (ours, our_time), (theirs, their_time) = map(timed, sides)
            gaps = [
                np.abs(x - y)[np.isfinite(y)].max()
                for x, y in zip(ours, map(np.asarray, theirs), strict=True)
            ]
            theirs_in_all += their_time
            print(f"{name} | {max(gaps):.0e} | {compared(our_time, their_time)}")
        table = long_table(answers).with_columns(group=pl.col("subject") % 2)
        _, ours_in_all = timed(lambda table=table: diagnose(table), 2)
        print(f"all of diagnose; mirt's fit and the above | | {compared(ours_in_all, theirs_in_all)}\n")


def real(folder, names):
    print("data | CPU seconds | MB | flagged | first three")
    for name in names:
        with tempfile.TemporaryDirectory() as out:
            command = [sys.executable, "-m", "ogive.cli", "diagnose", folder / name / "responses.csv.gz"]
            _, status, usage = os.wait4(
                subprocess.Popen([*command, "--out", out], stdout=subprocess.DEVNULL).pid, 0
            )
            if status:
                raise SystemExit(f"{name} failed")
            items = pl.read_csv(Path(out) / "items.csv", infer_schema=False)
        print(
            f"{name} | {usage.ru_utime + usage.ru_stime:.1f} | {usage.ru_maxrss / 1024:.0f}"
            f" | {items['flags'].count():,} of {len(items):,} | {', '.join(items['item'].head(3))}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    (command := commands.add_parser("faults")).set_defaults(run=faults)
    command.add_argument("--seeds", type=int, default=30)
    commands.add_parser("peer").set_defaults(run=peer)
    (command := commands.add_parser("real")).set_defaults(run=real)
    command.add_argument("folder", type=Path)
    command.add_argument("names", nargs="*", default=REAL)
    arguments = vars(parser.parse_args())
    arguments.pop("run")(**arguments)


if __name__ == "__main__":
    main()
