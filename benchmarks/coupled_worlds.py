"""Simulated judges, tutors and leagues whose truth is known, for the benchmark and the tests."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ogive.engine.engine import Engine
from ogive.models.bank import Bank
from ogive.schema.events import Response

START = 1.7e9
CASES = ("none", "judge", "model", "both", "all")


def feed(engine, responses):
    """As `ogive replay` does: nothing gets a time that it does not state."""
    done = 0
    while done < len(responses):
        size = engine.batch_size(responses[done : done + 8192])
        engine.step("default", responses[done : done + size], np.full(size, np.nan))
        done += size
    engine.finish()
    return engine


def measure(responses, bank=None, **settings):
    return feed(Engine(bank, selects=False, **settings), responses)


def rise(count, ramp=False):
    """From 0 to 1: at once in the middle, or evenly from 40% to 70% of the way."""
    shares = np.arange(count) / count
    return np.clip((shares - 0.4) / 0.3, 0, 1) if ramp else 1.0 * (shares >= 0.5)


@dataclass
class Judging:
    """Models' outputs, each with a quality of its own that all its judges see. Edit the truth, then draw."""

    seed: int
    outputs: int = 12_000
    models: int = 8
    judges: int = 3
    items: int = 300  # 0: every prompt is a one-off
    graded: bool = False  # on five levels, and not as right or wrong
    twice: float = 0.15

    def __post_init__(self):
        self.random = random = np.random.default_rng(self.seed)
        severities = random.normal(0, 0.4, (self.judges, 1))
        self.abilities = np.repeat(random.normal(0, 0.8, (self.models, 1)), self.outputs, axis=1)
        self.severities = np.repeat(severities - severities.mean(), self.outputs, axis=1)
        self.slopes, self.length_biases = np.ones(self.judges), np.zeros(self.judges)
        self.interactions = np.zeros((self.judges, self.models))
        self.authors = random.integers(self.models, size=self.outputs)
        self.prompts = random.integers(max(self.items, 1), size=self.outputs)
        difficulties = random.normal(size=self.items)[self.prompts] if self.items else 0
        self.luck = random.normal(0, 0.7, self.outputs) - difficulties
        self.log_lengths = random.normal(0, 0.4, self.models)[self.authors] + random.normal(
            0, 0.5, self.outputs
        )

    def change(self, case, ramp=False, size=0.8):
        """Returns the names of those who changed."""
        judges = [0] * (case in ("judge", "both"))
        models = list(range(self.models)) if case == "all" else [1] * (case in ("model", "both"))
        self.severities[judges] += size * rise(self.outputs, ramp)
        self.abilities[models] -= size * rise(self.outputs, ramp)
        return {f"j{judge}" for judge in judges} | {f"m{model}" for model in models}

    def grades(self, outputs, judges, times):
        """These judges' grades of these outputs. A time is the number of the output being made then."""
        authors = self.authors[outputs]
        logits = self.slopes[judges] * (self.abilities[authors, outputs] + self.luck[outputs])
        logits += self.interactions[judges, authors] + self.length_biases[judges] * self.log_lengths[outputs]
        logits -= self.severities[judges, times]
        if self.graded:
            scores = np.digitize(self.random.normal(logits, 0.5), [-1.5, -0.5, 0.5, 1.5]) / 4
        else:
            scores = 1.0 * (self.random.random(len(logits)) < expit(logits))
        lengths = 500 * np.exp(self.log_lengths[outputs])
        columns = authors, scores, self.prompts[outputs], times, judges, outputs, lengths
        return [
            Response(
                f"m{author}",
                score,
                f"q{prompt}" if self.items else None,
                time=START + 300 * time,
                judge=f"j{judge}",
                output=f"o{output}",
                length=length if self.length_biases.any() else None,
            )
            for author, score, prompt, time, judge, output, length in zip(
                *(c.tolist() for c in columns), strict=True
            )
        ]

    def responses(self):
        counts = 1 + (self.random.random(self.outputs) < self.twice * (self.judges > 1))
        outputs = np.repeat(np.arange(self.outputs), counts)
        firsts = self.random.integers(self.judges, size=self.outputs)[outputs]
        is_second = np.append(False, np.diff(outputs) == 0)
        turns = is_second * self.random.integers(1, max(self.judges, 2), size=len(outputs))
        return self.grades(outputs, (firsts + turns) % self.judges, outputs)

    def errors(self, engine):
        """Errors at even times, with the stated deviations. The time before any change sets the zero."""
        outputs = np.linspace(0.01 * self.outputs, self.outputs - 1, 50).astype(int)
        found = np.empty((2, self.models, len(outputs)))
        for model in range(self.models):
            times, *rest = np.transpose(
                [(p.time, p.mean, p.sd) for p in engine.trajectory(f"m{model}").points]
            )
            found[:, model] = [np.interp(START + 300 * outputs, times, values) for values in rest]
        (means, deviations), truths = found, self.abilities[:, outputs]
        unit = np.polyfit(truths.mean(axis=1), means.mean(axis=1), 1)[0]
        errors = means / unit - truths
        errors -= errors[:, outputs < 0.4 * self.outputs].mean()
        refund = np.sqrt(self.models / (self.models - 2))  # a fitted zero and unit hide some error
        return refund * errors.ravel(), deviations.ravel() / unit


