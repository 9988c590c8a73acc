"""Who else took part in each response: its judge, tutor or opponent, as records for the kernel."""

from typing import NamedTuple

from ogive.models.compiled import F64, I32, I64, Array, Flag, Record


class ResponseFacets(Record):
    subject: I32  # rows of the parameter tables; NOBODY where absent, or where the table is full
    opponent: I32
    judge: I32
    tutor: I32
    is_pair: Flag
    is_aided: Flag
    is_kin: Flag  # the judge is of the subject's family
    log_length: F64  # of the output, or of its ratio to the opponent's; NaN where absent
    output: I64  # 0 where nothing can link two grades
    names_output: Flag
    judge_key: I64
    tutor_key: I64
    position: F64


class Facets(NamedTuple):
    """Empty of contexts and readings on a scale that has no such parties."""

    contexts: Array
    readings: Array
    contenders: Array
    judges: Array
    tutors: Array
