"""Fits each account of what feedback does, on the same items and with the same noise."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import softmax

from .design import GAINS, LearningDesign
from .difficulty import Difficulties
from .filter import LearningDynamics, PracticeRows
from .log import PracticeLog
from .scoring import (
    LearningFit,
    LearningParameters,
    LearningProblem,
    TruncatedNormal,
    find_mode,
    scoring_step,
)

Rule = Literal["none", "steady", "gradient", "bayesian", "momentum"]


class _RulePrior(NamedTuple):
    free: dict[str, TruncatedNormal]  # the fields of the dynamics that the rule fits
    start: dict[str, float]  # where their search begins, and the values of those that it fixes


# One answer is not expected to teach more than a fraction of a logit.
_CONSTANT_STEP = TruncatedNormal(sd=0.3, most=3.0)
_RULES: dict[Rule, _RulePrior] = {
    "gradient": _RulePrior(free={"step": _CONSTANT_STEP}, start={"step": 0.02}),
    # This step shrinks as information gathers, so the first may be larger.
    "bayesian": _RulePrior(
        free={"step": TruncatedNormal(sd=1.0, most=10.0)}, start={"step": 0.1, "slowing": 1.0}
    ),
    # The prior keeps momentum away from 0, where the rule is the gradient rule under another name.
    "momentum": _RulePrior(
        free={"step": _CONSTANT_STEP, "momentum": TruncatedNormal(sd=0.2, mean=0.6, most=0.95)},
        start={"step": 0.01, "momentum": 0.6},
    ),
}
_SWEEPS = 3
_MOST_ROUNDS = 100
_ITEM_TOLERANCE = 0.25  # standard errors that a round may still move an effect or a variance by


@dataclass(frozen=True, eq=False)
class RuleComparison:
    """`none` has no gain, `steady` a mean gain, and the others add a step that depends on the answer."""

    log: PracticeLog
    design: LearningDesign
    fits: dict[Rule, LearningFit]  # the best first
    items_converged: bool

    @property
    def winner(self) -> Rule:
        return next(iter(self.fits))

    @property
    def probabilities(self) -> dict[Rule, float]:
        return dict(zip(self.fits, softmax([fit.log_evidence for fit in self.fits.values()]), strict=True))

    @property
    def fit(self) -> LearningFit:
        """The best fit that allows a gain, so that even a gain of nothing has its interval."""
        return self.fits.get("steady", self.fits["none"]) if self.winner == "none" else self.fits[self.winner]


def compare_rules(log: PracticeLog) -> RuleComparison:
    design = LearningDesign.of(log)
    problem, point, items_converged = _fit_items(log, design)
    steady = find_mode(problem, point)
    coefficients, dynamics = steady.point
    if not log.teaches.any():
        return RuleComparison(log, design, {"none": steady}, items_converged)
    kept = ~design.part(*GAINS)
    fits: dict[Rule, LearningFit] = {
        "none": find_mode(
            replace(problem, prior_sd=problem.prior_sd * kept),
            LearningParameters(coefficients * kept, dynamics),
        ),
        "steady": steady,
    }
    for rule, (free, start) in _RULES.items():
        point = LearningParameters(coefficients, dynamics._replace(**start))
        fits[rule] = find_mode(replace(problem, free={**problem.free, **free}), point)
    ranked = sorted(fits, key=lambda rule: -fits[rule].log_evidence)
    return RuleComparison(log, design, {rule: fits[rule] for rule in ranked}, items_converged)


def _fit_items(log: PracticeLog, design: LearningDesign) -> tuple[LearningProblem, LearningParameters, bool]:
    """Fits the unknown difficulties and the `steady` rule in turn. Also returns whether that settled.

    More noise with wider difficulties predicts much the same, so a large, sparse log takes many turns.
    """
    free = _noise(log)
    items = Difficulties(log, design)
    problem = LearningProblem(PracticeRows.of(log), design.values, design.prior_sd, items.known, free)
    dynamics = LearningDynamics(**{name: each.sd / 10 for name, each in free.items()})._replace(start=1.0)
    point = LearningParameters(np.zeros(len(design.prior_sd)), dynamics)
    if not log.is_learned.any():
        return problem, point, True

    reported = np.append(~design.of_difficulty, [True] * len(free))
    for _ in range(_MOST_ROUNDS):
        before = problem.standardised(point)
        for _ in range(_SWEEPS):
            coefficients = point.coefficients.copy()
            own = design.of_difficulty
            coefficients[own] = items.learn(problem.run_filter(point), coefficients[own])
            problem = replace(problem, known=items.known)
            point = LearningParameters(coefficients, point.dynamics)
        fit = scoring_step(problem, point)
        point = fit.point
        moves = np.abs(problem.standardised(point) - before) / np.sqrt(np.diag(fit.covariance))
        if moves[reported].max() < _ITEM_TOLERANCE:
            return problem, point, True
    return problem, point, False


def _noise(log: PracticeLog) -> dict[str, TruncatedNormal]:
    """The variances that this log can have. Each may well add a squared logit to a typical response."""
    free = {"start": TruncatedNormal(sd=4.0), "jitter": TruncatedNormal(sd=len(log.start) / len(log))}
    if log.opens.sum() >= len(log.start):
        free["session_variance"] = TruncatedNormal(sd=1.0)
    if log.gap.any():
        free |= {
            "rate": TruncatedNormal(sd=1 / np.mean(log.elapsed**2)),
            "process_variance": TruncatedNormal(sd=1 / log.elapsed.mean()),
        }
    if log.skills > 1:
        free |= {
            "skill": TruncatedNormal(sd=2.0),
            "skill_jitter": TruncatedNormal(sd=len(log.by_skill.first) / len(log.tag_row)),
        }
    if log.has_repeats:
        free["item"] = TruncatedNormal(sd=1.0)
    return free
