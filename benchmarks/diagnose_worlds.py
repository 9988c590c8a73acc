"""Simulated tests whose faulty items are known."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit, logit, logsumexp

SLOPES = {
    "lognormal(0, 0.3)": lambda random, n: random.lognormal(0, 0.3, n),
    "lognormal(0.2, 0.3)": lambda random, n: random.lognormal(0.2, 0.3, n),
    "lognormal(0, 0.5)": lambda random, n: random.lognormal(0, 0.5, n),
    "uniform(0.5, 2)": lambda random, n: random.uniform(0.5, 2, n),
    "uniform(0.8, 2.5)": lambda random, n: random.uniform(0.8, 2.5, n),
    "1": lambda random, n: np.ones(n),
}


class World(NamedTuple):
    slopes: str = "lognormal(0, 0.3)"
    difficulty: tuple[float, float] = (0, 1)  # mean and sd
    guess: float = 0.0
    noise: str = "coin"  # or "shuffled": at the item's own rate
    options: int = 2  # a wrong key rewards one of the other options
    miskeyed: float = 0.5  # the share of the faulty items

    def answers(self, seed, faulty=0.08, subjects=100, items=400):
        """Subjects x items of 0 and 1, which items are faulty, and the abilities."""
        random = np.random.default_rng(seed)
        theta = random.normal(size=subjects)
        chance, broken = self.chances(random, theta, items, faulty)
        return (random.random(chance.shape) < chance).astype(int), broken, theta

    def chances(self, random, theta, items, faulty):
        b = random.normal(*self.difficulty, items)
        a = SLOPES[self.slopes](random, items)
        chance = self.guess + (1 - self.guess) * expit(a * (theta[:, None] - b))
        broken = random.permutation(items)[: round(faulty * items)]
        wrong_key, noisy = np.split(broken, [round(self.miskeyed * len(broken))])
        chance[:, wrong_key] = (1 - chance[:, wrong_key]) / (self.options - 1)
        chance[:, noisy] = 0.5 if self.noise == "coin" else chance[:, noisy].mean(axis=0)
        return chance, np.isin(np.arange(items), broken)

    def best_log_odds(self, answers, theta, faulty=0.08, draws=3000):
        """The odds of a fault to one who knows the abilities and this world: the best possible ranking."""
        evidence = []
        for share in 1, 0:
            chance = self.chances(np.random.default_rng(0), theta, draws, share)[0].clip(1e-12, 1 - 1e-12)
            logs = answers.T @ logit(chance) + np.log1p(-chance).sum(axis=0)
            evidence.append(logsumexp(logs, axis=1))
        return evidence[0] - evidence[1] + logit(faulty)


WORLDS = {
    "a ~ lognormal(0, 0.3), b ~ N(0, 1)": World(),
    "a ~ lognormal(0.2, 0.3)": World("lognormal(0.2, 0.3)"),
    "a ~ uniform(0.5, 2)": World("uniform(0.5, 2)"),
    "a ~ uniform(0.8, 2.5)": World("uniform(0.8, 2.5)"),
    "a = 1": World("1"),
    "a ~ lognormal(0, 0.5)": World("lognormal(0, 0.5)"),
    "b ~ N(0, 2)": World(difficulty=(0, 2)),
    "b ~ N(-1.5, 1)": World(difficulty=(-1.5, 1)),
    "random grades at the item's own rate": World(noise="shuffled"),
    "a wrong key among four options": World(options=4),
    "wrong keys only": World(miskeyed=1),
    "random grades only": World(miskeyed=0),
    "25% guessing, a ~ uniform(0.8, 2.5)": World("uniform(0.8, 2.5)", guess=0.25),
    "the same, with a wrong key among four options": World("uniform(0.8, 2.5)", guess=0.25, options=4),
}


def long_table(answers):
    """A matrix of subjects x items as responses. NaN is no answer."""
    subject, item = np.nonzero(~np.isnan(answers))
    return pl.DataFrame({"subject": subject, "item": item, "score": answers[subject, item].astype(float)})
