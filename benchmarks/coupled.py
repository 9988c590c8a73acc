"""Judges, tutors and live pairs, on simulated truth and on public data.

python -m benchmarks.coupled judges [--runs N]     who is named, and the error beside a judge-blind fit
python -m benchmarks.coupled tutors [--runs N]
python -m benchmarks.coupled size                  1,000 annotators and 100,000 students
python -m benchmarks.coupled real DATA             the folder that holds summeval/, sirt_writing/ and the rest

Set OMP_NUM_THREADS=1. Times are the process's CPU time.
"""

import argparse
import itertools
import resource
import time
from pathlib import Path

import numpy as np
import polars as pl
from msgspec.structs import replace
from scipy.stats import kendalltau

from ogive.engine.engine import Engine
from ogive.schema.events import Response, parse_responses
from ogive.streams.files import read_responses

from .coupled_worlds import CASES, Judging, School, feed, measure

FIRST_SEED = 1000
JUDGINGS = {
    "right or wrong, steps": ({}, False),
    "right or wrong, ramps": ({}, True),
    "five grades, ramps": ({"graded": True}, True),
    "one-off prompts, steps": ({"items": 0}, False),
}
SCHOOLS = {
    "step": ({}, True),
    "ramp": ({"ramp": True}, True),
    "step, no bank": ({}, False),
    "step, 30 students": ({"students": 30, "lessons": 400, "paces": (0.1, 0.25)}, True),
    "ramp, 1,000 students": ({"students": 1000, "ramp": True}, True),
    "easier items": ({"giveaway": 0, "easing": 1}, True),
    "easier items, no bank": ({"giveaway": 0, "easing": 1}, False),
}
EXPERTS = ["e0", "e1", "e2"]


def root_mean_square(errors):
    return np.sqrt(np.mean(np.concatenate(errors) ** 2))


def judges(runs):
    seeds = itertools.count(FIRST_SEED)
    for name, (design, ramp) in JUDGINGS.items():
        right, errors, blind_errors, covered = dict.fromkeys(CASES, 0), {case: [] for case in CASES}, [], []
        for case, _ in itertools.product(CASES, range(runs)):
            world = Judging(next(seeds), **design)
            changed, responses = world.change(case, ramp), world.responses()
            engine = measure(responses)
            right[case] += {alert.name for alert in engine.alerts} == changed
            error, deviations = world.errors(engine)
            errors[case].append(error)
            covered.append((abs(error) < 1.96 * deviations).mean())
            if case == "judge":
                blind_errors.append(world.errors(measure([replace(r, judge=None) for r in responses]))[0])
        own, blind = root_mean_square(errors["judge"]), root_mean_square(blind_errors)
        overall = root_mean_square([*itertools.chain(*errors.values())])
        print(
            f"{name}: right in {sum(right.values())} of {runs * len(CASES)} {right}, "
            f"coverage {np.mean(covered):.1%}, error {overall:.3f}; "
            f"as the judge drifts {own:.3f}, judge-blind {blind:.3f} ({blind / own:.1f}x)",
            flush=True,
        )


