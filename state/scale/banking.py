"""Puts a bank into a scale, and takes one out of it."""

from typing import Any

import numpy as np

from ogive.models.bank import Bank
from ogive.models.compiled import Array
from ogive.models.filter import ITEM_PRIOR, SCALE_PRIOR
from ogive.models.likelihood import SCORE_TYPES

from .scale import Scale

_FLATTEST_EXPORTED = 0.05  # b = -easiness / a runs off as a learned slope passes through zero
_LEAST_VARIANCE = 1e-8  # evidence is merged as precisions, which must stay finite


def load_bank(scale: Scale, bank: Bank) -> None:
    """Makes these the items that are served.

    An item that leaves keeps its parameters, for answers still on their way. One that is listed without
    parameters, or with a prior, keeps what was learned of it.
    """
    scale.add_items([name for name in bank.items if name not in scale.items.rows], ())
    rows = np.array([scale.items.rows[name] for name in bank.items], np.int64)
    fixed = scale.fixed[rows]
    terms = scale.items.terms[rows]
    supplied = bank.is_calibrated
    starts_afresh = ~supplied & (fixed["supplied"] | (terms["responses"] == 0))
    terms["easiness"][starts_afresh] = ITEM_PRIOR.easiness
    terms["slope"][starts_afresh] = ITEM_PRIOR.slope
    slope = np.nan_to_num(bank.a, nan=1.0)
    terms["slope"]["mean"][supplied | starts_afresh] = slope[supplied | starts_afresh]
    takes_prior = starts_afresh & bank.is_predicted
    if supplied.any():  # a new item is taken to be about as steep as the calibrated ones
        terms["slope"]["mean"][starts_afresh & ~takes_prior & (slope == 1.0)] = slope[supplied].mean()
        terms["slope"]["variance"][starts_afresh] += slope[supplied].var()
    terms["easiness"]["mean"][supplied] = -(slope * bank.b)[supplied]
    terms["easiness"]["variance"][supplied] = terms["slope"]["variance"][supplied] = 0.0

    fixed["listed"] = True
    fixed["supplied"] = supplied
    fixed["predicted"] = bank.is_predicted | (fixed["predicted"] & ~supplied & ~starts_afresh)
    fixed["skill_set"] = [scale.skill_set(skills) for skills in bank.skills]
    fixed["guess"] = bank.guess
    fixed["slip"] = bank.slip
    fixed["score_type"] = [SCORE_TYPES[kind] for kind in bank.score_types]
    fixed["cut_count"] = np.isfinite(bank.thresholds).sum(axis=1)
    cuts = slope[:, None] * (bank.thresholds - bank.b[:, None])
    fixed["cuts"][:, : cuts.shape[1]] = np.nan_to_num(np.sort(cuts, axis=1))

    scale.fixed["listed"] = False
    scale.kept_items = 0
    scale.fixed[rows] = fixed
    scale.items.terms[rows] = terms
    _start_from_priors(scale, rows[takes_prior], bank, takes_prior)
    scale.item_monitor.follow_bank(scale)
    scale.fitted["bank_version"] += 1
    scale.fitted["edition"] += 1
    scale.fitted["refitted_at"] = 0


def _start_from_priors(scale: Scale, rows: Array, bank: Bank, chosen: Array) -> None:
    """A learned item's easiness is net of what the scale's intercept and its skills already give it.

    An intercept that no answer has moved starts where answers would take it. Learning an item's slope then
    turns its curve about the items' difficulty, as it does for an item without a prior, and not about zero.
    """
    intercept = scale.own.terms["intercept"]
    is_unmoved = intercept["variance"][0] == SCALE_PRIOR.intercept.variance
    if len(rows) and is_unmoved and not scale.joint_model.is_used:
        intercept["mean"] = -bank.b[chosen].mean()
    easiness = scale.items.terms["easiness"]
    slope = scale.items.terms["slope"]
    a = slope["mean"][rows]
    a_sd = bank.a_sd[chosen]
    easiness["mean"][rows] = -a * (bank.b[chosen] + scale.pooled_easiness(rows))
    easiness["variance"][rows] = np.maximum(np.square(a * bank.b_sd[chosen]), _LEAST_VARIANCE)
    variance = np.where(np.isnan(a_sd), slope["variance"][rows], np.square(a_sd))
    slope["variance"][rows] = np.maximum(variance, _LEAST_VARIANCE)


