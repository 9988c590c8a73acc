"""The simulated truth behind `ogive demo`."""

from datetime import UTC, datetime
from itertools import product
from typing import NamedTuple

import msgspec
import numpy as np
from scipy.special import expit

from ogive.models.bank import Bank
from ogive.models.compiled import Array
from ogive.models.dynamics.prior import DAY
from ogive.schema.events import Response, iso_time
from ogive.streams.client import Client

_SKILLS = ("fractions", "equations", "geometry")
_START = datetime(2026, 3, 1, 9, tzinfo=UTC).timestamp()
_GRADED_TWICE = 0.2
_PROMPTS_A_DAY = 150  # for each model


class _Course(NamedTuple):
    """A model's ability or a judge's severity: it moves by `change`, evenly over so many `days`."""

    start: float
    change: float = 0.0
    since: int = 0
    days: int = 1

    def on(self, day: int) -> float:
        return self.start + self.change * min(max((day + 1 - self.since) / self.days, 0), 1)


_MODELS = {
    "model-a": _Course(1.5, -1.0, since=19),
    "model-b": _Course(0.9),
    "model-c": _Course(0.1),
    "model-d": _Course(-0.6),
}
_JUDGES = {"judge-x": _Course(-0.3), "judge-y": _Course(0.0, 1.2, since=8, days=6), "judge-z": _Course(0.3)}
_JUDGES_SHARES = (0.25, 0.5, 0.25)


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
        self._prompt_difficulties = random.normal(0, 1, 100)
        self._sent: list[Response] = []

    def learner_abilities(self, week: int) -> Array:
        return self._first_abilities + week * self._weekly_gains

    def stories(self) -> dict[str, str]:
        stories = {}
        for name, (_, change, since, days) in (_JUDGES | _MODELS).items():
            moved = "grew harsher" if name in _JUDGES else "got worse"
            when = ("on " if days == 1 else f"over {days} days from ") + iso_time(_START + since * DAY)[:10]
            stories[name] = (
                f"really {moved} by {abs(change):.1f} logits {when}" if change else "never changed"
            )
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
        """One judge grades each output, and a second grades some."""
        random, responses, names = self._random, [], list(_JUDGES)
        for turn, (model, course) in product(range(_PROMPTS_A_DAY), _MODELS.items()):
            prompt = random.integers(len(self._prompt_difficulties))
            quality = course.on(day) - self._prompt_difficulties[prompt] + random.normal(0, 1.3)
            grades, time = 1 + (random.random() < _GRADED_TWICE), _START + (day + turn / _PROMPTS_A_DAY) * DAY
            for row in random.choice(len(names), grades, replace=False, p=_JUDGES_SHARES):
                # The output's luck and the judge's noise together are about as wide as a logistic error.
                score = float(quality + random.normal(0, 1.1) > _JUDGES[names[row]].on(day))
                responses.append(
                    Response(
                        model,
                        score,
                        f"prompt-{prompt}",
                        "models",
                        time=time,
                        judge=names[row],
                        output=f"{model}/{day}/{turn}",
                    )
                )
        client.send_many(responses)
        self._sent += responses

    def log(self) -> bytes:
        return msgspec.json.Encoder().encode_lines(self._sent)

    def _scores(self, logits: Array) -> list[float]:
        return list(map(float, self._random.random(len(logits)) < expit(logits)))
