"""The paths and queries of requests, in which any name stays one name."""

from collections.abc import Iterable
from urllib.parse import quote, urlencode


def scale_path(scale: str) -> str:
    return f"/v1/scales/{segment(scale)}"


def subject_path(scale: str, subject: str) -> str:
    return f"{scale_path(scale)}/subjects/{segment(subject)}"


def segment(name: str) -> str:
    if name == "":
        raise ValueError("a scale, a subject or an alert cannot have an empty name")
    # `quote` leaves dots, but "." and ".." would be read as steps in the path.
    return quote(str(name), safe="").replace(".", "%2E")


def query(**parameters: object) -> str:
    """A parameter that is None is left out, and one with several values is repeated.

    >>> query(session=None, candidates=["q1", "a&b"], limit=5)
    '?candidates=q1&candidates=a%26b&limit=5'
    """
    pairs: list[tuple[str, object]] = []
    for name, value in parameters.items():
        if isinstance(value, Iterable) and not isinstance(value, str):
            pairs += [(name, each) for each in value]
        elif value is not None:
            pairs.append((name, value))
    return f"?{urlencode(pairs)}" if pairs else ""