def tutors(runs):
    seeds = itertools.count(FIRST_SEED)
    for name, (design, has_bank) in SCHOOLS.items():
        right, biases, covered = 0, [], []
        for _ in range(count := max(runs // 3, 1) if design.get("students", 0) >= 1000 else runs):
            school = School(next(seeds), **design)
            engine = measure(school.responses, school.bank if has_bank else None)
            named = {alert.name for alert in engine.alerts if alert.role == "tutor"}
            right += named == ({"t0"} if school.giveaway else set())
            biases.append(school.biases(engine)[0])
            covered += [
                t.pace.low < pace < t.pace.high for t, pace in zip(engine.tutors(), school.paces, strict=True)
            ]
        print(
            f"{name}: right in {right} of {count}, bias {np.mean(biases):+.2f}, within 0.15 in "
            f"{(np.abs(biases) <= 0.15).sum()}, worst {max(biases, key=abs):+.2f}, "
            f"pace covered in {sum(covered)} of {len(covered)}",
            flush=True,
        )


def size():
    """Each student has five outputs. One annotator, ten times as busy as the rest, turns harsher halfway."""
    random, engine = np.random.default_rng(FIRST_SEED), Engine(selects=False)
    abilities, severities = random.normal(size=100_000), random.normal(0, 0.4, 1000)
    difficulties, spent, count = random.normal(size=50), 0.0, 0
    shares = np.append(10, np.ones(999)) / 1009
    measure(Judging(0, outputs=500).responses())  # loads the kernels
    for part, students in enumerate(np.split(np.arange(100_000), 10)):
        outputs = np.repeat(np.arange(50_000), 1 + (random.random(50_000) < 0.15))
        authors, items = students[outputs // 5], random.integers(50, size=50_000)[outputs]
        graders = random.choice(1000, len(outputs), p=shares)
        logits = abilities[authors] - difficulties[items] + random.normal(0, 0.7, 50_000)[outputs]
        logits -= severities[graders] + 0.8 * (graders == 0) * (part >= 5)
        scores = np.digitize(random.normal(logits, 0.5), [-1.5, -0.5, 0.5, 1.5]) / 4
        rows = zip(*(column.tolist() for column in (authors, scores, items, graders, outputs)), strict=True)
        responses = [
            Response(f"s{s}", y, f"q{item}", judge=f"j{judge}", output=str(o))
            for s, y, item, judge, o in rows
        ]
        start = time.process_time()
        feed(engine, responses)
        spent, count = spent + time.process_time() - start, count + len(responses)
    found = {judge.name: judge.severity.value for judge in engine.judges()}
    errors = [found[f"j{judge}"] for judge in range(1, 1000)] - severities[1:]
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    record = len(engine.processor("default").scale.to_bytes()) / 1e6
    print(
        f"{count:,} grades in {spent:.0f} s and {memory:.0f} MB, the scale's record {record:.0f} MB; "
        f"severity error {errors.std():.3f}; named {[alert.name for alert in engine.alerts]}"
    )


def read(data, name):
    chunks = read_responses(data / name / "responses.csv.gz")
    return [response for chunk in chunks for response in parse_responses(chunk.lines)[0]]


def abilities_in(engine):
    return {row.subject: row.ability.value for row in engine.leaderboard()}


def means_of(responses):
    table = pl.DataFrame({"subject": [r.subject for r in responses], "score": [r.score for r in responses]})
    return dict(table.group_by("subject").mean().rows())


def agreement(first, second):
    return kendalltau(list(first.values()), [second[name] for name in first]).statistic


def swaps(grades, outputs, random):
    """In a panel of three LLM judges that all grade every output, the first gives way to a fourth."""
    models = sorted({judge for _, judge in grades} - set(EXPERTS))
    for first, second in itertools.permutations(models, 2):
        if models.index(second) - models.index(first) not in (1, 2, -4, -5):
            continue
        others = random.choice([m for m in models if m not in (first, second)], 2, replace=False).tolist()
        order = random.permutation(len(outputs))
        steady, swapped = (
            measure(
                [
                    replace(grades[outputs[output], judge], judge=name)
                    for place, output in enumerate(order)
                    for judge, name in zip(
                        [first if 2 * place < len(order) else later, *others], "abc", strict=True
                    )
                ]
            )
            for later in (first, second)
        )
        gap = np.mean([grades[output, first].score - grades[output, second].score for output in outputs])
        found, false = ([(a.name, a.change) for a in engine.alerts] for engine in (swapped, steady))
        print(
            f"  {first} to {second} ({gap:+.2f} grades harsher): named {found}, unswapped {false}, "
            f"tau {agreement(abilities_in(steady), abilities_in(swapped)):.2f}",
            flush=True,
        )


def joint_models(grades, outputs, random):
    """Kendall's tau with the experts' mean, over the 16 summarisers."""
    models = sorted({judge for _, judge in grades} - set(EXPERTS))
    experts = means_of([grades[output, judge] for output in outputs for judge in EXPERTS])
    designs = {"every judge grades all": [[grades[output, judge] for output in outputs for judge in models]]}
    for name, evenness in (("one judge each, evenly", 1e3), ("one judge each, unevenly", 1.0)):
        designs[name] = []
        for _ in range(5):
            shares = {
                subject: random.dirichlet(np.full(len(models), evenness)) for subject in sorted(experts)
            }
            designs[name].append(
                [
                    grades[output, models[judge]]
                    for output in map(outputs.__getitem__, random.permutation(len(outputs)))
                    for judge in random.choice(
                        len(models), 1 + (random.random() < 0.15), False, shares[output[0]]
                    )
                ]
            )
    for name, draws in designs.items():
        corrected = np.mean([agreement(experts, abilities_in(measure(responses))) for responses in draws])
        plain = np.mean([agreement(experts, means_of(responses)) for responses in draws])
        print(f"  {name}: corrected {corrected:.2f}, plain mean {plain:.2f}", flush=True)


def real(data):
    for name in ("summeval", "sirt_writing", "llmfao", "alpaca_eval"):
        engine = measure(read(data, name))
        print(f"{name} as it stands: alerts {[(alert.role, alert.name) for alert in engine.alerts]}")
        for judge in sorted(engine.judges(), key=lambda judge: -judge.responses)[:9]:
            bias = judge.severity or judge.position_bias
            print(
                f"  {judge.name}: {bias.value:+.2f} ({bias.low:+.2f} to {bias.high:+.2f}), "
                f"scale use {judge.scale_use.value:.2f}, reliability {judge.reliability}"
            )
    grades = {((r.subject, r.item), r.judge): replace(r, min_score=1) for r in read(data, "summeval")}
    outputs = list(dict.fromkeys(output for output, _ in grades))
    for section in (swaps, joint_models):
        print(section.__doc__)
        section(grades, outputs, np.random.default_rng(FIRST_SEED))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    sections = parser.add_subparsers(required=True)
    for section, runs in ((judges, 4), (tutors, 6), (size, None), (real, None)):
        own = sections.add_parser(section.__name__)
        own.set_defaults(section=section)
        if runs:
            own.add_argument("--runs", type=int, default=runs)
        if section is real:
            own.add_argument("data", type=Path)
    options = vars(parser.parse_args())
    options.pop("section")(**options)


if __name__ == "__main__":
    main()
