"""Expectation propagation: what each game says about either party, given all other games."""

from ogive.models.compiled import F64, I32, Array, Record, kernel, subkernel
from ogive.models.likelihood import attenuation, logistic

from .smoother import Node

_SUREST_LOGIT = 25.0


class Message(Record):
    """Gaussian evidence from one game for one node."""

    node: I32
    precision: F64
    shift: F64


class Game(Record):
    first: Message
    second: Message
    score: F64
    weight: F64
    offset: F64
    expected: F64  # from the other games


@subkernel
def _without(node: Node, message: Message) -> tuple[float, float]:
    """A node's mean and variance, less one message."""
    variance = 1 / max(1 / node.variance - message.precision, 1e-3)
    return variance * (node.mean / node.variance - message.shift), variance


@subkernel
def _revise(message: Message, mean: float, variance: float, rate: float) -> None:
    message.precision += rate * (1 / variance - message.precision)
    message.shift += rate * (mean / variance - message.shift)


@kernel
def pass_messages(games: Array, nodes: Array, dispersion: float, rate: float) -> None:
    """Moves each message a share `rate` of the way to its new value, and sums the messages at the nodes.

    If the other games give the logit a mean d and a variance s, then p = logistic(k d), with
    k = (1 + pi s / 8)^(-1/2). The game then has the moments of a Gaussian observation of the logit, at
    d + (score - p) / (k p q) with the variance 1 / (k^2 p q) - s, which is scaled by dispersion / weight.
    """
    for node in nodes:
        node.precision = node.shift = 0.0
    for game in games:
        mean, variance = _without(nodes[game.first.node], game.first)
        opponent_mean, opponent_variance = _without(nodes[game.second.node], game.second)
        logit_variance = variance + opponent_variance
        kappa = attenuation(logit_variance)
        logit = kappa * (mean - opponent_mean + game.offset)
        game.expected = logistic(min(max(logit, -_SUREST_LOGIT), _SUREST_LOGIT))
        slope = kappa * game.expected * (1 - game.expected)
        residual = (game.score - game.expected) / slope
        noise = (1 / (kappa * slope) - logit_variance) * dispersion / game.weight
        _revise(game.first, mean + residual, noise + opponent_variance, rate)
        _revise(game.second, opponent_mean - residual, noise + variance, rate)
        for message in (game.first, game.second):
            nodes[message.node].precision += message.precision
            nodes[message.node].shift += message.shift
