"""BOBCAT (Ghosh and Lan, IJCAI 2021): a selector that is learned from a log, by bilevel optimisation.

The inner problem estimates θ from the items chosen so far. The outer one trains the policy to lower the loss
on the meta set. Its gradient is the approximate one, through each candidate's influence on that loss:

    influence = ∇ meta lossᵀ H⁻¹ ∇ candidate's loss,    with H the curvature of the inner problem

The response model stays as it was calibrated, so that selectors differ in nothing but their choices.
"""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from ogive.models.calibration import Responses
from ogive.models.compiled import Array
from ogive.models.likelihood import TINY

from .loss import AnswerMatrix, expand, solve_information
from .rat import mode_of
from .response import ResponseModel
from .selection import SelectionState, best_of
from .subjects import LoggedSubjects

_WIDTH = 256
_BATCH = 128
_LEARNING_RATE = 2e-3
_ENTROPY_BONUS = 0.02
_MOST_ITEMS = 60  # of one subject in one episode


class Bobcat(nn.Module):
    """Two tanh layers of 256, from answers (1 right, -1 wrong, 0 not asked) to a logit for each item."""

    def __init__(self, items: int) -> None:
        super().__init__()
        self.answers = nn.Parameter(torch.randn(items, _WIDTH) / 8)
        self.hidden = nn.Sequential(nn.Tanh(), nn.Linear(_WIDTH, _WIDTH), nn.Tanh())
        self.choices = nn.Parameter(torch.zeros(items, _WIDTH))

    def logits(self, selection: SelectionState) -> Tensor:
        """Subjects x candidates, closed ones included."""
        asked = torch.tensor(selection.answers.items)
        signs = torch.tensor(2 * selection.answers.scores - 1).float()
        state = self.hidden((self.answers[asked] * signs[..., None]).sum(dim=1))
        offered, places = torch.tensor(selection.candidates).unique(return_inverse=True)
        logits: Tensor = (state @ self.choices[offered].T).gather(1, places.expand(len(state), -1))
        return logits

    def forward(self, selection: SelectionState, random: Generator) -> Array:
        """As a selector, the policy takes its likeliest item."""
        with torch.no_grad():
            return selection.choose(lambda block: self.logits(block).numpy())


def train_bobcat(
    model: ResponseModel, log: Responses, length: int, *, updates: int = 300, seed: int = 0
) -> Bobcat:
    """Trains on tests of `length` items, with one update after each step of a batch of subjects."""
    random = np.random.default_rng(seed)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        policy = Bobcat(model.items)
    optimiser = torch.optim.Adam(policy.parameters(), _LEARNING_RATE, fused=True)
    for _ in range(-(-updates // length)):
        everyone = LoggedSubjects.of(log, length, random, most_items=max(_MOST_ITEMS, 2 * length))
        batch = everyone.subset(random.permutation(len(everyone))[:_BATCH])
        _episode(model, batch, length, policy, optimiser, random)
    return policy


def _episode(
    model: ResponseModel,
    batch: LoggedSubjects,
    length: int,
    policy: Bobcat,
    optimiser: torch.optim.Optimizer,
    random: Generator,
) -> None:
    theta = np.zeros((len(batch), model.dimensions))
    items, scores = np.zeros((2, len(batch), length), np.intp)
    for step in range(length):
        answers = AnswerMatrix.of(items[:, :step], scores[:, :step])
        selection = SelectionState(
            model, mode_of(model, answers, prior=True) if step else theta, answers, batch.candidates
        )
        is_closed = torch.tensor(~selection.is_open())
        log_chances = policy.logits(selection).masked_fill(is_closed, -1e9).log_softmax(dim=1)
        rewards = torch.tensor(_influences(selection, batch)) - _ENTROPY_BONUS * log_chances
        optimiser.zero_grad()
        (-(log_chances.exp() * rewards).sum(dim=1).mean()).backward()
        optimiser.step()
        items[:, step] = best_of(
            batch.candidates, log_chances.detach().numpy() + random.gumbel(size=log_chances.shape)
        )
        scores[:, step] = batch.answer(step, items[:, step])


def _influences(selection: SelectionState, batch: LoggedSubjects) -> Array:
    """How much each candidate's answer would lower the meta loss, on a scale that is alike at every step."""
    model, theta, answers, _ = selection
    meta_gradient = expand(model, theta, batch.meta).gradient / batch.meta.weights.sum(axis=1)[:, None]
    direction = solve_information(meta_gradient, expand(model, theta, answers).root, 1.0)
    offered = expand(model, theta, batch.askable)
    influences = offered.residuals * (offered.slopes @ direction[..., None])[..., 0]
    return np.asarray(influences / (influences[selection.is_open()].std() + TINY))
