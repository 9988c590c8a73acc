"""The fixed part of a subject's record."""

from ..models.adaptive.rat import Window
from ..models.compiled import F32, F64, I32, I64, U8, U32, Flag, Record
from ..models.dynamics.detector import Detector
from ..models.filter import SubjectTerms


class Standing(Record):
    """The subject's current decision, less what the window can give again."""

    theta: F32
    next_item: I64
    bank_version: I32


class Episode(Record):
    """The subject's latest alarm, and the regression that it has not yet recovered from."""

    sequence: I64
    change: F32
    regressed: Flag
    recovery_level: F32


class Head(Record):
    key: I64
    sequence: I64
    errors: I64

    terms: SubjectTerms
    form_clock: F64  # time scales that the forms have lived through
    practice: F32  # the mean of log(1 + attempts at the skill) over its responses

    axis: U8
    time: F64  # the latest so far; NaN before any
    step: F64  # the highest so far
    last_step: F64
    version: I64
    jump: F32  # variance for the next site to carry

    session_key: I64
    sessions: I32
    session_length: I32

    window: Window
    detector: Detector
    episode: Episode
    standing: Standing


class SeenId(Record):
    key: I64
    arrival: U32  # Unix seconds
