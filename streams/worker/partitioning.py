"""Which partition a subject belongs to, also once it has been erased and only a hash stands for it."""

import hashlib
from functools import lru_cache

from aiokafka.partitioner import murmur2

from ogive.state.subjects import names_of

_HASH_BYTES = 4


@lru_cache(1 << 16)
def partition_hash(subject: str) -> int:
    """As the Java client and kafka-python partition."""
    return int(murmur2(subject.encode()) & 0x7FFFFFFF)


def tombstone_field(subject_field: bytes) -> bytes:
    """It starts with the hash that places it, which a restore into other partitions needs."""
    place = partition_hash(names_of(subject_field)[1]).to_bytes(_HASH_BYTES)
    return place + hashlib.blake2b(subject_field, digest_size=12).digest()


def partition_of_tombstone(field: bytes, partitions: int) -> int:
    return int.from_bytes(field[:_HASH_BYTES]) % partitions
