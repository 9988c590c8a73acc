"""Decides who changed: adds the likeliest change while one is likelier than none, then questions each.

The suspects are each party alone, and all subjects at once. They share one prior mass, and so one budget
of false alarms. A change is sure when it is far likelier than no change and than any other suspect.
"""

import math
from typing import NamedTuple

import numpy as np

from ogive.models.compiled import Array

from .cells import COHORT_MASK
from .frame import JointSystem
from .joint import JointChange, JointFit
from .verdicts import JUDGE, SUBJECT, TUTOR, UNNAMED

MAX_CHANGES = 32
_EVERYONE_SHARE = 0.15
_LOG_COHORT_SHARE = math.log(0.2)  # beside its tutor's: a new class arrives, or they all get it at once
_SCREENED = 4  # subjects, and as many others, that get the exact test
_LOG_CLEAR = math.log(20)
_INSEPARABLE = 0.02  # the share of a rival's information that is left once the change is allowed for
_SMALLEST_SIZE = 0.2


class PartyShift(NamedTuple):
    """What one change means for one party."""

    party: int
    size: float
    sd: float
    onset: int  # a bin
    end: int
    log_odds: float
    is_sure: bool
    is_shared: bool = False  # by every subject
    is_ambiguous: bool = False  # it could as well be every subject as this judge


class Attribution(NamedTuple):
    fit: JointFit
    shifts: list[PartyShift]


def _suspects(fit: JointFit) -> list[tuple[Array, float]]:
    """The sets of parties worth an exact test, each with its log prior share."""
    design, free = fit.frame.design, ~fit.frame.is_fixed
    later = np.cumsum(design.weights[:, ::-1], axis=1)[:, ::-1]
    information = later * (1 - later / np.maximum(later[:, :1], 1e-9))
    strain = (np.cumsum(fit.residuals[:, ::-1], axis=1)[:, ::-1] ** 2 / (information + 2)).max(axis=1)
    is_subject, share = design.roles == SUBJECT, math.log((1 - _EVERYONE_SHARE) / max(free.sum(), 1))
    suspects = []
    for kind in (free & is_subject, free & ~is_subject):
        parties = np.flatnonzero(kind)
        suspects += [(parties[[n]], share) for n in np.argsort(-strain[parties], kind="stable")[:_SCREENED]]
    tutors = design.keys[[party for (party,), _ in suspects if design.roles[party] == TUTOR]]
    cohorts = np.flatnonzero((design.roles == UNNAMED) & np.isin(design.keys, tutors & COHORT_MASK))
    suspects += [(cohort, share + _LOG_COHORT_SHARE) for cohort in cohorts[:, None]]
    if (free & is_subject).sum() > 1:
        everyone = np.flatnonzero((free & is_subject) | (design.roles == UNNAMED))
        suspects.append((everyone, math.log(_EVERYONE_SHARE)))
    return suspects


def _ranked(fit: JointFit) -> list[JointChange]:
    return sorted(
        (fit.try_change(*suspect) for suspect in _suspects(fit)), key=lambda change: -change.log_odds
    )


def _is_inseparable(without: JointFit, with_it: JointFit, change: JointChange, rival: JointChange) -> bool:
    roles = without.frame.design.roles
    if {roles[change.members[0]], roles[rival.members[0]]} != {SUBJECT, JUDGE}:
        return False
    shape = change.shape[:, None]
    before, after = (fit.evidence(rival.members, shape)[1][0] for fit in (without, with_it))
    return bool(after < _INSEPARABLE * before + 2.5)  # the prior on the change's size alone leaves up to 2


