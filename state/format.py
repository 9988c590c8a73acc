"""The version of everything that Ogive stores, and the keys that stand for names."""

from xxhash import xxh3_64_intdigest

FORMAT_VERSION = 2


class StoreError(ValueError):
    """The store holds something that this service must not work on."""


def key_of(name: str) -> int:
    """A positive 63-bit key. Stored records depend on it, so it changes only with the format."""
    return xxh3_64_intdigest(name.encode()) >> 1 or 1
