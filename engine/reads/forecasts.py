"""A subject's future as users read it: ability, expected score, the way to a goal, and when to measure."""

import math
import re
from collections.abc import Sequence

import numpy as np

from ogive.models.compiled import Array, kernel
from ogive.models.dynamics.forecast import COVERAGE, Future
from ogive.models.dynamics.prior import AXES, DAY, TIME
from ogive.models.dynamics.sites import Site
from ogive.models.dynamics.trajectory import History, Posterior
from ogive.models.items import ONE_OFF, Noise, expected_share
from ogive.models.learning.schedule import TrajectoryPrior, recommend
from ogive.models.likelihood import Gaussian
from ogive.schema.events import unix_seconds
from ogive.schema.outputs import Forecast, ForecastPoint, Goal, Places, Plan, Sitting, each_of
from ogive.state.scale.scale import Scale

MAX_POSITIONS = 1000
_TAILS = (1 - COVERAGE) / 2, (1 + COVERAGE) / 2
ABILITIES = np.linspace(-10, 10, 101)
_ITEMS_AVERAGED = 1000
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
_SECONDS = {"s": 1.0, "min": 60.0, "h": 3600.0, "d": DAY, "w": 7 * DAY, "y": 365.25 * DAY}
_DURATION = re.compile(rf"\s*(\d+\.?\d*(?:e\d+)?)\s*({'|'.join(_SECONDS)})?\s*")


def history_behind(posterior: Posterior, axis: int) -> History:
    """For a subject that the joint solve follows: where it began, and where it is now."""
    if not len(posterior.points):
        return History(Site.zeros(0), axis)
    sites = Site.zeros(2)
    last, mean, sd = posterior.points[-1].item()
    sites["position"] = (posterior.points["position"][0], last)
    sites["responses"] = 1
    sites[-1]["jump"] = 1e4
    sites[-1]["precision"] = sd**-2
    sites[-1]["shift"] = mean * sd**-2
    return History(sites, axis)


def future_of(history: History, scale: Scale) -> Future:
    if not len(history.sites):
        raise ValueError("a forecast needs at least one scored response")
    return Future(history, scale.fitted["trend_posteriors"][0, history.axis])


def positions_of(future: Future, at: Places | None, ahead: Places | None) -> list[float]:
    """`at` holds places on the subject's axis, and `ahead` distances from its last response."""
    found = [_place(future, each) for each in each_of(at)]
    found += [future.now + _distance(future, each) for each in each_of(ahead)]
    if len(found) > MAX_POSITIONS:
        raise ValueError(f"a forecast may have {MAX_POSITIONS:,} points")
    if early := [each for each in found if not future.now <= each < math.inf]:
        raise ValueError(
            f"a forecast at {early[0]:.15g} is not after the last {AXES[future.axis]}, {future.now:.15g}"
        )
    return found


def _place(future: Future, at: float | str) -> float:
    try:
        return unix_seconds(at) if future.axis == TIME else float(at)
    except ValueError:
        wanted = (
            "ISO 8601 or Unix seconds"
            if future.axis == TIME
            else f"a number, on the {AXES[future.axis]} axis"
        )
        raise ValueError(f"`at` is {str(at)[:40]!r}, and must be {wanted}") from None


def _distance(future: Future, ahead: float | str) -> float:
    if not isinstance(ahead, str):
        return ahead
    found = _DURATION.fullmatch(ahead)
    if not found or (found[2] and future.axis != TIME):
        wanted = f"a number with one of {', '.join(_SECONDS)}"
        if future.axis != TIME:
            wanted = f"a number, since the subject's axis is {AXES[future.axis]}"
        raise ValueError(f"`ahead` is {ahead[:40]!r}, and must be {wanted}")
    return float(found[1]) * _SECONDS[found[2] or "s"]


@kernel
def _add_shares(shares: Array, items: Array, noise: Noise, logits: Array, variances: Array) -> None:
    for row in range(len(items)):
        for place, logit in enumerate(logits[row]):
            shares[place] += expected_share(items[row], noise, Gaussian(logit, variances[row]))


