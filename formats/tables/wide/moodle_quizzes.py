"""Keeps apart the questions of different Moodle quizzes, each of which has a `Q. 1`."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from ogive.formats.tables.batches import Batch, map_distinct
from ogive.formats.text.cells import fitted

# Moodle names a download COURSE-QUIZ-grades, and a browser numbers a second one.
_DOWNLOAD = re.compile(r"(.+-.+)-grades(?: ?\(\d+\))?")


@dataclass
class _Quiz:
    first_file: str
    title: str | None
    questions: frozenset[str]
    subjects: set[str]
    response_ids: set[str]
    suffix: str = ""

    def may_be(self, other: "_Quiz") -> bool:
        """For reports with no attempt in common. Those of one quiz are then of different students."""
        if self.title and other.title and self.title != other.title:
            return False
        return self.questions == other.questions and self.subjects.isdisjoint(other.subjects)


class MoodleQuizzes:
    """The quizzes among files that are read together. The first keeps the plain names of its questions."""

    def __init__(self) -> None:
        self._quizzes: list[_Quiz] = []

    def named_apart(self, file: str, batch: Batch) -> Batch:
        """`batch` is a whole report."""
        download = _DOWNLOAD.fullmatch(Path(file).stem)
        report = _Quiz(
            first_file=file,
            title=download[1] if download else None,
            questions=batch.items_named_by_place,
            subjects=set(batch.cells["subject"].unique()),
            response_ids=set(batch.cells["id"]),
        )
        quiz, note = self._quiz_of(report)
        quiz.subjects |= report.subjects
        quiz.response_ids |= report.response_ids
        items = map_distinct(batch.cells["item"], lambda name: fitted(name + quiz.suffix), pl.String)
        notes = [*batch.notes, note] if note else batch.notes
        return replace(batch, cells=batch.cells.with_columns(items), notes=notes)

    def _quiz_of(self, report: _Quiz) -> tuple[_Quiz, str | None]:
        """The quiz, and what the user should know of the choice."""
        for quiz in self._quizzes:
            if not quiz.response_ids.isdisjoint(report.response_ids):
                return quiz, None
        for quiz in self._quizzes:
            if quiz.may_be(report):
                return quiz, f"taken to be the quiz of {quiz.first_file}, given to other students"
        self._quizzes.append(report)
        if len(self._quizzes) == 1:
            return report, None
        report.suffix = f" ({report.title or Path(report.first_file).stem})"
        if any(quiz.suffix == report.suffix for quiz in self._quizzes[:-1]):
            report.suffix = f" (quiz {len(self._quizzes)})"
        return report, f"taken to be another quiz, so the names of its items end in {report.suffix.strip()!r}"
