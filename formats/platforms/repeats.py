"""Platforms tell of one answer in several xAPI statements. These rules choose the one that counts."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct

from .outcomes import Reason

# The lower its rank, the closer a verb is to the answer itself. `passed` and `failed` take turns.
_RANKS = {"answered": 0, "responded": 0, "evaluated": 1, "passed": 2, "failed": 2, "completed": 3}
_RANKS |= {"attempted": 5}
_RANK_OF_OTHERS = 4


class Report(Struct, frozen=True, gc=False):
    """What one statement says of an answer, as far as it can show a repeat."""

    id: str | None
    subject: str
    item: str
    verb: str
    timestamp: str | None
    score: float
    parents: tuple[str, ...]  # the activities that the item is part of
    is_echo: bool  # its platform always tells of the answer in another statement too

    @property
    def rank(self) -> int:
        return _RANKS.get(self.verb, _RANK_OF_OTHERS)


def find_repeats(reports: Mapping[int, Report]) -> dict[int, Reason]:
    """The statements that must not count, under the keys that they were given, each with the reason.

    An activity whose parts are scored is their total. Of a subject's statements on one item, only those with
    the closest verb count, and of those only the first with each time stamp and score.
    """
    by_subject: dict[str, list[int]] = defaultdict(list)
    for key, report in reports.items():
        by_subject[report.subject].append(key)
    repeats: dict[int, Reason] = {}
    for keys in by_subject.values():
        repeats |= _repeats_of_subject({key: reports[key] for key in keys})
    return repeats


def _repeats_of_subject(reports: Mapping[int, Report]) -> dict[int, Reason]:
    wholes = set()
    closest: dict[str, int] = {}
    for report in reports.values():
        wholes |= set(report.parents) - {report.item}
        closest[report.item] = min(report.rank, closest.get(report.item, report.rank))

    repeats: dict[int, Reason] = {}
    counted = set()
    for key, report in reports.items():
        answer = report.item, report.timestamp, report.score
        if report.item in wholes:
            repeats[key] = "total"
        elif report.rank > closest[report.item] or answer in counted:
            repeats[key] = "repeat"
        elif report.timestamp:
            counted.add(answer)
    return repeats
