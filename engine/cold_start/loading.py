"""Gives a bank's new items their priors as it is loaded into a scale."""

import logging

import numpy as np

from ogive.models.bank import Bank
from ogive.models.compiled import Array
from ogive.models.explanatory import FEWEST_ITEMS
from ogive.models.filter import ITEM_PRIOR
from ogive.models.items import ONE_OFF
from ogive.state.scale.scale import Scale

from .features import blocks_of
from .prediction import FLATTEST, KnownItems, predicted
from .text import TextModel

log = logging.getLogger("Ogive")

_SETTLED = 0.25  # of the plain prior's variance: what is left after some 20 answers
_OUTGROWN = 100  # answers, after which a predicted item says more of them than of its prior


def is_predictable(bank: Bank) -> bool:
    return bool(np.isnan(bank.b).any() and (bank.features or any(bank.skills)))


def with_priors(bank: Bank, scale: Scale | None = None, text_model: str | None = None) -> Bank:
    """Predicts the items that have neither parameters nor answers, from the bank's calibrated items and from
    those that `scale` has learned. If no feature helps, the bank comes back as it was.

    This can take seconds, so the service calls it in a thread. The scale is only read.
    """
    if not is_predictable(bank):
        return bank
    scale = scale or Scale()
    rows = np.array([scale.items.rows.get(name, ONE_OFF) for name in bank.items], np.int64)
    is_learned = (
        (rows != ONE_OFF) & ~scale.fixed["supplied"][rows] & (scale.items.terms["responses"][rows] > 0)
    )
    wanted = np.isnan(bank.b) & ~is_learned
    known = _with_learned(KnownItems.of(bank), scale, rows, is_learned & ~bank.is_calibrated)
    if not wanted.any() or known.mask.sum() < FEWEST_ITEMS:
        return bank
    notes: list[str] = []
    blocks = blocks_of(bank, known.mask, wanted, TextModel.of_setting(text_model), notes)
    for note in notes:
        log.warning("In predicting new items, %s", note)
    found = predicted(bank, known, wanted, blocks, notes)
    if not (used := sorted({*found.difficulty.features, *found.slope.features})):
        return bank
    log.info("Predicted %d new items from %s", wanted.sum(), ", ".join(map(repr, used)))
    return found.bank


def _with_learned(known: KnownItems, scale: Scale, rows: Array, is_learned: Array) -> KnownItems:
    """Dividing an item's belief by the prior that it started from leaves what its answers said.

    Answers say too little of a slope for that, so learned slopes count as they are, with the prior's spread.
    """
    prior_variance = float(ITEM_PRIOR.easiness.variance)
    slope_variance = float(ITEM_PRIOR.slope.variance)
    terms = scale.items.terms[rows]
    was_predicted = scale.fixed["predicted"][rows]
    a = terms["slope"]["mean"]
    easiness = terms["easiness"]
    is_settled = np.where(
        was_predicted, terms["responses"] >= _OUTGROWN, easiness["variance"] < _SETTLED * prior_variance
    )
    usable = is_learned & is_settled & (a >= FLATTEST)
    if not usable.any():
        return known
    a = a[usable]
    easiness = easiness[usable]
    kept = np.where(was_predicted[usable], 1.0, 1 - easiness["variance"] / prior_variance)
    merged = KnownItems(
        known.a.copy(), known.b.copy(), known.a_se.copy(), known.b_se.copy(), slope_variance**0.5
    )
    merged.a[usable] = a
    merged.a_se[usable] = 0.0
    merged.b[usable] = -easiness["mean"] / kept / a - scale.pooled_easiness(rows[usable])
    merged.b_se[usable] = np.sqrt(easiness["variance"] / kept) / a
    return merged
