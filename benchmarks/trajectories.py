"""How closely decisions and trajectories follow simulated learners whose ability moves.

Usage: python -m benchmarks.trajectories
"""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ogive.models.likelihood import Z95
from ogive.streams import Engine

from .time_worlds import course

SEEDS, LENGTH = range(20, 24), 12


class Design(NamedTuple):
    world: dict[str, float]
    has_bank: bool = False
    has_times: bool = True


DESIGNS = {
    "constant": Design({"process_variance": 0.0}, has_bank=True),
    "a walk": Design({}, has_bank=True),
    "growth": Design({"growth": 0.15}, has_bank=True),
    "growth, no times": Design({"growth": 0.15}, has_bank=True, has_times=False),
    "growth that flattens": Design(
        {"growth": 0.8, "flattening": 0.5, "process_variance": 0.003}, has_bank=True
    ),
    "a fast walk, no bank": Design({"process_variance": 0.15}),
    "growth, no bank": Design({"growth": 0.15}),
    "growth, no bank, skills": Design({"growth": 0.15, "skills": 5}),
    "growth, no bank, no times": Design({"growth": 0.15}, has_times=False),
    "growth, no bank, 30 subjects": Design({"growth": 0.15, "subjects": 30}),
}


class Following(NamedTuple):
    error: float  # of the trajectories, at each sitting
    covered: float
    rise: float  # from the first sitting to the last
    true_rise: float
    last_error: float  # of each subject's last decision
    last_covered: float


def following(design: Design, seed: int) -> Following:
    """A scale with no bank has a zero of its own, so the mean error is taken out there."""
    world = course(seed, later=0, length=LENGTH, **design.world)
    engine = Engine(world.bank if design.has_bank else None, selects=False)
    responses = [each if design.has_times else replace(each, time=None) for each in world.responses]
    last = {
        each.subject: each for step in engine.steps("default", responses, np.nan) for each in step.decisions()
    }
    engine.finish()
    names, curves = [f"s{number}" for number in range(len(world.times))], []
    for name, times in zip(names, world.times, strict=True):
        points = engine.trajectory(name, with_torch=False).points
        at, *values = np.array([(point.time, point.mean, point.sd) for point in points]).T
        sittings = times if design.has_times else LENGTH * (np.arange(len(times)) + 0.5)
        curves.append([np.interp(sittings, at, each) for each in values])
    mean, sd = np.swapaxes(curves, 0, 1)
    theta, se = np.array([(last[name].theta, last[name].se) for name in names]).T
    truth = world.truth + (0 if design.has_bank else np.mean(mean - world.truth))
    rises = (np.mean(each[:, -1] - each[:, 0]) for each in (mean, truth))
    return Following(*_accuracy(mean - truth, sd), *rises, *_accuracy(theta - truth[:, -1], se))


def _accuracy(errors: np.ndarray, sd: np.ndarray) -> tuple[float, float]:
    return float(np.sqrt(np.mean(errors**2))), float(np.mean(np.abs(errors) < Z95 * sd))


def main() -> None:
    print(
        "| Truth | Error | Covered | Rise | True rise | Last `theta`'s error | Covered |\n|---|" + "--:|" * 6
    )
    for name, design in DESIGNS.items():
        found = np.mean([following(design, seed) for seed in SEEDS], axis=0)
        print(
            f"| {name} |",
            "{:.2f} | {:.0%} | {:z.2f} | {:z.2f} | {:.2f} | {:.0%} |".format(*found),
            flush=True,
        )


if __name__ == "__main__":
    main()
