"""The trajectory models on real logs, on simulated truth, and beside pyBKT.

Usage: python -m benchmarks.tracing [real] [truth] [bkt] [--data DATA_FOLDER] [--pybkt PYTHON]

Times are CPU seconds; set OMP_NUM_THREADS=1 and POLARS_MAX_THREADS=1 for those of one thread.
"""

import argparse
import json
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from ogive.models.scoring import log_losses
from ogive.models.tracing.bkt import BKT
from ogive.streams.files import read_table
from ogive.streams.tracing import prepare, trace

from . import tracing_worlds as worlds

LOGS = ("assist09", "statics", "lkt_cloze", "algebra05_part")


def real(options: argparse.Namespace) -> None:
    for name in options.logs:
        started = time.process_time()
        found = trace(read_table(options.data / name / "responses.csv.gz"))
        print(f"\n{name}, {time.process_time() - started:.0f} s. {found.data.summary}\n{found.verdict}")
        print(f"{'':12}{'log loss':>9}{'AUC':>9}{'calib.':>9}")
        for model, *figures in found.ranking["model", "log_loss", "auc", "calibration_error"].iter_rows():
            print(f"{model:12}" + "".join(f"{figure:9.4f}" for figure in figures), flush=True)


def truth(options: argparse.Namespace) -> None:
    print(f"\nWinners of {options.runs} logs of {options.subjects} subjects with 100 responses each")
    for name in options.worlds:
        wins = {rank: Counter[str]() for rank in ("rank", "log_loss_rank", "log_evidence_rank")}
        for seed in range(options.seed, options.seed + options.runs):
            ranking = trace(worlds.WORLDS[name](np.random.default_rng(seed), (options.subjects, 100))).ranking
            for rank, counts in wins.items():
                counts.update(ranking.filter(pl.col(rank) == 1)["model"])
        print(f"{name:12}", *(f"{rank} {dict(counts)}" for rank, counts in wins.items()), flush=True)


def bkt(options: argparse.Namespace) -> None:
    tables = {"simulated": worlds.bkt(np.random.default_rng(0), (1250, 100))}
    if options.data:
        table = read_table(options.data / "assist09" / "responses.csv.gz")
        commonest = table["skill"].list.first().value_counts(sort=True)["skill"].head(5)
        tables["assist09, 5 skills"] = table.filter(pl.col("skill").list.first().is_in(commonest.to_list()))
    for name, table in tables.items():
        print(f"\nBKT, {name}")
        _beside_pybkt(table, options.pybkt)


def _beside_pybkt(table: pl.DataFrame, python: str) -> None:
    data = prepare(table, with_filter=False)
    log, cut = data.log, data.training
    BKT.fit(log[:100])  # compiles
    started = time.process_time()
    model = BKT.fit(log[:cut])
    seconds, expected = time.process_time() - started, model.predict(log).expected

    rows = np.arange(len(log))
    columns = {"order_id": rows, "user_id": log.subject, "skill_name": log.skills[:, 0]}
    columns |= {"correct": log.score.astype(int), "split": np.where(rows < cut, "train", "test")}
    with TemporaryDirectory() as folder:
        pl.DataFrame(columns).write_csv(file := Path(folder) / "log.csv")
        script = Path(__file__).with_name("tracing_pybkt.py")
        peer = json.loads(subprocess.run([python, script, file], stdout=subprocess.PIPE, check=True).stdout)

    theirs = np.array(peer["expected"])
    apart = [
        abs(model.rates[name][int(skill)] - rates[name])
        for skill, rates in peer["rates"].items()
        for name in rates
    ]
    print(f"{cut:,} responses: {seconds:.2f} s against {peer['seconds']:.1f} s")
    print(f"{peer['seconds'] / seconds:.0f} times as fast; rates differ by at most {max(apart):.4f}")
    print(f"predictions differ by {np.abs(expected - theirs).mean():.5f} on average")
    for part, own in (("training", slice(cut)), ("test", slice(cut, None))):
        losses = (log_losses(each[own], log.score[own]).mean() for each in (expected, theirs))
        print("{} log loss {:.5f} against {:.5f}".format(part, *losses))


def main() -> None:
    sections = {section.__name__: section for section in (real, truth, bkt)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"some of {', '.join(sections)}; by default, all")
    parser.add_argument("--data", type=Path, help="the folder that holds assist09/ and the other logs")
    parser.add_argument("--pybkt", default=sys.executable, help="a Python that has pyBKT")
    parser.add_argument("--logs", nargs="+", default=LOGS)
    parser.add_argument("--worlds", nargs="+", default=list(worlds.WORLDS), choices=list(worlds.WORLDS))
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=100, help="of the first run")
    parser.add_argument("--subjects", type=int, default=400)
    options = parser.parse_args()
    chosen = options.sections or list(sections)
    if unknown := set(chosen) - sections.keys():
        parser.error(f"there is no section {min(unknown)}")
    if "real" in chosen and not options.data:
        parser.error("the real logs need --data")
    for name in chosen:
        sections[name](options)


if __name__ == "__main__":
    main()
