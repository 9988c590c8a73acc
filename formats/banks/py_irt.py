"""The `parameters.json` and `best_parameters.json` that py-irt writes."""

import json
import re

import msgspec
from msgspec import Struct

from ogive.formats.text.json_documents import read_elements
from ogive.formats.text.source import Source

_START = re.compile(rb'\W*\{\s*("(ability|diff|disc)"\s*:\s*\[|"(irt_model|item_ids)")')
_MEANING_OF_LAMBDAS = {"3pl": "guess", "4pl": "upper"}


class _Export(Struct):
    item_ids: dict[int, str | int]
    diff: list[float | list[float]]
    disc: list[float | list[float]] = []
    lambdas: list[float] = []
    irt_model: str = ""


def is_export(source: Source) -> bool:
    return bool(_START.match(source.bytes.peek(64)))


def read_items(source: Source) -> list[dict[str, str]]:
    """Each item's cells, as a bank in CSV would have them."""
    try:
        export = msgspec.convert(json.loads(next(read_elements(source))), _Export, str_keys=True)
    except msgspec.ValidationError as error:
        raise source.error(None, f"is not a file of parameters as py-irt writes it: {error}") from None
    columns: dict[str, list[float]] = {"b": _of_one_dimension(source, export.diff)}
    if export.disc:
        columns["a"] = _of_one_dimension(source, export.disc)
    if export.lambdas:
        if export.irt_model not in _MEANING_OF_LAMBDAS:
            raise source.error(None, "has `lambdas`, whose meaning needs an `irt_model` of 3pl or 4pl")
        columns[_MEANING_OF_LAMBDAS[export.irt_model]] = export.lambdas
    if any(export.item_ids.keys() != set(range(len(values))) for values in columns.values()):
        raise source.error(None, "does not have one value of each parameter for each of its `item_ids`")
    return [
        {"item": str(name)} | {parameter: repr(values[at]) for parameter, values in columns.items()}
        for at, name in sorted(export.item_ids.items())
    ]


def _of_one_dimension(source: Source, values: list[float | list[float]]) -> list[float]:
    vectors = [value if isinstance(value, list) else [value] for value in values]
    for vector in vectors:
        if len(vector) != 1:
            raise source.error(None, f"has {len(vector)} dimensions, and a bank may have one")
    return [vector[0] for vector in vectors]
