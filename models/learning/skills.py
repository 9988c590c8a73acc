"""How quickly each skill is learned, and how well each subject knows it after the last response.

A skill adds its own multiple of log(1 + practice in it) to the common curve. The multiples share a normal
prior whose variance is fitted, so a rare skill stays near the common curve.
"""

from dataclasses import dataclass

import numpy as np

from ogive.models.compiled import Array
from ogive.models.item_curve import success
from ogive.models.likelihood import attenuation

from .design import skill_rises
from .effects import UNMEASURED, EffectEstimate, Effects
from .filter import LEVEL, FilterResult, KnownPart, run_filter
from .log import KeyGroups, means_by
from .rules import RuleComparison
from .scoring import blocks

_VARIANCES = np.geomspace(1e-4, 1, 41)


@dataclass(frozen=True, eq=False)
class Skills:
    """`gains` has an entry for each skill, and the arrays one for each subject and skill that met."""

    gains: list[EffectEstimate]  # from a response with feedback in the skill, on average
    subject: Array
    skill: Array
    responses: Array
    ability: Array
    sd: Array
    expected: Array  # the share of the score on an item of the skill's mean difficulty


def skills_of(comparison: RuleComparison) -> Skills:
    log = comparison.log
    design = comparison.design
    fit = comparison.fit
    effects = Effects(comparison)
    coefficients = fit.point.coefficients
    teaches = log.teaches[log.tag_row]
    rise = skill_rises(log)[1] * teaches
    curve = log.by_skill.before(rise)
    # As in the design, an item of unknown difficulty takes the curve's mean over its responses for its own.
    pair = KeyGroups(log.item[log.tag_row].astype(np.int64) * log.skills + log.tag_skill).run
    of_item = means_by(pair, curve)[pair] * log.is_learned[log.tag_row]
    multiples, variances, found = _own_multiples(comparison, curve - of_item)

    first = log.by_skill.first
    subject = log.subject[log.tag_row[first]]
    skill = log.tag_skill[first]
    # Where the log cannot say whether a change lasts, ability is that shown at the end of the last session.
    lasts = not effects.has("position") or effects.position(int(log.position.max())).is_measured
    carried = design.part("start", "drift") | (design.part("position") & (not lasts))
    general = design.values[log.start[1:] - 1] @ (coefficients * carried) + found.terms[:, LEVEL, 0]
    own = multiples[skill] * log.by_skill.total(rise)
    variance = found.terms[subject, LEVEL, 1]
    if log.skills > 1:
        offset, offset_variance = found.slots[fit.problem.rows.slot_is_skill].T
        own = own + offset
        variance = variance + offset_variance

    weights = np.zeros((log.skills, len(coefficients)))
    for at, column, each in effects.rises("practice", "skill"):
        if column.effect == "skill":
            own += coefficients[at] * log.by_skill.total(each)
        else:
            general += coefficients[at] * log.by_subject.total(each)
            each = each[log.tag_row]
        weights[:, at] = means_by(log.tag_skill[teaches], each[teaches], log.skills)
    if not effects.gain("practice", "skill").is_measured and effects.has("skill"):
        weights *= design.part("skill")  # what a skill gains beyond the others can still be seen
    mean_rise = means_by(log.tag_skill[teaches], rise[teaches], log.skills)
    gains = [
        _plus(effects.of(common), multiple * size, of_multiple * size**2) if size else UNMEASURED
        for common, multiple, of_multiple, size in zip(weights, multiples, variances, mean_rise, strict=True)
    ]

    easiness = fit.problem.with_columns(coefficients * design.of_difficulty).mean[log.tag_row]
    easiness -= multiples[log.tag_skill] * of_item
    ability = general[subject] + own
    expected = _expected(comparison, skill, ability + means_by(log.tag_skill, easiness)[skill], variance)
    return Skills(gains, subject, skill, np.bincount(log.by_skill.run), ability, np.sqrt(variance), expected)


def _plus(common: EffectEstimate, value: float, variance: float) -> EffectEstimate:
    return EffectEstimate.around(common.value + value, common.variance + variance)._replace(
        rivals=common.rivals
    )


def _expected(comparison: RuleComparison, skill: Array, lead: Array, variance: Array) -> Array:
    log = comparison.log
    rows = comparison.fit.problem.rows
    a, guess, slip = (
        means_by(log.tag_skill, each[log.tag_row])[skill] for each in (rows.a, rows.guess, rows.slip)
    )
    noise = a**2 * (variance + comparison.fit.point.dynamics.item)
    return success(attenuation(noise) * a * lead, guess, slip)


def _own_multiples(comparison: RuleComparison, curve: Array) -> tuple[Array, Array, FilterResult]:
    """Each skill's multiple and its variance, and the filter's pass with them."""
    log = comparison.log
    fit = comparison.fit
    common = known = fit.problem.with_columns(fit.point.coefficients)
    multiples, variances = np.zeros((2, log.skills))
    for _ in range(2 if log.skills > 1 else 0):
        information, gradient = _derivatives(comparison, known, curve)
        spectrum, basis = np.linalg.eigh(information)
        shift = basis.T @ (gradient + information @ multiples)
        kept = 1 / (np.maximum(spectrum, 0) + 1 / _VARIANCES[:, None])
        evidence = kept @ shift**2 + np.log(kept / _VARIANCES[:, None]).sum(axis=1)
        best = kept[evidence.argmax()]
        multiples = basis @ (best * shift)
        variances = basis**2 @ best
        known = common._replace(mean=common.mean + log.over_skills(multiples[log.tag_skill] * curve))
    return multiples, variances, run_filter(fit.problem.rows, fit.point.dynamics, known)


def _derivatives(comparison: RuleComparison, known: KnownPart, curve: Array) -> tuple[Array, Array]:
    """A few subjects meet few skills, so they are filtered with the columns of those only."""
    log = comparison.log
    information = np.zeros((log.skills, log.skills))
    gradient = np.zeros(log.skills)
    for subjects in blocks(log.start, 512):
        first = log.start[subjects.start]
        end = log.start[subjects.stop]
        tags = slice(*np.searchsorted(log.tag_row, [first, end]))
        met, column = np.unique(log.tag_skill[tags], return_inverse=True)
        columns = np.zeros((end - first, len(met)), np.float32)
        columns[log.tag_row[tags] - first, column] = curve[tags] * log.tag_share[tags]
        found = run_filter(
            comparison.fit.problem.rows, comparison.fit.point.dynamics, known, columns, subjects
        )
        information[np.ix_(met, met)] += (found.slopes.T * found.weight) @ found.slopes
        gradient[met] += found.residual @ found.slopes
    return information, gradient
