"""Decides whether a request is served: by the page that made it, and by its token."""

import re
from base64 import b64decode
from ipaddress import ip_address

from aiohttp import web
from yarl import URL

from ogive.schema.access import ForbiddenError, Grant, Keyring, Right
from ogive.schema.settings import Settings

_GRANT = web.RequestKey("grant", Grant)


class Guard:
    """Raises `ValueError` for settings under which the service must not listen."""

    def __init__(self, settings: Settings) -> None:
        is_local = _is_loopback(settings.host)
        if not is_local and not settings.tokens:
            raise ValueError(
                f"listening on {settings.host!r} would open every subject to the network: set `tokens` first"
            )
        self._keyring, public = Keyring(settings.tokens), URL(settings.public_url)
        self._own_names = {"localhost", public.host} if is_local else None
        self._own_origin = str(public.origin()) if settings.url and public.absolute else None

    def check_origin(self, request: web.Request) -> None:
        """Any page in a browser can reach loopback, directly or under a name that it points there."""
        if self._is_from_foreign_page(request):
            raise ForbiddenError("pages from other origins may not use this service")
        name = re.sub(r":\d*$", "", request.host).strip("[]").lower()
        if self._own_names and name not in self._own_names and not _is_loopback(name):
            raise ForbiddenError(f"this service does not answer to the name {name!r}; set `url` to allow it")

    def admit(self, request: web.Request, right: Right) -> None:
        request[_GRANT] = grant = self._keyring.grant(_secret_in(request))
        if not grant.has(right):
            raise ForbiddenError(f"this token has no right to {right}")
        if scale := request.match_info.get("scale"):
            grant.require(scale)

    def _is_from_foreign_page(self, request: web.Request) -> bool:
        header = request.headers.get
        if (origin := header("Origin")) is not None:
            return origin != self._own_origin and origin.partition("://")[2] != request.host
        # An image, a script or a frame comes with no origin. So does a link, which may pass.
        is_foreign = header("Sec-Fetch-Site") in ("cross-site", "same-site")
        return is_foreign and header("Sec-Fetch-Dest") != "document"


def grant_of(request: web.Request) -> Grant:
    return request[_GRANT]


def _secret_in(request: web.Request) -> str | None:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            return b64decode(credentials).partition(b":")[2].decode()
        except ValueError:
            return None
    return credentials.strip() if scheme.lower() == "bearer" else None


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
