"""Recommends when to measure, from stated dynamics or from those of a log."""

import math
from dataclasses import dataclass

import numpy as np

from ogive.analysis.whole_tables import Source
from ogive.models.bank import Bank
from ogive.models.learning.schedule import Goal, ScheduleAdvice, TrajectoryPrior, recommend

from .gains import fit_rules


@dataclass(frozen=True)
class Conditions:
    """How an ability changes and how well it is measured, for `schedule`. Standard deviations are in logits.

    The first three have the names under which `learning` reports them.

    Attributes:
        wander: The standard deviation of the random change in one unit of time.
        drift_spread: The standard deviation of the steady change in one unit of time.
        form: The standard deviation of a good or bad day, which all items of a sitting share.
        sd: The standard deviation of the ability now. The default is that of an unknown subject.
        information: The Fisher information of one item. The default is that of a well-aimed item of slope 1,
            which is at most 0.25.
        unit: The name of the unit of time.

    Raises:
        ValueError: A standard deviation is outside 0 to 1e6.

    >>> from ogive.streams.learning import Conditions, schedule
    >>> steady, moody = Conditions(wander=0), Conditions(wander=0, form=0.5)
    >>> [len(schedule(each, budget=60, horizon=30, sittings=3).best.times) for each in (steady, moody)]
    [1, 3]
    """

    wander: float
    drift_spread: float = 0.0
    form: float = 0.0
    sd: float = 1.0
    information: float = 0.2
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
        """Learns the conditions from a log.

        Args:
            source: Response files, or a table, in which subjects have several sessions.
            bank: Calibrated items. The difficulties of all others are fitted.
            scale: Which scale to use, if the responses have several.
            session_gap_minutes: A longer pause starts a new session, in rows that name none.

        Returns:
            The conditions of a new subject who is like the log's, on items like the log's.

        Raises:
            ValueError: The input is invalid, or nobody has a break between sessions.

        >>> import polars as pl
        >>> table = pl.DataFrame({"subject": [*"aabb"], "item": [*"xyyx"], "score": [0, 1, 1, 1]})
        >>> Conditions.learned(table.with_columns(step=pl.Series([1, 2, 1, 2]), feedback=False)).unit
        'step'
        """
        named, comparison = fit_rules(source, bank, scale, session_gap_minutes)
        if not named.log.gap.any():
            raise ValueError(
                "nobody in the log has a break between sessions, so state the change with --wander"
            )
        fit = comparison.fits.get("steady", comparison.fit)
        found = fit.problem.run_filter(fit.point)
        own = fit.point.dynamics
        information = float(np.mean(found.weight * found.scale**2))
        return cls(
            wander=math.sqrt(own.process_variance),
            drift_spread=math.sqrt(own.rate),
            form=math.sqrt(own.session_variance),
            sd=math.sqrt(own.start),
            information=information,
            unit=named.unit,
        )


def schedule(
    conditions: Conditions,
    budget: int,
    horizon: float,
    *,
    goal: Goal = "trajectory",
    sittings: int | None = None,
) -> ScheduleAdvice:
    """Says when to ask a budget of items, so that the most is known of a changing ability.

    Args:
        conditions: How the ability changes, and what one item tells.
        budget: How many items there are to ask.
        horizon: Within how many units of time.
        goal: What is to be known: the whole "trajectory", the "final" ability, or the "rate" of change.
        sittings: The most sittings, up to 12. By default, the fewest whose error is within 3% of that of
            eight.

    Returns:
        The `best` schedule with its `times`, `items` and expected `error`, simple `alternatives` by name, and
        as `unmeasured` the error with no items.

    Raises:
        ValueError: The goal is unknown, or a number is out of range.

    >>> from ogive.streams.learning import Conditions, schedule
    >>> schedule(Conditions(wander=0.1), 90, 60, goal="final").best.times
    [60.0]
    """
    prior = TrajectoryPrior.walk(horizon, conditions.sd**2, conditions.wander**2, conditions.drift_spread**2)
    return recommend(
        prior,
        budget,
        conditions.information,
        goal=goal,
        session_variance=conditions.form**2,
        sittings=sittings,
    )
