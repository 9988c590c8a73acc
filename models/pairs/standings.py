"""Static Bradley-Terry, by Newton's method, with intervals that allow for ties and linked grades.

    E[score] = logistic(ability[first] - ability[second] + position[judge] + length[judge] x doublings)

A tie is half a win. Only this mean is assumed; the scores' variance is read from the residuals.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag
from scipy.linalg.lapack import dpotrf, dpotrs
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from ogive.models.compiled import Array
from ogive.models.coupled.ranks import comparable_groups

from .biases import Bias, BiasTerm, Obstacle, bias_terms
from .clusters import clustered
from .games import GameDesign, Games

_LEAST_PRIOR_SD = 3.0  # of abilities, in logits
_MOST_ROUNDS = 100
_LONGEST_STEP = 3.0  # in any game's logit
_TOLERANCE = 1e-4  # Newton's next step would be about its square
_TRUSTED_INFORMATION = 2.0  # a party's residuals get half the say when it has this much: eight even games


class UnboundedError(ValueError):
    """Without a prior some abilities are infinite, because some parties never dropped a point to the rest.

    Args:
        parties: Their numbers. It is kept as an attribute.

    >>> import numpy as np
    >>> from ogive.models.pairs import Games, UnboundedError, fit_standings
    >>> try:
    ...     fit_standings(Games(2, np.array([1]), np.array([0]), np.ones(1)), prior=False)
    ... except UnboundedError as error:
    ...     print(error.parties)
    [1]
    """

    def __init__(self, parties: Array) -> None:
        super().__init__(f"parties {parties.tolist()} never dropped a point to the rest; keep the prior")
        self.parties = parties


@dataclass(frozen=True)
class Standings:
    """What `fit_standings` found, in logits.

    Attributes:
        ability: For each party, with a mean of zero in each group.
        covariance: That of the abilities, parties x parties.
        group: For each party. Only the abilities of one group can be compared, since groups never met.
        games: How many each party played, where linked grades count once.
        biases: The judges' biases that the games reveal, each with `kind`, `judge`, `value` and `se`.
        obstacles: Why other biases cannot be measured.
        offset: What the biases add to each row's logit.
        converged: False if Newton's method stopped at its limit.
        widening: For each party, the factor by which clusters of games have widened its standard error.

    >>> import numpy as np
    >>> from ogive.models.pairs import Games, fit_standings
    >>> apart = Games(4, first=np.array([0, 2]), second=np.array([1, 3]), score=np.ones(2))
    >>> fit_standings(apart).group.tolist()
    [0, 0, 1, 1]
    """

    ability: Array
    covariance: Array
    group: Array
    games: Array
    biases: list[Bias]
    obstacles: list[Obstacle]
    offset: Array | float
    converged: bool
    widening: Array


def fit_standings(games: Games, *, prior: bool = True) -> Standings:
    """Fits a constant ability for each party, net of the biases that the games reveal.

    Args:
        games: The comparisons.
        prior: False gives maximum likelihood, in place of a weak Gaussian prior on the abilities.

    Returns:
        The abilities with their covariance, and the judges' biases.

    Raises:
        UnboundedError: There is no prior, and some parties never dropped a point to the rest.

    >>> import numpy as np
    >>> from ogive.models.pairs import Games, fit_standings
    >>> chain = Games(3, first=np.array([0, 0, 1]), second=np.array([1, 2, 2]), score=np.ones(3))
    >>> fit_standings(chain).ability.round(1) + 0
    array([ 1.7,  0. , -1.7])
    """
    games, size = games.tallied(), games.parties
    group = comparable_groups(size, games.first, games.second)
    if not prior:
        _check_bounded(games, group)
    terms, obstacles = bias_terms(games)
    design = GameDesign(games, [term.design for term in terms])
    edges = np.cumsum([size, *(term.design.shape[1] for term in terms)])
    parts = [(term, slice(*ends)) for term, ends in zip(terms, pairwise(edges), strict=True)]
    group_mean = (group[:, None] == group) / np.bincount(group)[group]

    def ability_prior(values: Array) -> Array:
        # The games say nothing about a group's mean, so a prior on that alone changes no difference.
        return np.eye(size) / _prior_variance(values[:size]) if prior else group_mean

    values, converged = _maximise(games, design, ability_prior, parts)
    covariance, inverse = _sandwich(games, design, values, ability_prior(values), terms)
    covariance[:size, :size] -= group_mean * (_prior_variance(values[:size]) if prior else 1)
    widening = np.ones(size)
    if games.cluster is not None:
        independent = np.diag(covariance)[:size]
        covariance = clustered(games, design, values, inverse, covariance)
        widening = np.sqrt(np.diag(covariance)[:size] / independent)
    return Standings(
        ability=values[:size],
        covariance=covariance[:size, :size],
        group=group,
        games=games.by_party(games.weight),
        biases=[bias for term, part in parts for bias in term.biases(values[part], covariance[part, part])],
        obstacles=obstacles,
        offset=sum(term.design @ values[part] for term, part in parts),
        converged=converged,
        widening=widening,
    )


def _prior_variance(ability: Array) -> float:
    """It widens with the field, or it would squeeze a long chain of parties that meet only neighbours."""
    return max(_LEAST_PRIOR_SD, 2 * float(ability.std())) ** 2


def _with_terms(ability_prior: Array, blocks: list[Array]) -> Array:
    return block_diag(ability_prior, *blocks) if blocks else ability_prior


def _factor(precision: Array) -> Array:
    """Cholesky's. On a small league, SciPy's checks would cost more than the factoring."""
    factor, failure = dpotrf(precision.T, overwrite_a=True)
    if failure:
        raise np.linalg.LinAlgError("the games do not determine the abilities")
    return np.asarray(factor)


def _maximise(
    games: Games,
    design: GameDesign,
    ability_prior: Callable[[Array], Array],
    parts: list[tuple[BiasTerm, slice]],
) -> tuple[Array, bool]:
    values, logit = np.zeros(design.columns), np.zeros(len(games.score))
    for _ in range(_MOST_ROUNDS):
        precision = _with_terms(ability_prior(values), [term.precision() for term, _ in parts])
        expected = expit(logit)
        factor = _factor(design.gram(games.weight * expected * (1 - expected)) + precision)
        step, _ = dpotrs(factor, design.totals(games.weight * (games.score - expected)) - precision @ values)
        shift = design.logits(step)
        change = np.abs(shift).max()
        length = _LONGEST_STEP / max(change, _LONGEST_STEP)
        values += length * step
        logit += length * shift
        for term, part in parts:
            units = np.eye(len(values), part.stop - part.start, -part.start)
            change = max(change, term.learn_spread(values[part], np.diag(dpotrs(factor, units)[0][part])))
        if change < _TOLERANCE:
            return values, True
    return values, False


def _sandwich(
    games: Games, design: GameDesign, values: Array, ability_prior: Array, terms: list[BiasTerm]
) -> tuple[Array, Array]:
    """H^-1 V H^-1 and H^-1, for the Hessian H of the log posterior and the variance V of its gradient.

    V comes from the residuals, summed over linked grades. A few residuals can be small by chance, so where
    a party has little information V leans on p (1 - p), the largest variance that a score can have.
    """
    expected = expit(design.logits(values))
    information, residual = games.weight * expected * (1 - expected), games.score - expected
    known = games.by_party(information)
    model_share = _TRUSTED_INFORMATION / (
        _TRUSTED_INFORMATION + np.minimum(known[games.first], known[games.second])
    )
    if games.link is None:
        squares = games.weight * (residual**2 + (0 if games.spread is None else games.spread))
        noise = design.gram(model_share * information + (1 - model_share) * squares)
    else:
        by_link = csr_array(
            (np.sqrt(1 - model_share) * games.weight * residual, (games.link, range(len(model_share))))
        )
        gradients = by_link @ design.sparse
        noise = design.gram(model_share * information) + (gradients.T @ gradients).toarray()
    precision, prior_noise = (
        _with_terms(ability_prior, [term.precision(power) for term in terms]) for power in (1, 2)
    )
    inverse, _ = dpotrs(_factor(design.gram(information) + precision), np.eye(len(values)))
    return inverse @ (noise + prior_noise) @ inverse, inverse


def _check_bounded(games: Games, group: Array) -> None:
    """Ford's condition: within a group, a chain of wins or ties leads from everyone to everyone."""
    scored, conceded = games.score > 0, games.score < 1
    taker = np.concatenate([games.first[scored], games.second[conceded]])
    giver = np.concatenate([games.second[scored], games.first[conceded]])
    graph = csr_array((np.ones(len(taker)), (taker, giver)), (games.parties, games.parties))
    count, circle = connected_components(graph, connection="strong")
    if count > group.max() + 1:
        across = circle[taker] != circle[giver]
        unbeaten = np.setdiff1d(circle[taker[across]], circle[giver[across]])
        raise UnboundedError(np.flatnonzero(circle == unbeaten[0]))
