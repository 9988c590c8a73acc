"""Where a platform's own records keep the fields of a response.

Every reader of files imports this, so it leaves Pydantic and the settings alone until they are needed.
"""

from collections.abc import Mapping as AnyMapping
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from msgspec import Struct

from .column_names import LIST_FIELDS, RESPONSE_COLUMNS

Scalar = str | bool | int | float
_FILTERS = ("where", "unless")


class Rule(Struct, frozen=True, forbid_unknown_fields=True):
    """How one field is made. A rule with no `path` and no `value` leaves the field out."""

    path: str | tuple[str, ...] = ()  # the values of several are joined
    value: Scalar | None = None  # where the path has none
    values: dict[str, Scalar] = {}  # translations
    split: str | None = None  # what separates the names in a list
    unit: Literal["s", "ms", "us", "ns"] = "s"  # of `seconds`, or of a time that is a number

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path,) if isinstance(self.path, str) else self.path


@dataclass(frozen=True)
class Condition:
    path: str
    texts: tuple[str, ...]
    is_wanted: bool

    def accepts(self, text: str | None) -> bool:
        return (comparable(text or "") in self.texts) == self.is_wanted


@dataclass(frozen=True)
class Mapping:
    """Fields that have no rule are looked for under their usual names.

    >>> mapping = Mapping.parse({"subject": "user.id", "where": {"kind": ["Answer", "Retry"]}})
    >>> mapping.rules["subject"].paths, mapping.conditions[0].accepts("answer")
    (('user.id',), True)
    """

    rules: dict[str, Rule] = field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()
    keeps_unscored: bool = False  # an empty or NaN score is then an unscored sample, and no bad row

    def __bool__(self) -> bool:
        return bool(self.rules or self.conditions)

    @property
    def paths(self) -> list[str]:
        of_rules = [path for rule in self.rules.values() for path in rule.paths]
        return of_rules + [condition.path for condition in self.conditions]

    @classmethod
    def parse(cls, setting: object) -> "Mapping":
        """Takes the setting as TOML or JSON gives it. Raises `ValueError` naming the entry at fault."""
        if isinstance(setting, Mapping):
            return setting
        if not isinstance(setting, AnyMapping):
            raise ValueError('a mapping is a table, such as {"subject": "user.id"}')
        rules = {name: _rule(name, given) for name, given in setting.items() if name not in _FILTERS}
        conditions = [
            Condition(path, texts, is_wanted=kind == "where")
            for kind in _FILTERS
            for path, texts in _listed(kind, setting.get(kind, {}))
        ]
        return cls(rules, tuple(conditions))

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_plain_validator_function(cls.parse)


def as_text(value: object) -> str:
    """A JSON value as a cell of a table would hold it."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode().removesuffix(".0")


def comparable(text: str) -> str:
    """Spreadsheets change letter case, and pandas writes 1 as 1.0."""
    return text.casefold().removesuffix(".0")


def _rule(name: str, given: object) -> Rule:
    if name not in RESPONSE_COLUMNS:
        raise ValueError(f"`{name}` is not a field of a response, nor `where` or `unless`")
    if given in (False, "false"):  # a variable gives the word
        return Rule()
    try:
        rule = msgspec.convert(given if isinstance(given, AnyMapping) else {"path": given}, Rule)
    except msgspec.ValidationError as error:
        raise ValueError(f"`{name}` is not valid: {error}") from None
    if not all(rule.paths) or not (rule.paths or rule.value is not None):
        raise ValueError(f"`{name}` needs a `path` or a `value`")
    if rule.unit != "s" and name not in ("time", "seconds"):
        raise ValueError(f"`{name}` cannot have a `unit`; only `time` and `seconds` can")
    if rule.split is not None and not (rule.split and name in LIST_FIELDS):
        raise ValueError(
            f"`{name}` cannot have this `split`, which is a separator for {', '.join(LIST_FIELDS)}"
        )
    return rule


def _listed(kind: str, given: object, above: str = "") -> list[tuple[str, tuple[str, ...]]]:
    """Each path of a filter with its values. TOML turns a dotted key into nested tables."""
    if isinstance(given, AnyMapping):
        return [each for key, value in given.items() for each in _listed(kind, value, f"{above}.{key}")]
    values = given if isinstance(given, list | tuple) else [given]
    if not (above and values and all(isinstance(value, Scalar) for value in values)):
        raise ValueError(
            f'`{kind}{above}` needs paths with a value or a list of them, like {{type = "answer"}}'
        )
    return [(above[1:], tuple(comparable(as_text(value)) for value in values))]