def as_bank(scale: Scale) -> tuple[Bank, dict[str, Any]]:
    """The items as they are now known, and further columns: responses, standard errors and flags.

    A predicted item leaves as a prior again, which holds what has been learned of it since.
    """
    known = scale.fixed[: len(scale.items)]
    rows = np.flatnonzero(known["listed"] | (~known["supplied"] & (known["key"] != 0)))
    fixed = scale.fixed[rows]
    terms = scale.items.terms[rows]
    slope = terms["slope"]["mean"]
    a = np.where(fixed["supplied"], slope, np.copysign(np.maximum(abs(slope), _FLATTEST_EXPORTED), slope))
    divisor = np.where(a == 0, 1.0, a)
    b = -(terms["easiness"]["mean"] + slope * scale.pooled_easiness(rows)) / divisor
    levels = np.arange(fixed["cut_count"].max(initial=0))
    cuts = np.where(levels < fixed["cut_count"][:, None], fixed["cuts"][:, levels], np.nan)
    rates = {
        name: _stated_or_learned(fixed, name, scale.fitted["noise"][name][0]) for name in ("guess", "slip")
    }
    kinds = list(SCORE_TYPES)
    a_se = np.sqrt(terms["slope"]["variance"])
    b_se = np.sqrt(terms["easiness"]["variance"]) / abs(divisor)
    bank = Bank.of(
        [scale.items.names[row] for row in rows],
        a=a,
        b=np.where(fixed["supplied"] | fixed["predicted"] | (terms["responses"] > 0), b, np.nan),
        guess=rates["guess"],
        slip=rates["slip"],
        thresholds=b[:, None] + cuts / divisor[:, None],
        skills=[scale.skill_sets[number] for number in fixed["skill_set"]],
        score_types=[kinds[kind] for kind in fixed["score_type"]],
        a_sd=np.where(fixed["predicted"], a_se, np.nan),
        b_sd=np.where(fixed["predicted"], b_se, np.nan),
    )
    is_reversed = ~fixed["supplied"] & (slope < -2 * a_se)
    return bank, {
        "responses": terms["responses"].astype(np.int64),
        "a_se": a_se,
        "b_se": b_se,
        "flags": ["reversed_key" if flagged else None for flagged in is_reversed.tolist()],
    }


def _stated_or_learned(fixed: Array, name: str, learned: float) -> Array:
    takes_learned = np.isnan(fixed[name]) & (fixed["cut_count"] == 0) & (learned > 0)
    return np.where(takes_learned, learned, fixed[name]).astype(np.float64).round(6)


def rename_item(scale: Scale, old: str, new: str) -> None:
    """The new name takes the old one's parameters and place in the bank, unless it has its own.

    The old name stays known and is no longer served, since summaries may still refer to it.
    """
    if (row := scale.items.rows.get(old)) is None:
        return
    is_unknown = new not in scale.items.rows
    if is_unknown:
        scale.add_items([new], ())
    added = scale.items.rows[new]
    if is_unknown or (scale.fixed["listed"][row] and not scale.fixed["listed"][added]):
        scale.fixed[added] = scale.fixed[row]
        scale.fixed["key"][added] = scale.items.keys[added]
        if is_unknown or scale.fixed["supplied"][row]:
            for term in ("easiness", "slope"):
                scale.items.terms[term][added] = scale.items.terms[term][row]
    scale.fixed["listed"][row] = False


def rename_skill(scale: Scale, old: str, new: str) -> None:
    """Gives the old skill's items the new one."""
    renamed = [tuple(new if name == old else name for name in names) for names in scale.skill_sets]
    numbers = np.array([scale.skill_set(names) for names in renamed])
    scale.fixed["skill_set"] = numbers[scale.fixed["skill_set"]]
