"""The results of a quiz as Moodle, Canvas and Google Forms save them: a row for each attempt.

Each is told by the shape of its header and not by its words, which follow the user's language.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ogive.formats.text.cells import fitted, is_heading_of_row_names, to_number
from ogive.schema.column_names import RESPONSE_COLUMNS, find_columns, plain_name

_MOST_COLUMNS = 10_000  # a wider table is a benchmark's, and searching its rows would be slow
_NUMBER = r"\d+(?:[.,]\d+)?"
_MOODLE_QUESTION = re.compile(rf".*\S /({_NUMBER})")  # Q. 1 /2.00
_MOODLE_GRADE = re.compile(rf".*\S/{_NUMBER}")  # Grade/10.00
_MOODLE_COLUMNS_OF_ATTEMPT = 4  # its state, start, end and duration
_CANVAS_QUESTION = re.compile(r"\d+:( .*)?")  # 1021: What is ...


@dataclass(frozen=True)
class Question:
    name: str
    points: int  # the position of a column, as is `answer`
    maximum: float | None = None  # if the header states it
    answer: int | None = None


@dataclass(frozen=True)
class Quiz:
    """The numbers are positions of columns."""

    questions: Sequence[Question]
    labels: Sequence[int]  # they describe the student or the attempt
    times: Sequence[int]  # those that may hold a date, the latest first
    student_id: int | None = None
    section: int | None = None
    names: Sequence[int] = ()  # the parts of the student's name, if their headings do not tell
    is_by_place: bool = False  # a question's name gives only its place, so other quizzes use it too


def recognise_quiz(names: Sequence[str]) -> Quiz | None:
    """
    >>> recognise_quiz(["name", "id", "submitted", "7: Is it so?", "2.0", "n correct", "score"]).questions
    [Question(name='7: Is it so?', points=4, maximum=2.0, answer=3)]
    """
    if len(names) > _MOST_COLUMNS:
        return None
    names = _as_saved(names)
    quiz = _google_forms(names) or _canvas_classic(names) or _canvas_new(names) or _moodle(names)
    if quiz is None or {"subject", "item", "score"} <= find_columns(names, RESPONSE_COLUMNS).keys():
        return None
    labels = [at for at in quiz.labels if not is_heading_of_row_names(names[at])]
    return replace(quiz, questions=_named_apart(quiz.questions), labels=labels)


def advice_on(names: Sequence[str]) -> str | None:
    """For the downloads of these tools that hold the answers, and not the points for each."""
    if any(map(_MOODLE_GRADE.fullmatch, names)) and "Response 1" in names:
        return "Moodle's Responses report has no marks for questions; download the Grades report"
    if list(names[:1]) == ["Timestamp"] and "Score" in names[1:3]:
        return (
            "the sheet of a Google Form has no points for questions;"
            ' in the form\'s Responses tab, choose "Download responses (.csv)"'
        )
    return None


def _as_saved(names: Sequence[str]) -> Sequence[str]:
    """Takes off the numbers that pandas adds to a repeated heading.

    >>> _as_saved(["1.0", "Pick", "1.0.1", "Pick.1", "Pick.7"])
    ['1.0', 'Pick', '1.0', 'Pick', 'Pick.7']
    """
    if len(set(names)) < len(names):
        return names
    seen: Counter[str] = Counter()
    saved = []
    for name in names:
        stem, _, number = name.rpartition(".")
        saved.append(stem if stem in seen and number == str(seen[stem]) else name)
        seen[saved[-1]] += 1
    return saved


def _moodle(names: Sequence[str]) -> Quiz | None:
    grade = next((at for at, name in enumerate(names) if _MOODLE_GRADE.fullmatch(name)), None)
    questions = [
        Question(name, at, to_number(found[1], decimal_comma=True))
        for at, name in enumerate(names)
        if (found := _MOODLE_QUESTION.fullmatch(name))
    ]
    if grade is None or not questions:
        return None
    # The grade parts the questions from the labels, also in a sheet that runs from right to left.
    places = range(grade) if grade < questions[0].points else range(len(names) - 1, grade, -1)
    labels = [at for at in places if not is_heading_of_row_names(names[at])]
    if len(labels) < _MOODLE_COLUMNS_OF_ATTEMPT or questions[-1].points in places:
        return None
    times = labels[-_MOODLE_COLUMNS_OF_ATTEMPT:][::-1]
    return Quiz(questions, labels, times, names=labels[:-_MOODLE_COLUMNS_OF_ATTEMPT][:2], is_by_place=True)


def _canvas_classic(names: Sequence[str]) -> Quiz | None:
    """A question's column holds the answers. The next holds the points, under their maximum."""
    questions = [
        Question(name, at + 1, to_number(names[at + 1], decimal_comma=True), answer=at)
        for at, name in enumerate(names[:-1])
        if _CANVAS_QUESTION.fullmatch(name) and not _CANVAS_QUESTION.fullmatch(names[at + 1])
    ]
    if all(question.maximum is None for question in questions):
        return None
    labels = range(questions[0].points - 1)
    times = labels[:-3:-1]  # `attempt` may follow `submitted`
    return Quiz(questions, labels, times, _position(names, "id"), _position(names, "section"))


