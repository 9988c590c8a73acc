"""What the heading of a column, or the label of a row, says that it holds."""

import re
from functools import lru_cache
from typing import Literal

from ogive.formats.text.cells import is_heading_of_row_names, to_number

Role = Literal["item", "total", "id", "name", "background"]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PEOPLE = _words("student pupil learner person respondent examinee participant candidate user subject")
_ADULTS = _words("teacher instructor tutor supervisor manager parent parents guardian")
# A heading has a role if it has one of the role's words, and otherwise only its words or these.
_FILLERS = _PEOPLE | _words("the of your what is s please enter type write here n de d")
_ROLES: dict[Role, tuple[frozenset[str], frozenset[str]]] = {
    "total": (
        _words(
            "total totals subtotal sum sumscore totalscore score grade mark marks points percent percentage"
            " pct % average avg mean rank correct incorrect result passed overall"
            " gesamt summe punkte totaal totale"
        ),
        _words("raw final grand letter scaled out possible max number num"),
    ),
    "id": (
        _words("id email mail username login number no nr # uid pid sid userid studentid identification"),
        _words("e address sis roll registration número numéro numero nummer"),
    ),
    "name": (
        _words("name surname forename firstname lastname fullname")
        | _words("vorname nachname nom prénom nombre apellido apellidos nome cognome naam")
        | _PEOPLE,
        _words("first last full given family middle and famille complet completo und et y e"),
    ),
    "background": (
        _words(
            "age sex gender year years class classroom section cohort school teacher level birth dob"
            " attempt attempts duration minutes taken spent female male ethnicity absences attendance"
            " alter âge edad età idade leeftijd"
        ),
        _words("in is months id number date time grade group"),
    ),
}
_NUMBER = r"(\d+(?:[.,]\d+)?)"
_MAXIMUM = re.compile(
    rf"(?:\s/{_NUMBER}|\((?:/|out of |max:? ){_NUMBER}\)|\({_NUMBER} ?(?:points?|pts?|marks?)\))$",
    re.IGNORECASE,
)
_REMARK = re.compile(rf"\([^()]*\)$|/ ?{_NUMBER}$|out of {_NUMBER}$", re.IGNORECASE)

SUMMARY_ROW = (
    r"(?i)^((overall|class|group|grand|item|question|column) )?(totals?|sum|average|avg|mean|median"
    r"|mittelwert|(durch)?schnitt|gemiddelde"
    r"|moyenne|promedio|maximum|minimum|highest|lowest|sd|std\.? ?dev\.?"
    r"|standard deviation|(%|percent|proportion) correct)( (score|mark|grade)s?)?:?$"
)
MAXIMUM_ROW = r"(?i)^(points possible|possible points|out of|max(imum|\.)? (points|marks)|marks available):?$"


def stated_maximum(heading: str) -> float | None:
    """
    >>> [stated_maximum(heading) for heading in ("Q1 /5", "Essay (2,5 points)", "mmlu/12")]
    [5.0, 2.5, None]
    """
    found = _MAXIMUM.search(heading)
    return found and to_number(found[found.lastindex or 0], decimal_comma=True)


@lru_cache(2**16)
def role_of(heading: str) -> Role:
    """
    >>> [role_of(each) for each in ("Total (20)", "Score 2", "E-mail", "Age in years", "Age of the Earth")]
    ['total', 'item', 'id', 'background', 'item']
    """
    if is_heading_of_row_names(heading):
        return "id"
    text = _REMARK.sub("", heading) or heading
    words = _words_in(text)
    if len(words) <= 3 and words & {"total", "subtotal"} and "?" not in heading:  # also of one part
        return "total"
    if re.search(r"\d", text):
        return "item"
    for role, (own, beside) in _ROLES.items():
        if words & own and words <= own | beside | _FILLERS:
            is_declared_item = role != "total" and stated_maximum(heading) is not None
            return "item" if is_declared_item else role
    return "item"


def _words_in(heading: str) -> set[str]:
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", heading)
    return set(re.findall(r"[^\W\d_]+|[%#]", spaced.lower()))


def is_part_of_a_name(heading: str) -> bool:
    parts = "first|last|given|famil|sur|fore|vor|nach|prénom|apellido|cognome"
    return role_of(heading) == "name" and bool(re.search(parts, heading.lower()))


def is_numbered(heading: str) -> bool:
    """Whether the heading has a number that may be an item's.

    >>> is_numbered("Q7"), is_numbered("Essay"), is_numbered("Age on 1 May")
    (True, False, False)
    """
    return bool(re.search(r"\d", heading)) and _words_in(heading).isdisjoint(_ROLES["background"][0])


def is_number_in_a_list(heading: str) -> bool:
    """Such a number, unlike an id, is another student's in another class."""
    words = _words_in(heading)
    return is_heading_of_row_names(heading) or (bool(words) and words <= _words("number no nr # roll your"))


def is_of_someone_else(heading: str) -> bool:
    """
    >>> is_of_someone_else("Teacher's e-mail"), is_of_someone_else("E-mail")
    (True, False)
    """
    return not _words_in(heading).isdisjoint(_ADULTS)
