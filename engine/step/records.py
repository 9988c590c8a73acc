"""The records that the kernel reads and writes for each response."""

from typing import NamedTuple

from ogive.models.compiled import F64, I32, I64, U8, Array, Flag, Record

ANY_ITEM = -1  # the response names no candidates, so selection may choose from the whole catalog


class Observation(Record):
    """A response, with its names replaced by rows and keys."""

    slot: I32  # of the subject
    item: I32  # its row in the scale
    skill_set: I32  # 0: the item's own
    points: F64  # above the lowest score; NaN for an error
    is_ungraded: Flag  # the error is the grader's, and says nothing of the subject
    out_of: F64
    score_type: U8  # 0: the item's or the scale's
    time: F64  # NaN where absent, as is `step`
    step: F64
    version: I64  # 0 where absent, as is `session`
    session: I64
    feedback: Flag
    candidate_count: I32  # or ANY_ITEM
    is_joint: Flag  # measured through a judge or an opponent, or on a scale where others are
    judge: I64  # a key; 0 for none
    has_sole_judge: Flag  # the scale has had at most one judge so far
    is_repeat: Flag  # it gets the current decision, and changes nothing


class StepOutcome(Record):
    """The numbers from which a decision is built."""

    sequence: I64
    expected: F64  # the share of the item's range, as predicted before the response
    theta: F64
    se: F64
    skill_set: I32
    reason: U8  # why the test stops, as in `rules.REASONS`
    aided_streak: U8
    next_item: I64  # a key; 0 for none
    chosen_before: I64  # for a repeat or a query: the item that the subject was already given


class ObservationBatch(NamedTuple):
    observations: Array
    candidates: Array  # every response's candidate items, end to end
    arrivals: Array  # Unix seconds, or NaN for a file
