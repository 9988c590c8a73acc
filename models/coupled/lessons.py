"""What a better estimate of a tutor's help means for its pace and for its students' levels.

The filters fit each student a level and a common pace to answers net of the help then believed. That is a
line through the lessons, so a revision of the help moves it by the line that best fits the revision.
"""

from typing import Any, NamedTuple

import numpy as np

from ogive.models.compiled import Array

from .terms import TUTOR_PRIOR
from .verdicts import Party

_PACE_VARIANCE = float(TUTOR_PRIOR.pace.variance)
_AIDED_SHARE = 0.9
_UNSEEN_DRIFT = 0.1  # the standard deviation of a change in help that is too small to find


def _course(tutor: Any) -> float:
    """The typical student's lessons so far, in hundreds. Its leverage grows from zero to half of them."""
    return max(4 * float(tutor["usual_leverage"]["mean"]), 0.05)


def _measured(tutor: Any) -> float:
    """The share of the pace that comes from answers, and not from the prior."""
    return 1 - float(tutor["pace"]["variance"]) / _PACE_VARIANCE


class Progress(NamedTuple):
    responses: float
    course: float

    @classmethod
    def of(cls, tutor: Any) -> "Progress":
        return cls(float(tutor["responses"]), _course(tutor))


def persistence(before: Progress, now: Progress) -> float:
    """1 where the same students stay, so that courses grow with the history, and 0 where they come and go."""
    if not 0 < before.responses < now.responses:
        return 0.0
    return float(np.clip(np.log(now.course / before.course) / np.log(now.responses / before.responses), 0, 1))


def revise_lessons(tutor: Any, before: Array, after: Array, staying: float) -> None:
    """`tutor` is a row of `TutorTerms`; `before` and `after` are two estimates of its help's trajectory.

    The revision's trend is one within a student's lessons only as far as students are `staying`.
    """
    revision = after["mean"] - np.interp(after["position"], before["position"], before["mean"])
    responses = after["responses"].astype(np.float64)
    # Answers that a tutor gives away are nearly all right, and have little say in the line.
    scores = (after["score"] * responses + 0.5) / (responses + 1)
    shares = responses * scores * (1 - scores) / (responses @ (scores * (1 - scores)))
    progress = (np.cumsum(responses) - responses / 2) / responses.sum()
    progress -= shares @ progress
    tutor["correction"]["mean"] -= _AIDED_SHARE * (shares @ revision)
    trend = (shares * progress) @ revision / max(shares @ progress**2, 1e-3)
    tutor["pace"]["mean"] -= _AIDED_SHARE * _measured(tutor) * staying * trend / _course(tutor)


def pace_of(tutor: Any, party: Party) -> tuple[float, float]:
    """The mean and variance. A step of d in the help, halfway, would pass for a pace of 1.5 d a course."""
    drift_variance = _UNSEEN_DRIFT**2 + sum(episode.sd**2 for episode in party.episodes)
    mean, variance = tutor["pace"].item()
    return mean, min(
        variance + drift_variance * (1.5 * _measured(tutor) / _course(tutor)) ** 2, _PACE_VARIANCE
    )
