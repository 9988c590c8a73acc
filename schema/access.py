"""Who may do what."""

import hashlib
import hmac
import re
from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

Right = Literal["send", "read", "administer"]

MIN_SECRET_LENGTH = 16


class UnknownTokenError(Exception):
    pass


class ForbiddenError(Exception):
    pass


class Token(BaseModel):
    """One entry of the `tokens` setting. Without `scales` it holds for all of them."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    secret: SecretStr | None = None
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")] | None = None
    rights: Annotated[frozenset[Right], Field(min_length=1)]
    scales: Annotated[frozenset[str], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _check_secret(self) -> Self:
        if (self.secret is None) == (self.sha256 is None):
            raise ValueError("give either `secret` or its `sha256`")
        if self.digest == _digest(""):
            raise ValueError("the secret is empty")
        if self.secret and not re.fullmatch(rf"[!-~]{{{MIN_SECRET_LENGTH},}}", self._text):
            raise ValueError(f"`secret` needs {MIN_SECRET_LENGTH} or more ASCII characters, without spaces")
        return self

    @property
    def digest(self) -> bytes:
        return bytes.fromhex(self.sha256) if self.sha256 else _digest(self._text)

    @property
    def _text(self) -> str:
        return self.secret.get_secret_value().strip() if self.secret else ""  # files end in a line break


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


class Grant(NamedTuple):
    """What the sender of a request may do. The right to administer includes the others.

    >>> grant = Grant(frozenset({"read"}), frozenset({"algebra"}))
    >>> grant.has("read"), grant.has("send"), grant.covers("algebra"), grant.covers("default")
    (True, False, True, False)
    """

    rights: frozenset[Right]
    scales: frozenset[str] | None  # None: all
    name: str | None = None  # of the token

    def has(self, right: Right) -> bool:
        return right in self.rights or "administer" in self.rights

    def covers(self, scale: str) -> bool:
        return self.scales is None or scale in self.scales

    def require(self, scale: str) -> None:
        if not self.covers(scale):
            raise ForbiddenError(f"this token is not for the scale {scale!r}")


class Keyring:
    """The service's tokens. With none, everyone may do everything."""

    def __init__(self, tokens: Mapping[str, Token]) -> None:
        self._grants = [
            (token.digest, Grant(token.rights, token.scales, name)) for name, token in tokens.items()
        ]
        names: dict[bytes, str] = {}
        for name, token in tokens.items():
            if (first := names.setdefault(token.digest, name)) != name:
                raise ValueError(f"the tokens {first!r} and {name!r} have the same secret")

    def grant(self, secret: str | None) -> Grant:
        """Compares with every token, so the time taken tells nothing of any secret."""
        if not self._grants:
            return Grant(frozenset(get_args(Right)), None)
        if not secret:
            raise UnknownTokenError("this service needs a token; for Ogive's commands, set OGIVE_TOKEN")
        given = _digest(secret)
        if found := [grant for digest, grant in self._grants if hmac.compare_digest(digest, given)]:
            return found[0]
        raise UnknownTokenError("this service knows no such token")
