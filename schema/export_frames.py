"""How an export travels: frames of a kind, a length and a body, of which the last holds the cursor."""

import struct

RESPONSES = b"R"  # an Arrow IPC stream, as is the next
ABILITIES = b"A"
END = b"E"

HEADER = struct.Struct("<cQ")


def frame(kind: bytes, body: bytes) -> bytes:
    return HEADER.pack(kind, len(body)) + body
