"""Change from a subject's first session to the last, measured from those responses alone.

No curve of learning is assumed. The main fit gives only the items' difficulties and the effect of position,
whose errors widen the intervals. A subject with one session is compared from its first third to its last.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from ogive.models.compiled import Array
from ogive.models.likelihood import Z95

from .design import PRIOR_LOGITS
from .effects import EffectEstimate, Effects, estimate
from .filter import LEVEL, RATE, KnownPart, LearningDynamics, PracticeRows
from .log import PROBE, PracticeLog, means_by
from .rules import RuleComparison
from .scoring import LearningFit, LearningParameters, LearningProblem, TruncatedNormal, find_mode

_GROUP_ROUNDS = 6


@dataclass(frozen=True, eq=False)
class PrePostChanges:
    """The arrays have an entry for each subject who is compared."""

    subjects: Array
    responses: Array  # (subjects, 2) before and after
    before: Array
    change: Array
    half_width: Array  # half of its 95% interval
    population: EffectEstimate
    groups: dict[int, EffectEstimate]
    by_session: bool  # or else by thirds
    net_of_position: bool


def changes(comparison: RuleComparison, group: Array) -> PrePostChanges | None:
    """`group` numbers each subject's group, with -1 for none. None if nobody can be compared."""
    whole = comparison.log
    is_before, is_after, by_session = _ends(whole)
    if not is_after.any():
        return None
    taken = np.flatnonzero(is_before | is_after)
    subjects, log = _two_sittings(whole, taken, is_after[taken])
    after = log.elapsed > 0
    known, sensitivity, net_of_position = _from_main_fit(comparison, taken, log)
    main = comparison.fit.point.dynamics
    within, between = main.skill * _spread_of_skills(log)
    known = known._replace(variance=known.variance + within)

    columns = np.column_stack([np.ones(len(log)), after]).astype(np.float32)
    free = {"start": TruncatedNormal(sd=4.0), "rate": TruncatedNormal(sd=2.0)}
    problem = LearningProblem(PracticeRows.of(log), columns, np.full(2, 2 * PRIOR_LOGITS), known, free)
    fit = find_mode(
        problem,
        LearningParameters(
            np.zeros(2), LearningDynamics(start=1.0, rate=0.2, session_variance=between, item=main.item)
        ),
    )

    def with_main_error(own: EffectEstimate, members: Array) -> EffectEstimate:
        inherited = Effects(comparison).of(sensitivity[members].mean(axis=0))
        if not inherited.is_measured:
            return inherited._replace(rivals=("difficulty",))
        return EffectEstimate.around(own.value, own.variance + inherited.variance)

    everybody = np.ones(len(subjects), bool)
    population = with_main_error(
        estimate(fit, np.array(["start", "change"]), np.array([0.0, 1.0])), everybody
    )
    own_group = group[subjects]
    terms = problem.run_filter(fit.point).terms
    start, mean = fit.point.coefficients
    level = terms[:, LEVEL, 0]
    own = terms[:, RATE, 0]
    # The spread of changes is uncertain, and may come out at nothing. Intervals allow a standard error more.
    wider = problem.moved(fit.point, np.array([0, 0, 0, np.sqrt(fit.covariance[-1, -1])]))
    own_variance = problem.run_filter(wider).terms[:, RATE, 1]
    missing = 0.0 if population.is_measured else np.nan
    return PrePostChanges(
        subjects,
        np.column_stack([np.bincount(log.subject[~after]), np.bincount(log.subject[after])]),
        start + level - own + missing,
        mean + own + missing,
        Z95 * np.sqrt(own_variance + population.variance),
        population,
        {at: with_main_error(each, own_group == at) for at, each in _by_group(fit, log, own_group).items()},
        by_session,
        net_of_position,
    )


def _ends(log: PracticeLog) -> tuple[Array, Array, bool]:
    first = log.session[log.start[:-1]][log.subject]
    last = log.session[log.start[1:] - 1][log.subject]
    if (first < last).any():
        return (log.session == first) & (first < last), (log.session == last) & (first < last), True
    length = np.diff(log.start)[log.subject]
    return log.position < length // 3, log.position >= length - length // 3, False


