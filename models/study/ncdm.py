"""The neural cognitive diagnosis model (Wang et al., AAAI 2020), with one dimension for each skill.

    x = Q ∘ (logistic(θ) - logistic(difficulty)) discrimination,    logit = network(x)

The network's weights are never negative, so more of a skill never lowers a chance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from ogive.models.calibration import Responses
from ogive.models.compiled import Array

from .response import ResponseModel, Tangent

MAX_DIMENSIONS = 1000

_BATCH = 2048
_LEARNING_RATE = 0.03
_FEWEST_UPDATES = 500
_EPOCHS = 10
_TYPICAL_DISCRIMINATION = 4.0
_DISCRIMINATION_SD = 0.5  # of its logarithm


class NcdmNetwork(nn.Module):
    """Works on each item's own skills, `skills[item]`, since an item has few of many."""

    def __init__(self, q_matrix: Array, hidden: Sequence[int], generator: torch.Generator) -> None:
        super().__init__()
        skills = np.argsort(~q_matrix, axis=1, kind="stable")[:, : q_matrix.sum(axis=1).max()]
        self.skills = torch.tensor(skills)
        self.is_measured = torch.tensor(np.take_along_axis(q_matrix, skills, axis=1))
        self.difficulty = nn.Parameter(torch.zeros(skills.shape))
        self.log_discrimination = nn.Parameter(torch.zeros(len(skills), 1))
        shapes = list(pairwise([q_matrix.shape[1], *hidden, 1]))
        inputs = [skills.shape[1], *hidden]  # that are not zero at once
        self.weights = nn.ParameterList(
            torch.rand(shape, generator=generator) * 2 / count
            for shape, count in zip(shapes, inputs, strict=True)
        )
        self.biases = nn.ParameterList(torch.randn(shape[1], generator=generator) / 4 for shape in shapes)

    def forward(self, own_theta: Tensor, items: Tensor) -> Tensor:
        """Logits (n,) of items (n,), from abilities (n, most skills of an item)."""
        discrimination = _TYPICAL_DISCRIMINATION * self.log_discrimination[items].exp()
        own = (
            (own_theta.sigmoid() - self.difficulty[items].sigmoid())
            * discrimination
            * self.is_measured[items]
        )
        signal = own.new_zeros(len(items), len(self.weights[0])).scatter(1, self.skills[items], own)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            signal = torch.addmm(bias, signal.tanh() if depth else signal, weight.abs())
        return signal[:, 0]

    def minus_log_prior(self) -> Tensor:
        """Keeps items with few answers typical."""
        return (
            self.difficulty.square().sum() + (self.log_discrimination / _DISCRIMINATION_SD).square().sum()
        ) / 2


@dataclass(frozen=True, eq=False)
class NCDM(ResponseModel):
    network: NcdmNetwork

    @property
    def dimensions(self) -> int:
        return int(self.q_matrix.shape[1])

    def tangent(self, theta: Array, items: Array) -> Tangent:
        items = np.broadcast_to(items, (len(theta), items.shape[1]))
        flat = torch.tensor(items.ravel())
        skills = self.network.skills[flat]
        own = (
            torch.tensor(theta, dtype=torch.float32)
            .gather(1, skills.view(len(theta), items.shape[1] * skills.shape[1]))
            .view(skills.shape)
        )
        logits = self.network(own.requires_grad_(), flat)
        (slopes,) = torch.autograd.grad(logits.sum(), own)
        gradient = torch.zeros(len(flat), self.dimensions, dtype=torch.float64).scatter_(
            1, skills, slopes.double()
        )
        return Tangent(
            logits.detach().double().view(items.shape).numpy(),
            gradient.view(*items.shape, self.dimensions).numpy(),
        )


def train_ncdm(log: Responses, q_matrix: Array, *, hidden: Sequence[int] = (32, 16), seed: int = 0) -> NCDM:
    """Fits by variational inference, so that the N(0, I) which estimators assume is the population's own."""
    q_matrix = np.asarray(q_matrix) != 0
    _check(q_matrix, log.items)
    generator = torch.Generator().manual_seed(seed)
    network = NcdmNetwork(q_matrix, hidden, generator)
    subjects = torch.tensor(log.subject).long()
    items = torch.tensor(log.item).long()
    scores = torch.tensor(log.score)
    # One Gaussian for each skill that a subject met.
    met, beliefs = (subjects[:, None] * q_matrix.shape[1] + network.skills[items]).unique(return_inverse=True)
    mean, log_sd = (nn.Parameter(torch.zeros(len(met))) for _ in range(2))

    updates = max(_FEWEST_UPDATES, _EPOCHS * len(scores) // _BATCH)
    optimiser = torch.optim.Adam([*network.parameters(), mean, log_sd], _LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates)
    for _ in range(updates):
        rows = torch.randint(len(scores), (_BATCH,), generator=generator)
        own = beliefs[rows]
        theta = mean[own] + log_sd[own].exp() * torch.randn(own.shape, generator=generator)
        loss = nn.functional.binary_cross_entropy_with_logits(network(theta, items[rows]), scores[rows])
        divergence = (mean.square() + (2 * log_sd).exp() - 2 * log_sd).sum() / 2
        optimiser.zero_grad()
        (loss + (divergence + network.minus_log_prior()) / len(scores)).backward()
        optimiser.step()
        schedule.step()
    return NCDM(np.zeros(log.items), np.zeros(log.items), q_matrix, network.requires_grad_(False))


def _check(q_matrix: Array, items: int) -> None:
    if q_matrix.ndim != 2 or len(q_matrix) != items:
        raise ValueError(f"the Q-matrix must have a row for each of the {items:,} items")
    if q_matrix.shape[1] > MAX_DIMENSIONS:
        raise ValueError(f"there are {q_matrix.shape[1]:,} skills, and NCDM takes at most {MAX_DIMENSIONS:,}")
    for item in np.flatnonzero(~q_matrix.any(axis=1)):
        raise ValueError(f"item {item} has no skill in the Q-matrix")
