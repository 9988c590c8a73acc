"""Calibration beside mirt, and against published fits.

python -m benchmarks.calibration published DATA   the folder that holds lsat6/ and science_grm/
python -m benchmarks.calibration library [CASE...]
python -m benchmarks.calibration command [CASE...]
python -m benchmarks.calibration coverage

Every fit runs in a process of its own, on one thread. Memory is read from Linux's /proc.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    subjects: int
    items: int
    answers: int  # per subject
    model: str = "2pl"
    dimensions: int = 1
    nodes: int = 21  # mirt's; its default is too coarse for 100 answers a subject
    with_peer: bool = True


CASES = {
    "small": Case(1_000, 10, 10),
    "dense": Case(5_000, 100, 100, nodes=61),
    "sparse": Case(20_000, 2_000, 50),
    "3pl": Case(5_000, 40, 40, "3pl"),
    "graded": Case(5_000, 40, 40, "graded", nodes=61),
    "2d": Case(3_000, 30, 30, dimensions=2),
    "dense-x10": Case(50_000, 100, 100, nodes=61),
    "sparse-x10": Case(200_000, 20_000, 50, with_peer=False),  # its matrix would have 4 billion cells
}
PUBLISHED = {"lsat6": ("2pl", -2466.653), "science_grm": ("graded", -1608.87)}
THREADS = ("OMP", "OPENBLAS", "MKL", "RAYON", "NUMBA")


def simulate(case, seed):
    """Long columns and the truth: a ~ LogNormal(0, 0.3), b and theta ~ N(0, 1)."""
    random = np.random.default_rng(seed)
    a, b = random.lognormal(0, 0.3, case.items), random.normal(size=case.items)
    theta = random.normal(size=(case.subjects, case.dimensions))
    subject = np.repeat(np.arange(case.subjects, dtype=np.int32), case.answers)
    item = np.concatenate([np.sort(random.choice(case.items, case.answers, replace=False)) for _ in theta])
    noisy = a[item] * (theta[subject, item % case.dimensions] - b[item]) + random.logistic(size=len(item))
    score = (noisy[:, None] > ([-1.5, -0.5, 0.5, 1.5] if case.model == "graded" else [0])).sum(axis=1)
    if case.model == "3pl":
        score |= random.random(len(score)) < 0.2
    return {"subject": subject, "item": item.astype(np.int32), "score": score.astype(np.int8)}, a, b


def fit_ogive(case, columns, errors):
    from ogive.models.calibration import Responses, calibrate

    top = 4 if case.model == "graded" else 1
    score = columns["score"] / np.float32(top)
    responses = Responses.of(columns["subject"], columns["item"], score, top_grade=top)
    items = calibrate(responses, case.model, dimensions=case.dimensions, standard_errors=errors).items
    return items.slopes, items.b


def fit_mirt(case, columns, errors):
    import mirt

    matrix = np.full((columns["subject"].max() + 1, columns["item"].max() + 1), -1, np.int8)
    matrix[columns["subject"], columns["item"]] = columns["score"]
    name = "GRM" if case.model == "graded" else case.model.upper()
    fit = mirt.fit_mirt(matrix, name, case.dimensions, n_quadpts=case.nodes, compute_standard_errors=errors)
    found = fit.model.parameters
    b = found["thresholds"].mean(axis=1) if case.model == "graded" else found["difficulty"]
    return found["discrimination"].reshape(len(b), -1), b


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measure(tool, name, folder, errors):
    """In the child: times one fit, after a small one that loads the library."""
    case, fit = CASES[name], {"ogive": fit_ogive, "mirt": fit_mirt}[tool]
    fit(case, simulate(case._replace(subjects=100, items=6, answers=6), 0)[0], errors == "True")
    with np.load(Path(folder) / "columns.npz") as file:
        columns = dict(file)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = megabytes("VmRSS"), time.perf_counter()
    slopes, b = fit(case, columns, errors == "True")
    seconds, peak = time.perf_counter() - start, megabytes("VmHWM")
    a = np.linalg.norm(slopes, axis=1) if case.dimensions > 1 else slopes[:, 0]
    print(json.dumps([seconds, peak - before, peak, a.tolist(), b.tolist()]))


def mirt_script(name, folder):
    """In the child: what the command does, as a user of mirt would write it."""
    import polars as pl

    table = pl.read_csv(Path(folder) / "responses.csv")
    slopes, b = fit_mirt(CASES[name], {column.name: column.to_numpy() for column in table}, True)
    pl.DataFrame({"a": slopes[:, 0], "b": b}).write_csv(Path(folder) / "mirt.csv")


def run(*arguments, patience):
    """Returns a child's output, seconds and peak megabytes, or None if it failed or ran out of time."""
    environment = os.environ | {f"{name}_NUM_THREADS": "1" for name in THREADS} | {"POLARS_MAX_THREADS": "1"}
    command = ["timeout", str(patience), sys.executable, "-m", *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    return None if status else (output, time.perf_counter() - start, usage.ru_maxrss / 1024)


def library(options, folder):
    print("case        errors tool    seconds  added MB  peak MB  RMSE a  RMSE b")
    for name in options.cases or ["dense", "sparse"]:
        case = CASES[name]
        columns, a, b = simulate(case, options.seed)
        np.savez(folder / "columns.npz", **columns)
        for tool in ["ogive", "mirt"][: 1 + case.with_peer]:
            label = f"{name:11} {'yes' if options.errors else 'no':6} {tool:6}"
            done = run(
                __spec__.name, "measure", tool, name, folder, options.errors, patience=options.patience
            )
            if done is None:
                print(f"{label} failed, or not done in {options.patience} s")
                continue
            seconds, added, peak, found_a, found_b = json.loads(done[0])
            off_a, off_b = (np.sqrt(np.mean(off**2)) for off in (found_a - a, found_b - b))
            off_b = off_b if case.dimensions == 1 else np.nan
            print(f"{label} {seconds:8.3f} {added:9.0f} {peak:8.0f} {off_a:7.4f} {off_b:7.4f}")


def command(options, folder):
    import polars as pl

    print("case        tool    seconds  peak MB   from a CSV file to a bank, with standard errors")
    for name in options.cases or ["small", "dense", "sparse"]:
        pl.DataFrame(simulate(CASES[name], options.seed)[0]).write_csv(folder / "responses.csv")
        programs = {
            "ogive": ("ogive.cli", "calibrate", folder / "responses.csv", "--out", folder / "bank.csv"),
            "mirt": (__spec__.name, "mirt_script", name, folder),
        }
        for tool in ["ogive", "mirt"][: 1 + CASES[name].with_peer]:
            done = run(*programs[tool], patience=options.patience)
            figures = (
                f"{done[1]:8.2f} {done[2]:8.0f}" if done else f"failed, or not done in {options.patience} s"
            )
            print(f"{name:11} {tool:6} {figures}")


def published(options, _):
    import polars as pl

    from ogive.streams.calibrate import calibrate

    for name, (model, log_likelihood) in PUBLISHED.items():
        folder = Path(options.cases[0]) / name
        result = calibrate(folder / "responses.csv.gz", model, prior=False)
        theirs = pl.read_csv(folder / "items.csv.gz")
        rows = [list(result.bank.items).index(item) for item in theirs["item"]]
        items = result.fit.items
        ours = np.column_stack([items.a, items.b if model == "2pl" else items.intercepts])[rows]
        gap = np.abs(ours - theirs.select("a", "^(b|d[0-9])$").to_numpy()).max()
        print(f"{name}: log-likelihood {result.fit.log_likelihood:.3f}, published {log_likelihood}")
        print(f"  largest difference in a parameter {gap:.4f}\n{ours.round(4)}")


def coverage(options, _):
    from ogive.models.calibration import Responses, calibrate

    print("subjects  items  answers  repeats  method   95% intervals that cover a, b")
    for case, repeats in (Case(500, 20, 20), 200), (CASES["dense"], 20), (CASES["sparse"], 5):
        covered = []
        for seed in range(options.seed, options.seed + repeats):
            columns, a, b = simulate(case, seed)
            fit = calibrate(Responses.of(**columns))
            covered.append([abs(fit.items.a - a) / fit.errors.a, abs(fit.items.b - b) / fit.errors.b])
        of_a, of_b = np.mean(np.array(covered) < 1.96, axis=(0, 2))
        sizes = f"{case.subjects:8} {case.items:6} {case.answers:8} {repeats:8}"
        print(f"{sizes}  {fit.error_method:8} {of_a:.1%} {of_b:.1%}")


def main():
    children = {"measure": measure, "mirt_script": mirt_script}
    if sys.argv[1:] and sys.argv[1] in children:
        children[sys.argv[1]](*sys.argv[2:])
        return
    parts = {part.__name__: part for part in (published, library, command, coverage)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("cases", nargs="*", help=f"the data folder, or some of {', '.join(CASES)}")
    parser.add_argument("--errors", action="store_true", help="compute standard errors in the library runs")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--patience", type=int, default=60, help="seconds that one run may take")
    options = parser.parse_args()
    if options.part == "published" and not options.cases:
        parser.error("published needs the data folder")
    with tempfile.TemporaryDirectory() as folder:
        parts[options.part](options, Path(folder))


if __name__ == "__main__":
    main()
