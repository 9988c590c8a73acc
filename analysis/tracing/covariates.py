"""What is known of each subject, as numbers that its growth may depend on."""

import numpy as np
import polars as pl

from ogive.analysis.whole_tables import groups_of_subjects
from ogive.formats.tables.batches import ROW, read_batches
from ogive.formats.text.cells import ABSENT, to_number
from ogive.formats.text.delimited import Header
from ogive.formats.text.source import StrPath, open_source
from ogive.models.compiled import Array
from ogive.schema.column_names import RESPONSE_COLUMNS, explain_missing

MAX_COVARIATES = 200

_SUBJECT = {"subject": RESPONSE_COLUMNS["subject"]}


def read_subjects(path: StrPath) -> pl.DataFrame:
    r"""Reads what is known of each subject, for the `subjects` of `trace`.

    Args:
        path: A table with a `subject` column, and a row for each subject.

    Returns:
        The table. A further column is numeric if all its cells are, and else text.

    Raises:
        ValueError: The file has no `subject` column or no rows, or a line cannot be read.

    >>> from pathlib import Path
    >>> from ogive.streams.tracing import read_subjects
    >>> _ = Path("subjects.csv").write_text("subject,age,school\ns1,12,north\n")
    >>> read_subjects("subjects.csv").rows()
    [('s1', 12.0, 'north')]
    """
    with open_source(str(path)) as source:

        def choose(header: Header) -> dict[str, int]:
            if not (key := header.columns(source, _SUBJECT)):
                raise source.error(header.line, explain_missing("subject", header.names, _SUBJECT))
            # The prefix keeps a user's column from being taken for one of the reader's own.
            others = {f":{name}": at for at, name in enumerate(header.names) if name and at != key["subject"]}
            return key | others

        batches = list(read_batches(source, _SUBJECT, choose))
        for batch in batches:
            for line, row in batch.unreadable.items():
                raise source.error(line, row.problem or "is not a JSON object")
        if not any(len(batch.cells) for batch in batches):
            raise source.error(None, "has no subjects")
    cells = pl.concat([batch.cells for batch in batches], how="diagonal")
    decimal_comma = batches[0].header.decimal_comma
    return cells.select("subject", *(_typed(column, decimal_comma) for column in cells.drop(ROW, "subject")))


def _typed(texts: pl.Series, decimal_comma: bool) -> pl.Series:
    present = [text for text in texts.drop_nulls().unique() if text.lower() not in ABSENT]
    numbers = {text: to_number(text, decimal_comma) for text in present}
    if numbers and None not in numbers.values():
        texts = texts.replace_strict(numbers, default=None, return_dtype=pl.Float64)
    return texts.alias(texts.name.removeprefix(":"))


def covariates_of(table: pl.DataFrame, subjects: pl.DataFrame | None, notes: list[str]) -> dict[str, Array]:
    """From `group` and from the table of subjects, in the order in which subjects first respond."""
    known = table.select("subject").unique(maintain_order=True)
    if subjects is not None:
        known = _joined(known, subjects, notes)
    if "group" in table and "group" not in known:
        if (groups := groups_of_subjects(table)) is None:
            notes.append("`group` varies within a subject, so growth does not depend on it")
        elif groups.drop_nulls().n_unique() > MAX_COVARIATES // 2:
            notes.append(f"`group` has over {MAX_COVARIATES // 2} values, so growth does not depend on it")
        else:
            known = known.with_columns(groups)
    columns = known.drop("subject").get_columns()
    widths = {each.name: 1 if each.dtype.is_numeric() else each.n_unique() for each in columns}
    if sum(widths.values()) > MAX_COVARIATES:
        widest = max(widths, key=widths.__getitem__)
        raise ValueError(
            f"the subjects have {sum(widths.values()):,} covariates, and the limit is {MAX_COVARIATES};"
            f" each value of a text column is one, and {widest!r} has {widths[widest]:,}"
        )
    return {name: values for column in columns for name, values in _encoded(column).items() if values.any()}


def _joined(known: pl.DataFrame, subjects: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    if "subject" not in subjects:
        raise ValueError("the table of subjects has no `subject` column")
    subjects = subjects.cast({"subject": pl.String}).drop_nulls("subject")
    for name in subjects.filter(pl.col("subject").is_duplicated())["subject"]:
        raise ValueError(f"the table of subjects lists {name!r} twice")
    if (missing := len(known.join(subjects, "subject", how="anti"))) == len(known):
        raise ValueError(
            f"the table of subjects has none of those that responded, such as {known.item(0, 0)!r}"
        )
    if missing:
        notes.append(f"subjects that the table of subjects lacks, and that count as average: {missing:,}")
    return known.join(subjects, "subject", how="left", maintain_order="left")


def _encoded(column: pl.Series) -> dict[str, Array]:
    """A number in standard deviations, and text as a mark for each value. An empty cell is the mean."""
    if column.dtype.is_numeric():
        values = column.cast(pl.Float64).to_numpy()
        return {column.name: _centred(values, np.isfinite(values), standardise=True)}
    texts = column.cast(pl.String)
    is_known = column.is_not_null().to_numpy()
    return {
        f"{column.name}={value}": _centred(texts.eq_missing(value).to_numpy().astype(float), is_known)
        for value in texts.drop_nulls().unique().sort()
    }


def _centred(values: Array, is_known: Array, standardise: bool = False) -> Array:
    known = values[is_known]
    if len(np.unique(known)) < 2:
        return np.zeros(len(values))
    return np.asarray(np.where(is_known, values - known.mean(), 0.0) / (known.std() if standardise else 1.0))
