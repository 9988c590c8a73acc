"""Solves a scale's cells for every party's trajectory, rank and changes."""

import math

import numpy as np

from ogive.models.compiled import Array

from .attribution import PartyShift, attribute
from .design import Cast, JointDesign, design_of
from .frame import JointSystem
from .ranks import comparable_groups, rank_intervals
from .residual_walks import smooth_residuals
from .verdicts import SUBJECT, UNNAMED, JointPoint, Party, PartyEpisode

_SAME_EPISODE = 0.2  # two moves one way are one, unless this share of all responses lies between them
_OVERSHOOTING = 1.5  # logits; the first readings after a larger move overstate it


def _goes_on(last: PartyEpisode, new: PartyEpisode, gap: float) -> bool:
    settles = abs(last.size) > _OVERSHOOTING and abs(new.size) < 0.6 * abs(last.size)
    return (
        gap < _SAME_EPISODE
        and last.is_ambiguous == new.is_ambiguous
        and (last.size * new.size > 0 or settles)
    )


def _episodes(shifts: list[PartyShift], design: JointDesign) -> list[PartyEpisode]:
    episodes: list[PartyEpisode] = []
    shares, ended = np.cumsum(design.counts) / design.counts.sum(), 0
    for shift in sorted(shifts, key=lambda shift: shift.onset):
        new = PartyEpisode(
            shift.size,
            shift.sd,
            float(design.starts[shift.onset]),
            int(design.counts[: shift.onset].sum()),
            shift.log_odds,
            shift.is_sure,
            shift.is_shared,
            shift.is_ambiguous,
        )
        last = episodes[-1] if episodes else None
        if last and _goes_on(last, new, shares[shift.onset] - shares[ended]):
            stronger = max(last, new, key=lambda episode: (episode.is_sure, episode.log_odds))
            episodes[-1] = stronger._replace(
                size=last.size + new.size,
                sd=math.hypot(last.sd, new.sd),
                since=last.since,
                since_count=last.since_count,
            )
        else:
            episodes.append(new)
        ended = max(ended, shift.end)
    return episodes


def solve(cells: Array, cast: Cast, false_alarm_rate: float) -> list[Party]:
    design = design_of(cells, cast)
    fit, shifts = attribute(JointSystem(design, cast), false_alarm_rate)
    is_free = ~fit.frame.is_fixed[:, None]
    dispersions = fit.dispersions[:, None]
    walk, walk_variance = smooth_residuals(design.weights / dispersions, fit.residuals / dispersions)
    points = np.empty(design.shape, JointPoint.dtype)
    points["position"], points["responses"] = design.times, design.responses
    points["mean"], points["sd"] = (
        fit.curves + walk * is_free,
        np.sqrt(fit.variances() + walk_variance * is_free),
    )
    points["score"] = design.points / np.maximum(design.responses, 1)

    subjects, is_active = np.flatnonzero(design.roles == SUBJECT), design.responses > 0
    last = design.shape[1] - 1 - np.argmax(is_active[subjects, ::-1], axis=1)
    groups, ranks = np.zeros(design.shape[0], int), np.zeros((design.shape[0], 3), int)
    circles = comparable_groups(design.shape[0] + 1, *design.meetings)
    _, groups[subjects] = np.unique(circles[subjects], return_inverse=True)
    covariance = fit.covariance_at(subjects, last) + np.diag(walk_variance[subjects, last])
    ranks[subjects] = np.transpose(
        rank_intervals(points["mean"][subjects, last], covariance, groups[subjects])
    )

    by_party: dict[int, list[PartyShift]] = {}
    for shift in shifts:
        by_party.setdefault(shift.party, []).append(shift)
    return [
        Party(
            int(design.roles[party]),
            int(design.keys[party]),
            points[party][is_active[party]].tobytes(),
            _episodes(by_party[party], design) if party in by_party else [],
            float(design.agreement[party]),
            int(groups[party]),
            tuple(ranks[party].tolist()),
        )
        for party in np.flatnonzero((design.roles < UNNAMED) & is_active.any(axis=1)).tolist()
    ]
