"""Turns the attempts at a quiz into responses."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from ogive.formats.platforms.outcomes import Reason
from ogive.formats.platforms.quizzes import Quiz
from ogive.formats.tables.batches import ROW, Batch, map_distinct
from ogive.formats.tables.times import TimeReader
from ogive.formats.text.cells import as_choice, digest, fitted, to_number
from ogive.formats.text.delimited import Header
from ogive.formats.text.source import Source

from .grid import Grid
from .headings import SUMMARY_ROW, is_number_in_a_list, role_of
from .subjects import full_names, identifiers, numbered_where_shared, turns
from .summaries import Mask, Points


def quiz_responses(source: Source, grid: Grid, quiz: Quiz) -> Batch:
    """Each response has an id from its attempt and question, so a later download adds only what is new."""
    is_summary = _summary_rows(grid, quiz)
    skipped: Counter[Reason] = Counter({"summary": int(is_summary.sum())})
    grid = grid.without(is_summary)
    if not len(grid):
        return Batch(grid.header, grid.lines.to_frame(), 1.0, skipped=skipped)

    texts = grid.stacked(question.points for question in quiz.questions)
    points, maxima = _points_and_maxima(source, grid, quiz, texts)
    is_graded = (maxima > 0).sum(axis=0) > 0
    is_scored = ~np.isnan(points) & (maxima > 0)
    is_filled = texts.is_not_null().to_numpy().reshape(-1, len(grid)).T
    skipped["ungraded"] = int((is_filled & ~is_scored)[:, is_graded].sum())

    notes: list[str] = []
    answers = {question.answer for question, graded in zip(quiz.questions, is_graded, strict=True) if graded}
    attempts = _attempts(source, grid, quiz, [grid[at] for at in quiz.labels if at not in answers], notes)
    rows, columns = np.nonzero(is_scored)
    items = pl.Series([question.name for question in quiz.questions])
    cells = attempts[rows].with_columns(
        item=items[columns],
        id=pl.col("id") + "-" + map_distinct(items, digest, pl.String)[columns],
        # A penalty counts as no points, and extra credit as full points.
        score=pl.Series(np.clip(points, 0, maxima)[is_scored]).cast(pl.String),
        max_score=pl.Series(maxima[is_scored]).cast(pl.String),
    )
    choices = map_distinct(grid.stacked(question.answer for question in quiz.questions), as_choice, pl.String)
    if choices.count():
        cells = cells.with_columns(choice=choices[columns * len(grid) + rows])
    return Batch(
        Header(cells.columns),
        cells,
        1.0,
        skipped=skipped,
        is_unordered=True,
        notes=notes,
        items_named_by_place=frozenset(items if quiz.is_by_place else ()),
    )


def _summary_rows(grid: Grid, quiz: Quiz) -> Mask:
    """Moodle's averages have a label in place of a name, and nothing that describes an attempt."""
    labels = [grid[at] for at in quiz.labels]
    if len(labels) < 2:
        return np.zeros(len(grid), bool)
    filled = np.sum([column.is_not_null().to_numpy() for column in labels], axis=0)
    is_named_so = labels[0].str.contains(SUMMARY_ROW).fill_null(False).to_numpy()
    has_time = np.any([grid[at].is_not_null().to_numpy() for at in quiz.times], axis=0)
    return np.asarray((is_named_so | (filled <= 1)) & ~has_time)


def _points_and_maxima(source: Source, grid: Grid, quiz: Quiz, texts: pl.Series) -> tuple[Points, Points]:
    """A cell holds `0.50`, or `0.50 / 1`, or words such as "Requires grading"."""
    points = grid.numbers(texts, lambda text: to_number(text.partition("/")[0], decimal_comma=True))
    has_digits = grid.numbers(texts, lambda text: float(bool(re.match(r"[^/]*\d", text)))) == 1
    for row, column in np.argwhere(has_digits & np.isnan(points)).tolist():
        text = texts[column * len(grid) + row]
        problem = f"{text[:40]!r} under {quiz.questions[column].name[:40]!r} is not a number of points"
        raise source.error(grid.lines[row], problem)
    in_cells = grid.numbers(texts, lambda text: to_number(text.partition("/")[2], decimal_comma=True))
    in_header = np.array([question.maximum for question in quiz.questions], float)
    maxima = np.where(np.isnan(in_cells), in_header, in_cells)
    is_unstated = np.isnan(maxima).all(axis=0) & ~np.isnan(points).all(axis=0)
    maxima[:, is_unstated] = np.fmax(np.fmax.reduce(points[:, is_unstated], axis=0), 1)
    return points, maxima


def _attempts(
    source: Source, grid: Grid, quiz: Quiz, labels: Sequence[pl.Series], notes: list[str]
) -> pl.DataFrame:
    """The fields that all responses of a row share."""
    times = [seconds for at in quiz.times if (seconds := _seconds(source, grid, at)) is not None]
    if not times:
        notes.append("its dates could not be read, so the responses have no `time`; ISO 8601 always can be")
    # The start of an attempt is known before its end, and stays as it is.
    marks = zip(*(times[-1:] or labels or [grid.lines]), strict=True)
    occasions = pl.Series(map(digest, marks), dtype=pl.String)
    subjects = _subjects(grid, quiz, labels, occasions, notes)
    keys = zip(subjects, occasions, turns(subjects, [occasions]), strict=True)
    fields = {ROW: grid.lines, "subject": subjects, "id": pl.Series([digest(*key) for key in keys])}
    if times:
        fields["time"] = pl.select(pl.coalesce(times)).to_series().cast(pl.String)
    if quiz.section is not None:
        fields["group"] = map_distinct(grid[quiz.section], fitted, pl.String)
    return pl.DataFrame(fields)


def _subjects(
    grid: Grid, quiz: Quiz, labels: Sequence[pl.Series], occasions: pl.Series, notes: list[str]
) -> pl.Series:
    """An id if the row has one, or else a name, or else a name made for that one attempt."""
    parts = [column for column in labels if role_of(column.name) == "name"]
    names = full_names(parts or [grid[at] for at in quiz.names])
    if quiz.student_id is not None:
        ids: pl.Series | None = grid[quiz.student_id]
    elif names is None:
        ids = identifiers(labels)
    else:  # each class has its number 1
        ids = identifiers([column for column in labels if not is_number_in_a_list(column.name)])
        if ids is None and (numbers := identifiers(labels)) is not None:
            ids = names + " (" + numbers + ")"
    if ids is None and names is None:
        notes.append("no column has the students' names, ids or addresses, so each attempt is a subject")
    if ids is None:
        ids = pl.repeat(None, len(grid), dtype=pl.String, eager=True)
    anonymous = "anonymous-" + occasions
    names = anonymous if names is None else names.fill_null(anonymous)
    names = pl.select(pl.when(ids.is_null()).then(names)).to_series()
    return ids.fill_null(numbered_where_shared(names, turns(names), notes))


def _seconds(source: Source, grid: Grid, position: int) -> pl.Series | None:
    """The column as Unix seconds, if it holds dates and nothing else."""
    # Google writes the other zones that are called CST as offsets.
    texts = grid[position].replace("-", None).str.replace(" CST$", " GMT-6").alias("time")
    if not texts.count() or texts.str.contains(r"^[0-9.,]*$|^[^0-9]*$").all():
        return None
    reader = TimeReader(source.name, lambda: iter([pl.DataFrame([grid.lines, texts])]))
    seconds = reader.seconds(texts, decimal_comma=False)
    return seconds if seconds.count() == texts.count() else None