def _two_sittings(log: PracticeLog, taken: Array, is_after: Array) -> tuple[Array, PracticeLog]:
    """A log in which one unit of time parts before from after, so that a subject's rate is its change."""
    subjects, subject = np.unique(log.subject[taken], return_inverse=True)
    opens = np.diff(is_after, prepend=True)
    tags = np.isin(log.tag_row, taken)
    return subjects, replace(
        log,
        subject=subject,
        item=log.item[taken],
        score=log.score[taken],
        kind=np.full(len(taken), PROBE),
        opens=opens,
        gap=(opens & is_after) * 1.0,
        tag_row=np.searchsorted(taken, log.tag_row[tags]),
        tag_skill=log.tag_skill[tags],
    )


def _half_of(log: PracticeLog) -> Array:
    return np.asarray(2 * log.subject + (log.elapsed > 0))


def _spread_of_skills(log: PracticeLog) -> Array:
    """The variance that skill offsets of variance 1 give a response within its sitting, and a whole sitting.

    The filter could follow each offset, but it keeps no covariances for them. They would then take up part of
    every change, and the spread of changes would come out too small.
    """
    sizes = np.bincount(_half_of(log))
    half = _half_of(log)[log.tag_row]
    mix = csr_array((log.tag_share / sizes[half], (half, log.tag_skill)), (len(sizes), log.skills + 1))
    within = (log.tag_share @ log.tag_share - sizes @ (mix**2).sum(axis=1)) / len(log)
    return np.array([max(within, 0.0), ((mix[1::2] - mix[::2]) ** 2).sum() / len(sizes)])


def _from_main_fit(
    comparison: RuleComparison, taken: Array, log: PracticeLog
) -> tuple[KnownPart, Array, bool]:
    """What to subtract from each response, and how each subject's change depends on the main coefficients.

    The data fix the sum of an item's easiness and the ability of those who met it. So a coefficient that puts
    more ability at an item's place makes the item that much harder.
    """
    design = comparison.design
    fit = comparison.fit
    half = _half_of(log)
    means = np.column_stack([means_by(half, column) for column in design.values[taken].T])
    difference = means[1::2] - means[::2]
    through_items = np.zeros_like(difference)
    through_items[:, design.mirrored] = difference[:, design.of_difficulty]
    net = through_items - difference * design.part("position")
    is_net = Effects(comparison).of(net.mean(axis=0)).is_measured
    removed = design.part("difficulty", "position") if is_net else design.of_difficulty
    mean, variance = fit.problem.with_columns(fit.point.coefficients * removed)
    return KnownPart(mean[taken], variance[taken]), net if is_net else through_items, is_net


def _by_group(fit: LearningFit, log: PracticeLog, group: Array) -> dict[int, EffectEstimate]:
    """Gives each group a start and a change of its own, by Newton's method. Groups share no subject."""
    if (group < 0).all():
        return {}
    problem = fit.problem
    own = (group + 1)[log.subject]
    shifts = np.zeros((own.max() + 1, 2))
    prior = np.diag(problem.prior_sd**-2)
    for _ in range(_GROUP_ROUNDS):
        mean = problem.known.mean + np.sum(problem.columns * shifts[own], axis=1)
        found = replace(problem, known=problem.known._replace(mean=mean)).run_filter(
            fit.point, with_slopes=True
        )
        slopes = found.slopes.T
        gradient = np.column_stack([np.bincount(own, each * found.residual) for each in slopes])
        information = [[np.bincount(own, one * other * found.weight) for one in slopes] for other in slopes]
        covariance = np.linalg.inv(np.transpose(information) + prior)
        shifts += np.clip(np.einsum("gij,gj->gi", covariance, gradient - shifts @ prior), -2, 2)
    change = fit.point.coefficients[1] + shifts[:, 1]
    return {
        int(at): EffectEstimate.around(change[at + 1], covariance[at + 1, 1, 1])
        for at in np.unique(group[group >= 0])
    }
