"""Simulated learners whose ability moves between sittings, and banks whose items change."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ogive.models.bank import Bank
from ogive.streams import Response

DAY, START = 86_400.0, 1.7e9


def bank_of(items: int, random: np.random.Generator, skills: int = 0) -> Bank:
    topics = [(f"k{row % skills}",) for row in range(items)] if skills else None
    a, b = random.lognormal(0, 0.3, items), random.normal(0, 1.2, items)
    return Bank.of([f"q{row}" for row in range(items)], a=a, b=b, skills=topics)


class Course(NamedTuple):
    bank: Bank
    responses: list[Response]  # in order of time
    times: np.ndarray  # (subjects, sittings), and `truth` likewise. The last ones have no responses
    truth: np.ndarray


def course(
    seed: int,
    *,
    subjects: int = 300,
    sittings: int = 10,
    later: int = 4,
    length: int = 12,
    gap: float = 7 * DAY,
    process_variance: float = 0.03,
    growth: float = 0.0,
    growth_sd: float = 0.0,
    flattening: float = 0.0,
    skills: int = 0,
) -> Course:
    """`process_variance` is the variance that ability gains over a usual `gap`, and `growth` its mean rise.

    That rise shrinks by a factor of exp(-flattening) with each sitting.
    """
    random = np.random.default_rng([seed, 6])
    bank, shape = bank_of(600, random, skills), (subjects, sittings + later)
    gaps = random.uniform(0.3, 1.7, shape)
    pace = np.exp(-flattening * np.arange(sittings + later))
    moves = gaps * pace * random.normal(growth, growth_sd, (subjects, 1))
    moves += random.normal(0, np.sqrt(process_variance * gaps))
    moves[:, 0] = random.normal(-growth * pace[:sittings].sum() / 2, 1, subjects)
    times, truth = START + gap * gaps.cumsum(axis=1), moves.cumsum(axis=1)
    responses = []
    for subject in range(subjects):
        items = random.choice(len(bank), (sittings, length), replace=False)
        right = random.random(items.shape) < expit(
            bank.a[items] * (truth[subject, :sittings, None] - bank.b[items])
        )
        responses += [
            Response(
                f"s{subject}",
                int(right[sitting, place]),
                bank.items[item],
                time=times[subject, sitting],
                skill=bank.skills[item] or None,
            )
            for (sitting, place), item in np.ndenumerate(items)
        ]
    return Course(bank, sorted(responses, key=lambda response: response.time), times, truth)


class Season(NamedTuple):
    bank: Bank
    responses: list[Response]
    truth: np.ndarray
    changed: set[str]
    first_changed: int  # the first subject who meets the changed items


def season(
    seed: int,
    change: str = "leak",
    *,
    share: float = 0.1,
    items: int = 200,
    subjects: int = 4000,
    length: int = 30,
    cohort_rise: float = 0.0,
    guess: float = 0.0,
) -> Season:
    """Subjects sit a random test one after another. Half way, some items change, and the cohort may too."""
    random = np.random.default_rng([seed, 7])
    bank, half = bank_of(items, random), subjects // 2
    truth = random.normal(size=subjects) + cohort_rise * (np.arange(subjects) >= half)
    asked = random.random((subjects, items)).argsort(axis=1)[:, :length]
    chance = guess + (1 - guess) * expit(bank.a[asked] * (truth[:, None] - bank.b[asked]))
    changed = random.choice(items, round(share * items), replace=False)
    after = {
        "leak": 0.98,
        "easier": expit(np.log(chance / (1 - chance)) + 1),
        "random": 0.5,
        "reversed": 1 - chance,
    }[change]
    chance = np.where(np.isin(asked, changed) & (np.arange(subjects) >= half)[:, None], after, chance)
    right = random.random(asked.shape) < chance
    responses = [
        Response(
            f"s{subject}", int(right[subject, place]), bank.items[item], time=START + 60.0 * subject + place
        )
        for (subject, place), item in np.ndenumerate(asked)
    ]
    return Season(bank, responses, truth, {bank.items[row] for row in changed}, half)


def releases(
    seed: int, *, memorised: float, gain: float = 0.0, items: int = 400, is_shuffled: bool = True
) -> tuple[Bank, list[Response]]:
    """Version 1 of a model sits a public set. Version 2 sits it again, and then as many fresh items."""
    random = np.random.default_rng([seed, 8])
    bank = bank_of(2 * items, random)
    luck, known = (
        random.random(2 * items),
        (random.random(2 * items) < memorised) & (np.arange(2 * items) < items),
    )
    second = random.permutation(2 * items) if is_shuffled else np.arange(2 * items)
    responses = []
    for number, (ability, rows) in enumerate([(0.0, np.arange(items)), (gain, second)]):
        luck = np.where(random.random(len(luck)) < 0.2, random.random(len(luck)), luck)
        right = (luck < expit(bank.a * (ability - bank.b))) | (known & (number == 1))
        responses += [
            Response(
                "model",
                int(right[row]),
                bank.items[row],
                version=f"v{number + 1}",
                time=START + number * DAY + place,
            )
            for place, row in enumerate(rows)
        ]
    return bank, responses