def _canvas_new(names: Sequence[str]) -> Quiz | None:
    """Each question has the columns ItemID, ItemType, its text, EarnedPoints and Status."""
    plain = [plain_name(name).rstrip("0123456789") for name in names]
    questions = [
        Question(names[at - 1], at, answer=at - 1)
        for at in range(3, len(names))
        if plain[at] == "earnedpoints" and plain[at - 3 : at - 1] == ["itemid", "itemtype"]
    ]
    if not questions:
        return None
    labels = range(questions[0].points - 3)
    times = [at for at in labels if plain[at] == "submitted"]
    return Quiz(questions, labels, times, _position(names, "id"), _position(names, "sectionnames"))


def _google_forms(names: Sequence[str]) -> Quiz | None:
    """Each question has three columns: `Title`, `Title [Score]` and `Title [Feedback]`."""
    if not (ending := _ending_of_scores(names)):
        return None
    questions = []
    for at, name in enumerate(names):
        if name.lower().endswith(ending):
            title = name[: -len(ending)].rstrip()
            answer = at - 1 if at and names[at - 1] == title else None
            questions.append(Question(title or "Untitled", at, answer=answer))
    # A form asks for the student's name as it asks any question.
    labels = [at for at, name in enumerate(names) if not name.endswith("]")]
    first = int(is_heading_of_row_names(names[0]))
    return Quiz(questions, labels, times=[_position(names, "timestamp") or first])


def _ending_of_scores(names: Sequence[str]) -> str | None:
    """`[score]`, or in another language the word that stands in its place beside several questions."""
    if any(name.lower().endswith("[score]") for name in names):
        return "[score]"
    endings = Counter(
        names[at + 1][len(title) :].strip().lower()
        for at, title in enumerate(names[:-2])
        if _is_bracketed(names[at + 1], title) and _is_bracketed(names[at + 2], title)
    )
    return next((ending for ending, count in endings.most_common(1) if count > 1), None)


def _is_bracketed(name: str, title: str) -> bool:
    """Words with digits, such as `[1]`, number the parts of some other table."""
    return name.startswith(title) and bool(re.fullmatch(r"\s*\[[^\]\d]+\]", name[len(title) :]))


def _position(names: Sequence[str], wanted: str) -> int | None:
    return next((at for at, name in enumerate(names) if plain_name(name) == wanted), None)


def _named_apart(questions: Sequence[Question]) -> list[Question]:
    """Several questions may have one title, such as "Choose the right picture"."""
    seen: Counter[str] = Counter()
    renamed = []
    for question in questions:
        seen[question.name] += 1
        suffix = f" ({seen[question.name]})" if seen[question.name] > 1 else ""
        renamed.append(replace(question, name=fitted(question.name + suffix)))
    return renamed
