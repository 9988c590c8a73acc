"""A population of subjects on a scale, fitted by Gibbs sampling (Albert and Chib, 1993).

    latent = easiness_i + slope_i (level + skill offset + item offset + change) + noise
    change = growth log(1 + answers) + what the attempts at the skill and at the item have taught + forms

These are the terms of the live filter. The filter follows one subject, and sheds the spread between subjects
as it goes; a generator needs that spread, so the terms are fitted jointly here, with their variances.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator

from ogive.models.compiled import Array

from .log import Log
from .scores import Ladders

_SWEEPS, _KEPT_SWEEPS = 160, 80
_SPELLS = (4, 16, 64)  # the answers that a form lasts
_LIKENESS = 0.97  # between a new subject's traits and those of the subject whose questions it is asked
_SLOPE_PRIOR = (1.0, 0.16)


class Term(NamedTuple):
    """Adds weight × effects[cell] to each response's bracket.

    A shared term is the scale's. A trait is a subject's, and goes with what it was asked. The rest is luck.
    """

    role: Literal["shared", "trait", "luck"]
    cell: Array
    weight: Array | float = 1.0


def terms_of(log: Log, like: Log, *, changing: bool) -> list[Term]:
    """The terms of `log`. Which ones there are depends only on `like`, the log that is fitted."""
    skill = log.skill_of_item[log.item]
    has_skills, has_repeats = log.skill_of_item.any(), like.earlier(like.item).any()
    terms = [Term("trait", log.subject)]
    terms += [
        Term("luck", log.cells(values))
        for values, wanted in [(skill, has_skills), (log.item, has_repeats)]
        if wanted
    ]
    if not changing:
        return terms
    age = np.log1p(log.position) - np.log1p(like.position).mean()
    terms += [*_practice(log.position), Term("trait", log.subject, age)]
    terms += [
        Term("luck", log.cells(log.position // spell)) for spell in _SPELLS if spell < like.lengths.max()
    ]
    if has_skills:
        terms += [*_practice(log.earlier(skill)), Term("shared", skill, np.log1p(log.earlier(skill)))]
    if has_repeats:
        terms += _practice(log.earlier(log.item))
    return terms


def _practice(attempts: Array) -> list[Term]:
    """A logarithmic curve, and a departure from it at each doubling of the attempts."""
    return [
        Term("shared", 0 * attempts, np.log1p(attempts)),
        Term("shared", np.frexp(attempts)[1].astype(int)),
    ]


class Moments:
    """The mean and the spread of a series of draws."""

    def __init__(self) -> None:
        self._count, self._sum, self._squares = 0, np.zeros(1), np.zeros(1)

    def add(self, draw: Array) -> None:
        self._count, self._sum, self._squares = self._count + 1, self._sum + draw, self._squares + draw**2

    @property
    def mean(self) -> Array:
        return self._sum / self._count

    @property
    def sd(self) -> Array:
        return np.asarray(np.sqrt(np.maximum(self._squares / self._count - self.mean**2, 0)))


@dataclass(frozen=True, eq=False)
class Population:
    log: Log
    changing: bool
    ladders: Ladders
    easiness: Moments
    slope: Moments
    noise: Moments  # its standard deviation, by item
    effects: list[Moments]  # by term
    variances: Moments  # (terms,)

    def answer(self, donors: Array, random: Generator) -> Log:
        """A new subject for each of `donors`, who is asked what that fitted subject was asked.

        In an adaptive log the questions depend on ability, so traits are drawn near the donor's.
        """
        log = self.log.of_subjects(donors)[0]
        bracket, terms = np.zeros(len(log.item)), terms_of(log, self.log, changing=self.changing)
        for term, fitted, variance in zip(terms, self.effects, self.variances.mean, strict=True):
            if term.role == "shared":
                effects = fitted.mean
            elif term.role == "luck":
                effects = random.normal(0, variance**0.5, term.cell.max() + 1)
            else:
                near = random.normal(fitted.mean[donors], fitted.sd[donors])
                fresh = random.normal(near.mean(), variance**0.5, len(donors))
                effects = _LIKENESS * near + (1 - _LIKENESS) * near.mean()
                effects += np.sqrt(1 - _LIKENESS**2) * (fresh - near.mean())
            bracket += term.weight * effects[term.cell]
        mean = self.easiness.mean[log.item] + self.slope.mean[log.item] * bracket
        latent = random.normal(mean, np.hypot(self.noise.mean, self.easiness.sd)[log.item])
        return replace(log, share=self.ladders.shares_at(log.item, latent))


def fit_population(log: Log, random: Generator, *, changing: bool) -> Population:
    terms = terms_of(log, log, changing=changing)
    chain = _Chain(log, terms, random)
    easiness, slope, noise, variances, *effects = moments = [Moments() for _ in range(4 + len(terms))]
    for sweep in range(_SWEEPS):
        chain.sweep()
        if sweep >= _SWEEPS - _KEPT_SWEEPS:
            draws = chain.easiness, chain.slope, chain.noise, chain.variances, *chain.effects
            for each, draw in zip(moments, draws, strict=True):
                each.add(draw)
    return Population(log, changing, chain.ladders, easiness, slope, noise, effects, variances)


class _Chain:
    def __init__(self, log: Log, terms: list[Term], random: Generator) -> None:
        self._log, self._terms, self._random, self.ladders = log, terms, random, Ladders.of(log)
        self.easiness, self.slope, self.noise = np.zeros(log.items), np.ones(log.items), np.ones(log.items)
        self.variances = np.array([0.3] + [0.03] * (len(terms) - 1))
        self.effects = [np.zeros(term.cell.max() + 1) for term in terms]
        self._answers = np.bincount(log.item, minlength=log.items)
        self._bracket = np.zeros(len(log.item))

    def sweep(self) -> None:
        item = self._log.item
        mean = self.easiness[item] + self.slope[item] * self._bracket
        latent = self.ladders.draw_latent(mean, self.noise[item], self._random)
        self._move_items(latent)
        slope, precision = self.slope[item], self.noise[item] ** -2
        # In units of the bracket: each response's information, and its residual times that.
        information = slope**2 * precision
        pull = slope * precision * (latent - self.easiness[item]) - information * self._bracket
        for at in range(len(self._terms)):
            change = self._move_term(at, information, pull)
            self._bracket += change
            pull -= information * change

    def _move_term(self, at: int, information: Array, pull: Array) -> Array:
        """Draws the effects, then stretches them all at once, or their variance would only creep."""
        (_, cell, weight), old, variance = self._terms[at], self.effects[at], self.variances[at]
        precision = np.bincount(cell, information * np.square(weight))
        shift = np.bincount(cell, pull * weight) + precision * old
        if len(old) == 1:
            new = self._draw(shift, precision + 1)
        else:
            new = self._draw(shift, precision + 1 / variance)
            standard = new / np.sqrt((new @ new + 0.01) / self._random.chisquare(len(new)))
            spread = self._draw(standard @ shift, np.square(standard) @ precision + 1)
            new, self.variances[at] = standard * spread, spread**2 + 1e-9
        self.effects[at] = new
        return np.asarray(weight * (new - old)[cell])

    def _move_items(self, latent: Array) -> None:
        item, bracket, precision = self._log.item, self._bracket, self.noise**-2

        def total(values: Array) -> Array:
            return np.bincount(item, values, self._log.items)

        answered = self.easiness[self._answers > 0]
        centre, variance = answered.mean(), (answered.var() * len(answered) + 2) / (len(answered) + 1)
        shift = precision * total(latent - self.slope[item] * bracket) + centre / variance
        self.easiness = self._draw(shift, precision * self._answers + 1 / variance)
        rest, (usual, doubt) = latent - self.easiness[item], _SLOPE_PRIOR
        self.slope = self._draw(
            precision * total(bracket * rest) + usual / doubt, precision * total(bracket**2) + 1 / doubt
        )
        if self.ladders.is_graded.any():
            squares = total(np.square(rest - self.slope[item] * bracket)) + 1
            self.noise = np.where(
                self.ladders.is_graded, np.sqrt(squares / self._random.chisquare(self._answers + 2)), 1
            )

    def _draw(self, shift: Array, precision: Array) -> Array:
        return np.asarray(
            (shift + np.sqrt(precision) * self._random.standard_normal(np.shape(shift))) / precision
        )
