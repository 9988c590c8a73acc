"""False alarms and delays of the alerts on simulated subjects, beside river's ADWIN and a plain reference.

Usage: python -m benchmarks.alerts [peers] [setups] [rates] [reruns]
"""

import argparse
import math
from dataclasses import replace

import numpy as np
from river.drift import ADWIN

from benchmarks.alert_worlds import (
    RUN_ITEMS,
    Answers,
    Array,
    Traffic,
    falls,
    median_delay,
    rerun_alerts,
    rerun_scores,
    share_alerted,
)

DROPS = (0.5, 0.97)
SEED = 100  # the tests and the choice of constants used others
MODERATE = Traffic(subjects=400, seed=SEED)
HARD = replace(MODERATE, slopes="lognormal", ability_sd=1.0, mix_sd=0.7)
_ALONE = replace(MODERATE, subjects=150, alone=True, mix_sd=None, pool=2000)
_SHARED = replace(MODERATE, subjects=300, changed=1 / 3, items="learned", pool=4000)
SETUPS = {
    "Bank, five skills": replace(MODERATE, skills=5),
    "Bank, grades 0 to 4": replace(MODERATE, scores="grade"),
    "Bank, counts of 10": replace(MODERATE, scores="count"),
    "No bank, 300 subjects share 4,000 items": _SHARED,
    "The same, hard mix": replace(_SHARED, slopes="lognormal", ability_sd=1.0, mix_sd=0.7),
    "The same, moderate mix, counts of 10": replace(_SHARED, scores="count"),
    "One subject, 300 repeated prompts": replace(_ALONE, items="learned", pool=300),
    "The same, moving mix": replace(_ALONE, items="learned", pool=300, mix_sd=0.45),
    "One subject, unique ids": replace(_ALONE, items="unique"),
    "One subject, no item": replace(_ALONE, items="none"),
    "The same, counts of 10": replace(_ALONE, items="none", scores="count"),
    "One subject, no item, moving mix": replace(_ALONE, items="none", mix_sd=0.45),
}


def worlds_of(traffic: Traffic) -> list[Traffic]:
    """A stable one, then one for each drop."""
    dropping = [replace(traffic, drop=drop, seed=traffic.seed + n) for n, drop in enumerate(DROPS, 1)]
    return [replace(traffic, changed=1.0), *dropping]


def print_row(name: str, false_alarms: float, delays: list[float]) -> None:
    cells = " | ".join(f"{delay:.0f}" if delay < math.inf else "over 1,000" for delay in delays)
    print(f"| {name} | {false_alarms:.1%} | {cells} |", flush=True)


def ours(name: str, traffic: Traffic) -> float:
    stable, *dropping = (world.alerts() for world in worlds_of(traffic))
    print_row(name, share_alerted(stable), [median_delay(alerts, traffic.onset) for alerts in dropping])
    return share_alerted(stable)


def shiryaev_roberts(answers: Answers) -> Array:
    """The statistic (responses, subjects) for four equally likely drops from a running estimate."""
    sizes, subjects = np.array([[0.25], [0.5], [1.0], [2.0]]), answers.scores.shape[1]
    ability, precision, odds = np.zeros(subjects), np.ones(subjects), np.zeros((len(sizes), subjects))
    statistic = np.zeros(answers.scores.shape)
    for turn, (items, scores) in enumerate(zip(answers.items, answers.scores, strict=True)):
        a, sign = answers.a[items], 2 * scores - 1
        logit = a * (ability - answers.b[items])
        if turn > 24:
            odds = (odds + 1) * (1 + np.exp(-sign * logit)) / (1 + np.exp(-sign * (logit - a * sizes)))
        statistic[turn], expected = odds.mean(axis=0), 1 / (1 + np.exp(-logit))
        precision += a * a * expected * (1 - expected)
        ability += a * (scores - expected) / precision
    return statistic


def adwin(answers: Answers, delta: float) -> Array:
    """Whether ADWIN reports a fall, (responses, subjects)."""
    alarms = np.zeros(answers.scores.shape, bool)
    for subject, scores in enumerate(answers.scores.T.tolist()):
        detector = ADWIN(delta=delta)
        for turn, score in enumerate(scores):
            before = detector.estimation
            detector.update(score)
            if detector.drift_detected:
                alarms[turn, subject] = detector.estimation < before
    return alarms


def print_peer(name: str, alarms: list[Array], onset: int) -> None:
    stable, *dropping = alarms
    firsts = (np.where(each[onset:].any(0), each[onset:].argmax(0) + 1, math.inf) for each in dropping)
    print_row(name, stable.any(axis=0).mean(), [float(np.median(first)) for first in firsts])


def peers() -> None:
    """Each peer is given the threshold at which it raises as many false alarms as Ogive, on the same data."""
    for name, traffic in (("Moderate mix", MODERATE), ("Hard mix", HARD)):
        rate = ours(f"{name}: Ogive", traffic)
        drawn = [world.draw() for world in worlds_of(traffic)]
        statistics = [shiryaev_roberts(answers) for answers in drawn]
        threshold = np.quantile(statistics[0].max(axis=0), 1 - rate)
        print_peer("Shiryaev-Roberts", [each > threshold for each in statistics], traffic.onset)
        loose, tight = 2.0, 66.0  # -log10 of ADWIN's delta
        for _ in range(6):
            middle = (loose + tight) / 2
            is_loose = adwin(drawn[0], 10**-middle).any(axis=0).mean() > rate
            loose, tight = (middle, tight) if is_loose else (loose, middle)
        for delta in (0.002, 10**-loose):
            print_peer(f"ADWIN, delta {delta:.0e}", [adwin(each, delta) for each in drawn], traffic.onset)


def setups() -> None:
    for name, traffic in SETUPS.items():
        ours(name, traffic)


def rates() -> None:
    for rate in (0.01, 0.05, 0.2):
        alerts = replace(MODERATE, subjects=1000).alerts(false_alarm_rate=rate)
        print(f"false_alarm_rate {rate}: {share_alerted(alerts):.1%} in 2,000 responses", flush=True)
    busy = replace(MODERATE, subjects=20, responses=200_000, items="none", mix_sd=None)
    alerts = [own for seed in range(5) for own in replace(busy, seed=SEED + seed).alerts()]
    for low, high in ((0, 2000), (2000, 20_000), (20_000, 200_000)):
        within = [[alert for alert in own if low < alert.sequence <= high] for own in alerts]
        print(f"responses {low:,} to {high:,}: {share_alerted(within):.1%} of {len(alerts)} subjects")


def reruns() -> None:
    random, trials = np.random.default_rng(SEED), 300
    for skills in (0, 5):
        stable = [rerun_alerts(rerun_scores(random, [0] * 5), skills) for _ in range(2 * trials)]
        caught = []
        for earlier in range(1, 5):
            found = (
                rerun_alerts(rerun_scores(random, [0] * earlier + [0.04]), skills) for _ in range(trials)
            )
            caught.append(np.mean([bool(falls(alerts, earlier * RUN_ITEMS)) for alerts in found]))
        cells = " | ".join(f"{share:.0%}" for share in caught)
        print(f"| {skills} skills | {share_alerted(stable):.1%} | {cells} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peers, setups, rates, reruns)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all by default")
    for part in parser.parse_args().parts or parts:
        if part not in parts:
            parser.error(f"there is no part {part!r}")
        parts[part]()
