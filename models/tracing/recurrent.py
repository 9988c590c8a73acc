"""A recurrent state-space model: a GRU carries each subject's state, and corrects the filter's prediction.

    question_t = relu(W features_t + item and skill embeddings)
    logit_t    = the filter's logit + head(state_{t-1}, question_t)
    state_t    = GRU(state_{t-1}, question_t, score_t)

Histories are cut into segments. In training these are shuffled, and each starts from the state that the one
before it last ended in (Kapturowski et al., 2019). Predictions run through each history in order.
"""

import copy
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor, nn

from ogive.models.compiled import Array
from ogive.models.item_curve import logistic

from .features import features_of
from .log import Trace, TracingLog, clip_probabilities

_WIDTH = 48
_DRAW = 4 / _WIDTH  # keeps an item's own reading of the state from being learned faster than the head
_SEGMENT = 32
_BATCH = 64  # segments
_PREDICTED_AT_ONCE = 1024
_EPOCHS = 4
_MOST_UPDATES = 1200
_FEWEST_UPDATES = 60
_CHECKS = 4
_LEARNING_RATE = 0.006
_WEIGHT_DECAY = 0.1
_HELD_BACK = 0.05  # the share of segments that choose when to stop
_FEWEST_HELD_BACK = 32  # or a third of a small log's
_FEWEST_RESPONSES = 50  # for an item or a skill to get an embedding


class Inputs(NamedTuple):
    """By response, or by segment and place in it."""

    features: Tensor
    names: Tensor  # the embeddings of the item and of its skills; 0 is none
    base: Tensor  # the filter's logit
    score: Tensor

    def at(self, rows: Tensor) -> "Inputs":
        return Inputs._make(part[rows] for part in self)