@dataclass
class School:
    """Two tutors' students, who learn from aided items. One item in ten is unaided."""

    seed: int
    students: int = 200
    lessons: int = 120
    helps: tuple[float, float] = (0.3, 0.3)
    giveaway: float = 0.8  # the rise in the first tutor's help
    ramp: bool = False
    easing: float = 0.0  # how much easier the items are in the second half
    paces: tuple[float, float] = (0.3, 0.8)  # logits per 100 aided responses

    def __post_init__(self):
        random, shape = np.random.default_rng(self.seed), (self.lessons, self.students)
        self.tutors, aided = np.arange(self.students) % 2, random.random(shape) > 0.1
        abilities = (
            random.normal(size=self.students) + aided.cumsum(axis=0) * np.array(self.paces)[self.tutors] / 100
        )
        difficulties = np.append(random.normal(size=150), random.normal(-self.easing, 1, 150))
        items = random.integers(300, size=shape)
        if self.easing:  # four items in five come from the harder half at first, and then from the easier
            items = items % 150 + 150 * (random.random(shape) < 0.2 + 0.6 * rise(self.lessons)[:, None])
        helps = np.array(self.helps)[self.tutors] + self.giveaway * rise(self.lessons, self.ramp)[:, None] * (
            self.tutors == 0
        )
        scores = random.random(shape) < expit(abilities - difficulties[items] + aided * helps)
        self.bank, self.final = Bank.of([f"q{item}" for item in range(300)], b=difficulties), abilities[-1]
        self.responses = [
            Response(
                f"s{student}",
                float(scores[lesson, student]),
                f"q{items[lesson, student]}",
                time=START + 600 * (lesson + student / self.students),
                tutor=f"t{student % 2}" if aided[lesson, student] else None,
            )
            for lesson, student in np.ndindex(shape)
        ]

    def biases(self, engine):
        """The mean error in final ability under each tutor. With no bank, the items' mean sets the zero."""
        learned = engine.bank()
        errors = np.array([engine.next(f"s{student}").theta for student in range(self.students)]) - self.final
        errors += self.bank.b.mean() - learned.b.mean()
        return np.array([errors[self.tutors == tutor].mean() for tutor in range(2)])


def league(seed, players=8, games=8000, fall=0.0, position_bias=0.0, islands=1):
    """Games between players of one island, a tenth of them tied. `p0` loses `fall` logits halfway."""
    random = np.random.default_rng(seed)
    abilities, first = random.normal(0, 0.7, players), random.integers(players, size=games)
    second = (first + islands * random.integers(1, players // islands, size=games)) % players
    lead = abilities[first] - abilities[second] - fall * rise(games) * (1 * (first == 0) - (second == 0))
    chance, draw = expit(lead + position_bias), random.random(games)
    ties = 0.4 * chance * (1 - chance)
    scores = 0.5 * (draw < chance - ties / 2) + 0.5 * (draw < chance + ties / 2)
    responses = [
        Response(
            f"p{one}",
            score,
            opponent=f"p{other}",
            judge="j" if position_bias else None,
            time=START + 300 * game,
        )
        for game, (one, other, score) in enumerate(
            zip(first.tolist(), second.tolist(), scores.tolist(), strict=True)
        )
    ]
    return responses, abilities - abilities.mean()
