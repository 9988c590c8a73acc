"""Selectors of the next item, for any response model.

At the current estimate, an item acts like a one-dimensional item along its logit's gradient, with the
gradient's length as its `a`. The live service's criteria weigh that item.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from ogive.models.adaptive.criteria import Offer, bell, kullback_leibler, worth
from ogive.models.adaptive.rules import FISHER, MAAT, Rules
from ogive.models.compiled import Array, kernel, subkernel
from ogive.models.items import Item
from ogive.models.likelihood import TINY

from .loss import expand
from .response import IRT
from .selection import SelectionState, Selector, best_of

_KL_SHORTLIST = 32
_MAAT_SHORTLIST = 10
_FIRST_TIER = 64


def at_random(selection: SelectionState, random: Generator) -> Array:
    return selection.choose(lambda block: random.random((len(block.theta), block.candidates.shape[1])))


def fisher(selection: SelectionState, random: Generator) -> Array:
    """The most Fisher information. In several dimensions, the largest determinant of it (Segall, 1996).

    With H the information so far and the prior's, an item of gradient g and information w g gᵀ multiplies the
    determinant by 1 + w gᵀ H⁻¹ g. So the part of g along directions that are already measured does not count.
    """
    return _shortlist(selection, FISHER, 1, discounted=selection.model.dimensions > 1)[:, 0]


def kullback_leibler_index(selection: SelectionState, random: Generator) -> Array:
    """The highest index of Chang and Ying (1996), among the 32 items of most Fisher information.

    In several dimensions, both are taken along the item's steepest direction.
    """
    items = _shortlist(selection, FISHER, _KL_SHORTLIST)
    indices = np.empty(items.shape)
    _fill_indices(_curves(selection, items), _scratch(FISHER), selection.answers.items.shape[1], indices)
    return best_of(items, indices)


def maat(selection: SelectionState, random: Generator) -> Array:
    """Of the 10 items of most expected model change, the one that adds most skill coverage (Bi et al., 2020).

    Coverage is Σ n / (n + 1) over the skills, where n counts the test's items of that skill.
    """
    items = _shortlist(selection, MAAT, _MAAT_SHORTLIST)
    q_matrix = selection.model.q_matrix
    counts = q_matrix[selection.answers.items].sum(axis=1)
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


class _Shortlists(NamedTuple):
    items: Array
    worths: Array
    asked: Array


class _Scratch(NamedTuple):
    offers: Array
    items: Array
    rules: Array


def _scratch(criterion: int) -> _Scratch:
    rules = Rules.zeros(1)
    rules["selector"] = criterion
    return _Scratch(Offer.zeros(1), Item.zeros(1), rules)


def _curves(selection: SelectionState, items: Array, *, discounted: bool = False) -> _Curves:
    """a² is gᵀ g, or if `discounted` gᵀ H⁻¹ g, which by Woodbury's identity is gᵀ g - ‖measured g‖²."""
    model, theta, answers, _ = selection
    logit, gradient = model.tangent(theta, items)
    square = np.einsum("skd,skd->sk", gradient, gradient)
    if discounted and answers.items.size:
        root = np.asarray(np.linalg.qr(expand(model, theta, answers).root, mode="r"))
        measured = np.linalg.solve(np.linalg.cholesky(root @ root.mT + np.eye(root.shape[1])), root)
        square = square - ((measured @ gradient.mT) ** 2).sum(axis=1)
    parts = logit, np.sqrt(np.maximum(square, TINY)), model.guess[items], model.slip[items]
    return _Curves(
        np.array(items, np.intp, order="C"), *(np.ascontiguousarray(part, float) for part in parts)
    )


def _shortlist(selection: SelectionState, criterion: int, size: int, *, discounted: bool = False) -> Array:
    """Each subject's best open items in falling order, padded with -1."""
    shape = (len(selection.theta), size)
    scratch = _scratch(criterion)
    best = _Shortlists(
        np.full(shape, -1), np.full(shape, -1.0), np.array(selection.answers.items, np.intp, order="C")
    )
    for candidates, steepest in _tiers(selection):
        unsettled = np.flatnonzero(best.worths[:, -1] < _peak(steepest, criterion))
        for rows, block in selection._replace(candidates=candidates).blocks(unsettled):
            _fill_shortlists(_curves(block, block.candidates, discounted=discounted), scratch, rows, best)
    return best.items


def _tiers(selection: SelectionState) -> Iterator[tuple[Array, float]]:
    """Candidates, each lot with a bound on its `a`. Of a whole IRT bank, the steepest few mostly suffice."""
    model = selection.model
    candidates = selection.candidates
    if not (isinstance(model, IRT) and candidates.shape == (1, model.items) and candidates.min() >= 0):
        yield candidates, np.inf
        return
    start = 0
    while start < model.items:
        tier = model.by_steepness[start : 2 * start + _FIRST_TIER]
        yield tier[None], float(np.linalg.norm(model.slopes[tier[0]]))
        start += len(tier)


@subkernel
def _peak(a: float, criterion: int) -> float:
    """The most that an item can be worth."""
    return a / 2 if criterion == MAAT else a * a / 4


@subkernel
def _cell(table: Array, subject: int, place: int) -> Any:
    return table[min(subject, len(table) - 1), place]


@subkernel
def _describe(offer: Offer, curves: _Curves, subject: int, place: int) -> None:
    """The offer on an axis where the subject stands at 0."""
    offer.guess = _cell(curves.guess, subject, place)
    offer.slip = _cell(curves.slip, subject, place)
    offer.a = _cell(curves.a, subject, place)
    offer.b = -curves.logit[subject, place] / offer.a


@subkernel
def _insert(item: int, value: float, items: Array, values: Array) -> None:
    place = len(items)
    while place > 0 and values[place - 1] < value:
        place -= 1
        if place + 1 < len(items):
            items[place + 1] = items[place]
            values[place + 1] = values[place]
        items[place] = item
        values[place] = value


@kernel
def _fill_shortlists(curves: _Curves, scratch: _Scratch, rows: Array, best: _Shortlists) -> None:
    offer = scratch.offers[0]
    rules = scratch.rules[0]
    for subject, row in enumerate(rows):
        items = best.items[row]
        worths = best.worths[row]
        asked = best.asked[row]
        for place in range(curves.items.shape[1]):
            ceiling = _peak(_cell(curves.a, subject, place), rules.selector) * bell(
                curves.logit[subject, place]
            )
            item = _cell(curves.items, subject, place)
            if ceiling > worths[-1] and item >= 0 and item not in asked:
                _describe(offer, curves, subject, place)
                _insert(item, worth(offer, scratch.items[0], rules, 0.0), items, worths)


@kernel
def _fill_indices(curves: _Curves, scratch: _Scratch, length: int, indices: Array) -> None:
    for subject in range(len(indices)):
        for place in range(indices.shape[1]):
            _describe(scratch.offers[0], curves, subject, place)
            indices[subject, place] = kullback_leibler(scratch.offers[0], scratch.items[0], 0.0, length)
