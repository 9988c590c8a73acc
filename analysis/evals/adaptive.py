"""An adaptive eval of anything that can be called."""

import math
import uuid
from collections.abc import Callable, Iterable, Mapping, Sized
from pathlib import Path
from typing import Any

import msgspec

from ogive.formats.text.source import StrPath
from ogive.schema.events import Response, parse_response

from .benchmark import Benchmark, Estimate
from .service import Service

# Items in; out come their scores from 0 to 1, in order or by item, with None or NaN for an error.
Scorer = Callable[[list[str]], Iterable[Any] | Mapping[str, Any]]


class AdaptiveEval:
    """An eval that chooses each batch of items from the scores so far.

    It keeps each score as it comes, so after any failure `run` goes on from where it stopped.

    Args:
        benchmark: The items to choose from.
        subject: Whose scores these are. A log or a service needs it.
        version: The subject's version.
        scale: The scale in the log and in the service.
        log: A JSON Lines file to which scores are added. A new process goes on from there.
        client: A `Client` of a service to which scores are also sent.

    Raises:
        ValueError: A name cannot be used, or the log has a bad line.

    >>> import numpy as np
    >>> from ogive.models.bank import Bank
    >>> bank = Bank.of([str(n) for n in range(500)], a=3.0, b=np.linspace(-2, 2, 500))
    >>> result = AdaptiveEval(Benchmark.from_bank(bank)).run(lambda items: [int(n) < 350 for n in items])
    >>> result.items, result.low < 70 < result.high
    (50, True)
    """

    def __init__(
        self,
        benchmark: Benchmark,
        *,
        subject: str | None = None,
        version: str | None = None,
        scale: str = "default",
        log: StrPath | None = None,
        client: Service | None = None,
    ) -> None:
        if subject is None and (log or client):
            raise ValueError("a log or a service needs a `subject`, to tell whose scores these are")
        self.benchmark = benchmark
        self.scores: dict[str, float | None] = {}
        self._whose = {"subject": subject or "model", "version": version, "scale": scale}
        self._response(None, 0.0)  # a name that cannot be used is refused before anything is run
        self._client, self._unsent = client, list[Response]()
        self._log = Path(log) if log else None
        if self._log:
            self._resume(self._log)

    def run(self, scorer: Scorer, size: int = 50, batch: int = 5) -> Estimate:
        """Asks for `batch` items at a time until `size` have a score. Another item replaces one that errs.

        A call that goes on after a failure may ask again for the items that erred.

        Args:
            scorer: Takes a list of items. Gives their scores from 0 to 1, in order or by item, with None or
                NaN for an error.
            size: How many items to score.
            batch: How many to ask for at a time.

        Returns:
            The estimate of the full score.

        Raises:
            ValueError: A score is not from 0 to 1, or there are too few or too many.
            RuntimeError: `size` items gave no score.
        """
        if size < 1 or batch < 1:
            raise ValueError(f"`size` is {size} and `batch` is {batch}; both must be at least 1")
        if len(self.scores) - self._errors() < size:
            self.scores = {item: score for item, score in self.scores.items() if score is not None}
        self._send()
        while (wanted := size - len(self.scores) + (errors := self._errors())) > 0:
            if errors >= size:
                raise RuntimeError(f"{errors:,} items gave no score; mend the cause and call `run` again")
            if not (items := self.benchmark.choose(self.scores, min(batch, wanted))):
                break
            self._take(items, scorer(list(items)))
            self._send()
        return self.benchmark.estimate(self.scores, batch)

    def _errors(self) -> int:
        return sum(score is None for score in self.scores.values())

    def _take(self, items: list[str], scores: Iterable[Any] | Mapping[str, Any]) -> None:
        if isinstance(scores, Mapping):
            scores = [scores.get(item) for item in items]
        # In a list of another length, no score can be matched to its item. A generator is taken as it yields.
        if not isinstance(scores, Iterable) or (isinstance(scores, Sized) and len(scores) != len(items)):
            raise ValueError(f"{len(items)} items need {len(items)} scores, and got {scores!r:.80}")
        faults = []
        for item, score in zip(items, scores, strict=True):
            try:
                self._keep(self._response(item, None if score is None else float(score)))
            except (TypeError, ValueError):
                faults.append(f"the score of {item!r} is {score!r:.40}, and not a number from 0 to 1")
        if faults:
            raise ValueError(faults[0])

    def _response(self, item: str | None, score: float | None) -> Response:
        outcome: dict[str, Any] = (
            {"error": "no score"} if score is None or math.isnan(score) else {"score": score}
        )
        if item in self.benchmark.lower_is_better:
            outcome["lower_is_better"] = True
        return msgspec.convert({**self._whose, "id": uuid.uuid4().hex, "item": item, **outcome}, Response)

    def _keep(self, response: Response) -> None:
        self._remember(response)
        if self._log:
            with self._log.open("ab") as file:
                file.write(msgspec.json.encode(response) + b"\n")

    def _remember(self, response: Response) -> None:
        if response.item is not None:
            self.scores[response.item] = response.score
        if self._client:
            self._unsent.append(response)

    def _resume(self, log: Path) -> None:
        """What is read is sent again, which its ids make harmless."""
        with log.open("a+b") as file:
            file.seek(0)
            for number, line in enumerate(file, 1):
                try:
                    response = parse_response(line)
                except ValueError as error:
                    raise ValueError(f"{log}, line {number}: {error}") from None
                if all(getattr(response, name) == value for name, value in self._whose.items()):
                    self._remember(response)

    def _send(self) -> None:
        if self._client and self._unsent:
            self._client.send_many(self._unsent)
            self._unsent.clear()
