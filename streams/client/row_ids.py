"""Ids for the rows of a file that have none, which are the same in every export that holds those rows."""

from collections import Counter
from collections.abc import Sequence

from msgspec.json import encode
from xxhash import xxh3_128_digest

from ogive.schema.events import Response

_ID_BYTES = 12


class RowIds:
    """For one file. Two rows that are alike in it get different ids, so both count.

    >>> answer = Response("ada", 1, "q1", time=60)
    >>> first, second = RowIds().of([answer, answer])
    >>> first == second, [first] == RowIds().of([Response("ada", 0, "q1", time=60)])
    (False, True)
    """

    def __init__(self) -> None:
        self._alike = Counter[bytes]()
        self._last_of_subject: dict[tuple[str, str], bytes] = {}

    def of(self, responses: Sequence[Response]) -> list[str]:
        """For the file's next rows."""
        digests = {row: self._by_order(each) for row, each in enumerate(responses) if each.time is None}
        # Attempts that share a date are numbered by their scores, since each export may sort them anew.
        timed = [row for row, each in enumerate(responses) if each.time is not None]
        for row in sorted(timed, key=lambda row: (responses[row].error or "", responses[row].score or 0.0)):
            digests[row] = self._by_time(responses[row])
        return [digests[row][:_ID_BYTES].hex() for row in range(len(responses))]

    def _by_time(self, response: Response) -> bytes:
        """The score is left out where an item tells the row apart, so a regraded row replaces the old one."""
        digest = xxh3_128_digest(encode([*_identity(response), None if response.item else response.score]))
        self._alike[digest] += 1
        return xxh3_128_digest(b"%b%d" % (digest, self._alike[digest]))

    def _by_order(self, response: Response) -> bytes:
        """With no time, a row is the same only after the same rows of its subject, as in a growing file."""
        subject = response.scale, response.subject
        content = encode([*_identity(response), response.score, response.error])
        digest = xxh3_128_digest(self._last_of_subject.get(subject, b"") + content)
        self._last_of_subject[subject] = digest
        return digest


def _identity(response: Response) -> tuple[object, ...]:
    """Stored ids depend on this, so it must not change."""
    return (
        response.scale,
        response.subject,
        response.item,
        response.time,
        response.version,
        response.step,
        response.judge,
        response.judge_version,
        response.output,
        response.opponent,
        response.session if response.time is None else None,
    )
