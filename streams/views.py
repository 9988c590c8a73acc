"""A subject's record as users read it."""

import math
from collections.abc import Sequence

import numpy as np

from ..models.dynamics.prior import AXES
from ..models.dynamics.trajectory import History, Posterior, forecast
from ..models.filter import skill_ability
from ..models.likelihood import Gaussian
from ..state.scale import Scale
from ..state.subjects import SITES, SKILLS, Subjects
from .events import Decision, SkillEstimate, SubjectSummary, Trajectory, TrajectoryPoint


def history_of(subjects: Subjects, slot: int) -> History:
    return History(subjects.rows(slot, SITES).copy(), int(subjects.records.heads["axis"][slot]))


def summary_of(decision: Decision, subjects: Subjects, slot: int, scale: Scale) -> SubjectSummary:
    """Raises `KeyError` if the subject has a skill that this copy of the scale has not heard of."""
    head, terms = subjects.records.heads[slot], scale.own.terms[0]
    level = Gaussian(decision.theta - float(terms["skill_gain"]["mean"] * head["practice"]), decision.se**2)
    local = scale.local_loading
    skills = {}
    for own in subjects.rows(slot, SKILLS).copy():
        name = scale.skills.names_by_key[int(own["key"])]
        skill = scale.skills.terms[scale.skills.rows[name]]
        mean, variance = skill_ability(level, terms, skill, own, local)
        skills[name] = SkillEstimate(round(float(mean), 5), round(math.sqrt(variance), 5))
    counts = decision.sequence, int(head["errors"])
    return SubjectSummary(
        decision.scale, decision.subject, *counts, decision.theta, decision.se, decision.estimates, skills
    )


def trajectory_of(
    name: str,
    subject: str,
    sequence: int,
    axis: int,
    posterior: Posterior,
    scale: Scale,
    ahead: Sequence[float],
) -> Trajectory:
    """Raises `ValueError` for a forecast that does not lie ahead."""
    points = [TrajectoryPoint(at, round(mean, 4), round(sd, 4)) for at, mean, sd in posterior.points.tolist()]
    if ahead and not points:
        raise ValueError("`forecast` needs at least one scored response")
    if late := [at for at in ahead if not points[-1].time <= at < math.inf]:
        raise ValueError(
            f"`forecast` {late[0]:.15g} is not after the last {AXES[axis]}, {points[-1].time:.15g}"
        )
    dynamics = scale.fitted["dynamics"].view(np.recarray)[0]
    future = [
        TrajectoryPoint(at, *(round(x, 4) for x in forecast(posterior, axis, at, dynamics))) for at in ahead
    ]
    return Trajectory(name, subject, sequence, AXES[axis], points, future)
