"""What it means to send a response's id again. Streams, files and whole tables all go by these rules."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import msgspec

from .events import Response
from .outputs import Status


class Sending(NamedTuple):
    """One of the records that have had an id."""

    content: Hashable
    revision: int | None = None
    void: bool = False

    @classmethod
    def of(cls, response: Response) -> "Sending":
        """Its content is what two sendings of one response agree in, through whichever door they came."""
        skills = (response.skill,) if isinstance(response.skill, str) else response.skill or None
        tags = tuple(sorted(response.tags)) if response.tags else None
        plain = msgspec.structs.replace(response, skill=skills, tags=tags, candidates=None, revision=None)
        return cls(msgspec.structs.astuple(plain), response.revision, response.void)


def against_earlier(sending: Sending, earlier: Sequence[Sending]) -> tuple[Status, bool]:
    """The status of a sending whose id is known, and whether it takes the place of the earlier ones.

    `earlier` has those that took effect.
    """
    revisions = [each.revision for each in earlier if each.revision is not None]
    highest = max(revisions, default=-1)
    is_higher = sending.revision is not None and sending.revision > highest
    if not is_higher:
        is_lower = sending.revision is not None and sending.revision < highest
        if is_lower or any(sending.content == each.content for each in earlier):
            return "repeat", False
        if earlier[-1].void:
            return "voided", False
    return "voided" if sending.void else "replaced", True


def standing(sendings: Sequence[Sending]) -> int | None:
    """The place of the sending that counts in the end, or None if the response is void.

    >>> standing([Sending("2 of 6"), Sending("5 of 6"), Sending("2 of 6")])
    1
    """
    taken = [sendings[0]]
    place = 0
    for later, sending in enumerate(sendings[1:], 1):
        _, takes_effect = against_earlier(sending, taken)
        if takes_effect:
            taken.append(sending)
            place = later
    return None if taken[-1].void else place
