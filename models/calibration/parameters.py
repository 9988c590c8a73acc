"""Which item parameters are free, where they start, and what is believed about them beforehand."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ogive.models.bank import Bank
from ogive.models.compiled import Array

from .responses import Cuts

ItemModel = Literal["rasch", "2pl", "3pl", "4pl", "graded"]

# Averaged over Gaussian noise of variance v, a logistic curve is flatter by sqrt(1 + FLATTENING v).
FLATTENING = 1 / 1.7**2


class _RatePrior(NamedTuple):
    """A beta distribution between 0 and `highest`."""

    mode: float
    highest: float


# Guesses are a little rarer than one in four or five options, and slips are rare. The highest sum to below 1,
# so that a curve always rises.
_GUESS_PRIOR = _RatePrior(mode=0.15, highest=0.6)
_SLIP_PRIOR = _RatePrior(mode=0.03, highest=0.35)
_USUAL_RATES, HIGHEST_RATES = np.transpose([_GUESS_PRIOR, _SLIP_PRIOR])
_RATE_PRIOR_WEIGHT = 8.0  # in answers

_DEGREES_OF_FREEDOM = 4.0  # of the Student priors: tails heavy enough to let a reversed key through
_SLOPE_SPREAD = 0.5  # around 1, so that sound items mostly lie between 0 and 2
_EXPLORATORY_SPREAD = 1.5  # around 0, since an item may load on any dimension or on none
_INTERCEPT_SPREAD = 2.5  # in logits: it only keeps an item finite that everyone passes or fails
_GRADE_PRIOR_WEIGHT = 0.5  # answers in each middle grade, which keep its two thresholds apart
_STEEPEST = 40.0  # in spreads of the prior
_LONGEST_STEP = 1.0  # of a parameter in one round
_SHARE_OF_ROOM = 0.8  # of the way to a bound, that one step may go


@dataclass(frozen=True, eq=False)
class ParameterLayout:
    """Maps the vector of free parameters, in which each item's stand together, to a table of cuts."""

    cuts: Cuts
    dimensions: int
    start: Array  # (cuts, width) fixed and starting values
    index: Array  # (cuts, width) the place in the vector, or -1 for a fixed value
    anchored: Array  # (cuts,)

    @classmethod
    def of(
        cls, cuts: Cuts, model: ItemModel, slopes: Array, free_slopes: Array, anchors: Bank | None
    ) -> "ParameterLayout":
        """`slopes` and `free_slopes` are (items, D). Anchors have a NaN `b` for each free item."""
        dimensions = slopes.shape[1]
        rates = {"3pl": 1, "4pl": 2}.get(model, 0)
        start = np.zeros((len(cuts.item), dimensions + 3))
        free = np.zeros(start.shape, bool)
        start[:, :dimensions] = slopes[cuts.item]
        free[:, :dimensions] = free_slopes[cuts.item]
        # Half an answer in every grade keeps these finite and in order.
        above = cuts.first[cuts.item + 1] - np.arange(len(start))
        below = cuts.rank + 1
        odds = (cuts.passed + above / 2) / (cuts.failed + below / 2)
        start[:, dimensions] = np.log(odds) * np.sqrt(1 + FLATTENING * (start**2).sum(axis=1))
        start[:, dimensions + 1 :][:, :rates] = _USUAL_RATES[:rates]
        free[:, dimensions : dimensions + 1 + rates] = True
        anchored = np.zeros(len(start), bool)
        if anchors is not None:
            fixed = _anchored_values(cuts, anchors)
            anchored[:] = np.isfinite(fixed).all(axis=1)
            start[anchored] = fixed[anchored]
            free[anchored] = False
        width = dimensions + (3 if start[:, -2:].any() else 1)
        owned = free[:, :width].copy()
        owned[cuts.inner + 1, :dimensions] = False
        index = np.where(owned, np.cumsum(owned).reshape(owned.shape) - 1, -1)
        index[:, :dimensions] = index[cuts.first[cuts.item], :dimensions]
        return cls(cuts, dimensions, start[:, :width].copy(), index, anchored)

    @property
    def has_rates(self) -> bool:
        return bool(self.start.shape[1] > self.dimensions + 1)

    @cached_property
    def free(self) -> Array:
        return self.index >= 0

    @cached_property
    def size(self) -> int:
        return int(self.index.max()) + 1

    @cached_property
    def item(self) -> Array:
        """The item of each free parameter."""
        return self.vector(self.cuts.item[:, None])

    @cached_property
    def column(self) -> Array:
        return self.vector(np.arange(self.index.shape[1]))

    @cached_property
    def first(self) -> Array:
        """(items + 1,) where each item's free parameters begin."""
        return np.searchsorted(self.item, np.arange(len(self.cuts.first)))

    @cached_property
    def bandwidth(self) -> int:
        return int(np.diff(self.first).max())

    def vector(self, table: Array) -> Array:
        vector = np.empty(self.size, table.dtype)
        vector[self.index[self.free]] = np.broadcast_to(table, self.index.shape)[self.free]
        return vector

    def table(self, vector: Array) -> Array:
        return np.where(self.free, vector[self.index], self.start)

    def gaps(self, table: Array) -> Array:
        """How far each inner cut's intercept is above the next one's."""
        return np.asarray(
            table[self.cuts.inner, self.dimensions] - table[self.cuts.inner + 1, self.dimensions]
        )

    def collect(
        self, table: Array, gradient: Array, information: Array, strength: float
    ) -> tuple[Array, Array]:
        """Sums the cuts' derivatives by free parameter, with those of weight x log(1 - exp(-gap)).

        The information comes as a band: entry (k, i) is that of parameters i and i + k.
        """
        total = np.bincount(self.index[self.free], gradient[self.free], self.size)
        entries, places = self._band_places
        band = np.bincount(places, information.ravel()[entries], self.bandwidth * self.size)
        band = band.reshape(self.bandwidth, self.size).astype(np.float64, copy=False)
        moving = ~self.anchored[self.cuts.inner]
        if moving.any():
            upper = self.index[self.cuts.inner[moving], self.dimensions]
            odds = 1 / np.expm1(self.gaps(table)[moving])
            pull = (self.cuts.between[moving] + strength * _GRADE_PRIOR_WEIGHT) * odds
            total[upper] += pull
            total[upper + 1] -= pull
            band[0, upper] += pull * (1 + odds)
            band[0, upper + 1] += pull * (1 + odds)
            band[1, upper] -= pull * (1 + odds)
        return total, band

    @cached_property
    def _band_places(self) -> tuple[Array, Array]:
        row = self.index[:, :, None]
        column = self.index[:, None, :]
        used = (column >= 0) & (row >= column)
        return np.flatnonzero(used), ((row - column) * self.size + column)[used]

    def shorten(self, vector: Array, step: Array) -> Array:
        """Makes each item's step moderate, and keeps its thresholds in order and its rates in range."""
        excess = np.abs(step) / np.maximum(_LONGEST_STEP, np.abs(vector) / 2)
        rate = np.flatnonzero(self.column > self.dimensions)
        highest = HIGHEST_RATES[self.column[rate] - self.dimensions - 1]
        room = np.where(step[rate] < 0, vector[rate], highest - vector[rate])
        excess[rate] = np.abs(step[rate]) / (_SHARE_OF_ROOM * room)
        upper = self.index[self.cuts.inner[~self.anchored[self.cuts.inner]], self.dimensions]
        closing = (step[upper + 1] - step[upper]) / (_SHARE_OF_ROOM * (vector[upper] - vector[upper + 1]))
        excess[upper] = np.maximum(excess[upper], closing)
        worst = np.ones(len(self.first))
        np.maximum.at(worst, self.item, excess)
        return np.asarray(step / worst[self.item])