class GruNetwork(nn.Module):
    def __init__(self, features: int, names: int) -> None:
        super().__init__()
        self.names = nn.EmbeddingBag(names, 3 * _WIDTH, mode="sum", padding_idx=0)
        self.question = nn.Linear(features, _WIDTH)
        self.answer = nn.Linear(3, _WIDTH)
        self.gru = nn.GRU(_WIDTH, _WIDTH, batch_first=True)
        self.hidden = nn.Linear(2 * _WIDTH, _WIDTH)
        self.head = nn.Linear(_WIDTH, 1)
        # The network starts as the filter, and leaves it only as far as the data ask.
        for weights in (self.names.weight, *self.head.parameters()):
            nn.init.zeros_(weights)

    def forward(self, inputs: Inputs, state: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (segments, places), and the states (segments, width) after the last place."""
        names = self.names(inputs.names.flatten(0, 1)).unflatten(0, inputs.base.shape)
        asks, teaches, draws_on = names.chunk(3, dim=-1)
        question = torch.relu(self.question(inputs.features) + asks)
        surprise = inputs.score - torch.sigmoid(inputs.base)
        answer = self.answer(torch.stack([2 * inputs.score - 1, 2 * surprise, surprise.abs()], dim=-1))
        after, _ = self.gru(question + answer + surprise[..., None] * teaches, state[None])
        before = torch.cat([state[:, None], after[:, :-1]], dim=1)
        hidden = torch.relu(self.hidden(torch.cat([before, question], dim=-1)))
        correction = self.head(hidden)[..., 0] + _DRAW * (before * draws_on).sum(-1)
        return inputs.base + correction, after[:, -1]


class Segments:
    """`rows` is (segments, places), with -1 after a history's end. A subject's segments are consecutive."""

    def __init__(self, log: TracingLog, device: torch.device) -> None:
        order = np.argsort(log.subject, kind="stable")
        lengths = np.bincount(log.subject)
        position = np.arange(len(log)) - np.repeat(lengths.cumsum() - lengths, lengths)
        is_start = position % _SEGMENT == 0
        rows = np.full((is_start.sum(), min(_SEGMENT, lengths.max())), -1)
        rows[is_start.cumsum() - 1, position % _SEGMENT] = order
        self.rows = torch.tensor(rows, device=device)
        self.depth = position[is_start] // _SEGMENT  # how many of the subject's segments came before
        self._continues = torch.tensor(self.depth > 0, device=device)[:, None]
        self._ends = torch.zeros(len(rows), _WIDTH, device=device)

    def run(self, network: GruNetwork, inputs: Inputs, chosen: Array) -> tuple[Tensor, Tensor]:
        """The rows of the chosen segments, and their logits."""
        at = torch.tensor(chosen, device=self.rows.device)
        rows = self.rows[at]
        logits, ends = network(inputs.at(rows), self._ends[at - 1] * self._continues[at])
        self._ends[at] = ends.detach()
        return rows[rows >= 0], logits[rows >= 0]

    def loss(self, network: GruNetwork, inputs: Inputs, chosen: Array) -> Tensor:
        rows, logits = self.run(network, inputs, chosen)
        return nn.functional.binary_cross_entropy_with_logits(logits, inputs.score[rows])


@dataclass(frozen=True)
class Recurrent:
    network: GruNetwork
    centre: Array  # of each feature, and its spread
    spread: Array
    items: Array  # each item's embedding; the last serves those never seen
    skills: Array

    @classmethod
    def fit(cls, log: TracingLog, seed: int = 0) -> Self:
        features = features_of(log, _base_of(log))
        items = _embeddings(log.item, 0)
        skills = _embeddings(log.skill_pairs()[1], items.max())
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            network = GruNetwork(features.shape[1], max(items.max(), skills.max()) + 1).to(device())
        model = cls(network, features.mean(axis=0), features.std(axis=0) + 0.01, items, skills)
        _train(network, model._inputs(log, features), Segments(log, device()), np.random.default_rng(seed))
        return model

    def predict(self, log: TracingLog) -> Trace:
        base = _base_of(log)
        inputs = self._inputs(log, features_of(log, base))
        segments = Segments(log, device())
        logits = np.empty(len(log))
        order = np.argsort(segments.depth, kind="stable")
        with torch.no_grad():
            for wave in np.split(order, np.bincount(segments.depth).cumsum()[:-1]):
                for chosen in _batches(wave, _PREDICTED_AT_ONCE):
                    rows, found = segments.run(self.network, inputs, chosen)
                    logits[rows.cpu().numpy()] = found.cpu().numpy()
        return Trace(clip_probabilities(logistic(logits)), base.ability + logits - logit(base.expected))

    @property
    def parameters(self) -> dict[str, float]:
        return {"weights": sum(weights.numel() for weights in self.network.parameters())}

    @property
    def free_parameters(self) -> None:
        return None

    def _inputs(self, log: TracingLog, features: Array) -> Inputs:
        items = self.items[np.minimum(log.item, len(self.items) - 1)]
        skills = self.skills[np.minimum(log.skills, len(self.skills) - 1)]  # NO_SKILL is the last too
        parts = (
            ((features - self.centre) / self.spread).clip(-6, 6),
            np.column_stack([items, skills]),
            logit(_base_of(log).expected).astype(np.float32),
            log.score.astype(np.float32),
        )
        return Inputs._make(torch.from_numpy(part).to(device()) for part in parts)


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _base_of(log: TracingLog) -> Trace:
    """Without the filter the network starts from an even chance."""
    return log.filtered or Trace(np.full(len(log), 0.5), np.zeros(len(log)))


def _embeddings(names: Array, taken: int) -> Array:
    is_common = np.append(np.bincount(names) >= _FEWEST_RESPONSES, False)
    return np.asarray((taken + is_common.cumsum()) * is_common)


def _batches(segments: Array, size: int) -> list[Array]:
    return np.array_split(segments, math.ceil(len(segments) / size))


def _train(network: GruNetwork, inputs: Inputs, segments: Segments, random: np.random.Generator) -> None:
    """Leaves the network with the weights that did best on the segments held back."""
    shuffled = random.permutation(len(segments.rows))
    count = max(math.ceil(_HELD_BACK * len(shuffled)), min(_FEWEST_HELD_BACK, math.ceil(len(shuffled) / 3)))
    held_back, training = np.split(shuffled, [min(count, _PREDICTED_AT_ONCE)])
    if len(training) == 0:
        return
    per_epoch = math.ceil(len(training) / _BATCH)
    updates = min(max(_EPOCHS * per_epoch, _FEWEST_UPDATES), _MOST_UPDATES)
    epochs = (_batches(random.permutation(training), _BATCH) for _ in range(math.ceil(updates / per_epoch)))
    batches = [batch for epoch in epochs for batch in epoch][:updates]
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _LEARNING_RATE, updates, pct_start=0.1, cycle_momentum=False
    )

    def checked() -> tuple[float, dict[str, Tensor]]:
        with torch.no_grad():
            return segments.loss(network, inputs, held_back).item(), copy.deepcopy(network.state_dict())

    best = checked()
    for update, chosen in enumerate(batches, 1):
        optimizer.zero_grad()
        segments.loss(network, inputs, chosen).backward()
        optimizer.step()
        schedule.step()
        if (updates - update) % (updates // _CHECKS) == 0:
            best = min(best, checked(), key=lambda check: check[0])
    network.load_state_dict(best[1])
