"""Recommends when to measure, from stated dynamics or from those of a log."""

from dataclasses import dataclass

import numpy as np

from ogive.analysis.whole_tables import Source
from ogive.models.bank import Bank
from ogive.models.learning.schedule import Advice, Goal, Prior, recommend

from .gains import fitted


@dataclass(frozen=True)
class Conditions:
    """All but `information` are standard deviations, in logits. They are named as `learning` names them."""

    wander: float
    drift_spread: float = 0.0
    form: float = 0.0
    sd: float = 1.0  # of the ability now
    information: float = 0.2  # of one item
    unit: str = "day"

    def __post_init__(self) -> None:
        for name in "wander", "drift_spread", "form", "sd":
            if not 0 <= getattr(self, name) <= 1e6:
                raise ValueError(f"`{name}` is {getattr(self, name):g}, and must be from 0 to 1e6")

    @classmethod
    def learned(
        cls,
        source: Source,
        bank: Bank | None = None,
        *,
        scale: str | None = None,
        session_gap_minutes: float = 60,
    ) -> "Conditions":
        """Those of a new subject who is like the log's, on items like the log's."""
        named, comparison = fitted(source, bank, scale, session_gap_minutes)
        if not named.log.gap.any():
            raise ValueError(
                "nobody in the log has a break between sessions, so state the change with --wander"
            )
        fit = comparison.fits.get("steady", comparison.fit)
        found, own = fit.problem.follow(fit.point), fit.point.dynamics
        information = float(np.mean(found.weight * found.scale**2))
        wander, rate, form, sd = np.sqrt([own.wander, own.rate, own.form, own.start]).tolist()
        return cls(wander, rate, form, sd, information, named.unit)


def schedule(
    conditions: Conditions,
    budget: int,
    horizon: float,
    *,
    goal: Goal = "trajectory",
    sittings: int | None = None,
) -> Advice:
    """When to give `budget` items within `horizon`, and the error to expect.

    >>> schedule(Conditions(wander=0.1), 90, 60, goal="final").best.times
    [60.0]
    """
    prior = Prior.walk(horizon, conditions.sd**2, conditions.wander**2, conditions.drift_spread**2)
    form = conditions.form**2
    return recommend(prior, budget, conditions.information, goal=goal, form_variance=form, sittings=sittings)