def _anchored_values(cuts: Cuts, anchors: Bank) -> Array:
    places = np.column_stack([anchors.thresholds, anchors.b])
    places[:, 0] = np.where(np.isnan(places[:, 0]), anchors.b, places[:, 0])
    a = anchors.a[cuts.item]
    place = places[cuts.item, np.minimum(cuts.rank, places.shape[1] - 1)]
    binary = np.diff(cuts.first) == 1
    rates = [np.nan_to_num(rate * binary)[cuts.item] for rate in (anchors.guess, anchors.slip)]
    return np.column_stack([a, -a * place, *rates])


def principal_slopes(cuts: Cuts, dimensions: int) -> Array:
    """Starting slopes (items, D) for an exploratory fit: the leading singular vectors of the residuals."""
    start, cut, passed, failed = cuts.answers
    weight = np.maximum(passed + failed, 1e-30)
    usual = (np.bincount(cut, passed, len(cuts.item)) + 0.5) / (np.bincount(cut, weight, len(cuts.item)) + 1)
    shape = len(start) - 1, len(cuts.first) - 1
    residuals = csr_array((passed / weight - usual[cut], cuts.item[cut], start), shape)
    basis = np.random.default_rng(0).normal(size=(shape[1], dimensions))
    for _ in range(20):
        basis = np.linalg.qr(residuals.T @ (residuals @ basis))[0]
    return np.asarray(np.clip(basis * np.sqrt(shape[1] / dimensions), -2, 2))


