"""Runs a test once with each HTTP client."""

import asyncio
from contextlib import contextmanager

import pytest

from ogive.streams import AsyncClient, Client


class Awaited:
    """Calls the methods of an `AsyncClient`, and waits for each."""

    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, name):
        method = getattr(self._client, name)
        return lambda *arguments, **keywords: self._runner.run(method(*arguments, **keywords))


@contextmanager
def awaited_client(url, **options):
    with asyncio.Runner() as runner:
        client = Awaited(AsyncClient(url, **options), runner)
        try:
            yield client
        finally:
            client.close()


@pytest.fixture(params=[Client, awaited_client], ids=["blocking", "async"])
def connect(request):
    return request.param
