"""Bayesian knowledge tracing (Corbett and Anderson, 1995), fitted by Baum-Welch for each skill.

A subject knows a skill or does not. It starts out knowing with chance `prior`, and after each response learns
or forgets it with chances `learn` and `forget`. P(right) is 1 - slip if it knows, and `guess` if not.
A response with several skills counts for each, and is predicted by their mean.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import logit

from ogive.models.compiled import F64, Array, Record, kernel, subkernel
from ogive.models.item_curve import success_given

from .log import Trace, TracingLog, clip_probabilities, mean_by_row
from .rasch import likelihood


class Rates(Record):
    prior: F64
    learn: F64
    forget: F64
    guess: F64
    slip: F64


RATES = ("prior", "learn", "forget", "guess", "slip")
# The likelihood has several modes, so each skill is fitted from two starts: learned quickly, and hardly.
_STARTS = (
    Rates.of(prior=0.4, learn=0.1, forget=0.05, guess=0.25, slip=0.1),
    Rates.of(prior=0.6, learn=0.01, forget=0.005, guess=0.45, slip=0.2),
)
_PRIOR_RESPONSES = 0.5  # imagined at the first start's rates, so that no rate of a rare skill is 0 or 1
_TOLERANCE = 1e-3  # on the change in a skill's log likelihood
_MOST_ITERATIONS = 300


class Practice(NamedTuple):
    """Scores sorted by skill, then subject, then order. `is_first` marks where a subject's run starts."""

    score: Array
    is_first: Array


@dataclass(frozen=True)
class BKT:
    rates: Array  # a `Rates` for each skill; those never practised have the mean of the others
    responses: Array  # by skill
    forgets: ClassVar[bool] = False

    @classmethod
    def fit(cls, log: TracingLog, seed: int = 0) -> Self:
        _, skills, practice = _sorted_practice(log)
        responses = np.bincount(skills)
        starts = np.array(list(_STARTS), Rates.dtype)
        rates = Rates.zeros(len(responses) + 1)
        starts["forget"] *= cls.forgets
        for skill, own in _by_skill(skills, practice):
            tried = starts.copy()
            room = np.empty(len(own.score))
            fits = [_baum_welch(own, each, starts[0], Rates.zeros(2), room) for each in tried]
            rates[skill] = tried[np.argmax(fits)]
        for name in RATES:
            rates[name][np.append(responses, 0) == 0] = np.average(rates[name][:-1], weights=responses)
        return cls(rates, responses)

    def predict(self, log: TracingLog) -> Trace:
        rows, skills, practice = _sorted_practice(log)
        rates = self.rates[np.minimum(skills, len(self.rates) - 1)]
        known = np.empty(len(rows))
        _predict(practice, rates, known)
        expected, at_first = (
            clip_probabilities(mean_by_row(rows, success_given(chance, rates["guess"], rates["slip"])))
            for chance in (known, rates["prior"])
        )
        return Trace(expected, logit(expected) - logit(at_first))

    @property
    def parameters(self) -> dict[str, float]:
        """The means over skills, weighted by responses."""
        return {name: float(self.rates[name][-1]) for name in RATES if self.forgets or name != "forget"}

    @property
    def free_parameters(self) -> int:
        return len(self.parameters) * int(np.count_nonzero(self.responses))


class ForgettingBKT(BKT):
    forgets = True


def _sorted_practice(log: TracingLog) -> tuple[Array, Array, Practice]:
    rows, skills = log.skill_pairs()
    runs = skills * log.subject_count + log.subject[rows]
    order = np.argsort(runs, kind="stable")
    return rows[order], skills[order], Practice(log.score[rows[order]], np.diff(runs[order], prepend=-1) != 0)


def _by_skill(skills: Array, practice: Practice) -> list[tuple[int, Practice]]:
    names, starts = np.unique(skills, return_index=True)
    parts = (np.split(column, starts[1:]) for column in practice)
    return list(zip(names.tolist(), map(Practice, *parts), strict=True))


