"""Bradley-Terry over time: messages from the games and a Kalman smoother take turns until they agree."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from ogive.models.compiled import Array

from .games import Games
from .messages import Game, pass_messages
from .smoother import Hyperparameters, Innovation, Node, run_filter, run_smoother
from .standings import Standings

MOST_TIMES = 256

# The prior is log-normal. Parties differ by about a logit, and move by a third of one over the whole table.
_PRIOR_MEDIAN = Hyperparameters(
    level_variance=1.0, process_variance=0.1, curve_variance=0.1, length_scale=0.3
)
# Least is known of how fast they move: a league may stand still, or turn over.
_PRIOR_LOG_SD = Hyperparameters(
    level_variance=1.5, process_variance=3.0, curve_variance=3.0, length_scale=1.5
)
# A curve that is shorter than one bin of time could not be seen.
_LOWEST = Hyperparameters(
    level_variance=1e-2, process_variance=1e-5, curve_variance=1e-5, length_scale=1 / MOST_TIMES
)
_HIGHEST = Hyperparameters(level_variance=1e2, process_variance=1e2, curve_variance=1e1, length_scale=1e1)

_MOST_SWEEPS = 200
_MOST_REFITS = 12  # of the hyperparameters
_SWEEPS_PER_REFIT = 4
_NEGLIGIBLE_EVIDENCE = 0.2  # in nats
_TOLERANCE = 3e-4  # in any game's expected score
_RATE = 0.7  # undamped, two parties that only meet each other would overshoot in turn
_LEAST_DISPERSION = 0.2


@dataclass(frozen=True)
class Ratings:
    """What `fit_ratings` found: a point wherever a party played, and at the last time.

    Attributes:
        party: Whose each point is. Points are sorted by party and time.
        time: When it is.
        mean: The ability there, in logits.
        sd: Its standard deviation.
        latest: Each party's ability at the last time.
        covariance: That of the latest abilities, parties x parties.
        hyperparameters: The fitted variances and length scale, which say how fast abilities move.
        converged: False if the fit stopped at its limit.

    >>> import numpy as np
    >>> from ogive.models.pairs import Games, fit_ratings, fit_standings
    >>> games = Games(2, np.zeros(4, int), np.ones(4, int), score=np.array([1, 0, 1, 1]))
    >>> ratings = fit_ratings(games, np.arange(4.0), fit_standings(games))
    >>> mean, sd = ratings.at(np.array([0, 1]), np.array([2.5, 2.5]))
    >>> np.sign(mean).tolist()
    [1.0, -1.0]
    """

    party: Array
    time: Array
    mean: Array
    sd: Array
    latest: Array
    covariance: Array
    hyperparameters: Hyperparameters
    converged: bool

    def at(self, party: Array, time: Array) -> tuple[Array, Array]:
        """Reads abilities at any times: on straight lines between a party's points, and level beyond them.

        Args:
            party: The parties' numbers.
            time: A time for each of them.

        Returns:
            The means, and their standard deviations.
        """
        start = self.time.min()
        width = 2 * np.ptp(self.time) or 1.0
        first = self.time[np.searchsorted(self.party, party)]
        wanted = party + (np.clip(time, first, self.time.max()) - start) / width
        known = self.party + (self.time - start) / width
        return np.interp(wanted, known, self.mean), np.interp(wanted, known, self.sd)


def fit_ratings(games: Games, time: Array, standings: Standings) -> Ratings:
    """Fits each party's ability as a curve over time, and learns how fast abilities move.

    Args:
        games: The comparisons.
        time: When each was played, in any unit. Over 256 distinct times are put into bins.
        standings: `fit_standings` of the same games, which gives the start and the judges' biases.

    Returns:
        The curves, and the latest abilities with their covariance.

    >>> import numpy as np
    >>> from ogive.models.pairs import Games, fit_ratings, fit_standings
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
    nodes["mean"] = standings.ability[party]
    nodes["variance"] = 1 / (1 + standings.games[party])
    rows = Game.zeros(len(time))
    rows["first"]["node"], rows["second"]["node"] = (np.cumsum(is_node) - 1)[keys]
    rows["score"] = games.score
    rows["weight"] = games.weight
    rows["offset"] = standings.offset

    hyperparameters, converged = _propagate(rows, nodes, _credit_shared(games))

    # Messages take opponents as independent, which misses the variance that comes of a weak link between two
    # sets of parties. The static covariance has it, so the smoother only adds the variance of change.
    precision = np.bincount(party, nodes["precision"])
    variance_at_rest = 1 / (precision + 1 / hyperparameters.level_variance)
    from_change = np.maximum(nodes["variance"] - variance_at_rest[party], 0)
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
        hyperparameters=hyperparameters,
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


def _propagate(rows: Array, nodes: Array, credit_shared: float) -> tuple[Hyperparameters, bool]:
    """Runs expectation propagation. Returns the hyperparameters, and whether it converged."""
    innovations = Innovation.zeros(len(nodes))
    parameters = _PRIOR_MEDIAN
    dispersion = 1.0
    is_learning = True
    for sweep in range(_MOST_SWEEPS):
        before = rows["expected"].copy()
        pass_messages(rows, nodes, dispersion, _RATE if sweep else 1.0)
        expected = rows["expected"].copy()
        largest = rows["weight"] @ (expected * (1 - expected))
        dispersion = max(1 - credit_shared / largest, _LEAST_DISPERSION)
        if is_learning and sweep % _SWEEPS_PER_REFIT == 0:
            parameters, gain = _refit(nodes, parameters, innovations)
            has_refits_left = sweep < _MOST_REFITS * _SWEEPS_PER_REFIT
            is_learning = sweep == 0 or (gain > _NEGLIGIBLE_EVIDENCE and has_refits_left)
        elif not is_learning and np.abs(expected - before).max() < _TOLERANCE:
            return parameters, True
        run_filter(nodes, parameters, innovations)
        run_smoother(nodes, parameters, innovations)
    return parameters, False


def _refit(nodes: Array, current: Hyperparameters, innovations: Array) -> tuple[Hyperparameters, float]:
    """The hyperparameters that best explain the messages, and by how many nats they beat the current ones."""
    centre = np.log(_PRIOR_MEDIAN)
    sd = np.array(_PRIOR_LOG_SD)

    def log_posterior(logs: Array) -> float:
        distance = (logs - centre) / sd
        return run_filter(nodes, Hyperparameters(*np.exp(logs)), innovations) - float(distance @ distance) / 2

    start = np.log(current)
    before = log_posterior(start)
    bounds = np.log([_LOWEST, _HIGHEST]).T
    options = {"eps": 1e-4, "ftol": 1e-3, "gtol": 0.1, "maxiter": 15}
    best = minimize(lambda logs: before - log_posterior(logs), start, bounds=bounds, options=options)
    return Hyperparameters(*np.exp(best.x).tolist()), -best.fun
