"""The experiments of the RAT paper (Zhuang et al., SIGIR 2022), printed as Markdown tables.

python -m benchmarks.rat_paper protocol DATA NAME irt|mirt|ncdm    its Tables 2 and 3, on one data set
python -m benchmarks.rat_paper noise DATA                          its Figure 4
python -m benchmarks.rat_paper sweeps DATA                         its Figure 6
python -m benchmarks.rat_paper speed                               beside mirt's batch simulation

DATA is the folder that holds math1/, ecpe/ and assist09/.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import polars as pl

from ogive.models.bank import Bank
from ogive.models.study import IRT, RAT, SELECTORS, SimulatedSubjects, interval, run_tests
from ogive.streams.files import read_bank
from ogive.streams.simulate import Method, Study

STEPS = {"math1": (5, 10), "ecpe": (5, 10, 20), "assist09": (5, 10, 20)}  # math1 has 16 candidates
METHODS = [
    ("random", "ml"),
    *((selector, estimator) for selector in ("fisher", "kl", "maat") for estimator in ("ml", "paper", "rat")),
    *(("maat", estimator) for estimator in ("eap", "bagging", "adaboost")),
    ("bobcat", "ml"),
    ("bobcat", "rat"),
]
NOISES = (0.0, 0.0), (0.25, 0.05), (0.5, 0.1)
DIVERSITIES = 0.001, 0.01, 0.1, 0.5, 1, 10
SIZES = 1, 3, 5, 10, 20, 50


def logged(data, name, model, seed, **options):
    items = data / name / "items.csv.gz"
    bank = read_bank(items)
    if not any(bank.skills):  # ecpe has a column of flags for each skill
        flags = pl.read_csv(items).drop("item").iter_rows(named=True)
        bank = Bank.of(bank.items, skills=[tuple(skill for skill in row if row[skill]) for row in flags])
    responses = data / name / "responses.csv.gz"
    return Study.logged(responses, model, bank=bank, length=STEPS[name][-1], seed=seed, **options)


def print_table(title, headings, rows):
    print(f"\n{title}\n")
    for row in [headings, ["---"] * len(headings), *rows]:
        print("|", " | ".join(map(str, row)), "|", flush=True)


def cells(figures, layout):
    return [
        f"{value:{layout}} ± {(high - low) / 2:{layout.lstrip('+')}}"
        for value, low, high in zip(*interval(figures), strict=True)
    ]


def protocol(data, name, model, seed):
    study, steps = logged(data, name, model, seed), STEPS[name]
    figures = {names: study.run(Method(*names), steps).figures for names in METHODS}
    points = {names: 100 * np.hstack([own["acc"], own["auc"]]) for names, own in figures.items()}
    headings = [f"{figure} {step}" for figure in ("ACC", "AUC") for step in steps]
    print_table(
        f"{name}, {model}: {len(study.subjects)} test subjects; {'; '.join(study.notes)}",
        ["selector", "estimator", *headings, "last diversity term"],
        [
            [*names, *cells(own, ".1f"), f"{figures[names]['diversity_term'][0, -1]:.2f}"]
            for names, own in points.items()
        ],
    )

    def averaged(estimator):
        return np.mean([points[selector, estimator] for selector in ("fisher", "kl", "maat")], axis=0)

    gains = {
        "paper - ml, mean of fisher, kl, maat": averaged("paper") - averaged("ml"),
        "rat - ml, mean of fisher, kl, maat": averaged("rat") - averaged("ml"),
        "rat - eap, with maat": points["maat", "rat"] - points["maat", "eap"],
        "paper - bagging, with maat": points["maat", "paper"] - points["maat", "bagging"],
        "paper - adaboost, with maat": points["maat", "paper"] - points["maat", "adaboost"],
        "fisher - random, with ml": points["fisher", "ml"] - points["random", "ml"],
        "bobcat - fisher, with rat": points["bobcat", "rat"] - points["fisher", "rat"],
    }
    print_table(
        "Paired differences",
        ["", *headings],
        [[label, *cells(gain, "+.1f")] for label, gain in gains.items()],
    )


def noise(data, seed):
    banks = {"random": None} | {name: logged(data, name, "irt", seed).model for name in STEPS}
    for name, model in banks.items():
        study, rows = Study.simulated(model, subjects=2000, seed=seed), []
        for estimator in "ml", "paper", "bagging", "adaboost", "eap", "rat", "live", "rat, noise known":
            method = Method("fisher", estimator.split(",")[0])
            noisy = (study.with_noise(*rates, known="known" in estimator) for rates in NOISES)
            rows.append(
                [estimator, *(cells(one.run(method, [20]).figures["mse"], ".3f")[0] for one in noisy)]
            )
        headings = [f"{guess:.0%} guess, {slip:.0%} slip" for guess, slip in NOISES]
        print_table(
            f"MSE at step 20, {name} bank of {study.model.items:,} items", ["estimator", *headings], rows
        )


def sweeps(data, seed):
    """Each setting against no diversity: maximum likelihood for `paper`, the posterior mode for `rat`."""
    studies = {
        f"{name}, AUC": (logged(data, name, "irt", seed, validation=True), "auc", 10) for name in STEPS
    }
    noisy = Study.simulated(subjects=2000, seed=seed).with_noise(*NOISES[1])
    studies["25% guess, MSE"] = noisy, "mse", 20
    for setting, values in ("diversity", DIVERSITIES), ("estimates", SIZES):
        rows = []
        for estimator in "paper", "rat":
            methods = [
                Method("fisher", estimator, 1, 0),
                *(Method("fisher", estimator, **{setting: value}) for value in values),
            ]
            for label, (study, figure, step) in studies.items():
                plain, *others = (study.run(method, [step]).figures[figure] for method in methods)
                unit, layout = (100, "+.1f") if figure == "auc" else (1, "+.2f")
                rows.append(
                    [estimator, label, *(cells(unit * (other - plain), layout)[0] for other in others)]
                )
        print_table(f"Change with `{setting}`", ["estimator", "data", *values], rows)


def speed(seed):
    from mirt.cat import CATEngine
    from mirt.models import TwoParameterLogistic

    rows = []
    for items, count in (1000, 2000), (27_613, 2000):
        random = np.random.default_rng(seed)
        a, b = random.lognormal(0, 0.3, items), random.normal(size=items)
        model = IRT.of_bank(Bank.of(list(map(str, range(items))), a=a, b=b))
        subjects = SimulatedSubjects.draw(model, count, random)
        theirs = TwoParameterLogistic(items)
        theirs.set_parameters(discrimination=a, difficulty=b)
        theirs._is_fitted = True
        peer = CATEngine(theirs, se_threshold=1e-6, max_items=20, seed=seed)
        runs = [
            lambda model=model, subjects=subjects: run_tests(model, subjects, SELECTORS["fisher"], RAT()),
            *(
                lambda peer=peer, theta=subjects.theta[:, 0], rust=rust: peer.run_batch_simulation(
                    theta, use_rust=rust
                )
                for rust in (True, False)
            ),
        ]
        ours, *others = (min(seconds(run) for _ in range(2)) / (20 * count) * 1e6 for run in runs)
        rows.append([f"{items:,}", *(f"{cost:.1f}" for cost in (ours, *others)), f"{min(others) / ours:.1f}"])
    print_table("CPU microseconds a step", ["items", "ogive", "mirt, Rust", "mirt, NumPy", "ratio"], rows)


def seconds(run):
    start = time.process_time()
    run()
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for job in protocol, noise, sweeps, speed:
        command = commands.add_parser(job.__name__)
        command.set_defaults(job=job)
        command.add_argument("--seed", type=int, default=0)
        if job is not speed:
            command.add_argument("data", type=Path)
        if job is protocol:
            command.add_argument("name", choices=STEPS)
            command.add_argument("model", choices=["irt", "mirt", "ncdm"])
    options = vars(parser.parse_args())
    job = options.pop("job")
    print(f"\n{seconds(lambda: job(**options)):.0f} s of CPU")


if __name__ == "__main__":
    main()
