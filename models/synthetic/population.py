"""A population of subjects on a scale, fitted by Gibbs sampling (Albert and Chib, 1993).

    latent = easiness_i + slope_i (level + skill offset + item offset + change) + noise
    change = growth log(1 + answers) + practice in the skill and on the item + transient effects

These are the terms of the live filter. The filter follows one subject, and sheds the spread between subjects
as it goes; a generator needs that spread, so the terms are fitted jointly here, with their variances.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator

from ogive.models.compiled import Array

from .log import SequenceLog
from .scores import ScoreThresholds

_SWEEPS = 160
_KEPT_SWEEPS = 80
_TRANSIENT_LENGTHS = (4, 16, 64)  # the answers that a transient effect lasts
_TRAIT_CORRELATION = (
    0.97  # between a new subject's traits and those of the subject whose questions it is asked
)
_SLOPE_PRIOR_MEAN = 1.0  # which sets the unit of the scale
_SLOPE_PRIOR_VARIANCE = 0.16  # so that a slope below 0 takes evidence


class LatentTerm(NamedTuple):
    """Adds weight × effects[cell] to each response's bracket.

    A shared term is the scale's. A trait is a subject's, and goes with what it was asked. The rest is noise.
    """

    role: Literal["shared", "trait", "noise"]
    cell: Array
    weight: Array | float = 1.0


def terms_of(log: SequenceLog, like: SequenceLog, *, changing: bool) -> list[LatentTerm]:
    """The terms of `log`. Which ones there are depends only on `like`, the log that is fitted."""
    skill = log.skill_of_item[log.item]
    has_skills = log.skill_of_item.any()
    has_repeats = like.earlier(like.item).any()
    terms = [LatentTerm("trait", log.subject)]
    terms += [
        LatentTerm("noise", log.cells(values))
        for values, wanted in [(skill, has_skills), (log.item, has_repeats)]
        if wanted
    ]
    if not changing:
        return terms
    age = np.log1p(log.position) - np.log1p(like.position).mean()
    terms += [*_practice(log.position), LatentTerm("trait", log.subject, age)]
    terms += [
        LatentTerm("noise", log.cells(log.position // length))
        for length in _TRANSIENT_LENGTHS
        if length < like.lengths.max()
    ]
    if has_skills:
        terms += [*_practice(log.earlier(skill)), LatentTerm("shared", skill, np.log1p(log.earlier(skill)))]
    if has_repeats:
        terms += _practice(log.earlier(log.item))
    return terms


def _practice(attempts: Array) -> list[LatentTerm]:
    """A logarithmic curve, and a departure from it at each doubling of the attempts."""
    return [
        LatentTerm("shared", 0 * attempts, np.log1p(attempts)),
        LatentTerm("shared", np.frexp(attempts)[1].astype(int)),
    ]


class Moments:
    """The mean and the spread of a series of draws."""

    def __init__(self) -> None:
        self._count = 0
        self._sum = np.zeros(1)
        self._squares = np.zeros(1)

    def add(self, draw: Array) -> None:
        self._count = self._count + 1
        self._sum = self._sum + draw
        self._squares = self._squares + draw**2

    @property
    def mean(self) -> Array:
        return self._sum / self._count

    @property
    def sd(self) -> Array:
        return np.asarray(np.sqrt(np.maximum(self._squares / self._count - self.mean**2, 0)))


@dataclass(frozen=True, eq=False)
class FittedPopulation:
    log: SequenceLog
    changing: bool
    thresholds: ScoreThresholds
    easiness: Moments
    slope: Moments
    noise: Moments  # its standard deviation, by item
    effects: list[Moments]  # by term
    variances: Moments  # (terms,)

    def answer(self, donors: Array, random: Generator) -> SequenceLog:
        """A new subject for each of `donors`, who is asked what that fitted subject was asked.

        In an adaptive log the questions depend on ability, so traits are drawn near the donor's.
        """
        log = self.log.of_subjects(donors)[0]
        bracket = np.zeros(len(log.item))
        terms = terms_of(log, self.log, changing=self.changing)
        for term, fitted, variance in zip(terms, self.effects, self.variances.mean, strict=True):
            if term.role == "shared":
                effects = fitted.mean
            elif term.role == "noise":
                effects = random.normal(0, variance**0.5, term.cell.max() + 1)
            else:
                near = random.normal(fitted.mean[donors], fitted.sd[donors])
                fresh = random.normal(near.mean(), variance**0.5, len(donors))
                effects = _TRAIT_CORRELATION * near + (1 - _TRAIT_CORRELATION) * near.mean()
                effects += np.sqrt(1 - _TRAIT_CORRELATION**2) * (fresh - near.mean())
            bracket += term.weight * effects[term.cell]
        mean = self.easiness.mean[log.item] + self.slope.mean[log.item] * bracket
        latent = random.normal(mean, np.hypot(self.noise.mean, self.easiness.sd)[log.item])
        return replace(log, share=self.thresholds.shares_at(log.item, latent))


def fit_population(log: SequenceLog, random: Generator, *, changing: bool) -> FittedPopulation:
    terms = terms_of(log, log, changing=changing)
    chain = _Chain(log, terms, random)
    easiness, slope, noise, variances, *effects = moments = [Moments() for _ in range(4 + len(terms))]
    for sweep in range(_SWEEPS):
        chain.sweep()
        if sweep >= _SWEEPS - _KEPT_SWEEPS:
            draws = chain.easiness, chain.slope, chain.noise, chain.variances, *chain.effects
            for each, draw in zip(moments, draws, strict=True):
                each.add(draw)
    return FittedPopulation(log, changing, chain.thresholds, easiness, slope, noise, effects, variances)


class _Chain:
    def __init__(self, log: SequenceLog, terms: list[LatentTerm], random: Generator) -> None:
        self._log = log
        self._terms = terms
        self._random = random
        self.thresholds = ScoreThresholds.of(log)
        self.easiness = np.zeros(log.items)
        self.slope = np.ones(log.items)
        self.noise = np.ones(log.items)
        self.variances = np.array([0.3] + [0.03] * (len(terms) - 1))
        self.effects = [np.zeros(term.cell.max() + 1) for term in terms]
        self._answers = np.bincount(log.item, minlength=log.items)
        self._bracket = np.zeros(len(log.item))

    def sweep(self) -> None:
        item = self._log.item
        mean = self.easiness[item] + self.slope[item] * self._bracket
        latent = self.thresholds.draw_latent(mean, self.noise[item], self._random)
        self._move_items(latent)
        slope = self.slope[item]
        precision = self.noise[item] ** -2
        # In units of the bracket: each response's information, and its residual times that.
        information = slope**2 * precision
        gradient = slope * precision * (latent - self.easiness[item]) - information * self._bracket
        for at in range(len(self._terms)):
            change = self._move_term(at, information, gradient)
            self._bracket += change
            gradient -= information * change

    def _move_term(self, at: int, information: Array, gradient: Array) -> Array:
        """Draws the effects, then stretches them all at once, or their variance would only creep."""
        _, cell, weight = self._terms[at]
        old = self.effects[at]
        variance = self.variances[at]
        precision = np.bincount(cell, information * np.square(weight))
        shift = np.bincount(cell, gradient * weight) + precision * old
        if len(old) == 1:
            new = self._draw(shift, precision + 1)
        else:
            new = self._draw(shift, precision + 1 / variance)
            standard = new / np.sqrt((new @ new + 0.01) / self._random.chisquare(len(new)))
            spread = self._draw(standard @ shift, np.square(standard) @ precision + 1)
            new = standard * spread
            self.variances[at] = spread**2 + 1e-9
        self.effects[at] = new
        return np.asarray(weight * (new - old)[cell])

    def _move_items(self, latent: Array) -> None:
        item = self._log.item
        bracket = self._bracket
        precision = self.noise**-2

        def total(values: Array) -> Array:
            return np.bincount(item, values, self._log.items)

        answered = self.easiness[self._answers > 0]
        centre = answered.mean()
        variance = (answered.var() * len(answered) + 2) / (len(answered) + 1)
        shift = precision * total(latent - self.slope[item] * bracket) + centre / variance
        self.easiness = self._draw(shift, precision * self._answers + 1 / variance)
        rest = latent - self.easiness[item]
        self.slope = self._draw(
            precision * total(bracket * rest) + _SLOPE_PRIOR_MEAN / _SLOPE_PRIOR_VARIANCE,
            precision * total(bracket**2) + 1 / _SLOPE_PRIOR_VARIANCE,
        )
        if self.thresholds.is_graded.any():
            squares = total(np.square(rest - self.slope[item] * bracket)) + 1
            self.noise = np.where(
                self.thresholds.is_graded, np.sqrt(squares / self._random.chisquare(self._answers + 2)), 1
            )

    def _draw(self, shift: Array, precision: Array) -> Array:
        return np.asarray(
            (shift + np.sqrt(precision) * self._random.standard_normal(np.shape(shift))) / precision
        )
