"""Gives each client library the keywords for a `KafkaSecurity`, and fetches tokens for SASL OAUTHBEARER."""

import asyncio
import ssl
import threading
import time
from base64 import b64encode
from functools import lru_cache
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

import aiokafka.abc
import kafka.net.sasl.oauth
import msgspec

from ogive.schema.kafka_security import KafkaSecurity

_REPLY_SECONDS = 10
_SHARE_OF_LIFETIME = 0.8  # after which a token is replaced, as in Kafka's Java client


def aiokafka_options(security: KafkaSecurity) -> dict[str, Any]:
    return _options(security, _AsyncProvider)


def kafka_python_options(security: KafkaSecurity) -> dict[str, Any]:
    return _options(security, _BlockingProvider)


def _options(security: KafkaSecurity, provider: type) -> dict[str, Any]:
    options = security.client_options()
    if security.mechanism == "OAUTHBEARER":
        options["sasl_oauth_token_provider"] = provider(security)
    return options


class _Provider:
    def __init__(self, security: KafkaSecurity) -> None:
        self._security = security

    def extensions(self) -> dict[str, str]:
        return self._security.extensions

    def _current_token(self) -> str:
        """A file is read for each connection, since another program renews it."""
        security = self._security
        if security.token_file:
            try:
                return security.token_file.read_text("utf-8-sig").strip()
            except OSError as error:
                raise OSError(
                    f"`kafka_security.token_file` {security.token_file}: {error.strerror}"
                ) from None
        assert security.password
        secret = security.password.get_secret_value()
        ca_file = security.ca_file and str(security.ca_file)
        return _endpoint(security.token_url, security.username, secret, security.scope, ca_file).token()


class _BlockingProvider(_Provider, kafka.net.sasl.oauth.AbstractTokenProvider):  # type: ignore[misc]
    def token(self) -> str:
        return self._current_token()


class _AsyncProvider(_Provider, aiokafka.abc.AbstractTokenProvider):  # type: ignore[misc]
    async def token(self) -> str:
        return await asyncio.to_thread(self._current_token)


class _Granted(msgspec.Struct):
    access_token: str
    expires_in: float = 60.0  # seconds; a server need not say


class _TokenEndpoint:
    """OAuth 2's client credentials grant (RFC 6749, section 4.4)."""

    def __init__(self, url: str, client_id: str, secret: str, scope: str | None, ca_file: str | None) -> None:
        form = {"grant_type": "client_credentials"}
        if scope:
            form["scope"] = scope
        self._url = url
        self._body = urlencode(form).encode()
        self._account = b64encode(f"{quote_plus(client_id)}:{quote_plus(secret)}".encode()).decode()
        self._context = ssl.create_default_context()
        if ca_file:
            self._context.load_verify_locations(ca_file)
        self._lock = threading.Lock()
        self._token = ""
        self._renew_at = 0.0

    def token(self) -> str:
        with self._lock:
            if time.time() >= self._renew_at:
                granted = self._ask()
                self._token = granted.access_token
                self._renew_at = time.time() + _SHARE_OF_LIFETIME * granted.expires_in
            return self._token

    def _ask(self) -> _Granted:
        request = Request(self._url, self._body, {"Accept": "application/json"})
        request.add_unredirected_header("Authorization", f"Basic {self._account}")
        try:
            with urlopen(request, timeout=_REPLY_SECONDS, context=self._context) as reply:
                return msgspec.json.decode(reply.read(), type=_Granted, strict=False)
        except HTTPError as error:
            problem = f"answered {error.code}; check `username`, `password` and `scope`"
        except (OSError, HTTPException) as error:
            problem = f"did not answer: {getattr(error, 'reason', error)}"
        except msgspec.MsgspecError:
            problem = "answered with no `access_token`"
        raise OSError(f"`kafka_security.token_url` {problem}")


_endpoint = lru_cache(_TokenEndpoint)  # so that all the clients of a process share one token
