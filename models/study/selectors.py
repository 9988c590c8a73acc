"""Selectors of the next item, for any response model.

At the current estimate, an item acts like a one-dimensional item along its logit's gradient, with the
gradient's length as its `a`. The live service's criteria weigh that item.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from ..adaptive.criteria import Offer, bell, kullback_leibler, worth
from ..adaptive.rules import FISHER, MAAT, Rules
from ..compiled import Array, kernel, subkernel
from ..items import Item
from ..likelihood import TINY
from .loss import Answers, expand
from .response import ResponseModel

_KL_SHORTLIST = 32
_MAAT_SHORTLIST = 10


class Situation(NamedTuple):
    """Subjects in the middle of a test. Each has a candidate left."""

    model: ResponseModel
    theta: Array  # (subjects, dimensions)
    answers: Answers
    candidates: Array  # (subjects or 1, most candidates), padded with -1; the answered ones are still there

    def is_open(self) -> Array:
        """Subjects x candidates."""
        is_new = np.ones((len(self.theta), self.model.items), bool)
        np.put_along_axis(is_new, self.answers.items, False, axis=1)
        return np.asarray(np.take_along_axis(is_new, self.candidates, axis=1) & (self.candidates >= 0))


Selector = Callable[[Situation, Generator], Array]


def best_of(items: Array, values: Array) -> Array:
    """Each row's item of highest value. Ties go to the first, and padding never wins."""
    places = np.where(items >= 0, values, -np.inf).argmax(axis=1)
    return np.take_along_axis(items, places[:, None], axis=1)[:, 0]


def at_random(situation: Situation, random: Generator) -> Array:
    is_open = situation.is_open()
    return best_of(situation.candidates, is_open * (1 + random.random(is_open.shape)))


def fisher(situation: Situation, random: Generator) -> Array:
    """The most Fisher information. In several dimensions, the largest determinant of it (Segall, 1996).

    With H the information so far and the prior's, an item of gradient g and information w g gᵀ multiplies the
    determinant by 1 + w gᵀ H⁻¹ g. So the part of g along directions that are already measured does not count.
    """
    model, theta, answers, candidates = situation
    measured = None
    if model.dimensions > 1 and answers.items.size:
        root = np.linalg.qr(expand(model, theta, answers).root, mode="r")
        measured = np.linalg.solve(np.linalg.cholesky(root @ root.mT + np.eye(root.shape[1])), root)
    return _shortlist(_curves(situation, candidates, measured), answers, FISHER, 1)[:, 0]


def kullback_leibler_index(situation: Situation, random: Generator) -> Array:
    """The highest index of Chang and Ying (1996), among the 32 items of most Fisher information.

    In several dimensions, both are taken along the item's steepest direction.
    """
    items = _shortlist(_curves(situation, situation.candidates), situation.answers, FISHER, _KL_SHORTLIST)
    indices = np.empty(items.shape)
    _fill_indices(_curves(situation, items), _scratch(FISHER), situation.answers.items.shape[1], indices)
    return best_of(items, indices)


def maat(situation: Situation, random: Generator) -> Array:
    """Of the 10 items of most expected model change, the one that adds most skill coverage (Bi et al., 2020).

    Coverage is Σ n / (n + 1) over the skills, where n counts the test's items of that skill.
    """
    items = _shortlist(_curves(situation, situation.candidates), situation.answers, MAAT, _MAAT_SHORTLIST)
    q_matrix = situation.model.q_matrix
    counts = q_matrix[situation.answers.items].sum(axis=1)
    gains = np.einsum("skc,sc->sk", q_matrix[items], 1 / ((counts + 1) * (counts + 2)))
    return best_of(items, gains.round(9))  # equal sums must tie, in whichever order they were added


SELECTORS: dict[str, Selector] = {
    "random": at_random,
    "fisher": fisher,
    "kl": kullback_leibler_index,
    "maat": maat,
}


class _Curves(NamedTuple):
    """Items as one-dimensional curves, subjects x items. All but `logit` may have one row for everyone."""

    items: Array
    logit: Array
    a: Array
    guess: Array
    slip: Array


class _Scratch(NamedTuple):
    offers: Array
    items: Array
    rules: Array


def _scratch(criterion: int) -> _Scratch:
    rules = Rules.zeros(1)
    rules["selector"] = criterion
    return _Scratch(Offer.zeros(1), Item.zeros(1), rules)


def _curves(situation: Situation, items: Array, measured: Array | None = None) -> _Curves:
    """a² = ‖gradient‖² - ‖measured gradient‖²."""
    model = situation.model
    logit, gradient = model.tangent(situation.theta, items)
    square = np.einsum("skd,skd->sk", gradient, gradient)
    if measured is not None:
        square = square - ((measured @ gradient.mT) ** 2).sum(axis=1)
    a = np.sqrt(np.maximum(square, TINY))
    parts = (np.ascontiguousarray(part, float) for part in (logit, a, model.guess[items], model.slip[items]))
    return _Curves(np.array(items, np.intp, order="C"), *parts)


def _shortlist(curves: _Curves, answers: Answers, criterion: int, size: int) -> Array:
    """Each subject's best open items in falling order, padded with -1."""
    shortlists, asked = np.full((len(curves.logit), size), -1), np.array(answers.items, np.intp, order="C")
    _fill_shortlists(curves, _scratch(criterion), asked, shortlists, np.full(shortlists.shape, -1.0))
    return shortlists


@subkernel
def _cell(table: Array, subject: int, place: int) -> Any:
    return table[min(subject, len(table) - 1), place]


@subkernel
def _describe(offer: Offer, curves: _Curves, subject: int, place: int) -> None:
    """The offer on an axis where the subject stands at 0."""
    offer.guess, offer.slip = _cell(curves.guess, subject, place), _cell(curves.slip, subject, place)
    offer.a = _cell(curves.a, subject, place)
    offer.b = -curves.logit[subject, place] / offer.a


@subkernel
def _insert(item: int, value: float, items: Array, values: Array) -> None:
    place = len(items)
    while place > 0 and values[place - 1] < value:
        place -= 1
        if place + 1 < len(items):
            items[place + 1], values[place + 1] = items[place], values[place]
        items[place], values[place] = item, value


@kernel
def _fill_shortlists(
    curves: _Curves, scratch: _Scratch, asked: Array, shortlists: Array, worths: Array
) -> None:
    offer, rules = scratch.offers[0], scratch.rules[0]
    for subject in range(len(shortlists)):
        for place in range(curves.items.shape[1]):
            half, item = _cell(curves.a, subject, place) / 2, _cell(curves.items, subject, place)
            ceiling = (half if rules.selector == MAAT else half * half) * bell(curves.logit[subject, place])
            if ceiling > worths[subject, -1] and item >= 0 and item not in asked[subject]:
                _describe(offer, curves, subject, place)
                _insert(
                    item, worth(offer, scratch.items[0], rules, 0.0), shortlists[subject], worths[subject]
                )


@kernel
def _fill_indices(curves: _Curves, scratch: _Scratch, length: int, indices: Array) -> None:
    for subject in range(len(indices)):
        for place in range(indices.shape[1]):
            _describe(scratch.offers[0], curves, subject, place)
            indices[subject, place] = kullback_leibler(scratch.offers[0], scratch.items[0], 0.0, length)
