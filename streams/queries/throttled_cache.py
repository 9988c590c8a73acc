"""Results that are costly to make, shared by all who watch them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

Value = TypeVar("Value")

_IDLE_SECONDS = 120.0
_MOST_KEYS = 256


@dataclass
class _Entry(Generic[Value]):
    value: Value | None = None
    version: Hashable = None
    made_at: float = 0.0
    took: float = 0.0
    making: asyncio.Task[None] | None = None
    expiry: asyncio.TimerHandle | None = None


class ThrottledCache(Generic[Value]):
    """Makes a value again only when it is asked for, and after a rest in proportion to what it last took.

    So a cheap value is always fresh, and a costly one takes a bounded share of the time, however many ask.
    One that nobody asks for is forgotten.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry[Value]] = {}

    async def get(
        self,
        key: Hashable,
        make: Callable[[], Awaitable[Value]],
        *,
        rest: float,
        patience: float | None = None,
        version: Hashable = None,
    ) -> Value | None:
        """A fresh value if it comes within `patience` seconds, or else the last one, if there is one.

        `rest` is in seconds for each second of making. A value is not made again for the same `version`.
        """
        entry = self._touch(key)
        is_current = version is not None and version == entry.version
        if not entry.making and not is_current and time.monotonic() >= entry.made_at + rest * entry.took:
            entry.making = asyncio.create_task(self._make(entry, make, version))
        if (making := entry.making) and (await asyncio.wait([making], timeout=patience))[0]:
            entry.making = None if entry.making is making else entry.making
            making.result()
        return entry.value

    async def _make(
        self, entry: _Entry[Value], make: Callable[[], Awaitable[Value]], version: Hashable
    ) -> None:
        started = time.monotonic()
        entry.value, entry.version = await make(), version
        entry.made_at = time.monotonic()
        entry.took = entry.made_at - started
        entry.making = None  # after a failure it stays, until someone has been told

    def _touch(self, key: Hashable) -> _Entry[Value]:
        entry = self._forget(key) if key in self._entries else _Entry[Value]()
        if len(self._entries) == _MOST_KEYS:
            self._forget(next(iter(self._entries)))
        entry.expiry = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._forget, key)
        self._entries[key] = entry
        return entry

    def _forget(self, key: Hashable) -> _Entry[Value]:
        entry = self._entries.pop(key)
        if entry.expiry:
            entry.expiry.cancel()
        return entry
