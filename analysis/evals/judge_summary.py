"""What a comparison says of its judges."""

from msgspec import Struct


class Judges(Struct):
    """The runs' judges. `shift` is their part of the overall change, in points, with a 95% interval."""

    old: list[str]
    new: list[str]
    links: int  # outputs that several judges graded
    shift: float | None  # None if too few links tell it
    low: float | None
    high: float | None
    regrade: list[str]  # outputs of OLD, or else its items, that would settle it
