"""Reading subjects for a metric, which the watch list and the skill survey both do."""

from collections.abc import Iterable

import numpy as np

from ogive.schema.outputs import SubjectSummary
from ogive.state.scale.scale import Scale
from ogive.streams.queries.queries import NotFoundError, Queries

MAX_SKILL_LABELS = 20  # on each scale

_SHORTEST_REST, _LONGEST_REST = 2.0, 60.0
_SUBJECTS_PER_SECOND, _RESPONSES_PER_SECOND = 20, 25_000  # which keep reading to a few percent of a core
_MISSES_PER_SECOND = 100


async def read_subject(queries: Queries, scale: str, subject: str) -> SubjectSummary | None:
    """A judged or paired subject is as the last joint solve left it: a metric is not worth another."""
    try:
        return await queries.subject(scale, subject, solves=False)
    except NotFoundError:
        return None


def busiest_skills(scale: Scale) -> list[str]:
    responses = scale.skills.terms["responses"][: len(scale.skills)]
    return [scale.skills.names[row] for row in np.argsort(-responses, kind="stable")[:MAX_SKILL_LABELS]]


def rest_after(read: Iterable[SubjectSummary | None]) -> float:
    """Looking for a subject that is not there costs a fraction of reading one."""
    seconds = sum(
        1 / _SUBJECTS_PER_SECOND + each.responses / _RESPONSES_PER_SECOND if each else 1 / _MISSES_PER_SECOND
        for each in read
    )
    return min(max(seconds, _SHORTEST_REST), _LONGEST_REST)
