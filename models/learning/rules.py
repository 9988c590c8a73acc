"""Fits each account of what feedback does, on the same items and with the same noise."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import softmax

from .design import GAINS, Design
from .difficulty import Difficulties
from .filter import Dynamics, Rows
from .log import Log
from .scoring import Belief, Fit, Point, Problem, improve, settle

Rule = Literal["none", "steady", "gradient", "bayesian", "momentum"]

_STEP = Belief(0.3, most=3.0)
# The prior keeps momentum away from 0, where the rule is the gradient rule under another name.
_RULES: dict[Rule, tuple[dict[str, Belief], dict[str, float]]] = {
    "gradient": ({"step": _STEP}, {"step": 0.02}),
    "bayesian": ({"step": Belief(1.0, most=10.0)}, {"step": 0.1, "slowing": 1.0}),
    "momentum": ({"step": _STEP, "momentum": Belief(0.2, 0.6, 0.95)}, {"step": 0.01, "momentum": 0.6}),
}
_SWEEPS, _MOST_ROUNDS = 3, 100
_ITEMS_SETTLED = 0.25  # standard errors that a round may still move an effect or a variance by


@dataclass(frozen=True, eq=False)
class Comparison:
    """`none` has no gain, `steady` a mean gain, and the others add a step that depends on the answer."""

    log: Log
    design: Design
    fits: dict[Rule, Fit]  # the best first
    items_are_settled: bool

    @property
    def winner(self) -> Rule:
        return next(iter(self.fits))

    @property
    def probabilities(self) -> dict[Rule, float]:
        return dict(zip(self.fits, softmax([fit.log_evidence for fit in self.fits.values()]), strict=True))

    @property
    def fit(self) -> Fit:
        """The best fit that allows a gain, so that even a gain of nothing has its interval."""
        return self.fits.get("steady", self.fits["none"]) if self.winner == "none" else self.fits[self.winner]


def compare_rules(log: Log) -> Comparison:
    design = Design.of(log)
    problem, point, items_are_settled = _fit_items(log, design)
    steady = settle(problem, point)
    coefficients, dynamics = steady.point
    if not log.teaches.any():
        return Comparison(log, design, {"none": steady}, items_are_settled)
    kept = ~design.part(*GAINS)
    fits: dict[Rule, Fit] = {
        "none": settle(
            replace(problem, prior_sd=problem.prior_sd * kept), Point(coefficients * kept, dynamics)
        ),
        "steady": steady,
    }
    for rule, (free, start) in _RULES.items():
        point = Point(coefficients, dynamics._replace(**start))
        fits[rule] = settle(replace(problem, free={**problem.free, **free}), point)
    ranked = sorted(fits, key=lambda rule: -fits[rule].log_evidence)
    return Comparison(log, design, {rule: fits[rule] for rule in ranked}, items_are_settled)


def _fit_items(log: Log, design: Design) -> tuple[Problem, Point, bool]:
    """Fits the unknown difficulties and the `steady` rule in turn. Also returns whether that settled.

    More noise with wider difficulties predicts much the same, so a large, sparse log takes many turns.
    """
    free, items = _noise(log), Difficulties(log, design)
    problem = Problem(Rows.of(log), design.values, design.prior_sd, items.known, free)
    dynamics = Dynamics(**{name: each.sd / 10 for name, each in free.items()})._replace(start=1.0)
    point = Point(np.zeros(len(design.prior_sd)), dynamics)
    if not log.is_learned.any():
        return problem, point, True

    reported = np.append(~design.of_difficulty, [True] * len(free))
    for _ in range(_MOST_ROUNDS):
        before = problem.standardised(point)
        for _ in range(_SWEEPS):
            coefficients, own = point.coefficients.copy(), design.of_difficulty
            coefficients[own] = items.learn(problem.follow(point), coefficients[own])
            problem, point = replace(problem, known=items.known), Point(coefficients, point.dynamics)
        fit = improve(problem, point)
        point = fit.point
        moves = np.abs(problem.standardised(point) - before) / np.sqrt(np.diag(fit.covariance))
        if moves[reported].max() < _ITEMS_SETTLED:
            return problem, point, True
    return problem, point, False


def _noise(log: Log) -> dict[str, Belief]:
    """The variances that this log can have. Each may well add a squared logit to a typical response."""
    free = {"start": Belief(4.0), "jitter": Belief(len(log.start) / len(log))}
    if log.opens.sum() >= len(log.start):
        free["form"] = Belief(1.0)
    if log.gap.any():
        free |= {"rate": Belief(1 / np.mean(log.elapsed**2)), "wander": Belief(1 / log.elapsed.mean())}
    if log.skills > 1:
        free |= {"skill": Belief(2.0), "skill_jitter": Belief(len(log.by_skill.first) / len(log.tag_row))}
    if log.has_repeats:
        free["item"] = Belief(1.0)
    return free
