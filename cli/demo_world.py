"""The simulated truth behind `ogive demo`."""

from datetime import UTC, datetime

import msgspec
import numpy as np
from scipy.special import expit

from ..models.bank import Bank
from ..models.compiled import Array
from ..models.dynamics.prior import DAY
from ..streams.client import Client
from ..streams.events import Response, iso_time

_SKILLS = ("fractions", "equations", "geometry")
_START = datetime(2026, 3, 1, 9, tzinfo=UTC).timestamp()
# Ability, then the day and size of its change. Models with no change have a size of zero.
_MODELS = {
    "model-a": (1.2, 19, -1.0),
    "model-b": (0.6, 0, 0.0),
    "model-c": (-0.4, 15, 0.9),
    "model-d": (0.1, 0, 0.0),
}


class World:
    WEEKS, TEST_LENGTH, DAYS = 10, 12, 28

    def __init__(self, seed: int) -> None:
        random = self._random = np.random.default_rng(seed)
        skills = [(_SKILLS[number % len(_SKILLS)],) for number in range(600)]
        names = [f"{skill}-{number}" for number, (skill,) in enumerate(skills)]
        self.bank = Bank.of(
            names, a=random.uniform(0.6, 2.2, 600), b=random.normal(0, 1.2, 600), skills=skills
        )
        self.learners = [f"learner-{number:03}" for number in range(120)]
        self._first_abilities, self._weekly_gains = random.normal(-0.3, 0.9, 120), random.gamma(2, 0.02, 120)
        self._prompt_difficulties = np.sort(random.normal(0, 1, 300))
        self._sent: list[Response] = []

    def learner_abilities(self, week: int) -> Array:
        return self._first_abilities + week * self._weekly_gains

    def stories(self) -> dict[str, str]:
        stories = {}
        for model, (_, day, size) in _MODELS.items():
            date = iso_time(_START + day * DAY)[:10]
            stories[model] = f"really moved by {size:+.1f} logits on {date}" if size else "never changed"
        return stories

    def sit_test(self, client: Client, week: int) -> None:
        """Every learner answers whatever the service asks next."""
        rows, session = {name: row for row, name in enumerate(self.bank.items)}, f"week-{week}"
        asked = [client.next(name, "school", session=session).next_item or "" for name in self.learners]
        for minute in range(self.TEST_LENGTH):
            items, time = [rows[name] for name in asked], _START + week * 7 * DAY + minute * 60
            scores = self._scores(self.bank.a[items] * (self.learner_abilities(week) - self.bank.b[items]))
            answers = zip(self.learners, scores, asked, strict=True)
            responses = [Response(*answer, "school", time=time, session=session) for answer in answers]
            asked = [decision.next_item or "" for decision in client.send_many(responses)]
            self._sent += responses

    def serve_traffic(self, client: Client, day: int) -> None:
        """After ten days the prompts come from the harder part of the pool, through no fault of a model."""
        pool, responses = np.arange(0 if day < 10 else 130, len(self._prompt_difficulties)), []
        for second in range(0, 36_000, 240):
            prompts = self._random.choice(pool, len(_MODELS))
            abilities = np.array(
                [ability + size * (day >= since) for ability, since, size in _MODELS.values()]
            )
            scores, time = (
                self._scores(abilities - self._prompt_difficulties[prompts]),
                _START + day * DAY + second,
            )
            answers = zip(_MODELS, scores, prompts, strict=True)
            responses += [
                Response(model, score, f"prompt-{n}", "models", time=time) for model, score, n in answers
            ]
        client.send_many(responses)
        self._sent += responses

    def log(self) -> bytes:
        return msgspec.json.Encoder().encode_lines(self._sent)

    def _scores(self, logits: Array) -> list[float]:
        return list(map(float, self._random.random(len(logits)) < expit(logits)))
