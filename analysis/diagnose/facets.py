"""Finds the conditions under which scores were collected: items, judges, occasions, tags and columns."""

import re
from collections.abc import Sequence

import polars as pl

from ogive.analysis.whole_tables import some_of
from ogive.models.compiled import Array
from ogive.models.diagnostics.generalizability import MOST_FACETS
from ogive.schema.column_names import RESPONSE_COLUMNS

MOST_LEVELS = 50  # of a tag or a further column; with more it is a label, or an outcome
_REPEATED_SHARE = 0.2
_NAMED_TAG = re.compile(r"([^=:]+?)\s*[=:]\s*(.+)", re.DOTALL)
_MOST_TAGS = 200  # the commonest


def facets_of(table: pl.DataFrame, named: Sequence[str], notes: list[str]) -> dict[str, Array]:
    """Each row's level of each facet, from 0, with `subject` first. The table's subjects are numbers."""
    subject = table["subject"]
    item = table["item"]
    facets = {"subject": subject, "item": item}
    if "judge" in table:
        facets["judge"] = _levels(*table.select("judge", "^judge_version$"))
    conditions = {name: table[name] for name in named} | _tags(table)
    conditions |= {name: table[name] for name in ("group",) if name in table}
    for name, column in (conditions | ({} if named else _designed_columns(table, notes))).items():
        levels = _levels(column)
        if levels.n_unique() > MOST_LEVELS and name not in named:
            notes.append(f"{name!r} is no facet, for it has over {MOST_LEVELS} values (see --facet)")
        elif not is_fixed_by(levels, subject):
            facets[f"{name} (tag)" if name in (*facets, "occasion", "repeat") else name] = levels
        elif name in named:
            notes.append(f"{name!r} is no facet, for it does not vary within any subject")
    facets |= _occasions(table, list(facets.values()))
    names = [name for name, levels in facets.items() if name == "subject" or levels.n_unique() > 1]
    if len(names) > MOST_FACETS:
        notes.append(f"a study takes {MOST_FACETS} facets, so it leaves out {some_of(names[MOST_FACETS:])}")
    return {name: facets[name].to_numpy() for name in names[:MOST_FACETS]}


def is_fixed_by(column: pl.Series, key: pl.Series) -> bool:
    return pl.DataFrame({"key": key, "value": column}).n_unique() == key.n_unique()


def _levels(*columns: pl.Series) -> pl.Series:
    """Numbers the combinations of values. An empty cell is a value too."""
    texts = (each.list.sort().list.join(";") if each.dtype == pl.List else each for each in columns)
    key = pl.DataFrame({str(at): column for at, column in enumerate(texts)}).to_struct()
    return key.rank("dense").cast(pl.Int32) - 1


def _occasions(table: pl.DataFrame, others: list[pl.Series]) -> dict[str, pl.Series]:
    """Sessions; or else, where the same answer is often given again, its first, second, ... time."""
    if "session" in table and not is_fixed_by(table["session"], table["subject"]):
        return {"occasion": _levels(table["session"])}
    if table.height * (1 - _REPEATED_SHARE) < (cell := _levels(*others)).n_unique():
        return {}
    order = pl.col("time").fill_null(0).rank("ordinal") - 1 if "time" in table else pl.int_range(pl.len())
    return {"occasion": table.select(order.over(cell).cast(pl.Int32)).to_series()}


def _designed_columns(table: pl.DataFrame, notes: list[str]) -> dict[str, pl.Series]:
    """Further columns that the item or the judge fixes, or under whose values answers were repeated.

    Any other may be an outcome, such as the option chosen or the time taken, which no design controls.
    """
    found = {}
    for column in table.select(pl.exclude(*RESPONSE_COLUMNS)):
        if column.dtype.is_nested() or is_fixed_by(column, table["subject"]):
            continue
        if any(is_fixed_by(column, table[name]) for name in ("item", "judge") if name in table):
            if column.n_unique() <= MOST_LEVELS:
                found[column.name] = column
            continue
        answer = table.select("subject", "item")
        if answer.n_unique() <= (1 - _REPEATED_SHARE) * answer.hstack([column]).n_unique():
            found[column.name] = column
        else:
            notes.append(f"the column {column.name!r} may be an outcome; if it is a condition, use --facet")
    return found


def _tags(table: pl.DataFrame) -> dict[str, pl.Series]:
    """`format=short` is a level of the facet `format`. Plain tags that never meet in a row form one facet."""
    if "tags" not in table:
        return {}
    tags = table["tags"] if table["tags"].dtype == pl.List else table["tags"].cast(pl.String).str.split(";")
    tags = tags.cast(pl.List(pl.String))
    labels = (
        tags.explode().drop_nulls().alias("tag").value_counts().sort("count", "tag", descending=[True, False])
    )
    facets: dict[str, list[str]] = {}
    plain: list[tuple[list[str], pl.Series]] = []  # the labels of a facet, and the rows that have one of them
    for label in labels["tag"].head(_MOST_TAGS):
        if match := _NAMED_TAG.fullmatch(label):
            facets.setdefault(match[1], []).append(label)
            continue
        rows = tags.list.contains(label).fill_null(False)
        at = next((at for at, (_, taken) in enumerate(plain) if not (taken & rows).any()), len(plain))
        members, taken = plain[at] if at < len(plain) else ([], rows)
        plain[at : at + 1] = [([*members, label], taken | rows)]
    for members, _ in plain:
        name = "/".join(sorted(members)[:3])
        if len(members) > 3:
            name += "/..."
        facets[name] = members
    return {
        name: tags.list.filter(pl.element().is_in(members)).list.first() for name, members in facets.items()
    }