@subkernel
def _seen(rates: Rates, known: float, score: float) -> tuple[float, float]:
    """P(known) once the score is seen, and the score's likelihood."""
    if_known = known * likelihood(1.0 - rates.slip, score)
    evidence = if_known + (1.0 - known) * likelihood(rates.guess, score)
    return if_known / evidence, evidence


@subkernel
def _practised(rates: Rates, known: float) -> float:
    return known * (1.0 - rates.forget) + (1.0 - known) * rates.learn


@kernel
def _predict(practice: Practice, rates: Array, known: Array) -> None:
    """P(known) before each response. `rates` are those of each response's skill."""
    after = 0.0
    for t in range(len(known)):
        known[t] = rates[t].prior if practice.is_first[t] else _practised(rates[t], after)
        after, _ = _seen(rates[t], known[t], practice.score[t])


@kernel
def _baum_welch(practice: Practice, rates: Rates, imagined: Rates, counts: Array, filtered: Array) -> float:
    """Moves one skill's `rates` to a maximum of the likelihood, and returns its logarithm."""
    events = counts[0]
    chances = counts[1]
    log_likelihood = _forward(practice, rates, filtered)
    for _ in range(_MOST_ITERATIONS):
        _backward(practice, rates, filtered, events, chances)
        rates.prior = _rate(events.prior, chances.prior, imagined.prior)
        rates.learn = _rate(events.learn, chances.learn, imagined.learn)
        rates.forget = _rate(events.forget, chances.forget, imagined.forget)
        rates.guess = _rate(events.guess, chances.guess, imagined.guess)
        rates.slip = _rate(events.slip, chances.slip, imagined.slip)
        before = log_likelihood
        log_likelihood = _forward(practice, rates, filtered)
        if abs(log_likelihood - before) < _TOLERANCE:
            break
    return log_likelihood


@subkernel
def _rate(events: float, chances: float, imagined: float) -> float:
    return (events + _PRIOR_RESPONSES * imagined) / (chances + _PRIOR_RESPONSES)


@subkernel
def _forward(practice: Practice, rates: Rates, filtered: Array) -> float:
    """Fills in P(known | the scores up to and with each response), and returns the log likelihood."""
    log_likelihood = 0.0
    product = 1.0
    after = 0.0
    for t in range(len(filtered)):
        known = rates.prior if practice.is_first[t] else _practised(rates, after)
        after, evidence = _seen(rates, known, practice.score[t])
        filtered[t] = after
        product *= evidence
        if product < 1e-200:  # a logarithm for each response would double the time
            log_likelihood = log_likelihood + math.log(product)
            product = 1.0
    return log_likelihood + math.log(product)


@subkernel
def _backward(practice: Practice, rates: Rates, filtered: Array, events: Rates, chances: Rates) -> None:
    """For each rate, how often its event is expected to have happened, and how often it could have."""
    events.prior = events.learn = events.forget = events.guess = events.slip = 0.0
    chances.prior = chances.learn = chances.forget = chances.guess = chances.slip = 0.0
    known = 0.0
    is_last = True
    for t in range(len(filtered) - 1, -1, -1):
        if is_last:
            known = filtered[t]
        else:
            ahead = _practised(rates, filtered[t])
            learned = known * ((1.0 - filtered[t]) * rates.learn / ahead)
            forgot = (1.0 - known) * (filtered[t] * rates.forget / (1.0 - ahead + 1e-300))
            known += forgot - learned
            events.learn += learned
            events.forget += forgot
            chances.learn += 1.0 - known
            chances.forget += known
        events.guess += (1.0 - known) * practice.score[t]
        events.slip += known * (1.0 - practice.score[t])
        chances.guess += 1.0 - known
        chances.slip += known
        is_last = practice.is_first[t]
        if is_last:
            events.prior += known
            chances.prior += 1.0
