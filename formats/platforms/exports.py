"""The tables of ASSISTments and DataShop, told by their columns, as ready-made mappings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ogive.schema.column_names import plain_name
from ogive.schema.mapping import Condition, Rule

from .outcomes import Reason

_ASSISTMENTS = ("user_id", "problem_id", "correct")
_ASSISTMENTS_LOGS = ("order_id", "problem_log_id")
_STUDENT, _PROBLEM, _STEP = "Anon Student Id", "Problem Name", "Step Name"
_ATTEMPT = "Attempt At Step"
_OUTCOMES = ("Correct First Attempt", "First Attempt", "Outcome")
_POINTS: dict[str, str | bool | int | float] = {"correct": 1, "incorrect": 0, "hint": 0, "1": 1, "0": 0}
_STEP_TIMES = ("First Transaction Time", "Step Start Time", "Step End Time")
_DURATIONS = ("Step Duration (sec)", "Duration (sec)")
_SKILL_MODEL = re.compile(r"kc\((?!singlekc\)|uniquestep\)).*\)")  # DataShop adds these two to every data set

# The columns by which the header of an export is found.
MARKS = (*_ASSISTMENTS_LOGS, _STUDENT, _PROBLEM, _STEP, *_OUTCOMES)


@dataclass(frozen=True)
class PlatformExport:
    """Rows with one `id` are one answer. They are put in the order of the column `order`, or else of time."""

    rules: dict[str, Rule]
    conditions: dict[Reason, Condition] = field(default_factory=dict)
    order: str | None = None


def recognise(names: Sequence[str]) -> PlatformExport | None:
    if _among(names, *_ASSISTMENTS) == _ASSISTMENTS and _among(names, *_ASSISTMENTS_LOGS):
        return _assistments(names)
    if len(_among(names, _STUDENT, _PROBLEM)) == 2 and _among(names, *_OUTCOMES):
        return _datashop(names)
    return None


def _assistments(names: Sequence[str]) -> PlatformExport:
    log = _among(names, *_ASSISTMENTS_LOGS)[0]
    rules = {"subject": Rule("user_id"), "item": Rule("problem_id"), "id": Rule(log)}
    if _among(names, "skill_id"):
        rules["skill"] = Rule("skill_id", split="_")
    if _among(names, "start_time"):
        rules["time"] = Rule("start_time")
    if _among(names, "ms_first_response"):
        rules["seconds"] = Rule("ms_first_response", unit="ms")
    if _among(names, "answer_id"):  # it is filled for multiple choice alone
        rules["choice"] = Rule("answer_id")
    return PlatformExport(rules, order=log if log == "order_id" else None)


def _datashop(names: Sequence[str]) -> PlatformExport:
    outcome, item = _among(names, *_OUTCOMES)[0], _among(names, _PROBLEM, _STEP)
    rules = {"subject": Rule(_STUDENT), "item": Rule(item), "score": Rule(outcome, values=_POINTS)}
    if models := [name for name in names if _SKILL_MODEL.fullmatch(plain_name(name))]:
        rules["skill"] = Rule(models[0], split="~~")
    if _among(names, "Transaction Id"):
        rules["id"] = Rule("Transaction Id")
    elif times := _among(names, *_STEP_TIMES):
        rules["time"] = Rule(times[0])
        rules["id"] = Rule((_STUDENT, *item, *_among(names, "Problem View"), times[0]))
    if durations := _among(names, *_DURATIONS):
        rules["seconds"] = Rule(durations[0])
    conditions: dict[Reason, Condition] = {}
    if _among(names, _ATTEMPT):
        conditions["not_an_answer"] = Condition(_ATTEMPT, ("",), is_wanted=False)
        conditions["later_attempt"] = Condition(_ATTEMPT, ("1",), is_wanted=True)
    conditions["ungraded"] = Condition(outcome, tuple(_POINTS), is_wanted=True)
    return PlatformExport(rules, conditions)


def _among(names: Sequence[str], *wanted: str) -> tuple[str, ...]:
    present = set(map(plain_name, names))
    return tuple(name for name in wanted if plain_name(name) in present)