def score_curve(scale: Scale) -> Array:
    """The expected share at each of `ABILITIES`: over the bank, or else the items as they are asked."""
    fixed = scale.fixed[: len(scale.items)]
    terms = scale.items.terms
    fitted = scale.fitted[0]
    counts = np.cumsum(fixed["listed"] if fixed["listed"].any() else terms["responses"][: len(fixed)])
    rows = np.searchsorted(counts, (np.arange(_ITEMS_AVERAGED) + 0.5) / _ITEMS_AVERAGED * counts[-1])
    shares = np.zeros(len(ABILITIES))
    supplied = fixed["supplied"][rows]
    logits = terms["slope"]["mean"][rows, None] * (ABILITIES + scale.pooled_easiness(rows)[:, None])
    logits += (terms["easiness"]["mean"][rows] + fixed["shift"][rows])[:, None]
    offsets = fitted["dynamics"]["item_offset_variance"] * (~supplied & (rows != ONE_OFF))
    _add_shares(shares, fixed[rows], fitted["noise"], logits, terms["easiness"]["variance"][rows] + offsets)
    return np.maximum.accumulate(shares / len(rows))


def forecast_of(
    scale: str,
    subject: str,
    future: Future,
    curve: Array,
    positions: Sequence[float],
    *,
    lower_is_better: bool = False,
    goal: float | None = None,
    goal_score: float | None = None,
) -> Forecast:
    """With no positions, it looks as far ahead as a usual history is long."""
    places = np.array([future.now, *(positions or future.usual_positions)])
    spread = future.at(places)
    low, high = map(spread.quantile, _TAILS)
    abilities = spread.mean + spread.sd * _NODES[:, None]
    expected = np.average(np.interp(abilities, ABILITIES, curve), axis=0, weights=_WEIGHTS)
    scores = expected, *np.interp([low, high], ABILITIES, curve)
    if lower_is_better:
        scores = 1 - scores[0], 1 - scores[2], 1 - scores[1]
    columns = np.round([spread.mean, spread.sd, low, high, *scores], 4).tolist()
    now, *points = map(ForecastPoint, places.tolist(), *columns)
    horizon = max(future.horizon, float(places.max()))
    found = _goal(future, curve, goal, goal_score, horizon, lower_is_better)
    return Forecast(scale, subject, AXES[future.axis], now, points, found)


def _goal(
    future: Future, curve: Array, ability: float | None, score: float | None, horizon: float, is_turned: bool
) -> Goal | None:
    if score is not None:
        share = 1 - score if is_turned else score
        if ability is not None or not curve[0] < share < curve[-1]:
            raise ValueError("`goal_score` must be a share that the items allow, and cannot go with `goal`")
        ability = float(np.interp(share, curve, ABILITIES))
    if ability is None:
        return None
    if not math.isfinite(ability):
        raise ValueError("`goal` must be a number")
    share = float(np.interp(ability, ABILITIES, curve))
    arrivals = future.arrivals(ability, horizon)
    times = np.quantile(arrivals, (0.5, *_TAILS), method="lower").tolist()
    return Goal(
        round(ability, 4),
        round(1 - share if is_turned else share, 4),
        horizon,
        round(float(np.isfinite(arrivals).mean()), 3),
        *(at if at < math.inf else None for at in times),
    )


def plan_of(future: Future, curve: Array, budget: int, until: float) -> Plan:
    """When to ask so many items, so that the trajectory up to a position is best known."""
    if until <= future.now:
        raise ValueError("a plan needs some way to look ahead")
    positions = np.linspace(future.now, until, 41)
    ability = float(future.at(positions[:1]).mean[0])
    share, rise = (np.interp(ability, ABILITIES, each) for each in (curve, np.gradient(curve, ABILITIES)))
    information = max(float(rise**2 / (share * (1 - share) + 1e-9)), 1e-3)
    prior = TrajectoryPrior(positions - future.now, future.covariance(positions))
    advice = recommend(prior, budget, information, session_variance=future.nugget)
    sittings = [
        Sitting(future.now + at, n) for at, n in zip(advice.best.times, advice.best.items, strict=True)
    ]
    return Plan(AXES[future.axis], sittings, round(advice.best.error, 4), round(advice.unmeasured, 4))
