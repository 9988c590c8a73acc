"""Carries HTTP requests to the partitions that own their subjects, and waits for the answers."""

import asyncio
import itertools
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .messages import Answer, ReplyTo, Submission, Transport

MAX_WAITING = 100_000  # responses
MAX_WAITING_BYTES = 256 * 1024 * 1024
ANSWER_SECONDS = 30


class BusyError(Exception):
    pass


@dataclass(slots=True)
class _Request:
    size: int
    answers: dict[int, Answer]
    done: asyncio.Future[None]


class RequestRouter:
    def __init__(self, transport: Transport) -> None:
        self.name = secrets.token_hex(8)
        self._transport = transport
        self._numbers = itertools.count()
        self._requests: dict[int, _Request] = {}
        self._waiting = self._waiting_bytes = 0

    async def ask(self, records: Sequence[tuple[str, bytes]], *, is_command: bool = False) -> list[Answer]:
        """Submits (subject, JSON) records. Raises `BusyError` at once, or `TimeoutError` with no answer."""
        count, size = len(records), sum(len(value) for _, value in records)
        if self._waiting + count > MAX_WAITING or self._waiting_bytes + size > MAX_WAITING_BYTES:
            raise BusyError
        number, name = next(self._numbers), self.name
        request = self._requests[number] = _Request(count, {}, asyncio.get_running_loop().create_future())
        self._waiting, self._waiting_bytes = self._waiting + count, self._waiting_bytes + size
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await self._transport.submit(
                    [
                        Submission(*record, ReplyTo(name, number, index, is_command))
                        for index, record in enumerate(records)
                    ]
                )
                await request.done
        finally:
            self._waiting, self._waiting_bytes = self._waiting - count, self._waiting_bytes - size
            del self._requests[number]
        return [request.answers[index] for index in range(count)]

    async def deliver(self, answers_by_worker: Mapping[str, list[Answer]]) -> None:
        for worker, answers in answers_by_worker.items():
            if worker == self.name:
                self.receive(answers)
            else:
                await self._transport.answer(worker, answers)

    def receive(self, answers: list[Answer]) -> None:
        for answer in answers:
            if request := self._requests.get(answer.request):
                request.answers[answer.index] = answer
                if len(request.answers) == request.size and not request.done.done():
                    request.done.set_result(None)

    def fail(self, numbers: set[int]) -> None:
        """Ends the wait of requests whose records will not be tried again."""
        for number in numbers:
            if (request := self._requests.get(number)) and not request.done.done():
                request.done.set_exception(OSError("the store did not take the responses"))
