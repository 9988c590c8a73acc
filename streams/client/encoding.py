"""How a client writes a response."""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from ogive.schema.events import InvalidResponseError, Response, check_response
from ogive.schema.events import encode as encode

ResponseLike = Response | Mapping[str, Any]


def with_id(response: ResponseLike) -> Response:
    """Gives a response that has no id a random one, which makes it safe to deliver twice.

    A mapping is read by the service's own rules, and raises `InvalidResponseError` if it breaks them.
    """
    if not isinstance(response, Response):
        response = check_response(response)
    return response if response.id else msgspec.structs.replace(response, id=secrets.token_urlsafe(12))


def with_ids(responses: Iterable[ResponseLike]) -> Iterator[Response]:
    """`with_id` for each response. An error says which one is at fault."""
    if isinstance(responses, Mapping | str | bytes) or not isinstance(responses, Iterable):
        raise ValueError(f"expected a list of responses, not a {type(responses).__name__}")
    for index, response in enumerate(responses):
        try:
            yield with_id(response)
        except InvalidResponseError as fault:
            raise InvalidInListError(fault, index) from None


class InvalidInListError(InvalidResponseError):
    def __init__(self, fault: InvalidResponseError, index: int) -> None:
        super().__init__(fault.cause, None, f"response {index}: {fault}")
        self.field = fault.field
        self.index = index