def attribute(frame: JointSystem, false_alarm_rate: float) -> Attribution:
    changes: list[JointChange] = []
    fit = JointFit(frame, changes)
    while frame.shapes[1].size and len(changes) < MAX_CHANGES:
        if not (ranked := _ranked(fit)) or ranked[0].log_odds < 0:
            break
        fit = JointFit(frame, changes := [*changes, ranked[0]])

    verdicts: list[tuple[JointChange, bool, bool]] = []
    for place in range(len(changes)):
        others = [*(each for each, _, _ in verdicts), *changes[place + 1 :]]
        without = JointFit(frame, others)
        best, *rivals = _ranked(without)
        if best.log_odds < 0:
            continue
        # The odds cover both directions, and a mistake costs an alert for each member.
        is_certain = best.log_odds >= math.log(len(best.members) / (2 * false_alarm_rate))
        close = [rival for rival in rivals if rival.log_odds > best.log_odds - _LOG_CLEAR]
        with_it = JointFit(frame, [*others, best]) if close else without
        twins = [
            rival._replace(shape=best.shape)
            for rival in close
            if _is_inseparable(without, with_it, best, rival)
        ]
        verdicts += [
            (each, is_certain and len(close) == len(twins), bool(twins)) for each in (best, *twins[:1])
        ]
    fit = JointFit(frame, [change for change, _, _ in verdicts])
    shifts = [shift for number, verdict in enumerate(verdicts) for shift in _shifts(fit, number, *verdict)]
    return Attribution(fit, shifts + _new_versions(fit, false_alarm_rate))


def _shifts(
    fit: JointFit, number: int, change: JointChange, is_sure: bool, is_ambiguous: bool
) -> list[PartyShift]:
    roles, size, sd = fit.frame.design.roles, float(fit.sizes[number]), math.sqrt(fit.size_variances[number])
    onset, end = (int(np.argmax(change.shape >= level)) for level in (0.2, 0.9))
    if is_ambiguous:  # one verdict, filed under the judge, for the whole of the move
        if roles[party := int(change.members[0])] != JUDGE:
            return []
        sd = math.sqrt(change.variance)  # of the move, and not of the judge's part in it
        return [PartyShift(party, change.size, sd, onset, end, change.log_odds, is_sure, is_ambiguous=True)]
    shifts, is_shared = [], len(change.members) > 1
    for party in change.members[roles[change.members] != UNNAMED].tolist():
        own, is_own = size, True
        if is_shared:  # each subject must show the move itself, net of any change of its own at that time
            (score,), (information,) = fit.evidence(np.array([party]), change.shape[:, None])
            before, after = max(onset - 2, 0), min(end + 1, len(change.shape) - 1)
            alone = float(fit.curves[party, after] - fit.curves[party, before])
            own = size if abs(alone - size) < abs(size) / 2 else alone
            is_own = own * size > 0 and (own + score / (information + 2)) / size > 0.4
        if is_own and abs(own) >= _SMALLEST_SIZE:
            shifts.append(PartyShift(party, own, sd, onset, end, change.log_odds, is_sure, is_shared))
    return shifts


def _new_versions(fit: JointFit, false_alarm_rate: float) -> list[PartyShift]:
    """A judge's new version is a party of its own: the change's place is known, and only its size is not."""
    design, shifts = fit.frame.design, []
    judges = {int(key): party for party, key in enumerate(design.keys) if design.roles[party] == JUDGE}
    for key, earlier in fit.frame.cast.predecessors.items():
        if key in judges and earlier in judges:
            parties = np.array([judges[earlier], judges[key]])
            onset = int(np.argmax(design.responses[parties[1]] > 0))
            (old, both), (_, new) = fit.covariance_at(parties, np.array([onset, onset]))
            size, sd = float(np.diff(fit.curves[parties, onset])[0]), math.sqrt(old + new - 2 * both)
            log_odds = 0.5 * (math.log(sd**2 / (sd**2 + 0.5)) + (size / sd) ** 2 * 0.5 / (sd**2 + 0.5))
            if log_odds > 0 and abs(size) >= _SMALLEST_SIZE:
                is_sure = log_odds >= -math.log(false_alarm_rate)
                shifts.append(PartyShift(int(parties[1]), size, sd, onset, onset, log_odds, is_sure))
    return shifts
