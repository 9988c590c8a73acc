"""Judges, tutors and the leaderboard as users read them."""

import math
from typing import Any

from ogive.engine.monitor.joint_alerts import who_is
from ogive.models.compiled import Array
from ogive.models.coupled.lessons import pace_of
from ogive.models.coupled.verdicts import JUDGE, SUBJECT, TUTOR, Party
from ogive.models.dynamics.prior import AXES
from ogive.models.dynamics.trajectory import Posterior, SmoothedPoint
from ogive.models.likelihood import Z95
from ogive.schema.outputs import IntervalEstimate, JudgeSummary, Ranked, TrajectoryPoint, TutorSummary
from ogive.state.format import key_of
from ogive.state.scale.joint_model import JointModelState, JudgeName

_DOUBLING = math.log(2)  # the filter counts length by its natural logarithm
_UNMEASURED_VARIANCE = 0.235  # of a bias that is still about as its prior has it


def _estimate(mean: float, variance: float) -> IntervalEstimate:
    margin = Z95 * math.sqrt(variance)
    return IntervalEstimate(*(round(float(value), 4) for value in (mean, mean - margin, mean + margin)))


def _now(party: Party, sign: int = 1) -> IntervalEstimate:
    last = party.trajectory[-1]
    return _estimate(sign * last["mean"], last["sd"] ** 2)


def _points(trajectory: Array, sign: int = 1) -> list[TrajectoryPoint]:
    return [
        TrajectoryPoint(at, round(sign * mean, 4), round(sd, 4)) for at, mean, sd, *_ in trajectory.tolist()
    ]


def _terms(joint_model: JointModelState, party: Party) -> Any:
    table = joint_model.tables[party.role]
    return table.terms[table.rows[table.names_by_key[party.key]]]


def judges_in(joint_model: JointModelState) -> list[JudgeSummary]:
    """One for each version of a judge, with its work on pairs apart."""
    summaries = [
        _judge_summary(joint_model, party, name)
        for party in joint_model.parties
        if party.role == JUDGE and (name := who_is(joint_model, party).judge)
    ]
    return sorted(summaries, key=lambda summary: summary.name)


def _judge_summary(joint_model: JointModelState, party: Party, name: JudgeName) -> JudgeSummary:
    terms = _terms(joint_model, party)
    sign = -1 if name.on_pairs else 1
    return JudgeSummary(
        name=name.judge,
        version=name.version or None,
        responses=int(party.trajectory["responses"].sum()),
        severity=None if name.on_pairs else _now(party),
        position_bias=_now(party, sign) if name.on_pairs else None,
        scale_use=_estimate(*terms["slope"].item()),
        reliability=None if math.isnan(party.agreement) else round(min(max(party.agreement, 0), 1), 3),
        length_bias=_bias(terms["length_bias"], unit=_DOUBLING),
        self_preference=_bias(terms["self_preference"]),
        axis=AXES[joint_model.axis],
        trajectory=_points(party.trajectory, sign),
    )


def _bias(belief: Any, unit: float = 1.0) -> IntervalEstimate | None:
    mean, variance = belief.item()
    return _estimate(unit * mean, unit**2 * variance) if variance < _UNMEASURED_VARIANCE else None


def tutors_in(joint_model: JointModelState) -> list[TutorSummary]:
    summaries = [
        TutorSummary(
            name=who_is(joint_model, party).name,
            responses=int(party.trajectory["responses"].sum()),
            help=_now(party),
            pace=_estimate(*pace_of(_terms(joint_model, party), party)),
            axis=AXES[joint_model.axis],
            trajectory=_points(party.trajectory),
        )
        for party in joint_model.parties
        if party.role == TUTOR
    ]
    return sorted(summaries, key=lambda summary: summary.name)


def leaderboard_of(joint_model: JointModelState) -> list[Ranked]:
    """Ranks hold within a `group`. Different groups never met, and cannot be compared."""
    rows = [
        Ranked(
            who_is(joint_model, party).name,
            party.group,
            *party.ranks,
            _now(party),
            int(party.trajectory["responses"].sum()),
        )
        for party in joint_model.parties
        if party.role == SUBJECT
    ]
    return sorted(rows, key=lambda row: (row.group, row.rank))


def joint_posterior(joint_model: JointModelState, subject: str) -> Posterior | None:
    """A contender's trajectory. Any other subject has only its own."""
    wanted = SUBJECT, key_of(subject)
    for party in joint_model.parties:
        if (party.role, party.key) == wanted:
            return Posterior(party.trajectory[["position", "mean", "sd"]].astype(SmoothedPoint.dtype), 0.0)
    return None
