"""How a client writes a response."""

import secrets
from typing import Any

import msgspec

from ogive.schema.events import Response


def with_id(response: Response) -> Response:
    """Gives a response that has no id a random one, which makes it safe to deliver twice."""
    return response if response.id else msgspec.structs.replace(response, id=secrets.token_urlsafe(12))


def _builtin(value: Any) -> Any:
    """Scores and candidates often come from NumPy, pandas or PyTorch."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a response cannot hold a {type(value).__name__}")


encode = msgspec.json.Encoder(enc_hook=_builtin).encode
