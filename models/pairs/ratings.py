"""Bradley-Terry over time: messages from the games and a smoother take turns, and the pace is learned."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from ogive.models.compiled import Array

from .games import Games
from .messages import Game, pass_messages
from .smoother import Forecast, Node, Pace, run_filter, run_smoother
from .standings import Standings

MOST_TIMES = 256
_USUAL_PACE = np.log(Pace(level=1.0, walk=0.1, swing=0.1, span=0.3))
_PACE_SD = np.array(Pace(level=1.5, walk=3.0, swing=3.0, span=1.5))  # the prior of the logarithms
_PACE_BOUNDS = np.log([(1e-2, 1e2), (1e-5, 1e2), (1e-5, 1e1), (1 / MOST_TIMES, 1e1)])
_MOST_LESSONS, _MOST_SWEEPS, _SWEEPS_A_LESSON = 12, 200, 4
_NEGLIGIBLE_EVIDENCE = 0.2  # in nats
_TOLERANCE = 3e-4  # in any game's expected score
_RATE = 0.7  # undamped, two parties that only meet each other would overshoot in turn
_LEAST_DISPERSION = 0.2


@dataclass(frozen=True)
class Ratings:
    """Each party's ability wherever it played, and at the last time. Points are sorted by party and time."""

    party: Array
    time: Array
    mean: Array
    sd: Array
    latest: Array  # (parties,)
    covariance: Array  # (parties, parties), of the latest abilities
    pace: Pace
    converged: bool

    def at(self, party: Array, time: Array) -> tuple[Array, Array]:
        """Means and sds, on straight lines between a party's points and level beyond them."""
        start, width = self.time.min(), 2 * np.ptp(self.time) or 1.0
        first = self.time[np.searchsorted(self.party, party)]
        wanted = party + (np.clip(time, first, self.time.max()) - start) / width
        known = self.party + (self.time - start) / width
        return np.interp(wanted, known, self.mean), np.interp(wanted, known, self.sd)


def fit_ratings(games: Games, time: Array, standings: Standings) -> Ratings:
    """Smooths the abilities. `standings`, from the same games, gives the start and the judges' biases.

    >>> from ogive.models.pairs import fit_standings
    >>> time = np.arange(400.0)
    >>> duel = Games(2, np.zeros(400, int), np.ones(400, int), score=(time % 5 > 0) ^ (time < 200))
    >>> ratings = fit_ratings(duel, time, fit_standings(duel))
    >>> ratings.at(np.array([0, 0]), np.array([50, 350]))[0].round()
    array([-1.,  1.])
    """
    times, moment = _moments(time)
    keys = [side.astype(np.intp) * len(times) + moment for side in (games.first, games.second)]
    is_node = np.zeros((games.parties, len(times)), bool)
    is_node.flat[np.concatenate(keys)] = is_node[:, -1] = True
    party, when = np.nonzero(is_node)
    nodes = Node.zeros(len(party))
    nodes["is_first"] = np.diff(party, prepend=-1) > 0
    nodes["gap"] = np.diff(times[when], prepend=0) / (np.ptp(times) or 1.0)
    nodes["mean"], nodes["variance"] = standings.ability[party], 1 / (1 + standings.games[party])
    rows = Game.zeros(len(time))
    rows["first"]["node"], rows["second"]["node"] = (np.cumsum(is_node) - 1)[keys]
    rows["score"], rows["weight"], rows["offset"] = games.score, games.weight, standings.offset

    pace, converged = _propagate(rows, nodes, _credit_shared(games))

    # Messages take opponents as independent, which misses the doubt of a weak link between two crowds.
    # The static covariance has it, so the smoother only adds the doubt that comes from change.
    precision = np.bincount(party, nodes["precision"])
    from_change = np.maximum(nodes["variance"] - 1 / (precision + 1 / pace.level)[party], 0)
    group = standings.group[party]
    average = np.bincount(party, nodes["precision"] * nodes["mean"]) / precision
    mean = nodes["mean"] - (np.bincount(standings.group, average) / np.bincount(standings.group))[group]
    is_last = when == len(times) - 1
    return Ratings(
        party=party,
        time=times[when],
        mean=mean,
        sd=np.sqrt(np.diag(standings.covariance)[party] + from_change),
        latest=mean[is_last],
        covariance=standings.covariance + np.diag(from_change[is_last]),
        pace=pace,
        converged=converged,
    )


def _moments(time: Array) -> tuple[Array, Array]:
    """At most `MOST_TIMES` times, and each game's. Bins are narrow both in time and in games."""
    times, moment = np.unique(time, return_inverse=True)
    if len(times) <= MOST_TIMES:
        return times, moment
    shares = np.linspace(0, 1, MOST_TIMES // 2, endpoint=False)
    edges = np.union1d(np.quantile(time, shares), times[0] + shares * np.ptp(times))
    _, bins = np.unique(np.searchsorted(edges, times, "right"), return_inverse=True)
    moment = bins[moment]
    return times[0] + np.bincount(moment, time - times[0]) / np.bincount(moment), moment


def _credit_shared(games: Games) -> float:
    """The sum of y (1 - y) over games. A score's variance is p (1 - p) less the mean of that."""
    score = games.score.astype(float)
    return float(games.weight @ (score * (1 - score) - (0 if games.spread is None else games.spread)))


def _propagate(rows: Array, nodes: Array, credit_shared: float) -> tuple[Pace, bool]:
    forecasts = Forecast.zeros(len(nodes))
    pace, dispersion, is_learning = Pace(*np.exp(_USUAL_PACE)), 1.0, True
    for sweep in range(_MOST_SWEEPS):
        before = rows["expected"].copy()
        pass_messages(rows, nodes, dispersion, _RATE if sweep else 1.0)
        expected = rows["expected"].copy()
        largest = rows["weight"] @ (expected * (1 - expected))
        dispersion = max(1 - credit_shared / largest, _LEAST_DISPERSION)
        if is_learning and sweep % _SWEEPS_A_LESSON == 0:
            pace, gain = _likeliest_pace(nodes, pace, forecasts)
            is_learning = not sweep or (
                gain > _NEGLIGIBLE_EVIDENCE and sweep < _MOST_LESSONS * _SWEEPS_A_LESSON
            )
        elif not is_learning and np.abs(expected - before).max() < _TOLERANCE:
            return pace, True
        run_filter(nodes, pace, forecasts)
        run_smoother(nodes, pace, forecasts)
    return pace, False


def _likeliest_pace(nodes: Array, pace: Pace, forecasts: Array) -> tuple[Pace, float]:
    """The pace that best explains the present messages, and by how many nats it beats the old one."""

    def log_posterior(logs: Array) -> float:
        distance = (logs - _USUAL_PACE) / _PACE_SD
        return run_filter(nodes, Pace(*np.exp(logs)), forecasts) - float(distance @ distance) / 2

    start = np.log(pace)
    before = log_posterior(start)
    options = {"eps": 1e-4, "ftol": 1e-3, "gtol": 0.1, "maxiter": 15}
    best = minimize(lambda logs: before - log_posterior(logs), start, bounds=_PACE_BOUNDS, options=options)
    return Pace(*np.exp(best.x).tolist()), -best.fun
