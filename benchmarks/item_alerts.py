"""Items that leak, drift or break in a running scale, and models that have memorised a public set.

Usage: python -m benchmarks.item_alerts [--seeds N]
"""

import argparse

import numpy as np

from benchmarks.time_worlds import Season, releases, season
from ogive.streams import Engine

SEASONS: dict[str, tuple[dict, bool]] = {
    "10% leak": ({}, True),
    "10% leak, no bank": ({}, False),
    "10% leak, a fixed test of 40": ({"items": 40, "length": 40, "subjects": 1000}, True),
    "10% leak, 1,000 items": ({"items": 1000, "subjects": 10_000}, True),
    "10% easier by one logit": ({"change": "easier"}, True),
    "10% easier by one logit, no bank": ({"change": "easier"}, False),
    "5% graded at random": ({"change": "random", "share": 0.05}, True),
    "5% with a reversed key": ({"change": "reversed", "share": 0.05}, True),
    "no change": ({"share": 0}, True),
    "no change, no bank": ({"share": 0}, False),
    "a cohort abler by one logit": ({"share": 0, "cohort_rise": 1}, True),
    "25% guessing that the bank omits": ({"share": 0, "guess": 0.25}, True),
}
RELEASES: dict[str, dict] = {
    "memorised half, fresh items mixed in": {"memorised": 0.5},
    "memorised half, fresh items last": {"memorised": 0.5, "is_shuffled": False},
    "memorised 30%": {"memorised": 0.3},
    "truly better by one logit": {"memorised": 0, "gain": 1.0},
    "truly better, fresh items last": {"memorised": 0, "gain": 1.0, "is_shuffled": False},
    "unchanged": {"memorised": 0},
}


def outcome(world: Season, engine: Engine) -> tuple[float, int, float]:
    """The share of changed items found, the sound ones alerted on, and how far later abilities are lifted."""
    decisions = {each.subject: each.theta for each in engine.respond_many(world.responses)}
    alerted = {alert.name for alert in engine.alerts if alert.role == "item"}
    before, after = np.split(np.array(list(decisions.values())) - world.truth, [world.first_changed])
    found = len(alerted & world.changed) / len(world.changed) if world.changed else np.nan
    return found, len(alerted - world.changed), after.mean() - before.mean()


def verdict(seed: int, **design: float) -> tuple[bool, bool, float]:
    """Whether the model is flagged, whether an improvement stands, and the ability that it is given."""
    bank, responses = releases(seed, **design)
    (engine := Engine(bank, selects=False)).respond_many(responses)
    firing = [alert for alert in engine.finish() if alert.status == "firing"]
    flagged = any(alert.basis == "contamination" for alert in firing)
    return flagged, any(alert.kind == "improvement" for alert in firing), engine.subject("model").theta


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    print("| Items | Found | Sound ones alerted, a run | Bias after the change |\n|---|---|---|---|")
    for name, (design, has_bank) in SEASONS.items():
        worlds = (season(seed, **design) for seed in seeds)
        found = [outcome(world, Engine(world.bank if has_bank else None, selects=False)) for world in worlds]
        print("| {} | {:.0%} | {:.1f} | {:+.3f} |".format(name, *np.mean(found, axis=0)).replace("nan%", ""))
    print("\n| Version 2 | Flagged | Credited with an improvement | Its `theta` |\n|---|---|---|---|")
    for name, design in RELEASES.items():
        found = [verdict(seed, **design) for seed in range(8 * len(seeds))]
        print("| {} | {:.0%} | {:.0%} | {:+.2f} |".format(name, *np.mean(found, axis=0)))


if __name__ == "__main__":
    main()
