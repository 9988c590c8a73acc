"""What is kept of an erased subject, so that its old responses do not bring it back."""

import math
from collections.abc import Iterable

import msgspec
import numpy as np
from msgspec import Struct


class Tombstone(Struct, array_like=True):
    """It holds hashes, and no name, id, item or score."""

    keys: bytes = b""  # sorted 64-bit hashes of its ids, and of each item together with its time
    summarised_until: float = -math.inf  # the time of the last response that only a summary held

    def holds(self, key: int) -> bool:
        keys = np.frombuffer(self.keys, np.int64)
        place = keys.searchsorted(key)
        return bool(place < len(keys) and keys[place] == key)

    def with_more(self, keys: Iterable[int], summarised_until: float) -> "Tombstone":
        joined = np.union1d(np.frombuffer(self.keys, np.int64), np.fromiter(keys, np.int64))
        return Tombstone(joined.tobytes(), max(self.summarised_until, summarised_until))

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Tombstone":
        return msgspec.msgpack.decode(data, type=cls)
