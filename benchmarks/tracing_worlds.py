"""Logs drawn from each trajectory model, written without the models' own code."""

from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.random import Generator
from scipy.special import expit

from ogive.models.compiled import Array

ITEMS, SKILLS = 100, 5

Shape = tuple[int, int]  # subjects, responses of each


def table_of(items: Array, right: Array) -> pl.DataFrame:
    subjects, length = items.shape
    columns = {
        "subject": np.arange(subjects).repeat(length),
        "item": items.ravel(),
        "skill": items.ravel() % SKILLS,
    }
    return pl.DataFrame(columns).cast(pl.String).with_columns(score=right.ravel().astype(float))


def answered(random: Generator, ability: Array) -> pl.DataFrame:
    """Rasch responses to random items, from abilities of the shape (subjects, responses)."""
    items, difficulty = random.integers(ITEMS, size=ability.shape), random.normal(size=ITEMS)
    return table_of(items, random.random(ability.shape) < expit(ability - difficulty[items]))


def _levels(random: Generator, shape: Shape) -> Array:
    return random.normal(size=(shape[0], 1))


def growth(random: Generator, shape: Shape) -> pl.DataFrame:
    slopes = random.normal(1.5, 1.0, (shape[0], 1))
    return answered(random, _levels(random, shape) - 0.75 + slopes * np.linspace(0, 1, shape[1]))


def walk(random: Generator, shape: Shape) -> pl.DataFrame:
    return answered(random, _levels(random, shape) + random.normal(0, 0.15, shape).cumsum(axis=1))


def gp(random: Generator, shape: Shape) -> pl.DataFrame:
    """A Matérn 3/2 curve of variance 1 and length scale 20."""
    apart = np.sqrt(3) / 20 * np.abs(np.subtract.outer(np.arange(shape[1]), np.arange(shape[1])))
    curves = random.normal(size=shape) @ np.linalg.cholesky((1 + apart) * np.exp(-apart)).T
    return answered(random, _levels(random, shape) + curves)


def changepoint(random: Generator, shape: Shape) -> pl.DataFrame:
    jumps = (random.random(shape) < 0.01) * random.normal(0, 2, shape)
    return answered(random, _levels(random, shape) + jumps.cumsum(axis=1))


def elo(random: Generator, shape: Shape) -> pl.DataFrame:
    """Each answer moves the subject's true ability by Elo's rule."""
    items, difficulty = random.integers(ITEMS, size=shape), random.normal(size=ITEMS)
    ability, right = np.zeros(shape[0]), np.empty(shape, bool)
    for n in range(shape[1]):
        chance = expit(ability - difficulty[items[:, n]])
        right[:, n] = random.random(shape[0]) < chance
        ability += 0.8 / (1 + 0.02 * n) * (right[:, n] - chance)
    return table_of(items, right)


def bkt(random: Generator, shape: Shape, forget: float = 0.0) -> pl.DataFrame:
    """Prior 0.3, learn 0.1, guess 0.2 and slip 0.1, for every skill."""
    items, everyone = random.integers(ITEMS, size=shape), np.arange(shape[0])
    knows, right = random.random((shape[0], SKILLS)) < 0.3, np.empty(shape, bool)
    for n, skills in enumerate(items.T % SKILLS):
        known = knows[everyone, skills]
        right[:, n] = random.random(shape[0]) < np.where(known, 0.9, 0.2)
        knows[everyone, skills] = random.random(shape[0]) < np.where(known, 1 - forget, 0.1)
    return table_of(items, right)


WORLDS: dict[str, Callable[[Generator, Shape], pl.DataFrame]] = {
    world.__name__: world for world in (growth, walk, gp, changepoint, elo, bkt)
}
