"""How far back a partition's state reaches on its topic, and how far its outputs have been sent."""

import msgspec


class Watermarks(msgspec.Struct, frozen=True):
    """Offsets. Records before `published` or `delivered` are measured again without sending that output."""

    origin: int | None  # the first that the state counts; None if it also holds what the topic never did
    published: int
    delivered: int  # to the webhook

    def to_bytes(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Watermarks":
        return msgspec.json.decode(data, type=cls)


NO_WATERMARKS = Watermarks(None, 0, 0)  # of the embedded service
