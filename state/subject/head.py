"""The fixed part of a subject's record, and the rows of its lists that are no model's own."""

from ogive.models.adaptive.rat import Window
from ogive.models.compiled import F32, F64, I32, I64, U8, U16, U32, Flag, Record
from ogive.models.dynamics.contamination import Contrast
from ogive.models.dynamics.mix import Mix, Repeats, Scatter
from ogive.models.filter import Belief, SubjectTerms

WHOLE, ERRORS = 1, 2  # the keys of the detectors that are not over a skill


class LastDecision(Record):
    """The subject's current decision, less what the window can give again."""

    theta: F32
    next_item: I64
    bank_version: I32


class SkillSums(Record):
    """Over the subject's skills, each times its responses."""

    offsets: F64
    transients: F64
    responses: F32


class RunState(Record):
    """Consecutive responses of one version, step and session: one pass over a set of items."""

    number: I32
    start: I64  # its first sequence
    start_time: F64
    items: I32
    pairs: I32  # items that an earlier run also had
    returns: I32  # to an item of this same run, after others
    longest: I32  # the most items that any run had
    tests: I32  # runs that were compared with earlier ones
    has_returned: Flag  # since it last met a new item
    turns: U8  # from such a return to a new item, in all its runs


class Head(Record):
    key: I64
    sequence: I64
    errors: U32

    terms: SubjectTerms
    transient_clock: F64  # time scales that the transient effects have lived through
    age: F64  # seconds since its first response, by which it forgets
    practice: F32  # the mean of log(1 + attempts so far) over its skills, weighted by their responses
    skill_sums: SkillSums
    skill_mean: F32  # what its skills add to the level, on average over its responses
    repeats: Repeats

    arrival: U32  # of its latest response, in Unix seconds
    axis: U8
    time: F64  # the latest so far; NaN before any
    step: F64  # the highest so far
    last_step: F64
    version: I64
    jump: F32  # variance for the next site to carry

    session_key: I64
    sessions: I32
    session_length: I32

    cohort: I32  # of its latest tutor
    pace: F32  # that tutor's, as last believed
    correction: F32  # and how much of that tutor's it has taken
    pace_leverage: F32
    lessons: F32  # with that tutor, in hundreds
    taught: F32  # the part of its level that tutors' paces account for
    aided_streak: U8

    window: Window
    standing: LastDecision

    baseline: Belief  # the ability that the subject has had all along, unless a detector says otherwise
    edition: I32  # of the scale that the baseline was learned on
    error_baseline: Belief  # the log odds of no error
    mix: Mix
    scatter: Scatter
    contrast: Contrast
    run: RunState


class SeenId(Record):
    """The id of a response that counts for the subject, and is not in its own history."""

    key: I64
    arrival: U32  # Unix seconds


class Result(Record):
    """How one version did on one item in one run."""

    key: I64
    item: I64
    skill: I64  # the item's first; 0 for none
    version: I64
    step: F64
    run: I32
    score: F32  # the mean share over its samples
    samples: U16
    errors: U16


class StoredForecast(Record):
    """A forecast that was registered, and once its time has come, how it fared."""

    key: I64
    made: F64  # the subject's position then
    due: F64
    mean: F32
    sd: F32
    measured: F32  # the ability that later responses gave, carried back to `due`; NaN until then
    error_sd: F32  # of its difference from `mean`


class Output(Record):
    """One of the subject's outputs, as its judges have seen it so far."""

    key: I64
    judge: I64  # the first
    position: F64
    link: I64  # the judge of the grade that the next is read against; the three below are of that grade
    information: F32
    value: F32
    error: F32  # standardised
    grades: U8
