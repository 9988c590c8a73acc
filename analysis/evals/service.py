"""What evals ask of a running service."""

from collections.abc import Iterable
from typing import Protocol

from ogive.schema.events import Response
from ogive.schema.outputs import Decision, ItemResult


class Service(Protocol):
    """The methods of `ogive.streams.Client` that evals call."""

    def send_many(self, responses: Iterable[Response]) -> list[Decision]: ...

    def export_bank(self, scale: str) -> bytes: ...

    def results(self, subject: str, scale: str, *, version: str) -> list[ItemResult]: ...