@dataclass(frozen=True, eq=False)
class ItemPrior:
    """Student t on slopes and intercepts, whose tails give way to a reversed key, and beta on rates."""

    layout: ParameterLayout
    strength: float
    centre: Array  # (free parameters,)
    spread: Array
    exploratory: bool  # slopes are then Gaussian about 0, which favours no rotation

    @classmethod
    def of(
        cls, layout: ParameterLayout, strength: float, exploratory: bool, mean: float, sd: float
    ) -> "ItemPrior":
        """`mean` and `sd` are roughly those of the subjects."""
        slope = layout.column < layout.dimensions
        slopes_of_item = np.bincount(layout.item, slope)[layout.item]
        usual_slope = (not exploratory) / np.sqrt(np.maximum(slopes_of_item, 1))
        # Centred on the pooled odds, the prior has no opinion on whether the bank is easy or hard.
        odds = (layout.cuts.passed.sum() + 1) / (layout.cuts.failed.sum() + 1)
        centre = np.where(slope, usual_slope / sd, np.log(odds) * np.sqrt(1 + FLATTENING) - mean / sd)
        spread = np.where(slope, _SLOPE_SPREAD / sd, np.hypot(_INTERCEPT_SPREAD, mean / sd))
        return cls(layout, strength, centre, spread, exploratory)

    def clip_slopes(self, vector: Array) -> Array:
        limit = np.where(self.layout.column < self.layout.dimensions, 2 * _STEEPEST * self.spread, np.inf)
        return np.asarray(np.clip(vector, -limit, limit))

    def at(self, vector: Array) -> tuple[float, Array, Array]:
        """The log density, its gradient, and a positive curvature for each parameter."""
        column = self.layout.column
        dimensions = self.layout.dimensions
        offset = vector - self.centre
        width = _DEGREES_OF_FREEDOM * self.spread**2 + offset**2
        value = -(_DEGREES_OF_FREEDOM + 1) / 2 * np.log(width)
        curvature = (_DEGREES_OF_FREEDOM + 1) / width
        if self.exploratory:
            slope = column < dimensions
            value[slope] = -((offset[slope] / _EXPLORATORY_SPREAD) ** 2) / 2
            curvature[slope] = _EXPLORATORY_SPREAD**-2
        gradient = -curvature * offset
        rate = np.flatnonzero(column > dimensions)
        kind = column[rate] - dimensions - 1
        low = vector[rate]
        high = HIGHEST_RATES[kind] - vector[rate]
        up = _RATE_PRIOR_WEIGHT * _USUAL_RATES[kind]
        down = _RATE_PRIOR_WEIGHT * (HIGHEST_RATES - _USUAL_RATES)[kind]
        value[rate] = up * np.log(low) + down * np.log(high)
        gradient[rate] = up / low - down / high
        curvature[rate] = up / low**2 + down / high**2
        # With or without priors, a barrier stops the slope of an item that splits the subjects perfectly.
        per_limit = (column < dimensions) / (_STEEPEST * self.spread)
        steepness = vector * per_limit
        sixth = (steepness * steepness) ** 3
        return (
            self.strength * float(value.sum()) - float(sixth @ steepness**2),
            self.strength * gradient - 8 * sixth * steepness * per_limit,
            self.strength * curvature + 56 * sixth * per_limit**2,
        )
